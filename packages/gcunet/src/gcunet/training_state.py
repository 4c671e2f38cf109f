"""All that a training needs in order to go on, and its file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from wsi_core import InputError, atomic_path


@dataclass(frozen=True)
class Checkpoint:
    step: int
    loss: float
    """The mean training loss since the last checkpoint."""
    validation_mf1: float


class TrainingState:
    def __init__(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        self.network, self.optimiser = network, optimiser
        self.step = 0
        self.summed_loss = next(network.parameters()).new_zeros(())
        self.history: list[Checkpoint] = []
        self.best: dict[str, Tensor] = {}

    def save(self, path: Path) -> None:
        parts = {"network": self.network.state_dict(), "best": self.best}
        parts |= self.optimiser.state_dict()["state"]
        tensors = {
            f"{part}/{key}": own.cpu().contiguous()
            for part in parts
            for key, own in parts[part].items()
        }
        numbers = [self.step, float(self.summed_loss), list(map(asdict, self.history))]
        with atomic_path(path) as partial:
            safetensors.torch.save_file(tensors, partial, {"numbers": json.dumps(numbers)})

    def load(self, path: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        try:
            with safetensors.safe_open(path, "pt") as file:
                self.step, summed_loss, history = json.loads(file.metadata()["numbers"])
                for name in file.keys():  # noqa: SIM118 - it is no dictionary
                    part, _, key = name.partition("/")
                    parts.setdefault(part, {})[key] = file.get_tensor(name).clone()
        except safetensors.SafetensorError as error:
            raise InputError(
                path, "it is damaged", "Delete it, to train from the start."
            ) from error
        self.summed_loss.fill_(summed_loss)
        self.history = [Checkpoint(**point) for point in history]
        self.network.load_state_dict(parts.pop("network"))
        self.best, parameters = parts.pop("best", {}), list(self.network.parameters())
        # The fused optimiser needs its moments laid out in memory as their parameters are.
        moments = {
            int(index): {
                k: torch.empty_like(parameters[int(index)]).copy_(v) if v.ndim == 4 else v
                for k, v in own.items()
            }
            for index, own in parts.items()
        }
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
