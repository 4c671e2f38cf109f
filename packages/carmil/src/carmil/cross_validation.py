"""Cross-validation by patient: a held-out risk for everyone, and a model for new cohorts."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from carmil.cohort import Patient
from carmil.ensembles import Ensemble, Study, train_ensembles
from carmil.model import SurvivalConfig, SurvivalModel, describe_risk
from carmil.network import CARMIL
from carmil.prediction import Values, predict
from carmil.provenance import FeatureSource
from carmil.settings import SurvivalSettings
from carmil.shift import FeatureProfile, summarise
from wsi_cohort import Item, Result, RunFolder, run_items
from wsi_cohort.folds import inner_folds
from wsi_cohort.stats.calibration import SurvivalCurve
from wsi_core import Progress, no_progress

_PATIENTS_AN_ITEM = 16


@dataclass(frozen=True, eq=False)
class CrossValidation:
    predictions: pd.DataFrame
    """`patient`, `fold`, `time`, `event`, `risk`, `risk_z` and `risk_group`, each held out."""
    model: SurvivalModel
    search: list[dict[str, Any]]
    """Each `fold` and point of the grid, with its inner `c_index` and whether it was `chosen`."""


def cross_validate(
    patients: Sequence[Patient],
    folds: ArrayLike,
    features: FeatureSource,
    settings: SurvivalSettings,
    folder: RunFolder,
    *,
    inner: ArrayLike | None = None,
    time_unit: str | None = None,
    endpoint: str | None = None,
    device: str | torch.device = "auto",
    executor: Executor | None = None,
    progress: Progress = no_progress,
) -> CrossValidation:
    """`folds` are numbered from 1, and `inner` is as in `Folds`. What is done is kept in
    `folder`.
    """
    outer = np.asarray(folds, np.int64)
    if inner is None:
        inner = inner_folds(outer, [patient.event for patient in patients], settings.seed)
    study = Study(patients, outer, np.asarray(inner, np.int64), str(device))
    ensembles = train_ensembles(study, settings, folder, executor=executor, progress=progress)
    items = [
        Item(str(start), ensembles[0].inputs, patients[start : start + _PATIENTS_AN_ITEM])
        for start in range(0, len(patients), _PATIENTS_AN_ITEM)
    ]
    # It travels with every item, and needs only to know the features' size.
    light = Study(patients[:1], outer[:1], study.inner[:, :1], study.device, study.cache)
    job = _RiskJob(
        light, settings, ensembles, (ensembles[0].inputs, folder.path.resolve(), study.device)
    )
    done = run_items(
        folder, "risks", items, job, executor=executor, keep_going=False, progress=progress
    )
    _RiskJob.networks.cache_clear()
    rows = pd.DataFrame(row for result in done for row in result.values["patients"])
    risks = np.array(rows["risks"].tolist()).reshape(len(patients), len(ensembles), -1)

    by_fold = risks.mean(axis=2)
    scales = {fold: _scale(by_fold[outer != fold, fold - 1]) for fold in study.folds}
    predictions = pd.DataFrame(
        {"patient": patient.name, "fold": fold, "time": patient.time, "event": int(patient.event)}
        | describe_risk(own[fold - 1], *scales[fold])
        for patient, fold, own in zip(patients, outer, by_fold, strict=True)
    )

    # As the final model will score a new patient: each network on its own scale, and then the mean.
    held_out = np.empty(len(patients))
    for fold in study.folds:
        seen = risks[outer != fold, fold - 1]
        own = (risks[outer == fold, fold - 1] - seen.mean(0)) / np.where(
            seen.std(0), seen.std(0), 1
        )
        held_out[outer == fold] = own.mean(axis=1)

    kept = _final_members(len(ensembles), risks.shape[2])
    means, sds, _ = np.array([_scale(risks[outer != f + 1, f, m]) for f, m in kept]).T
    standardised = (np.stack([risks[:, f, m] for f, m in kept], axis=1) - means) / sds
    mean, sd, median = _scale(standardised.mean(axis=1))
    config = SurvivalConfig(
        settings=settings,
        features=features,
        member_changes=tuple(ensembles[fold].changes for fold, _ in kept),
        member_means=tuple(means),
        member_sds=tuple(sds),
        risk_mean=mean,
        risk_sd=sd,
        risk_median=median,
        seen_patients=tuple(patient.name for patient in patients),
        seen_bags=tuple(sorted(rows["digests"].explode())),
        profile=FeatureProfile.of(rows["summary"].tolist()),
        curve=SurvivalCurve.fit(predictions["time"], predictions["event"], held_out, time_unit),
        endpoint=endpoint,
    )
    here = replace(study, device="cpu") if executor else study
    networks = [ensembles[fold].load(here, settings, member) for fold, member in kept]
    search = [
        {"fold": fold} | point | {"chosen": own.changes.items() <= point.items()}
        for fold, own in enumerate(ensembles, 1)
        for point in own.search
    ]
    return CrossValidation(predictions, SurvivalModel(config, networks), search)


def _final_members(folds: int, members: int) -> list[tuple[int, int]]:
    """(fold, member), from 0: one of each repeat, from inner folds in turn.

    The paper's protocol then gives a model of 15 networks, as large as each ensemble it scored.
    """
    repeats = max(1, members // folds)
    return [
        (fold, ((fold + repeat) * repeats + repeat) % members)
        for fold in range(folds)
        for repeat in range(repeats)
    ]


@dataclass(frozen=True)
class _RiskJob:
    """Every network scores a patient, so that their features are read once."""

    study: Study = field(compare=False)
    settings: SurvivalSettings = field(compare=False)
    ensembles: list[Ensemble] = field(compare=False)
    identity: tuple[str, Path, str]

    @lru_cache(maxsize=1)  # noqa: B019 - a worker should load them once
    def networks(self) -> list[CARMIL]:
        return [net for own in self.ensembles for net in own.load_all(self.study, self.settings)]

    def __call__(self, patients: Sequence[Patient], _: Path) -> Result:
        rows = [
            {"risks": predict(self.networks(), bags).tolist(), "summary": summarise(bags)}
            | {"digests": [bag.digest() for bag in bags]}
            for bags in map(self.study.bags, patients)
        ]
        return Result(values={"patients": rows})


def _scale(risks: Values) -> tuple[float, float, float]:
    """Mean, standard deviation and median."""
    return float(risks.mean()), float(risks.std()) or 1.0, float(np.median(risks))
