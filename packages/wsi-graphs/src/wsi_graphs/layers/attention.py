"""Multi-head attention over a node's incoming edges (Dwivedi and Bresson 2021)."""

import torch
from torch import Tensor, nn

from wsi_graphs._dgl import DGLGraph
from wsi_graphs.edges import Edges

_CLIP = 5.0
_BLOCK_NODES = 128


class NeighbourAttention(nn.Module):
    """Scaled dot products, clipped to ±5 and normalised over each node's neighbours."""

    def __init__(self, width: int, heads: int = 8) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width)

    def forward(self, graph: DGLGraph | Edges, features: Tensor) -> Tensor:
        """(nodes, width) to the same.

        Nodes that follow each other share most of their neighbours, so small dense products over
        a block's neighbours cost far less than a copy of the keys and values for every edge.
        """
        sources, starts, _ = Edges.of(graph, features.device).rows
        queries, memory = self.project(features).tensor_split([features.shape[1]], dim=1)
        counts = starts.diff(append=starts.new_tensor([len(sources)])).split(_BLOCK_NODES)
        edges = sources.split([int(count.sum()) for count in counts])
        reached = [block.unique(return_inverse=True) for block in edges]
        memories = memory[torch.cat([nodes for nodes, _ in reached])]
        pooled = []
        for query, count, (_, columns), own in zip(
            queries.split(_BLOCK_NODES),
            counts,
            reached,
            memories.split([len(nodes) for nodes, _ in reached]),
            strict=True,
        ):
            linked = query.new_zeros(len(query), len(own))
            linked[torch.repeat_interleave(count), columns] = 1
            query, key, value = (
                part.unflatten(1, (self.heads, -1)).transpose(0, 1)
                for part in (query, *own.chunk(2, dim=1))
            )
            weights = (query * query.shape[2] ** -0.5 @ key.mT).clamp(-_CLIP, _CLIP).exp() * linked
            mean = weights @ value / weights.sum(2, keepdim=True).clamp(min=1e-6)
            pooled.append(mean.transpose(0, 1).flatten(1))
        return self.output(torch.cat(pooled))
