"""What the segmentation networks learn: from synthetic TLS, and from real glands."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from real_data import real_data
from wsi_cli import workflows
from wsi_tiling import write_annotations
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide

# `small`, on tiles of the same 192 µm but half as many pixels, so that many fits are affordable.
_COARSE: dict[str, Any] = {"mpp": 4.0, "tile_px": 48, "margin_px": 8, "steps": 300}
_SLIDES = 40


def _write_large_follicles(folder: Path) -> None:
    """TLS of 600 µm, three tiles across. Half have a germinal centre of 130 µm to one side."""
    for index in range(_SLIDES):
        made = synthetic_slide(
            index, tls=["PET-TLS", "SEL-TLS"] * 2, side_um=2800, mpp=2.0, follicle_um=300
        )
        write_pyramid(folder / f"slides/synthetic-{index:02}.tiff", made.pixels, made.mpp)
        write_annotations(folder / f"outlines/synthetic-{index:02}.geojson", made.outlines)


def _compare(folder: Path, seed: int, device: torch.device, **options: Any) -> workflows.Summary:
    return workflows.compare_tls(
        folder / "slides",
        folder / f"seed-{seed}",
        annotations=folder / "outlines",
        run=workflows.Run(device=str(device), seed=seed),
        **_COARSE | options,
    )


def _show(rows: list[dict[str, Any]], *columns: str) -> None:
    print(pd.DataFrame(rows)[list(columns)].round(3).to_string(index=False), flush=True)


def context(device: torch.device) -> None:
    print("Synthetic: only a germinal centre in another tile tells a TLS's maturity")
    with tempfile.TemporaryDirectory() as root:
        _write_large_follicles(folder := Path(root))
        gains = []
        for seed in range(3):
            rows = _compare(folder, seed, device, networks=["transunet", "gcunet"])["table_2"]
            _show(rows, "network", "mf1", "mf1_objects")
            gains.append([rows[1][key] - rows[0][key] for key in ("mf1", "mf1_objects")])
    pixels, objects = map(statistics.fmean, zip(*gains, strict=True))
    print(f"Mean gain in mF1: {pixels:.3f} by pixel, {objects:.3f} with one class for each object")


def ablations(device: torch.device) -> None:
    print("Synthetic, as in `context`; seed 0")
    with tempfile.TemporaryDirectory() as root:
        _write_large_follicles(folder := Path(root))
        result = _compare(folder, 0, device, parts=["fusions", "layers"])
    _show(result["table_5"], "fusion", "mf1", "mf1_objects")
    _show(result["figure_4"], "layers", "mf1")


def glas(device: torch.device) -> None:
    folder, start = real_data() / "glas", time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        run = workflows.Run(device=str(device))
        result = workflows.train_tls(
            folder / "slides.csv", out, annotations=folder / "annotations", run=run
        )
    print(f"GlaS test patients: {result.facts} in {time.perf_counter() - start:.0f} s")


def glas_networks(device: torch.device) -> None:
    folder = real_data() / "glas"
    with tempfile.TemporaryDirectory() as out:
        result = workflows.compare_tls(
            folder / "slides.csv",
            out,
            annotations=folder / "annotations",
            parts=["networks"],
            steps=400,
            run=workflows.Run(device=str(device)),
        )
    _show(
        result["table_2"], "network", "mf1", "mf1_lower_95", "mf1_upper_95", "miou", "detection_f1"
    )
    _show(result["models"], "model", "parameters", "validation_mf1")
