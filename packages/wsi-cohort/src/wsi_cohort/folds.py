"""Cross-validation folds, by patient, and by site where the cohort allows it.

Hospitals differ in both stain and outcome. A model tested on hospitals that it was trained on can
score well by recognising them.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from wsi_cohort.identifiers import patient_key
from wsi_cohort.outcomes.layouts import patient_column
from wsi_cohort.tables import read_table
from wsi_core import InputError

MIN_EVENTS = 2
MIN_EVENTS_BY_SITE = 5
"""What each fold, inner ones too, must get for sites to be kept whole by default."""
_ATTEMPTS = 30


@dataclass(frozen=True, eq=False)
class Folds:
    outer: NDArray[np.int64]
    """Each patient's fold, from 1."""
    inner: NDArray[np.int64]
    """(folds, patients): the folds within each outer fold's training patients; 0 for the rest."""
    kind: Literal["site", "patient", "given"]
    reason: str
    """Why they are of this kind, as a sentence."""

    def table(self, patients: ArrayLike) -> pd.DataFrame:
        inner = {f"inner_fold_{number}": row for number, row in enumerate(self.inner, 1)}
        return pd.DataFrame({"patient": patients, "fold": self.outer, **inner})


def patient_folds(event: ArrayLike, folds: int = 5, seed: int = 0) -> NDArray[np.int64]:
    """A fold from 1 to `folds` for each patient, with the events spread evenly."""
    event = np.asarray(event, bool)
    if folds < 2 or event.sum() < MIN_EVENTS * folds:
        cause = f"{event.sum()} events of {len(event)} patients are too few for {folds} folds"
        remedy = f"Each of two or more folds needs {MIN_EVENTS} events."
        raise InputError("the cohort", cause, f"{remedy} Add patients, or lower --folds.")
    return _dealt(event, folds, seed)


def _dealt(event: NDArray[np.bool_], folds: int, seed: int) -> NDArray[np.int64]:
    # Shuffle, put the events first, and deal like cards.
    order = np.lexsort((np.random.default_rng(seed).permutation(len(event)), ~event))
    return np.argsort(order) % folds + 1


def _by_site(
    event: NDArray[np.bool_], site: NDArray[np.intp], folds: int, seed: int
) -> NDArray[np.int64]:
    """Whole sites, the larger first, each to the emptiest fold. The best of some tries."""
    rng = np.random.default_rng(seed)
    loads = np.bincount(site, event) / max(1, event.sum()) * 2 + np.bincount(site) / len(site)

    def attempt() -> NDArray[np.int64]:
        fold_of, totals = np.zeros(len(loads), np.int64), np.zeros(folds)
        for index in np.argsort(-loads * rng.uniform(0.5, 1.5, len(loads))):
            fold_of[index] = totals.argmin()
            totals[fold_of[index]] += loads[index]
        return fold_of[site] + 1

    return max(
        (attempt() for _ in range(_ATTEMPTS)), key=lambda fold: _fewest_events(fold, event, folds)
    )


def _fewest_events(fold: NDArray[np.int64], event: NDArray[np.bool_], folds: int) -> int:
    return int(np.bincount(fold[event], minlength=folds + 1)[1:].min())


def _inner(
    outer: NDArray[np.int64], event: NDArray[np.bool_], site: NDArray[np.intp] | None, seed: int
) -> NDArray[np.int64]:
    folds = int(outer.max())
    inner = np.zeros((folds, len(outer)), np.int64)
    for number, row in enumerate(inner, 1):
        own = outer != number
        row[own] = (
            _dealt(event[own], folds, seed + number)
            if site is None
            else _by_site(event[own], site[own], folds, seed + number)
        )
    return inner


def inner_folds(outer: ArrayLike, event: ArrayLike, seed: int = 0) -> NDArray[np.int64]:
    """(folds, patients): each outer fold's training patients, split again; 0 for the rest."""
    return _inner(np.asarray(outer, np.int64), np.asarray(event, bool), None, seed)


