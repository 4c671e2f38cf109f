"""`evaluate-tls`: predicted outlines against true ones, over the area that was analysed."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import ValidationError
from shapely.geometry.base import BaseGeometry

from gcunet import CANDIDATE, ClassRegions, class_colours, classes_in, confusion_areas, score
from gcunet.labels import BACKGROUND
from wsi_cli.reports.overlays import draw_outlines, preview, save_picture
from wsi_cli.reports.page import Section
from wsi_cli.workflows import results
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.outline_sources import OutlineFiles, off_tissue_note
from wsi_cli.workflows.slide_sources import find_sources, read_area, slide_with_tissue
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.tls_record import (
    RECORD_FILE,
    SegmentationRecord,
    SlideRecord,
    outlines_path,
    plain_preview_path,
    tissue_path,
)
from wsi_cohort import Item, Result, RunFolder, SlideEntry, Sources, patient_key, run_items
from wsi_core import InputError
from wsi_tiling import Frame, read_annotations
from wsi_tiling.readers.base import Box

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Analysed:
    """A slide as it was segmented."""

    area: BaseGeometry
    mpp: float
    bounds_px: Box
    size_px: tuple[int, int] | None
    image: Image.Image
    outlines: Path


def evaluate_tls(
    predictions: str | Path,
    out: str | Path,
    *,
    annotations: str | Path,
    annotations_mpp: float | None = None,
    slides: Sources | None = None,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """Patients that the model has seen are left out. Another tool's outlines need `slides`."""
    predictions, truth = Path(predictions), OutlineFiles(annotations, out, annotations_mpp)
    if Path(out).resolve() == predictions.resolve():
        raise InputError(out, "it holds the predictions", "Choose another folder with -o.")
    sources = find_sources(slides, slide_mpp, out) if slides else []
    cases: Sequence[tuple[SlideEntry, partial[_Analysed]]]
    seen: list[str] = []
    if (predictions / RECORD_FILE).is_file():
        if truth.folder.resolve() == predictions.resolve():
            cause = "the predictions would be scored against themselves"
            raise InputError(annotations, cause, "Keep the true outlines in a folder of their own.")
        record = _read_record(predictions / RECORD_FILE)
        wanted = {entry.slide for entry in sources}
        chosen = [slide for slide in record.slides if slide.slide in wanted or not wanted]
        trained = set(map(patient_key, record.seen_patients))
        trained |= {patient_key(s.patient) for s in chosen if s.slide in record.seen_slides}
        seen = sorted({slide.patient for slide in chosen if patient_key(slide.patient) in trained})
        cases = [
            (
                SlideEntry(path=predictions, slide=slide.slide, stated_patient=slide.patient),
                partial(_from_record, predictions, slide),
            )
            for slide in chosen
            if patient_key(slide.patient) not in trained
        ]
        if not cases:
            cause = "it has no slide of a patient that the model was not trained on"
            raise InputError(predictions, cause, "Segment other patients' slides, and score those.")
        classes = record.classes
    elif sources:
        files = OutlineFiles(predictions, exclude=out)
        cases = [(entry, partial(_from_slide, files, entry)) for entry in sources]
        classes = classes_in(
            label for entry in sources for f in (files, truth) for label in f.labels(entry.slide)
        )
    else:
        cause = "segment-tls did not write this folder, so the analysed area is unknown"
        raise InputError(predictions, cause, "Give the slides with --slides.")

    with RunFolder(
        out,
        "evaluate-tls",
        {"predictions": predictions.resolve(), "annotations": truth.folder.resolve()},
        overwrite=run.overwrite,
    ) as folder:
        items = [Item(entry.slide, None, (entry.slide, load)) for entry, load in cases]
        work = partial(_compare, truth, classes)
        done = run_items(
            folder, "scoring", items, work, executor=run.executor, progress=run.progress
        )
        rows = results.slide_rows([entry for entry, _ in cases], done, ["mf1"])
        return _report(folder, rows, done, classes, seen)


def _read_record(path: Path) -> SegmentationRecord:
    try:
        return SegmentationRecord.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(path, "it is damaged", "Run segment-tls again.") from error


