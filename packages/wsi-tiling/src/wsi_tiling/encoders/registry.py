"""Encoders by name."""

import json
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from wsi_core import InputError
from wsi_core.models import choose_device, quicken_linear_layers
from wsi_tiling.encoders import histo_tiny, pathology
from wsi_tiling.encoders.encoder import Encoder, EncoderEntry
from wsi_tiling.encoders.timm_models import is_timm_model, timm_encoder
from wsi_tiling.encoders.transformers_models import transformers_encoder

ENCODERS: dict[str, EncoderEntry] = {
    "phikon": pathology.PHIKON,
    "uni": pathology.UNI,
    "histo-tiny": histo_tiny.HISTO_TINY,
    # Stored files name the version, so they outlive a change of what "histo-tiny" means.
    histo_tiny.NAME: histo_tiny.HISTO_TINY,
    "phikon-v2": pathology.PHIKON_V2,
    "uni2": pathology.UNI2,
    "virchow2": pathology.VIRCHOW2,
    "h-optimus-0": pathology.H_OPTIMUS_0,
    "gigapath": pathology.GIGAPATH,
}
DEFAULT_ENCODER = "phikon"


def load_encoder(
    name: str | Path = DEFAULT_ENCODER, device: str | torch.device = "auto"
) -> Encoder:
    """An encoder with its pretrained weights, never random ones.

    `name` is a registered name, alone or as `NAME@PATH` with a copy of its weights; a timm model;
    a Hugging Face repository (`owner/model`); or a folder that timm or transformers saved.
    """
    # Weights that were replaced in place must not come from the cache.
    dates = tuple((file.resolve(), file.stat().st_mtime_ns) for file in _local_files(str(name)))
    return _load(str(name), choose_device(device), dates)


def _local_files(name: str) -> list[Path]:
    """The user's own files that `name` points to, if any."""
    known, _, weights = name.partition("@")
    place = weights if _entry(known) else name
    path = Path(place).expanduser()
    if not place or not path.exists():
        return []
    return sorted(path.iterdir()) if path.is_dir() else [path]


def _entry(name: str) -> EncoderEntry | None:
    """By its name or its repository, where the published settings are needed to load it right."""
    wanted = name.lower().removeprefix("hf-hub:")
    by_repository = (
        e for e in ENCODERS.values() if e.repository and e.repository.lower() == wanted
    )
    return ENCODERS.get(wanted) or next(by_repository, None)


@lru_cache(maxsize=2)
def _load(name: str, device: torch.device, _version: object) -> Encoder:
    try:
        encoder = _build(name)
    except Exception as error:  # The hub's clients share no base class for their failures.
        ready = ", ".join(known for known, other in ENCODERS.items() if other.is_ready)
        reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".:")
        remedy = "Give a name from `wsi-cli doctor`, timm or Hugging Face, or a model folder."
        registered = name.partition("@")[0]
        if entry := _entry(registered):
            remedy = (
                f"Check the connection and your access to huggingface.co/{entry.repository} "
                f"(`hf auth login`), or give a copy as {registered}@FOLDER."
            )
        cause = f"it could not be loaded ({reason})"
        raise InputError(
            f"--encoder {name}", cause, f"{remedy} Ready with no download: {ready}."
        ) from error
    quicken_linear_layers(encoder.network.eval().requires_grad_(False))
    encoder.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return encoder


def _build(name: str) -> Encoder:
    known, _, weights = name.partition("@")
    if entry := _entry(known):
        path = Path(weights).expanduser().resolve(strict=True) if weights else None
        encoder = entry.build(path)
        return replace(
            encoder, name=encoder.name + (f"@{path}" if path else ""), licence=entry.licence
        )
    folder = Path(name).expanduser()
    if (folder / "config.json").is_file():
        source, prefix = str(folder.resolve()), "local-dir:"
    elif "/" in name and not folder.exists():
        source, prefix = name.removeprefix("hf-hub:"), "hf-hub:"
    elif is_timm_model(name):
        return timm_encoder(name)
    else:
        raise LookupError("no such encoder, nor a folder with a config.json")
    if "model_type" in _settings(source, "config.json"):
        return transformers_encoder(source, _settings(source, "preprocessor_config.json"))
    return replace(timm_encoder(prefix + source), name=source)


def _settings(source: str, name: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    path = Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name))
    return json.loads(path.read_bytes())
