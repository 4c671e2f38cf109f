"""From what the user named to open slides with their tissue."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from wsi_cli.reports.formatting import display
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.outline_sources import OutlineFiles
from wsi_cohort import Item, Result, SlideEntry, Sources, find_slides, fingerprint
from wsi_cohort.runner import map_safely
from wsi_core import InputError
from wsi_tiling import (
    SLIDE_SUFFIXES,
    Frame,
    Slide,
    Tissue,
    find_tissue,
    name_slides,
    open_slide,
    read_annotations,
)
from wsi_tiling.masks import repair
from wsi_tiling.readers.registry import slide_files
from wsi_tiling.scale import Scale

_log = logging.getLogger(__name__)
QUALITY_COLUMNS = ("mpp_source", "ink_mm2", "fragments_mm2", "damaged_tiles")
# Beyond this, tiles are visibly blurred.
_NOTABLE_ENLARGEMENT = 1.5
_NOTABLE_SHARE_DROPPED = 0.05


def find_sources(
    slides: Sources,
    slide_mpp: float | None,
    out: str | Path | None = None,
    masks: str | Path | None = None,
    run: Run = DEFAULT_RUN,
) -> list[SlideEntry]:
    files = OutlineFiles(masks, exclude=out) if masks else None

    def own_mask(path: Path, slide: str) -> Path | None:
        # Where masks lie among the slides, a picture is not its own mask.
        found = files.find(slide, as_mask=True) if files else None
        return None if found and found.resolve() == path.resolve() else found

    def name(found: Sequence[Path]) -> dict[Path, str]:
        named = name_slides(found)
        used = {mask.resolve() for pair in named.items() if (mask := own_mask(*pair))}
        return {path: slide for path, slide in named.items() if path.resolve() not in used}

    entries = find_slides(slides, SLIDE_SUFFIXES, name, exclude=Path(out) if out else None)
    if files:
        entries = [replace(e, mask=e.mask or own_mask(e.path, e.slide)) for e in entries]
        if not any(entry.mask for entry in entries):
            raise InputError(
                masks, "no file there is named after a slide", "Name each as its slide."
            )
    return with_scale(entries, slide_mpp, run)


def with_scale(
    entries: Sequence[SlideEntry], slide_mpp: float | None, run: Run
) -> list[SlideEntry]:
    """`slide_mpp` corrects a lone slide. Among several it serves those with no usable scale."""
    if slide_mpp is None:
        return list(entries)
    if not 0 < slide_mpp < math.inf:
        raise InputError(f"--slide-mpp {slide_mpp}", "not a scale", "Give µm per pixel, as 0.5.")
    unstated = [entry for entry in entries if entry.mpp is None]
    stated = {
        unstated[index].slide: own.mpp if len(entries) > 1 else None
        for index, own in map_safely(_stated_scale, [e.path for e in unstated], run.executor)
        if isinstance(own, Scale)
    }
    lacking = {name for name, mpp in stated.items() if mpp is None}
    if differing := sum(abs(mpp / slide_mpp - 1) > 0.05 for mpp in stated.values() if mpp):
        if not lacking:
            raise InputError(
                f"--slide-mpp {slide_mpp:g}",
                "every slide states a usable scale, so it is unclear which ones are wrong",
                "Leave it out, or correct those slides in a slide table's mpp column.",
            )
        _log.info(
            "--slide-mpp serves %d slides; %d keep another scale of their own",
            len(lacking),
            differing,
        )
    return [replace(entry, mpp=slide_mpp) if entry.slide in lacking else entry for entry in entries]


def _stated_scale(path: Path) -> Scale | None:
    with suppress(InputError), open_slide(path, need_scale=False) as slide:
        return slide.scale
    return None


@contextmanager
def slide_with_tissue(
    entry: SlideEntry, workers: int | None = None
) -> Iterator[tuple[Slide, Tissue]]:
    with open_slide(entry.path, entry.mpp) as slide:
        x, y, width, height = slide.bounds_px
        mask = read_area(entry.mask, slide) if entry.mask else None
        roi = (
            read_area(entry.roi, slide, shapely.box(x, y, x + width, y + height))
            if entry.roi
            else None
        )
        yield slide, find_tissue(slide, mask=mask, roi=roi, workers=workers)


def read_area(path: Path, slide: Slide | Frame, whole: BaseGeometry | None = None) -> BaseGeometry:
    """All that a file outlines, whatever the classes, less what it says to ignore.

    A file that only says what to ignore stands for the rest of `whole`.
    """
    outlines = read_annotations(path, slide)
    kept, ignored = (
        repair(shapely.union_all([o.geometry for o in outlines if o.is_ignored == wanted]))
        for wanted in (False, True)
    )
    if whole is not None and kept.is_empty and not ignored.is_empty:
        kept = whole
    return repair(kept.difference(ignored))


def slide_item(entry: SlideEntry, *other_inputs: object) -> Item[SlideEntry]:
    row = entry.mask, entry.roi, entry.patient, entry.site, entry.mpp
    files = slide_files(entry.path)
    inputs = fingerprint(*files, *row, *other_inputs)
    return Item(entry.slide, inputs, entry, str(entry.path.resolve()), size_of(files))


def size_of(files: Iterable[Path]) -> int:
    """In bytes, as a stand-in for the work that they will take."""
    inside = (own for file in files for own in (file.rglob("*") if file.is_dir() else [file]))
    return sum(file.stat().st_size for file in inside if file.is_file())


def slide_result(
    slide: Slide, tissue: Tissue, tiles: int, mpp: float, damaged_tiles: int, **values: Any
) -> Result:
    """The result of a slide that was read as `tiles` tiles at `mpp` µm/px, with any doubts."""
    areas = {
        "tissue_mm2": tissue.area_mm2,
        "ink_mm2": tissue.ink_mm2,
        "fragments_mm2": tissue.fragments_mm2,
    }
    measured = {
        "mpp": slide.mpp,
        "mpp_source": slide.scale.source,
        "tiles": tiles,
        "damaged_tiles": damaged_tiles,
    }
    measured |= {name: round(area, 6) for name, area in areas.items()}
    if not tiles:
        cause = (
            "its tissue is too little for a tile"
            if tissue.area_mm2
            else "no stained tissue was found"
        )
        message = f"{slide.path}: {cause}. Check its picture in the report."
        return Result(status="no-tissue", message=message, values=measured)
    notes = [slide.scale.problem]
    if slide.mpp > _NOTABLE_ENLARGEMENT * mpp:
        notes.append(f"it was enlarged from {slide.mpp:g} to {mpp:g} µm/px")
    if damaged_tiles:
        notes.append(f"{damaged_tiles} damaged tiles were left out")
    elif tissue.damaged_share:
        notes.append("a part of it is damaged")
    for what, area in (
        ("ink or margin", tissue.ink_mm2),
        ("small fragments", tissue.fragments_mm2),
    ):
        if area > _NOTABLE_SHARE_DROPPED * tissue.area_mm2:
            notes.append(f"{display(area)} mm² of {what} dropped")
    return Result(message="; ".join(filter(None, notes)), values=measured | values)
