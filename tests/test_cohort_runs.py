"""Real processes that are killed, run twice at once, or run out of disk."""

import errno
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from wsi_core import read_bag
from wsi_tiling import read_annotations
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    for seed in range(10):
        write_pyramid(
            folder / f"{seed}.tif", synthetic_slide(seed, side_um=900, tls=()).pixels, 1.0
        )
    return folder


def start(*arguments):
    command = [sys.executable, "-m", "wsi_cli", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


@pytest.mark.parametrize("command", [["tile"], ["embed", "--encoder", "histo-tiny"]])
def test_a_killed_run_resumes_to_the_same_files(cli, contents, slides, tmp_path, command):
    cli(*command, slides, "-o", tmp_path / "unbroken")
    out, finished = tmp_path / "killed", {}
    for trigger, count in ((".wsi/staging/*/*.h5", 1), ("*.h5", 6)):
        process = start(*command, slides, "-o", out)
        while process.poll() is None and len(list(out.glob(trigger))) < count:
            time.sleep(0.002)
        process.kill()
        process.wait()
        finished |= {
            r.stem: (out / f"{r.stem}.h5").stat().st_mtime_ns
            for r in out.glob(".wsi/records/slides/*.json")
        }
    assert len(finished) >= 5
    cli(*command, slides, "-o", out)
    assert contents(out) == contents(tmp_path / "unbroken")
    assert all((out / f"{name}.h5").stat().st_mtime_ns == at for name, at in finished.items())


def test_two_runs_into_one_folder(cli, contents, slides, tmp_path):
    cli("tile", slides, "-o", tmp_path / "one")
    both = [start("tile", slides, "-o", tmp_path / "two") for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert contents(tmp_path / "two") == contents(tmp_path / "one")


def test_a_full_disk_stops_the_run_and_leaves_no_part_of_a_result(
    cli, contents, slides, tmp_path, monkeypatch
):
    write_bytes, bags = Path.write_bytes, []

    def filling(path, content):
        bags.extend([path] * (bytes(content[:4]) == b"\x89HDF"))
        if len(bags) < 3:
            return write_bytes(path, content)
        write_bytes(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", filling)
        assert (
            "No space left"
            in cli("tile", slides, "-o", tmp_path, "--processes", 0, status=2)["error"]
        )
    assert sorted(map(str, contents(tmp_path))) == [
        "0.h5",
        "0.tissue.geojson",
        "1.h5",
        "1.tissue.geojson",
    ]
    assert cli("tile", slides, "-o", tmp_path)["slides_ok"] == 10


def test_damaged_tiles_leave_the_bag_and_the_analysed_area(cli, tmp_path):
    path = tmp_path / "a.tif"
    write_pyramid(path, synthetic_slide(0, side_um=5000, mpp=2).pixels, 2.0)
    whole = cli("embed", path, "--encoder", "histo-tiny", "-o", tmp_path / "whole")
    assert whole["tiles_per_second"] > 0 < whole["waiting_share"] < 1
    page = tifffile.TiffFile(path).pages[0]
    with path.open("r+b") as file:
        file.seek(page.dataoffsets[44] + 900)
        file.write(b"\xff\xd9" * 99)
    cli("embed", path, "--encoder", "histo-tiny", "-o", tmp_path / "cut")
    row = pd.read_csv(tmp_path / "cut/slides.csv").iloc[0]
    assert row["damaged_tiles"] == 25 == whole["tiles"] - len(read_bag(tmp_path / "cut/a.h5"))
    cli("segment-tls", path, "-o", tmp_path / "screen")
    analysed = pd.read_csv(tmp_path / "screen/slides.csv")["tissue_mm2"][0]
    assert analysed == pytest.approx(row["tissue_mm2"] - 4 * 1.024**2, abs=0.01)


def test_masks_replace_detection_and_a_wrong_one_is_never_a_zero(cli, slides, tmp_path):
    (tmp_path / "masks").mkdir()
    half = np.zeros((90, 90), np.uint8)
    half[:, :45] = 255
    for name, mask in {"0_mask": half, "1": half * 0, "2": half[:40]}.items():
        Image.fromarray(mask).save(tmp_path / f"masks/{name}.png")
    (tmp_path / "x.vsi").touch()
    cli(
        "tile",
        slides,
        tmp_path / "x.vsi",
        "--masks",
        tmp_path / "masks",
        "-o",
        tmp_path / "out",
        status=1,
    )
    table = pd.read_csv(tmp_path / "out/slides.csv")
    assert table["status"].tolist() == ["ok", "no-tissue", "failed", *["ok"] * 7, "failed"]
    assert (table["tissue_source"][0], table["tissue_source"][3]) == ("mask", "detected")
    assert read_annotations(tmp_path / "out/0.tissue.geojson")[0].geometry.bounds == (
        0,
        0,
        450,
        900,
    )
    report = (tmp_path / "out/report.html").read_text()
    assert report.index("<figcaption>1: ") < report.index("<figcaption>0: ")


def test_outlines_drawn_at_another_scale(cli, tmp_path):
    from wsi_tiling import Outline, write_annotations
    from wsi_tiling.masks import place

    slide = synthetic_slide(0)
    write_pyramid(tmp_path / "a.tif", slide.pixels, 1.0)
    write_annotations(tmp_path / "said/a.geojson", slide.outlines)
    write_annotations(
        tmp_path / "true/a.geojson",
        [Outline(o.label, place(o.geometry, (0, 0), 4)) for o in slide.outlines],
    )
    command = (
        "evaluate-tls",
        tmp_path / "said",
        "--annotations",
        tmp_path / "true",
        "--slides",
        tmp_path / "a.tif",
        "-o",
        tmp_path / "e",
    )
    cli(*command)
    assert "misses the tissue" in pd.read_csv(tmp_path / "e/slides.csv")["message"][0]
    assert cli(*command, "--annotations-mpp", 0.25)["mf1"] == pytest.approx(1, abs=1e-3)


def test_masks_among_the_slides_and_a_folder_that_has_moved(cli, slides, tmp_path):
    shutil.copytree(slides, tmp_path / "here")
    Image.new("L", (90, 90), 255).save(tmp_path / "here/0_mask.png")
    assert (
        cli("tile", tmp_path / "here", "--masks", tmp_path / "here", "-o", tmp_path / "out")[
            "slides"
        ]
        == 10
    )
    written = (tmp_path / "out/3.h5").stat().st_mtime_ns
    moved = (tmp_path / "here").rename(tmp_path / "there")
    cli("tile", moved, "--masks", moved, "-o", tmp_path / "out")
    assert (tmp_path / "out/3.h5").stat().st_mtime_ns == written
