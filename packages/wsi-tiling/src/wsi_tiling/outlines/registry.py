"""Reads an outline file with the reader for its extension."""

from collections.abc import Callable
from pathlib import Path

from shapely.errors import ShapelyError

from wsi_core import InputError
from wsi_tiling.outlines import geojson
from wsi_tiling.outlines.outline import Outline
from wsi_tiling.slide import Slide

# A reader is given the corner of the slide's bounds, for formats that measure from there.
READERS: dict[str, Callable[[Path, tuple[int, int]], list[Outline]]] = {
    ".geojson": geojson.read,
    ".json": geojson.read,
}
ANNOTATION_SUFFIXES = tuple(READERS)
MAX_FILE_BYTES = 512 * 2**20
_MALFORMED = (AttributeError, LookupError, RecursionError, ShapelyError, TypeError, ValueError)


def read_annotations(
    path: str | Path, slide: Slide | None = None, *, origin_px: tuple[int, int] = (0, 0)
) -> list[Outline]:
    """The regions in an outline file, repaired, in level-0 pixels. Points and lines are left out.

    Pass `slide`, or the corner of its bounds as `origin_px`, for slides that have bounds (MIRAX).
    """
    path = Path(path)
    remedy = "Export the annotations from QuPath as GeoJSON."
    if not path.is_file():
        raise InputError(path, "there is no such file", "Check the path.")
    if path.suffix.lower() not in READERS:
        raise InputError(path, "outlines of this kind cannot be read", remedy)
    if path.stat().st_size > MAX_FILE_BYTES:
        cause = f"it is over the limit of {MAX_FILE_BYTES >> 20} MB"
        raise InputError(path, cause, "Export the annotations without the detected cells.")
    try:
        return READERS[path.suffix.lower()](path, slide.bounds_px[:2] if slide else origin_px)
    except (OSError, *_MALFORMED) as error:
        raise InputError(path, f"it does not hold readable outlines ({error})", remedy) from error
