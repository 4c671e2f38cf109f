"""A picture of the whole slide, at any size, in which each value but 0 is a class."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import shapely
import tifffile
from PIL import Image

from wsi_core import InputError
from wsi_tiling.masks import polygons_of, trace
from wsi_tiling.outlines.outline import Frame, Outline

MAX_PIXELS = 150_000_000
_MAX_CLASSES = 64


def read(path: Path, frame: Frame) -> Iterator[Outline]:
    """Labels are the values as text: "1", "255", or "#ff0000" in a colour picture."""
    values = _pixels(path)
    is_colour = values.ndim == 3 and bool((values[..., :3] != values[..., :1]).any())
    if values.ndim == 3:
        values = (
            values[..., :3].astype(np.int32) @ np.array([65536, 256, 1], np.int32)
            if is_colour
            else values[..., 0]
        )
    classes = np.unique(values)
    if values.ndim != 2 or len(classes) > _MAX_CLASSES:
        cause = f"with {len(classes)} different values it is not a label mask"
        raise InputError(path, cause, "Save it without smoothing or JPEG compression.")
    x, y, width, height = _extent(path, frame, values.shape[::-1])
    scale = width / values.shape[1], height / values.shape[0]
    for value in classes[classes != 0].tolist():
        left, top, columns, rows = cv2.boundingRect((values == value).view(np.uint8))
        shape = trace(values[top : top + rows, left : left + columns] == value)
        points = (shapely.get_coordinates(shape) + np.array((left, top))) * scale + (x, y)
        label = f"#{value:06x}" if is_colour else str(int(value))
        yield from (
            Outline(label, part) for part in polygons_of(shapely.set_coordinates(shape, points))
        )


def _pixels(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".png":
        try:
            return np.asarray(Image.open(path))
        except Image.DecompressionBombError as error:
            raise ValueError(error) from error
    with tifffile.TiffFile(path) as file:
        for level in file.series[0].levels:
            if level.keyframe.imagewidth * level.keyframe.imagelength <= MAX_PIXELS:
                return level.asarray()
    raise InputError(
        path, f"it has over {MAX_PIXELS:,} pixels", "Save it smaller, or as a pyramid."
    )


def _extent(path: Path, frame: Frame, size: tuple[int, ...]) -> tuple[float, float, float, float]:
    """Where the mask lies: over the slide's bounds, or the whole slide, whichever has its shape."""
    if frame.bounds_px is None:
        return 0, 0, size[0], size[1]
    for extent in (frame.bounds_px, (0, 0, *(frame.size_px or frame.bounds_px[2:]))):
        expected_height = size[0] * extent[3] / extent[2]
        if abs(size[1] - expected_height) <= 2 + 0.01 * expected_height:
            return extent
    cause = f"at {size[0]} × {size[1]} px it does not have the shape of its slide"
    raise InputError(path, cause, "Give a mask of the whole slide, at any scale.")
