"""Chooses the reader for a file."""

from pathlib import Path

import openslide

from wsi_core import InputError
from wsi_tiling.readers.base import Reader
from wsi_tiling.readers.image_reader import ImageReader
from wsi_tiling.readers.openslide_reader import OpenSlideReader

_SCANNER_SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".vms", ".vmu"),
    *(".czi", ".dcm", ".avs"),
)
_IMAGE_SUFFIXES = (".ome.tif", ".ome.tiff", ".tif", ".tiff", ".jpg", ".jpeg", ".png")
# Found like the others, so that they are refused by name instead of being passed over.
_UNSUPPORTED_SUFFIXES = (".vsi", ".isyntax", ".kfb", ".sdpc", ".qptiff")
SLIDE_SUFFIXES = _SCANNER_SUFFIXES + _IMAGE_SUFFIXES + _UNSUPPORTED_SUFFIXES


def open_reader(path: Path) -> Reader:
    if not path.is_file():
        raise InputError(path, "there is no such file", "Check the path.")
    try:
        # A scanner's own file may be a JPEG preview (.mrxs), so it never opens as a picture.
        is_picture = path.suffix.lower() in _IMAGE_SUFFIXES
        if is_picture and not openslide.OpenSlide.detect_format(path):
            return ImageReader(path)
        return OpenSlideReader(path)
    except OSError as error:
        raise InputError(
            path,
            f"it cannot be opened as a slide ({error})",
            "Copy it again with any folder that belongs to it, or export it as a tiled TIFF.",
        ) from error
