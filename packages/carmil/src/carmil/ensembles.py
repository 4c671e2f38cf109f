"""Each outer fold's networks. Nothing about a held-out patient reaches those of their fold."""

import shutil
import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from carmil.cohort import BagCache, Patient
from carmil.mil.registry import source_files
from carmil.network import CARMIL, check_model
from carmil.prediction import predict
from carmil.settings import SurvivalSettings
from carmil.training import fit_together
from wsi_cohort import Item, Result, RunFolder, c_index, fingerprint, run_items
from wsi_cohort.run_folder import STATE
from wsi_core import InputError, Progress, TileBag, no_progress, still_alive, worker_progress
from wsi_core.models import choose_device, load_weights, save_weights

_FITS = "fits"


class DivergedError(InputError):
    """No setting gave a finite loss."""


@dataclass(frozen=True, eq=False)
class Study:
    """Patients in folds, which any number of models can share."""

    patients: Sequence[Patient]
    outer: NDArray[np.int64]
    inner: NDArray[np.int64]
    """As in `wsi_cohort.Folds`."""
    device: str = "auto"
    """Chosen by whichever process does the work."""
    cache: BagCache = field(default_factory=BagCache)

    @property
    def folds(self) -> range:
        return range(1, int(self.outer.max()) + 1)

    @cached_property
    def dim(self) -> int:
        return self.cache.dim(self.patients[0].bags[0])

    @cached_property
    def inputs(self) -> str:
        facts = (part for p in self.patients for part in (p.name, p.time, p.event, *p.bags))
        return fingerprint(self.outer.tolist(), self.inner.tolist(), *facts)

    def where(self, chosen: NDArray[np.bool_]) -> list[Patient]:
        return [self.patients[index] for index in np.flatnonzero(chosen).tolist()]

    def bags(self, patient: Patient) -> list[TileBag]:
        still_alive()
        return list(map(self.cache.bag, patient.bags))


@dataclass(frozen=True)
class Ensemble:
    """The networks of one outer fold, on disk."""

    inputs: str
    """A fingerprint of all that they were made from."""
    folder: Path
    changes: dict[str, Any]
    """The point of the grid that the inner folds chose."""
    members: list[str]
    """The folders of the networks, by inner fold and then repeat."""
    best: int
    """The member that did best on its inner fold."""
    search: list[dict[str, Any]]
    """Each point of the grid, with its mean `c_index` on the inner folds."""

    def load(self, study: Study, settings: SurvivalSettings, member: int) -> CARMIL:
        network = CARMIL(study.dim, settings, **self.changes)
        load_weights(self.folder / self.members[member], network)
        return network.to(choose_device(study.device)).eval()

    def load_all(self, study: Study, settings: SurvivalSettings) -> list[CARMIL]:
        return [self.load(study, settings, member) for member in range(len(self.members))]


def train_ensembles(
    study: Study,
    settings: SurvivalSettings,
    folder: RunFolder,
    *,
    executor: Executor | None = None,
    progress: Progress = no_progress,
) -> list[Ensemble]:
    """One for each outer fold. What is done is kept in `folder`."""
    check_model(study.dim, settings)
    if trained := train_models(study, {"": settings}, folder, executor=executor, progress=progress):
        return trained[""]
    raise DivergedError("training", "the loss diverged", "Lower learning_rate.")


class _Fit(NamedTuple):
    name: str
    settings: SurvivalSettings
    outer: int
    inner: int
    """0 where there are no inner folds."""


def train_models(
    study: Study,
    models: Mapping[str, SurvivalSettings],
    folder: RunFolder,
    *,
    executor: Executor | None = None,
    progress: Progress = no_progress,
) -> dict[str, list[Ensemble]]:
    """The ensembles of each model that did not diverge. All their fits are offered at once."""
    inputs = {
        name: fingerprint(study.inputs, own, *source_files(own.mil)) for name, own in models.items()
    }
    pending = [
        Item(f"{name}{outer}-{inner}", inputs[name], _Fit(name, own, outer, inner))
        for name, own in models.items()
        for outer in study.folds
        if not folder.finished(f"{name}folds", f"fold-{outer}", inputs[name])
        for inner in (study.folds if own.protocol == "paper" else [0])
    ]
    clock = _Clock(progress)
    work = partial(_fit, study, worker_progress if executor else clock.steps)
    done = run_items(
        folder,
        _FITS,
        pending,
        work,
        executor=executor,
        keep_going=False,
        is_divided=True,
        progress=clock.fits,
    )
    trained = {}
    for name, settings in models.items():
        scores: dict[int, dict[int, list[list[float | None] | None]]] = {}
        own = [
            (item, result)
            for item, result in zip(pending, done, strict=True)
            if item.payload.name == name
        ]
        for item, result in own:
            scores.setdefault(item.payload.outer, {})[item.payload.inner] = result.values["scores"]
        stage = f"{name}folds"
        items = [Item(f"fold-{outer}", inputs[name], outer) for outer in study.folds]
        choose = partial(_choose, settings, scores, folder.path / STATE / f"{name}{_FITS}", stage)
        with suppress(DivergedError):
            results = run_items(folder, stage, items, choose, keep_going=False)
            folder.discard(_FITS, [item.key for item, _ in own])
            trained[name] = [
                Ensemble(inputs[name], folder.path / STATE / stage / str(outer), **result.values)
                for outer, result in zip(study.folds, results, strict=True)
            ]
    return trained


