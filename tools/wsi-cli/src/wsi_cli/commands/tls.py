"""`train-tls`, `segment-tls` and `evaluate-tls`."""

from pathlib import Path
from typing import Annotated

import typer

from wsi_cli import workflows
from wsi_cli.commands.common import AllSlides, Config, Out, SlideMpp, Slides

Annotations = Annotated[
    Path, typer.Option(help="A folder with one outline file for each slide, named after it.")
]
AnnotationsMpp = Annotated[
    float | None,
    typer.Option(min=0.01, help="µm per pixel of the outlines, if not the slides' own."),
]


def train_tls(
    slides: Slides,
    out: Out,
    annotations: Annotations,
    preset: Annotated[
        str, typer.Option(help="small trains on a CPU; paper needs a GPU.")
    ] = "small",
    network: Annotated[str | None, typer.Option(help="The network (default: gcunet).")] = None,
    steps: Annotated[
        int | None, typer.Option(help="Training steps (default: the preset's).")
    ] = None,
    config: Config = None,
    annotations_mpp: AnnotationsMpp = None,
    slide_mpp: SlideMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Train GCUNet on your outlines, and score it on held-out patients."""
    return workflows.train_tls(
        slides,
        out,
        annotations=annotations,
        annotations_mpp=annotations_mpp,
        preset=preset,
        config=config,
        slide_mpp=slide_mpp,
        run=run,
        network=network,
        steps=steps,
    )


def segment_tls(
    slides: Slides,
    out: Out,
    model: Annotated[Path | None, typer.Option(help="The output folder of train-tls.")] = None,
    all_slides: AllSlides = False,
    slide_mpp: SlideMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Outline and grade TLS. With no model, outline lymphoid aggregates as candidates."""
    return workflows.segment_tls(
        slides, out, model=model, all_slides=all_slides, slide_mpp=slide_mpp, run=run
    )


def evaluate_tls(
    predictions: Annotated[
        Path, typer.Argument(help="The output folder of segment-tls, or another tool's outlines.")
    ],
    annotations: Annotations,
    out: Out = Path("evaluation"),
    slides: Annotated[
        list[Path] | None, typer.Option(help="The slides, for another tool's outlines.")
    ] = None,
    annotations_mpp: AnnotationsMpp = None,
    slide_mpp: SlideMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Score predicted outlines against true ones."""
    return workflows.evaluate_tls(
        predictions,
        out,
        annotations=annotations,
        annotations_mpp=annotations_mpp,
        slides=slides,
        slide_mpp=slide_mpp,
        run=run,
    )
