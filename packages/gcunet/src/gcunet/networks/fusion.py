"""DCFusion, the Detail and Context Fusion block (GCUNet, section 3.4), and table 5's others."""

from functools import partial

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from gcunet.settings import TOKEN_PX, TlsSettings


class Fusion(nn.Module):
    """A transformer over the tile's detail tokens, which the context joins in one of four ways.

    `dcfusion` makes it one more token. Before the transformer, `cat` appends it to each token and
    projects them back, and `dot` multiplies each token by it. `none` leaves it out.
    """

    def __init__(self, settings: TlsSettings) -> None:
        super().__init__()
        width, tokens = settings.token_width, (settings.input_px // TOKEN_PX) ** 2
        norm = partial(nn.LayerNorm, eps=1e-6)
        self.kind, self.copies = settings.fusion, settings.context_copies
        if self.kind != "none":
            self.context_token = nn.Linear(settings.context_width, width)
        # Both start by leaving the tokens much as they are, which pretrained layers expect.
        if self.kind == "cat":
            self.join = nn.Linear(2 * width, width)
            nn.init.eye_(self.join.weight[:, :width])
        if self.kind == "dot":
            nn.init.ones_(self.context_token.bias)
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

    def forward(self, detail: Tensor, context: Tensor | None) -> Tensor:
        """A token map (b, width, h, w) and context (b, context_width) to a map of that shape."""
        tokens = detail.flatten(2).transpose(1, 2)
        if self.kind != "none":
            token = self.context_token(context)[:, None]
        if self.kind == "cat":
            tokens = self.join(torch.cat([tokens, token.expand_as(tokens)], dim=2))
        if self.kind == "dot":
            tokens = tokens * token
        tokens = self.dropout(tokens + self.positions)
        if self.kind == "dcfusion":
            tokens = torch.cat([token.expand(-1, self.copies, -1), tokens], dim=1)
        fused = self.norm(self.blocks(tokens))[:, -self.positions.shape[1] :]
        return fused.transpose(1, 2).reshape(detail.shape)
