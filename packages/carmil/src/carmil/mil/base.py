"""What a MIL model takes and returns.

A model is a module built as `Model(dim)` and called as `model(features, mask)`, with features
(patients, tiles, dim) and a mask (patients, tiles) that is false for the padding at a bag's end.
It returns the risks, or a `MilOutput`. One that sets `uses_layouts = True` is also given the
batch's `Layouts`, which know each tile's position and neighbours.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn


class MilOutput(NamedTuple):
    risk: Tensor
    """(patients,): the log of the relative hazard."""
    attention: Tensor | None = None
    """(patients, tiles): sums to 1 for each patient, and is 0 for padding."""
    contributions: Tensor | None = None
    """(patients, tiles), if the risk is their sum. Otherwise they are found from its gradient."""


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers, with the activation between them."""
    layers = (part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), activation()))
    return nn.Sequential(*list(layers)[:-1])


def softmax_over_tiles(scores: Tensor, mask: Tensor) -> Tensor:
    """Scores (patients, tiles, 1) to attention (patients, tiles)."""
    return scores[..., 0].masked_fill(~mask, -torch.inf).softmax(dim=1)


def weighted_sum(weights: Tensor, tiles: Tensor) -> Tensor:
    """(patients, tiles) and (patients, tiles, width) to (patients, width)."""
    return torch.einsum("pt,ptw->pw", weights.to(tiles.dtype), tiles)


def masked_mean(tiles: Tensor, mask: Tensor) -> Tensor:
    return weighted_sum(mask / mask.sum(1, keepdim=True), tiles)
