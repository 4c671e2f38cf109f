"""MIL models by name."""

from collections.abc import Callable

from torch import nn

from carmil.mil.abmil import ABMIL
from wsi_core import InputError

MIL_MODELS: dict[str, Callable[[int], nn.Module]] = {"abmil": ABMIL}


def mil_builder(name: str) -> Callable[[int], nn.Module]:
    if name.lower() not in MIL_MODELS:
        raise InputError(f"--mil {name}", "no such model", f"Use {', '.join(MIL_MODELS)}.")
    return MIL_MODELS[name.lower()]
