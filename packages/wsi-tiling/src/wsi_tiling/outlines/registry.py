"""Reads an outline file with the reader for its extension."""

import logging
import math
from collections.abc import Callable, Iterable
from itertools import compress
from pathlib import Path

import shapely

from wsi_core import InputError
from wsi_core.errors import check_limit, refusing
from wsi_tiling.outlines import geojson, label_mask, xml_formats
from wsi_tiling.outlines.limits import MAX_FILE_MB, SMALLER, check_counts
from wsi_tiling.outlines.outline import Frame, Outline
from wsi_tiling.slide import Slide

_log = logging.getLogger(__name__)

# A reader gives an empty geometry for a shape that encloses no area.
READERS: dict[str, Callable[[Path, Frame], Iterable[Outline]]] = {
    ".geojson": geojson.read,
    ".json": geojson.read,
    ".xml": xml_formats.read,
    ".png": label_mask.read,
    ".tif": label_mask.read,
    ".tiff": label_mask.read,
}
ANNOTATION_SUFFIXES = tuple(READERS)
MASK_SUFFIXES = tuple(suffix for suffix, read in READERS.items() if read is label_mask.read)


def read_annotations(
    path: str | Path, slide: Slide | Frame | None = None, *, mpp: float | None = None
) -> list[Outline]:
    """The regions in QuPath GeoJSON, ASAP or ImageScope XML, or a label mask, in level-0 pixels.

    `slide` gives the bounds that QuPath measures from, and the size that a mask is stretched to.
    `mpp` is the scale that the outlines were drawn at, if that is not the slide's own.
    """
    path, frame = Path(path), slide or Frame()
    if isinstance(frame, Slide):
        frame = Frame(frame.bounds_px, frame.size_px, mpp / frame.mpp if mpp else 1.0)
    elif mpp:
        raise InputError(path, "a scale means nothing without the slide", "Pass the slide too.")
    remedy = "Give GeoJSON from QuPath, XML from ASAP or ImageScope, or a PNG or TIFF label mask."
    if not path.is_file():
        raise InputError(path, "there is no such file", "Check the path.")
    if path.suffix.lower() not in READERS:
        raise InputError(path, "outlines of this kind cannot be read", remedy)
    if not 0 < frame.scale < math.inf:
        raise InputError(path, "the scale of its outlines is not positive", "Give µm per pixel.")
    check_limit(path, path.stat().st_size / 2**20, MAX_FILE_MB, "MB", SMALLER)
    with refusing(path, "it does not hold readable outlines", remedy):
        if path.suffix.lower() not in MASK_SUFFIXES and _is_blank(path):
            _log.warning("%s: the file is empty, so the slide has no outlines", path)
            return []
        shapes = list(READERS[path.suffix.lower()](path, frame))
    check_counts(path, outlines=len(shapes))
    outlines = list(compress(shapes, shapely.area([shape.geometry for shape in shapes]) > 0))
    if skipped := len(shapes) - len(outlines):
        _log.warning("%s: %d points or lines enclose no area, and are left out", path, skipped)
    return outlines


def _is_blank(path: Path) -> bool:
    return path.stat().st_size < 1024 and not path.read_text("utf-8-sig", "replace").strip()
