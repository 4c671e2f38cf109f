import tracemalloc
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import shapely
import tifffile
import torch
from PIL import Image
from scipy.stats import binomtest

from gcunet import (
    CANDIDATE,
    ClassRegions,
    GCUNet,
    LabelledSlide,
    ObjectRules,
    Screen,
    TlsModel,
    confusion_areas,
    preset_settings,
    score,
    segment_slide,
    train_model,
)
from gcunet.evaluation import confusions_by_patient
from gcunet.examples import TileSampler
from gcunet.gate import GateTrial
from gcunet.gate_training import began_as_ours, fit_gate, share_kept
from gcunet.sampling import tile_chances
from wsi_cohort import hashed_name
from wsi_core import InputError, TileBag, TileGrid
from wsi_graphs import grid_graph
from wsi_tiling import Outline, find_tissue, open_slide, plan_tiles, read_tiles
from wsi_tiling.encoders import embed_tiles, load_encoder
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide

CLASSES = ["PET-TLS"]
SETTINGS = preset_settings(
    "small", mpp=4, tile_px=48, margin_px=8, steps=80, context_warm_up=20, batch_size=8
)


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
        labelled.append(LabelledSlide(str(seed), f"p{seed}", bag, truth, made.outlines))
    return labelled


def test_labels_stay_on_their_pixels_through_every_distortion(slides):
    sampler, rng = TileSampler(slides, SETTINGS), np.random.default_rng(0)
    batch = sampler.batch(sampler.draw(60, rng), rng)
    red = batch.pixels[..., 0]
    assert 0.15 < (batch.labels == 1).mean() < 0.5
    assert (red[batch.labels == 1] < 130).mean() > 0.4
    assert (red[batch.labels == 0] < 130).mean() < 0.03


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def model(request, slides):
    return train_model(slides[:2], slides[2:3], CLASSES, SETTINGS, device=request.param)[0]


def test_the_gate_spares_most_tiles_and_changes_no_outline(model, slides, tmp_path):
    gate, trial = fit_gate(slides[:2], slides[2:], seed=0, device=model.device)
    assert (trial.kept, trial.objects, trial.is_passed) == (4, 4, False)
    assert not model.with_gate(gate, trial).uses_gate
    model.with_gate(gate, replace(trial, kept=100, objects=101)).save(tmp_path)
    made = synthetic_slide(9, tls=CLASSES, side_um=3600, mpp=2)
    write_pyramid(tmp_path / "a.tif", made.pixels, made.mpp)
    tissue = find_tissue(slide := open_slide(tmp_path / "a.tif"))
    gated, plain = (TlsModel.load(tmp_path, model.device, gate=own) for own in (True, False))
    few, every = (segment_slide(slide, tissue, own) for own in (gated, plain))
    assert few.outlines == every.outlines != []
    assert few.kept_tiles < 0.1 * few.tiles < few.embedded_tiles < 0.5 * every.embedded_tiles
    assert (few.analysed, every.kept_tiles) == (tissue, few.tiles)

    # One flagged tile is enough for the whole of an object.
    centre = np.array(made.outlines[0].geometry.centroid.coords)
    gated.gate.flagged_points = lambda *_: [centre]
    assert segment_slide(slide, tissue, gated).outlines == every.outlines


def test_the_screens_own_outlines_are_no_evidence_for_the_gate(slides):
    slide = slides[0].open()
    traced = Outline("PET-TLS", shapely.set_precision(slides[0].objects[0].geometry, 4))
    measured = replace(slides[0].objects[0], measurements={"confidence": 0.9})
    assert [began_as_ours(own, slide) for own in (slides[0].objects, [traced], [measured])] == [
        False,
        True,
        True,
    ]
    share = share_kept(GateTrial(threshold=0, objects=120, kept=119, tile_share=0))
    assert (share.lower, share.upper) == pytest.approx(binomtest(119, 120).proportion_ci())


@pytest.mark.parametrize(
    ("name", "mpp", "share"),
    [
        ("slides/CMU-1-Small-Region.svs", None, 1),
        ("slides/CropBreastSlide.tiff", 0.5, 1),
        ("pen/tcga-green-pen.png", 2, 1),
        # The ink is on the left. On the right is tissue that is crowded with small cells.
        ("pen/tcga-red-pen.png", 2, 0.4),
    ],
)
def test_the_screen_passes_over_epidermis_lobules_and_ink(data, name, mpp, share):
    slide = open_slide(data / name, mpp)
    tissue = find_tissue(slide, mask=shapely.box(0, 0, *slide.size_px))
    outlines = segment_slide(slide, tissue, Screen()).outlines
    assert all(outline.geometry.bounds[0] > share * slide.size_px[0] for outline in outlines)


