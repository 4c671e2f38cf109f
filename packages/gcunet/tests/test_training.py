import tracemalloc

import imagecodecs
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from gcunet import (
    CANDIDATE,
    ClassRegions,
    LabelledSlide,
    Screen,
    TlsModel,
    confusion_areas,
    preset_settings,
    score,
    segment_slide,
    train_model,
)
from gcunet.examples import TileSampler
from wsi_tiling import find_tissue, open_slide, plan_tiles, read_tiles
from wsi_tiling.encoders import embed_tiles, load_encoder
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide

CLASSES = ["PET-TLS"]
SETTINGS = preset_settings("small", mpp=4, tile_px=48, margin_px=8, steps=80, batch_size=8)


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    labelled = []
    for seed in range(4):
        path = tmp_path_factory.mktemp("slides") / f"{seed}.tif"
        made = synthetic_slide(seed, tls=CLASSES * 2, side_um=1000)
        write_pyramid(path, made.pixels, made.mpp)
        slide = open_slide(path)
        tissue = find_tissue(slide)
        grid = plan_tiles(slide, tissue, SETTINGS.mpp, SETTINGS.tile_px, min_tissue=0)
        truth = ClassRegions.from_outlines(made.outlines, CLASSES, tissue.geometry, path)
        bag = embed_tiles(slide, grid, load_encoder("histo-tiny"))
        labelled.append(LabelledSlide(str(seed), f"p{seed}", bag, truth))
    return labelled


def test_labels_stay_on_their_pixels_through_every_distortion(slides):
    sampler, rng = TileSampler(slides, SETTINGS, 3), np.random.default_rng(0)
    batch = sampler.batch(sampler.draw(60, rng), rng)
    red = batch.pixels[..., 0]
    assert 0.15 < (batch.labels == 1).mean() < 0.5
    assert (red[batch.labels == 1] < 130).mean() > 0.4
    assert (red[batch.labels == 0] < 130).mean() < 0.03


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_small_network_learns_and_survives_its_folder(slides, tmp_path, device):
    model, _ = train_model(slides[:2], slides[2:3], CLASSES, SETTINGS, device=device)
    assert model.config.seen_patients == ("p0", "p1", "p2")
    slide = open_slide(slides[3].bag.slide_path)
    outlines = segment_slide(slide, find_tissue(slide), model).outlines
    said = ClassRegions.from_outlines(outlines, CLASSES, slides[3].truth.area, "")
    assert score(confusion_areas(slides[3].truth, said), CLASSES).mf1_foreground > 0.8
    model.save(tmp_path)
    assert segment_slide(slide, find_tissue(slide), TlsModel.load(tmp_path, device))[0] == outlines


def test_the_screen_outlines_lymphoid_tiles_of_a_slide_that_it_never_saw(data, tmp_path):
    rng = np.random.default_rng(0)
    lymphoid = sorted(data.glob("kather2016/lympho/s06_*"))
    others = [
        f
        for name in ("tumor", "stroma", "mucosa")
        for f in sorted(data.glob(f"kather2016/{name}/s06_*"))
    ]
    mosaic = Image.new("RGB", (2400, 2400))
    for x, y in np.ndindex(16, 16):
        files = lymphoid if 10 <= x < 14 and 4 <= y < 8 else others
        mosaic.paste(Image.open(rng.choice(files)), (x * 150, y * 150))
    write_pyramid(tmp_path / "mosaic.tif", np.asarray(mosaic), 0.495)
    slide = open_slide(tmp_path / "mosaic.tif")
    outlines = segment_slide(slide, find_tissue(slide), Screen()).outlines
    found, patch = (
        shapely.union_all([o.geometry for o in outlines]),
        shapely.box(1500, 600, 2100, 1200),
    )
    assert {outline.label for outline in outlines} == {CANDIDATE}
    assert found.intersection(patch).area / found.union(patch).area > 0.75


class DarkPixels:
    """Outlines whatever is dark, so that the right answer is known exactly."""

    classes, mpp, tile_px, min_area_um2 = ("dark",), 4.0, 64, 100.0

    def probabilities(self, slide, grid, workers):
        for rows, pixels in read_tiles(slide, grid):
            dark = (pixels[..., 0] < 150).astype(np.float32)
            yield from zip(rows.tolist(), np.stack([1 - dark, dark], axis=1), strict=True)


def test_distant_islands_inside_offset_bounds_are_outlined_in_place_in_little_memory(tmp_path):
    colours = (243, 243, 243), (70, 30, 110)
    glass, dark = (imagecodecs.jpeg8_encode(np.full((512, 512, 3), c, np.uint8)) for c in colours)
    tiles = (dark if at in ((3, 2), (90, 95)) else glass for at in np.ndindex(100, 100))
    tifffile.imwrite(
        tmp_path / "a.tif",
        tiles,
        shape=(51200, 51200, 3),
        dtype="uint8",
        tile=(512, 512),
        compression="jpeg",
    )
    slide = open_slide(tmp_path / "a.tif", 0.25)
    slide.bounds_px = (320, 800, 50000, 50000)
    tissue = find_tissue(slide)
    tracemalloc.start()
    outlines = segment_slide(slide, tissue, DarkPixels()).outlines
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = [outline.geometry.bounds for outline in outlines]
    np.testing.assert_allclose(found, np.array([(2, 3, 3, 4), (95, 90, 96, 91)]) * 512, atol=1)
    assert peak < 30e6
