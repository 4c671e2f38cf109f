"""`cohort` and `survival-stats`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wsi_cli import workflows
from wsi_cli.commands.common import Out

if TYPE_CHECKING:
    from wsi_cohort import OutcomeColumns


def cohort(
    table: Annotated[Path, typer.Argument(help="The outcome table: CSV, TSV or xlsx.")],
    slides: Annotated[
        list[Path] | None, typer.Option(help="Slides or features to match with it.")
    ] = None,
    *,
    columns: "OutcomeColumns",
) -> "workflows.Summary":
    """Show how an outcome table is understood, and which rows are excluded."""
    return workflows.cohort(table, columns=columns, slides=slides)


def survival_stats(
    table: Annotated[Path, typer.Argument(help="A table of patients with a score.")],
    score: Annotated[str, typer.Option(help="The score's column. Higher is taken as more risk.")],
    more_covariates: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="COL")] = None,
    out: Out = Path("survival-stats"),
    clinical: Annotated[
        Path | None, typer.Option(help="The outcome table, if it is another.")
    ] = None,
    adjust: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL...",
            help="Covariates for a Cox model; age, sex and stage are found by those names.",
        ),
    ] = None,
    merge_stages: Annotated[
        bool, typer.Option("--merge-stages", help="Merge sub-stages into I to IV.")
    ] = False,
    compare: Annotated[
        str | None, typer.Option(help="A second score, for a paired comparison.")
    ] = None,
    strata: Annotated[
        str | None, typer.Option(help="Compare patients only within this column's groups.")
    ] = None,
    cutoff: Annotated[
        float | None, typer.Option(help="A threshold fixed beforehand (default: the median).")
    ] = None,
    transform: Annotated[
        str | None, typer.Option(help="log1p, for skewed scores such as densities.")
    ] = None,
    horizon: Annotated[
        list[float] | None, typer.Option(min=0, help="A time for the AUC; repeat it for more.")
    ] = None,
    *,
    columns: "OutcomeColumns",
    run: "workflows.Run",
) -> "workflows.Summary":
    """Test a score against outcome: C-index, hazard ratios and Kaplan-Meier curves."""
    # An option takes one word, so the rest of `--adjust a b c` arrives as arguments.
    if more_covariates and not adjust:
        raise typer.BadParameter(f"unexpected {more_covariates[0]!r}; quote names that have spaces")
    return workflows.survival_stats(
        table,
        out,
        score=score,
        clinical=clinical,
        columns=columns,
        adjust=[*(adjust or ()), *(more_covariates or ())],
        merge_stages=merge_stages,
        compare=compare,
        strata=strata,
        cutoff=cutoff,
        transform=transform,
        horizons=horizon or (),
        run=run,
    )
