from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from sksurv import metrics
from sksurv.util import Surv
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import survdiff

from wsi_cohort import (
    AnalysisSettings,
    Estimate,
    Ranking,
    analyse,
    bootstrap,
    c_index,
    kaplan_meier,
    log_rank,
)
from wsi_cohort.stats.bootstrap import resamples
from wsi_cohort.stats.methods import methods_paragraph
from wsi_cohort.synthetic import synthetic_outcomes

rows = st.lists(
    st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 3), st.integers(1, 2)),
    min_size=1,
    max_size=25,
)
QUICK = AnalysisSettings(resamples=100)


def cohort(count=200, seed=0):
    rng = np.random.default_rng(seed)
    score, age = rng.normal(size=count), rng.normal(60, 10, count)
    patients = synthetic_outcomes(score + age / 20 - 3, seed).assign(score=score)
    patients["time"] = patients["time"].round()
    return patients, pd.DataFrame({"age": age, "stage": rng.choice(["I", "II", "III"], count)})


def ranking(patients):
    return Ranking(patients["time"], patients["event"], patients["score"].round(1))


@given(rows)
def test_c_index_matches_counting_pairs_within_folds(rows):
    credits = [
        (1 + (score > other) - (score < other)) / 2
        for (time, event, score, fold), (later, later_event, other, other_fold) in permutations(
            rows, 2
        )
        if fold == other_fold and event and (time < later or (time == later and not later_event))
    ]
    expected = pytest.approx(sum(credits) / len(credits)) if credits else None
    assert c_index(*zip(*rows, strict=True)) == c_index(*zip(*rows[::-1], strict=True)) == expected


def test_the_sign_is_never_flipped():
    scores = ([3, 2, 1], [1, 2, 3], [5, 5, 5])
    assert [c_index([1, 2, 3], [1, 1, 1], score) for score in scores] == [1, 0, 0.5]


def test_each_resample_equals_the_statistic_of_the_patients_drawn():
    patients, weights = cohort()[0], next(resamples(200, 10))
    ours = ranking(patients)
    found = np.array([ours.harrell(weights), ours.uno(weights, 50), ours.auc(weights, 30)])
    for column, (harrell, *weighted) in zip(weights.T, found.T, strict=True):
        drawn = patients.loc[patients.index.repeat(column.astype(int))]
        assert harrell == pytest.approx(
            concordance_index(drawn["time"], -drawn["score"].round(1), drawn["event"])
        )
        plain, ones = ranking(drawn), np.ones((200, 1))
        assert weighted == pytest.approx([plain.uno(ones, 50)[0], plain.auc(ones, 30)[0]])


def test_unos_c_and_the_auc_match_scikit_survival():
    patients, ones = cohort()[0], np.ones((200, 1))
    outcomes, score = (
        Surv.from_arrays(patients["event"] == 1, patients["time"]),
        patients["score"].round(1),
    )
    uno = metrics.concordance_index_ipcw(outcomes, outcomes, score, tau=50)[0]
    assert ranking(patients).uno(ones, 50)[0] == pytest.approx(uno)
    # scikit-survival needs censoring to be estimable at every event, also past the horizon.
    early = outcomes.copy()
    early["event"] &= early["time"] <= 50
    auc = metrics.cumulative_dynamic_auc(outcomes, early, score, [50])[1]
    assert ranking(patients).auc(ones, 50)[0] == pytest.approx(auc)


def test_the_interval_of_a_mean_matches_its_standard_error():
    values = np.random.default_rng(0).normal(size=400)
    estimate = bootstrap(lambda weights: values @ weights / 400, 400, 4000)
    assert estimate.upper - estimate.lower == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.05)


def test_a_paired_difference_is_narrower_than_either_interval():
    patients = cohort()[0]
    patients["other"] = patients["score"] + np.random.default_rng(1).normal(0, 0.4, 200)
    result = analyse(patients, QUICK)
    assert result.difference.value == pytest.approx(result.harrell.value - result.other.value)
    assert result.difference.upper - result.difference.lower < 0.6 * (
        result.other.upper - result.other.lower
    )


def test_kaplan_meier_by_hand():
    curve = kaplan_meier([1, 2, 3, 4], [1, 0, 1, 0])
    assert curve["survival"].tolist() == pytest.approx([1, 0.75, 0.75, 0.375, 0.375])
    assert curve["at_risk"].tolist() == [4, 4, 3, 2, 1]


