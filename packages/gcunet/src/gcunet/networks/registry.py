"""Networks by name."""

from collections.abc import Callable

from gcunet.networks.base import SegmentationNetwork
from gcunet.networks.gcunet import GCUNet
from gcunet.settings import TlsSettings
from wsi_core import InputError

NETWORKS: dict[str, Callable[[int, int, TlsSettings], SegmentationNetwork]] = {"gcunet": GCUNet}


def network_builder(name: str) -> Callable[[int, int, TlsSettings], SegmentationNetwork]:
    if name.lower() not in NETWORKS:
        raise InputError(f"--network {name}", "no such network", f"Use {', '.join(NETWORKS)}.")
    return NETWORKS[name.lower()]