def test_the_small_network_learns_and_survives_its_folder(model, slides, tmp_path):
    assert set(model.config.seen_patients) == set(map(hashed_name, ("p0", "p1", "p2")))
    slide = open_slide(slides[3].bag.slide_path)
    outlines = segment_slide(slide, find_tissue(slide), model).outlines
    said = ClassRegions.from_outlines(outlines, CLASSES, slides[3].truth.area, "")
    assert score(confusion_areas(slides[3].truth, said), CLASSES).mf1_foreground > 0.8
    pixels, areas, _ = confusions_by_patient(model, slides[3:]).values()
    assert areas[0] == pytest.approx(confusion_areas(slides[3].truth, said) / 1e6, abs=1e-4)
    assert pixels[0] == pytest.approx(areas[0], abs=0.005)
    model.save(tmp_path)
    assert (
        segment_slide(slide, find_tissue(slide), TlsModel.load(tmp_path, model.device))[0]
        == outlines
    )


def test_a_batchs_subgraph_gives_the_whole_slides_context(slides):
    network = GCUNet(2, 160, SETTINGS)
    whole = torch.cat(
        [
            network.context(grid_graph(s.bag.grid.positions), torch.from_numpy(s.bag.features))
            for s in slides
        ]
    )
    sampler = TileSampler(slides, SETTINGS)
    batch = sampler.batch(tiles := sampler.draw(9, np.random.default_rng(0)))
    torch.testing.assert_close(
        network.context(batch.part.graph, batch.features)[batch.part.targets], whole[tiles]
    )


def test_rare_objects_and_hard_negatives_come_up_and_unsearched_tiles_never():
    positions = np.argwhere(np.ones((100, 100)))[:, ::-1]
    features = np.random.default_rng(0).normal(size=(10_000, 4)).astype(np.float32)
    features[:10, 0] += 9
    features[500:505, 0] += 7
    bag = TileBag(features, TileGrid(positions=positions * 1.0, coords=positions, span_px=1))
    truth = ClassRegions(shapely.box(0, 0, 100, 90), (shapely.box(0, 0, 10, 1),))
    slide = LabelledSlide("a", "a", bag, truth, negatives=shapely.box(0, 20, 5, 21))
    chances = tile_chances([slide], slide.tile_shares())
    assert (chances.sum(), chances[:10].sum(), chances[9000:].sum()) == pytest.approx(
        (1, 0.5, 0), abs=0.001
    )
    assert min(chances[500:505].min(), chances[2000:2005].min()) > 100 * np.median(chances)


def test_a_stopped_training_goes_on_to_the_same_weights(slides, tmp_path):
    arguments, steps = (
        (slides[:1], slides[1:2], CLASSES, SETTINGS.model_copy(update={"steps": 4})),
        [],
    )
    whole, history = train_model(*arguments, device="cpu")

    def stop(task, done, total):
        steps.append(done)
        if steps == [1, 2]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model(*arguments, device="cpu", state_file=tmp_path / "state", progress=stop)
    resumed, again = train_model(
        *arguments, device="cpu", state_file=tmp_path / "state", progress=stop
    )
    assert (steps, again) == ([1, 2, 3, 4], history)
    torch.testing.assert_close(
        resumed.network.state_dict(), whole.network.state_dict(), atol=0, rtol=0
    )


def test_a_released_model_outlines_as_it_did_and_can_be_fine_tuned(slides):
    old = TlsModel.load(Path(__file__).parent / "stored/model-format-1", "cpu")
    slide = slides[3].open()
    outlines = segment_slide(slide, find_tissue(slide), old).outlines
    assert [o.geometry.area for o in outlines] == pytest.approx([47040, 49632], rel=0.01)
    assert [o.measurements["confidence"] for o in outlines] == pytest.approx(
        [0.9286, 0.902], abs=0.002
    )

    # The first class is new, and the old one moves to the second place.
    both = [
        replace(
            s, truth=ClassRegions(s.truth.area, (shapely.box(500, 500, 501, 501), *s.truth.regions))
        )
        for s in slides
    ]
    settings = old.config.settings.model_copy(update={"steps": 1, "learning_rate": 1e-9})
    tuned, _ = train_model(
        both[:1], both[1:2], ["x", *CLASSES], settings, start_from=old, device="cpu"
    )
    torch.testing.assert_close(
        tuned.network.decoder.head.weight[[0, 2]], old.network.decoder.head.weight
    )
    assert set(map(hashed_name, ("synthetic-2", "p0"))) < set(tuned.config.seen_patients)
    with pytest.raises(InputError, match="another network"):
        train_model(slides[:1], slides[1:2], CLASSES, SETTINGS, start_from=old, device="cpu")


def test_the_screen_outlines_a_patch_of_lymphoid_tiles(data, tmp_path):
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

    classes, mpp, tile_px, rules = ("dark",), 4.0, 64, ObjectRules(min_area_um2=100)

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
