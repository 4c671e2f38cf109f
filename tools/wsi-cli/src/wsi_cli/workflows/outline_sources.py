"""Finding each slide's outline file."""

from pathlib import Path

from wsi_cohort.identifiers import slide_id
from wsi_cohort.slide_table import search
from wsi_core import InputError
from wsi_tiling import ANNOTATION_SUFFIXES, SLIDE_SUFFIXES, read_annotations


class OutlineFiles:
    """Files named after their slides, with or without the slide's own extension."""

    def __init__(self, folder: str | Path, exclude: str | Path | None = None) -> None:
        self.folder = Path(folder)
        # QuPath names an export after the whole image name: "a.svs.geojson".
        suffixes = [
            inner + outer for inner in ("", *SLIDE_SUFFIXES) for outer in ANNOTATION_SUFFIXES
        ]
        self._files: dict[str, list[Path]] = {}
        for file in search(self.folder, ANNOTATION_SUFFIXES, Path(exclude) if exclude else None):
            self._files.setdefault(slide_id(file, suffixes).casefold(), []).append(file)
        if not self._files:
            remedy = "Give a folder with one <slide>.geojson for each slide."
            raise InputError(folder, "it holds no outline file", remedy)

    def of(self, slide: str) -> Path:
        found = self._files.get(slide.casefold(), [])
        if not found:
            remedy = "Add it, empty if the slide has no TLS."
            raise InputError(self.folder / f"{slide}.geojson", "there is no such file", remedy)
        if len(found) > 1:
            raise InputError(found[0], f"{found[1]} outlines the same slide", "Keep only one.")
        return found[0]

    def labels(self, slide: str) -> set[str | None]:
        """Empty for a file that cannot be read; using that file reports why."""
        try:
            return {outline.label for outline in read_annotations(self.of(slide))}
        except InputError:
            return set()
