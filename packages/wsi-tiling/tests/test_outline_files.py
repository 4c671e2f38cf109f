"""Outline files that are damaged, enormous, or saved in another way."""

import json
import os
import re

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from wsi_core import InputError
from wsi_tiling import Outline, read_annotations, write_annotations
from wsi_tiling.masks import trace
from wsi_tiling.outlines import xml_formats

TRIANGLE = {"type": "Polygon", "coordinates": [[[0, 0], [12.5, 0], [12.5, 8], [0, 0]]]}
CORNERS = '<{0} X="0" Y="0"/><{0} X="12.5" Y="0"/><{0} X="12.5" Y="8"/>'
SAMPLES = {
    "qupath.geojson": json.dumps(
        {"geometry": TRIANGLE, "properties": {"classification": {"name": "Région"}}},
        ensure_ascii=False,
    ),
    "asap.xml": '<ASAP_Annotations><Annotations><Annotation PartOfGroup="Région"><Coordinates>'
    + CORNERS.format("Coordinate")
    + "</Coordinates></Annotation></Annotations></ASAP_Annotations>",
    "imagescope.xml": '<Annotations><Annotation Name="Région"><Regions><Region Type="0"><Vertices>'
    + CORNERS.format("Vertex")
    + "</Vertices></Region></Regions></Annotation></Annotations>",
}


def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_annotations(path)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_a_file_may_be_saved_as_windows_does(tmp_path, name, encoding):
    text = "\ufeff" * ("16" in encoding) + SAMPLES[name] + "\r\n"
    (outline,) = read(tmp_path / name, text.encode(encoding))
    assert (outline.label, outline.geometry.area) == ("Région", 50)


@pytest.mark.parametrize("name", SAMPLES)
def test_an_empty_file_has_no_outlines_and_a_cut_one_is_refused(tmp_path, name, caplog):
    assert read(tmp_path / name, "") == read(tmp_path / name, "\ufeff\r\n") == []
    assert "the file is empty" in caplog.text
    for end in range(1, len(SAMPLES[name]), 5):
        with pytest.raises(InputError, match=name):
            read(tmp_path / name, SAMPLES[name][:end])


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("value", ["NaN", "Infinity", "1e999", "1e200"])
def test_coordinates_must_be_finite(tmp_path, name, value):
    with pytest.raises(InputError, match="coordinates are missing, infinite"):
        read(tmp_path / name, SAMPLES[name].replace("12.5", value, 1))


@pytest.mark.parametrize("name", SAMPLES)
def test_any_value_in_any_place_is_read_or_refused_by_name(tmp_path, name):
    text, refused = SAMPLES[name], 0
    for found in re.finditer(r'"[^"]*"|[0-9.]+|\[[^][]*\]', text):
        for value in ("null", "[]", "{}", '""', '"nan"', '"2"', "[[1, 2]]", "9" * 400):
            try:
                outlines = read(
                    tmp_path / name, text[: found.start()] + value + text[found.end() :]
                )
            except InputError as error:
                refused += 1
                assert name in error.source and error.remedy
            else:
                assert all(o.geometry.is_valid and o.geometry.area < 1000 for o in outlines)
    assert refused


def test_holes_parts_points_and_missing_measurements(tmp_path, caplog):
    ring = shapely.box(0, 0, 10, 10).difference(shapely.box(4, 4, 6, 6))
    both = shapely.MultiPolygon([ring, shapely.box(20, 0, 22, 2)])
    shapes = [
        *(ring, both, shapely.force_3d(ring), shapely.Point(1, 1)),
        shapely.GeometryCollection([both, shapely.box(0, 0, 5, 10), shapely.Point(1, 1)]),
    ]
    geometries = [shapely.geometry.mapping(shape) for shape in shapes]
    geometries += [None, {"type": "Polygon", "coordinates": [[[0, 0], [1, 1]]]}]
    properties = {"measurements": {"a": 1, "b": "NaN", "c": None, "d": "n/a"}}
    features = [{"geometry": geometry, "properties": properties} for geometry in geometries]
    outlines = read(tmp_path / "a.json", json.dumps(features))
    assert [outline.geometry.area for outline in outlines] == [96, 100, 96, 102]
    assert outlines[0] == Outline(None, outlines[2].geometry, {"a": 1})
    assert "3 points or lines" in caplog.text


