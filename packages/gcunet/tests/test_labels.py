import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import box
from sklearn import metrics

from gcunet import SEG3, SEG4, ClassRegions, LabelScheme, preset_settings
from gcunet.comparison import paper_tables, paper_trials
from gcunet.metrics import (
    MEANS,
    OBJECT_MEASURES,
    confusion_counts,
    estimate,
    match_objects,
    tiles_with_objects,
)
from wsi_core import InputError
from wsi_tiling import Outline

AREA = box(0, 0, 100, 100)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["sel-tls", "E-TLS", None, "Ignore*", "Region*", "BG"], ("E-TLS", "SEL-TLS")),
        (["tls", "GC", "tumor", "lymph node"], SEG3),
        (["TLS"], ("TLS",)),
        (["tls", "other"], ("NSEL-TLS",)),
        (["gland", "Crypt"], ("Crypt", "gland")),
        (["E-TLS", "PET-TLS", "gc"], SEG4),
        (["E-TLS", "NSEL-TLS", "SEL-TLS"], SEG3),
        (["E-TLS", "SEL-TSL", "lymphoid-aggregate"], ("E-TLS",)),
    ],
)
def test_classes_follow_from_the_labels(labels, classes):
    assert LabelScheme.for_labels(labels).classes == classes


def test_hooknets_labels_become_seg3():
    outlines = [
        Outline("tumor", box(0, 0, 100, 30)),
        Outline("tls", shapely.MultiPolygon([box(0, 0, 10, 10), box(20, 0, 40, 10)])),
        Outline("gc", box(2, 2, 11, 4)),
        Outline("gc", box(5, 5, 6, 6)),
        Outline("gc", box(50, 50, 52, 52)),
    ]
    labels = LabelScheme(SEG3).apply(outlines, AREA, "f")
    assert [(o.label, o.geometry.area) for o in labels.objects] == [
        ("SEL-TLS", 102),
        ("NSEL-TLS", 200),
        ("SEL-TLS", 4),
    ]
    assert [region.area for region in labels.regions.regions] == [200, 106]
    assert (labels.regions.area.area, labels.negatives.area) == (10_000, 3000)


def test_a_label_map_searched_regions_and_unknown_labels():
    outlines = [
        Outline("early", box(40, 0, 60, 10)),
        Outline("ROI", box(0, 0, 50, 50)),
        Outline("fold", box(0, 40, 50, 50)),
    ]
    labels = LabelScheme(SEG4, {"Early": "e-tls", "fold": "ignore"}).apply(outlines, AREA, "f")
    assert (labels.regions.area.area, labels.regions.regions[0].area, labels.is_searched) == (
        2000,
        100,
        True,
    )
    with pytest.raises(InputError, match="f: an outline has the class 'fold'"):
        LabelScheme(SEG4, {"early": "E-TLS"}).apply(outlines, AREA, "f")
    with pytest.raises(InputError, match="no such class"):
        LabelScheme(SEG4, {"early": "ETLS"})
    assert LabelScheme(SEG4).apply([], AREA, "f").objects == []


def test_objects_are_matched_one_to_one_whatever_their_class():
    truth = [
        Outline(label, box(x, 0, x + 10, 10))
        for label, x in zip("aabb", range(0, 80, 20), strict=True)
    ]
    said = [
        Outline(label, box(x, 0, x + 10, 10))
        for label, x in (("a", 1), ("a", 0), ("b", 22), ("b", 45))
    ]
    counts = confusion_counts(match_objects(truth, said), "ab")
    assert counts.tolist() == [[0, 1, 1], [0, 1, 1], [2, 0, 0]]
    assert [float(measure(counts)) for measure in OBJECT_MEASURES.values()] == [0.5] * 4
    assert (match_objects([], []), len(match_objects([], said)), len(match_objects(truth, []))) == (
        [],
        4,
        4,
    )


