"""Two blocks of self-attention and a class token: TransMIL (Shao et al. 2021) without positions."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from carmil.mil.base import MilOutput

_HEADS = 8


class _Attention(nn.Module):
    """Pre-norm and residual, with no feed-forward part. Tokens are (patients, tokens, dim)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        inner = _HEADS * math.ceil(dim / _HEADS)
        self.norm = nn.LayerNorm(dim)
        self.project = nn.Linear(dim, 3 * inner, bias=False)
        self.output = nn.Linear(inner, dim)

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.project(self.norm(tokens)).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*parts)
        return tokens + self.output(mixed.transpose(1, 2).flatten(2))

    def first_token(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """`forward(...)[:, 0]` and its attention on the rest.

        One query needs no keys or values to be made.
        """
        normed = self.norm(tokens)
        to_query, to_key, to_value = self.project.weight.unflatten(0, (3, _HEADS, -1))
        query = torch.einsum("pd,hwd->phw", normed[:, 0], to_query) / math.sqrt(to_key.shape[1])
        scores = torch.einsum("phw,hwd->phd", query, to_key) @ normed.mT
        mixed = torch.einsum("phd,hwd->phw", scores.softmax(2) @ normed, to_value)
        return tokens[:, 0] + self.output(mixed.flatten(1)), scores[..., 1:].softmax(2).mean(1)


class MILTransformer(nn.Module):
    """Attention is exact. What it reports is the class token's, in the second block."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.class_token = nn.Parameter(torch.zeros(1, 1, dim))
        self.first, self.second = _Attention(dim), _Attention(dim)
        self.head = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 1))

    def forward(self, features: Tensor, mask: Tensor) -> MilOutput:
        # Attention is quadratic, so no bag should pay for the padding up to a larger one.
        risks, attention = [], torch.zeros(mask.shape, device=mask.device)
        sizes = mask.sum(1)
        for size in sizes.unique().tolist():
            own = sizes == size
            risk, attention[own, :size] = self.pool(features[own, :size])
            risks.append(risk)
        return MilOutput(torch.cat(risks)[sizes.argsort(stable=True).argsort()], attention)

    def pool(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        """The risk and attention of bags (patients, tiles, dim) with no padding."""
        tokens = self.first(torch.cat([self.class_token.expand(len(tiles), 1, -1), tiles], dim=1))
        summary, attention = self.second.first_token(self.between(tokens))
        return self.head(summary)[:, 0], attention.detach().float()

    def between(self, tokens: Tensor) -> Tensor:
        """What happens between the two blocks."""
        return tokens
