"""A DICOM slide is several files in one folder; OpenSlide opens it from any of them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path


def name_dicom_slides(files: Sequence[Path]) -> dict[Path, str]:
    """One file for each series, with the slide's id: its folder's name, if it has that alone."""
    import pydicom  # Few cohorts are DICOM.

    series: dict[tuple[Path, str], list[Path]] = {}
    for file in sorted(files):
        try:
            header = pydicom.dcmread(
                file, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"]
            )
            uid = str(header.SeriesInstanceUID)
        except Exception:  # Whatever is wrong, opening the file as a slide will report it.
            uid = file.name
        series.setdefault((file.absolute().parent, uid), []).append(file)
    per_folder = Counter(folder for folder, _ in series)
    return {
        own[0]: folder.name if per_folder[folder] == 1 and len(own) > 1 else own[0].stem
        for (folder, _), own in series.items()
    }
