"""Context-Aware Regularization: a graph autoencoder to put before any MIL model."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from carmil.layout import Group, Layouts, Place, join_groups
from carmil.losses import car_losses
from wsi_core import InputError
from wsi_core.models import quicken_linear_layers
from wsi_graphs import MeanGraphConv


class CAR(nn.Module):
    """`z, penalty = CAR(dim)(features, positions)`: the spatial encoder and decoder.

    Give `z` to a model, and add `penalty` to its loss. In evaluation mode the decoder is not run,
    and the penalty is 0. With `columns`, the penalty is estimated from that many of the n.
    """

    def __init__(
        self,
        dim: int,
        *,
        width: int | None = None,
        encoder_layers: int = 1,
        decoder_layers: int = 1,
        k: int = 8,
        rectify_input: bool = True,
        columns: int | None = None,
    ) -> None:
        super().__init__()
        self.k, self.columns = k, columns
        self.width = width or dim
        widths = [dim, *[self.width] * encoder_layers]
        self.encoder = nn.ModuleList(
            MeanGraphConv(*sizes, rectify=rectify_input or index > 0)
            for index, sizes in enumerate(pairwise(widths))
        )
        self.decoder = nn.ModuleList(
            MeanGraphConv(self.width, self.width) for _ in range(decoder_layers)
        )
        quicken_linear_layers(self)

    def forward(
        self, features: Tensor, positions: Place | Sequence[Place] | Layouts, decode: bool = True
    ) -> tuple[Tensor, Tensor]:
        """One bag: features (n, dim), with positions (n, 2) in tile widths or a ready graph.

        Or a batch: features (bags, n, dim), padded at the end, with the positions of each bag.
        The penalty is then the mean over the bags.
        """
        if features.ndim == 2:
            layouts = Layouts([positions])
            if (placed := layouts.groups(self.k, features.device)[0].tiles) != len(features):
                cause = f"it has {len(features)} tiles and {placed} positions"
                raise InputError("the bag", cause, "Give one position for each tile.")
            z, penalty = self.forward(features[None], layouts, decode)
            return z[0], penalty
        layouts = Layouts.of(positions)  # type: ignore[arg-type]
        groups, encoded, penalties = zip(*self.by_group(features, layouts, decode), strict=True)
        return join_groups(zip(groups, encoded, strict=True), features.shape[1]), torch.cat(
            penalties
        ).mean()

    def by_group(
        self, features: Tensor, layouts: Layouts, decode: bool
    ) -> Iterator[tuple[Group, Tensor, Tensor]]:
        """Each group of a batch, with its nodes' embeddings and its bags' penalties."""
        for group, z in layouts.split(features, self.k):
            for layer in self.encoder:
                z = layer(group.edges, z)
            if not (self.training and decode):
                yield group, z, features.new_zeros(len(group.sizes))
                continue
            u = z
            for layer in self.decoder:
                u = layer(group.edges, u)
            yield group, z, car_losses(u, group, self.columns)
