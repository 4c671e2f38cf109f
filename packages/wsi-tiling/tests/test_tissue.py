import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

from wsi_tiling import find_tissue, open_slide, plan_tiles

GLASS, PALE, DARK, PURPLE = (243, 243, 243), (238, 222, 234), (150, 60, 130), (70, 30, 110)
INKS = {"green": (20, 140, 90), "blue": (30, 60, 190), "black": (25, 25, 25), "red": (215, 25, 30)}


def tissue_of(tmp_path, image, mpp=8, **options):
    Image.fromarray(image).save(tmp_path / "a.png")
    return find_tissue(open_slide(tmp_path / "a.png", mpp), **options)


def canvas(colour=GLASS):
    return np.full((800, 800, 3), colour, np.uint8)


def share(mask, x, y, radius):
    return mask[y - radius : y + radius, x - radius : x + radius].mean()


@pytest.mark.parametrize("ink", INKS)
def test_ink_goes_and_pale_tissue_and_a_purple_spot_stay(tmp_path, ink):
    image = cv2.circle(cv2.circle(canvas(), (400, 400), 200, PALE, -1), (400, 400), 40, PURPLE, -1)
    stroke = cv2.circle(np.zeros((800, 800), np.uint8), (400, 400), 300, 1, 50)
    stroke = cv2.line(stroke, (470, 100), (470, 700), 1, 50) > 0
    image[stroke] = image[stroke] / 243 * INKS[ink]
    tissue = tissue_of(tmp_path, image)
    assert not tissue.mask[stroke].any()
    assert share(tissue.mask, 400, 400, 25) == share(tissue.mask, 280, 400, 40) == 1
    assert tissue.ink_mm2 == pytest.approx(stroke.sum() * 64e-6, rel=0.2)


@pytest.mark.parametrize("glass", [GLASS, (228, 222, 228), (242, 228, 242), (255, 255, 255)])
def test_dark_faint_and_fatty_sections_are_all_kept(tmp_path, glass):
    image = cv2.circle(cv2.circle(canvas(), (150, 150), 100, DARK, -1), (600, 150), 100, PALE, -1)
    image[400:700:12, 200:500] = image[400:700, 200:500:12] = (240, 232, 238)
    tissue = tissue_of(tmp_path, (image * np.divide(glass, 243)).round().astype(np.uint8))
    assert [
        share(tissue.mask, *at, 60) for at in ((150, 150), (600, 150), (350, 550), (680, 600))
    ] == [1, 1, 1, 0]


def test_an_opaque_black_margin_is_not_tissue(tmp_path):
    image = canvas((0, 0, 0))
    image[250:550, 250:550] = GLASS
    tissue = tissue_of(tmp_path, cv2.circle(image, (400, 400), 100, DARK, -1))
    assert tissue.area_mm2 == pytest.approx(np.pi * 0.8**2, rel=0.05)


def test_a_small_core_and_a_one_tile_island_stay_and_dust_is_accounted_for(tmp_path):
    image = cv2.circle(canvas(), (200, 200), 62, DARK, -1)
    image[602:616, 602:616] = image[700:705, 100:105] = DARK
    tissue = tissue_of(tmp_path, image)
    assert (len(tissue.geometry.geoms), tissue.fragments_mm2) == (2, pytest.approx(25 * 64e-6))
    assert [602, 602] in plan_tiles(
        open_slide(tmp_path / "a.png", 8), tissue, 8, 14
    ).coords.tolist()


def test_the_users_mask_is_taken_as_it_is(tmp_path):
    tissue = tissue_of(tmp_path, canvas(), mask=shapely.box(100, 100, 300, 900))
    assert tissue.geometry.equals(shapely.box(100, 100, 300, 800))
    assert tissue.mask.sum() == 200 * 700


def pen_slide(data, name, mpp):
    """The mask, at the picture's own size."""
    slide = open_slide(data / "pen" / f"{name}.png", mpp)
    return cv2.resize(
        find_tissue(slide).mask.view(np.uint8), slide.size_px, interpolation=cv2.INTER_NEAREST
    )


@pytest.mark.parametrize(
    ("name", "mpp", "kept", "dropped"),
    [
        (
            "pen_green",
            25,
            [(500, 270, 60), (350, 620, 40), (200, 690, 15)],
            [(800, 700, 100), (190, 460, 6), (60, 300, 50), (120, 70, 15), (60, 30, 25)],
        ),
        (
            "diagnostic-slide",
            45,
            [(180, 140, 20), (380, 340, 10), (360, 130, 12)],
            [(457, 300, 2), (210, 322, 2), (130, 267, 4), (300, 40, 5), (230, 518, 5)],
        ),
        (
            "tcga-green-pen",
            2,
            [(600, 400, 140), (130, 120, 70), (40, 370, 30)],
            [(400, 100, 30), (280, 550, 40)],
        ),
        ("tcga-red-pen", 2, [(350, 230, 110)], [(90, 250, 50), (20, 430, 8)]),
    ],
)
def test_real_ink(data, name, mpp, kept, dropped):
    """The squares (x, y, radius) are model-labelled, from looking at the pictures."""
    mask = pen_slide(data, name, mpp)
    assert min(share(mask, *square) for square in kept) > 0.9
    assert max(share(mask, *square) for square in dropped) < 0.05


def test_histoqcs_ink_masks(data):
    assert not pen_slide(data, "pen_black", 8).any()
    ink = np.asarray(Image.open(data / "pen/pen_green_mask.png").convert("L")) > 127
    ink = ink if ink.mean() < 0.5 else ~ink
    assert pen_slide(data, "pen_green", 25)[ink].mean() < 0.03


@pytest.mark.parametrize(
    ("kind", "least", "most"),
    [
        ("lympho", 0.99, 1),
        ("tumor", 0.99, 1),
        ("debris", 0.9, 1),
        ("adipose", 0.95, 1),
        ("empty", 0, 0.1),
    ],
)
def test_real_tissue_types(data, tmp_path, kind, least, most):
    files = sorted(data.glob(f"kather2016/{kind}/*.jpg"))[:400]
    mosaic = np.vstack(
        [
            np.hstack([np.asarray(Image.open(f).reduce(3)) for f in files[row::20]])
            for row in range(20)
        ]
    )
    assert least <= tissue_of(tmp_path, mosaic, 1.485).mask.mean() <= most


@pytest.mark.parametrize("kind", ["stroma", "debris"])
def test_the_reddest_real_tissue_is_not_ink(data, tmp_path, kind):
    files = sorted(data.glob(f"kather2016/{kind}/s01_*.jpg")) * 7
    mosaic = np.vstack(
        [
            np.hstack([np.asarray(Image.open(f).reduce(3)) for f in files[row:100:10]])
            for row in range(10)
        ]
    )
    assert tissue_of(tmp_path, mosaic, 1.485).mask.mean() > 0.97
