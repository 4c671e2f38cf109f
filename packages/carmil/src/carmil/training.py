"""Fitting one network to a set of patients."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from carmil.cohort import BagCache, Patient
from carmil.draws import drawn_features, drawn_graph
from carmil.losses import cox_loss
from carmil.network import CARMIL
from carmil.settings import SurvivalSettings
from wsi_core import InputError, Progress, no_progress
from wsi_core.models import seeded
from wsi_graphs import Edges


def fit(
    patients: Sequence[Patient],
    settings: SurvivalSettings,
    *,
    device: torch.device,
    read: BagCache | None = None,
    progress: Progress = no_progress,
) -> CARMIL:
    """Minimise (1 − β) Cox + β CAR for a fixed number of epochs; nothing is selected."""
    read = read or BagCache()
    rng = np.random.default_rng(settings.seed)
    with seeded(settings.seed):
        network = CARMIL(read(patients[0])[0].features.shape[1], settings).to(device)
    optimiser = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
    beta = settings.beta if settings.car else 0.0
    whole_graphs: dict[str, Edges] = {}

    def draw(patient: Patient) -> tuple[Tensor, Edges]:
        bags = read(patient)
        rows = [bag.grid.draw(settings.tiles, rng) for bag in bags]
        edges = whole_graphs.get(patient.name) or drawn_graph(bags, rows, settings.k, device)
        if all(len(bag) <= settings.tiles for bag in bags):
            whole_graphs[patient.name] = edges
        return drawn_features(bags, rows, device), edges

    for epoch in range(settings.epochs):
        order = rng.permutation(len(patients))
        for indices in np.array_split(order, max(1, len(order) // settings.batch_size)):
            batch = [patients[index] for index in indices]
            output = network(*zip(*map(draw, batch), strict=True))
            survival = cox_loss(output.risk, [p.time for p in batch], [p.event for p in batch])
            loss = (1 - beta) * survival + beta * output.penalty
            if not loss.isfinite():
                raise InputError("training", "the loss diverged", "Lower learning_rate.")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        progress("Epochs", epoch + 1, settings.epochs)
    return network.eval()
