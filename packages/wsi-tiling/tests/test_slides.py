import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

from wsi_core import InputError
from wsi_tiling import find_tissue, open_slide, plan_tiles, read_tiles
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.slide import available_cpus
from wsi_tiling.synthetic import synthetic_slide

PINK = (220, 130, 190)


def psnr(a, b):
    return cv2.PSNR(np.ascontiguousarray(a), np.ascontiguousarray(b))


def save(path, pixels, mpp, **options):
    write_pyramid(path, pixels, mpp, compression="zlib", **options)
    return path


def all_tiles(slide, grid, **options):
    return np.concatenate([pixels for _, pixels in read_tiles(slide, grid, **options)])


@pytest.fixture(scope="module")
def pixels():
    return synthetic_slide(0, side_um=600, mpp=0.25, tls=["E-TLS"]).pixels


def test_20x_and_40x_scans_give_the_same_tiles(tmp_path, pixels):
    halved = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    slides = [
        open_slide(save(tmp_path / f"{mpp}.tif", image, mpp))
        for image, mpp in ((pixels, 0.25), (halved, 0.5))
    ]
    grids = [plan_tiles(slide, find_tissue(slide), min_tissue=0.9) for slide in slides]
    np.testing.assert_array_equal(grids[0].coords, grids[1].coords * 2)
    np.testing.assert_array_equal(grids[0].positions, grids[0].coords / 448)
    assert psnr(*map(all_tiles, slides, grids)) > 38


@pytest.mark.parametrize(
    ("slide_mpp", "mpp"), [(0.2277, 0.5), (0.25, 1.0), (0.46, 2.0), (1.0, 0.5)]
)
def test_a_tile_shows_what_its_coordinates_name(tmp_path, pixels, slide_mpp, mpp):
    slide = open_slide(save(tmp_path / "a.tif", pixels, slide_mpp))
    grid = plan_tiles(slide, find_tissue(slide), mpp, 96, min_tissue=1)
    assert abs(grid.span_px - 96 * mpp / slide_mpp) <= 0.5
    grid = grid.take(np.array([0, len(grid) // 2, len(grid) - 1]))
    for (x, y), tile in zip(grid.coords, all_tiles(slide, grid), strict=True):
        crop = Image.fromarray(pixels[y : y + grid.span_px, x : x + grid.span_px])
        assert psnr(tile, np.asarray(crop.resize((96, 96), Image.Resampling.LANCZOS))) > 33


def test_pixels_do_not_depend_on_workers_batches_or_margins(tmp_path, pixels):
    slide = open_slide(save(tmp_path / "a.tif", pixels, 0.5))
    grid = plan_tiles(slide, find_tissue(slide))
    plain = all_tiles(slide, grid, workers=1)
    np.testing.assert_array_equal(plain, all_tiles(slide, grid, workers=3, batch_size=5))
    np.testing.assert_array_equal(plain, all_tiles(slide, grid, margin_px=8)[:, 8:-8, 8:-8])


@pytest.mark.parametrize("claimed", [None, 0.027, 352.8, 1000])
def test_a_missing_or_absurd_scale_is_refused_until_given(tmp_path, claimed):
    path = save(tmp_path / "a.tif", np.full((300, 300, 3), PINK, np.uint8), claimed)
    with pytest.raises(InputError, match=r"a\.tif.*--slide-mpp"):
        open_slide(path)
    assert open_slide(path, 0.5).scale.source == "given"


def test_an_override_beats_the_header(tmp_path):
    path = save(tmp_path / "a.tif", np.full((300, 300, 3), PINK, np.uint8), 0.25)
    assert (open_slide(path, 0.5).mpp, open_slide(path).mpp) == (0.5, 0.25)


def test_a_scanners_preview_is_not_a_slide(tmp_path):
    Image.new("RGB", (64, 64), PINK).save(tmp_path / "a.mrxs", "JPEG")
    with pytest.raises(InputError, match=r"a\.mrxs.*folder"):
        open_slide(tmp_path / "a.mrxs", 0.25)


def test_a_ring_keeps_its_hole_and_its_island(tmp_path):
    image = np.full((1000, 1000, 3), 243, np.uint8)
    for radius, colour in ((450, PINK), (300, (243, 243, 243)), (80, PINK)):
        cv2.circle(image, (500, 500), radius, colour, -1)
    slide = open_slide(save(tmp_path / "a.tif", image, 4.0))
    tissue = find_tissue(slide)
    assert tissue.area_mm2 == pytest.approx(np.pi * (450**2 - 300**2 + 80**2) * 16e-6, rel=0.03)
    assert [tissue.geometry.contains(shapely.Point(x, 500)) for x in (500, 700, 900)] == [1, 0, 1]
    half = find_tissue(slide, roi=shapely.box(0, 0, 500, 1000))
    assert half.area_mm2 == pytest.approx(tissue.area_mm2 / 2, rel=0.02)
    assert plan_tiles(slide, half, 4.0, 50).coords[:, 0].max() < 500

    for share in (0, 0.5):
        grid = plan_tiles(slide, tissue, 4.0, 37, min_tissue=share)
        corners = np.argwhere(np.ones((28, 28))) * 37
        covered = shapely.area(
            shapely.intersection(shapely.box(*corners.T, *(corners + 37).T), tissue.geometry)
        )
        assert set(map(tuple, grid.coords)) == set(map(tuple, corners[covered > share * 37**2]))


def test_transparent_pixels_and_glass_are_not_tissue(tmp_path):
    image = Image.new("RGBA", (400, 400), (200, 0, 200, 0))
    image.paste((240, 240, 240, 255), (0, 0, 200, 400))
    image.save(tmp_path / "a.png")
    slide = open_slide(tmp_path / "a.png", 0.5)
    assert len(plan_tiles(slide, find_tissue(slide))) == 0


def test_real_slides(data):
    def tissue(name, mpp=None):
        return find_tissue(open_slide(data / "slides" / name, mpp))

    assert 0.5 < tissue("CMU-1-Small-Region.svs").area_mm2 < 0.8
    assert tissue("CropBreastSlide.tiff", 0.5).geometry.area == 2033 * 1525
    frozen = tissue("TCGA-CR-7395-01A-01-TS1.svs", 2).geometry
    assert frozen.contains(shapely.Point(1500, 1500))
    assert not frozen.contains(shapely.Point(2830, 2080))
    for name, cause in [
        ("CropBreastSlide.tiff", "264.58"),
        ("TCGA-CR-7395-01A-01-TS1.svs", "no scale"),
        ("test3-TRITC 2 (560).ndpi", "brightfield"),
    ]:
        with pytest.raises(InputError, match=cause):
            tissue(name)


def test_a_job_keeps_to_the_cpus_that_it_was_given(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert available_cpus() == 1
