"""A DICOM slide is several files in one folder; OpenSlide opens it from any of them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

_LAYOUT = (
    *("DimensionOrganizationType", "ConcatenationUID", "NumberOfFrames"),
    *("TotalPixelMatrixColumns", "TotalPixelMatrixRows", "Columns", "Rows"),
)


def series_of(file: Path) -> list[Path]:
    """The files of the slide that `file` is a part of."""
    return _all_series(file).get(file.absolute(), [file.absolute()])


def name_dicom_slides(files: Sequence[Path]) -> dict[Path, str]:
    """One file for each series, with the slide's id: its folder's name, if it has that alone."""
    named: dict[Path, tuple[Path, str]] = {}
    for file in sorted(files):
        own = series_of(file)
        fills_folder = 1 < len(own) == len(_all_series(file))
        named.setdefault(own[0], (file, own[0].parent.name if fills_folder else own[0].stem))
    return dict(named.values())


def _all_series(file: Path) -> dict[Path, list[Path]]:
    folder = file.absolute().parent
    return _read_folder(folder, folder.stat().st_mtime_ns) if folder.is_dir() else {}


@lru_cache(maxsize=16)
def _read_folder(folder: Path, _modified_ns: int) -> dict[Path, list[Path]]:
    import pydicom  # Few cohorts are DICOM.

    series: dict[str, list[Path]] = {}
    for file in sorted(path for path in folder.iterdir() if path.suffix.lower() == ".dcm"):
        try:
            header = pydicom.dcmread(
                file, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"]
            )
            uid = str(header.SeriesInstanceUID)
        except Exception:  # Whatever is wrong, opening the file as a slide will report it.
            uid = file.name
        series.setdefault(uid, []).append(file)
    return {file: own for own in series.values() for file in own}


def check_series(path: Path) -> None:
    """OpenSlide takes a header's size on trust, and then fails slowly on each missing frame."""
    import pydicom

    for file in series_of(path):
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=list(_LAYOUT))
        # A level may leave out its glass, or be spread over several files.
        if header.get("DimensionOrganizationType") != "TILED_FULL" or "ConcatenationUID" in header:
            continue
        columns = math.ceil(header.TotalPixelMatrixColumns / header.Columns)
        rows = math.ceil(header.TotalPixelMatrixRows / header.Rows)
        if int(header.get("NumberOfFrames", 1)) < columns * rows:
            raise ValueError(f"{file.name} has too few frames for the size that its header states")
