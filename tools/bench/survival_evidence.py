"""What CARMIL can and cannot learn, on synthetic cohorts whose hazard is known."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from carmil import Patient, Study, SurvivalSettings, compare_models, paper_tables, paper_variants
from carmil.ensembles import train_ensembles
from carmil.prediction import predict
from carmil.synthetic import arranged_tiles
from real_data import real_data
from wsi_cohort import RunFolder, c_index, make_folds
from wsi_cohort.synthetic import synthetic_outcomes
from wsi_core import TileBag, TileGrid, write_bag
from wsi_tiling.encoders import to_images
from wsi_tiling.encoders.histo_tiny import load_histo_tiny

PATIENTS, FOLDS = 240, 3
EFFECT = 5.0
"""The log hazard ratio between the ends of the range of whatever carries the signal."""
MakeBag = Callable[[float, np.random.Generator], TileBag]


@contextmanager
def _study(
    make_bag: MakeBag,
    seed: int,
    device: torch.device,
    *,
    sites: int = 0,
    by: Any = "auto",
) -> Iterator[tuple[Study, RunFolder]]:
    """A level from 0 to 1 sets each patient's hazard. A site's patients share one."""
    rng = np.random.default_rng(seed)
    site = np.arange(PATIENTS) % (sites or PATIENTS)
    levels = rng.random(PATIENTS)[site]
    outcomes = synthetic_outcomes(EFFECT * (levels - 0.5), seed + 1)
    made = make_folds(outcomes["event"], site if sites else None, FOLDS, seed, by)
    best = c_index(outcomes["time"], outcomes["event"], levels, made.outer)
    print(f"  seed {seed}: the true hazard scores {best:.3f}", flush=True)
    with tempfile.TemporaryDirectory() as root, RunFolder(Path(root, "out"), "bench", {}) as folder:
        patients = []
        for index, (level, (time, event)) in enumerate(
            zip(levels, outcomes.to_numpy(), strict=True)
        ):
            write_bag(path := Path(root, f"{index}.h5"), make_bag(level, rng))
            patients.append(Patient(f"{index:03}", (path,), time, bool(event)))
        yield Study(patients, made.outer, made.inner, str(device)), folder


def _two_types(kinds: np.ndarray, positions: np.ndarray, rng: np.random.Generator) -> TileBag:
    types = np.random.default_rng(0).standard_normal((2, 32), np.float32)
    noise = rng.standard_normal((len(kinds), 32), np.float32)
    return TileBag(types[kinds] + noise / 2, TileGrid(positions=positions))


def _c_index(study: Study, folder: RunFolder, **settings: Any) -> float:
    """Of one model alone, with no ablation."""
    own, patients = SurvivalSettings(**settings), study.patients
    networks = [ensemble.load_all(study, own) for ensemble in train_ensembles(study, own, folder)]
    risks = [
        predict(networks[fold - 1], study.bags(p))[0]
        for p, fold in zip(patients, study.outer, strict=True)
    ]
    return (
        c_index([p.time for p in patients], [p.event for p in patients], risks, study.outer)
        or np.nan
    )


def _print_means(figures: dict[str, list[float]]) -> None:
    for name, values in figures.items():
        each = ", ".join(f"{value:.3f}" for value in values)
        print(f"  {name}: {statistics.fmean(values):.3f} ({each})", flush=True)


def _ablations(make_bag: MakeBag, seeds: Sequence[int], device: torch.device) -> None:
    figures = defaultdict(list)
    for seed in seeds:
        with _study(make_bag, seed, device) as (study, folder):
            variants = paper_variants(SurvivalSettings(seed=seed), ["abmil"])
            tables = paper_tables(compare_models(study, variants, folder))
        for row in tables.with_and_without:
            figures[f"C-index of {row['model']}"].append(row["c_index"].value)
        figures["C-index with shuffled graphs"].append(tables.shuffled[0]["shuffled"].value)
        for row in tables.awareness:
            figures[f"DeltaCon of {row['model']}"].append(row["deltacon"].value)
        print(
            f"  the CAR loss adds {tables.with_and_without[-1]['gain_over_beta_0']} to the C-index"
        )
    _print_means(figures)


def arrangement(device: torch.device) -> None:
    print("Synthetic: two tile types in equal shares, 256 tiles; their clumping sets the hazard")
    _ablations(
        lambda level, rng: _two_types(*arranged_tiles(256, level, rng), rng), range(3), device
    )


def real_tiles(device: torch.device) -> None:
    print("Synthetic arrangements of real tumour and lymphoid tiles, as histo-tiny's features")
    pools, network = [], load_histo_tiny()
    for name in ("tumor", "lympho"):
        files = sorted((real_data() / "kather2016" / name).glob("*.jpg"))
        pixels = np.stack([np.asarray(Image.open(file).resize((37, 37))) for file in files])
        with torch.inference_mode():
            pools.append(network(to_images(pixels, torch.device("cpu"))).numpy())

    def make_bag(level: float, rng: np.random.Generator) -> TileBag:
        kinds, positions = arranged_tiles(256, level, rng)
        drawn = np.stack([rng.choice(pool, len(kinds)) for pool in pools])
        return TileBag(drawn[kinds, np.arange(len(kinds))], TileGrid(positions=positions))

    _ablations(make_bag, [0], device)


def sampling(device: torch.device) -> None:
    """Ten epochs, on slides of 2,000 to 50,000 tiles."""

    def size(rng: np.random.Generator) -> int:
        return round(2000 * 25 ** rng.random())

    def clumped(level: float, rng: np.random.Generator) -> TileBag:
        return _two_types(*arranged_tiles(size(rng), level, rng), rng)

    def regional(level: float, rng: np.random.Generator) -> TileBag:
        # The worst case for blocks: one type fills one side of the slide.
        _, positions = arranged_tiles(size(rng), 0, rng)
        return _two_types((positions[:, 0] < level * positions[:, 0].max()) * 1, positions, rng)

    for title, make_bag, plain in (
        ("clumping", clumped, True),
        ("one type's share", regional, False),
    ):
        print(f"Synthetic large slides, where {title} sets the hazard")
        with _study(make_bag, 0, device) as (study, folder):
            cases = [{"car": False}] * plain + [{"sampling": "random"}, {"sampling": "blocks"}]
            for case in cases:
                print(f"  {case}: {_c_index(study, folder, epochs=10, **case):.3f}", flush=True)


def no_signal(device: torch.device) -> None:
    positions = np.argwhere(np.ones((8, 8))).astype(float)

    def noise(_: float, rng: np.random.Generator) -> TileBag:
        return TileBag(rng.standard_normal((64, 32), np.float32), TileGrid(positions=positions))

    def stain(level: float, rng: np.random.Generator) -> TileBag:
        """The level only names the site: its features say nothing of another site's hazard."""
        bag, own = noise(level, rng), np.random.default_rng(int(level * 2**32))
        return replace(bag, features=bag.features + own.standard_normal(32, np.float32))

    figures = defaultdict(list)
    cases: dict[str, tuple[MakeBag, dict[str, Any]]] = {
        "pure noise": (noise, {}),
        "site only, sites kept whole": (stain, {"sites": 30, "by": "site"}),
        "site only, ordinary folds": (stain, {"sites": 30, "by": "patient"}),
    }
    for name, (make_bag, options) in cases.items():
        print(f"Synthetic: {name}")
        for seed in range(3):
            with _study(make_bag, seed, device, **options) as (study, folder):
                figures[name].append(_c_index(study, folder, seed=seed))
    _print_means(figures)
