"""`context-awareness`, `train-survival` and `predict-survival`."""

from pathlib import Path
from typing import Annotated

import typer

from wsi_cli import workflows
from wsi_cli.commands.common import Config, Out, SlideMpp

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


def _outcome_option(text: str) -> typer.models.OptionInfo:
    return typer.Option(help=text, rich_help_panel="Clinical table")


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
    patient: Annotated[str, _outcome_option("The column of patient identifiers.")] = "patient",
    time: Annotated[str, _outcome_option("The column of times.")] = "time",
    event: Annotated[str, _outcome_option("The column of events.")] = "event",
    event_value: Annotated[str | None, _outcome_option("The value that means the event.")] = None,
    where: Annotated[list[str] | None, _outcome_option("Keep rows with COLUMN=VALUE.")] = None,
    mil: Annotated[str | None, typer.Option(help="The MIL model (default: abmil).")] = None,
    car: Annotated[
        bool | None, typer.Option("--car/--no-car", help="Use spatial context (default: yes).")
    ] = None,
    folds: Annotated[int | None, typer.Option(help="Cross-validation folds (default: 5).")] = None,
    epochs: Annotated[int | None, typer.Option(help="Epochs of training (default: 20).")] = None,
    config: Config = None,
    features_encoder: FeaturesEncoder = None,
    features_mpp: FeaturesMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Train CARMIL on features and outcomes, cross-validated by patient."""
    from wsi_cohort import OutcomeColumns

    if any("=" not in condition for condition in where or ()):
        raise typer.BadParameter("write it as COLUMN=VALUE", param_hint="--where")
    conditions = dict(condition.split("=", 1) for condition in where or ())
    return workflows.train_survival(
        features,
        out,
        clinical=clinical,
        columns=OutcomeColumns(
            patient=patient, time=time, event=event, event_value=event_value, where=conditions
        ),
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
        slide_mpp=slide_mpp,
        features_encoder=features_encoder,
        features_mpp=features_mpp,
        run=run,
    )
