"""A graph's edges as torch tensors. DGL's wheels have no CUDA, so the arithmetic is done here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from wsi_graphs._dgl import DGLGraph
from wsi_graphs.subgraphs import DEGREE


@dataclass(frozen=True, eq=False)
class Edges:
    """The sparse matrix A with A[target, source] = weight. Build it once for several layers."""

    sources: Tensor
    targets: Tensor
    weights: Tensor
    degrees: Tensor
    """Each node's count of incoming edges, in the whole graph if this is a part of one."""

    @classmethod
    def of(cls, graph: "DGLGraph | Edges", device: torch.device) -> "Edges":
        if isinstance(graph, Edges):
            return graph
        sources, targets = (ends.long() for ends in graph.edges())
        weights = graph.edata["weight"] if "weight" in graph.edata else torch.ones(len(sources))
        # DGL's own in_degrees() wakes a pool of threads, which takes a millisecond.
        degrees = graph.ndata.get(DEGREE, targets.bincount(minlength=graph.num_nodes()))
        return cls(*(tensor.to(device) for tensor in (sources, targets, weights, degrees)))

    @classmethod
    def stacked(cls, parts: Sequence["Edges"], nodes: int, device: torch.device) -> "Edges":
        """One graph in which each part takes `nodes` nodes; those that it lacks have no edges."""
        columns = (
            [part.sources + index * nodes for index, part in enumerate(parts)],
            [part.targets + index * nodes for index, part in enumerate(parts)],
            [part.weights for part in parts],
            [functional.pad(part.degrees, (0, nodes - len(part))) for part in parts],
        )
        return cls(*(torch.cat(column).to(device) for column in columns))

    def __len__(self) -> int:
        """The number of nodes."""
        return len(self.degrees)

    def __matmul__(self, features: Tensor) -> Tensor:
        """A · features, for features (nodes, d). Differentiable in the features."""
        return _Product.apply(features, self)

    @cached_property
    def transposed(self) -> Self:
        return replace(self, sources=self.targets, targets=self.sources)

    @cached_property
    def plus_transposed(self) -> Self:
        """A + Aᵀ."""
        return replace(
            self,
            sources=torch.cat([self.sources, self.targets]),
            targets=torch.cat([self.targets, self.sources]),
            weights=self.weights.repeat(2),
        )

    @cached_property
    def scaled_laplacian(self) -> Self:
        """−D^-½ A D^-½ for A made symmetric: the Laplacian, moved from 0..2 to −1..1."""
        both = self.plus_transposed
        scale = both.weights.new_zeros(len(self)).index_add_(0, both.targets, both.weights)
        scale = scale.clamp(min=1e-12).rsqrt()
        return replace(both, weights=-both.weights * scale[both.sources] * scale[both.targets])

    @cached_property
    def row_normalised(self) -> Self:
        """A + I, with each row scaled to sum to 1."""
        looped = self._with_self_loops()
        totals = looped.weights.new_zeros(len(self)).index_add_(0, looped.targets, looped.weights)
        return replace(looped, weights=looped.weights / totals[looped.targets])

    @cached_property
    def symmetrically_normalised(self) -> Self:
        """D^-½ (A + I) D^-½, with every edge counted as 1."""
        looped = self._with_self_loops()
        scale = (self.degrees + 1.0).rsqrt()
        return replace(looped, weights=scale[looped.sources] * scale[looped.targets])

    def _with_self_loops(self) -> Self:
        nodes = torch.arange(len(self), device=self.weights.device)
        return replace(
            self,
            sources=torch.cat([self.sources, nodes]),
            targets=torch.cat([self.targets, nodes]),
            weights=torch.cat([self.weights, self.weights.new_ones(len(self))]),
        )

    @cached_property
    def rows(self) -> tuple[Tensor, Tensor, Tensor]:
        """Compressed rows: the columns, where each row starts, and the weights."""
        order, counts = (
            self.targets.argsort(stable=True),
            self.targets.bincount(minlength=len(self)),
        )
        return self.sources[order], counts.cumsum(0) - counts, self.weights[order]


class _Product(torch.autograd.Function):
    """`embedding_bag` is torch's fastest sparse product, but its own backward pass is slow."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, edges: Edges) -> Tensor:
        ctx.edges = edges
        columns, starts, weights = edges.rows
        # embedding_bag's weighted sum lacks bfloat16 on some devices.
        exact = features.to(torch.promote_types(features.dtype, torch.float32)).contiguous()
        product = functional.embedding_bag(
            columns, exact.detach(), starts, mode="sum", per_sample_weights=weights.to(exact.dtype)
        )
        return product.to(features.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.edges.transposed @ gradient, None
