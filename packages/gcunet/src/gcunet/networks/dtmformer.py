"""DTMFormer (Wang et al. 2024) in a SETR host: four rounds of merging and restoring tokens."""

import math

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.nn import functional

from gcunet.networks.base import (
    UNLABELLED,
    SegmentationNetwork,
    convolution,
    cross_entropy,
    require_multiple,
)
from gcunet.settings import TlsSettings

_PATCH_PX = 8
_TOKENS_A_GROUP = 8
_NEAREST = 5
_IMPORTANCE_WEIGHT = 0.3


def _to_map(tokens: Tensor) -> Tensor:
    return tokens.mT.unflatten(2, (math.isqrt(tokens.shape[1]), -1))


def _to_tokens(maps: Tensor) -> Tensor:
    return maps.flatten(2).mT


class _ConvolutionalMlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mix = nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.narrow(functional.gelu(_to_tokens(self.mix(_to_map(self.widen(tokens))))))


class _Block(nn.Module):
    """Tokens attend to `memory` (or themselves), which is first made `reduction` times coarser."""

    def __init__(self, width: int, heads: int, reduction: int, mlp: nn.Module) -> None:
        super().__init__()
        self.heads, self.reduction, self.mlp = heads, reduction, mlp
        self.norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.keys_values = nn.Linear(width, 2 * width)
        if reduction > 1:
            self.reduce = nn.Conv2d(width, width, reduction, stride=reduction)
            self.reduced_norm = nn.LayerNorm(width)

    def forward(
        self, tokens: Tensor, memory: Tensor | None = None, scores: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The new tokens, and the attention (b, heads, tokens, keys). `scores` bias the memory."""
        normed = self.norm(tokens)
        memory = normed if memory is None else self.norm(memory)
        if self.reduction > 1:
            memory = self.reduced_norm(_to_tokens(self.reduce(_to_map(memory))))
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(normed), *self.keys_values(memory).chunk(2, dim=2))
        )
        logits = query / math.sqrt(query.shape[3]) @ key.mT
        if scores is not None:
            logits = (
                logits + functional.avg_pool2d(_to_map(scores), self.reduction).flatten(2)[:, None]
            )
        attention = logits.softmax(3)
        tokens = tokens + self.output((attention @ value).transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.mlp_norm(tokens)), attention


@torch.no_grad()
def cluster(distances: Tensor, importance: Tensor, groups: int) -> Tensor:
    """Each token's group, by density peaks, from distances (b, n, n) and importance (b, n)."""
    density = (-distances.topk(_NEAREST, largest=False).values.square().mean(2)).exp()
    rank = density.argsort(dim=1, stable=True).argsort(dim=1)
    farthest = distances.amax((1, 2), keepdim=True)
    to_denser = distances.where(rank[:, None] > rank[..., None], farthest).amin(2)
    centres = (density * to_denser + importance).topk(groups).indices
    members = distances.take_along_dim(centres[..., None], 1).argmin(1)
    return members.scatter(
        1, centres, torch.arange(groups, device=centres.device).expand_as(centres)
    )


class _Round(nn.Module):
    def __init__(self, width: int, is_first: bool) -> None:
        super().__init__()
        depth, wide = 1 if is_first else 2, 2 * width
        self.fine = nn.ModuleList(
            _Block(width, 4, 1 if is_first else 8, _ConvolutionalMlp(width)) for _ in range(depth)
        )
        self.lift, self.lift_around = nn.Linear(width, wide), nn.Conv2d(width, wide, 3, 2, 1)
        self.norm, self.score = nn.LayerNorm(wide), nn.Linear(wide, 1)
        self.coarse = nn.ModuleList(
            _Block(wide, 8, reduction, Mlp(wide, 4 * wide)) for reduction in (4, 1)[:depth]
        )

    def forward(
        self, tokens: Tensor, guide: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor, tuple[Tensor, Tensor]]:
        """The fine tokens, each one's merged token, and the guide: the first round's importance
        and the distances between its rows of attention.
        """
        for block in self.fine:
            tokens, attention = block(tokens)
        if guide is None:
            received = attention[:, :2].sum((1, 2)).float()
            low, high = received.amin(1, keepdim=True), received.amax(1, keepdim=True)
            rows = attention.detach().sum(1).float()
            guide = (received - low) / (high - low + 1e-6), torch.cdist(rows, rows)
        around = functional.interpolate(self.lift_around(_to_map(tokens)), scale_factor=2)
        lifted = self.norm(self.lift(tokens) + _to_tokens(around))
        scores, plain = self.score(lifted), lifted.detach().float()
        distances = (0.8 * torch.cdist(plain, plain) + 0.2 * guide[1]) / math.sqrt(plain.shape[2])
        count = tokens.shape[1] // _TOKENS_A_GROUP
        members = functional.one_hot(cluster(distances, guide[0], count), count).to(lifted.dtype)
        merged = scores.mT.where(members.mT > 0, -torch.inf).softmax(2) @ lifted
        merged = self.coarse[0](merged, lifted, scores)[0]
        for block in self.coarse[1:]:
            merged = block(merged)[0]
        return tokens, members @ merged, guide


class DTMFormer(SegmentationNetwork):
    """Rounds 2 to 4 share their weights, and all four share the restoring."""

    def __init__(self, class_count: int, feature_dim: int, settings: TlsSettings) -> None:
        super().__init__()
        require_multiple(settings, 16, at_least_px=64)
        width, narrow = (256, 32) if settings.size == "full" else (24, 16)
        self.embed = nn.Conv2d(3, width, _PATCH_PX, stride=_PATCH_PX)
        self.first, self.later = _Round(width, True), _Round(width, False)
        self.from_fine, self.from_merged = nn.Linear(width, width), nn.Linear(2 * width, width)
        self.restore = nn.Sequential(nn.LayerNorm(width), _ConvolutionalMlp(width))
        self.leave = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * narrow))
        double = nn.Upsample(scale_factor=2, mode="bilinear")
        self.decoder = nn.Sequential(
            convolution(4 * narrow, narrow), double, convolution(narrow, narrow), double
        )
        self.head = nn.Conv2d(narrow, class_count, 1)

    def forward(self, images: Tensor, context: Tensor | None = None) -> Tensor:
        return self._logits_and_importance(images)[0]

    def loss(self, images: Tensor, context: Tensor | None, labels: Tensor) -> Tensor:
        """The importance of a patch learns to follow whether it holds foreground."""
        logits, importance = self._logits_and_importance(images)
        known, foreground = (
            functional.max_pool2d(mask.float(), _PATCH_PX).flatten(1)
            for mask in (labels != UNLABELLED, (labels != UNLABELLED) & (labels > 0))
        )
        guidance = functional.smooth_l1_loss(importance * known, foreground)
        return cross_entropy(logits, labels) + _IMPORTANCE_WEIGHT * guidance

    def _logits_and_importance(self, images: Tensor) -> tuple[Tensor, Tensor]:
        tokens, guide = _to_tokens(self.embed(images * 2 - 1)), None
        for step in (self.first, *[self.later] * 3):
            tokens, merged, guide = step(tokens, guide)
            tokens = self.from_fine(tokens) + self.from_merged(merged)
            tokens = tokens + self.restore(tokens)
        assert guide is not None
        logits = self.head(self.decoder(_to_map(self.leave(tokens))))
        return functional.interpolate(logits, scale_factor=2, mode="bilinear"), guide[0]
