import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import shapely
import tifffile

from wsi_tiling import Outline, open_slide, read_annotations, write_annotations


def test_the_demo_learns_three_maturities(demo):
    out, result = demo
    assert result["mf1"] > 0.85
    # So short a training can mistake a TLS that lies next to another's germinal centre.
    scores = pd.read_csv(out / "tls-scores/scores.csv", index_col="measure")["value"]
    assert (scores["detection_f1"], scores["class_agreement"] >= 14 / 16) == (1, True)
    slides = pd.read_csv(out / "tls/slides.csv", index_col="slide")
    for name, row in slides.iterrows():
        labels = [o.label for o in read_annotations(out / f"inputs/annotations/{name}.geojson")]
        assert row["count"] == len(labels) == len(read_annotations(out / f"tls/{name}.geojson"))
        said = [o.label for o in read_annotations(out / f"tls/{name}.geojson")]
        assert row["count_SEL-TLS"] == said.count("SEL-TLS")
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
    assert "No object was called" in result["notice"]
    assert "No patient is named for 6 slides" in result["notice"]


def test_our_own_outlines_are_no_labels_until_they_are_reviewed(cli, demo, tmp_path):
    slides, name = demo[0] / "inputs/new.csv", "synthetic-081-a.geojson"
    (tmp_path / "a").mkdir()
    for path in demo[0].glob("tls/*.geojson"):
        (tmp_path / "a" / path.name).write_text(json.dumps(json.loads(path.read_text()), indent=1))
    refusal = cli(
        "train-tls", slides, "--annotations", tmp_path / "a", "-o", tmp_path / "m", status=2
    )
    assert "predictions are no labels" in refusal["error"]
    edited = json.loads((tmp_path / "a" / name).read_text())
    del edited["features"][0]
    (tmp_path / "a" / name).write_text(json.dumps(edited))
    result = cli(
        "evaluate-tls",
        demo[0] / "tls",
        "--annotations",
        tmp_path / "a",
        "-o",
        tmp_path / "e",
        status=1,
    )
    assert (result["slides_ok"], result["detection_precision"], result["detection_recall"]) == (
        1,
        0.75,
        1,
    )
    assert "3 of the 3 true outlines have the very shape" in result["notice"]


def as_hooknet(outlines):
    """ASAP XML with the groups of the public HookNet-TLS labels."""
    shapes = [("tls", o.geometry) for o in outlines]
    shapes += [("gc", o.geometry.centroid.buffer(40)) for o in outlines if o.label == "SEL-TLS"]
    shapes += [("lymph node", shapely.box(0, 0, 99, 99))]
    annotations = "".join(
        f'<Annotation Type="Polygon" PartOfGroup="{group}"><Coordinates>'
        + "".join(
            f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>'
            for i, (x, y) in enumerate(shape.exterior.coords[:-1])
        )
        + "</Coordinates></Annotation>"
        for group, shape in shapes
    )
    return f"<ASAP_Annotations><Annotations>{annotations}</Annotations></ASAP_Annotations>"


def test_compare_tls_on_hooknets_labels_resumes_and_leaves_models(cli, demo, tmp_path):
    slides, labels = sorted(demo[0].glob("inputs/slides/*"))[:4], tmp_path / "labels"
    labels.mkdir()
    for slide in slides:
        outlines = read_annotations(demo[0] / f"inputs/annotations/{slide.stem}.geojson")
        (labels / f"{slide.stem}.xml").write_text(as_hooknet(outlines))
    (tmp_path / "tiny.toml").write_text(
        "mpp = 8\ntile_px = 32\nmargin_px = 0\ncontext_warm_up = 2\n"
    )
    common = *slides, "--annotations", labels, "--config", tmp_path / "tiny.toml", "--steps", 1
    command = "compare-tls", *common, "-o", tmp_path / "c", "--network", "hooknet,GCUNet"
    assert len(cli(*command)["models"]) == 2
    written = (weights := tmp_path / "c/models/gcunet/weights.safetensors").stat().st_mtime_ns
    result = cli(*command, "--part", "fusions", "--layers", 3, "--layers", 1, "--scale", 6)
    assert weights.stat().st_mtime_ns == written
    names = "table_2", "table_3", "table_4", "table_5", "figure_4", "figure_5"
    assert [len(result[name]) for name in names] == [2, 2, 2, 4, 2, 1]
    assert (
        result["table_2"][1]["mf1"] == result["table_5"][3]["mf1"] == result["figure_4"][1]["mf1"]
    )
    assert all(split["count_SEL-TLS"] and split["count_NSEL-TLS"] for split in result["splits"])

    more = sorted(demo[0].glob("inputs/slides/*"))[:5]
    tuned = (
        "train-tls",
        *more,
        "--annotations",
        demo[0] / "inputs/annotations",
        "--from-model",
        tmp_path / "c/models/hooknet",
    )
    assert (
        "'E-TLS'"
        in cli(*tuned, "--classes", "PET-TLS,SEL-TLS", "-o", tmp_path / "m", status=2)["error"]
    )
    result = cli(*tuned, "--label", "e-tls=PET-TLS", "-o", tmp_path / "m")
    assert (result["classes"], result["patients"], result["left_out_patients"]) == (
        ["PET-TLS", "SEL-TLS"],
        1,
        [],
    )


