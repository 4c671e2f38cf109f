import numpy as np
import pytest
from lifelines import CoxPHFitter

from wsi_cohort.stats.calibration import SurvivalCurve, calibrate
from wsi_cohort.synthetic import synthetic_outcomes


def cohort(seed, effect=1.0):
    score = np.random.default_rng(seed).normal(size=1500)
    return synthetic_outcomes(effect * score, seed + 1).assign(score=score)


@pytest.fixture(scope="module")
def curve():
    return SurvivalCurve.fit(*cohort(0).to_numpy().T, "months")


def test_the_curve_matches_lifelines(curve):
    table = cohort(0)
    theirs = CoxPHFitter().fit(table, "time", "event").predict_survival_function(table[:5], [24.0])
    assert curve.survival(table["score"][:5], 24) == pytest.approx(
        theirs.iloc[0].tolist(), abs=1e-6
    )


def test_a_like_cohort_is_calibrated_and_a_weaker_effect_shows(curve):
    alike = calibrate(curve, cohort(5), [12, 36, 500])
    assert alike.slope.lower < 1 < alike.slope.upper
    assert alike.groups["time"].tolist() == [12] * 6 + [36] * 6
    assert (alike.groups["predicted"] - alike.groups["observed"]).abs().max() < 0.07
    assert calibrate(curve, cohort(5, 0.5), [36]).slope.value == pytest.approx(0.5, abs=0.08)


def test_units_are_converted_or_else_doubted(curve):
    days = cohort(5)["time"] * 365 / 12
    assert curve.for_times(days, "days").survival(1, 366) == pytest.approx(curve.survival(1, 12.03))
    assert curve.for_times(days, None) is None
    assert curve.for_times(cohort(5)["time"], None) == curve


def test_a_score_that_points_the_wrong_way_is_not_turned_round():
    assert SurvivalCurve.fit(*cohort(0, -1).to_numpy().T).slope == 0
