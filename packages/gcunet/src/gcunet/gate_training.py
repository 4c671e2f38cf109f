"""Fitting the gate to the user's labels, and finding out what it would lose."""

import math
from collections.abc import Sequence

import numpy as np
import shapely
import torch
from scipy import special
from torch.nn import functional

from gcunet.examples import label_map
from gcunet.gate import LEAST_SHARE_KEPT, MPP, Gate, GateTrial, tiles_at
from gcunet.networks.base import UNLABELLED
from gcunet.sampling import LabelledSlide, tile_chances
from gcunet.screen import Screen
from wsi_cohort import Estimate
from wsi_core import InputError, Progress, no_progress
from wsi_core.models import seeded
from wsi_tiling import Outline, Slide
from wsi_tiling.encoders import to_images
from wsi_tiling.encoders.augment import jitter_stain
from wsi_tiling.encoders.tissue_classifier import (
    MARGIN_PX,
    STRIDE_PX,
    TissueClassifier,
    load_tissue_classifier,
)
from wsi_tiling.masks import rasterise

_SAMPLES, _SAMPLE_CELLS = 1000, 4
_STEPS, _BATCH = 150, 12
_CELL_UM = MPP * STRIDE_PX
_MOST_OBJECTS, _MOST_CELLS = 1000, 64
# The threshold lies below nearly all training objects by a margin, in logits, and never above this.
_MARGIN, _HIGHEST = 1.0, 2.0


def fit_gate(
    training: Sequence[LabelledSlide],
    validation: Sequence[LabelledSlide],
    *,
    seed: int,
    device: torch.device,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> tuple[Gate, GateTrial]:
    """The training slides fit it and set its threshold; the validation slides only test it."""
    rng = np.random.default_rng(seed)
    with seeded(seed):
        gate = Gate(_fine_tune(training, rng, device), 0.0)
    share = min(1.0, _MOST_OBJECTS / max(1, sum(len(own.objects) for own in training)))
    peaks = []
    for labelled in training:
        with labelled.open() as slide:
            peaks += [_peak(gate, slide, o) for o in labelled.objects if rng.random() < share]
    lowest = np.quantile(peaks or [0.0], (1 - LEAST_SHARE_KEPT) / 2, method="lower")
    gate.threshold = min(_HIGHEST, float(lowest) - _MARGIN)

    objects = kept = flagged = 0
    for done, labelled in enumerate(validation, 1):
        grid = labelled.bag.grid
        with labelled.open() as slide:
            points = np.concatenate(list(gate.flagged_points(slide, grid, workers)))
            evidence = [o.geometry for o in labelled.objects] * (
                labelled.is_searched or not began_as_ours(labelled.objects, slide)
            )
            near = shapely.STRtree(shapely.points(points)).query(
                np.array(evidence, object), "dwithin", _CELL_UM / slide.mpp
            )
        objects, kept = objects + len(evidence), kept + len(set(near[0]))
        flagged += np.isin(grid.positions @ (1, 1j), tiles_at(grid, points)).sum()
        progress("Trying the gate", done, len(validation))
    tile_share = float(flagged / sum(len(own.bag) for own in validation))
    return gate, GateTrial(
        threshold=gate.threshold, objects=objects, kept=kept, tile_share=tile_share
    )


def share_kept(trial: GateTrial) -> Estimate:
    """With Clopper and Pearson's 95 % interval."""
    kept, lost = trial.kept, trial.objects - trial.kept
    if not trial.objects:
        return Estimate()
    lower = special.betaincinv(kept, lost + 1, 0.025) if kept else 0.0
    upper = special.betaincinv(kept + 1, lost, 0.975) if lost else 1.0
    return Estimate(kept / trial.objects, float(lower), float(upper))


def began_as_ours(objects: Sequence[Outline], slide: Slide) -> bool:
    """Whether any outline still has our confidence, or most of its corners on the screen's lattice.

    Such a slide's labels may lack just the objects that the screen misses.
    """
    step = round(Screen.tile_px * Screen.mpp / slide.mpp) / Screen.map_px

    def is_on_lattice(outline: Outline) -> bool:
        steps = (shapely.get_coordinates(outline.geometry) - slide.bounds_px[:2]) / step
        return (np.abs(steps - steps.round()) * step < 0.1).all(axis=1).mean() > 0.5

    # On a finer lattice than this, whole pixels would land there by chance.
    return any("confidence" in o.measurements or (step >= 3 and is_on_lattice(o)) for o in objects)


def _view(
    slide: Slide, centre: Sequence[float], cells: int
) -> tuple[np.ndarray | None, tuple[int, int, int, int]]:
    """A picture with its margin, or None where it is damaged; and the box of its cells."""
    side = cells * STRIDE_PX + 2 * MARGIN_PX
    span, margin = round(cells * _CELL_UM / slide.mpp), round(MARGIN_PX * MPP / slide.mpp)
    x, y = (round(middle - span / 2) for middle in centre)
    try:
        pixels = slide.read(
            (x - margin, y - margin, span + 2 * margin, span + 2 * margin), (side, side)
        )
    except InputError:
        pixels = None
    return pixels, (x, y, span, span)


def _peak(gate: Gate, slide: Slide, outline: Outline) -> float:
    """The highest score on an object."""
    left, top, right, bottom = outline.geometry.bounds
    cells = min(_MOST_CELLS, math.ceil(max(right - left, bottom - top) * slide.mpp / _CELL_UM))
    pixels, box = _view(slide, ((left + right) / 2, (top + bottom) / 2), cells)
    if pixels is None:
        return math.inf
    scores, inside = (
        gate.scores(pixels[None])[0].numpy(),
        rasterise(outline.geometry, box, (cells, cells)),
    )
    return float((scores[inside] if inside.any() else scores).max())


def _fine_tune(
    slides: Sequence[LabelledSlide], rng: np.random.Generator, device: torch.device
) -> TissueClassifier:
    """From the screen's weights, with objects and background weighed equally."""
    chances = tile_chances(slides, np.concatenate([own.tile_shares() for own in slides], axis=1))
    draws = np.split(
        rng.multinomial(_SAMPLES, chances / chances.sum()),
        np.cumsum([len(own.bag) for own in slides]),
    )
    pictures, maps = [], []
    for labelled, counts in zip(slides, draws, strict=False):
        grid = labelled.bag.grid
        assert grid.coords is not None and grid.span_px
        with labelled.open() as slide:
            for corner in grid.coords.repeat(counts, axis=0):
                pixels, box = _view(slide, corner + rng.random(2) * grid.span_px, _SAMPLE_CELLS)
                if pixels is not None:
                    pictures.append(pixels)
                    maps.append(label_map(labelled, box, _SAMPLE_CELLS))
    examples, labels = np.stack(pictures), torch.from_numpy(np.stack(maps)).to(device)
    known, is_object = labels != UNLABELLED, (labels > 0) & (labels != UNLABELLED)
    balance = (known & ~is_object).sum().clamp(min=1) / is_object.sum().clamp(min=1)

    network, margin = load_tissue_classifier(), MARGIN_PX // STRIDE_PX
    network.head = torch.nn.Conv2d(network.head.in_channels, 1, 1)
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=_STEPS)
    for step in range(_STEPS):
        rows = rng.integers(len(examples), size=_BATCH)
        images = jitter_stain(to_images(examples[rows], device)).rot90(step, (2, 3))
        logits = network(images).rot90(-step, (2, 3))[:, 0, margin:-margin, margin:-margin]
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(
            logits, is_object[rows].float(), known[rows].float(), pos_weight=balance
        ).backward()
        optimiser.step()
        schedule.step()
    return network
