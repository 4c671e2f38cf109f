"""Networks that timm builds: by name, or from Hugging Face, a folder or a bare checkpoint."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from wsi_tiling.encoders.encoder import WEIGHT_FILES, Encoder


def is_timm_model(name: str) -> bool:
    import timm  # Takes seconds, which other encoders need not pay.

    return timm.is_model(name)


def timm_encoder(model: str) -> Encoder:
    """`model` is a timm name, or starts with `hf-hub:` or `local-dir:`."""
    import timm

    network = timm.create_model(model, pretrained=True, num_classes=0)
    config = network.pretrained_cfg
    if ":" not in model and config.get("tag"):
        # One name for one set of weights, however the user spelled it.
        model = f"{config['architecture']}.{config['tag']}"
    if not getattr(network, "global_pool", True):
        network = ClassAndMeanTokens(network)
    return Encoder(
        name=model,
        network=network,
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        input_px=config["input_size"][-1] if config.get("fixed_input_size") else None,
        licence=config.get("license") or Encoder.licence,
    )


def from_checkpoint(
    architecture: str, options: dict[str, Any], repository: str, weights: Path | None
) -> nn.Module:
    """The architecture with exactly the checkpoint's tensors: none missing, and none to spare."""
    import timm
    from huggingface_hub import hf_hub_download

    if weights is None:
        weights = Path(hf_hub_download(repository, WEIGHT_FILES[0]))
    elif weights.is_dir():
        weights = next(
            (weights / name for name in WEIGHT_FILES if (weights / name).is_file()),
            weights / WEIGHT_FILES[0],
        )
    state = timm.models.load_state_dict(str(weights), weights_only=True)
    # Without this, filling a billion weights with random numbers takes longer than loading them.
    with torch.device("meta"):
        network = build_architecture(architecture, options)
    network.load_state_dict(state, assign=True)
    return network.float()


def build_architecture(architecture: str, options: dict[str, Any]) -> nn.Module:
    import timm

    options = dict(options)
    if options.pop("swiglu", False):
        options |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
    return timm.create_model(architecture, img_size=224, init_values=1e-5, num_classes=0, **options)


class ClassAndMeanTokens(nn.Module):
    """For a ViT that returns every token: its class token beside the mean of its patch tokens."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.vit(images)
        return torch.cat([tokens[:, 0], tokens[:, self.vit.num_prefix_tokens :].mean(1)], dim=1)
