"""A picture of the whole slide, at any size, in which each value but 0 is a class."""

import math
import zlib
from collections.abc import Iterator, Sequence
from itertools import count, product
from pathlib import Path

import cv2
import numpy as np
import shapely
import tifffile
from numpy.typing import NDArray
from PIL import Image
from shapely.geometry.base import BaseGeometry

from wsi_core import InputError, atomic_path
from wsi_tiling.masks import polygons_of, rasterise, trace
from wsi_tiling.outlines.limits import MAX_OUTLINES, check_counts
from wsi_tiling.outlines.outline import Frame, Outline
from wsi_tiling.readers.tiff_layout import check_page
from wsi_tiling.slide import Slide

MAX_PIXELS = 150_000_000
_MAX_CLASSES = 64
_TILE_PX = 512


def read(path: Path, frame: Frame) -> Iterator[Outline]:
    """Labels are the values as text: "1", "255", or "#ff0000" in a colour picture."""
    values = _pixels(path)
    if values.ndim == 3 and values.shape[2] == 2:
        values = values[..., 0]  # Grey with opacity.
    is_colour = values.ndim == 3 and bool((values[..., :3] != values[..., :1]).any())
    if values.ndim == 3:
        places = np.array([65536, 256, 1], np.int32)
        values = np.einsum("yxc,c->yx", values[..., :3], places) if is_colour else values[..., 0]
    classes = np.unique(values)
    if len(classes) > _MAX_CLASSES:
        cause = f"with {len(classes)} different values it is not a label mask"
        raise InputError(path, cause, "Save it without smoothing or JPEG compression.")
    if not all(float(value).is_integer() for value in classes):
        cause = "some of its values are not whole numbers"
        raise InputError(path, cause, "Save each pixel's class, not a probability.")
    x, y, width, height = _extent(path, frame, values.shape[::-1])
    scale = width / values.shape[1], height / values.shape[0]
    outlines = vertices = 0
    for value in classes[classes != 0].tolist():
        left, top, columns, rows = cv2.boundingRect((values == value).view(np.uint8))
        mask = values[top : top + rows, left : left + columns] == value
        check_counts(path, vertices=(vertices := vertices + _count_corners(mask)))
        if vertices > 4 * MAX_OUTLINES:  # Only then is it worth the memory to count them first.
            pieces = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[0] - 1
            check_counts(path, outlines=outlines + pieces)
        shape = trace(mask)
        points = (shapely.get_coordinates(shape) + np.array((left, top))) * scale + (x, y)
        label = f"#{value:06x}" if is_colour else str(int(value))
        parts = shapely.get_parts(shapely.set_coordinates(shape, points))
        outlines += len(parts)
        yield from (Outline(label, part) for part in parts)


def _count_corners(mask: NDArray[np.bool_]) -> int:
    """Where an edge between two rows starts or stops."""
    return int(np.count_nonzero(np.diff(np.diff(np.pad(mask, 1), axis=0), axis=1)))


def _pixels(path: Path) -> np.ndarray:
    """(height, width), or with channels last."""
    if path.suffix.lower() == ".png":
        with Image.open(path, formats=("PNG", "TIFF", "BMP")) as picture:
            return np.asarray(picture)
    with tifffile.TiffFile(path) as file:
        for level in file.series[0].levels:
            page = level.keyframe
            if page.imagewidth * page.imagelength <= MAX_PIXELS:
                check_page(path, page)
                if level.size != page.size or page.imagedepth > 1 or page.samplesperpixel > 4:
                    cause = f"it is a stack of shape {level.shape}, not one picture"
                    raise InputError(path, cause, "Save one plane, with a value for each class.")
                pixels = page.asarray()
                return np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels
    cause = f"it is over the limit of {MAX_PIXELS:,} pixels"
    raise InputError(path, cause, "Save it smaller, or as a pyramid.")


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


def write_label_mask(
    path: str | Path,
    regions: Sequence[BaseGeometry],
    colours: Sequence[tuple[int, int, int]],
    slide: Slide,
    mpp: float,
) -> None:
    """A pyramidal TIFF of the slide's bounds at about `mpp`. Region i has the value i + 1."""
    left, top, width, height = slide.bounds_px
    parts = [(value, part) for value, own in enumerate(regions, 1) for part in polygons_of(own)]
    tree, palette = shapely.STRtree([part for _, part in parts]), np.zeros((3, 256), np.uint16)
    palette[:, 1 : len(colours) + 1] = np.transpose(colours) * 257
    empty = zlib.compress(bytes(_TILE_PX**2))

    def tiles(factor: int) -> Iterator[bytes]:
        span = _TILE_PX * factor
        for y, x in product(range(top, top + height, span), range(left, left + width, span)):
            near, values = (
                tree.query(shapely.box(x, y, x + span, y + span)),
                np.zeros((_TILE_PX,) * 2, np.uint8),
            )
            for value, part in (parts[index] for index in near):
                values[rasterise(part, (x, y, span, span), (_TILE_PX, _TILE_PX))] = value
            yield zlib.compress(values.tobytes()) if len(near) else empty

    first = max(1, round(mpp / slide.mpp))
    with atomic_path(path) as partial, tifffile.TiffWriter(partial) as file:
        for level in count():
            factor = first * 2**level
            shape = math.ceil(height / factor), math.ceil(width / factor)
            file.write(
                tiles(factor),
                shape=shape,
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression="zlib",
                colormap=palette,
                subfiletype=min(level, 1),
                resolution=(1e4 / (factor * slide.mpp),) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )
            if max(shape) <= _TILE_PX:
                return
