"""`evaluate-tls`: predicted outlines against true ones, over the area that was analysed."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gcunet import CANDIDATE, LabelScheme, class_colours, score
from gcunet.labels import BACKGROUND, class_list
from gcunet.metrics import MATCH_IOU, MEANS, OBJECT_MEASURES, Array, class_score, estimate
from wsi_cli.reports.estimates import split_estimates, write_estimates
from wsi_cli.reports.formatting import sentences
from wsi_cli.reports.page import Picture, Section
from wsi_cli.workflows import results
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.outline_sources import OutlineFiles
from wsi_cli.workflows.slide_sources import find_sources
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.tls_record import RECORD_FILE, read_record, seen_among
from wsi_cli.workflows.tls_scoring import Analysed, from_record, from_slide, score_slide
from wsi_cohort import Item, Result, RunFolder, SlideEntry, Sources, run_items
from wsi_cohort.stats.bootstrap import RESAMPLES
from wsi_core import InputError
from wsi_tiling import read_annotations

_log = logging.getLogger(__name__)
_EXAMPLES_A_KIND = 6
_FEW_PATIENTS = 10


def evaluate_tls(
    predictions: str | Path,
    out: str | Path,
    *,
    annotations: str | Path,
    annotations_mpp: float | None = None,
    classes: str | Sequence[str] | None = None,
    label_map: Mapping[str, str] | None = None,
    slides: Sources | None = None,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """Patients that the model has seen are left out. Another tool's outlines need `slides`.

    `classes` and `label_map` are as in training, and apply to both sides.
    """
    predictions, truth = Path(predictions), OutlineFiles(annotations, out, annotations_mpp)
    if Path(out).resolve() == predictions.resolve():
        raise InputError(out, "it holds the predictions", "Choose another folder with -o.")
    sources = find_sources(slides, slide_mpp, out, run=run) if slides else []
    classes = class_list(classes) if isinstance(classes, str) else classes
    cases: Sequence[tuple[SlideEntry, partial[Analysed]]]
    seen: list[str] = []
    trained_on: Sequence[str] = ()
    if (predictions / RECORD_FILE).is_file():
        if truth.folder.resolve() == predictions.resolve():
            cause = "the predictions would be scored against themselves"
            raise InputError(annotations, cause, "Keep the true outlines in a folder of their own.")
        record = read_record(predictions)
        wanted, trained_on = {entry.slide for entry in sources}, record.seen_patients
        chosen = [slide for slide in record.slides if slide.slide in wanted or not wanted]
        seen = sorted(trained := seen_among(chosen, record))
        cases = [
            (
                SlideEntry(path=predictions, slide=slide.slide, stated_patient=slide.patient),
                partial(from_record, predictions, slide),
            )
            for slide in chosen
            if slide.patient not in trained
        ]
        if not cases:
            cause = "it has no slide of a patient that the model was not trained on"
            raise InputError(predictions, cause, "Segment other patients' slides, and score those.")
        classes = tuple(classes or record.classes)
        known = {k: v for k, v in record.label_map.items() if LabelScheme(classes).name_of(v)}
        scheme = LabelScheme(classes, {**known, **(label_map or {})}, classes == (CANDIDATE,))
    elif sources:
        files = OutlineFiles(predictions, exclude=out)
        cases = [(entry, partial(from_slide, files.only(entry.slide), entry)) for entry in sources]
        labels: set[str | None] = set()
        for entry, own in ((entry, own) for entry in sources for own in (files, truth)):
            with suppress(InputError):  # Scoring that slide says why.
                labels |= {outline.label for outline in read_annotations(own.of(entry.slide))}
        scheme = LabelScheme.for_labels(labels, classes, label_map)
    else:
        cause = "segment-tls did not write this folder, so the analysed area is unknown"
        raise InputError(predictions, cause, "Give the slides with --slides.")

    stored = {"predictions": predictions.resolve(), "annotations": truth.folder.resolve()}
    with RunFolder(out, "evaluate-tls", stored, overwrite=run.overwrite) as folder:
        items = [
            Item(entry.slide, None, (entry.slide, truth.only(entry.slide), load))
            for entry, load in cases
        ]
        work = partial(score_slide, scheme)
        done = run_items(
            folder, "scoring", items, work, executor=run.executor, progress=run.progress
        )
        rows = results.slide_rows([entry for entry, _ in cases], done, ["mf1"])
        notice = results.synthetic_notice((row["slide"] for row in rows), trained_on)
        return _report(folder, rows, done, scheme.classes, seen, run.seed or 0, notice)


def _report(
    folder: RunFolder,
    rows: results.Rows,
    done: Sequence[Result],
    classes: Sequence[str],
    seen: Sequence[str],
    seed: int,
    notice: str,
) -> Summary:
    scored = [(row, own.values) for row, own in zip(rows, done, strict=True) if own.status == "ok"]
    if not scored:
        raise InputError("No slide could be scored", done[0].message, "")
    patients, patient_of = np.unique([row["patient"] for row, _ in scored], return_inverse=True)
    areas, near, objects = np.zeros((3, len(patients), *(len(classes) + 1,) * 2))
    for total, key in ((areas, "areas"), (near, "near"), (objects, "objects")):
        np.add.at(total, patient_of, [values[key] for _, values in scored])

    found = {name: estimate(measure, areas, seed) for name, measure in MEANS.items()}
    found["mf1_tiles_with_objects"] = estimate(MEANS["mf1"], near, seed)
    detection = {
        name: estimate(measure, objects, seed) for name, measure in OBJECT_MEASURES.items()
    }
    values: dict[str, Any] = {"patients": len(patients), "left_out_patients": list(seen)}
    for name, own in (found | detection).items():
        values |= {
            name: own.value,
            f"{name}_interval": None if own.lower is None else [own.lower, own.upper],
        }
    names = [BACKGROUND, *classes]
    per_class = [
        {"class": own.pop("name"), **own}
        for own in map(asdict, score(areas.sum(0), classes).per_class)
    ]
    with_intervals = [
        {"class": row["class"]}
        | {
            key: estimate(partial(class_score, key, names.index(row["class"])), areas, seed)
            for key in list(row)[1:]
        }
        for row in per_class
    ]
    means = [{"measure": name, "value": own} for name, own in (found | detection).items()]

    method = (
        "Scores come from areas summed over all the analysed tissue. BG is the background. The 95% "
        f"intervals are percentiles of {RESAMPLES:,} bootstrap resamples of the "
        f"{len(patients)} patients.{few_patients_caveat(len(patients))}"
    )
    if seen:
        left_out = f"{len(seen)} patients trained the model or chose its weights, and are left out."
        _log.info(left_out)
        method += f" {left_out}"
    overall = (
        "The means are over the classes, with and without the background (_foreground). "
        "mf1_tiles_with_objects takes only the 224 µm tiles that hold a part of a true object. An "
        f"object is detected if one outline overlaps it with an IoU above {MATCH_IOU}; "
        "class_agreement is among those."
    )
    slides = results.existing_pictures(
        (
            results.preview_path(folder.path, row["slide"]),
            f"{row['slide']}: mF1 {row['mf1'] or 0:.2f}",
        )
        for row in sorted((row for row, _ in scored), key=lambda row: row["mf1"] or 0)
    )
    examples = [
        Picture(folder.path / example["file"], example["caption"])
        for kind in ("missed", "false", "misnamed", "found")
        for example in [e for _, own in scored for e in own["examples"] if e["kind"] == kind][
            :_EXAMPLES_A_KIND
        ]
    ]
    counts = _matrix(
        objects.sum(0).astype(int),
        ["none (false)", *classes],
        ["missed", *(f"as {c}" for c in classes)],
    )
    copied = sum(own["copied"] for _, own in scored)
    legend, left = class_colours(classes), "The truth is on the left."
    return results.finish(
        folder,
        "Segmentation scores",
        values=values | {"per_class": per_class, "object_confusion": counts},
        facts={
            "mF1": str(found["mf1"]),
            "mIoU": str(found["miou"]),
            "mF1 without background": str(found["mf1_foreground"]),
            "Detection F1": str(detection["detection_f1"]),
            "Patients scored": len(patients),
            "Slides scored": results.slides_done(rows),
        },
        slides=rows,
        tables={
            "classes.csv": pd.DataFrame(split_estimates(with_intervals)),
            "scores.csv": pd.DataFrame(split_estimates(means)),
        },
        sections=[
            Section("Scores by class", method, write_estimates(with_intervals)),
            Section("Overall scores", overall, write_estimates(means)),
            Section("Confusion, in objects", rows=counts, name="object-confusion"),
            Section(
                "Confusion, in mm²",
                rows=_matrix(areas.sum(0), names, [f"as {n}" for n in names]),
                name="confusion",
            ),
            Section(
                "Examples",
                f"{left} Mistakes come first." * bool(examples),
                pictures=examples,
                legend=legend,
            ),
            Section(
                "True and predicted outlines",
                f"{left} The worst slides come first.",
                pictures=slides,
                legend=legend,
                wide=True,
            ),
        ],
        notice=sentences(notice, _doubts(objects.sum(0), classes, copied)),
    )


def few_patients_caveat(patients: int) -> str:
    return " With so few patients, the intervals are too narrow." * (1 < patients < _FEW_PATIENTS)


def _doubts(counts: Array, classes: Sequence[str], copied: int) -> str:
    true, said = counts.sum(1)[1:], counts.sum(0)[1:]
    never = [name for name, a, b in zip(classes, true, said, strict=True) if a and not b]
    return sentences(
        copied
        and f"{copied:,} of the {true.sum():,.0f} true outlines have the very shape of a predicted "
        "one. For those, the scores show what the reviewer kept, and not what is right.",
        never
        and f"No object was called {' or '.join(never)}, though the truth has some. Do not trust "
        "counts of zero for them.",
    )


def _matrix(table: Array, rows: Sequence[str], columns: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {"true class": name} | dict(zip(columns, own, strict=True))
        for name, own in zip(rows, table.tolist(), strict=True)
    ]
