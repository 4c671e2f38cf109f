import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from gcunet import ClassRegions, classes_in, confusion_areas, score
from gcunet.objects import assemble_objects
from wsi_core import InputError, TileGrid
from wsi_tiling import Outline
from wsi_tiling.masks import trace


def assemble(labels, min_area_px=0, area=None, slide_mpp=None, **rules):
    """`labels` is 40 × 40, seen as 4 × 4 tiles of 10 pixels, each pixel 2 level-0 pixels."""
    positions = np.argwhere(np.ones((4, 4)))
    grid = TileGrid(
        positions=positions * 1.0,
        coords=positions * 20 + (100, 200),
        span_px=20,
        slide_mpp=slide_mpp,
    )
    chances = np.eye(3, dtype=np.float32)[labels].transpose(2, 0, 1)
    tiles = ((row, chances[:, y : y + 10, x : x + 10]) for row, (x, y) in enumerate(positions * 10))
    return assemble_objects(
        tiles, grid, "ab", area or shapely.box(0, 0, 999, 999), min_area_px, **rules
    )


def test_an_object_crosses_tiles_keeps_its_hole_and_gets_one_class():
    labels = np.zeros((40, 40), int)
    labels[5:25, 5:35], labels[5:25, 5:10], labels[12:18, 18:24], labels[38, 38] = 2, 1, 0, 1
    (found,) = assemble(labels, min_area_px=10)
    assert found.geometry.equals(shapely.box(110, 210, 170, 250) - shapely.box(136, 224, 148, 236))
    assert found.label == "b"
    assert found.measurements["confidence"] == pytest.approx(464 / 564, abs=1e-4)
    assert assemble(labels, 10, shapely.box(0, 0, 120, 999))[0].geometry.area == 400


def test_what_a_network_says_of_glass_links_and_names_nothing():
    labels = np.zeros((40, 40), int)
    labels[:12], labels[12:22, 2:12], labels[12:22, 25:35] = 2, 1, 1
    found = assemble(labels, area=shapely.box(0, 220, 999, 999), slide_mpp=2.5)
    assert [(o.label, o.geometry.area) for o in found] == [("a", 480)] * 2


def test_small_holes_are_filled_and_near_parts_are_one_object():
    labels = np.zeros((40, 40), int)
    labels[2:22, 2:22], labels[6:14, 6:14], labels[9:11, 9:11], labels[2:22, 25:30] = 1, 0, 2, 2

    def areas(**rules):
        return sorted(o.geometry.area / 4 for o in assemble(labels, **rules))

    assert areas() == areas(min_hole_px=256, merge_px=5.9) == [4, 100, 336]
    assert areas(min_hole_px=257) == [100, 400]
    assert areas(merge_px=6) == areas(merge_px=6, min_area_px=1700) == [440]


@given(st.integers(0, 999))
def test_any_mask_gives_valid_outlines(seed):
    labels = np.random.default_rng(seed).choice(3, (40, 40), p=[0.5, 0.25, 0.25])
    outlines = assemble(labels, merge_px=seed % 2)
    assert all(outline.geometry.is_valid for outline in outlines)
    assert sum(o.geometry.area for o in outlines) == pytest.approx((labels > 0).sum() * 4, rel=0.2)


@given(st.integers(0, 999), st.integers(2, 4))
def test_scores_match_scikit_learn(seed, used):
    rng = np.random.default_rng(seed)
    truth, said = rng.integers(0, used, (2, 9, 9))
    area = rng.random((9, 9)) < 0.8
    regions = [
        ClassRegions.from_outlines(
            [Outline(n, trace(mask == i)) for i, n in enumerate("abc", 1)], "abc", trace(area), ""
        )
        for mask in (truth, said)
    ]
    scores, pixels = score(confusion_areas(*regions), "abc"), (truth[area], said[area])
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(*pixels)
    found = [(row.precision, row.recall, row.f1) for row in scores.per_class]
    np.testing.assert_allclose(found, np.column_stack([precision, recall, f1]))
    assert scores.miou == pytest.approx(metrics.jaccard_score(*pixels, average="macro"))
    assert (scores.mf1, scores.mf1_foreground) == pytest.approx((f1.mean(), f1[1:].mean()))


def test_labels():
    square = shapely.box(0, 0, 10, 10)
    assert classes_in(["sel-tls", "x", None, "E-TLS", "Ignore*"]) == ("E-TLS", "SEL-TLS", "x")
    outlines = [Outline("A", square), Outline("Ignore*", shapely.box(0, 0, 5, 10))]
    regions = ClassRegions.from_outlines(outlines, ["a"], shapely.box(0, 0, 20, 10), "f")
    assert (regions.area.area, regions.regions[0].area) == (150, 50)
    for label, message in (("b", "'b'"), (None, "no class")):
        with pytest.raises(InputError, match=message):
            ClassRegions.from_outlines([Outline(label, square)], ["a"], square, "f")


def test_an_outline_inside_another_keeps_its_class():
    outlines = [Outline("gc", shapely.box(2, 2, 4, 4)), Outline("tls", shapely.box(0, 0, 10, 10))]
    regions = ClassRegions.from_outlines(
        outlines, ["gc", "tls"], shapely.box(0, 0, 20, 20), "f"
    ).regions
    assert [region.area for region in regions] == [4, 96]