def _from_record(root: Path, slide: SlideRecord) -> _Analysed:
    if slide.mpp is None or slide.bounds_px is None:
        raise InputError(slide.slide, "it was not segmented", f"See {root / 'slides.csv'}.")
    picture = plain_preview_path(root, slide.slide)
    blank = Image.new(
        "RGB", (900, max(1, 900 * slide.bounds_px[3] // slide.bounds_px[2])), "whitesmoke"
    )
    return _Analysed(
        read_area(tissue_path(root, slide.slide), Frame(slide.bounds_px)),
        slide.mpp,
        slide.bounds_px,
        slide.size_px,
        Image.open(picture) if picture.is_file() else blank,
        outlines_path(root, slide.slide),
    )


def _from_slide(files: OutlineFiles, entry: SlideEntry) -> _Analysed:
    with slide_with_tissue(entry) as (slide, tissue):
        outlines = files.of(entry.slide)
        return _Analysed(
            tissue.geometry,
            slide.mpp,
            slide.bounds_px,
            slide.size_px,
            preview(slide, tissue),
            outlines,
        )


def _compare(
    truth: OutlineFiles, classes: Sequence[str], case: tuple[str, partial[_Analysed]], staging: Path
) -> Result:
    name, slide = case[0], case[1]()
    colours = list(class_colours(classes).values())
    regions, panels = [], []
    frame = Frame(slide.bounds_px, slide.size_px)
    true = truth.read(name, frame, slide.mpp)
    for path, outlines in (
        (truth.of(name), true),
        (slide.outlines, read_annotations(slide.outlines, frame)),
    ):
        if tuple(classes) == (CANDIDATE,):
            # The screen gives no maturity, so any outlined object is what it should find.
            outlines = [
                replace(o, label=CANDIDATE) if classes_in([o.label or "?"]) else o for o in outlines
            ]
        regions.append(ClassRegions.from_outlines(outlines, classes, slide.area, path))
        shapes = zip(regions[-1].regions, colours, strict=True)
        panels.append(draw_outlines(slide.image, slide.bounds_px, shapes, width=5))
    width, height = slide.image.size
    pair = Image.new("RGB", (2 * width + 20, height), "white")
    for index, panel in enumerate(panels):
        pair.paste(panel, (index * (width + 20), 0))
    save_picture(results.preview_path(staging, name), pair)
    mm2 = confusion_areas(*regions) * slide.mpp**2 / 1e6
    measured = {"mpp": slide.mpp, "tissue_mm2": round(mm2.sum(), 6), "mf1": score(mm2, classes).mf1}
    return Result(
        message=off_tissue_note(true, slide.area), values=measured | {"confusion_mm2": mm2.tolist()}
    )


def _report(
    folder: RunFolder,
    rows: results.Rows,
    done: Sequence[Result],
    classes: Sequence[str],
    seen: Sequence[str],
) -> Summary:
    matrices = [result.values["confusion_mm2"] for result in done if result.status == "ok"]
    if not matrices:
        raise InputError("No slide could be scored", done[0].message, "")
    confusion = np.sum(matrices, axis=0)
    scores = asdict(score(confusion, classes))
    per_class = [{"class": row.pop("name"), **row} for row in scores.pop("per_class")]
    scored = [row for row in rows if row["status"] == "ok"]
    patients = len({row["patient"] for row in scored})
    names = (BACKGROUND, *classes)
    areas = [
        {
            "true class": name,
            **{f"as {other}": float(area) for other, area in zip(names, row, strict=True)},
        }
        for name, row in zip(names, confusion, strict=True)
    ]
    method = "Scores come from areas summed over all the analysed tissue. BG is the background."
    if seen:
        left_out = f"{len(seen)} patients trained the model or chose its weights, and are left out."
        _log.info(left_out)
        method += f" {left_out}"
    pictures = results.existing_pictures(
        (
            results.preview_path(folder.path, row["slide"]),
            f"{row['slide']}: mF1 {row['mf1'] or 0:.2f}",
        )
        for row in sorted(scored, key=lambda row: row["mf1"] or 0)
    )
    return results.finish(
        folder,
        "Segmentation scores",
        values=scores
        | {"per_class": per_class, "patients": patients, "left_out_patients": list(seen)},
        facts={
            "mF1": scores["mf1"],
            "mIoU": scores["miou"],
            "mF1 without background": scores["mf1_foreground"],
            "Patients scored": patients,
            "Slides scored": results.slides_done(rows),
        },
        slides=rows,
        sections=[
            Section("Scores by class", method, per_class, name="classes"),
            Section("Confusion, in mm²", rows=areas, name="confusion"),
            Section(
                "True and predicted outlines",
                "The truth is on the left. The worst slides come first.",
                pictures=pictures,
                legend=class_colours(classes),
                wide=True,
            ),
        ],
        notice=results.synthetic_notice(row["slide"] for row in rows),
    )
