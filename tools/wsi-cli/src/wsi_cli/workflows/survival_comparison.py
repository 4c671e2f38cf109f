"""`compare-survival`: the CARMIL paper's tables 1 to 4 and figure 2, for the user's cohort."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from carmil import Study, compare_models, paper_tables, paper_variants
from wsi_cli.reports.estimates import split_estimates, write_estimates
from wsi_cli.reports.page import Picture, Section
from wsi_cli.reports.survival_charts import awareness_against_c_index
from wsi_cli.workflows import results
from wsi_cli.workflows.left_out import left_out_section
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.survival_cohort import allow_own_models, gather_cohort, survival_settings
from wsi_cohort import OutcomeColumns, RunFolder, Sources
from wsi_cohort.stats.bootstrap import RESAMPLES
from wsi_core import InputError


def compare_survival(
    features: Sources,
    out: str | Path,
    *,
    clinical: str | Path,
    mil: str | Sequence[str] | None = None,
    columns: OutcomeColumns | None = None,
    splits: str | Path | None = None,
    all_slides: bool = False,
    config: str | Path | None = None,
    features_encoder: str | None = None,
    features_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
    **changes: Any,
) -> Summary:
    """`mil` names the models, or else all are compared. The rest is as in `train_survival`."""
    settings = survival_settings(config, **{"seed": run.seed} | changes)
    if not (settings.beta and settings.car):
        cause = "it turns CAR off, which leaves nothing to compare"
        raise InputError(config or "the settings", cause, "Leave out beta = 0 and car = false.")
    in_file = [settings.mil] * ("mil" in settings.model_fields_set)
    models = [mil] if isinstance(mil, str) else mil or in_file
    allow_own_models(models)
    variants = paper_variants(settings, models)
    cohort = gather_cohort(
        features,
        out,
        settings,
        clinical=clinical,
        columns=columns,
        splits=splits,
        all_slides=all_slides,
        features_encoder=features_encoder,
        features_mpp=features_mpp,
        run=run,
    )
    names, stored = cohort.table["patient"], cohort.stored | {"mil": None}
    with RunFolder(
        out, "compare-survival", stored, overwrite=run.overwrite, shard=run.shard
    ) as folder:
        study = Study(cohort.patients, cohort.folds.outer, cohort.folds.inner, run.device)
        compared = compare_models(
            study, variants, folder, executor=run.fit_executor, progress=run.progress
        )
        tables = paper_tables(compared, settings.seed)
        numbered = (
            tables.with_and_without,
            tables.against_context,
            tables.shuffled,
            tables.awareness,
        )
        flat = {number: split_estimates(rows) for number, rows in enumerate(numbered, 1)}
        trained = (
            f"The models were {'; '.join(v.label for v in compared.variants)}. Those with CAR had "
            "a spatial encoder on each slide's nearest-neighbour graph, and β = "
            f"{settings.beta:g} unless stated."
        )
        methods = (
            f"{cohort.methods(settings, trained)} Harrell's C-index compared patients only within "
            f"their fold. The 95% intervals are percentiles of {RESAMPLES:,} bootstrap resamples "
            "of patients, and differences were taken within each resample. They do not cover the "
            "chance in training, and are not corrected for the number of comparisons."
        )
        figure = []
        if tables.awareness:
            chart = awareness_against_c_index(
                tables.by_fold,
                {row["model"]: row["deltacon"].value for row in tables.awareness[:2]},
                results.label_if_synthetic("Held-out C-index", names),
            )
            caption = "Each point is one fold. Shaded boxes span one SD on each side of the mean."
            figure = [Picture(chart, caption, "figure-2")]
        texts = _table_texts(compared.tiles)
        sections = [
            Section(
                f"Table {number}. {title}",
                text * bool(rows),
                write_estimates(rows, 3 + (number == 4)),
            )
            for number, ((title, text), rows) in enumerate(
                zip(texts.items(), numbered, strict=True), 1
            )
        ]
        diverged = [variant.label for variant in compared.diverged]
        facts = {"Models": len(compared.variants)} | cohort.facts
        if tables.shuffled:
            last = next(
                r
                for r in reversed(tables.with_and_without)
                if r["model"] == tables.shuffled[-1]["model"]
            )
            facts |= {f"{last['model']}, C-index": str(last["c_index"])}
            for label, key in (
                ("Gain over plain", "gain_over_plain"),
                ("Gain over β = 0", "gain_over_beta_0"),
            ):
                facts |= {label: str(last[key])} if last[key] else {}
        return results.finish(
            folder,
            "Survival models compared",
            values={"patients": len(names), "events": int(cohort.table["event"].sum())}
            | {f"table_{number}": rows for number, rows in flat.items()}
            | {"diverged": diverged, "left_out": cohort.left_out},
            facts=facts | ({"Diverged": "; ".join(diverged)} if diverged else {}),
            slides=cohort.slide_rows,
            tables={
                f"table-{number}.csv": pd.DataFrame(rows) for number, rows in flat.items() if rows
            }
            | {
                "figure-2.csv": pd.DataFrame(tables.by_fold),
                "predictions.csv": compared.risks,
                "splits.csv": cohort.folds.table(names.tolist()),
            },
            texts={"methods.txt": methods + "\n"},
            sections=[
                *sections,
                Section("Figure 2. Context-awareness and C-index", pictures=figure, wide=True),
                Section("Methods", methods),
                left_out_section(cohort.left_out),
            ],
            notice=results.synthetic_notice(names),
        )


def _table_texts(tiles: int) -> dict[str, str]:
    return {
        "With and without CAR": "Held-out C-indices, with 95% intervals. β = 0 keeps the spatial "
        "encoder and drops the CAR loss, so only the gain over it is owed to that loss. The best "
        "of many models looks better here than it will in a new cohort.",
        "Beside models with spatial context of their own": "carmil_gain is the last row's C-index "
        "less this row's.",
        "With shuffled graphs": "The same networks, given graphs whose edges are scattered at "
        "random. A fall shows that a model uses the graph.",
        "Context-awareness": f"DeltaCon on {tiles:,} tiles of each held-out slide. Any graph layer "
        "raises it by smoothing, so read a trained encoder beside the untrained one and β = 0.",
    }
