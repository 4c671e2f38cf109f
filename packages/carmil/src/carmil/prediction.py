"""A patient's risk, and what each tile had to do with it, over draws that cover every tile."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from carmil.batches import BagBatch, DrawnBag, collate_bags
from carmil.draws import Rows, covering_rows, layout_of
from carmil.layout import tiles_at_once
from carmil.mil.base import masked_mean
from carmil.network import CARMIL
from wsi_core import TileBag
from wsi_core.models import ShrinkingBatches

Values = NDArray[np.float64]
Draws = list[list[Rows]]
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Explanation:
    risks: Values
    """One for each network."""
    attention: list[Values] | None
    """For each bag, one value a row: 1 is the attention of the patient's average tile."""
    contributions: list[Values]
    """Likewise: how far the tile pushes the risk above that of the patient's average tile."""


@torch.inference_mode()
def predict(
    networks: Sequence[CARMIL], bags: Sequence[TileBag], *, shuffled: bool = False
) -> Values:
    """Each network's risk. `bags` are one patient's slides; the networks are in evaluation mode."""

    def risks_of(_: Draws, batch: BagBatch) -> Tensor:
        return torch.stack(
            [net(batch.features, batch.layouts, batch.mask).risk for net in networks]
        )

    risks = list(_over_draws(risks_of, networks[0], bags, shuffled))
    return torch.cat(risks, dim=1).double().mean(1).cpu().numpy()


def explain(
    networks: Sequence[CARMIL], bags: Sequence[TileBag], scales: Sequence[float]
) -> Explanation:
    """As `predict`, with maps. Each network's contributions are divided by its scale."""
    starts = np.cumsum([0, *map(len, bags)])
    attention, contributions, counts = np.zeros((3, starts[-1]))
    risks = []

    def explained(
        draws: Draws, batch: BagBatch
    ) -> tuple[Draws, list[tuple[Values, Values, Values]]]:
        return draws, [_explain_batch(network, batch) for network in networks]

    for draws, outputs in _over_draws(explained, networks[0], bags):
        risks.append(np.stack([output[0] for output in outputs]))
        rows = np.array([np.concatenate(list(map(np.add, draw, starts))) for draw in draws])
        np.add.at(counts, rows, len(networks))
        for (_, shares, parts), scale in zip(outputs, scales, strict=True):
            np.add.at(attention, rows, shares * rows.shape[1])
            np.add.at(contributions, rows, parts * rows.shape[1] / scale)
    contributions /= counts
    return Explanation(
        np.concatenate(risks, axis=1).mean(axis=1),
        np.split(attention / counts, starts[1:-1]) if attention.any() else None,
        np.split(contributions - contributions.mean(), starts[1:-1]),
    )


def _explain_batch(network: CARMIL, batch: BagBatch) -> tuple[Values, Values, Values]:
    """Each draw's risk; its tiles' attention (0 if there is none) and contributions.

    Unless the model gives them, a contribution is how much the risk rises as the tile goes from
    the draw's average tile to itself, by the gradient halfway. They add up to the draw's risk.
    """
    with torch.no_grad():
        tiles = network.encode(batch.features, batch.layouts)[0]
        risk, attention, parts = network.pool(tiles, batch.mask, batch.layouts)
    if parts is None:
        apart = tiles - masked_mean(tiles, batch.mask)[:, None]
        with torch.enable_grad():
            halfway = (tiles - apart / 2).requires_grad_()
            total = network.pool(halfway, batch.mask, batch.layouts).risk.sum()
            parts = torch.linalg.vecdot(torch.autograd.grad(total, halfway)[0], apart)
    parts = parts + (risk - parts.sum(1))[:, None] / parts.shape[1]
    return (
        _array(risk),
        _array(torch.zeros_like(parts) if attention is None else attention),
        _array(parts),
    )


def _array(values: Tensor) -> Values:
    return values.detach().double().cpu().numpy()


def _over_draws(
    work: Callable[[Draws, BagBatch], Value],
    network: CARMIL,
    bags: Sequence[TileBag],
    shuffled: bool = False,
) -> Iterator[Value]:
    """`work` on batches of draws, which are all of one size."""
    settings, device = network.settings, next(network.parameters()).device
    grids, shrinking = [bag.grid for bag in bags], ShrinkingBatches()
    draws = list(covering_rows(grids, settings.tiles, settings.sampling))
    step = max(1, tiles_at_once(device) // sum(map(len, draws[0])))

    def drawn(number: int) -> DrawnBag:
        layout = layout_of(grids, draws[number], settings.sampling)
        parts = [bag.features[taken] for bag, taken in zip(bags, draws[number], strict=True)]
        features = torch.from_numpy(np.concatenate(parts)).to(device)
        return DrawnBag(features, replace(layout, shuffle_seed=number) if shuffled else layout)

    def run(numbers: range, part: slice) -> Value:
        return work(
            [draws[n] for n in numbers[part]], collate_bags(list(map(drawn, numbers[part])))
        )

    for start in range(0, len(draws), step):
        numbers = range(start, min(start + step, len(draws)))
        yield from shrinking(partial(run, numbers), len(numbers))