@pytest.mark.parametrize("stratified", [False, True])
def test_log_rank_and_cox_match_statsmodels(stratified):
    patients, covariates = cohort()
    strata = np.arange(200) % 3 if stratified else None
    result = analyse(patients.assign(stratum=strata) if stratified else patients, QUICK, covariates)
    time, event, score = patients.to_numpy().T
    is_high = score > np.median(score)
    assert result.log_rank_p == log_rank(time, event, is_high, strata)
    weak = covariates["stage"] == "I"
    assert log_rank(time, event, weak, strata) == pytest.approx(
        survdiff(time, event, weak * 1, strata=strata)[1]
    )

    design = np.column_stack(
        [
            score / score.std(ddof=1),
            covariates["age"],
            *(covariates["stage"] == s for s in ("II", "III")),
        ]
    )
    fit = PHReg(time, design, event, strata=strata, ties="efron").fit()
    terms = result.adjusted.fit.terms
    assert [term.name for term in terms] == [
        "score, per SD",
        "age",
        "stage: II vs I",
        "stage: III vs I",
    ]
    found = [(t.hazard_ratio.value, t.hazard_ratio.lower, t.hazard_ratio.upper) for t in terms]
    np.testing.assert_allclose(
        found, np.exp(np.column_stack([fit.params, fit.conf_int()])), rtol=1e-3
    )
    assert result.adjusted.c_added.lower > 0.03
    assert result.adjusted.c_added.p < 1e-6


def test_hazards_that_cross_are_flagged():
    rng, group = np.random.default_rng(0), np.arange(400) % 2
    crossing = pd.DataFrame(
        {"time": rng.weibull(np.where(group, 0.5, 3)), "event": 1, "score": group}
    )
    assert analyse(crossing, QUICK).per_sd.proportional_p < 1e-6
    assert analyse(crossing.assign(fold=np.arange(400) % 5), QUICK).per_sd.proportional_p < 1e-6
    assert analyse(cohort()[0], QUICK).per_sd.proportional_p > 0.01


def test_a_folds_own_offset_and_scale_change_nothing():
    patients = cohort()[0].assign(fold=np.arange(200) % 4)
    moved = patients.assign(
        score=patients["score"] * (1 + patients["fold"]) + 50 * patients["fold"]
    )
    first, second = analyse(patients, QUICK), analyse(moved.sample(frac=1, random_state=0), QUICK)
    assert (first.harrell, first.auc, first.log_rank_p) == (
        second.harrell,
        second.auc,
        second.log_rank_p,
    )
    assert first.per_sd.hazard_ratio.value == pytest.approx(second.per_sd.hazard_ratio.value)
    assert "within each cross-validation fold" in methods_paragraph(first)


def test_groups_come_from_the_cutoff_then_from_training_then_from_the_median():
    patients = cohort()[0].assign(group=["high"] * 30 + ["low"] * 170)
    fixed = analyse(patients, AnalysisSettings(cutoff=1, resamples=10))
    sizes = [
        (r.patients["group"] == "high").sum()
        for r in (fixed, analyse(patients, QUICK), analyse(cohort()[0], QUICK))
    ]
    assert sizes == [(patients["score"] > 1).sum(), 30, 100]


def test_log1p_changes_the_hazard_ratio_and_no_ranking():
    patients = cohort()[0]
    skewed = patients.assign(score=np.expm1(patients["score"] + 4))
    plain, logged = (
        analyse(patients, QUICK),
        analyse(skewed, AnalysisSettings(transform="log1p", resamples=100)),
    )
    assert logged.harrell == plain.harrell
    assert logged.per_sd.hazard_ratio.value == pytest.approx(plain.per_sd.hazard_ratio.value)


@pytest.mark.parametrize("change", [{"score": 0.1}, {"event": 0}])
def test_what_cannot_be_estimated_says_so(change):
    patients, covariates = cohort()
    result = analyse(patients.assign(**change), QUICK, covariates)
    assert (result.per_sd.hazard_ratio, result.log_rank_p) == (Estimate(), None)
    assert result.per_sd.note in ("it does not vary", "no events")
    assert str(result.harrell) in ("0.500 (0.500 to 0.500)", "not estimable")


def test_bad_covariates_are_named_and_the_rest_is_estimated():
    patients, covariates = cohort()
    covariates["years"] = covariates["age"] * 12
    covariates.loc[patients.index[patients["event"] == 0][:7], "stage"] = "0"
    covariates.loc[patients.index[patients["event"] == 1][:5], "age"] = np.nan
    adjusted = analyse(patients, QUICK, covariates).adjusted
    notes = {term.name: term.note for term in adjusted.fit.terms if term.note}
    assert notes == {"years": "it repeats age", "stage: 0": "no events among its 7 patients"}
    assert (adjusted.missing["age"], adjusted.fit.patients) == (5, 188)
    assert adjusted.fit.terms[0].hazard_ratio.lower > 1


def test_no_adjustment_is_claimed_that_was_not_made():
    result = analyse(
        cohort()[0],
        QUICK,
        pd.DataFrame({"site": [f"s{i % 25}" for i in range(200)], "grade": np.nan}),
    )
    assert [term.note.split()[-1] for term in result.adjusted.fit.terms] == ["for", "strata", "it"]
    assert "adjusted" not in methods_paragraph(result)
