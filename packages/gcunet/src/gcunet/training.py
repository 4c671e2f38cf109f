"""Training a segmentation network. Only validation patients choose its weights."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gcunet.examples import UNLABELLED, Batch, LabelledSlide, TileSampler
from gcunet.metrics import score
from gcunet.model import TlsConfig, TlsModel
from gcunet.networks.base import SegmentationNetwork
from gcunet.settings import TlsSettings
from wsi_core import InputError, Progress, no_progress
from wsi_core.models import choose_device, mixed_precision, seeded
from wsi_tiling.encoders import to_images
from wsi_tiling.encoders.augment import jitter_stain
from wsi_tiling.masks import polygons_of

_CHECKS = 10
_VALIDATION_TILES = 384


@dataclass(frozen=True)
class Checkpoint:
    step: int
    loss: float
    """The mean training loss since the last checkpoint."""
    validation_mf1: float


def train_model(
    training: Sequence[LabelledSlide],
    validation: Sequence[LabelledSlide],
    classes: Sequence[str],
    settings: TlsSettings,
    *,
    device: str | torch.device = "auto",
    progress: Progress = no_progress,
) -> tuple[TlsModel, list[Checkpoint]]:
    """The model at its best checkpoint on `validation`, and every checkpoint's figures."""
    device = choose_device(device)
    config = _describe(training, validation, classes, settings)
    rng = np.random.default_rng(settings.seed)
    with seeded(settings.seed):
        network = _initial_network(config).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        sampler = TileSampler(training, settings, network.hops)
        checker = TileSampler(validation, settings, network.hops)
        tiles = np.unique(checker.draw(_VALIDATION_TILES, rng))
        parts = np.array_split(tiles, math.ceil(len(tiles) / settings.batch_size))
        held_out = [checker.batch(part) for part in parts]

        optimiser = torch.optim.AdamW(
            network.parameters(),
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: _rate_share(step / settings.steps)
        )
        checks = {math.ceil(settings.steps * (i + 1) / _CHECKS) for i in range(_CHECKS)}
        history: list[Checkpoint] = []
        losses, best = [], network.state_dict()
        for step in range(1, settings.steps + 1):
            batch = sampler.batch(sampler.draw(settings.batch_size, rng), rng)
            loss = _loss(network.train(), batch, settings, device)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            losses.append(loss.detach())
            if step in checks:
                mean_loss, losses = float(torch.stack(losses).mean()), []
                if not math.isfinite(mean_loss):
                    raise InputError("training", "the loss diverged", "Lower learning_rate.")
                mf1 = _validate(network.eval(), held_out, classes, device)
                if all(mf1 >= earlier.validation_mf1 for earlier in history):
                    best = copy.deepcopy(network.state_dict())
                history.append(Checkpoint(step, mean_loss, mf1))
            progress("Training", step, settings.steps)
    network.load_state_dict(best)
    return TlsModel(config, network), history


def _describe(
    training: Sequence[LabelledSlide],
    validation: Sequence[LabelledSlide],
    classes: Sequence[str],
    settings: TlsSettings,
) -> TlsConfig:
    for index, name in enumerate(classes):
        if not any(slide.truth.regions[index].area for slide in training):
            cause = "no training slide has an outline of this class on its tissue"
            raise InputError(name, cause, "Check the outlines' scale, or change the split.")
    areas_um2 = [
        polygon.area * (slide.bag.grid.slide_mpp or 0) ** 2
        for slide in training
        for region in slide.truth.regions
        for polygon in polygons_of(region)
    ]
    bag, seen = training[0].bag, (*training, *validation)
    assert bag.encoder is not None
    return TlsConfig(
        settings=settings,
        classes=tuple(classes),
        encoder=bag.encoder,
        feature_dim=bag.features.shape[1],
        # Anything far smaller than what the user outlines is noise.
        min_area_um2=float(np.percentile(areas_um2, 10)) / 2,
        seen_patients=tuple(sorted({slide.patient for slide in seen})),
        seen_slides=tuple(sorted(slide.name for slide in seen)),
    )


def _initial_network(config: TlsConfig) -> SegmentationNetwork:
    network = config.build()
    if name := config.settings.pretrained_detail:
        try:
            network.load_pretrained(name)
        except Exception as error:  # The hub's clients share no base class for their failures.
            cause = f"these weights could not be loaded ({str(error).partition(chr(10))[0]})"
            remedy = 'Check the connection, or set pretrained_detail = "" to start from nothing.'
            raise InputError(name, cause, remedy) from error
    return network


def _rate_share(elapsed: float) -> float:
    """A short warm-up, then half a cosine."""
    return min(1.0, 0.04 + elapsed * 20) * (1 + math.cos(math.pi * elapsed)) / 2


def _context(network: SegmentationNetwork, batch: Batch, device: torch.device) -> Tensor:
    return network.context(batch.graph, batch.features.to(device))[batch.targets]


def _loss(
    network: SegmentationNetwork, batch: Batch, settings: TlsSettings, device: torch.device
) -> Tensor:
    images = jitter_stain(to_images(batch.pixels, device), settings.stain_jitter)
    labels = torch.from_numpy(batch.labels).to(device).long()
    shown = (torch.rand(len(images), 1) >= settings.context_dropout).to(device)
    context = _context(network, batch, device) * shown
    with mixed_precision(device):
        logits = network(images.contiguous(memory_format=torch.channels_last), context)
    total = functional.cross_entropy(
        logits.float(), labels, ignore_index=UNLABELLED, reduction="sum"
    )
    return total / (labels != UNLABELLED).sum().clamp(min=1)


@torch.inference_mode()
def _validate(
    network: SegmentationNetwork,
    batches: Sequence[Batch],
    classes: Sequence[str],
    device: torch.device,
) -> float:
    size = len(classes) + 1
    counts = np.zeros(size * size)
    for batch in batches:
        context = _context(network, batch, device)
        with mixed_precision(device):
            said = network(to_images(batch.pixels, device), context).argmax(1).cpu().numpy()
        known = batch.labels != UNLABELLED
        counts += np.bincount(
            batch.labels[known].astype(int) * size + said[known], minlength=size**2
        )
    return score(counts.reshape(size, size), classes).mf1 or 0.0
