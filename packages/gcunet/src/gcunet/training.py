"""Training a segmentation network. Only validation patients choose its weights."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gcunet.examples import Batch, TileSampler, confusion_pixels
from gcunet.metrics import score
from gcunet.model import TlsConfig, TlsModel
from gcunet.networks.base import UNLABELLED, SegmentationNetwork
from gcunet.networks.registry import network_builder
from gcunet.sampling import LabelledSlide
from gcunet.settings import TlsSettings
from gcunet.starting_weights import prime_context, starting_network
from gcunet.team import Team
from gcunet.training_state import Checkpoint, TrainingState
from wsi_core import InputError, Progress, no_progress
from wsi_core.models import mixed_precision, needing_memory, seeded
from wsi_tiling.encoders import Pace, to_images
from wsi_tiling.encoders.augment import jitter_stain
from wsi_tiling.masks import polygons_of
from wsi_tiling.reading import read_ahead
from wsi_tiling.slide import available_cpus

_CHECKS = 10
_VALIDATION_TILES = 384
_SAVE_EVERY_S = 300


def train_model(
    training: Sequence[LabelledSlide],
    validation: Sequence[LabelledSlide],
    classes: Sequence[str],
    settings: TlsSettings,
    *,
    start_from: TlsModel | None = None,
    state_file: Path | None = None,
    device: str | torch.device = "auto",
    team: Team | None = None,
    workers: int | None = None,
    progress: Progress = no_progress,
    pace: Pace | None = None,
) -> tuple[TlsModel, list[Checkpoint]]:
    """The model at its best checkpoint on `validation`, and every checkpoint's figures.

    With `state_file`, a training that was stopped goes on from its last save, to the same end.
    Each step depends on the seed and its number alone. A `team` shares out each batch.
    """
    team, pace = team or Team(device, is_joined=False), pace or Pace()
    device = team.device
    if settings.batch_size < team.size:
        cause = f"{settings.batch_size} tiles cannot be shared by {team.size} processes"
        raise InputError("batch_size", cause, "Raise it, or start fewer processes.")
    config = _describe(training, validation, classes, settings, start_from)
    sampler = TileSampler(training, settings, config.context_kind)
    held_out = _validation_batches(TileSampler(validation, settings, config.context_kind), settings)

    def prepare(step: int) -> Batch:
        rng = np.random.default_rng([settings.seed, step])
        tiles = sampler.draw(settings.batch_size, rng)[team.rank :: team.size]
        return sampler.batch(tiles, rng.spawn(team.rank)[-1] if team.rank else rng)

    with seeded(settings.seed), needing_memory("batch_size"):
        network = starting_network(config, start_from).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        state = TrainingState(network, make_optimiser(network, settings))
        if state_file and state_file.is_file():
            state.load(state_file)
        elif config.encoder and not start_from:
            prime_context(network, sampler, settings)
        learner = team.averaging(Learner(network, settings))
        checks = {math.ceil(settings.steps * (i + 1) / _CHECKS) for i in range(_CHECKS)}
        steps = range(state.step + 1, settings.steps + 1)
        # On a CPU the network needs the cores, and one reader keeps ahead of it.
        readers = 1 if device.type == "cpu" else workers or available_cpus()
        saved_at = asked_at = time.perf_counter()
        for state.step, batch in zip(
            steps, read_ahead(prepare, steps, readers, 2 * readers), strict=True
        ):
            pace.waiting_seconds += time.perf_counter() - asked_at
            torch.manual_seed((settings.seed * settings.steps + state.step) * team.size + team.rank)
            for group in state.optimiser.param_groups:
                group["lr"] = settings.learning_rate * _rate_share(
                    (state.step - 1) / settings.steps
                )
            loss = team_loss(learner.train(), batch, team)
            state.optimiser.zero_grad()
            loss.backward()
            state.optimiser.step()
            state.summed_loss += loss.detach()
            pace.tiles += len(batch.pixels)
            pace.seconds += time.perf_counter() - asked_at
            if state.step in checks:
                _check(state, _validate(network.eval(), held_out, classes, device))
            if (
                state_file
                and not team.rank
                and (state.step in checks or time.perf_counter() > saved_at + _SAVE_EVERY_S)
            ):
                state.save(state_file)
                saved_at = time.perf_counter()
            progress("Training", state.step, settings.steps)
            asked_at = time.perf_counter()
    network.load_state_dict(state.best)
    return TlsModel(config, network), state.history


def make_optimiser(network: SegmentationNetwork, settings: TlsSettings) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    return torch.optim.AdamW(network.parameters(), rate, weight_decay=decay, fused=True)


def _check(state: TrainingState, mf1: float) -> None:
    mean_loss = float(state.summed_loss) / (
        state.step - (state.history[-1].step if state.history else 0)
    )
    if not math.isfinite(mean_loss):
        raise InputError("training", "the loss diverged", "Lower learning_rate.")
    if all(mf1 >= earlier.validation_mf1 for earlier in state.history):
        state.best = copy.deepcopy(state.network.state_dict())
    state.history.append(Checkpoint(state.step, mean_loss, mf1))
    state.summed_loss.zero_()


def _describe(
    training: Sequence[LabelledSlide],
    validation: Sequence[LabelledSlide],
    classes: Sequence[str],
    settings: TlsSettings,
    parent: TlsModel | None,
) -> TlsConfig:
    for index, name in enumerate(classes):
        if not any(slide.truth.regions[index].area for slide in training):
            cause = "no training slide has an outline of this class on its tissue"
            raise InputError(name, cause, "Check the outlines' scale, or change the split.")
    if not any(region.area for slide in validation for region in slide.truth.regions):
        cause = "none of them has an outline on its tissue, so they cannot choose the weights"
        raise InputError("the validation slides", cause, "Change the split, or --seed.")
    areas_um2 = [
        polygon.area * (slide.bag.grid.slide_mpp or 0) ** 2
        for slide in training
        for region in slide.truth.regions
        for polygon in polygons_of(region)
    ]
    bag, seen = training[0].bag, (*training, *validation)
    uses_features = network_builder(settings.network).context_kind(settings) == "graph"
    return TlsConfig(
        settings=settings,
        classes=tuple(classes),
        encoder=bag.encoder if uses_features else None,
        feature_dim=bag.features.shape[1] * uses_features,
        # Anything far smaller than what the user outlines is noise.
        min_area_um2=float(np.percentile(areas_um2, 10)) / 2,
        seen_patients=(
            *(s.patient for s in seen),
            *(parent.config.seen_patients if parent else ()),
        ),
        seen_slides=(*(s.name for s in seen), *(parent.config.seen_slides if parent else ())),
    )


def _rate_share(elapsed: float) -> float:
    """A short warm-up, then half a cosine."""
    return min(1.0, 0.04 + elapsed * 20) * (1 + math.cos(math.pi * elapsed)) / 2


def _inputs(
    network: SegmentationNetwork, batch: Batch, device: torch.device, jitter: float = 0.0
) -> tuple[Tensor, Tensor | None]:
    """The images and their context. A tile and its surroundings get the same new stain."""
    pictures = [batch.pixels] if batch.surroundings is None else [batch.pixels, batch.surroundings]
    joined = to_images(np.concatenate(pictures, axis=2), device)
    joined = jitter_stain(joined, jitter) if jitter else joined
    images, *context = (
        own.contiguous(memory_format=torch.channels_last) for own in joined.chunk(len(pictures), 3)
    )
    if batch.part is not None and batch.features is not None:
        context = [network.context(batch.part.graph, batch.features.to(device))[batch.part.targets]]
    return images, context[0] if context else None


class Learner(nn.Module):
    """From a batch to its loss, as the one call that data-parallel training needs."""

    def __init__(self, network: SegmentationNetwork, settings: TlsSettings) -> None:
        super().__init__()
        self.network, self.settings = network, settings

    def forward(self, fetch: Callable[[], Batch]) -> Tensor:
        """The batch comes in a function, so that no wrapper moves its graph to a GPU."""
        batch, device = fetch(), next(self.parameters()).device
        images, context = _inputs(self.network, batch, device, self.settings.stain_jitter)
        if batch.part is not None and context is not None:
            context = context * (torch.rand(len(images), 1) >= self.settings.context_dropout).to(
                device
            )
        with mixed_precision(device):
            return self.network.loss(
                images, context, torch.from_numpy(batch.labels).to(device).long()
            )


def team_loss(learner: nn.Module, batch: Batch, team: Team) -> Tensor:
    """Its gradient, averaged over the team, is that of the joined batch."""
    return learner(lambda: batch) * team.weight(int((batch.labels != UNLABELLED).sum()))


def _validation_batches(sampler: TileSampler, settings: TlsSettings) -> list[Batch]:
    tiles = np.unique(sampler.draw(_VALIDATION_TILES, np.random.default_rng(settings.seed)))
    return list(
        map(sampler.batch, np.array_split(tiles, math.ceil(len(tiles) / settings.batch_size)))
    )


@torch.inference_mode()
def _validate(
    network: SegmentationNetwork,
    batches: Sequence[Batch],
    classes: Sequence[str],
    device: torch.device,
) -> float:
    counts = np.zeros((len(classes) + 1,) * 2)
    for batch in batches:
        inputs = _inputs(network, batch, device)
        with mixed_precision(device):
            said = network(*inputs).max(1).indices.cpu().numpy()
        counts += confusion_pixels(batch.labels, said, len(counts))
    return score(counts, classes).mf1 or 0.0
