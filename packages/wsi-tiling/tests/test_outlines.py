import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from shapely.geometry import shape

from wsi_core import InputError
from wsi_tiling import Frame, Outline, read_annotations, write_annotations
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
    slide = Frame(bounds_px=(3000, 8000, 500, 500))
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


def test_real_xml_files(data):
    asap = read_annotations(data / "annotations/asap-CMU-1.xml")
    assert [outline.label for outline in asap] == ["malignant", "malignant", "benign", "benign"]
    aperio = read_annotations(data / "annotations/imagescope-TCGA-EJ-5519.xml")
    assert [outline.label for outline in aperio] == ["CaP", None, None]
    areas = [outline.geometry.area for outline in aperio]
    assert areas == pytest.approx([3.050e9, 1.065e6, 2.872e7], rel=3e-3)


def test_asap_takes_decimal_commas_and_reports_shapes_with_no_area(tmp_path, caplog):
    corners = '<Coordinate Order="2" X="0" Y="2"/><Coordinate Order="0" X="0" Y="0"/><Coordinate Order="1" X="3,5" Y="0"/>'
    shapes = "".join(
        f'<Annotation Type="{kind}" PartOfGroup=" tls "><Coordinates>{corners}</Coordinates></Annotation>'
        for kind in ("Polygon", "PointSet")
    )
    (tmp_path / "a.xml").write_text(
        f"<ASAP_Annotations><Annotations>{shapes}</Annotations></ASAP_Annotations>"
    )
    (outline,) = read_annotations(tmp_path / "a.xml", Frame((50, 50, 9, 9), scale=2))
    assert (outline.label, outline.geometry.bounds) == ("tls", (0, 0, 7, 4))
    assert "1 points or lines" in caplog.text


def test_imagescope_has_holes_islands_ellipses_and_rulers(tmp_path):
    def region(kind, low, high, more=""):
        return f'<Region Type="{kind}" {more}><Vertices><Vertex X="{low}" Y="{low}"/><Vertex X="{high}" Y="{high}"/></Vertices></Region>'

    regions = (
        region(1, 0, 100)
        + region(1, 20, 80, 'NegativeROA="1"')
        + region(2, 40, 60)
        + region(4, 0, 9)
    )
    (tmp_path / "a.xml").write_text(
        f'<Annotations><Annotation Name="x"><Regions>{regions}</Regions></Annotation></Annotations>'
    )
    areas = [outline.geometry.area for outline in read_annotations(tmp_path / "a.xml")]
    assert areas == pytest.approx([6400, np.pi * 100], rel=1e-3)


@pytest.mark.parametrize(
    "text",
    ["<svg/>", "<Annotations>", '<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>'],
)
def test_other_xml_is_refused(tmp_path, text):
    (tmp_path / "a.xml").write_text(text)
    with pytest.raises(InputError, match=r"a\.xml"):
        read_annotations(tmp_path / "a.xml")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_label_mask_is_stretched_over_its_slide(tmp_path, name):
    mask = np.zeros((50, 100), np.uint8)
    mask[10:20, 10:30], mask[12:14, 12:14], mask[40:, 90:] = 1, 0, 2
    Image.fromarray(mask).save(tmp_path / name)
    ring, corner = read_annotations(tmp_path / name, Frame((1000, 0, 800, 400)))
    assert (ring.label, ring.geometry.area) == ("1", 196 * 64)
    assert (corner.label, corner.geometry.bounds) == ("2", (1720, 320, 1800, 400))
    with pytest.raises(InputError, match="shape of its slide"):
        read_annotations(tmp_path / name, Frame((0, 0, 800, 800)))
