"""One slide's predicted outlines against its true ones."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image
from shapely.geometry.base import BaseGeometry

from gcunet import Labels, LabelScheme, class_colours, confusion_areas, score
from gcunet.metrics import confusion_counts, match_objects, tiles_with_objects
from wsi_cli.reports.crops import close_view, side_by_side
from wsi_cli.reports.overlays import draw_outlines, preview, save_picture
from wsi_cli.workflows import results
from wsi_cli.workflows.outline_sources import OutlineFiles, off_tissue_note
from wsi_cli.workflows.slide_sources import read_area, slide_with_tissue
from wsi_cli.workflows.tls_record import SlideRecord, outlines_path, plain_preview_path, tissue_path
from wsi_cohort import Result, SlideEntry
from wsi_cohort.run_folder import STATE
from wsi_core import InputError
from wsi_tiling import Frame, Outline, open_slide, read_annotations
from wsi_tiling.outlines.geojson import is_sealed
from wsi_tiling.readers.base import Box

_COPIED_SHARE = 0.001
"""Two outlines that differ by less of their area were not drawn apart."""


@dataclass(frozen=True)
class Analysed:
    """A slide as it was segmented."""

    area: BaseGeometry
    mpp: float
    bounds_px: Box
    size_px: tuple[int, int] | None
    image: Image.Image
    outlines: Path
    slide_path: str | Path | None
    is_ours: bool = False
    """Then its labels are class names, which no label map may turn into others."""


def from_record(root: Path, slide: SlideRecord) -> Analysed:
    if slide.mpp is None or slide.bounds_px is None:
        raise InputError(slide.slide, "it was not segmented", f"See {root / 'slides.csv'}.")
    if slide.is_sealed and not is_sealed(path := outlines_path(root, slide.slide)):
        cause = "it has been edited, so it is no longer the prediction"
        raise InputError(path, cause, "Segment into a new folder, and score that.")
    picture = plain_preview_path(root, slide.slide)
    blank = Image.new(
        "RGB", (900, max(1, 900 * slide.bounds_px[3] // slide.bounds_px[2])), "whitesmoke"
    )
    return Analysed(
        read_area(tissue_path(root, slide.slide), Frame(slide.bounds_px)),
        slide.mpp,
        slide.bounds_px,
        slide.size_px,
        Image.open(picture) if picture.is_file() else blank,
        outlines_path(root, slide.slide),
        slide.path,
        is_ours=True,
    )


def from_slide(files: OutlineFiles, entry: SlideEntry) -> Analysed:
    with slide_with_tissue(entry) as (slide, tissue):
        image, outlines = preview(slide, tissue), files.of(entry.slide)
        return Analysed(
            tissue.geometry, slide.mpp, slide.bounds_px, slide.size_px, image, outlines, entry.path
        )


def score_slide(
    scheme: LabelScheme,
    case: tuple[str, OutlineFiles, Callable[[], Analysed]],
    staging: Path,
) -> Result:
    """What either file says to ignore, or leaves outside its searched regions, is not scored."""
    name, truth, slide = case[0], case[1], case[2]()
    frame, classes = Frame(slide.bounds_px, slide.size_px), scheme.classes
    drawn, found = truth.read(name, frame, slide.mpp), read_annotations(slide.outlines, frame)
    renamed = {
        k: v
        for k, v in scheme.label_map.items()
        if not (slide.is_ours and k.casefold() in map(str.casefold, classes))
    }
    own_scheme = replace(scheme, label_map=renamed)
    said = own_scheme.apply(found, slide.area, slide.outlines)
    true = scheme.apply(drawn, said.regions.area, truth.of(name))
    if true.regions.area is not said.regions.area:
        said = own_scheme.apply(found, true.regions.area, slide.outlines)
    picture = _pair(slide.image, slide.bounds_px, (true, said), classes, width=5)
    save_picture(results.preview_path(staging, name), picture)
    to_mm2, pairs = slide.mpp**2 / 1e6, match_objects(true.objects, said.objects)
    areas = confusion_areas(true.regions, said.regions) * to_mm2
    near = confusion_areas(tiles_with_objects(true.regions, slide.mpp), said.regions) * to_mm2
    values: dict[str, Any] = {
        "mpp": slide.mpp,
        "tissue_mm2": round(areas.sum(), 6),
        "mf1": score(areas, classes).mf1,
        "areas": areas.tolist(),
        "near": near.tolist(),
        "objects": confusion_counts(pairs, classes).tolist(),
        "copied": sum(
            (a.geometry ^ b.geometry).area < _COPIED_SHARE * a.geometry.area
            for a, b in pairs
            if a and b
        ),
        "examples": [],
    }
    # Outlines can be scored without their slides.
    with suppress(InputError), open_slide(slide.slide_path or "", slide.mpp) as source:
        for kind, shape in _examples(pairs).items() if source.size_px == slide.size_px else ():
            file = f"{STATE}/examples/{name}/{len(values['examples'])}.jpg"
            save_picture(
                staging / file, _pair(*close_view(source, shape), (true, said), classes, width=3)
            )
            values["examples"].append(
                {"kind": kind[0], "caption": f"{name}: {kind[1]}", "file": file}
            )
    objects = [outline for outline in drawn if scheme.name_of(outline.label) in classes]
    return Result(message=off_tissue_note(objects, slide.area), values=values)


def _examples(
    pairs: Sequence[tuple[Outline | None, Outline | None]],
) -> dict[tuple[str, str], BaseGeometry]:
    """The largest object of each kind of outcome, by that kind and a caption."""
    largest: dict[str, tuple[str, BaseGeometry]] = {}
    for true, said in pairs:
        if true and said:
            kind = "found" if true.label == said.label else "misnamed"
            caption = f"{true.label} found" + f" as {said.label}" * (kind == "misnamed")
        else:
            kind, caption = (
                ("missed", f"{true.label} missed") if true else ("false", "a false object")
            )
        shape = next(filter(None, (true, said))).geometry
        if kind not in largest or shape.area > largest[kind][1].area:
            largest[kind] = caption, shape
    return {(kind, caption): shape for kind, (caption, shape) in largest.items()}


def _pair(
    image: Image.Image, box: Box, both: Sequence[Labels], classes: Sequence[str], width: int
) -> Image.Image:
    colours = class_colours(classes).values()
    return side_by_side(
        [
            draw_outlines(image, box, zip(own.regions.regions, colours, strict=True), width)
            for own in both
        ]
    )
