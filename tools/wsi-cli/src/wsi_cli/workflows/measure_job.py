"""One slide's table rows and pictures, from its outline file as that now stands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image
from shapely.geometry.base import BaseGeometry

from gcunet import LabelScheme, class_colours
from gcunet.measures import TumourZones, describe_object, without_overlaps
from wsi_cli.reports.crops import close_view
from wsi_cli.reports.overlays import draw_outlines, save_picture
from wsi_cli.workflows import results
from wsi_cli.workflows.outline_sources import off_tissue_note
from wsi_cli.workflows.slide_sources import read_area
from wsi_cli.workflows.tls_record import tissue_path, tissue_preview_path
from wsi_cohort import Result, SlideEntry
from wsi_cohort.run_folder import MASKS, STATE
from wsi_tiling import Outline, open_slide, read_annotations
from wsi_tiling.masks import repair
from wsi_tiling.outlines.label_mask import write_label_mask

NOT_COUNTED = (110, 110, 110)
ZONE_LEGEND = {"tumour": (130, 70, 0), "margin": (255, 235, 120)}
_TUMOUR_LABELS = ("tumor", "tumour")
_PICTURED_OBJECTS, _UNFLAGGED_VIEWS, _UNFLAGGED_UM = 24, 12, 350


@dataclass(frozen=True)
class OutlinedSlide:
    entry: SlideEntry
    outlines: Path
    tumour: Path | None
    is_edited: bool


@dataclass(frozen=True)
class MeasureJob:
    root: Path
    scheme: LabelScheme
    margin_um: float
    mask_mpp: float | None
    """The scale of the pixel masks, if they are wanted."""
    seed: int

    def __call__(self, source: OutlinedSlide, staging: Path) -> Result:
        name, colours = source.entry.slide, class_colours(self.scheme.classes)
        with open_slide(source.entry.path, source.entry.mpp) as slide:
            tissue = read_area(tissue_path(self.root, name), slide)
            drawn = read_annotations(source.outlines, slide)
            marked = read_annotations(source.tumour, slide) if source.tumour else []
            scheme = self.scheme if source.is_edited else replace(self.scheme, label_map={})
            ignored = [outline for outline in marked if outline.is_ignored]
            labels = scheme.apply([*drawn, *ignored], tissue, source.outlines)
            area, objects = labels.regions.area, labels.objects
            if source.is_edited:
                # Our confidence is not in the class or the shape that the user gave.
                objects = [
                    replace(o, measurements={}) for o in without_overlaps(labels, scheme.classes)
                ]
            rows: list[dict[str, Any]] = [
                {"object": n} | describe_object(o, slide.mpp) for n, o in enumerate(objects, 1)
            ]
            values: dict[str, Any] = {"tissue_mm2": round(area.area * slide.mpp**2 / 1e6, 6)}
            shapes = [(repair(tissue.difference(area)), NOT_COUNTED)] if area is not tissue else []
            notes = [
                off_tissue_note(
                    [o for o in drawn if self.scheme.name_of(o.label) in colours], tissue
                )
            ]
            if source.tumour:
                zones = TumourZones(_tumour_in(marked), tissue, self.margin_um, slide.mpp)
                rows = [row | zones.place(o) for row, o in zip(rows, objects, strict=True)]
                values["zones_mm2"] = zones.areas_mm2(area)
                shapes += [
                    (zones.margin, ZONE_LEGEND["margin"]),
                    (zones.tumour, ZONE_LEGEND["tumour"]),
                ]
                notes.append(off_tissue_note([Outline(None, zones.tumour)], tissue, "tumour"))
            shapes += [(o.geometry, colours[o.label or ""]) for o in objects]
            with Image.open(tissue_preview_path(self.root, name)) as image:
                save_picture(
                    results.preview_path(staging, name),
                    draw_outlines(image, slide.bounds_px, shapes, width=5),
                )
            if self.mask_mpp:
                path = staging / MASKS / f"{name}.tif"
                write_label_mask(
                    path, labels.regions.regions, list(colours.values()), slide, self.mask_mpp
                )

            def picture(kind: str, shape: BaseGeometry, colour: tuple[int, int, int] | None) -> str:
                image, box = close_view(slide, shape)
                file = f"{STATE}/gallery/{name}/{kind}.jpg"
                save_picture(
                    staging / file,
                    draw_outlines(image, box, [(shape, colour)] if colour else [], 3),
                )
                return file

            for row in sorted(rows, key=doubt_order)[:_PICTURED_OBJECTS]:
                outline = objects[row["object"] - 1]
                row["picture"] = picture(
                    str(row["object"]), outline.geometry, colours[row["class"]]
                )
            values["unflagged"] = [
                {
                    "x_px": round(spot.centroid.x),
                    "y_px": round(spot.centroid.y),
                    "picture": picture(f"unflagged-{index}", spot, None),
                }
                for index, spot in enumerate(_unflagged(area, objects, slide.mpp, self.seed, name))
            ]
        return Result(
            message="; ".join(filter(None, notes)),
            values=values | {"objects": rows, "is_edited": source.is_edited},
        )


def doubt_order(row: dict[str, Any]) -> float:
    """The least certain first. What the user drew has no confidence, and comes last."""
    return 2.0 if row["confidence"] is None else row["confidence"]


def _tumour_in(marked: Sequence[Outline]) -> BaseGeometry:
    """The outlines of class Tumor; or all, in a file that has no such class."""
    named = [o for o in marked if (o.label or "").casefold() in _TUMOUR_LABELS]
    return repair(shapely.union_all([o.geometry for o in named or marked if not o.is_ignored]))


def _unflagged(
    area: BaseGeometry, objects: Sequence[Outline], mpp: float, seed: int, name: str
) -> list[BaseGeometry]:
    """Random squares on the tissue that touch no object, and not each other."""
    if area.is_empty:
        return []
    side, (left, top, right, bottom) = _UNFLAGGED_UM / mpp, area.bounds
    x, y = np.mgrid[
        left + side / 2 : right + side / 2 : side, top + side / 2 : bottom + side / 2 : side
    ].reshape(2, -1)
    shapely.prepare(area)
    squares = shapely.box(x - side / 2, y - side / 2, x + side / 2, y + side / 2)[
        shapely.contains_xy(area, x, y)
    ]
    squares = np.delete(
        squares, shapely.STRtree([o.geometry for o in objects]).query(squares, "intersects")[0]
    )
    return list(
        np.random.default_rng([seed, *name.encode()]).permutation(squares)[:_UNFLAGGED_VIEWS]
    )
