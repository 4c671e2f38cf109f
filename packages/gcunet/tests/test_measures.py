import math

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

from gcunet import CANDIDATE, LabelScheme
from gcunet.clipping import clip_each
from gcunet.measures import TumourZones, densities, describe_object, without_overlaps
from wsi_tiling import Outline


def disc(x, radius=50):
    return Outline("a", shapely.Point(x, 1000).buffer(radius, 64))


def test_size_and_shape():
    row = describe_object(disc(0, 1600), 0.5)
    assert (row["area_mm2"], row["diameter_um"]) == pytest.approx((math.pi * 0.64, 1600), rel=1e-3)
    assert (row["circularity"], row["solidity"], row["lymph_node_sized"]) == (1, 1, True)
    corner = describe_object(Outline("a", box(0, 0, 2, 2) - box(1, 1, 2, 2)), 1)
    assert (corner["circularity"], corner["solidity"]) == pytest.approx(
        (math.pi * 12 / 64, 3 / 3.5), abs=1e-3
    )


@pytest.mark.parametrize("overshoot", [-20, 0, 400])
def test_zones_are_measured_from_where_tumour_meets_tissue_and_not_glass(overshoot):
    tissue = box(0, 0, 10_000, 2000)
    tumour = box(-overshoot, -overshoot, 4000, 2000 + overshoot)
    zones = TumourZones(tumour, tissue, 500, mpp=0.5)
    places = [tuple(zones.place(disc(x)).values()) for x in (1000, 3500, 4900, 7000)]
    assert [zone for _, zone in places] == ["inside", "margin", "margin", "outside"]
    assert [distance for distance, _ in places] == pytest.approx([-1500, -250, 450, 1500], rel=0.04)
    assert list(zones.areas_mm2(tissue).values()) == pytest.approx([1.5, 1, 2.5], abs=0.07)


def test_a_section_that_is_all_tumour_has_no_margin():
    zones = TumourZones(box(-9, -9, 3000, 3000), box(0, 0, 2000, 2000), 500, 1)
    assert zones.place(disc(100)) == {"tumour_distance_um": None, "zone": "inside"}
    assert zones.areas_mm2(zones.tissue) == {"inside": 4, "margin": 0, "outside": 0}


def test_slides_are_pooled_by_area_and_what_is_unknown_is_not_zero():
    found = {"class": "a", "area_mm2": 0.1, "zone": "margin"}
    zoned = {
        "tissue_mm2": 2,
        "objects": [found] * 3,
        "zones_mm2": {"inside": 0, "margin": 0.5, "outside": 1.5},
    }
    pooled = densities([zoned, {"tissue_mm2": 8, "objects": [found]}], "ab", with_zones=True)
    assert (pooled["per_mm2"], pooled["per_mm2_b"], pooled["per_mm2_a_margin"]) == (0.4, 0, 6)
    assert (pooled["per_mm2_inside"], pooled["per_mm2_outside"]) == (None, 0)
    assert set(densities([], "a", True).values()) == {None}


def test_an_ungraded_slide_is_no_zero_for_a_maturity():
    graded = {"tissue_mm2": 2, "objects": [{"class": "b", "area_mm2": 0.1}]}
    ungraded = {"tissue_mm2": 8, "objects": [{"class": "a", "area_mm2": 0.1}], "classes": ["a"]}
    assert densities([ungraded], "ab")["count_b"] is None
    assert [densities([graded, ungraded], "ab")[key] for key in ("per_mm2", "per_mm2_b")] == [
        0.2,
        0.5,
    ]


def test_overlapping_outlines_count_their_area_once():
    classes = (CANDIDATE, "a")
    outlines = [
        Outline(CANDIDATE, box(0, 0, 10, 10)),
        Outline("a", box(1, 0, 11, 10)),
        Outline("a", box(9, 0, 20, 10)),
    ]
    labels = LabelScheme(classes).apply(
        [*outlines, Outline("BG", box(2, 2, 4, 4))], box(0, 0, 99, 99), "f"
    )
    assert [(o.label, o.geometry.area) for o in without_overlaps(labels, classes)] == [
        ("a", 96),
        ("a", 90),
    ]


@given(st.integers(0, 2**32 - 1), st.integers(0, 40))
def test_clipping_many_shapes_equals_clipping_each(seed, count):
    rng = np.random.default_rng(seed)
    area = shapely.Point(0, 0).buffer(100, 900) - shapely.Point(rng.normal(0, 40, 2)).buffer(30)
    shapes = shapely.buffer(
        shapely.points(rng.normal(0, 70, (count, 2))), rng.uniform(1, 50, count)
    )
    for shape, clipped in zip(shapes, clip_each(list(shapes), area), strict=True):
        assert clipped.is_valid
        assert clipped.symmetric_difference(shape & area).area < 1e-6
