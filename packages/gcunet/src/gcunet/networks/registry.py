"""Networks by name, in the order of the paper's tables."""

import re

from gcunet.networks.attention_unet import AttentionUNet
from gcunet.networks.base import SegmentationNetwork
from gcunet.networks.dtmformer import DTMFormer
from gcunet.networks.gcunet import GCUNet
from gcunet.networks.h2former import H2Former
from gcunet.networks.hooknet import HookNet
from gcunet.networks.swin_unet import SwinUNet
from gcunet.networks.transunet import TransUNet
from gcunet.networks.unet import UNet
from wsi_core import InputError

NETWORKS: dict[str, type[SegmentationNetwork]] = {
    "unet": UNet,
    "attention-unet": AttentionUNet,
    "swin-unet": SwinUNet,
    "h2former": H2Former,
    "dtmformer": DTMFormer,
    "transunet": TransUNet,
    "hooknet": HookNet,
    "gcunet": GCUNet,
}


def network_key(name: str) -> str:
    """The registry's spelling of a name."""
    for key in NETWORKS:
        if re.sub(r"[\W_]", "", name.lower()) == re.sub(r"[\W_]", "", key.lower()):
            return key
    raise InputError(f"--network {name}", "no such network", f"Use {', '.join(NETWORKS)}.")


def network_builder(name: str) -> type[SegmentationNetwork]:
    return NETWORKS[network_key(name)]
