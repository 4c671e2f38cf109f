"""Training GCUNet, beside a plain loop: OpenSlide for each tile, graph layers on whole slides."""

import tempfile
import time
from pathlib import Path

import numpy as np
import openslide
import torch

from gcunet import GCUNet, LabelledSlide, LabelScheme, preset_settings, train_model
from gcunet.examples import TileSampler
from gcunet.training import make_optimiser
from tls_slides import write_slide
from wsi_core import EncoderIdentity, TileBag
from wsi_core.models import mixed_precision
from wsi_graphs import grid_graph
from wsi_tiling import find_tissue, open_slide, plan_tiles, read_annotations
from wsi_tiling.encoders import Pace, to_images
from wsi_tiling.encoders.augment import jitter_stain
from wsi_tiling.readers.base import Box, Pixels

_SLIDES, _STEPS, _CLASSES = 24, 40, ("PET-TLS",)


class _ThroughOpenSlide:
    def __init__(self, slide: LabelledSlide) -> None:
        self._slide = openslide.OpenSlide(slide.bag.slide_path or "")

    def read(self, box: Box, size: tuple[int, int]) -> Pixels:
        level = self._slide.get_best_level_for_downsample(box[2] / size[0])
        side = round(box[2] / self._slide.level_downsamples[level])
        return np.asarray(
            self._slide.read_region(box[:2], level, (side, side)).convert("RGB").resize(size)
        )


def training(device: torch.device) -> None:
    """Both sides draw and distort the same tiles, and have their context features at hand."""
    preset, dim = ("small", 160) if device.type == "cpu" else ("paper", 1024)
    settings = preset_settings(preset, steps=_STEPS, pretrained_detail="", context_warm_up=0)
    with tempfile.TemporaryDirectory() as root:
        path = write_slide(Path(root), "a", (14, 14), 20)
        tissue = find_tissue(slide := open_slide(path))
        grid = plan_tiles(slide, tissue, settings.mpp, settings.tile_px, min_tissue=0)
        outlines = read_annotations(Path(root, "outlines", f"{path.stem}.geojson"))
        truth = LabelScheme(_CLASSES).apply(outlines, tissue.geometry, path).regions
        # The values of the features change no cost.
        features = np.random.default_rng(0).random((len(grid), dim), np.float32)
        bag = TileBag(features, grid, EncoderIdentity("synthetic"), slide_path=str(path))
        slides = [LabelledSlide(str(n), str(n), bag, truth) for n in range(_SLIDES)]
        train_model(slides, slides[:1], _CLASSES, settings, device=device, pace=(pace := Pace()))

        sampler, rng = TileSampler(slides, settings, None), np.random.default_rng(0)
        sampler._open = {own: _ThroughOpenSlide(own) for own in slides}.__getitem__  # type: ignore[assignment]
        network = GCUNet(2, dim, settings).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser, graph = make_optimiser(network, settings), grid_graph(grid.positions)
        seconds = []
        for _ in range(_STEPS // 4):
            start = time.perf_counter()
            batch = sampler.batch(tiles := sampler.draw(settings.batch_size, rng), rng)
            placed = sampler.locate(tiles)
            whole = {
                own: network.context(graph, torch.from_numpy(features).to(device))
                for own in {own for own, _ in placed}
            }
            images = jitter_stain(to_images(batch.pixels, device)).contiguous(
                memory_format=torch.channels_last
            )
            labels = torch.from_numpy(batch.labels).to(device).long()
            with mixed_precision(device):
                loss = network.loss(
                    images, torch.stack([whole[own][row] for own, row in placed]), labels
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()
            seconds.append(time.perf_counter() - start)
    ours, plain = pace.tiles / pace.seconds, settings.batch_size / np.mean(seconds[2:])
    print(
        f"Training `{preset}` on {_SLIDES} slides of {tissue.area_mm2:.0f} mm²: ours {ours:.1f} "
        f"tiles/s, waiting {pace.waiting_seconds / pace.seconds:.1%} of the time; plain "
        f"{plain:.1f}; {ours / plain:.2f}x"
    )
