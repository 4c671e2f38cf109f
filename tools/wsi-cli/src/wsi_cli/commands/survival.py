"""The commands that train and apply survival models. Their options are the workflows' own."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wsi_cli import workflows
from wsi_cli.commands.common import AllSlides, Config, Out, SlideMpp, listed
from wsi_cli.commands.spreading import spreads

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


Clinical = Annotated[Path, typer.Option(help="The outcome table: CSV, TSV or xlsx.")]
Protocol = Annotated[
    str | None,
    typer.Option(help="quick (the default), or paper: nested folds and a grid, 50 times the work."),
]
FoldCount = Annotated[int | None, typer.Option(help="Cross-validation folds (default: 5).")]
Epochs = Annotated[int | None, typer.Option(help="Epochs of training (default: 20).")]
FoldsBy = Annotated[
    str | None,
    typer.Option(help="site, patient, or auto: by site if every fold gets enough events."),
]
Splits = Annotated[Path | None, typer.Option(help="Your own folds: a table of patient and fold.")]
OwnMil = Annotated[
    str | None, typer.Option(help="The model's own module:Class, if that is in this folder.")
]
_MODELS = "abmil, chowder or another that `wsi-cli doctor` lists, or your own module:Class"


@spreads(".awareness", with_model=("carmil",))
def context_awareness(
    features: Features,
    out: Out = Path("context-awareness"),
    model: Annotated[
        Path | None, typer.Option(help="Score the spatial encoder of this train-survival folder.")
    ] = None,
    tiles: Annotated[int, typer.Option(min=3, help="The most tiles to draw from a slide.")] = 1000,
    k: Annotated[int, typer.Option(min=1, help="Neighbours of each tile.")] = 8,
    probes: Annotated[
        int | None, typer.Option(min=2, help="Estimate the score from this many probes (try 32).")
    ] = None,
    mil: OwnMil = None,
    features_encoder: FeaturesEncoder = None,
    features_mpp: FeaturesMpp = None,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Measure with DeltaCon how well features follow the layout of their slides."""
    return workflows.context_awareness(**locals())


@spreads(".bag_sources")
def train_survival(
    features: Features,
    out: Out,
    clinical: Clinical,
    mil: Annotated[str | None, typer.Option(help=f"{_MODELS} (default: abmil).")] = None,
    car: Annotated[
        bool | None,
        typer.Option(
            "--car/--no-car", help="Use CAR (default: unless the model has a graph of its own)."
        ),
    ] = None,
    protocol: Protocol = None,
    folds: FoldCount = None,
    epochs: Epochs = None,
    folds_by: FoldsBy = None,
    splits: Splits = None,
    all_slides: AllSlides = False,
    config: Config = None,
    features_encoder: FeaturesEncoder = None,
    features_mpp: FeaturesMpp = None,
    *,
    columns: "OutcomeColumns",
    run: "workflows.Run",
) -> "workflows.Summary":
    """Train CARMIL on features and outcomes, cross-validated by patient."""
    return workflows.train_survival(**locals())


@spreads(".bag_sources")
def compare_survival(
    features: Features,
    out: Out,
    clinical: Clinical,
    mil: Annotated[
        list[str] | None, typer.Option(help=f"{_MODELS}. Repeat it for more (default: all).")
    ] = None,
    protocol: Protocol = None,
    folds: FoldCount = None,
    epochs: Epochs = None,
    folds_by: FoldsBy = None,
    splits: Splits = None,
    all_slides: AllSlides = False,
    config: Config = None,
    features_encoder: FeaturesEncoder = None,
    features_mpp: FeaturesMpp = None,
    *,
    columns: "OutcomeColumns",
    run: "workflows.Run",
) -> "workflows.Summary":
    """Compare MIL models with and without CAR: the CARMIL paper's tables, for your cohort."""
    mil = listed(mil)
    return workflows.compare_survival(**locals())


@spreads(".patient_job", ".bag_job")
def predict_survival(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="FEATURES_OR_SLIDES...", help="Files and folders, or one table."),
    ],
    out: Out,
    model: Annotated[Path, typer.Option(help="The output folder of train-survival.")],
    clinical: Annotated[
        Path | None, typer.Option(help="An outcome table, for an external validation.")
    ] = None,
    slides: Annotated[
        list[Path] | None, typer.Option(help="The slides of given features, for the pictures.")
    ] = None,
    mil: OwnMil = None,
    encoder: Annotated[
        str | None, typer.Option(help="The model's encoder, if its weights have moved.")
    ] = None,
    all_slides: AllSlides = False,
    slide_mpp: SlideMpp = None,
    features_encoder: FeaturesEncoder = None,
    features_mpp: FeaturesMpp = None,
    *,
    columns: "OutcomeColumns",
    run: "workflows.Run",
) -> "workflows.Summary":
    """Give each patient a risk, and each slide heatmaps of what it rests on."""
    return workflows.predict_survival(**locals())
