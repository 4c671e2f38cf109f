"""Chooses the reader for a file."""

from collections.abc import Sequence
from pathlib import Path

import openslide

from wsi_core import InputError
from wsi_core.errors import refusing
from wsi_tiling.readers.base import Reader
from wsi_tiling.readers.dicom import check_series, name_dicom_slides, series_of
from wsi_tiling.readers.image_reader import ImageReader
from wsi_tiling.readers.openslide_reader import OpenSlideReader
from wsi_tiling.readers.tiff_layout import check_slide
from wsi_tiling.readers.tiff_reader import FAST_VENDORS, TiffReader

_SCANNER_SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide", ".vms", ".vmu"),
    *(".czi", ".dcm", ".avs", ".btf", ".ome.btf", ".tf8"),
)
_IMAGE_SUFFIXES = (".ome.tif", ".ome.tiff", ".tif", ".tiff", ".jpg", ".jpeg", ".png")
# Found like the others, so that they are refused by name instead of being passed over.
_UNSUPPORTED_SUFFIXES = (".vsi", ".isyntax", ".kfb", ".sdpc", ".qptiff", ".lif", ".nd2", ".jp2")
SLIDE_SUFFIXES = _SCANNER_SUFFIXES + _IMAGE_SUFFIXES + _UNSUPPORTED_SUFFIXES


def open_reader(path: Path, *, fast: bool = True) -> Reader:
    if path.is_dir():
        raise InputError(path, "it is a folder", "Name a file; for DICOM, any one of the series.")
    if not path.is_file():
        raise InputError(path, "there is no such file", "Check the path.")
    remedy = "Copy it again with any folder that belongs to it, or export it as a tiled TIFF."
    with refusing(path, "it cannot be opened as a slide", remedy):
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        # A scanner's own file may be a JPEG preview (.mrxs), so it never opens as a picture.
        vendor = openslide.OpenSlide.detect_format(path)
        if vendor is None and path.suffix.lower() in _IMAGE_SUFFIXES:
            return ImageReader(path)
        if vendor in FAST_VENDORS:
            check_slide(path)
        elif vendor == "dicom":
            check_series(path)
        return TiffReader(path) if fast and vendor in FAST_VENDORS else OpenSlideReader(path)


def name_slides(files: Sequence[Path]) -> dict[Path, str]:
    """Each slide among `files`, with its id: the file's name less its known extension."""
    dicom = [file for file in files if file.suffix.lower() == ".dcm"]
    # A Hamamatsu .vms file is an index to the JPEGs beside it.
    indexes = tuple(str(file.with_suffix("")) for file in files if file.suffix.lower() == ".vms")
    others = {
        file: without_suffix(file.name)
        for file in files
        if file.suffix.lower() != ".dcm"
        and not (file.suffix.lower() == ".jpg" and str(file).startswith(indexes))
    }
    return others | (name_dicom_slides(dicom) if dicom else {})


def slide_files(path: Path) -> list[Path]:
    """The files and folders that hold the slide's pixels."""
    if path.suffix.lower() == ".dcm":
        return series_of(path)
    return [path, path.with_suffix("")] if path.suffix.lower() == ".mrxs" else [path]


def without_suffix(name: str) -> str:
    known = (suffix for suffix in SLIDE_SUFFIXES if name.lower().endswith(suffix))
    return name[: len(name) - len(max(known, key=len, default=""))]
