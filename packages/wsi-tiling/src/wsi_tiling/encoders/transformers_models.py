"""Vision models in transformers' layout, from Hugging Face or from a folder."""

import inspect
import sys
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from wsi_tiling.encoders.encoder import Encoder


class _Pooled(nn.Module):
    """A transformer's class token, or the mean of a feature map where there is none."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images)
        is_plain_vit = self.model.config.model_type in ("vit", "deit", "vit_mae", "vit_msn")
        if is_plain_vit or getattr(output, "pooler_output", None) is None:
            state = output.last_hidden_state
            return state[:, 0] if state.ndim == 3 else state.mean((2, 3))
        return output.pooler_output.flatten(1)


def transformers_network(source: str | Path) -> nn.Module:
    import transformers  # Takes seconds, which other encoders need not pay.

    # The report of unused classifier weights would only alarm; missing ones are checked below.
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    kind = transformers.MODEL_MAPPING[type(config)]
    options = {"add_pooling_layer": False} if config.model_type in ("vit", "deit") else {}
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    model, loading = kind.from_pretrained(
        source, config=config, dtype="float32", output_loading_info=True, **options
    )
    if loading["missing_keys"]:
        # transformers would leave these layers random.
        raise OSError(f"the checkpoint lacks {len(loading['missing_keys'])} of the model's tensors")
    model = getattr(model, "vision_model", model)
    if (
        model.main_input_name != "pixel_values"
        and "pixel_values" not in inspect.signature(model.forward).parameters
    ):
        raise OSError("it is not a vision model")
    return _Pooled(model)


def transformers_encoder(source: str | Path, preprocessing: dict[str, Any]) -> Encoder:
    """`preprocessing` is the model's `preprocessor_config.json`."""
    size = preprocessing.get("crop_size") or preprocessing.get("size")
    normalises = preprocessing.get("do_normalize", True)
    return Encoder(
        name=str(source),
        network=transformers_network(source),
        mean=tuple(preprocessing["image_mean"]) if normalises else (0, 0, 0),
        std=tuple(preprocessing["image_std"]) if normalises else (1, 1, 1),
        input_px=min(size.values()) if isinstance(size, dict) else size,
    )
