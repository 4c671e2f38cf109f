"""Training on several processes under `torchrun`, through Accelerate."""

import os
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, nn

from wsi_core.models import choose_device

# The others wait while the first embeds a whole cohort.
_PATIENCE = timedelta(days=14)


def is_launched() -> bool:
    return int(os.getenv("WORLD_SIZE", "1")) > 1 and "LOCAL_RANK" in os.environ


class Team:
    """The processes that train together. Outside `torchrun`, it is this one alone."""

    def __init__(self, device: str | torch.device = "auto", *, is_joined: bool = True) -> None:
        self.device, self.rank, self.size, self._accelerator = choose_device(device), 0, 1, None
        self.has_heard = False
        if is_joined and is_launched():
            from accelerate import Accelerator, InitProcessGroupKwargs

            on_cpu = self.device.type == "cpu"
            waiting = InitProcessGroupKwargs("gloo" if on_cpu else "nccl", timeout=_PATIENCE)
            self._accelerator = joined = Accelerator(
                cpu=on_cpu, mixed_precision="no", kwargs_handlers=[waiting]
            )
            self.device, self.rank, self.size = (
                joined.device,
                joined.process_index,
                joined.num_processes,
            )

    def from_first(self, message: Any = None) -> Any:
        """Every process calls this, and gets the first one's message."""
        self.has_heard = True
        if self._accelerator is None:
            return message
        from accelerate.utils import broadcast_object_list

        return broadcast_object_list([message])[0]

    def averaging(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the team; on GPUs, its batch statistics
        too.
        """
        if self._accelerator is None:
            return module
        if self.device.type == "cuda":
            module = nn.SyncBatchNorm.convert_sync_batchnorm(module)
        return self._accelerator.prepare_model(module)

    def weight(self, own: int) -> Tensor | float:
        """What turns a mean over this process's `own` pixels into its part of the team's mean."""
        if self._accelerator is None:
            return 1.0
        total = self._accelerator.reduce(torch.tensor(float(own), device=self.device), "sum")
        return own * self.size / total.clamp(min=1)
