"""`segment-tls` on whole 40x slides: synthetic layouts of real tiles, from `tls_slides`."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import torch

from gcunet import (
    GCUNet,
    LabelledSlide,
    LabelScheme,
    TlsConfig,
    TlsModel,
    preset_settings,
    segment_slide,
)
from gcunet.gate_training import fit_gate
from gcunet.metrics import match_objects
from timing import peak_gb, race
from tls_slides import write_slide
from wsi_cli import workers, workflows
from wsi_cli.workers.local import warm_up
from wsi_tiling import Outline, find_tissue, open_slide, plan_tiles, read_annotations
from wsi_tiling.encoders import embed_tiles, load_encoder
from wsi_tiling.tiles import tile_squares

_CLASSES = ("PET-TLS",)
# UNI is gated. This ViT-B costs about a third as much a tile, which flatters the gate.
_STAND_IN = "google/vit-base-patch16-224"


def _command(slide: Path, out: Path, device: torch.device, *options: object) -> list[str]:
    """Into a new folder, since a rerun would only resume."""
    arguments = (
        "-m",
        "wsi_cli",
        "segment-tls",
        slide,
        "-o",
        tempfile.mkdtemp(dir=out),
        "--device",
        device,
        *options,
    )
    return list(map(str, arguments))


def _run(command: list[str]) -> Path:
    subprocess.run([sys.executable, *command], check=True, capture_output=True)
    return Path(command[command.index("-o") + 1])


def _truth(slide: Path) -> list[Outline]:
    return read_annotations(slide.parents[1] / "outlines" / f"{slide.stem}.geojson")


def _found(slide: Path, out: Path) -> str:
    pairs = match_objects(truth := _truth(slide), read_annotations(out / f"{slide.stem}.geojson"))
    return (
        f"{sum(map(all, pairs))} of {len(truth)} discs found, with {len(pairs) - len(truth)} "
        "other objects"
    )


def screen(device: torch.device) -> None:
    with tempfile.TemporaryDirectory() as root:
        path, outs = write_slide(folder := Path(root), "a", (8, 12), 10), []
        tissue = find_tissue(slide := open_slide(path))
        grid, resnet = plan_tiles(slide, tissue), load_encoder("resnet18.a1_in1k", device)
        some = grid.take(np.arange(300))
        rivals = {
            "the whole command": lambda: outs.append(_run(_command(path, folder, device))),
            "ResNet-18 on 300 tiles": lambda: embed_tiles(slide, some, resnet),
        }
        ours, theirs = race(
            f"The screen, {tissue.area_mm2:.0f} mm²", rivals, 2, gain=False
        ).values()
        theirs *= len(grid) / len(some)
        print(
            f"  ResNet-18, extrapolated to {len(grid):,} tiles: {theirs:.0f} s, "
            f"{theirs / ours:.1f}x; {_found(path, outs[0])}"
        )


def _labelled_slides(folder: Path) -> dict[str, Path]:
    """No patch is in two of them, or in a timed slide."""
    plans = {"train": ((6, 6), 12), "validation": ((10, 10), 100), "test": ((2, 2), 1)}
    return {
        name: write_slide(folder, name, *plan, stock)
        for stock, (name, plan) in enumerate(plans.items(), 1)
    }


def gate(device: torch.device) -> None:
    """`small`, as whole commands; then its memory on a slide of 100,000 px square."""
    warm_up(["gcunet.model"])
    with tempfile.TemporaryDirectory() as root:
        slides = _labelled_slides(folder := Path(root))
        pd.DataFrame({"path": slides.values(), "split": slides.keys()}).to_csv(
            folder / "slides.csv", index=False
        )
        model, run = folder / "model", workflows.Run(device=str(device))
        trained = workflows.train_tls(
            folder / "slides.csv", model, annotations=folder / "outlines", steps=200, run=run
        )
        print(f"The gate's trial: {trained['gate']}")
        path = write_slide(folder, "a", (12, 16), 20)
        outs: dict[str, Path] = {}
        rivals = {
            "gate": lambda: outs.update(
                gate=_run(_command(path, folder, device, "--model", model))
            ),
            "no gate": lambda: outs.update(
                none=_run(_command(path, folder, device, "--model", model, "--no-gate"))
            ),
        }
        race("segment-tls, 201 mm², whole commands", rivals, 2)
        with workers.LocalWorkers(device=str(device)) as pool:

            def segment(slide: Path, gate: bool) -> None:
                own = workflows.Run(device=str(device), executor=pool)
                workflows.segment_tls(
                    slide, tempfile.mkdtemp(dir=folder), model=model, gate=gate, run=own
                )

            segment(slides["test"], True)
            warm = {"gate": partial(segment, path, True), "no gate": partial(segment, path, False)}
            race("The same, with the libraries loaded, as for a cohort's next slide", warm, 3)
        for name, out in outs.items():
            row = pd.read_csv(out / "slides.csv").iloc[0]
            print(
                f"  {name}: kept {row['kept_tiles'] / row['tiles']:.1%}, embedded "
                f"{row['embedded_tiles'] / row['tiles']:.1%}; {_found(path, out)}",
                flush=True,
            )
        huge = write_slide(folder, "huge", (25, 25), 60)
        for own in (path, huge):
            peak = peak_gb(*_command(own, folder, device, "--model", model, "--processes", 0))
            print(f"  {open_slide(own).size_px} px: a peak of {peak:.2f} GB", flush=True)


def gate_with_paper(device: torch.device) -> None:
    """The gate is real. The network only takes time: it is untrained, and says background."""
    settings = preset_settings("paper", encoder=_STAND_IN)
    with tempfile.TemporaryDirectory() as root:
        labelled = []
        for name, path in list(_labelled_slides(folder := Path(root)).items())[:2]:
            tissue = find_tissue(slide := open_slide(path))
            grid = plan_tiles(slide, tissue, settings.mpp, settings.tile_px, min_tissue=0)
            bag = embed_tiles(slide, grid, load_encoder("histo-tiny", device))
            labels = LabelScheme(_CLASSES).apply(_truth(path), tissue.geometry, path)
            labelled.append(LabelledSlide(name, name, bag, labels.regions, labels.objects))
        own_gate, trial = fit_gate(labelled[:1], labelled[1:], seed=0, device=device)
        network = GCUNet(2, 768, settings).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        network.decoder.head.bias.data[0] = 1e3
        config = TlsConfig(
            settings=settings,
            classes=_CLASSES,
            encoder=load_encoder(_STAND_IN, device).identity,
            feature_dim=768,
            min_area_um2=0,
            seen_patients=(),
            seen_slides=(),
        )
        plain = TlsModel(config, network)
        path = write_slide(folder, "a", *(((3, 3), 1) if device.type == "cpu" else ((12, 16), 20)))
        seconds = []
        for model in (plain.with_gate(own_gate, trial), plain):
            start = time.perf_counter()
            found = segment_slide(slide := open_slide(path), tissue := find_tissue(slide), model)
            seconds.append(time.perf_counter() - start)
            shares = np.divide([found.kept_tiles, found.embedded_tiles or 0], found.tiles)
            print(
                f"`paper`, {tissue.area_mm2:.1f} mm²: {seconds[-1]:.1f} s, kept "
                f"{shares[0]:.1%}, embedded {shares[1]:.1%}",
                flush=True,
            )
        grid = plan_tiles(slide, tissue, settings.mpp, settings.tile_px, min_tissue=0)
        kept = shapely.union_all(tile_squares(grid)[own_gate.flagged_rows(slide, grid)])
        covered = min(kept.intersection(o.geometry).area / o.geometry.area for o in _truth(path))
        print(
            f"  {seconds[1] / seconds[0]:.1f}x; the kept tiles cover at least {covered:.1%} "
            "of each disc"
        )
