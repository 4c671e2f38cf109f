"""DCFusion: the Detail and Context Fusion block (GCUNet, section 3.4)."""

from functools import partial

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from gcunet.settings import TOKEN_PX, TlsSettings


class DCFusion(nn.Module):
    """A transformer over one context token and the tile's detail tokens."""

    def __init__(self, settings: TlsSettings) -> None:
        super().__init__()
        width, tokens = settings.token_width, (settings.input_px // TOKEN_PX) ** 2
        norm = partial(nn.LayerNorm, eps=1e-6)
        self.context_token = nn.Linear(settings.context_width, width)
        self.positions = nn.Parameter(
            nn.init.trunc_normal_(torch.empty(1, tokens, width), std=0.02)
        )
        self.dropout = nn.Dropout(settings.dropout)
        self.blocks = nn.Sequential(
            *(
                Block(
                    width,
                    settings.heads,
                    qkv_bias=True,
                    proj_drop=settings.dropout,
                    norm_layer=norm,
                )
                for _ in range(settings.fusion_layers)
            )
        )
        self.norm = norm(width)

    def forward(self, detail: Tensor, context: Tensor) -> Tensor:
        """A token map (b, width, h, w) and context (b, context_width) to a map of that shape."""
        tokens = self.dropout(detail.flatten(2).transpose(1, 2) + self.positions)
        tokens = torch.cat([self.context_token(context)[:, None], tokens], dim=1)
        fused = self.norm(self.blocks(tokens))[:, 1:]
        return fused.transpose(1, 2).reshape(detail.shape)
