"""`context-awareness`, `train-survival` and `predict-survival`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wsi_cli import workflows
from wsi_cli.commands.common import AllSlides, Config, Out, SlideMpp

if TYPE_CHECKING:
    from wsi_cohort import OutcomeColumns

Features = Annotated[
    list[Path],
    typer.Argument(
        metavar="FEATURES...",
        help="Feature files and folders, or one table with the columns path and patient.",
    ),
]
FeaturesEncoder = Annotated[
    str | None, typer.Option(help="The encoder of feature files that do not name theirs.")
]
FeaturesMpp = Annotated[
    float | None, typer.Option(help="The µm per pixel of feature files that do not state it.")
]


def context_awareness(
    features: Features,
    out: Out = Path("context-awareness"),
    tiles: Annotated[int, typer.Option(min=3, help="The most tiles to draw from a slide.")] = 1000,
    k: Annotated[int, typer.Option(min=1, help="Neighbours of each tile.")] = 8,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Measure with DeltaCon how well features follow the layout of their slides."""
    return workflows.context_awareness(features, out, tiles=tiles, k=k, run=run)


def train_survival(
    features: Features,
    out: Out,
    clinical: Annotated[Path, typer.Option(help="The outcome table: CSV, TSV or xlsx.")],
    mil: Annotated[str | None, typer.Option(help="The MIL model (default: abmil).")] = None,
    car: Annotated[
        bool | None, typer.Option("--car/--no-car", help="Use spatial context (default: yes).")
    ] = None,
    folds: Annotated[int | None, typer.Option(help="Cross-validation folds (default: 5).")] = None,
    epochs: Annotated[int | None, typer.Option(help="Epochs of training (default: 20).")] = None,
    folds_by: Annotated[
        str | None,
        typer.Option(help="site, patient, or auto: by site if every fold gets enough events."),
    ] = None,
    splits: Annotated[
        Path | None, typer.Option(help="Your own folds: a table of patient and fold.")
    ] = None,
    all_slides: AllSlides = False,
    config: Config = None,
    features_encoder: FeaturesEncoder = None,
    features_mpp: FeaturesMpp = None,
    *,
    columns: "OutcomeColumns",
    run: "workflows.Run",
) -> "workflows.Summary":
    """Train CARMIL on features and outcomes, cross-validated by patient."""
    return workflows.train_survival(
        features,
        out,
        clinical=clinical,
        columns=columns,
        splits=splits,
        all_slides=all_slides,
        folds_by=folds_by,
        config=config,
        features_encoder=features_encoder,
        features_mpp=features_mpp,
        run=run,
        mil=mil,
        car=car,
        folds=folds,
        epochs=epochs,
    )


def predict_survival(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="FEATURES_OR_SLIDES...", help="Files and folders, or one table."),
    ],
    out: Out,
    model: Annotated[Path, typer.Option(help="The output folder of train-survival.")],
    encoder: Annotated[
        str | None, typer.Option(help="The model's encoder, if its weights have moved.")
    ] = None,
    all_slides: AllSlides = False,
    slide_mpp: SlideMpp = None,
    features_encoder: FeaturesEncoder = None,
    features_mpp: FeaturesMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Give each patient a risk, and each slide a heatmap of attention."""
    return workflows.predict_survival(
        sources,
        out,
        model=model,
        encoder=encoder,
        all_slides=all_slides,
        slide_mpp=slide_mpp,
        features_encoder=features_encoder,
        features_mpp=features_mpp,
        run=run,
    )
