import json
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from shapely.geometry import shape

from wsi_core import InputError
from wsi_tiling import Outline, read_annotations, write_annotations
from wsi_tiling.masks import rasterise, repair, trace

masks = arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12)), fill=st.nothing())
scribbles = st.integers(0, 999).map(
    lambda seed: shapely.Polygon(np.random.default_rng(seed).uniform(-5, 25, (8, 2)))
)
documents = st.recursive(
    st.none() | st.integers(0, 9) | st.sampled_from(["Polygon", "Feature", "x"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["type", "features", "geometry", "coordinates", "properties"]), inner
        )
    ),
)


@given(masks)
def test_a_traced_mask_is_valid_and_exact(mask):
    outline, size = trace(mask), mask.shape[::-1]
    assert outline.is_valid
    assert outline.area == mask.sum()
    np.testing.assert_array_equal(rasterise(outline, (0, 0, *size), size), mask)


@given(scribbles)
def test_rasterising_matches_shapely(scribble):
    rows, columns = np.indices((15, 30)) + 0.5
    expected = shapely.contains_xy(repair(scribble), 2 + columns * 20 / 30, 1 + rows * 18 / 15)
    np.testing.assert_array_equal(rasterise(repair(scribble), (2, 1, 20, 18), (30, 15)), expected)


@given(scribbles)
def test_what_is_written_is_valid_for_qupath(tmp_path_factory, scribble):
    path = tmp_path_factory.mktemp("out") / "a.geojson"
    write_annotations(path, [Outline("E-TLS", scribble, {"confidence": 0.5})])
    (feature,) = json.loads(path.read_text())["features"]
    assert shapely.set_precision(shape(feature["geometry"]), 0.01, "pointwise").is_valid
    assert feature["properties"] == {
        "objectType": "annotation",
        "classification": {"name": "E-TLS", "color": [128, 128, 128]},
        "measurements": {"confidence": 0.5},
    }


def test_qupath_measures_from_the_slides_bounds(tmp_path):
    slide = SimpleNamespace(bounds_px=(3000, 8000, 500, 500))
    ring = shapely.box(3010, 8020, 3110, 8120).difference(shapely.box(3050, 8050, 3060, 8060))
    write_annotations(tmp_path / "a.geojson", [Outline(None, ring)], slide)
    assert read_annotations(tmp_path / "a.geojson")[0].geometry.bounds == (10, 20, 110, 120)
    assert read_annotations(tmp_path / "a.geojson", slide)[0].geometry.equals(ring)


@given(documents)
def test_any_json_is_read_or_refused_by_name(tmp_path_factory, document):
    path = tmp_path_factory.mktemp("in") / "odd.geojson"
    path.write_text(json.dumps(document))
    try:
        assert all(outline.geometry.is_valid for outline in read_annotations(path))
    except InputError as error:
        assert "odd.geojson" in str(error)


def test_real_qupath_files(data):
    outlines = read_annotations(data / "annotations/qupath-TCGA-EJ-5519.json")
    assert {outline.label for outline in outlines} == {"Tumor", "Other", "Negative"}
    assert sum(outline.geometry.area for outline in outlines) == pytest.approx(3.080e9, rel=1e-3)
    (holed,) = read_annotations(data / "annotations/qupath-holed.geojson")
    assert (holed.label, round(holed.geometry.area)) == (None, 7_827_735)