class _Clock:
    """One measure of progress over all the fits, so that the time left is that of the whole."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._done, self._total = progress, 0.0, 0

    def fits(self, _: str, done: float, total: int) -> None:
        self._done, self._total = float(done), total
        if total:
            self._progress("Training", self._done, total)

    def steps(self, _: str, done: float, total: int) -> None:
        self._progress("Training", self._done + done / (total + 1), self._total)


def _fit(study: Study, progress: Progress, fit: _Fit, staging: Path) -> Result:
    """Every point of the grid and every repeat, on one inner fold; or on none, if that is 0.

    `scores` has, for each point, each repeat's C-index on that fold; None if any diverged.
    """
    name, settings, outer, inner = fit
    held_out = study.inner[outer - 1] == inner if inner else np.zeros(len(study.outer), bool)
    repeats = range(settings.repeats if inner else 1)
    seeds = np.random.SeedSequence([settings.seed, outer, inner]).generate_state(len(repeats))
    wanted = [
        settings.model_copy(update=changes | {"seed": int(seed)})
        for changes in settings.candidates()
        for seed in seeds
    ]
    training, validation = study.where((study.outer != outer) & ~held_out), study.where(held_out)
    networks = fit_together(
        training, wanted, device=choose_device(study.device), cache=study.cache, progress=progress
    )
    alive = {index: network for index, network in enumerate(networks) if network}
    risks = np.array(
        [predict(list(alive.values()), study.bags(patient)) for patient in validation if alive]
    ).reshape(len(validation) * bool(alive), len(alive))
    outcomes = [p.time for p in validation], [p.event for p in validation]
    scores = {}
    for (index, network), own in zip(alive.items(), risks.T, strict=True):
        if np.isfinite(own).all() and all(p.isfinite().all() for p in network.parameters()):
            scores[index] = c_index(*outcomes, own) if validation else None
            point, repeat = divmod(index, len(repeats))
            save_weights(
                staging / STATE / f"{name}{_FITS}/{outer}-{point}/{inner}-{repeat}", network
            )
    points = np.arange(len(wanted)).reshape(-1, len(repeats)).tolist()
    by_point = [[scores[i] for i in own] if scores.keys() >= set(own) else None for own in points]
    return Result(values={"scores": by_point})


def _choose(
    settings: SurvivalSettings,
    scores: dict[int, dict[int, list[list[float | None] | None]]],
    fitted: Path,
    stage: str,
    outer: int,
    staging: Path,
) -> Result:
    """Keep the networks of the point whose mean C-index on the inner folds is highest."""
    search, usable = [], {}
    for point, changes in enumerate(settings.candidates()):
        found = {inner: own[point] for inner, own in scores[outer].items()}
        members = {f"{i}-{r}": c for i, own in found.items() for r, c in enumerate(own or ())}
        known = [c for c in members.values() if c is not None]
        diverged = None in found.values()
        mean = statistics.fmean(known) if known and not diverged else None
        search.append(changes | {"c_index": mean, "diverged": diverged})
        if not diverged:
            usable[point] = members
    if not usable:
        raise DivergedError("training", "the loss diverged", "Lower learning_rate.")
    point = max(usable, key=lambda point: search[point]["c_index"] or 0)
    shutil.copytree(fitted / f"{outer}-{point}", staging / STATE / stage / str(outer))
    return Result(
        values={
            "changes": settings.candidates()[point],
            "members": list(usable[point]),
            "best": int(np.argmax([c or 0 for c in usable[point].values()])),
            "search": search,
        }
    )
