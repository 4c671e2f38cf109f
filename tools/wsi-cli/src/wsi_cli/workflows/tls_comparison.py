"""`compare-tls`: the GCUNet paper's tables 2 to 5 and figures 4 and 5, for the user's slides."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gcunet import NETWORKS, TlsModel, TlsSettings, network_key
from gcunet.comparison import PARTS, paper_tables, paper_trials
from gcunet.evaluation import confusions_by_patient
from gcunet.team import Team
from wsi_cli.reports.charts import lines
from wsi_cli.reports.estimates import split_estimates, write_estimates
from wsi_cli.reports.formatting import sentences
from wsi_cli.reports.page import Picture, Section
from wsi_cli.workflows import results
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.tls_cohort import TlsCohort, split_notice, tls_settings
from wsi_cli.workflows.tls_evaluation import few_patients_caveat
from wsi_cli.workflows.tls_fit import TlsFit
from wsi_cohort import Item, Result, RunFolder, SlideEntry, Sources, run_items
from wsi_cohort.stats.bootstrap import RESAMPLES
from wsi_core import InputError, Progress, worker_progress

_TABLES = {
    "table-2": "Table 2. The networks",
    "table-3": "Table 3. The networks on three classes",
    "table-4": "Table 4. F1 by class",
    "table-5": "Table 5. Ways to fuse the context",
}
_FIGURES = {
    "figure-4": ("Figure 4. Graph layers", "Graph layers"),
    "figure-5": ("Figure 5. Scale", "µm per pixel"),
}


def compare_tls(
    slides: Sources,
    out: str | Path,
    *,
    annotations: str | Path,
    annotations_mpp: float | None = None,
    parts: Sequence[str] | None = None,
    networks: Sequence[str] | None = None,
    layers: Sequence[int] | None = None,
    scales: Sequence[float] | None = None,
    preset: str = "small",
    config: str | Path | None = None,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
    **changes: Any,
) -> Summary:
    """`parts` are among networks, fusions, layers and scales. Without it, all are run, unless
    `networks`, `layers` or `scales` list their own. The rest is as in `train_tls`.
    """
    settings = tls_settings(preset, config, **{"seed": run.seed} | changes)
    listed = {"networks": networks, "layers": layers, "scales": scales}
    wanted = {*(parts or ()), *(name for name, own in listed.items() if own)} or set(PARTS)
    for part in wanted - set(PARTS):
        raise InputError(f"--part {part}", "no such part", f"Use {', '.join(PARTS)}.")
    trials = paper_trials(
        settings, wanted, list(map(network_key, networks or NETWORKS)), layers, scales
    )
    cohort = TlsCohort.find(slides, out, settings, annotations, annotations_mpp, slide_mpp, run)

    with RunFolder(
        out, "compare-tls", settings.model_dump(), overwrite=run.overwrite, shard=run.shard
    ) as folder:
        prepared = cohort.prepare(
            folder, trials[0].settings if wanted == {"networks"} else settings, run
        )
        split = cohort.split(prepared, settings.seed)
        models = {trial.model: trial.settings for trial in trials}
        done = _train_and_test(folder, cohort, split, models, run)
        failed = {name: own.message for name, own in done.items() if own.status != "ok"}
        if len(failed) == len(done):
            raise InputError("No model could be trained", next(iter(failed.values())), "")
        confusions = {
            name: {key: np.array(own.values[key]) for key in ("pixels", "areas", "objects")}
            for name, own in done.items()
            if name not in failed
        }
        tables = paper_tables(trials, confusions, cohort.scheme.classes, settings.seed)
        flat = {name: split_estimates(rows) for name, rows in tables.items() if rows}
        sizes = cohort.split_sizes(split, prepared)
        method = (
            f"Each network trained for {settings.steps:,} steps of {settings.batch_size} tiles, "
            f"with one optimiser, learning rate and seed ({settings.seed}), on one split by "
            "patient. Validation patients chose its weights. Scores are over all the tissue of "
            "the test patients. As in the paper, they take the network's best class at each "
            "pixel. The means are over the background and the classes that the test patients "
            "have. mf1_objects is after each object has been given one class, as segment-tls "
            "does. The 95% intervals are percentiles of "
            f"{RESAMPLES:,} bootstrap resamples of patients, and differences are paired. They do "
            f"not cover the chance in training.{few_patients_caveat(sizes[-1]['patients'])}"
        )
        trained = [
            {"model": f"models/{name}"}
            | {key: own.values.get(key) for key in ("parameters", "validation_mf1")}
            | {"problem": own.message}
            for name, own in done.items()
        ]
        synthetic = results.synthetic_notice(prepared.labelled)
        label = results.label_if_synthetic("Test score", prepared.labelled)
        summary = results.finish(
            folder,
            "Segmentation networks compared",
            values={name.replace("-", "_"): flat.get(name, []) for name in tables}
            | {"models": trained, "splits": sizes},
            facts={
                "Models": f"{len(confusions)} of {len(done)}",
                "Test patients": sizes[-1]["patients"],
                "Classes": ", ".join(cohort.scheme.classes),
            },
            slides=cohort.slide_rows(prepared.states, split),
            tables={f"{name}.csv": pd.DataFrame(rows) for name, rows in flat.items()},
            texts={"methods.txt": method + "\n"},
            sections=[
                Section("Methods", method, sizes),
                *(
                    Section(title, rows=write_estimates(tables[name]))
                    for name, title in _TABLES.items()
                ),
                *(_figure(name, tables[name], label) for name in _FIGURES if tables[name]),
                Section(
                    "Models", "Each folder is a model for segment-tls.", trained, name="models"
                ),
            ],
            notice=sentences(synthetic, split_notice(cohort, sizes)),
        )
    stopped = [
        {"slide": name, "status": "failed", "message": f"{name}: {why}"}
        for name, why in failed.items()
    ]
    return replace(summary, problems=[*summary.problems, *stopped])


def _train_and_test(
    folder: RunFolder,
    cohort: TlsCohort,
    split: dict[str, list[SlideEntry]],
    models: dict[str, TlsSettings],
    run: Run,
) -> dict[str, Result]:
    """A model that cannot be trained, or not on the same slides, stops no other."""
    done, fits, root = {}, {}, folder.path.resolve()
    seen = {part: own for part, own in split.items() if part != "test"}
    for name, settings in models.items():
        states = cohort.embed(folder, settings, run)
        if bad := [
            states[s.slide] for own in split.values() for s in own if states[s.slide].status != "ok"
        ]:
            done[name] = Result(status="failed", message=bad[0].message)
        else:
            fits[name] = TlsFit(
                root, cohort, split, settings, cohort.inputs(seen, root, settings), run.workers
            )
    options: dict[str, Any] = {"executor": run.fit_executor, "progress": run.progress}
    progress = worker_progress if run.fit_executor else run.progress
    items = [Item(name, fit.inputs, (name, fit)) for name, fit in fits.items()]
    done |= zip(
        fits,
        run_items(
            folder, "models", items, partial(_fit, run.device, progress), is_divided=True, **options
        ),
        strict=True,
    )
    fits = {name: fit for name, fit in fits.items() if done[name].status == "ok"}
    for fit in fits.values():
        fit.state_file.unlink(missing_ok=True)
    items = [
        Item(name, cohort.inputs(split, root, fit.settings), (name, fit))
        for name, fit in fits.items()
    ]
    for name, own in zip(
        fits, run_items(folder, "tests", items, partial(_test, run.device), **options), strict=True
    ):
        done[name] = own.model_copy(update={"values": done[name].values | own.values})
    return {name: done[name] for name in models}


def _fit(device: str, progress: Progress, item: tuple[str, TlsFit], staging: Path) -> Result:
    model, history = item[1].train(Team(device, is_joined=False), progress)
    model.save(staging / "models" / item[0])
    parameters = sum(weights.numel() for weights in model.network.parameters())
    best = max(point["validation_mf1"] for point in history)
    return Result(values={"parameters": parameters, "validation_mf1": best})


def _test(device: str, item: tuple[str, TlsFit], _: Path) -> Result:
    name, fit = item
    model = TlsModel.load(fit.root / "models" / name, device)
    found = confusions_by_patient(model, fit.slides("test"), fit.workers)
    return Result(values={key: own.tolist() for key, own in found.items()})


def _figure(name: str, rows: results.Rows, y_label: str) -> Section:
    title, x_label = _FIGURES[name]
    x_key, *keys = rows[0]
    series = {key: [row[key].value for row in rows] for key in keys}
    chart = lines(
        [row[x_key] for row in rows], series, x_label, y_label, x_doubles=name == "figure-5"
    )
    return Section(
        title, rows=write_estimates(rows), pictures=[Picture(chart, "", name)], wide=True
    )
