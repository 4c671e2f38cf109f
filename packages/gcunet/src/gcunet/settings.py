"""The sizes of a network and of its training, and the two presets."""

from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from gcunet.labels import class_list

TOKEN_PX = 16
"""The side of the square of pixels that one token stands for."""


class TlsSettings(BaseModel):
    """The defaults are the paper's."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    network: str = "gcunet"
    size: Literal["full", "small"] = "full"
    """Of the baselines. GCUNet and TransUNet have their sizes below."""
    classes: tuple[str, ...] | None = None
    """Without background; or "seg4" or "seg3". None takes the labels that the outlines have."""
    label_map: dict[str, str] = {}
    """From a label in the files to a class, or to BG, GC, Searched or Ignore."""
    mpp: PositiveFloat = 1.0
    tile_px: PositiveInt = 224
    margin_px: NonNegativeInt = 0
    """Surroundings that the network sees on each side of a tile, which hide the seams."""

    encoder: str = "uni"
    fusion: Literal["none", "cat", "dot", "dcfusion"] = "dcfusion"
    context_layer: Literal["softmax", "gcn"] = "softmax"
    context_layers: NonNegativeInt = 3
    context_width: PositiveInt = 128
    context_dropout: float = Field(0.0, ge=0, le=1)
    """The share of training tiles that are shown no context."""
    standardise_features: bool = False
    """Give each context feature a mean of 0 and a deviation of 1 over the training tiles."""
    context_copies: PositiveInt = 1
    """Of DCFusion's context token: more give it more of the attention from the start."""
    context_warm_up: NonNegativeInt = 0
    """Steps in which the graph layers alone learn each tile's classes, before the rest starts."""

    stem_width: PositiveInt = 64
    stage_depths: tuple[PositiveInt, PositiveInt, PositiveInt] = (3, 4, 9)
    stage_widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (256, 512, 1024)
    bottleneck_ratio: PositiveFloat = 0.25
    normalisation: Literal["group", "batch"] = "group"
    pretrained_detail: str | None = "vit_base_r50_s16_224.orig_in21k"
    """The timm model that the detail encoder and DCFusion start from. If it is empty, no network
    starts from published weights."""
    token_width: PositiveInt = 768
    fusion_layers: PositiveInt = 12
    heads: PositiveInt = 12
    dropout: float = Field(0.1, ge=0, lt=1)
    decoder_widths: tuple[PositiveInt, ...] = Field(
        (512, 256, 128, 64, 16), min_length=2, max_length=5
    )

    steps: PositiveInt = 20_000
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 5e-5
    weight_decay: NonNegativeFloat = 1e-4
    stain_jitter: NonNegativeFloat = 1.0
    seed: NonNegativeInt = 0

    @property
    def input_px(self) -> int:
        return self.tile_px + 2 * self.margin_px

    @field_validator("classes", mode="before")
    @classmethod
    def _named_classes(cls, given: Any) -> Any:
        return class_list(given) if isinstance(given, str) else given

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.input_px % TOKEN_PX:
            raise ValueError(f"tile_px + 2 × margin_px must be a multiple of {TOKEN_PX}")
        if self.token_width % self.heads:
            raise ValueError("token_width must be a multiple of heads")
        return self


PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {
        "size": "small",
        "mpp": 2.0,
        "tile_px": 96,
        "margin_px": 16,
        "encoder": "histo-tiny",
        "context_width": 32,
        "context_dropout": 0.25,
        "standardise_features": True,
        "context_copies": 16,
        "context_warm_up": 150,
        "stem_width": 16,
        "stage_depths": (1, 2, 2),
        "stage_widths": (32, 64, 128),
        "bottleneck_ratio": 0.5,
        "normalisation": "batch",
        "pretrained_detail": None,
        "token_width": 64,
        "fusion_layers": 2,
        "heads": 4,
        "dropout": 0.0,
        "decoder_widths": (64, 48, 32, 16),
        "steps": 2500,
        "batch_size": 12,
        "learning_rate": 3e-3,
        "weight_decay": 0.05,
    },
}


def preset_settings(preset: str = "small", **changes: Any) -> TlsSettings:
    return TlsSettings(**PRESETS[preset] | changes)
