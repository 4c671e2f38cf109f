"""The pathology foundation models, from their published settings. All take 224 px tiles."""

from pathlib import Path
from typing import Any

from wsi_tiling.encoders.encoder import IMAGENET_MEAN, IMAGENET_STD, Encoder, EncoderEntry
from wsi_tiling.encoders.timm_models import ClassAndMeanTokens, from_checkpoint
from wsi_tiling.encoders.transformers_models import transformers_network

_GATED = "ask for access on Hugging Face"

ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "uni": ("vit_large_patch16_224", {"dynamic_img_size": True}),
    "uni2": (
        "vit_giant_patch14_224",
        {"depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 2.66667 * 2, "swiglu": True}
        | {"no_embed_class": True, "reg_tokens": 8, "dynamic_img_size": True},
    ),
    "virchow2": (
        "vit_huge_patch14_224",
        {
            "mlp_ratio": 5.3375,
            "swiglu": True,
            "reg_tokens": 4,
            "global_pool": "",
            "dynamic_img_size": True,
        },
    ),
    "h-optimus-0": ("vit_giant_patch14_reg4_dinov2", {"global_pool": "token"}),
    "gigapath": (
        "vit_giant_patch14_dinov2",
        {
            "patch_size": 16,
            "embed_dim": 1536,
            "depth": 40,
            "num_heads": 24,
            "mlp_ratio": 5.33334,
            "global_pool": "token",
        },
    ),
}


def _timm(
    name: str,
    repository: str,
    licence: str,
    mean: tuple[float, ...] = IMAGENET_MEAN,
    std: tuple[float, ...] = IMAGENET_STD,
) -> EncoderEntry:
    def build(weights: Path | None) -> Encoder:
        network = from_checkpoint(*ARCHITECTURES[name], repository, weights)
        network = network if network.global_pool else ClassAndMeanTokens(network)
        return Encoder(name=name, network=network, mean=mean, std=std, input_px=224)

    return EncoderEntry(build, f"{licence}; {_GATED}", repository)


def _owkin(name: str) -> EncoderEntry:
    def build(weights: Path | None) -> Encoder:
        return Encoder(
            name=name, network=transformers_network(weights or f"owkin/{name}"), input_px=224
        )

    return EncoderEntry(build, "Owkin's non-commercial licence", f"owkin/{name}")


PHIKON = _owkin("phikon")
PHIKON_V2 = _owkin("phikon-v2")
UNI = _timm("uni", "MahmoodLab/UNI", "CC BY-NC-ND 4.0")
UNI2 = _timm("uni2", "MahmoodLab/UNI2-h", "CC BY-NC-ND 4.0")
VIRCHOW2 = _timm("virchow2", "paige-ai/Virchow2", "CC BY-NC-ND 4.0")
H_OPTIMUS_0 = _timm(
    "h-optimus-0",
    "bioptimus/H-optimus-0",
    "Apache-2.0",
    mean=(0.707223, 0.578729, 0.703617),
    std=(0.211883, 0.230117, 0.177517),
)
GIGAPATH = _timm("gigapath", "prov-gigapath/prov-gigapath", "Apache-2.0, for research")
