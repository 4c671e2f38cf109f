import json
import shutil

import pandas as pd
import pytest

from wsi_tiling import read_annotations


def test_the_demo_learns_three_maturities(demo):
    out, result = demo
    assert result["mf1"] > 0.85
    slides = pd.read_csv(out / "tls/slides.csv", index_col="slide")
    for name, row in slides.iterrows():
        labels = [o.label for o in read_annotations(out / f"inputs/annotations/{name}.geojson")]
        assert row["count"] == len(labels) == len(read_annotations(out / f"tls/{name}.geojson"))
        assert row["count_SEL-TLS"] == labels.count("SEL-TLS")
        assert row["per_mm2"] == pytest.approx(row["count"] / row["tissue_mm2"], rel=1e-4)


def test_segmenting_and_evaluating_give_the_training_figure(cli, demo, tmp_path):
    out, outlines = demo[0], ("--annotations", demo[0] / "inputs/annotations")
    cli(
        "segment-tls",
        out / "inputs/outlined.csv",
        "--model",
        out / "tls-model",
        "-o",
        tmp_path / "s",
    )
    result = cli("evaluate-tls", tmp_path / "s", *outlines, "-o", tmp_path / "e")
    assert result["mf1"] == pytest.approx(demo[1]["mf1"], abs=1e-9)
    assert (result["patients"], len(result["left_out_patients"])) == (4, 16)

    slides = pd.read_csv(tmp_path / "s/slides.csv").query("patient == 'synthetic-010'")
    patient = pd.read_csv(tmp_path / "s/patients.csv", index_col="patient").loc["synthetic-010"]
    assert patient["per_mm2"] == pytest.approx(
        slides["count"].sum() / slides["tissue_mm2"].sum(), rel=1e-4
    )


def test_predictions_never_pass_for_the_truth(cli, demo, tmp_path):
    shutil.copytree(demo[0] / "tls", tmp_path / "project/tls")
    for truth in ("project", "project/tls"):
        cli(
            "evaluate-tls",
            tmp_path / "project/tls",
            "--annotations",
            tmp_path / truth,
            "-o",
            tmp_path / "e",
            status=2,
        )


def test_another_tools_outlines_need_the_slides(cli, demo, tmp_path):
    outlines = demo[0] / "inputs/annotations"
    command = ("evaluate-tls", outlines, "--annotations", outlines, "-o", tmp_path)
    assert "--slides" in cli(*command, status=2)["error"]
    assert cli(*command, "--slides", demo[0] / "inputs/new.csv")["mf1"] == pytest.approx(1)


def test_slides_with_no_outline_file_or_an_unclassified_outline_are_named(cli, demo, tmp_path):
    inputs = demo[0] / "inputs"
    shutil.copytree(inputs / "annotations", tmp_path / "a")
    (tmp_path / "a/synthetic-001-a.geojson").unlink()
    unclassified = json.loads((tmp_path / "a/synthetic-002-a.geojson").read_text())
    del unclassified["features"][0]["properties"]["classification"]
    (tmp_path / "a/synthetic-002-a.geojson").write_text(json.dumps(unclassified))
    slides = sorted(inputs.glob("slides/*"))[:6]
    result = cli(
        "train-tls",
        *slides,
        "--annotations",
        tmp_path / "a",
        "--steps",
        2,
        "-o",
        tmp_path / "m",
        status=1,
    )
    missing, unlabelled = (problem["message"] for problem in result["problems"])
    assert "synthetic-001-a.geojson: there is no such file" in missing
    assert "synthetic-002-a.geojson: an outline has no class" in unlabelled
    assert sum(split["slides"] for split in result["splits"]) == 4
