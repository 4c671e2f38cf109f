"""`segment-tls`: outlines for QuPath, and tables of objects, slides and patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from gcunet import Screen, Segmenter, TlsModel, class_colours, segment_slide
from wsi_cli.reports.overlays import (
    TISSUE_LEGEND,
    draw_outlines,
    draw_tissue,
    preview,
    save_picture,
)
from wsi_cli.reports.page import Section
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_job import write_tissue
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.slide_sources import (
    QUALITY_COLUMNS,
    find_sources,
    slide_item,
    slide_result,
    slide_with_tissue,
)
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.tls_record import (
    RECORD_FILE,
    SegmentationRecord,
    SlideRecord,
    outlines_path,
    plain_preview_path,
    tissue_path,
)
from wsi_cohort import Result, RunFolder, SlideEntry, Sources, fingerprint, run_items
from wsi_core import Progress
from wsi_core.models import model_files
from wsi_tiling import Outline, write_annotations

_OBJECT_COLUMNS = ("slide", "patient", "object", "class", "area_mm2", "x_px", "y_px", "confidence")
_SCREEN_NOTICE = (
    "These outlines are candidates for a pathologist to correct and grade, not TLS. The screen "
    "learnt from colorectal tissue alone, and can mark other dark, crowded tissue."
)


def segment_tls(
    slides: Sources,
    out: str | Path,
    *,
    model: str | Path | None = None,
    all_slides: bool = False,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """With no `model`, the built-in screen outlines lymphoid aggregates."""
    return segment_sources(find_sources(slides, slide_mpp, out), out, model, run, all_slides)


def segment_sources(
    entries: Sequence[SlideEntry],
    out: str | Path,
    model: str | Path | None,
    run: Run,
    all_slides: bool = False,
) -> Summary:
    model = Path(model).resolve() if model else None
    weights = fingerprint(*model_files(model)) if model else Screen.version
    job = _SegmentJob(model, weights, run.device, run.workers, run.item_progress)
    segmenter = job.load()
    config = segmenter.config if isinstance(segmenter, TlsModel) else None
    with RunFolder(out, "segment-tls", {"model": model}, overwrite=run.overwrite) as folder:
        items = [slide_item(entry, weights) for entry in entries]
        done = run_items(
            folder,
            "slides",
            items,
            job,
            version=weights,
            executor=run.executor,
            progress=run.progress,
        )
        rows = results.slide_rows(
            entries, done, QUALITY_COLUMNS, results.slides_not_used(entries, all_slides)
        )
        objects = {
            row["slide"]: [
                {"slide": row["slide"], "patient": row["patient"], **found}
                for found in result.values.get("objects", ())
            ]
            for row, result in zip(rows, done, strict=True)
        }
        rows = [row | _densities([row], objects, segmenter.classes) for row in rows]
        patients = _patient_rows(rows, objects, segmenter.classes)
        record = SegmentationRecord(
            classes=segmenter.classes,
            mpp=segmenter.mpp,
            seen_patients=config.seen_patients if config else (),
            seen_slides=config.seen_slides if config else (),
            slides=[
                SlideRecord(
                    **{k: row[k] for k in ("slide", "patient", "status", "mpp")},
                    bounds_px=result.values.get("bounds_px"),
                    size_px=result.values.get("size_px"),
                    path=str(entry.path.resolve()),
                )
                for entry, row, result in zip(entries, rows, done, strict=True)
            ],
            label_map=config.settings.label_map if config else {},
        )
        total = _densities(rows, objects, segmenter.classes)
        noun = "object" if config else "candidate"
        pictures = results.slide_pictures(folder.path, rows, "count", noun)
        legend = {**class_colours(segmenter.classes), **TISSUE_LEGEND}
        method = (
            f"Tissue was analysed at {segmenter.mpp:g} µm/px, and objects under "
            f"{segmenter.min_area_um2:,.0f} µm² were dropped. Densities are per mm² of analysed "
            "tissue, and a patient's slides are pooled by area."
        )
        synthetic = results.synthetic_notice(objects, record.seen_patients)
        everything = [found for own in objects.values() for found in own]
        return results.finish(
            folder,
            "Segmentation" if config else "Lymphoid aggregates: candidates for review",
            values=total,
            facts={
                "Slides done": results.slides_done(rows),
                f"{noun.capitalize()}s": total["count"],
                "Per mm² of tissue": total["per_mm2"],
            },
            slides=rows,
            tables={
                "objects.csv": pd.DataFrame(everything, columns=_OBJECT_COLUMNS),
                "patients.csv": pd.DataFrame(patients or {"patient": []}, dtype=object),
            },
            texts={RECORD_FILE: record.model_dump_json(indent=2)},
            sections=[
                Section("Outlines", pictures=pictures, legend=legend),
                Section("Patients", method, patients),
            ],
            notice=synthetic if config else f"{synthetic} {_SCREEN_NOTICE}".strip(),
        )


def _densities(
    slides: results.Rows, objects: Mapping[str, results.Rows], classes: Sequence[str]
) -> dict[str, Any]:
    """Pooled over the slides that are ok. With none, every figure is missing, not zero."""
    analysed = [row for row in slides if row["status"] == "ok"]
    tissue_mm2 = sum(row["tissue_mm2"] for row in analysed)
    pooled = [found for row in analysed for found in objects[row["slide"]]]
    figures: dict[str, Any] = {}
    for name in (None, *classes):
        areas = [found["area_mm2"] for found in pooled if name in (None, found["class"])]
        suffix = f"_{name}" if name else ""
        figures[f"count{suffix}"] = len(areas) if analysed else None
        figures[f"area_mm2{suffix}"] = round(sum(areas, 0.0), 6) if analysed else None
        figures[f"per_mm2{suffix}"] = round(len(areas) / tissue_mm2, 6) if analysed else None
    return figures


def _patient_rows(
    slides: results.Rows, objects: Mapping[str, results.Rows], classes: Sequence[str]
) -> list[dict[str, Any]]:
    by_patient: dict[str, list[Mapping[str, Any]]] = {}
    for row in slides:
        if not row["left_out"]:
            by_patient.setdefault(row["patient"], []).append(row)
    rows = []
    for patient, own in by_patient.items():
        areas = [row["tissue_mm2"] for row in own if row["status"] == "ok"]
        rows.append(
            {
                "patient": patient,
                "site": own[0]["site"],
                "slides": len(own),
                "slides_ok": len(areas),
            }
            | {"tissue_mm2": round(sum(areas), 6) if areas else None}
            | _densities(own, objects, classes)
        )
    return rows


@dataclass(frozen=True)
class _SegmentJob:
    model: Path | None
    weights: str
    """The model's fingerprint, so that one retrained in place is loaded again."""
    device: str
    workers: int | None
    progress: Progress = field(compare=False)

    @lru_cache(maxsize=1)  # noqa: B019 - a worker should keep its one model
    def load(self) -> Segmenter:
        return TlsModel.load(self.model, self.device) if self.model else Screen(self.device)

    def __call__(self, entry: SlideEntry, staging: Path) -> Result:
        name, segmenter = entry.slide, self.load()
        colours = class_colours(segmenter.classes)
        with slide_with_tissue(entry, self.workers) as (slide, tissue):
            outlines, tissue, tiles, damaged = segment_slide(
                slide, tissue, segmenter, workers=self.workers, progress=self.progress
            )
            if tiles:
                write_annotations(
                    outlines_path(staging, name), outlines, slide, colours=colours, sealed=True
                )
                write_tissue(tissue_path(staging, name), slide, tissue)
            image = preview(slide, tissue)
            save_picture(plain_preview_path(staging, name), image)
            image = draw_tissue(image, slide.bounds_px, tissue)
            shapes = ((outline.geometry, colours[outline.label or ""]) for outline in outlines)
            save_picture(
                results.preview_path(staging, name),
                draw_outlines(image, slide.bounds_px, shapes, width=4),
            )
            objects = [
                _describe(number, outline, slide.mpp) for number, outline in enumerate(outlines, 1)
            ]
            return slide_result(
                slide,
                tissue,
                tiles,
                segmenter.mpp,
                damaged,
                objects=objects,
                size_px=slide.size_px,
                bounds_px=slide.bounds_px,
            )


def _describe(number: int, outline: Outline, mpp: float) -> dict[str, Any]:
    centre = outline.geometry.centroid
    return {
        "object": number,
        "class": outline.label,
        "area_mm2": round(outline.geometry.area * mpp**2 / 1e6, 8),
        "x_px": round(centre.x),
        "y_px": round(centre.y),
        **outline.measurements,
    }
