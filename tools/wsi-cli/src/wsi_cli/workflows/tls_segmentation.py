"""`segment-tls`: outlines for QuPath, and tables of objects, slides and patients."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gcunet import LabelScheme, Screen, Segmenter
from gcunet.labels import MATURITIES, class_list
from wsi_cli.reports.formatting import plural
from wsi_cli.workflows.measure_job import MeasureJob, OutlinedSlide
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.outline_sources import OutlineFiles
from wsi_cli.workflows.segment_job import SegmentJob, load_segmenter
from wsi_cli.workflows.slide_sources import find_sources, slide_item
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.tls_record import outlines_path, tissue_path
from wsi_cli.workflows.tls_tables import Definitions, finish_segmentation
from wsi_cohort import Item, Result, RunFolder, SlideEntry, Sources, fingerprint, run_items
from wsi_core import InputError
from wsi_core.models import model_files
from wsi_tiling import read_annotations
from wsi_tiling.outlines.geojson import is_sealed

_log = logging.getLogger(__name__)
_FILES_VERSION = 2
"""Of what the work on a slide leaves for its tables."""


def segment_tls(
    slides: Sources,
    out: str | Path,
    *,
    slide_mpp: float | None = None,
    masks: str | Path | None = None,
    run: Run = DEFAULT_RUN,
    **options: Any,
) -> Summary:
    """The other keywords are those of `segment_sources`, with `model` among them."""
    return segment_sources(
        find_sources(slides, slide_mpp, out, masks, run), out, run=run, **options
    )


def segment_sources(
    entries: Sequence[SlideEntry],
    out: str | Path,
    *,
    model: str | Path | None = None,
    gate: bool = True,
    min_area_um2: float | None = None,
    merge_um: float | None = None,
    min_hole_um2: float | None = None,
    tumour: str | Path | None = None,
    margin_um: float = 500.0,
    outlines: str | Path | None = None,
    classes: str | Sequence[str] | None = None,
    label_map: Mapping[str, str] | None = None,
    write_masks: bool = False,
    all_slides: bool = False,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """With no `model`, the built-in screen outlines lymphoid aggregates.

    The tables come from the outline files as they stand: ours, or the user's edits to them, or
    their corrected copies in the folder `outlines`. `tumour` is a folder of tumour outlines.
    """
    asked = {"min_area_um2": min_area_um2, "merge_um": merge_um, "min_hole_um2": min_hole_um2}
    for name, value in (asked | {"margin_um": margin_um}).items():
        if not 0 <= (value or 0) < math.inf:
            raise InputError(f"--{name.replace('_', '-')} {value}", "not a size", "Give 0 or more.")
    model = Path(model).resolve() if model else None
    weights = fingerprint(*model_files(model)) if model else Screen.version
    segmenter = load_segmenter(model, weights, gate, run.own_device)
    rules = replace(segmenter.rules, **{k: float(v) for k, v in asked.items() if v is not None})
    corrected, tumours = (_files_for(entries, own, out) for own in (outlines, tumour))
    corrected = {slide: path for slide, path in corrected.items() if not is_sealed(path)}
    job = SegmentJob(model, weights, gate, rules, run.device, run.workers, run.item_progress)
    stored = {"model": model, "no_gate": (model and not gate) or None} | asked

    with RunFolder(
        out,
        "segment-tls",
        stored,
        overwrite=run.overwrite,
        shard=run.shard,
        is_users=lambda path: _is_users(Path(out), path),
    ) as folder:
        items = [slide_item(entry, weights, _FILES_VERSION) for entry in entries]
        states = run_items(
            folder,
            "slides",
            items,
            job,
            version=weights,
            is_divided=True,
            executor=run.executor,
            progress=run.progress,
        )
        sources = {}
        for entry in (e for e, own in zip(entries, states, strict=True) if own.status == "ok"):
            path = corrected.get(entry.slide) or outlines_path(folder.path, entry.slide)
            is_edited = entry.slide in corrected or folder.is_edited(
                "slides", entry.slide, path.name
            )
            sources[entry.slide] = OutlinedSlide(entry, path, tumours.get(entry.slide), is_edited)
        if edited := {name for name, own in sources.items() if own.is_edited}:
            _log.info("The tables take your own outlines of %s.", plural(len(edited), "slide"))
        scheme = _scheme(segmenter, [sources[name].outlines for name in edited], classes, label_map)
        measure = MeasureJob(
            folder.path, scheme, margin_um, segmenter.mpp if write_masks else None, run.seed or 0
        )
        settings = scheme.classes, scheme.label_map, margin_um, measure.mask_mpp, measure.seed
        inputs = {item.key: item.inputs for item in items}
        measuring = [
            Item(
                name,
                fingerprint(
                    inputs[name],
                    own.outlines,
                    own.tumour,
                    own.is_edited,
                    tissue_path(folder.path, name),
                    *settings,
                ),
                own,
            )
            for name, own in sources.items()
        ]
        done = run_items(
            folder,
            "tables",
            measuring,
            measure,
            version=weights,
            executor=run.executor,
            progress=run.progress,
        )
        for entry in (entry for entry in entries if entry.slide not in sources):
            # Its old mask and pictures must not stay beside a slide that has no outlines now.
            folder.commit("tables", entry.slide, "", Result(status="failed"), folder.new_staging())
        measured = dict(zip(sources, done, strict=True))
        joined = [
            _joined(own, measured.get(entry.slide))
            for entry, own in zip(entries, states, strict=True)
        ]
        if tumour and (lacking := sources.keys() - tumours.keys()):
            _log.warning(
                "Left out of the figures by zone: %s with no tumour outlines, such as %s.",
                plural(len(lacking), "slide"),
                min(lacking),
            )
        definitions = Definitions(
            segmenter, scheme.classes, rules, margin_um if tumour else None, run.seed or 0
        )
        return finish_segmentation(folder, entries, joined, edited, definitions, all_slides)


def _is_users(root: Path, path: Path) -> bool:
    return path == outlines_path(root, path.stem) and not is_sealed(path)


def _files_for(
    entries: Sequence[SlideEntry], folder: str | Path | None, out: str | Path
) -> dict[str, Path]:
    if folder is None:
        return {}
    files = OutlineFiles(folder, out)
    if not (found := {e.slide: path for e in entries if (path := files.find(e.slide))}):
        raise InputError(folder, "no file there is named after a slide", "Name each as its slide.")
    return found


def _scheme(
    segmenter: Segmenter,
    edited: Sequence[Path],
    classes: str | Sequence[str] | None,
    label_map: Mapping[str, str] | None,
) -> LabelScheme:
    """The segmenter's classes, then the user's; or else any maturities that their edits bring."""
    labels: set[str | None] = set()
    for path in edited:
        with suppress(InputError):  # Measuring that slide says why.
            labels |= {outline.label for outline in read_annotations(path)}
    found = LabelScheme.for_labels({*labels, *(label_map or {}).values()}, None, label_map).classes
    more = (
        class_list(classes)
        if isinstance(classes, str)
        else classes or [c for c in found if c in MATURITIES]
    )
    own = {name.casefold(): name for name in (*segmenter.classes, *more)}
    own |= {name.casefold(): name for name in segmenter.classes}
    return LabelScheme(tuple(own.values()), label_map or {})


def _joined(segmented: Result, measured: Result | None) -> Result:
    if measured is None:
        return segmented
    message = "; ".join(filter(None, (segmented.message, measured.message)))
    return Result(
        status=measured.status, message=message, values=segmented.values | measured.values
    )
