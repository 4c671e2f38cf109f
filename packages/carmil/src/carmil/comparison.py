"""Many models on the same folds: what the paper's tables 1 to 4 are made from."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from carmil.awareness import encoded_tiles, untrained_twin
from carmil.draws import training_rows
from carmil.ensembles import DivergedError, Ensemble, Study, train_models
from carmil.mil.registry import MIL_MODELS, mil_builder, mil_key, mil_label
from carmil.network import check_model
from carmil.prediction import predict
from carmil.settings import SurvivalSettings
from graph_metrics import common_tile_count, context_awareness
from wsi_cohort import Item, Result, RunFolder, fingerprint, run_items
from wsi_core import Progress, no_progress

_log = logging.getLogger(__name__)
METRIC_K = 8
"""DeltaCon's neighbours, whatever the models' own."""


@dataclass(frozen=True)
class Variant:
    kind: Literal["plain", "beta-0", "car", "context"]
    """`beta-0` has the spatial encoder but not the CAR loss. `context` has a graph of its own."""
    settings: SurvivalSettings

    @property
    def name(self) -> str:
        """For its files."""
        return re.sub(r"\W", "-", f"{self.settings.mil}-{self.kind}-")

    @property
    def label(self) -> str:
        return mil_label(self.settings.mil, self.settings.car) + ", β = 0" * (self.kind == "beta-0")


@dataclass(frozen=True, eq=False)
class Comparison:
    variants: list[Variant]
    """Those that trained."""
    diverged: list[Variant]
    risks: pd.DataFrame
    """`model`, `patient`, `fold`, `time`, `event`, the held-out `risk`, and `risk_shuffled`."""
    awareness: pd.DataFrame
    """Each held-out slide's `model`, `patient`, `fold`; `features`, `untrained`, `trained`."""
    tiles: int
    """What each slide gave to DeltaCon."""


def paper_variants(settings: SurvivalSettings, models: Sequence[str] = ()) -> list[Variant]:
    """Each model plain, with β = 0 and with CAR; one that uses positions itself, only as it is."""
    kinds: dict[str, dict[str, object]] = {
        "plain": {"car": False},
        "beta-0": {"car": True, "beta": 0.0},
        "car": {"car": True},
    }
    return [
        Variant(kind, settings.model_copy(update={"mil": name} | changes))  # type: ignore[arg-type]
        for name in dict.fromkeys(map(mil_key, models or list(MIL_MODELS)))
        for kind, changes in (
            {"context": {"car": False}}
            if getattr(mil_builder(name), "uses_layouts", False)
            else kinds
        ).items()
    ]


def compare_models(
    study: Study,
    variants: Sequence[Variant],
    folder: RunFolder,
    *,
    executor: Executor | None = None,
    progress: Progress = no_progress,
) -> Comparison:
    """A model whose loss diverges stops no other. What is done is kept in `folder`."""
    for variant in variants:
        check_model(study.dim, variant.settings)
    counts = [len(study.cache.grid(path)) for patient in study.patients for path in patient.bags]
    tiles = common_tile_count(counts, variants[0].settings.tiles, METRIC_K)
    models = {variant.name: variant.settings for variant in variants}
    # Until its best setting is chosen, a model of the paper's protocol takes gigabytes of disk.
    is_large = variants[0].settings.protocol == "paper" and not folder.shard
    groups = [{name: own} for name, own in models.items()] if is_large else [models]
    found: dict[str, list[Ensemble]] = {}
    for done, group in enumerate(groups, 1):
        found |= train_models(study, group, folder, executor=executor, progress=progress)
        progress("Models", done, len(groups))
    trained: list[Variant] = []
    diverged, risks, awareness = [], [], []
    for done, variant in enumerate(variants):
        progress("Scoring", done, len(variants))
        if not (ensembles := found.get(variant.name)):
            _log.warning("%s is left out, since its loss diverged.", variant.label)
            diverged.append(variant)
            continue
        # The features are the same for every model, and so is the untrained encoder of one size.
        controls = not any(earlier.settings.car for earlier in trained)
        items = [
            Item(str(fold), fingerprint(own.inputs, controls), (fold, own))
            for fold, own in enumerate(ensembles, 1)
        ]
        work = partial(_score_fold, study, variant, tiles, controls)
        for result in run_items(
            folder, f"{variant.name}scores", items, work, executor=executor, keep_going=False
        ):
            risks += [{"model": variant.label} | row for row in result.values["risks"]]
            awareness += [{"model": variant.label} | row for row in result.values["awareness"]]
        trained.append(variant)
    progress("Scoring", len(variants), len(variants))
    if not trained:
        raise DivergedError("training", "every model's loss diverged", "Lower learning_rate.")
    columns = ["model", "patient", "fold", "features", "untrained", "trained"]
    return Comparison(
        trained, diverged, pd.DataFrame(risks), pd.DataFrame(awareness, columns=columns), tiles
    )


def _score_fold(
    study: Study, variant: Variant, tiles: int, controls: bool, item: tuple[int, Ensemble], _: Path
) -> Result:
    (fold, ensemble), settings = item, variant.settings
    networks = ensemble.load_all(study, settings)
    encoders = {"trained": networks[ensemble.best]}
    if controls or ensemble.changes.keys() & {"k", "encoder_layers", "width"}:
        encoders["untrained"] = untrained_twin(networks[ensemble.best], study.dim)
    risks, awareness = [], []
    for patient in study.where(study.outer == fold):
        bags, who = study.bags(patient), {"patient": patient.name, "fold": fold}
        shuffled = (
            float(predict(networks, bags, shuffled=True).mean()) if variant.kind == "car" else None
        )
        risks.append(
            who
            | {"time": float(patient.time), "event": int(patient.event)}
            | {"risk": float(predict(networks, bags).mean()), "risk_shuffled": shuffled}
        )
        for bag in (bag for bag in bags if settings.car and 0 < tiles <= len(bag)):
            rng = np.random.default_rng(settings.seed)
            rows = training_rows(bag.grid, tiles, settings.sampling, rng)
            spaces = {name: encoded_tiles(net, bag, rows) for name, net in encoders.items()}
            spaces |= {"features": bag.features[rows]} if controls else {}
            positions = bag.grid.positions[rows]
            scores = {
                name: float(context_awareness(z, positions, METRIC_K)) for name, z in spaces.items()
            }
            awareness.append(who | scores)
    return Result(values={"risks": risks, "awareness": awareness})
