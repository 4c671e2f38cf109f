"""The commands that train, apply and score TLS models. Their options are the workflows' own."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wsi_cli import workflows
from wsi_cli.commands.common import AllSlides, Config, Out, SlideMpp, Slides, listed
from wsi_cli.commands.slides import Masks
from wsi_cli.commands.spreading import spreads

Annotations = Annotated[
    Path, typer.Option(help="A folder with one outline file for each slide, named after it.")
]
AnnotationsMpp = Annotated[
    float | None,
    typer.Option(min=0.01, help="µm per pixel of the outlines, if not the slides' own."),
]
Preset = Annotated[str, typer.Option(help="small trains on a CPU; paper needs a GPU.")]
Steps = Annotated[int | None, typer.Option(help="Training steps (default: the preset's).")]
Classes = Annotated[
    str | None, typer.Option(help="seg4, seg3, or names with commas (default: from the outlines).")
]
Label = Annotated[
    list[str] | None,
    typer.Option(help="LABEL=CLASS reads a label as a class, or as BG or Ignore. Repeat it."),
]
_NETWORKS = "gcunet, unet or another that `wsi-cli doctor` lists"


def _with_label_map(label: list[str] | None, **options: Any) -> dict[str, Any]:
    pairs = [own.rpartition("=") for own in label or ()]
    if not all(name and target for name, _, target in pairs):
        raise typer.BadParameter("write it as LABEL=CLASS", param_hint="--label")
    return options | {"label_map": {name: target for name, _, target in pairs} or None}


@spreads(".bag_job", ".segment_job", "gcunet.model", cluster=False)
def train_tls(
    slides: Slides,
    out: Out,
    annotations: Annotations,
    preset: Preset = "small",
    network: Annotated[str | None, typer.Option(help=f"{_NETWORKS} (default: gcunet).")] = None,
    classes: Classes = None,
    label: Label = None,
    from_model: Annotated[
        Path | None, typer.Option(help="Fine-tune this model, with its settings for a preset.")
    ] = None,
    steps: Steps = None,
    config: Config = None,
    annotations_mpp: AnnotationsMpp = None,
    slide_mpp: SlideMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Train GCUNet on your outlines, and score it on held-out patients."""
    return workflows.train_tls(**_with_label_map(**locals()))


@spreads(".bag_job", ".tls_fit")
def compare_tls(
    slides: Slides,
    out: Out,
    annotations: Annotations,
    preset: Preset = "small",
    parts: Annotated[
        list[str] | None,
        typer.Option(
            "--part", help="networks, fusions, layers or scales (default: all: 20 models)."
        ),
    ] = None,
    networks: Annotated[
        list[str] | None, typer.Option("--network", help=f"{_NETWORKS}. Repeat it for more.")
    ] = None,
    layers: Annotated[
        list[int] | None, typer.Option(min=0, help="Graph layers for figure 4 (default: 0 to 6).")
    ] = None,
    scales: Annotated[
        list[float] | None,
        typer.Option("--scale", min=0.1, help="µm per pixel for figure 5 (default: 0.5 to 8)."),
    ] = None,
    classes: Classes = None,
    label: Label = None,
    steps: Steps = None,
    config: Config = None,
    annotations_mpp: AnnotationsMpp = None,
    slide_mpp: SlideMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Compare eight networks, and GCUNet's parts: the paper's tables, for your slides."""
    parts, networks = listed(parts), listed(networks)
    return workflows.compare_tls(**_with_label_map(**locals()))


@spreads(".segment_job", ".measure_job", with_model=("gcunet.model",))
def segment_tls(
    slides: Slides,
    out: Out,
    model: Annotated[Path | None, typer.Option(help="The output folder of train-tls.")] = None,
    gate: Annotated[
        bool,
        typer.Option(
            " /--no-gate",
            help="Run the model on all tissue, not only where flagged.",
            show_default=False,
        ),
    ] = True,
    min_area_um2: Annotated[
        float | None, typer.Option(min=0, help="Drop smaller objects (default: the model's own).")
    ] = None,
    merge_um: Annotated[
        float | None, typer.Option(min=0, help="Count parts this near as one (default: 0).")
    ] = None,
    min_hole_um2: Annotated[
        float | None, typer.Option(min=0, help="Fill smaller holes (default: 0; screen: 100000).")
    ] = None,
    tumour: Annotated[
        Path | None,
        typer.Option(
            "--tumour", "--tumor", help="A folder of tumour outlines, named after slides."
        ),
    ] = None,
    margin_um: Annotated[
        float, typer.Option(min=0, help="The margin's reach on each side of the tumour's border.")
    ] = 500,
    outlines: Annotated[
        Path | None, typer.Option(help="A folder of corrected outlines to make the tables from.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(help="Further classes in your corrected outlines, with commas.")
    ] = None,
    label: Label = None,
    write_masks: Annotated[
        bool, typer.Option("--write-masks", help="Also write each slide's classes as a TIFF.")
    ] = False,
    masks: Masks = None,
    all_slides: AllSlides = False,
    slide_mpp: SlideMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Outline and grade TLS. With no model, outline lymphoid aggregates as candidates."""
    return workflows.segment_tls(**_with_label_map(**locals()))


@spreads(".tls_scoring", gpus=False, cluster=False)
def evaluate_tls(
    predictions: Annotated[
        Path, typer.Argument(help="The output folder of segment-tls, or anyone else's outlines.")
    ],
    annotations: Annotations,
    out: Out = Path("evaluation"),
    slides: Annotated[
        list[Path] | None, typer.Option(help="The slides, for outlines that are not ours.")
    ] = None,
    classes: Classes = None,
    label: Label = None,
    annotations_mpp: AnnotationsMpp = None,
    slide_mpp: SlideMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Score predicted outlines against true ones."""
    return workflows.evaluate_tls(**_with_label_map(**locals()))
