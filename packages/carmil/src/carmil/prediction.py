"""A patient's risk, and each tile's attention, averaged over draws that cover every tile."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from carmil.draws import covering_rows, drawn_features, drawn_graph
from carmil.network import CARMIL
from carmil.settings import SurvivalSettings
from wsi_core import TileBag


@dataclass(frozen=True, eq=False)
class Prediction:
    risks: NDArray[np.float64]
    """One for each network."""
    attention: list[NDArray[np.float64]]
    """For each bag, one value a row: 1 is the attention of the patient's average tile."""


@torch.inference_mode()
def predict(
    networks: Sequence[CARMIL], bags: Sequence[TileBag], settings: SurvivalSettings
) -> Prediction:
    """`bags` are the slides of one patient, and the networks are in evaluation mode."""
    device = next(networks[0].parameters()).device
    totals, counts = [np.zeros(len(bag)) for bag in bags], [np.zeros(len(bag)) for bag in bags]
    risks = []
    for rows in covering_rows(bags, settings.tiles):
        features = drawn_features(bags, rows, device)
        edges = drawn_graph(bags, rows, settings.k, device)
        outputs = [network([features], [edges]) for network in networks]
        risks.append([float(output.risk) for output in outputs])
        shares = torch.stack([output.attention[0] for output in outputs]).mean(0).cpu()
        parts = (shares * len(shares)).split([len(taken) for taken in rows])
        for total, count, taken, part in zip(totals, counts, rows, parts, strict=True):
            total[taken] += part.numpy()
            count[taken] += 1
    attention = [total / count for total, count in zip(totals, counts, strict=True)]
    return Prediction(np.mean(risks, axis=0), attention)
