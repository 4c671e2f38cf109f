"""Cross-validation by patient. Nothing about a held-out patient reaches their fold's network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from carmil.cohort import BagCache, Patient
from carmil.model import SurvivalConfig, SurvivalModel, describe_risk
from carmil.network import CARMIL
from carmil.prediction import predict
from carmil.provenance import FeatureSource
from carmil.settings import SurvivalSettings
from carmil.training import fit
from wsi_cohort import Item, Result, RunFolder, fingerprint, run_items
from wsi_cohort.run_folder import STATE
from wsi_core import Progress, no_progress
from wsi_core.models import choose_device, load_weights, save_weights


@dataclass(frozen=True, eq=False)
class CrossValidation:
    predictions: pd.DataFrame
    """`patient`, `fold`, `time`, `event`, `risk`, `risk_z` and `risk_group`, each held out."""
    model: SurvivalModel


def cross_validate(
    patients: Sequence[Patient],
    folds: ArrayLike,
    features: FeatureSource,
    settings: SurvivalSettings,
    folder: RunFolder,
    *,
    device: str | torch.device = "auto",
    progress: Progress = no_progress,
) -> CrossValidation:
    """Fit one network for each fold, numbered from 1. Those that are done are kept in `folder`."""
    device = choose_device(device)
    folds = np.asarray(folds, np.int64)
    inputs = fingerprint(
        folds.tolist(), *(part for p in patients for part in (p.name, p.time, p.event, *p.bags))
    )
    numbers = range(1, int(folds.max()) + 1)
    work = partial(_fit_fold, patients, folds, settings, device, BagCache(), progress)
    items = [Item(f"fold-{number}", inputs, number) for number in numbers]
    results = run_items(folder, "folds", items, work, keep_going=False, progress=progress)

    risks = np.array([result.values["risks"] for result in results])
    seen = {number: risks[number - 1, folds != number] for number in numbers}
    scales = {number: _scale(seen[number]) for number in numbers}
    predictions = pd.DataFrame(
        {"patient": patient.name, "fold": fold, "time": patient.time, "event": int(patient.event)}
        | describe_risk(risks[fold - 1, index], *scales[fold])
        for index, (patient, fold) in enumerate(zip(patients, folds, strict=True))
    )
    means, sds, _ = np.array(list(scales.values())).T
    mean, sd, median = _scale(((risks.T - means) / sds).mean(axis=1))
    config = SurvivalConfig(
        settings=settings,
        features=features,
        member_means=tuple(means),
        member_sds=tuple(sds),
        risk_mean=mean,
        risk_sd=sd,
        risk_median=median,
        seen_patients=tuple(patient.name for patient in patients),
    )
    networks = [CARMIL(features.dim, settings).to(device) for _ in numbers]
    for number, network in zip(numbers, networks, strict=True):
        load_weights(_fold_folder(folder.path, number), network)
    return CrossValidation(predictions, SurvivalModel(config, networks))


def _fit_fold(
    patients: Sequence[Patient],
    folds: NDArray[np.int64],
    settings: SurvivalSettings,
    device: torch.device,
    read: BagCache,
    progress: Progress,
    number: int,
    staging: Path,
) -> Result:
    training = [patient for patient, fold in zip(patients, folds, strict=True) if fold != number]
    own = settings.model_copy(update={"seed": settings.seed * settings.folds + number})
    network = fit(training, own, device=device, read=read, progress=progress)
    save_weights(_fold_folder(staging, number), network)
    risks = [predict([network], read(patient), settings).risks[0] for patient in patients]
    return Result(values={"risks": list(map(float, risks))})


def _fold_folder(root: Path, number: int) -> Path:
    return root / STATE / f"fold-{number}"


def _scale(risks: NDArray[np.float64]) -> tuple[float, float, float]:
    """Mean, standard deviation and median."""
    return float(risks.mean()), float(risks.std()) or 1.0, float(np.median(risks))