@given(st.integers(0, 99))
def test_means_match_scikit_learn(seed):
    truth, said = np.random.default_rng(seed).integers(0, 4, (2, 12))
    confusion = metrics.confusion_matrix(truth, said, labels=range(4)).astype(float)
    for suffix, labels in (("", {*truth, *said}), ("_foreground", {*truth, *said} - {0})):
        for name, theirs in (
            ("precision", metrics.precision_score),
            ("recall", metrics.recall_score),
        ):
            expected = theirs(truth, said, labels=list(labels), average="macro", zero_division=0)
            assert MEANS[f"m{name}{suffix}"](confusion) == pytest.approx(expected)


def test_intervals_resample_patients():
    rng = np.random.default_rng(0)
    patients = rng.random((12, 2, 2)) + 3 * rng.random((12, 1, 1)) * np.eye(2)
    found = estimate(MEANS["mf1"], patients)
    plain = [MEANS["mf1"](patients[rng.integers(12, size=12)].sum(0)) for _ in range(2000)]
    assert (found.lower, found.upper) == pytest.approx(np.percentile(plain, [2.5, 97.5]), abs=0.012)
    assert estimate(MEANS["mf1"], patients, less=patients).upper == 0
    assert estimate(MEANS["mf1"], patients[:1]).lower is None


def test_tiles_that_hold_an_object():
    truth = ClassRegions(AREA, (box(12, 12, 20, 25),))
    assert tiles_with_objects(truth, 22.4).area.area == pytest.approx(200)


def test_a_mask_has_its_centres_and_objects_as_holes():
    centre, tls = box(20, 20, 30, 30), box(10, 10, 50, 50)
    outlines = [
        Outline("1", box(0, 0, 80, 80) - tls),
        Outline("2", tls - centre),
        Outline("3", centre),
    ]
    scheme = LabelScheme.for_labels("123", label_map={"1": "searched", "2": "tls", "3": "gc"})
    labels = scheme.apply(outlines, AREA, "f")
    assert [(o.label, o.geometry.area) for o in labels.objects] == [("SEL-TLS", 1600)]
    assert labels.regions.area.area == 6400
    with pytest.raises(InputError, match="always background"):
        LabelScheme.for_labels("12", label_map={"0": "Ignore"})


def test_a_centre_goes_to_a_tls_and_to_nothing_else():
    outlines = [
        Outline("tumor", box(0, 0, 60, 60)),
        Outline("tls", box(10, 10, 30, 30)),
        Outline("gc", box(15, 15, 20, 20)),
    ]
    outlines += [Outline("lymph node", box(70, 70, 90, 90)), Outline("gc", box(75, 75, 80, 80))]
    labels = LabelScheme((*SEG3, "tumor")).apply(outlines, AREA, "f")
    assert [region.area for region in labels.regions.regions] == [0, 400, 3200]


def test_nested_outlines_repeats_and_ignored_objects():
    outlines = [
        Outline(label, box(0, 0, side, side))
        for label, side in zip("aaba", (60, 60, 40, 20), strict=True)
    ]
    outlines += [Outline("b", box(70, 0, 80, 10)), Outline("Ignore", box(71, 0, 100, 20))]
    labels = LabelScheme(("a", "b")).apply(outlines, AREA, "f")
    assert [o.label for o in labels.objects] == list("aba")
    assert labels.regions.regions[0].area == 3600 - 1600 + 400


def test_compared_models_are_averaged_over_the_same_classes():
    # No patient has the last class, and one model sees a speck of it.
    quiet, noisy = np.diag([90.0, 10, 0]), np.array([[89.9, 0, 0.1], [0, 10, 0], [0, 0, 0]])
    confusions = {
        name: dict.fromkeys(("pixels", "areas", "objects"), own[None])
        for name, own in (("unet", quiet), ("gcunet", noisy))
    }
    trials = paper_trials(preset_settings(), ["networks"], list(confusions))
    rows = paper_tables(trials, confusions, ["a", "b"])["table-2"]
    assert [row["mf1"].value for row in rows] == pytest.approx([1, 1], abs=0.001)
