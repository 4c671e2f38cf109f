"""Any timm model, and the pathology encoders that are published as one."""

from typing import Any

from wsi_core import InputError
from wsi_tiling.encoders.encoder import Encoder, EncoderEntry


def timm_encoder(model: str, *, name: str | None = None, **options: Any) -> Encoder:
    import timm  # Takes seconds, which other encoders need not pay.

    if ":" not in model and not timm.is_model(model):
        remedy = "Run `wsi-cli doctor` for the named encoders, or give a timm model's name."
        raise InputError(f"--encoder {model}", "no such encoder", remedy)
    network = timm.create_model(model, pretrained=True, num_classes=0, **options)
    config = network.pretrained_cfg
    if ":" not in model and config.get("tag"):
        # One name for one set of weights, however the user spelled it.
        model = f"{config['architecture']}.{config['tag']}"
    return Encoder(
        name=name or model,
        network=network,
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        input_px=config["input_size"][-1] if config.get("fixed_input_size") else None,
    )


UNI = EncoderEntry(
    lambda: timm_encoder(
        "hf-hub:MahmoodLab/uni", name="uni", init_values=1e-5, dynamic_img_size=True
    ),
    licence="CC BY-NC-ND 4.0; ask for access on Hugging Face",
    hub_file=("MahmoodLab/uni", "pytorch_model.bin"),
)
