"""Users' text stays text, and what could name a patient stays in the slide."""

import base64
import io
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from typer.testing import CliRunner

from wsi_cli.app import app
from wsi_tiling import Outline, read_annotations, write_annotations
from wsi_tiling.synthetic import synthetic_slide

NAMES = ["=1+1", "[bold red]a[b]", "<script>b", "$^$ 胃癌 Ω"]
LABEL = "../../[red]<script>$\\x$"


def test_names_labels_and_cells_stay_text_and_every_write_stays_in_its_folder(
    demo, study, contents
):
    for name, slide in zip(NAMES, sorted(demo[0].glob("inputs/slides/*"))[-4:], strict=True):
        shapes = read_annotations(f"outlines/{slide.stem}.geojson")
        write_annotations(f"outlines/{name}.geojson", [Outline(LABEL, o.geometry) for o in shapes])
        shutil.copy(slide, f"slides/{name}.tiff")
    patients = [f"@../../{name}\x1b[2J" for name in NAMES]
    paths = [f"slides/{name}.tiff" for name in NAMES]
    pd.DataFrame({"path": paths, "patient": patients, "site": "+" + LABEL}).to_csv("slides.csv")
    outcomes = {"patient": patients, "time": [4, 2, 3, 1], "event": 1, LABEL: [LABEL, "=a"] * 2}
    pd.DataFrame(outcomes).to_csv("clinical.csv")
    before, told = contents(study.parent), ""
    for line in (
        "info slides.csv",
        "train-tls slides.csv --annotations outlines --config tls.toml -o out/a/model",
        "segment-tls slides.csv --model out/a/model --outlines outlines --write-masks -o out/a/tls",
        "predict-survival slides.csv --model survival-model --clinical clinical.csv -o out/a/risks",
        "survival-stats out/a/risks/predictions.csv --score risk --clinical clinical.csv "
        f"-o out/a/stats --adjust {LABEL}",
    ):
        done = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        told += done.output
    assert all(text in told for text in (*NAMES[:3], LABEL)) and "\x1b" not in told

    after = contents(study.parent)
    written = {path: after[path] for path in after if after[path] != before.get(path)}
    assert {path.parts[3] for path in written} == {"model", "tls", "risks", "stats"}
    for path, content in written.items():
        if path.suffix in (".html", ".svg"):
            assert b"<script" not in content
        elif path.suffix == ".csv":
            cells = pd.read_csv(io.BytesIO(content), header=None, dtype=str).stack().dropna()
            assert not cells.str.match(r"[=+@]|-\D").any(), path


@pytest.mark.parametrize(
    "command", ["tile", "segment-tls", "predict-survival --model survival-model"]
)
def test_no_result_holds_the_slides_label_or_its_scanners_notes(cli, study, contents, command):
    green = np.full((400, 400, 3), (0, 255, 0), np.uint8)
    notes = "MPP = 1|Filename = Roe|User = Doe"
    with tifffile.TiffWriter("a.svs") as file:
        for pixels, text, more in (
            (synthetic_slide(0).pixels, f"x|{notes}", {"tile": (240, 240), "compression": "lzw"}),
            (green, f"thumbnail|{notes}", {}),
            (green, "label 400x400", {"subfiletype": 1}),
            (green, "macro 400x400", {"subfiletype": 9}),
        ):
            file.write(pixels, description=f"Aperio Image Library\n{text}", metadata=None, **more)
    cli(*command.split(), "a.svs", "-o", "out")
    files = contents(study / "out")
    page = (study / "out/report.html").read_text()
    pictures = [base64.b64decode(own) for own in re.findall(r'image/jpeg;base64,([^"]+)', page)]
    assert pictures
    for picture in pictures:
        pixels = np.asarray(Image.open(io.BytesIO(picture)), int)
        assert (np.abs(pixels - green[0, 0]).sum(axis=2) < 30).mean() < 0.001
    assert not any(b"= Roe" in own or b"= Doe" in own for own in (*files.values(), *pictures))
    assert str(study) not in page


def test_a_home_that_cannot_be_written_and_a_path_in_another_script(demo, study):
    folder = study.rename(study.with_name("мои слайды 胃"))
    # Nothing can be made under a file, even by root.
    home = folder / "clinical.csv"
    env = {k: v for k, v in os.environ.items() if not re.match("XDG_|MPL|HF_HOME|TORCH_", k)}
    env |= {"HOME": str(home), "PYTHONIOENCODING": "ascii"}
    line = "segment-tls slides --model tls-model -o 結果"
    command = [sys.executable, "-m", "wsi_cli", *line.split()]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"Traceback" not in done.stderr and b"leaked" not in done.stderr
    assert pd.read_csv(folder / "結果/slides.csv")["count"].notna().sum() == 4
