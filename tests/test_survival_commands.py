import shutil

import pandas as pd
import pytest
from lifelines.utils import concordance_index


def test_the_demo_cohort_is_learnt_and_called_synthetic(demo):
    out, result = demo
    assert result["c_index"] >= 0.70
    predictions = pd.read_csv(out / "survival-model/predictions.csv")
    folds = [
        concordance_index(f["time"], -f["risk"], f["event"]) for _, f in predictions.groupby("fold")
    ]
    assert result["c_index"] == pytest.approx(sum(folds) / 5, abs=0.02)
    assert all("data is synthetic" in report.read_text() for report in out.rglob("report.html"))


def test_two_slides_of_a_patient_stay_one_patient(demo):
    predictions = pd.read_csv(demo[0] / "survival-model/predictions.csv", index_col="patient")
    assert len(list(demo[0].glob("features/*.h5"))) == predictions["slides"].sum() == 88
    assert predictions.index.is_unique
    assert predictions["slides"]["synthetic-010"] == 2


def test_a_rerun_trains_nothing_and_other_settings_are_refused(cli, demo):
    out = demo[0]
    command = (
        "train-survival",
        out / "features",
        "--clinical",
        out / "inputs/clinical.csv",
        "-o",
        out / "survival-model",
    )
    fold = out / "survival-model/.wsi/fold-1/weights.safetensors"
    written = fold.stat().st_mtime_ns
    assert cli(*command)["c_index"] == demo[1]["c_index"]
    assert fold.stat().st_mtime_ns == written
    assert "car = True, not False" in cli(*command, "--no-car", status=2)["error"]


def test_named_columns_a_broken_bag_and_unmatched_patients(cli, demo, tmp_path):
    shutil.copytree(demo[0] / "features", tmp_path / "f")
    (tmp_path / "f/synthetic-001-a.h5").write_bytes(b"")
    clinical = pd.read_csv(demo[0] / "inputs/clinical.csv")[:40]
    clinical.set_axis(["Case", "Months", "Status"], axis=1).to_csv(
        tmp_path / "c.csv", sep=";", decimal=","
    )
    command = (
        "train-survival",
        tmp_path / "f",
        "--clinical",
        tmp_path / "c.csv",
        "-o",
        tmp_path / "m",
        "--epochs",
        1,
        "--no-car",
    )
    command += ("--patient", "case", "--time", "months", "--event", "status")
    assert "--event-value" in cli(*command, status=2)["error"]
    result = cli(*command, "--event-value", 1, status=1)
    assert (result["patients"], result["events"]) == (39, clinical["event"][1:].sum())
    assert len(result["left_out"]) == 41


def test_slides_and_their_features_give_one_risk(cli, demo, tmp_path):
    out = demo[0]
    sources = (
        out / "risks/features",
        out / "features/synthetic-010-a.h5",
        out / "features/synthetic-010-b.h5",
    )
    result = cli("predict-survival", *sources, "--model", out / "survival-model", "-o", tmp_path)
    trained, *new = result["predictions"]
    assert (trained["slides"], trained["in_training"]) == (2, True)
    assert [row["risk"] for row in new] == pytest.approx(
        pd.read_csv(out / "risks/predictions.csv")["risk"].tolist()
    )


def test_features_of_another_scale_are_refused(cli, demo, tmp_path):
    out = demo[0]
    cli(
        "embed", out / "inputs/new.csv", "--encoder", "histo-tiny", "--mpp", 1, "-o", tmp_path / "f"
    )
    refusal = cli(
        "predict-survival",
        tmp_path / "f",
        "--model",
        out / "survival-model",
        "-o",
        tmp_path / "p",
        status=2,
    )
    assert "mpp 1.0" in refusal["error"]


def test_from_a_real_slide_to_a_risk_and_a_heatmap(cli, demo, data, tmp_path):
    result = cli(
        "predict-survival",
        data / "slides",
        "--model",
        demo[0] / "survival-model",
        "-o",
        tmp_path,
        status=1,
    )
    assert pd.read_csv(tmp_path / "predictions.csv")["risk"].notna().tolist() == [
        True,
        False,
        False,
        False,
    ]
    assert (tmp_path / "heatmaps/CMU-1-Small-Region.png").is_file()
    assert "trained on synthetic" in result["notice"]
