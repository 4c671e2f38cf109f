import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wsi_cohort.synthetic import synthetic_outcomes
from wsi_core import TileBag, TileGrid, write_bag
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide

GRID = TileGrid(positions=np.argwhere(np.ones((4, 4))) * 1.0)


@pytest.mark.parametrize(
    ("cancer", "expected"),
    [("COAD", (458, 102, 0.5705, 1.312)), ("GBM", (596, 491, 0.6535, 1.621))],
)
def test_age_in_the_cdr(cli, data, tmp_path, cancer, expected):
    table, score = data / "outcomes/TCGA-CDR.xlsx", "age_at_initial_pathologic_diagnosis"
    result = cli(
        "survival-stats", table, "--where", f"type={cancer}", "--score", score, "-o", tmp_path
    )
    assert (
        result["patients"],
        result["events"],
        round(result["c_index"], 4),
        round(result["hazard_ratio_per_sd"], 3),
    ) == expected


def test_the_worked_example_on_real_tls_densities(cli, data, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/statistics.md").read_text()
    plain, adjusted = (
        shlex.split(found.replace("\\\n", ""))
        for found in re.findall(r"wsi-cli (survival-stats hooknet.*?)\n```", page, re.S)
    )
    (tmp_path / plain[1]).symlink_to(data / "outcomes" / plain[1])
    monkeypatch.chdir(tmp_path)
    result = cli(*plain)
    assert (result["patients"], result["events"], round(result["c_index"], 4)) == (335, 161, 0.4227)
    assert (round(result["hazard_ratio_per_sd"], 3), round(result["hazard_ratio_p"], 3)) == (
        0.830,
        0.046,
    )
    result = cli(*adjusted)
    assert f"{result['adjusted_hazard_ratio_per_sd']:.3f}" in page
    written = {path.name for path in Path(result["report"]).parent.iterdir()}
    assert {
        "kaplan-meier.svg",
        "kaplan-meier.csv",
        "forest.svg",
        "adjusted.csv",
        "discrimination.csv",
        "methods.txt",
    } <= written


def test_cohort_says_what_it_understood(cli, data):
    result = cli(
        "cohort", data / "outcomes/gdc-coad.tsv", "--slides", data / "outcomes/../slides", status=2
    )
    assert "none of its patients" in result["error"]
    both = cli(
        "cohort", data / "outcomes/TCGA-CDR.xlsx", "--where", "type=COAD", "--where", "type=GBM"
    )
    assert both["patients"] == 458 + 596
    result = cli("cohort", data / "outcomes/gdc-coad.tsv")
    assert (result["patients"], result["events"], result["excluded"]) == (455, 102, 3)
    assert (result["understood"]["layout"], result["understood"]["time_unit"]) == ("GDC", "days")


def test_a_constant_score_still_gets_a_report_with_the_same_keys(cli, tmp_path):
    table = synthetic_outcomes(np.zeros(40)).set_axis(["OS.time", "OS"], axis=1)
    table.assign(patient=range(40), flat=1, good=-table["OS.time"]).to_csv(tmp_path / "t.csv")
    flat, good = (
        cli(
            "survival-stats",
            tmp_path / "t.csv",
            "--score",
            name,
            "--adjust",
            "flat",
            "good",
            "-o",
            tmp_path / name,
        )
        for name in ("flat", "good")
    )
    again = cli(
        "survival-stats", tmp_path / "t.csv", "--score", "good", "-o", tmp_path / "flat", status=2
    )
    assert "--overwrite" in again["error"]
    assert flat.keys() == good.keys()
    assert (flat["c_index"], flat["hazard_ratio_per_sd"]) == (0.5, None)
    assert "not estimable" in (tmp_path / "flat/report.html").read_text()


def test_training_and_survival_stats_agree(cli, demo, tmp_path):
    result = cli(
        "survival-stats",
        demo[0] / "survival-model/predictions.csv",
        "--score",
        "risk",
        "-o",
        tmp_path,
    )
    assert result["c_index"] == demo[1]["c_index"]
    assert "who trained their model" in result["methods"]
    assert (tmp_path / "hazard-ratios.csv").read_text().count("\n") == 3


def test_features_that_tell_only_the_site_score_chance_by_default(cli, tmp_path):
    rng, site = np.random.default_rng(0), np.arange(200) % 50
    outcomes = synthetic_outcomes(rng.permutation(50)[site] / 6 - 3)
    outcomes["patient"] = [f"TCGA-{s:02}-{i:04}" for i, s in enumerate(site)]
    outcomes.to_csv(tmp_path / "clinical.csv")
    for name, own in zip(outcomes["patient"], site, strict=True):
        for kind in ("01Z-00-DX1", "01Z-00-DX2", "11A-01-TS1")[: 3 if name.endswith("0007") else 1]:
            write_bag(
                tmp_path / f"f/{name}-{kind}.h5",
                TileBag(np.eye(50, dtype=np.float32)[[own] * 16], GRID),
            )
    (tmp_path / "settings.toml").write_text("learning_rate = 0.01\nepochs = 4\ncar = false")
    command = (
        "train-survival",
        tmp_path / "f",
        "--clinical",
        tmp_path / "clinical.csv",
        "--config",
        tmp_path / "settings.toml",
    )
    default = cli(*command, "-o", tmp_path / "default")
    assert (default["folds_by"], default["site_alone"]) == ("site", 0.5)
    assert default["c_index"] == pytest.approx(0.5, abs=0.1)
    assert default["site_alone_ordinary_folds"] > 0.7
    assert pd.read_csv(tmp_path / "default/predictions.csv")["slides"].sum() == 201

    ordinary = cli(*command, "--folds-by", "patient", "-o", tmp_path / "ordinary")
    assert ordinary["c_index"] > 0.7
    again = cli(*command, "--splits", tmp_path / "ordinary/splits.csv", "-o", tmp_path / "again")
    assert (again["folds_by"], again["c_index"]) == ("given", ordinary["c_index"])


def test_normal_and_frozen_slides_stay_out_of_a_patients_density(cli, tmp_path):
    pixels = synthetic_slide(0, side_um=500, tls=()).pixels
    for kind in ("11A-01-TS1", "01A-01-BS1", "01Z-00-DX1"):
        write_pyramid(tmp_path / f"gdc/{kind}/TCGA-A6-2671-{kind}.x.tif", pixels, 1.0)
    for options, slides in (((), 1), (("--all-slides",), 3)):
        cli("segment-tls", tmp_path / "gdc", *options, "-o", tmp_path / "out")
        assert pd.read_csv(tmp_path / "out/patients.csv")["slides"].tolist() == [slides]


def test_too_many_terms_are_called_so_and_the_rarest_reason_comes_first(cli, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((30, 4)), columns=["time", "x", "a", "b"]).assign(event=1)
    table.rename_axis("patient").to_csv(tmp_path / "clinical.csv")
    table["x"].where(table.index > 0)[:13].rename_axis("patient").to_csv(tmp_path / "x.csv")
    command = "survival-stats", tmp_path / "x.csv", "--clinical", tmp_path / "clinical.csv"
    result = cli(*command, "--score", "x", "--adjust", "a", "b", "-o", tmp_path / "s")
    assert "3 terms for 12 events" in result["notice"]
    assert "has no x, or several (1); has an outcome but not a score (17)" in result["methods"]
    assert not cli(*command, "--score", "x", "--adjust", "a", "-o", tmp_path / "t")["notice"]
