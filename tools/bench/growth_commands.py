"""Every command: how long it takes to start, and how its work grows."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import growth_inputs as inputs
from timing import Works, grow, race
from tls_slides import write_slide
from wsi_cli import workflows
from wsi_tiling import Outline, write_annotations
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide

_BRIEF_SURVIVAL: dict[str, Any] = {"epochs": 2, "folds": 2}
_BRIEF_TLS: dict[str, Any] = {"steps": 5, "context_warm_up": 5}


def _on_slides(folder: Path, slides: Path) -> Works:
    yield "info", partial(workflows.info, slides)
    yield "tile", partial(workflows.tile, slides, folder / "tile")
    yield "embed", partial(workflows.embed, slides, folder / "embed", encoder="histo-tiny")
    yield "segment-tls", partial(workflows.segment_tls, slides, folder / "screen")
    truth = folder / "outlines"
    yield (
        "evaluate-tls",
        partial(workflows.evaluate_tls, folder / "screen", folder / "scores", annotations=truth),
    )


def _by_area(folder: Path, mm2: int) -> Works:
    return _on_slides(folder, write_slide(folder, "growth", (10, mm2 // 10), mm2 // 10, stock=7))


def _by_slides(folder: Path, count: int) -> Works:
    yield from _on_slides(folder, slides := inputs.write_tiny_slides(folder, count))
    given: dict[str, Any] = {"annotations": folder / "outlines"} | _BRIEF_TLS
    yield "train-tls", partial(workflows.train_tls, slides, folder / "model", **given)
    yield (
        "compare-tls",
        partial(workflows.compare_tls, slides, folder / "c", networks=["unet"], **given),
    )


def _on_features(folder: Path, patients: int, tiles: int, dim: int) -> Works:
    bags, model = inputs.write_bags(folder, patients, tiles, dim), folder / "model"
    clinical = inputs.write_clinical(folder, patients)
    given: dict[str, Any] = {"clinical": clinical} | _BRIEF_SURVIVAL
    yield "cohort", partial(workflows.cohort, clinical, slides=bags)
    yield "train-survival", partial(workflows.train_survival, bags, model, **given)
    yield "predict-survival", partial(workflows.predict_survival, bags, folder / "p", model=model)
    yield (
        "compare-survival",
        partial(workflows.compare_survival, bags, folder / "c", mil="abmil", **given),
    )
    yield "context-awareness", partial(workflows.context_awareness, bags, folder / "a")


def _by_rows(folder: Path, count: int) -> Works:
    table = inputs.write_clinical(folder, count)
    yield (
        "survival-stats",
        partial(
            workflows.survival_stats, table, folder / "s", score="score", adjust=["age", "stage"]
        ),
    )


def _of_outlines(folder: Path, count: int, vertices: int) -> Works:
    """Three slides, whose own outlines go into the tables, are scored, and are trained on."""
    slide = synthetic_slide(0, side_um=8000, mpp=4, tls=())
    side, slides = len(slide.pixels), folder / "slides"
    tumour = Outline("Tumor", inputs.blob((side / 2,) * 2, side / 4, count * vertices // 5))
    for name in inputs.names(3):
        write_pyramid(slides / f"{name}.tif", slide.pixels, slide.mpp)
        write_annotations(folder / "tumour" / f"{name}.geojson", [tumour])
        for kind, shift in (("true", 0), ("said", 0.1)):
            write_annotations(
                folder / kind / f"{name}.geojson", inputs.outlines(count, vertices, side, shift)
            )
    true = folder / "true"
    yield (
        "segment-tls",
        partial(
            workflows.segment_tls,
            slides,
            folder / "s",
            outlines=true,
            tumour=folder / "tumour",
            write_masks=True,
        ),
    )
    yield (
        "evaluate-tls",
        partial(
            workflows.evaluate_tls, folder / "said", folder / "e", annotations=true, slides=slides
        ),
    )
    yield (
        "train-tls",
        partial(workflows.train_tls, slides, folder / "m", annotations=true, **_BRIEF_TLS),
    )


AXES: dict[str, tuple[tuple[int, ...], Callable[[Path, int], Works]]] = {
    "mm²": ((10, 100, 1000), _by_area),
    "tiny slides": ((10, 100, 1000), _by_slides),
    "patients": ((30, 300, 3000), lambda folder, count: _on_features(folder, count, 50, 32)),
    "tiles a patient": (
        (1600, 16_000, 160_000),
        lambda folder, tiles: _on_features(folder, 8, tiles, 128),
    ),
    "rows": ((100, 1000, 10_000), _by_rows),
    "outlines": ((20, 200, 2000), lambda folder, count: _of_outlines(folder, count, 100)),
    "vertices an outline": (
        (20, 200, 2000),
        lambda folder, count: _of_outlines(folder, 100, count),
    ),
}


def commands(_: torch.device) -> None:
    """Through `wsi_cli.workflows`. Each runs once, since a second run would only resume."""
    for unit, (sizes, works) in AXES.items():
        grow(unit, sizes, works, rounds=1)


def start_up(_: torch.device) -> None:
    """Whole commands on inputs so small that they take little but their start."""
    with tempfile.TemporaryDirectory() as root:
        inputs.write_tiny_slides(folder := Path(root), 3)
        inputs.write_bags(folder, 12, 50, 32)
        inputs.write_clinical(folder, 12)
        (folder / "brief.toml").write_text("steps = 1\ncontext_warm_up = 1\n")
        survival = "bags --clinical clinical.csv --epochs 1 --folds 2"
        tls = "slides --annotations outlines --config brief.toml"
        for line in (
            "--help",
            "doctor",
            "info slides",
            "tile slides -o tiles",
            "embed slides --encoder histo-tiny -o features",
            "cohort clinical.csv",
            "survival-stats clinical.csv --score score",
            "context-awareness bags",
            f"train-survival {survival} -o model",
            "predict-survival bags --model model -o risks",
            f"compare-survival {survival} --mil abmil -o compared",
            "segment-tls slides -o screen",
            "evaluate-tls screen --annotations outlines",
            f"train-tls {tls} -o tls-model",
            "segment-tls slides --model tls-model -o tls",
            f"compare-tls {tls} --network unet -o networks",
        ):
            command = [sys.executable, "-m", "wsi_cli", *line.split()]
            run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
            race(line, {"whole": run}, 1, gain=False)
