"""MIL models by name, or the user's own as `module:Class`."""

import importlib
import re
import sys
from collections.abc import Callable
from pathlib import Path

from torch import nn

from carmil.mil.abmil import ABMIL
from carmil.mil.additive import AdditiveMIL
from carmil.mil.chowder import Chowder
from carmil.mil.deep_graph_surv import DeepGraphSurv
from carmil.mil.lamil import LaMIL
from carmil.mil.mean_pool import MeanPool
from carmil.mil.multi_deep import MultiDeepMIL
from carmil.mil.positional_transformer import PositionalMILTransformer
from carmil.mil.transformer import MILTransformer
from wsi_core import InputError

MIL_MODELS: dict[str, Callable[[int], nn.Module]] = {
    "meanpool": MeanPool,
    "abmil": ABMIL,
    "chowder": Chowder,
    "additivemil": AdditiveMIL,
    "multideepmil": MultiDeepMIL,
    "miltransformer": MILTransformer,
    "miltransformer-pos": PositionalMILTransformer,
    "deepgraphsurv": DeepGraphSurv,
    "lamil": LaMIL,
}
_OTHER_NAMES = {
    "mean": "meanpool",
    "additive": "additivemil",
    "multideep": "multideepmil",
    "transformer": "miltransformer",
    "transmil": "miltransformer-pos",
    "gnn": "deepgraphsurv",
}


def mil_key(name: str) -> str:
    """The registry's spelling of a name. `module:Class` stays as it is."""
    if ":" in name:
        return name
    known = {re.sub(r"[\W_]", "", key.lower()): key for key in MIL_MODELS} | _OTHER_NAMES
    if (key := known.get(re.sub(r"[\W_]", "", name.lower()))) is None:
        remedy = f"Use {', '.join(MIL_MODELS)}, or module:Class for your own."
        raise InputError(f"--mil {name}", "no such model", remedy)
    return key


def mil_builder(name: str) -> Callable[[int], nn.Module]:
    return _users_model(name) if ":" in name else MIL_MODELS[mil_key(name)]


def mil_label(name: str, car: bool = False) -> str:
    """As the paper's tables name it."""
    if ":" in name:
        return "CAR " * car + name
    return "CAR" * car + getattr(mil_builder(name), "__name__", name)


def source_files(name: str) -> list[Path]:
    """Of a user's model: results must not outlive an edit to it."""
    file = ":" in name and getattr(sys.modules[_users_model(name).__module__], "__file__", None)
    return [Path(file)] if file else []


def _users_model(name: str) -> type[nn.Module]:
    module, _, attribute = name.partition(":")
    remedy = "Name a torch Module as module:Class, and give --mil from the module's folder."
    # A model's config.json can come from anyone, and importing a `__main__` runs a program.
    if not re.fullmatch(r"(?!.*__main__)\w+(\.\w+)*", module) and module not in sys.modules:
        raise InputError(f"--mil {name}", "that is not the name of a module", remedy)
    try:
        model = getattr(importlib.import_module(module), attribute)
    except (AttributeError, ImportError, SyntaxError) as error:
        raise InputError(f"--mil {name}", f"it cannot be imported ({error})", remedy) from error
    if not (isinstance(model, type) and issubclass(model, nn.Module)):
        raise InputError(f"--mil {name}", "it is not a subclass of torch.nn.Module", remedy)
    return model
