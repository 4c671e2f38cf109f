"""Finding and reading each slide's outline file."""

import copy
import re
from dataclasses import replace
from pathlib import Path

from shapely.geometry.base import BaseGeometry

from gcunet.clipping import clip_each
from wsi_cohort.identifiers import folded, tcga_patient
from wsi_cohort.slide_table import search
from wsi_core import InputError
from wsi_tiling import ANNOTATION_SUFFIXES, Frame, Outline, read_annotations
from wsi_tiling.outlines.geojson import is_sealed
from wsi_tiling.outlines.registry import MASK_SUFFIXES
from wsi_tiling.readers.registry import without_suffix

_ROLE = re.compile(r"[._-](tissue|mask)$")


class OutlineFiles:
    """Files named after their slides. `mpp` is their scale, where it is not the slides' own."""

    def __init__(
        self, folder: str | Path, exclude: str | Path | None = None, mpp: float | None = None
    ) -> None:
        self.folder, self.mpp = Path(folder), mpp
        self._files: dict[str, list[Path]] = {}
        self._by_role: dict[str, list[Path]] = {}
        # Our own outlines, in a subfolder, must never pass for the truth.
        skipped = Path(exclude) if exclude else None
        for file in search(self.folder, ANNOTATION_SUFFIXES, skipped, into_results=False):
            # QuPath names an export after the whole image name: "a.svs.geojson".
            name = folded(without_suffix(file.stem))
            self._files.setdefault(name, []).append(file)
            if _ROLE.search(name):
                self._by_role.setdefault(_ROLE.sub("", name), []).append(file)
        if not self._files:
            remedy = "Give a folder with one <slide>.geojson, .xml or .png for each slide."
            raise InputError(folder, "it holds no outline file", remedy)

    def find(self, slide: str, *, as_mask: bool = False) -> Path | None:
        """`as_mask` also takes `<slide>.tissue.*`, which must never pass for labels."""
        key = folded(slide)
        found = self._files.get(key, []) + [
            f for f in self._by_role.get(key, []) if as_mask or f.suffix.lower() in MASK_SUFFIXES
        ]
        if not found and tcga_patient(slide):
            found = self._files.get(key.partition(".")[0], [])
        # A picture beside an outline file is the slide itself.
        found = [file for file in found if file.suffix.lower() not in MASK_SUFFIXES] or found
        if len(found) > 1 and all(file.suffix.lower() in MASK_SUFFIXES for file in found):
            found = [file for file in found if _ROLE.search(file.stem.casefold())] or found
        if len(found) > 1:
            raise InputError(found[0], f"{found[1]} outlines the same slide", "Keep only one.")
        return found[0] if found else None

    def only(self, slide: str) -> "OutlineFiles":
        """A copy that knows of one slide, small enough to send with its item."""
        keys, own = {folded(slide), folded(slide).partition(".")[0]}, copy.copy(self)
        own._files, own._by_role = (
            {key: known[key] for key in keys if key in known}
            for known in (self._files, self._by_role)
        )
        return own

    def of(self, slide: str) -> Path:
        if path := self.find(slide):
            return path
        remedy = "Add it, empty if the slide has no TLS."
        raise InputError(self.folder / f"{slide}.geojson", "there is no such file", remedy)

    def read(self, name: str, slide: Frame, slide_mpp: float) -> list[Outline]:
        """As the truth, which our own predictions are not."""
        if is_sealed(path := self.of(name)):
            cause = "it is as segment-tls wrote it, and predictions are no labels"
            raise InputError(path, cause, "Review it in QuPath, and export it from there.")
        scale = self.mpp / slide_mpp if self.mpp else 1.0
        return read_annotations(path, replace(slide, scale=scale))

    def labels(self, slide: str) -> set[str | None]:
        return {outline.label for outline in self.read(slide, Frame(), 1.0)}


def off_tissue_note(
    outlines: list[Outline], tissue: BaseGeometry, what: str = "outlined area"
) -> str:
    """Outlines on bare glass were most likely drawn at another scale, or on another slide."""
    total = sum(outline.geometry.area for outline in outlines)
    inside = sum(shape.area for shape in clip_each([o.geometry for o in outlines], tissue))
    if inside >= total / 2:
        return ""
    return f"{1 - inside / total:.0%} of its {what} misses the tissue; check the outlines' scale"