def test_diagonal_contacts_and_thin_lines_are_written_valid(tmp_path):
    mask = np.eye(9, dtype=bool)
    mask[4] = True
    write_annotations(tmp_path / "a.json", [Outline("a", trace(mask))])
    written = shapely.from_geojson((tmp_path / "a.json").read_text())
    assert (written.is_valid, written.area) == (True, 17)


def test_each_imagescope_region_meets_only_its_own_holes(monkeypatch):
    corners, joined = np.arange(500) * 10, []
    join = shapely.disjoint_subset_union_all
    monkeypatch.setattr(shapely, join.__name__, lambda own: joined.append(len(own)) or join(own))
    regions, holes = (
        shapely.box(corners, 0, corners + 5, 5),
        shapely.box(corners, 0, corners + 1, 1),
    )
    assert set(shapely.area(xml_formats._cut(regions, holes))) == {24}
    assert joined == [1] * 500


def test_masks_with_planes_or_opacity(tmp_path):
    mask = np.zeros((3, 20, 30), np.uint8)
    mask[0, :5, :4] = 255
    tifffile.imwrite(tmp_path / "a.tif", mask, photometric="rgb", planarconfig="separate")
    Image.fromarray(mask[0]).convert("LA").save(tmp_path / "a.png")
    for name, label in {"a.tif": "#ff0000", "a.png": "255"}.items():
        (outline,) = read_annotations(tmp_path / name)
        assert (outline.label, outline.geometry.bounds) == (label, (0, 0, 4, 5))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.full((9, 9), 0.7), "not whole numbers"),
        (np.full((9, 9), np.nan), "not whole numbers"),
        (np.ones((5, 9, 9), np.uint8), "a stack"),
        (np.arange(81).reshape(9, 9), "81 different values"),
    ],
)
def test_other_pictures_are_no_masks(tmp_path, values, cause):
    tifffile.imwrite(tmp_path / "a.tif", values)
    with pytest.raises(InputError, match=cause):
        read_annotations(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_cut_or_mutated_mask_is_read_or_refused_by_name(tmp_path, name):
    Image.fromarray(np.eye(40, dtype=np.uint8)).save(tmp_path / name, compression="tiff_deflate")
    content, rng = np.fromfile(tmp_path / name, np.uint8), np.random.default_rng(0)
    for end in (0, 9, len(content) // 2):
        with pytest.raises(InputError, match=name):
            read(tmp_path / name, content[:end].tobytes())
    for _ in range(100):
        mutated = content.copy()
        mutated[rng.integers(len(content))] = rng.choice([0, 1, 255])
        try:
            assert all(o.geometry.is_valid for o in read(tmp_path / name, mutated.tobytes()))
        except InputError as error:
            assert name in error.source


def test_enormous_outline_files_are_refused_in_little_memory(tmp_path, refusals):
    scribble = np.random.default_rng(0).random((1, 5000, 2)).tolist()
    collection = '{"type": "GeometryCollection", "geometries": ['
    cases = {
        "a.json": ("[" + "[0,0]," * 10**7 + "[0,0]]", "10,000,000 vertices"),
        "a.xml": ("<V/>" * (10**7 + 1), "10,000,000 vertices"),
        "b.json": ('{"coordinates":0},' * (10**6 + 1), "1,000,000 outlines"),
        "b.xml": ("<Region />" * (10**6 + 1), "1,000,000 outlines"),
        "c.json": ("[" * 10**6, "nested too deeply"),
        "c.xml": ("<a>" * 10**6, "32 levels"),
        "d.json": (collection * 40 + "]}" * 40, "32 levels"),
        "e.json": (json.dumps(TRIANGLE | {"coordinates": scribble}), "100,000 crossings"),
        "f.json": ("", "512 MB"),
        "a.png": ("", "10,000,000 vertices"),
        "b.png": ("", "1,000,000 outlines"),
        "a.tif": ("", "150,000,000 pixels"),
    }
    for name, (text, _) in cases.items():
        (tmp_path / name).write_text(text)
    os.truncate(tmp_path / "f.json", 513 * 2**20)
    for name, dots in {"a.png": 1600, "b.png": 1001}.items():
        Image.fromarray(np.tile(np.uint8([[1, 0], [0, 0]]), (dots, dots))).save(tmp_path / name)
    tifffile.imwrite(tmp_path / "a.tif", shape=(13_000, 13_000), dtype="uint8")
    messages = refusals("wsi_tiling", "read_annotations(path)", [tmp_path / name for name in cases])
    for message, (_, limit) in zip(messages, cases.values(), strict=True):
        assert limit in message
