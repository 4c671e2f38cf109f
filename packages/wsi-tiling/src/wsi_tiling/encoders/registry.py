"""Encoders by name."""

from functools import lru_cache

import torch

from wsi_core import InputError
from wsi_core.models import choose_device
from wsi_tiling.encoders import histo_tiny
from wsi_tiling.encoders.encoder import Encoder, EncoderEntry
from wsi_tiling.encoders.phikon import PHIKON
from wsi_tiling.encoders.timm_models import UNI, timm_encoder

ENCODERS: dict[str, EncoderEntry] = {
    "phikon": PHIKON,
    "uni": UNI,
    "histo-tiny": histo_tiny.HISTO_TINY,
    # Stored files name the version, so they outlive a change of what "histo-tiny" means.
    histo_tiny.NAME: histo_tiny.HISTO_TINY,
}
DEFAULT_ENCODER = "phikon"


def load_encoder(name: str = DEFAULT_ENCODER, device: str | torch.device = "auto") -> Encoder:
    """A registered encoder or any timm model, always with its pretrained weights."""
    return _load(name, choose_device(device))


@lru_cache(maxsize=2)
def _load(name: str, device: torch.device) -> Encoder:
    entry = ENCODERS.get(name.lower())
    try:
        encoder = entry.build() if entry else timm_encoder(name)
    except InputError:
        raise
    except Exception as error:  # The hub's clients share no base class for their failures.
        ready = ", ".join(known for known, other in ENCODERS.items() if other.is_ready)
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"--encoder {name}",
            f"its weights could not be loaded ({reason})",
            "Check the name and the connection; for a gated model, ask for access and run "
            f"`hf auth login`. Ready with no download: {ready}.",
        ) from error
    encoder.network.eval().requires_grad_(False)
    encoder.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return encoder
