"""`train-tls`: fit GCUNet to the user's outlines, and score it on held-out patients."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gcunet import (
    PRESETS,
    ClassRegions,
    LabelledSlide,
    TlsSettings,
    classes_in,
    network_builder,
    train_model,
)
from wsi_cli.reports.charts import lines
from wsi_cli.reports.page import Picture, Section
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_job import BagJob
from wsi_cli.workflows.options import DEFAULT_RUN, Run, read_settings
from wsi_cli.workflows.outline_sources import OutlineFiles, off_tissue_note
from wsi_cli.workflows.slide_sources import find_sources, read_area, slide_item
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.tls_evaluation import evaluate_tls
from wsi_cli.workflows.tls_segmentation import segment_sources
from wsi_cohort import (
    Item,
    Result,
    RunFolder,
    SlideEntry,
    Sources,
    fingerprint,
    run_items,
    split_patients,
)
from wsi_cohort.run_folder import STATE
from wsi_cohort.splits import SPLITS
from wsi_core import InputError, read_bag
from wsi_tiling import Frame, open_slide

_log = logging.getLogger(__name__)


def train_tls(
    slides: Sources,
    out: str | Path,
    *,
    annotations: str | Path,
    annotations_mpp: float | None = None,
    preset: str = "small",
    config: str | Path | None = None,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
    **changes: Any,
) -> Summary:
    """Further keywords are those of `gcunet.TlsSettings`, and beat the `config` file."""
    if preset not in PRESETS:
        raise InputError(f"--preset {preset}", "no such preset", f"Use {' or '.join(PRESETS)}.")
    settings = read_settings(TlsSettings, PRESETS[preset], config, **{"seed": run.seed} | changes)
    network_builder(settings.network)
    sources, files = (
        find_sources(slides, slide_mpp, out),
        OutlineFiles(annotations, out, annotations_mpp),
    )
    classes = settings.classes or classes_in(
        label for s in sources for label in files.labels(s.slide)
    )
    if not classes:
        cause = "no file there is named after a slide and has an outline with a class"
        raise InputError(annotations, cause, "Classify the outlines, and save <slide>.geojson.")

    with RunFolder(out, "train-tls", settings.model_dump(), overwrite=run.overwrite) as folder:
        labelled, states = _prepare(folder, sources, files, classes, settings, run)
        usable = [source for source in sources if source.slide in labelled]
        split = split_patients(usable, settings.seed)
        parts = {name: [s for s in usable if split[s.patient] == name] for name in SPLITS}
        training, validation = ([labelled[s.slide] for s in parts[name]] for name in SPLITS[:2])
        _log.info(
            "Classes: %s. Slides: %s.",
            ", ".join(classes),
            ", ".join(f"{len(own)} {name}" for name, own in parts.items()),
        )

        def fit(_: None, staging: Path) -> Result:
            model, history = train_model(
                training, validation, classes, settings, device=run.device, progress=run.progress
            )
            model.save(staging)
            return Result(values={"history": list(map(asdict, history))})

        seen = [
            slide_item(s, files.of(s.slide), files.mpp, name).inputs
            for name in SPLITS[:2]
            for s in parts[name]
        ]
        item = Item("model", fingerprint(classes, training[0].bag.encoder, *seen), None)
        history = run_items(folder, "model", [item], fit, keep_going=False)[0].values["history"]

        # The test figure comes from the commands that a user would run, so the two cannot differ.
        again = replace(run, overwrite=True)
        segment_sources(parts["test"], folder.path / "test", folder.path, again)
        test = evaluate_tls(
            folder.path / "test",
            folder.path / "test-scores",
            annotations=annotations,
            annotations_mpp=annotations_mpp,
            run=again,
        )
        states |= {
            p["slide"]: Result(status=p["status"], message=p["message"]) for p in test.problems
        }

        rows = results.slide_rows(sources, [states[s.slide] for s in sources], ())
        rows = [row | {"split": split.get(row["patient"])} for row in rows]
        sizes = [
            {"split": name, "patients": len({s.patient for s in own}), "slides": len(own)}
            for name, own in parts.items()
        ]
        scores = ("mf1", "miou", "mf1_foreground", "miou_foreground", "per_class")
        return results.finish(
            folder,
            "Segmentation model",
            values={key: test[key] for key in scores} | {"classes": list(classes), "splits": sizes},
            facts={
                "Test mF1": test["mf1"],
                "Test mF1 without background": test["mf1_foreground"],
                "Test patients": test["patients"],
                "Classes": ", ".join(classes),
            },
            slides=rows,
            sections=[_training_section(settings, sizes, history), *test.sections],
            notice=results.synthetic_notice(labelled),
        )


def _prepare(
    folder: RunFolder,
    sources: Sequence[SlideEntry],
    files: OutlineFiles,
    classes: Sequence[str],
    settings: TlsSettings,
    run: Run,
) -> tuple[dict[str, LabelledSlide], dict[str, Result]]:
    """The slides that have both context features and labels, and how it went for every slide."""
    job = BagJob(
        mpp=settings.mpp,
        size=settings.tile_px,
        encoder=settings.encoder,
        min_tissue=0,
        into=f"{STATE}/context",
    )
    labelled, states = {}, {}
    for source, result in zip(sources, job.run(folder, sources, run), strict=True):
        name = source.slide
        states[name] = result
        if result.status != "ok":
            continue
        try:
            with open_slide(source.path, source.mpp) as slide:
                area = read_area(job.tissue_path(folder.path, name), slide)
                outlines = files.read(name, Frame(slide.bounds_px, slide.size_px), slide.mpp)
            notes = filter(None, (result.message, off_tissue_note(outlines, area)))
            states[name] = result.model_copy(update={"message": "; ".join(notes)})
            truth = ClassRegions.from_outlines(outlines, classes, area, files.of(name))
            bag = replace(read_bag(job.bag_path(folder.path, name)), slide_path=str(source.path))
            labelled[name] = LabelledSlide(name, source.patient, bag, truth)
        except InputError as error:
            states[name] = Result(status="failed", message=str(error))
    if not labelled:
        raise InputError("No slide can be trained on", next(iter(states.values())).message, "")
    return labelled, states


def _training_section(settings: TlsSettings, sizes: results.Rows, history: results.Rows) -> Section:
    series = {
        "training loss": [point["loss"] for point in history],
        "validation mF1": [point["validation_mf1"] for point in history],
    }
    curves = Picture(
        lines([point["step"] for point in history], series, "Step"),
        "Learning curves.",
        "learning-curves",
    )
    best = max(reversed(history), key=lambda point: point["validation_mf1"])
    method = (
        f"The network ({settings.network}) saw tiles of {settings.tile_px} px at {settings.mpp:g} "
        f"µm/px, with context from {settings.encoder} features through {settings.context_layers} "
        f"graph layers. It trained for {settings.steps:,} steps of {settings.batch_size} tiles. "
        f"The validation patients chose the weights of step {best['step']:,}; the scores below are "
        "of the test patients alone."
    )
    return Section("Training", method, sizes, [curves])
