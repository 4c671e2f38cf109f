"""Fitting networks to a set of patients."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from carmil.batches import BagBatch, BagDataset, collate_bags
from carmil.cohort import BagCache, Patient
from carmil.losses import cox_loss
from carmil.network import CARMIL
from carmil.settings import SurvivalSettings
from wsi_core import Progress, no_progress
from wsi_core.models import fast_products, needing_memory, seeded

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Learner:
    """A network with its optimiser."""

    network: CARMIL
    optimiser: torch.optim.Optimizer
    has_diverged: bool = False

    @classmethod
    def start(cls, dim: int, settings: SurvivalSettings, device: torch.device) -> "Learner":
        with seeded(settings.seed):
            network = CARMIL(dim, settings).to(device)
        rate = settings.learning_rate
        return cls(network, torch.optim.Adam(network.parameters(), rate, fused=True))

    def step(self, batch: BagBatch) -> torch.Tensor:
        """One step down (1 − β) Cox + β CAR. The batch's targets are times and events."""
        settings = self.network.settings
        beta = settings.beta if settings.car else 0.0
        output = self.network(batch.features, batch.layouts, batch.mask)
        loss = (1 - beta) * cox_loss(output.risk, *batch.targets) + beta * output.penalty
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.has_diverged |= not loss.isfinite()
        return loss.detach()


def fit_together(
    patients: Sequence[Patient],
    wanted: Sequence[SurvivalSettings],
    *,
    device: torch.device,
    cache: BagCache | None = None,
    progress: Progress = no_progress,
) -> list[CARMIL | None]:
    """A network for each of the settings, or None where the loss diverged. Nothing is selected.

    They share their batches and graphs, which the first settings describe. Of those that differ
    only in epochs, the shorter are checkpoints of the longest.
    """
    first = wanted[0]
    dataset = BagDataset(
        [patient.bags for patient in patients],
        [(float(patient.time), bool(patient.event)) for patient in patients],
        tiles=first.tiles,
        sampling=first.sampling,
        cache=cache,
    )
    runs = [settings.model_copy(update={"epochs": 1}) for settings in wanted]
    learners = {run: Learner.start(dataset.dim, run, device) for run in dict.fromkeys(runs)}
    fitted: list[CARMIL | None] = [None] * len(wanted)
    epochs, steps = max(s.epochs for s in wanted), max(1, len(patients) // first.batch_size)
    rng, eventless = np.random.default_rng(first.seed), 0
    with seeded(first.seed), fast_products(device), needing_memory("tiles or batch_size"):
        for epoch in range(1, epochs + 1):
            for step, indices in enumerate(np.array_split(rng.permutation(len(patients)), steps)):
                eventless += not any(patients[index].event for index in indices)
                batch = collate_bags([dataset.draw(index, rng) for index in indices])
                batch = batch._replace(
                    features=batch.features.to(device), mask=batch.mask.to(device)
                )
                for learner in learners.values():
                    learner.step(batch)
                progress("Steps", (epoch - 1) * steps + step + 1, epochs * steps)
            learners = {run: own for run, own in learners.items() if not own.has_diverged}
            for index, (run, settings) in enumerate(zip(runs, wanted, strict=True)):
                if settings.epochs == epoch and run in learners:
                    with seeded(settings.seed):
                        network = CARMIL(dataset.dim, settings).to(device).eval()
                    network.load_state_dict(learners[run].network.state_dict())
                    fitted[index] = network
            if not learners:
                break
    if eventless > 0.1 * epochs * steps:
        _log.warning(
            "%d of %d batches had no event, and so no Cox loss. Raise batch_size.",
            eventless,
            epochs * steps,
        )
    return fitted
