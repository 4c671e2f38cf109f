"""Reads an outline file with the reader for its extension."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from shapely.errors import ShapelyError

from wsi_core import InputError
from wsi_tiling.outlines import geojson, label_mask, xml_formats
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
MAX_FILE_BYTES = 512 * 2**20
_MALFORMED = (
    AttributeError,
    LookupError,
    RecursionError,
    ShapelyError,
    SyntaxError,
    TypeError,
    ValueError,
)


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
    if path.stat().st_size > MAX_FILE_BYTES:
        cause = f"it is over the limit of {MAX_FILE_BYTES >> 20} MB"
        raise InputError(path, cause, "Export the annotations without the detected cells.")
    try:
        shapes = list(READERS[path.suffix.lower()](path, frame))
    except InputError:
        raise
    except (OSError, *_MALFORMED) as error:
        raise InputError(path, f"it does not hold readable outlines ({error})", remedy) from error
    outlines = [shape for shape in shapes if shape.geometry.area > 0]
    if skipped := len(shapes) - len(outlines):
        _log.warning("%s: %d points or lines enclose no area, and are left out", path, skipped)
    return outlines