def make_folds(
    event: ArrayLike,
    site: ArrayLike | None = None,
    folds: int = 5,
    seed: int = 0,
    by: Literal["auto", "site", "patient"] = "auto",
) -> Folds:
    """Folds stratified on events. `auto` keeps sites whole if every fold still gets enough."""
    event = np.asarray(event, bool)
    plain = patient_folds(event, folds, seed)
    codes, names = pd.factorize(
        pd.Series([None] * len(event) if site is None else site, dtype=object), sort=True
    )
    if by == "patient":
        why = "that was asked for"
    elif (codes < 0).any():
        why = f"the site of {(codes < 0).sum()} of {len(codes)} patients is unknown"
    else:
        outer = _by_site(event, codes, folds, seed)
        inner = _inner(outer, event, codes, seed)
        fewest = _fewest_events(outer, event, folds)
        if by == "auto":
            fewest = min(fewest, *(_fewest_events(row, event, folds) for row in inner))
        if fewest >= (MIN_EVENTS_BY_SITE if by == "auto" else MIN_EVENTS):
            if min(_fewest_events(row, event, folds) for row in inner) < MIN_EVENTS:
                inner = _inner(outer, event, None, seed)  # Too few sites are left to split again.
            reason = (
                f"Patients were split into {folds} folds that kept all {len(names)} sites whole"
            )
            return Folds(outer, inner, "site", f"{reason}, balanced on events (seed {seed}).")
        why = f"keeping the {len(names)} sites whole would leave a fold with {fewest} events"
    if by == "site":
        raise InputError("--folds-by site", why, "Use --folds-by patient, or fewer folds.")
    reason = f"Patients were split into {folds} folds, stratified on events (seed {seed}). "
    reason += f"Sites were not kept apart, since {why}."
    return Folds(plain, _inner(plain, event, None, seed), "patient", reason)


def read_folds(path: str | Path, patients: pd.DataFrame, seed: int = 0) -> Folds:
    """The user's own folds for `patients` (`patient`, `event`, `site`), checked for leaks."""
    table = read_table(path, lambda names: "fold" in names)
    names = table.text(patient_column(list(table.cells.columns)) or "patient")
    groups = table.values("fold").str.casefold().groupby(names.map(patient_key))
    for key in groups.nunique().loc[lambda counts: counts > 1].index:
        cause = f"patient {names[names.map(patient_key) == key].iloc[0]} is in more than one fold"
        raise InputError(path, cause, "Put all of a patient's slides in one fold.")
    given = groups.first().reindex(patients["patient"].map(patient_key))
    for name in patients["patient"][given.isna().to_numpy()]:
        raise InputError(path, f"patient {name} has no fold", "Give every patient one.")
    labels = sorted(set(given), key=lambda label: (len(label), label))
    if {"train", "training", "test", "val", "validation"} & set(labels):
        cause = "it names training and test sets, but every fold is held out in turn"
        raise InputError(path, cause, "Number the folds; keep a test set for predict-survival.")
    outer, event = given.map(labels.index).to_numpy(np.int64) + 1, patients["event"].to_numpy(bool)
    if len(labels) < 2 or _fewest_events(outer, event, len(labels)) < MIN_EVENTS:
        cause = f"each of two or more folds needs {MIN_EVENTS} events"
        raise InputError(path, cause, "Make fewer folds, or even them out.")
    shared = int((pd.Series(outer).groupby(patients["site"].to_numpy()).nunique() > 1).sum())
    reason = f"The {len(labels)} folds were given by the user"
    if labels != [str(number) for number in range(1, len(labels) + 1)]:
        reason += f" ({', '.join(labels)}, numbered here from 1)"
    reason += "; no patient was in two"
    reason += f", but {shared} sites were." if shared else "."
    return Folds(outer, _inner(outer, event, None, seed), "given", reason)
