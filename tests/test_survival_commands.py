import json
import shutil
import sys
from dataclasses import replace

import pandas as pd
import pytest
from lifelines.utils import concordance_index

from wsi_core import read_bag, write_bag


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
    fold = out / "survival-model/.wsi/folds/1/0-0/weights.safetensors"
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


def test_a_patient_under_two_names_counts_once_and_the_model_names_nobody(cli, demo, tmp_path):
    shutil.copytree(demo[0] / "features", features := tmp_path / "f")
    copy = replace(read_bag(features / "synthetic-001-a.h5"), patient="synthetic-002")
    write_bag(features / "synthetic-002-a.h5", copy)
    clinical = pd.read_csv(demo[0] / "inputs/clinical.csv", index_col="patient")
    clinical.iloc[1] = clinical.iloc[0]
    clinical.to_csv(tmp_path / "c.csv")
    brief = "--clinical", tmp_path / "c.csv", "--epochs", 1, "--folds", 2, "--no-car"
    result = cli("train-survival", features, *brief, "-o", tmp_path / "m")
    assert [own["patient"] for own in result["left_out"]] == ["synthetic-002"]
    assert result["patients"] == 79
    for model in (tmp_path / "m", demo[0] / "tls-model"):
        assert "synthetic-0" not in (model / "config.json").read_text()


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


def test_heatmaps_reach_qupath_and_average_to_the_risk(demo):
    out = demo[0] / "risks"
    risk_z = pd.read_csv(out / "predictions.csv")["risk_z"][0]
    tiles = json.loads((out / "heatmaps/synthetic-081-a.geojson").read_text())["features"]
    values = pd.DataFrame(tile["properties"]["measurements"] for tile in tiles)
    assert values.mean().tolist() == pytest.approx([risk_z, 1], abs=1e-3)
    corners = [tile["geometry"]["coordinates"][0][0] for tile in tiles]
    assert corners == read_bag(out / "features/synthetic-081-a.h5").grid.coords.tolist()
    assert "Tiles of highest risk" in (out / "report.html").read_text()


def test_external_validation_of_a_users_own_model(cli, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    (tmp_path / "my_mil.py").write_text(
        "import torch\nclass Mine(torch.nn.Linear):\n"
        "    def __init__(self, dim): super().__init__(dim, 1)\n"
        "    def forward(self, x, mask):\n"
        "        self.kept = x * self.bias\n"
        "        return super().forward((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))"
    )
    features, clinical = demo[0] / "features", pd.read_csv(demo[0] / "inputs/clinical.csv")
    clinical[:68].set_axis(["patient", "months", "event"], axis=1).to_csv("old.csv", index=False)
    days = clinical.assign(time=clinical["time"] * 365 / 12).rename(columns={"time": "days"})
    days.to_csv("new.csv", index=False)
    train = "--clinical", "old.csv", "--time", "months", "--mil", "my_mil:Mine", "--folds", 2
    assert (
        cli("train-survival", features, *train, "--epochs", 5, "-o", "m")["model"]
        == "CAR my_mil:Mine"
    )

    # A training slide under the name of a patient that the model never saw.
    write_bag(
        "f/copy.h5", replace(read_bag(features / "synthetic-001-a.h5"), patient="synthetic-069")
    )
    bags = sorted(features.glob("*.h5"))
    given = "f", bags[1], *(bag for bag in bags if bag.name > "synthetic-071")
    result = cli(
        "predict-survival",
        *given,
        "--model",
        "m",
        "--clinical",
        "new.csv",
        "--time",
        "days",
        "-o",
        "p",
    )
    trained = [row["patient"] for row in result["left_out"] if row["reason"] == "trained the model"]
    assert sorted(trained) == ["synthetic-002", "synthetic-069"]
    new = pd.read_csv("p/predictions.csv").query("not in_training").merge(days)
    assert result["validated_patients"] == len(new) == 10
    assert result["c_index"] == pytest.approx(
        concordance_index(new["days"], -new["risk"], new["event"])
    )
    assert result["features_shifted"] is False
    assert all(
        row["lower"] <= row["predicted"] <= row["upper"] + 1e-9 or row["observed"] == 1
        for row in result["calibration"]
    )
    assert result["calibration"]

    bag = read_bag(bags[-1])
    write_bag("moved.h5", replace(bag, features=bag.features * 3))
    assert (
        "have shifted" in cli("predict-survival", "moved.h5", "--model", "m", "-o", "q")["notice"]
    )


def test_compare_survival_shares_folds_and_results_with_train_survival(cli, demo, tmp_path):
    common = (
        demo[0] / "features",
        "--clinical",
        demo[0] / "inputs/clinical.csv",
        "--folds",
        2,
        "--epochs",
        1,
    )
    models = "--mil", "meanpool,chowder", "--mil", "gnn"
    result = cli("compare-survival", *common, *models, "-o", tmp_path / "c")
    assert [len(result[f"table_{number}"]) for number in range(1, 5)] == [9, 2, 3, 6]
    table = pd.read_csv(tmp_path / "c/table-1.csv", index_col="model")["c_index"]
    alone = cli("train-survival", *common, "--mil", "Chowder", "-o", tmp_path / "t")
    assert table["CARChowder"] == pytest.approx(alone["c_index"])
    assert table["Average CARMIL"] == pytest.approx(table[["CARMeanPool", "CARChowder"]].mean())
    assert "synthetic" in (tmp_path / "c/figure-2.svg").read_text()


def test_a_models_context_awareness_stands_beside_its_controls(cli, demo, tmp_path):
    out = demo[0]
    result = cli(
        "context-awareness",
        out / "risks/features",
        "--model",
        out / "survival-model",
        "-o",
        tmp_path,
    )
    assert result["mean_features"] < min(result["mean"], result["mean_untrained"])
    assert len(list(tmp_path.glob("heatmaps/*.png"))) == 4
