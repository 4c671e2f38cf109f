import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from PIL import Image

from carmil import SurvivalSettings
from wsi_cli.reports.formatting import display
from wsi_cli.reports.heatmaps import Panel, write_heatmap
from wsi_cli.reports.page import Picture, Section, write_report
from wsi_cli.reports.tables import table_of
from wsi_cli.workflows.options import read_settings
from wsi_core import InputError, TileGrid


@pytest.mark.parametrize("arguments", [["--help"], ["train-survival", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "wsi_cli", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "pandas", "numpy"}


def test_a_users_text_stays_text_in_a_report(tmp_path):
    text = '"><script>alert(1)</script>'
    section = Section(
        text, text, [{text: text}], [Picture(Image.new("RGB", (9, 9)), text)], {text: (1, 2, 3)}
    )
    write_report(tmp_path / "report.html", text, {text: text}, [section], text)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 13


def test_values_as_people_read_them():
    values = [None, float("nan"), 1200, 0.82449, 100.0, 0.0, True, "007"]
    assert list(map(display, values))[2:] == ["1,200", "0.824", "100", "0", "yes", "007"]
    assert display(values[0]) == display(values[1])


def test_options_beat_the_settings_file_and_unknown_keys_are_refused(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text("epochs = 3\nfolds = 4\n")
    settings = read_settings(SurvivalSettings, {}, path, folds=2, epochs=None)
    assert (settings.epochs, settings.folds) == (3, 2)
    path.write_text("epoch = 3\n")
    with pytest.raises(InputError, match=r"settings\.toml: epoch"):
        read_settings(SurvivalSettings, {}, path)


def test_a_settings_file_as_people_type_it(tmp_path):
    (path := tmp_path / "settings.toml").write_text(
        'Batch-Size = 32\r\nPROTOCOL = " Paper"\r\n[Grid]\r\nK = [4, 8]', "utf-8-sig"
    )
    expected = SurvivalSettings(batch_size=32, protocol="paper", grid={"k": (4, 8)})
    assert read_settings(SurvivalSettings, {}, path) == expected
    for text in ("#" * 70_000, "a = " + "[" * 30_000):
        path.write_text(text)
        with pytest.raises(InputError, match="cannot be read as TOML"):
            read_settings(SurvivalSettings, {}, path)


def test_a_heatmap_has_each_tile_in_its_place_and_colour(tmp_path):
    grid = TileGrid(positions=np.array([(0.0, 0), (1, 0), (0, 1)]))
    write_heatmap(tmp_path / "a.png", grid, [Panel(np.array([0, 1, 0.5]), "viridis")], "", None)
    picture = Image.open(tmp_path / "a.png")
    found = [picture.getpixel((x, y)) for y in (180, 540) for x in (180, 540)]
    expected = matplotlib.colormaps["viridis"]([0.0, 1.0, 0.5], bytes=True)[:, :3]
    assert found == [*map(tuple, expected.tolist()), (255, 255, 255)]


def test_a_table_as_people_read_it():
    uuid = "65FBC6B0-B210-7752-6035-F2D0ABC111DB"
    rows = [
        {"slide": f"DX1.{uuid}", "per_mm2": 1.0, "risk_z": 2, "p": 1e-5},
        {"slide": "b", "per_mm2": 0.82, "risk_z": 3, "p": 0.5},
    ]
    assert {own.heading: own.cells for own in table_of(rows, "risk_z counts")} == {
        "slide": ["DX1", "b"],
        "per mm²": ["1.000", "0.820"],
        "risk_z": ["2", "3"],
        "p": ["<0.001", "0.500"],
    }


def test_a_misplaced_keyword_says_where_it_goes():
    with pytest.raises(TypeError, match=r"run=Run\(overwrite="):
        read_settings(SurvivalSettings, {}, None, overwrite=True)