def test_edited_outlines_stay_and_make_the_tables(cli, demo, tmp_path):
    slide = demo[0] / "inputs/slides/synthetic-081-a.tiff"
    command = "segment-tls", slide, "--model", demo[0] / "tls-model", "-o", tmp_path / "s"
    first = cli(*command)
    tissue = pd.read_csv(tmp_path / "s/slides.csv")["tissue_mm2"][0]
    _, hidden, *kept = read_annotations(path := tmp_path / "s/synthetic-081-a.geojson")
    ignore = Outline("Ignore*", hidden.geometry.buffer(5))
    write_annotations(path, [hidden, ignore, *(Outline("E-TLS", o.geometry) for o in kept)])
    edited = path.read_bytes()
    for more in (
        (),
        ("--min-area-um2", 1e9, "--overwrite"),
        ("--min-area-um2", 1e9, "--write-masks"),
    ):
        result = cli(*command, *more)
        assert (path.read_bytes(), result["edited_slides"]) == (edited, [path.stem])
        assert result["count"] == result["count_E-TLS"] == first["count"] - 2
        assert result["per_mm2"] == pytest.approx(
            2 / (tissue - ignore.geometry.area / 1e6), rel=0.01
        )
    assert not (tmp_path / "s/set-aside").exists()

    with open_slide(slide) as opened:
        masked = read_annotations(tmp_path / "s/label-masks/synthetic-081-a.tif", opened)
    true, drawn = (shapely.union_all([o.geometry for o in own]) for own in (kept, masked))
    assert {o.label for o in masked} == {"1"}
    assert true.symmetric_difference(drawn).area < 0.02 * true.area
    with tifffile.TiffFile(tmp_path / "s/label-masks/synthetic-081-a.tif") as file:
        assert len(file.series[0].levels) == 2

    path.unlink()
    result = cli(*command, "--min-area-um2", 1e9)
    assert (result["count"], result["edited_slides"]) == (0, [])
    assert "Objects under 1,000,000,000 µm² were dropped" in result["methods"]


def test_from_corrected_outlines_and_tumour_borders_to_a_hazard_ratio(cli, demo, tmp_path):
    inputs = demo[0] / "inputs"
    table = pd.read_csv(inputs / "cohort.csv")[:8]
    table.assign(path=[inputs / path for path in table["path"]]).to_csv(
        tmp_path / "t.csv", index=False
    )
    for path in table["path"][1:]:
        write_annotations(
            tmp_path / f"tumour/{Path(path).stem}.geojson",
            [Outline("Tumor", shapely.box(0, 0, 900, 1800))],
        )
    corrected = (
        "--outlines",
        inputs / "annotations",
        "--tumour",
        tmp_path / "tumour",
        "--margin-um",
        200,
    )
    cli("segment-tls", tmp_path / "t.csv", *corrected, "-o", tmp_path / "s")
    objects, patients = (
        pd.read_csv(tmp_path / f"s/{name}.csv") for name in ("objects", "patients")
    )
    assert patients["count"].tolist() == [
        len(read_annotations(inputs / f"annotations/{Path(p).stem}.geojson")) for p in table["path"]
    ]
    placed = objects.dropna(subset="zone")
    assert placed["tumour_distance_um"].tolist() == pytest.approx(
        (placed["x_px"] - 900).tolist(), abs=25
    )
    zones = patients.filter(regex="^tissue_mm2_").sum(axis=1, skipna=False)
    assert zones.isna().tolist() == [True] + [False] * 7
    assert zones[1:].tolist() == pytest.approx(patients["tissue_mm2"][1:].tolist(), abs=1e-4)
    result = cli(
        "survival-stats",
        tmp_path / "s/patients.csv",
        "--score",
        "per_mm2_margin",
        "--clinical",
        inputs / "clinical.csv",
        "-o",
        tmp_path / "h",
    )
    assert result["patients"] == 7
