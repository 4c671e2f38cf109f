"""From what the user named to open slides with their tissue."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import shapely

from wsi_cohort import Item, Result, SlideEntry, Sources, find_slides, fingerprint
from wsi_core import InputError
from wsi_tiling import SLIDE_SUFFIXES, Slide, Tissue, find_tissue, open_slide, read_annotations

# Beyond this, tiles are visibly blurred.
_NOTABLE_ENLARGEMENT = 1.5


@dataclass(frozen=True)
class SlideSource:
    entry: SlideEntry
    default_mpp: float | None = None

    def open(self, *, need_scale: bool = True) -> Slide:
        path, mpp = self.entry.path, self.entry.mpp
        return open_slide(path, mpp, default_mpp=self.default_mpp, need_scale=need_scale)

    @contextmanager
    def with_tissue(self) -> Iterator[tuple[Slide, Tissue]]:
        with self.open() as slide:
            roi = None
            if self.entry.roi:
                outlines = read_annotations(self.entry.roi, slide)
                roi = shapely.union_all([outline.geometry for outline in outlines])
            yield slide, find_tissue(slide, roi=roi)

    def item(self, *other_inputs: object) -> "Item[SlideSource]":
        entry = self.entry
        row = str(entry.path.resolve()), entry.patient, entry.site, entry.mpp, self.default_mpp
        return Item(entry.slide, fingerprint(entry.path, entry.roi, *row, *other_inputs), self)


def find_sources(
    slides: Sources, slide_mpp: float | None, out: str | Path | None = None
) -> list[SlideSource]:
    entries = find_slides(slides, SLIDE_SUFFIXES, exclude=Path(out) if out else None)
    return with_scale(entries, slide_mpp)


def with_scale(entries: Sequence[SlideEntry], slide_mpp: float | None) -> list[SlideSource]:
    """`slide_mpp` corrects a lone slide. Among several it serves those with no usable scale."""
    if slide_mpp is None:
        return [SlideSource(entry) for entry in entries]
    if not 0 < slide_mpp < math.inf:
        raise InputError(f"--slide-mpp {slide_mpp}", "not a scale", "Give µm per pixel, as 0.5.")
    if len(entries) == 1:
        return [SlideSource(replace(entries[0], mpp=entries[0].mpp or slide_mpp))]
    stated: list[float | None] = []
    for entry in entries:
        with suppress(InputError), open_slide(entry.path, need_scale=False) as slide:
            stated += [] if entry.mpp else [slide.scale.mpp]
        if None in stated:
            break
    else:
        if any(mpp and abs(mpp / slide_mpp - 1) > 0.05 for mpp in stated):
            raise InputError(
                f"--slide-mpp {slide_mpp:g}",
                "every slide states a usable scale, so it is unclear which ones are wrong",
                "Leave it out, or correct those slides in a slide table's mpp column.",
            )
    return [SlideSource(entry, slide_mpp) for entry in entries]


def slide_result(slide: Slide, tissue: Tissue, tiles: int, mpp: float, **values: Any) -> Result:
    """The result of a slide that was read as `tiles` tiles at `mpp` µm/px."""
    measured = {"mpp": slide.mpp, "tissue_mm2": round(tissue.area_mm2, 6), "tiles": tiles}
    if not tiles:
        message = f"{slide.path}: no stained tissue was found. Check its picture in the report."
        return Result(status="no-tissue", message=message, values=measured)
    notes = [slide.scale.problem]
    if slide.mpp > _NOTABLE_ENLARGEMENT * mpp:
        notes.append(f"it was enlarged from {slide.mpp:g} to {mpp:g} µm/px")
    return Result(message="; ".join(filter(None, notes)), values=measured | values)
