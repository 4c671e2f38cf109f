import numpy as np
import pandas as pd
import pytest

from wsi_cohort import OutcomeColumns, make_folds, patient_folds, read_folds, read_outcomes
from wsi_cohort.identifiers import tcga_site
from wsi_cohort.stats.baselines import site_alone, value_alone
from wsi_cohort.synthetic import synthetic_outcomes
from wsi_core import InputError


@pytest.fixture
def patients():
    """The hazard is set by the site alone."""
    site = np.arange(300) % 15
    return synthetic_outcomes(site / 3 - 2).assign(
        site=[f"s{s}" for s in site], patient=[f"p{i}" for i in range(300)]
    )


def test_sites_stay_whole_in_inner_folds_too_and_a_seed_repeats(patients):
    folds = make_folds(patients["event"], patients["site"], seed=3)
    table = folds.table(patients["patient"])
    assert folds.kind == "site"
    assert (table.drop(columns="patient").groupby(patients["site"]).nunique() == 1).all(axis=None)
    assert all(
        ((row == 0) == (folds.outer == number)).all() for number, row in enumerate(folds.inner, 1)
    )
    assert table.equals(
        make_folds(patients["event"], patients["site"], seed=3).table(patients["patient"])
    )


def test_site_alone_scores_well_on_ordinary_folds_and_chance_on_whole_sites(patients):
    assert site_alone(patients, patient_folds(patients["event"])) > 0.7
    assert site_alone(patients, make_folds(patients["event"], patients["site"]).outer) == 0.5


def test_a_baselines_direction_comes_from_training_patients(patients):
    fold, value = patient_folds(patients["event"]), np.arange(300) % 15
    assert value_alone(patients, value, fold) == value_alone(patients, -value, fold) > 0.7


@pytest.mark.parametrize(
    ("sites", "why"),
    [(np.arange(300) % 5, "a fold with 0 events"), ([None] + ["a"] * 299, "1 of 300")],
)
def test_ordinary_folds_are_used_where_sites_cannot_be_and_say_why(patients, sites, why):
    folds = make_folds(patients["event"], sites)
    assert folds.kind == "patient"
    assert why in folds.reason


def test_coad_is_split_by_site_despite_its_one_large_site(data):
    patients = read_outcomes(
        data / "outcomes/TCGA-CDR.xlsx", OutcomeColumns(where={"type": "COAD"})
    ).patients
    folds = make_folds(patients["event"], patients["patient"].map(tcga_site))
    assert folds.kind == "site"
    assert np.bincount(folds.outer).max() in (172, 173)
    assert (
        min(np.bincount(row, patients["event"])[1:].min() for row in (folds.outer, *folds.inner))
        >= 5
    )


def test_the_users_folds_are_checked(patients, tmp_path):
    table, path = patients[["patient"]].assign(fold=np.arange(300) // 100), tmp_path / "folds.csv"
    table.to_csv(path)
    folds = read_folds(path, patients)
    assert folds.outer.tolist() == (table["fold"] + 1).tolist()
    assert "15 sites were" in folds.reason
    for wrong, message in (
        (
            pd.concat([table, pd.DataFrame({"patient": ["P0"], "fold": [2]})]),
            "p0 is in more than one",
        ),
        (table[1:], "p0 has no fold"),
        (table.assign(fold=np.arange(300) == 0), "needs 2 events"),
    ):
        wrong.to_csv(path)
        with pytest.raises(InputError, match=message):
            read_folds(path, patients)


def test_inner_folds_are_never_empty_where_sites_are_few():
    folds = make_folds([True] * 40, ["a", "b"] * 20, 2, by="site")
    assert [np.bincount(row).tolist() for row in folds.inner] == [[20, 10, 10]] * 2
