import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest

from wsi_cli import workflows
from wsi_core import read_bag
from wsi_tiling import read_annotations
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide


@pytest.fixture
def slides(tmp_path):
    pixels = synthetic_slide(0, side_um=700, tls=["PET-TLS"]).pixels
    write_pyramid(tmp_path / "slides/a.tif", pixels, 1.0)
    write_pyramid(tmp_path / "slides/blank.tif", np.full_like(pixels, 240), 1.0)
    write_pyramid(tmp_path / "slides/deep/no-scale.tif", pixels, None)
    (tmp_path / "slides/broken.svs").write_bytes(b"II*\0")
    shutil.copy(tmp_path / "slides/a.tif", tmp_path / "slides/=z [bold].tif")
    return tmp_path / "slides"


def table(out, name="slides"):
    return pd.read_csv(out / f"{name}.csv", index_col=0)


def test_doctor(cli):
    result = cli("doctor")
    assert result["graphs_work"]
    assert {"encoder": "histo-tiny", "ready": True}.items() <= result["encoders"][2].items()


def test_bad_slides_stop_nothing_and_a_rerun_does_only_them(cli, slides, tmp_path):
    out = tmp_path / "out"
    cli("embed", slides, "--encoder", "histo-tiny", "-o", out, status=1)
    assert table(out)["status"].tolist() == ["ok", "ok", "no-tissue", "failed", "failed"]
    assert table(out).index[0] == "'=z [bold]"
    written = (out / "a.h5").stat().st_mtime_ns
    cli("embed", slides, "--encoder", "histo-tiny", "-o", out, "--slide-mpp", 2, status=1)
    assert table(out)["mpp"].dropna().tolist() == [1, 1, 1, 2]
    assert (out / "a.h5").stat().st_mtime_ns == written
    assert read_annotations(out / "a.tissue.geojson")[0].geometry.area / 1e6 == pytest.approx(
        table(out)["tissue_mm2"]["a"]
    )
    assert "--overwrite" in cli("tile", slides, "-o", out, status=2)["error"]


def test_slide_mpp_corrects_a_lone_slide_and_never_guesses_among_several(cli, slides):
    assert cli("info", slides / "a.tif", "--slide-mpp", 0.5)["slides"][0]["mpp"] == 0.5
    assert (
        "mpp column"
        in cli("info", slides / "a.tif", slides / "blank.tif", "--slide-mpp", 0.5, status=2)[
            "error"
        ]
    )


def test_a_sample_is_a_seeded_part_of_the_grid(cli, slides, tmp_path):
    cli("tile", slides / "a.tif", "-o", tmp_path / "all")
    cli(
        "embed",
        slides / "a.tif",
        "--encoder",
        "histo-tiny",
        "--max-tiles",
        7,
        "-o",
        tmp_path / "some",
    )
    whole, sample = (read_bag(tmp_path / name / "a.h5").grid for name in ("all", "some"))
    assert (len(sample), sample.total_tiles) == (7, len(whole))
    assert set(map(tuple, sample.coords)) < set(map(tuple, whole.coords))


def test_other_processes_give_the_same_files(slides, tmp_path):
    workflows.tile(slides, tmp_path / "serial")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        workflows.tile(slides, tmp_path / "pool", run=workflows.Run(executor=executor))
    for name in ("a.h5", "slides.csv", "report.html"):
        assert (tmp_path / "serial" / name).read_bytes() == (tmp_path / "pool" / name).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tile", "nowhere"], "nowhere: there is no such"),
        (["tile", "slides", "--mpp", "0"], "not a scale"),
        (["embed", "slides", "--encoder", "nothing"], "no such encoder"),
        (["segment-tls", "slides", "--model", "slides"], "train-tls"),
        (["segment-tls", "slides", "--device", "cuda:9"], "CUDA"),
        (["context-awareness", "slides"], ".h5"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(cli, slides, monkeypatch, arguments, message):
    monkeypatch.chdir(slides.parent)
    assert message in cli(*arguments, "-o", "out", status=2)["error"]
    assert not (slides.parent / "out").exists()


def test_the_screen_accepts_or_refuses_each_real_slide(cli, data, tmp_path):
    cli("segment-tls", data / "slides", "-o", tmp_path, status=1)
    slides = table(tmp_path)
    assert slides["status"].tolist() == ["ok", "failed", "failed", "failed"]
    assert slides["count"].isna().tolist() == [False, True, True, True]
    for message, cause in zip(
        slides["message"][1:], ["264.58", "no scale", "brightfield"], strict=True
    ):
        assert cause in message
    assert set(table(tmp_path, "objects")["class"]) <= {"lymphoid-aggregate"}


def test_context_awareness_of_a_real_slide_and_of_clams_features(cli, data, tmp_path):
    slide = data / "slides/CMU-1-Small-Region.svs"
    cli("embed", slide, "--encoder", "resnet18.a1_in1k", "-o", tmp_path / "f")
    both = cli("context-awareness", tmp_path / "f", data / "features", "-o", tmp_path / "c")
    assert (
        table(tmp_path / "c")["tiles_scored"].tolist()
        == [len(read_bag(tmp_path / "f/CMU-1-Small-Region.h5"))] * 2
    )
    assert 0.1 < both["mean"] < 0.6
    assert len(list(tmp_path.glob("c/heatmaps/*.png"))) == 2
