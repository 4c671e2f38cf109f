"""The paper's tables 1 to 4, from a comparison. Every difference is paired by patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from carmil.comparison import Comparison, Variant
from wsi_cohort import Estimate, Ranking, bootstrap, c_index
from wsi_cohort.stats.bootstrap import Statistic

Row = dict[str, Any]


@dataclass(frozen=True)
class Tables:
    """A C-index is an `Estimate`, over pairs of patients of one fold."""

    with_and_without: list[Row]
    against_context: list[Row]
    shuffled: list[Row]
    awareness: list[Row]
    by_fold: list[Row]
    """`model`, `fold`, `c_index` and `deltacon`: the points of figure 2."""


class _Scorer:
    """Statistics of sets of models, all on the same bootstrap resamples."""

    def __init__(self, comparison: Comparison, seed: int) -> None:
        self._seed = seed
        self._tables = {
            label: rows.sort_values("patient") for label, rows in comparison.risks.groupby("model")
        }
        self._patients = len(next(iter(self._tables.values())))

    def estimate(
        self, models: Sequence[Variant], less: Sequence[Variant] = (), column: str = "risk"
    ) -> Estimate:
        """The models' mean C-index in `column`, less that of other models' own risks."""
        first, second = self._mean(models, column), self._mean(less, "risk")
        statistic: Statistic = (lambda w: first(w) - second(w)) if less else first
        return bootstrap(statistic, self._patients, seed=self._seed)

    def by_fold(self, model: Variant) -> dict[int, float | None]:
        folds = self._tables[model.label].groupby("fold")
        return {int(fold): c_index(own["time"], own["event"], own["risk"]) for fold, own in folds}

    def row(self, label: str, models: Sequence[Variant]) -> Row:
        """With the mean and deviation over folds, which is what the paper prints."""
        folds = [c for model in models for c in self.by_fold(model).values() if c is not None]
        return {"model": label, "c_index": self.estimate(models)} | {
            "fold_mean": float(np.mean(folds)) if folds else None,
            "fold_sd": float(np.std(folds, ddof=1)) if len(folds) > 1 else None,
        }

    def _mean(self, models: Sequence[Variant], column: str) -> Statistic:
        tables = [self._tables[model.label] for model in models]
        rankings = [Ranking(t["time"], t["event"], t[column], t["fold"]) for t in tables]
        return lambda weights: np.mean([ranking.harrell(weights) for ranking in rankings], axis=0)


def paper_tables(comparison: Comparison, seed: int = 0) -> Tables:
    scorer = _Scorer(comparison, seed)
    variants: dict[tuple[str, str], Variant] = {
        (v.settings.mil, v.kind): v for v in comparison.variants
    }
    kinds = {"plain": "MIL", "beta-0": "CARMIL, β = 0", "car": "CARMIL"}
    # An average takes only the models that trained in all three ways, so that it stays paired.
    whole = [
        mil for mil, kind in variants if kind == "car" and all((mil, k) in variants for k in kinds)
    ]
    sets = [(v.label, [v]) for v in comparison.variants if v.kind in kinds]
    if len(whole) > 1:
        sets += [
            (f"Average {name}", [variants[mil, kind] for mil in whole])
            for kind, name in kinds.items()
        ]

    def gain(models: list[Variant], over: str) -> Estimate | None:
        others = [variants.get((model.settings.mil, over)) for model in models]
        is_later = list(kinds).index(models[0].kind) > list(kinds).index(over)
        return (
            scorer.estimate(models, list(filter(None, others)))
            if is_later and all(others)
            else None
        )

    first = [
        scorer.row(label, models)
        | {"gain_over_plain": gain(models, "plain"), "gain_over_beta_0": gain(models, "beta-0")}
        for label, models in sets
    ]
    with_car = [(label, models) for label, models in sets if models[0].kind == "car"]
    second = [
        scorer.row(v.label, [v])
        | {"carmil_gain": scorer.estimate(with_car[-1][1], [v]) if with_car else None}
        for v in comparison.variants
        if v.kind == "context"
    ]
    if second and with_car:
        second.append(scorer.row(*with_car[-1]) | {"carmil_gain": None})
    third = [
        {"model": label, "original": scorer.estimate(models)}
        | {"shuffled": scorer.estimate(models, column="risk_shuffled")}
        | {"change": scorer.estimate(models, models, "risk_shuffled")}
        for label, models in with_car
    ]
    deltacon = comparison.awareness.groupby(["model", "fold"])["trained"].mean()
    by_fold = [
        {"model": v.label, "fold": fold, "c_index": c, "deltacon": deltacon.get((v.label, fold))}
        for v in comparison.variants
        for fold, c in scorer.by_fold(v).items()
    ]
    return Tables(first, second, third, _awareness_table(comparison, scorer, seed), by_fold)


def _awareness_table(comparison: Comparison, scorer: _Scorer, seed: int) -> list[Row]:
    slides = comparison.awareness
    if slides.empty:
        return []
    by_model = {
        label: own.sort_values("patient", kind="stable") for label, own in slides.groupby("model")
    }
    controls = next(own for own in by_model.values() if own["features"].notna().all())
    patients, patient_of = np.unique(controls["patient"], return_inverse=True)

    def mean(values: Any) -> Estimate:
        def statistic(weights: Any) -> Any:
            return np.asarray(values, float) @ weights[patient_of] / weights[patient_of].sum(axis=0)

        return bootstrap(statistic, len(patients), seed=seed)

    def untrained(variant: Variant) -> Any:
        own = by_model[variant.label]["untrained"]
        return (own if own.notna().all() else controls["untrained"]).to_numpy()

    def row(label: str, values: Any, variant: Variant | None = None) -> Row:
        twin = variant and variant.kind == "car" and f"{variant.label}, β = 0"
        return {
            "model": label,
            "deltacon": mean(values),
            "deltacon_sd": float(values.std()) if len(values) > 1 else None,
            "gain_over_untrained": variant and mean(values.to_numpy() - untrained(variant)),
            "gain_over_beta_0": mean(values.to_numpy() - by_model[twin]["trained"].to_numpy())
            if twin in by_model
            else None,
            "c_index": variant and scorer.estimate([variant]),
        }

    return [
        row("Feature extractor", controls["features"]),
        row("Untrained encoder", controls["untrained"]),
        *(
            row(v.label, by_model[v.label]["trained"], v)
            for v in comparison.variants
            if v.settings.car
        ),
    ]
