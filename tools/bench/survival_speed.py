"""The speed and memory of CARMIL, on synthetic features of Phikon's size."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from carmil import (
    CARMIL,
    MIL_MODELS,
    BagBatch,
    BagDataset,
    FeatureSource,
    Patient,
    SurvivalConfig,
    SurvivalModel,
    SurvivalSettings,
    collate_bags,
)
from carmil.layout import Layouts
from carmil.training import Learner, fit_together
from dense_carmil import DenseLearner
from timing import peak_gb, race
from wsi_cli import workflows
from wsi_core import TileBag, TileGrid, write_bag
from wsi_core.models import fast_products

DIM = 768


@contextmanager
def _cohort(patients: int, tiles: int) -> Iterator[list[Patient]]:
    rng, side = np.random.default_rng(0), int(np.ceil(tiles**0.5))
    positions = np.argwhere(np.ones((side, side)))[:tiles]
    grid = TileGrid(positions=positions.astype(float), coords=positions * 224, span_px=224)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"synthetic-{index}.h5") for index in range(patients)]
        for path in paths:
            write_bag(path, TileBag(rng.standard_normal((tiles, DIM), np.float32), grid))
        yield [Patient(p.stem, (p,), rng.random(), bool(rng.random() < 0.7)) for p in paths]


def _dataset(patients: list[Patient], tiles: int) -> BagDataset:
    outcomes = [(patient.time, patient.event) for patient in patients]
    return BagDataset([p.bags for p in patients], outcomes, tiles=tiles, sampling="random")


def _batch(
    dataset: BagDataset, indices: np.ndarray, rng: np.random.Generator, device: torch.device
) -> BagBatch:
    batch = collate_bags([dataset.draw(index, rng) for index in indices])
    return batch._replace(features=batch.features.to(device), mask=batch.mask.to(device))


def training_step(device: torch.device) -> None:
    """CARABMIL on 16 patients: forward, both losses, backward and Adam."""

    def compare(tiles: int, rounds: int) -> None:
        with _cohort(16, tiles * 3 // 2) as patients:
            batch = _batch(
                _dataset(patients, tiles), np.arange(16), np.random.default_rng(0), device
            )
        ours = Learner.start(DIM, SurvivalSettings(), device)
        dense = DenseLearner(ours.network)
        graphs = dense.graphs(batch)
        torch.testing.assert_close(ours.step(batch), dense.step(batch, graphs))
        for a, b in zip(ours.network.parameters(), dense.network.parameters(), strict=True):
            assert a.grad is not None and b.grad is not None
            assert (a.grad - b.grad).norm() <= 1e-3 * b.grad.norm() + 1e-6
        with fast_products(device):
            ready = {"ours": lambda: ours.step(batch), "dense": lambda: dense.step(batch, graphs)}
            race(f"Training step, {tiles:,} tiles, graphs ready", ready, rounds)
            graphs.clear()
            whole = {
                "ours": lambda: ours.step(
                    batch._replace(layouts=Layouts(map(replace, batch.layouts)))
                ),
                "dense": lambda: dense.step(batch),
            }
            race(f"Training step, {tiles:,} tiles, with a new draw's graphs", whole, rounds)

    compare(1000, 3)
    compare(4000, 1 if device.type == "cpu" else 3)


_ONE_STEP = """
import sys, torch
from carmil import CARMIL
tiles = int(sys.argv[1])
output = CARMIL(768)([torch.randn(tiles, 768)], [torch.rand(tiles, 2)])
(output.risk + output.penalty).backward()
"""


def step_memory(_: torch.device) -> None:
    for tiles in (1000, 4000, 16_000):
        print(
            f"One bag of {tiles:,} tiles, forward and backward: "
            f"{peak_gb('-c', _ONE_STEP, tiles):.2f} GB"
        )


def grid(device: torch.device) -> None:
    """One inner fold of the paper's grid. On a CPU: 16 patients, 1 repeat, 4 or 6 epochs."""
    count, repeats, epochs = (16, 1, (4, 6)) if device.type == "cpu" else (276, 3, (2, 3))
    settings = SurvivalSettings(protocol="paper", grid={"epochs": epochs})  # type: ignore[arg-type]
    wanted = [
        settings.model_copy(update=changes | {"seed": seed})
        for changes in settings.candidates()
        for seed in range(repeats)
    ]
    with _cohort(count, 2000) as patients:
        dataset, fitted = _dataset(patients, 1000), {}

        def ours() -> None:
            fitted["ours"] = fit_together(patients, wanted, device=device)[0]

        def separately() -> None:
            for own in reversed(wanted):
                learner, rng = (
                    DenseLearner(Learner.start(DIM, own, device).network),
                    np.random.default_rng(0),
                )
                for _ in range(own.epochs):
                    for indices in np.array_split(rng.permutation(count), count // 16):
                        learner.step(_batch(dataset, indices, rng, device))
                fitted["dense"] = learner.network

        fit_together(
            patients[:2], wanted[:1], device=device
        )  # torch loads some parts on first use.
        with fast_products(device):
            best = race(
                f"The grid, {count} patients", {"ours": ours, "separate dense fits": separately}, 1
            )
        batch = _batch(dataset, np.arange(4), np.random.default_rng(1), device)
    risks = [
        net.eval()(batch.features, batch.layouts, batch.mask).risk for net in fitted.values() if net
    ]
    torch.testing.assert_close(*(risk - risk.mean() for risk in risks), atol=1e-3, rtol=0.01)
    whole = best["ours"] * 25 * (276 / count) * (3 / repeats) * (30 / max(epochs))
    print(f"  Extrapolated to the whole protocol's training at 431 patients: {whole / 60:,.0f} min")


def awareness(_: torch.device) -> None:
    """The whole `context-awareness` workflow, with its heatmaps and report."""
    for slides, size, tiles, probes in (
        (10, 5000, 1000, None),
        (2, 5000, 5000, None),
        (1, 20_000, 20_000, 32),
    ):
        with _cohort(slides, size) as patients, tempfile.TemporaryDirectory() as out:
            bags = [patient.bags[0] for patient in patients]
            title = (
                f"context-awareness, {slides} slides, {tiles:,} of {size:,} tiles, probes {probes}"
            )
            work = partial(workflows.context_awareness, bags, out, tiles=tiles, probes=probes)
            race(title, {"whole": work}, 1, gain=False)


def memory(_: torch.device) -> None:
    """`predict-survival` on a 100,000-tile slide. One untrained network stands for each model."""
    with _cohort(1, 100_000) as (patient,), tempfile.TemporaryDirectory() as folder:
        for name in MIL_MODELS:
            settings = SurvivalSettings(mil=name)
            config = SurvivalConfig(
                settings=settings,
                features=FeatureSource(dim=DIM),
                member_means=(0,),
                member_sds=(1,),
                risk_mean=0,
                risk_sd=1,
                risk_median=0,
                seen_patients=(),
            )
            model, start = Path(folder, name), time.perf_counter()
            SurvivalModel(config, [network := CARMIL(DIM, settings)]).save(model)
            command = "predict-survival", patient.bags[0], "--model", model, "-o", model / "out"
            peak = peak_gb("-m", "wsi_cli", *command, "--device", "cpu", "--processes", 0)
            each = sum(p.nbytes for p in network.parameters()) / 1e9
            print(
                f"{name}: {peak:.2f} GB, {time.perf_counter() - start:.0f} s; a network is "
                f"{each:.3f} GB",
                flush=True,
            )
