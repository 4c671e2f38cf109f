"""The tables, methods paragraph and report of `segment-tls`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from gcunet import ObjectRules, Screen, Segmenter, class_colours
from gcunet.measures import LYMPH_NODE_UM, ZONES, densities
from wsi_cli.reports.formatting import plural, sentences
from wsi_cli.reports.overlays import TISSUE_LEGEND
from wsi_cli.reports.page import Picture, Section
from wsi_cli.workflows import results
from wsi_cli.workflows.measure_job import NOT_COUNTED, ZONE_LEGEND, doubt_order
from wsi_cli.workflows.slide_sources import QUALITY_COLUMNS
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.tls_record import (
    RECORD_FILE,
    SegmentationRecord,
    SlideRecord,
    tissue_preview_path,
)
from wsi_cohort import Result, RunFolder, SlideEntry

if TYPE_CHECKING:
    from gcunet import TlsModel

_OBJECT_COLUMNS = (
    *("slide", "patient", "object", "class", "area_mm2", "x_px", "y_px", "confidence"),
    *("diameter_um", "circularity", "solidity", "lymph_node_sized"),
)
_ZONE_COLUMNS = ("tumour_distance_um", "zone")
_GALLERY_OBJECTS, _GALLERY_UNFLAGGED = 48, 24
_SCREEN_NOTICE = (
    "The screen's outlines are candidates for a pathologist to correct and grade, not TLS. It "
    "learnt from colorectal tissue alone, and can mark other dark, crowded tissue."
)


@dataclass(frozen=True)
class Definitions:
    """All that the figures mean."""

    segmenter: Segmenter
    classes: tuple[str, ...]
    rules: ObjectRules
    margin_um: float | None
    """None without tumour outlines."""
    seed: int

    @property
    def model(self) -> "TlsModel | None":
        return None if isinstance(self.segmenter, Screen) else cast("TlsModel", self.segmenter)

    def pooled(self, slides: Sequence[Result]) -> dict[str, Any]:
        """A slide that the user has not edited says nothing of classes that only they give."""
        analysed = [
            own.values
            | {"classes": self.classes if own.values["is_edited"] else self.segmenter.classes}
            for own in slides
            if own.status == "ok"
        ]
        return densities(analysed, self.classes, self.margin_um is not None)


def finish_segmentation(
    folder: RunFolder,
    entries: Sequence[SlideEntry],
    states: Sequence[Result],
    edited: Collection[str],
    definitions: Definitions,
    all_slides: bool,
) -> Summary:
    model, has_zones = definitions.model, definitions.margin_um is not None
    gate_columns = ("kept_tiles", "embedded_tiles") if model else ()
    rows = results.slide_rows(
        entries,
        states,
        (*QUALITY_COLUMNS, *gate_columns),
        results.slides_not_used(entries, all_slides),
    )
    rows = [
        row | {"edited": row["slide"] in edited} | definitions.pooled([own])
        for row, own in zip(rows, states, strict=True)
    ]
    objects, unflagged = (
        [
            {"slide": row["slide"], "patient": row["patient"]} | found
            for row, own in zip(rows, states, strict=True)
            for found in own.values.get(key, ())
        ]
        for key in ("objects", "unflagged")
    )
    patients, total = _patient_rows(rows, states, definitions), definitions.pooled(states)
    record = _record(entries, rows, states, definitions)
    noun = "object" if model or edited else "candidate"
    large = sum(found["lymph_node_sized"] for found in objects)
    facts = {
        "Slides done": results.slides_done(rows),
        f"{noun.capitalize()}s": total["count"],
        "Per mm² of tissue": total["per_mm2"],
    }
    facts |= {"Slides with your own outlines": len(edited)} if edited else {}
    facts |= {"As large as a lymph node": large} if large else {}
    shares = _shares(rows) if model else {}
    if model and model.uses_gate and shares["kept_share"] is not None:
        facts["Tiles that the gate kept"] = f"{shares['kept_share']:.1%}"
        if shares["embedded_share"] is not None:
            facts["Tiles embedded"] = f"{shares['embedded_share']:.1%}"

    colours, methods = class_colours(definitions.classes), _methods(definitions, rows, large)
    legend = colours | (ZONE_LEGEND if has_zones else {}) | TISSUE_LEGEND
    legend["not counted"] = NOT_COUNTED
    overlays = results.slide_pictures(
        folder.path, rows, "count", noun, otherwise=tissue_preview_path
    )
    synthetic = results.synthetic_notice((entry.slide for entry in entries), record.seen_patients)
    has_candidates = not model and (not edited or total[f"count_{Screen.classes[0]}"])
    columns = [*_OBJECT_COLUMNS, *_ZONE_COLUMNS * has_zones]
    shown = {"patient", "site", "slides_ok", "tissue_mm2", "count", "per_mm2"}
    shown |= {f"per_mm2_{part}" for part in (*definitions.classes, *ZONES)}
    brief = [{k: v for k, v in row.items() if k in shown} for row in patients]
    return results.finish(
        folder,
        "Lymphoid aggregates: candidates for review" if has_candidates else "Segmentation",
        values=total
        | shares
        | {"edited_slides": sorted(edited), "lymph_node_sized": large, "methods": methods},
        facts=facts,
        slides=rows,
        tables={
            "objects.csv": pd.DataFrame(objects, columns=columns),
            "patients.csv": pd.DataFrame(patients or {"patient": []}, dtype=object),
        },
        texts={RECORD_FILE: record.model_dump_json(indent=2), "methods.txt": methods + "\n"},
        sections=[
            Section("By class", rows=_class_rows(total, definitions)),
            Section("Patients", "patients.csv has more columns." * bool(brief), brief),
            Section("Outlines", pictures=overlays, legend=legend),
            *_galleries(folder.path, objects, unflagged, definitions),
            Section("Methods", methods),
        ],
        notice=sentences(synthetic, has_candidates and _SCREEN_NOTICE),
    )


def _class_rows(total: dict[str, Any], definitions: Definitions) -> list[dict[str, Any]]:
    zones = ZONES * (definitions.margin_um is not None)
    return [
        {"class": name or "all"}
        | {key: total[f"{key}{own}"] for key in ("count", "area_mm2", "per_mm2")}
        | {f"per_mm2_{zone}": total[f"per_mm2{own}_{zone}"] for zone in zones}
        for name in (*definitions.classes, *[None] * (len(definitions.classes) > 1))
        for own in [f"_{name}" if name else ""]
    ]


def _shares(rows: results.Rows) -> dict[str, float | None]:
    shares = {}
    for name in ("kept", "embedded"):
        known = [row for row in rows if row[f"{name}_tiles"] is not None]
        tiles = sum(row["tiles"] for row in known)
        shares[f"{name}_share"] = (
            sum(row[f"{name}_tiles"] for row in known) / tiles if tiles else None
        )
    return shares


def _patient_rows(
    slides: results.Rows, states: Sequence[Result], definitions: Definitions
) -> list[dict[str, Any]]:
    by_patient: dict[tuple[str, Any], list[Result]] = {}
    sites: dict[str, Any] = {}
    for row, own in zip(slides, states, strict=True):
        if not row["left_out"]:
            by_patient.setdefault(
                (row["patient"], sites.setdefault(row["patient"], row["site"])), []
            ).append(own)
    return [
        {"patient": patient, "site": site, "slides": len(own), "slides_ok": len(areas)}
        | {"tissue_mm2": round(sum(areas), 6) if areas else None}
        | definitions.pooled(own)
        for (patient, site), own in by_patient.items()
        for areas in [[slide.values["tissue_mm2"] for slide in own if slide.status == "ok"]]
    ]


def _record(
    entries: Sequence[SlideEntry],
    rows: results.Rows,
    states: Sequence[Result],
    definitions: Definitions,
) -> SegmentationRecord:
    config = definitions.model.config if definitions.model else None
    return SegmentationRecord(
        classes=definitions.segmenter.classes,
        mpp=definitions.segmenter.mpp,
        seen_patients=config.seen_patients if config else (),
        seen_slides=config.seen_slides if config else (),
        label_map=config.settings.label_map if config else {},
        slides=[
            SlideRecord(
                **{key: row[key] for key in ("slide", "patient", "status", "mpp")},
                bounds_px=own.values.get("bounds_px"),
                size_px=own.values.get("size_px"),
                path=str(entry.path.resolve()),
                is_sealed=True,
            )
            for entry, row, own in zip(entries, rows, states, strict=True)
        ],
    )


def _galleries(
    root: Path,
    objects: list[dict[str, Any]],
    unflagged: list[dict[str, Any]],
    definitions: Definitions,
) -> list[Section]:
    def caption(row: dict[str, Any]) -> str:
        sure = "" if row["confidence"] is None else f" ({row['confidence']:.2f})"
        large = ", as large as a lymph node" * row["lymph_node_sized"]
        return (
            f"{row['slide']} #{row['object']}: {row['class']}{sure}, {row['diameter_um']:,.0f} "
            f"µm{large}"
        )

    doubtful = sorted((row for row in objects if "picture" in row), key=doubt_order)[
        :_GALLERY_OBJECTS
    ]
    drawn = np.random.default_rng(definitions.seed).permutation(len(unflagged))[:_GALLERY_UNFLAGGED]
    sample = [
        Picture(root / row["picture"], f"{row['slide']} at {row['x_px']}, {row['y_px']}")
        for row in map(unflagged.__getitem__, drawn)
    ]
    return [
        Section(
            "Objects",
            f"{len(doubtful)} of {len(objects):,}, the least certain first, with their confidence "
            "and diameter. Your own have no confidence." * bool(doubtful),
            pictures=[Picture(root / row["picture"], caption(row)) for row in doubtful],
            small=True,
        ),
        Section(
            "Tissue that was not flagged",
            f"A random sample (seed {definitions.seed}). Look here for what was missed."
            * bool(sample),
            pictures=sample,
            small=True,
        ),
    ]


def _methods(definitions: Definitions, rows: results.Rows, large: int) -> str:
    edited = sum(row["edited"] for row in rows)
    model, rules = definitions.model, definitions.rules
    how = f"by the {Screen.version} screen, which finds dense lymphoid tissue"
    if model:
        how = f"by a {model.config.settings.network} network, and each object took the class "
        how += "with the most probability in it"
    trial = model.config.gate if model and model.uses_gate else None
    return sentences(
        f"Tissue was segmented at {definitions.segmenter.mpp:g} µm/px {how}.",
        trial
        and "The network ran only where a screening network flagged tissue, which had kept "
        f"{trial.kept} of {trial.objects} validation objects.",
        f"Holes under {rules.min_hole_um2:,.0f} µm² were filled."
        if rules.min_hole_um2
        else "No hole was filled.",
        f"Parts within {rules.merge_um:g} µm of each other were one object."
        if rules.merge_um
        else "Only parts that touched were one object.",
        f"Objects under {rules.min_area_um2:,.0f} µm² were dropped.",
        edited
        and f"The outlines of {plural(edited, 'slide')} were then edited by the user, "
        "and counted as drawn.",
        large
        and f"{plural(large, 'object')} of {LYMPH_NODE_UM:,} µm or more across "
        "may be lymph nodes; they were flagged, and counted.",
        "Densities are per mm² of analysed tissue, without regions marked Ignore, and a "
        "patient's slides were pooled by area.",
        definitions.margin_um is not None
        and f"The margin reached {definitions.margin_um:g} µm to each side of the tumour's "
        "border with other tissue, and an object belonged to the zone of its centre.",
        results.unused_slides_sentence(rows),
        f"We used gcunet {version('gcunet')}.",
    )
