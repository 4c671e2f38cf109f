"""Which slides a run has and whose they are, from files, folders or a table."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from wsi_cohort.identifiers import folded, patient_key, tcga_patient, tcga_site
from wsi_cohort.run_folder import HEATMAPS, MASKS, SET_ASIDE, STATE
from wsi_cohort.tables import TABLE_SUFFIXES, read_table
from wsi_core import InputError

Sources: TypeAlias = str | Path | Sequence[str | Path]
"""Any mix of files and folders, or one table."""

_FOLDER_FORMATS = (".zarr",)
# File systems allow 255, and results add their own endings.
_MAX_ID_BYTES = 230
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, kw_only=True)
class SlideEntry:
    """A slide or its feature file. None stands for what the user did not state."""

    path: Path
    slide: str
    stated_patient: str | None = None
    stated_site: str | None = None
    mpp: float | None = None
    mask: Path | None = None
    roi: Path | None = None
    split: str | None = None

    @property
    def patient(self) -> str:
        """As stated, or from a TCGA barcode; failing both, the slide is its own patient."""
        name = self.stated_patient or self.slide
        return tcga_patient(name) or name

    @property
    def site(self) -> str | None:
        return self.stated_site or tcga_site(self.patient)


Namer: TypeAlias = Callable[[Sequence[Path]], Mapping[Path, str]]
"""Picks the files that stand for slides, and gives each its id."""


def find_slides(
    sources: Sources, suffixes: Sequence[str], name: Namer, *, exclude: Path | None = None
) -> list[SlideEntry]:
    """The files with one of `suffixes`, sorted by slide id. `exclude` is a folder to pass over."""
    paths = [Path(sources)] if isinstance(sources, str | Path) else list(map(Path, sources))
    tables = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES]
    if tables and len(paths) > 1:
        raise InputError(tables[0], "a table must be the only source", "List every file in it.")
    if tables:
        entries = _read_slide_table(tables[0], name)
    else:
        files = {
            file.absolute(): file for path in paths for file in search(path, suffixes, exclude)
        }
        entries = [
            SlideEntry(path=file, slide=own) for file, own in name(list(files.values())).items()
        ]
    if not entries:
        remedy = f"Give files or folders with {', '.join(suffixes)} files."
        raise InputError(", ".join(map(str, paths)), "nothing usable is there", remedy)
    # Letter case is ignored, since results named "a" and "A" are one file on macOS and Windows.
    seen: dict[str, SlideEntry] = {}
    for entry in entries:
        if re.search("[\ud800-\udfff]", str(entry.path.absolute())):
            raise InputError(ascii(str(entry.path)), "its name is not valid UTF-8", "Rename it.")
        if not entry.slide.strip(". ") or len(entry.slide.encode()) > _MAX_ID_BYTES:
            cause = f"results cannot be named after its id ({entry.slide[:40]!r})"
            raise InputError(entry.path, cause, f"Give it a name of 1 to {_MAX_ID_BYTES} bytes.")
        if (twin := seen.setdefault(folded(entry.slide), entry)) is not entry:
            cause = f"it has the same id ({entry.slide}) as {twin.path}"
            raise InputError(entry.path, cause, "Rename one, or leave it out.")
    return unify_patients(sorted(entries, key=lambda entry: entry.slide))


def unify_patients(entries: Sequence[SlideEntry]) -> list[SlideEntry]:
    """Give each patient and site one spelling, so that "p1" and "P1" are never split apart."""
    patients = {patient_key(entry.patient): entry.patient for entry in reversed(entries)}
    sites = {folded(entry.site): entry.site for entry in reversed(entries) if entry.site}
    unified = []
    for entry in entries:
        if (patient := patients[patient_key(entry.patient)]) != entry.patient:
            entry = replace(entry, stated_patient=patient)
        if entry.site and (site := sites[folded(entry.site)]) != entry.site:
            entry = replace(entry, stated_site=site)
        unified.append(entry)
    return unified


def search(
    path: Path, suffixes: Sequence[str], exclude: Path | None = None, *, into_results: bool = True
) -> Iterator[Path]:
    """`path` if it is a file, or else the matching files below it, to any depth.

    Without `into_results`, subfolders that our own runs wrote are passed over.
    """
    if not path.exists():
        raise InputError(path, "there is no such file or folder", "Check the path.")
    # Some formats are folders: a Zarr store, or a table inside one.
    if not path.is_dir() or any(part.lower().endswith(_FOLDER_FORMATS) for part in path.parts):
        yield path
        return
    visited = {exclude.resolve()} - {path.resolve()} if exclude else set()
    for place, subfolders, files in os.walk(path, followlinks=True):
        folder = Path(place)
        is_our_drawing = folder.name in (HEATMAPS, MASKS) and (folder.parent / STATE).is_dir()
        is_result = folder != path and (folder / STATE).is_dir()
        is_mirax_data = "Slidedat.ini" in files
        if (
            folder.resolve() in visited
            or is_our_drawing
            or is_mirax_data
            or (is_result and not into_results)
        ):
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        subfolders[:] = sorted(sub for sub in subfolders if sub[0] != "." and sub != SET_ASIDE)
        stores = [sub for sub in subfolders if sub.lower().endswith(_FOLDER_FORMATS)]
        subfolders[:] = [sub for sub in subfolders if sub not in stores]
        for file in sorted(files + stores):
            if file[0] != "." and file.lower().endswith(tuple(suffixes)):
                yield folder / file


def _read_slide_table(path: Path, name: Namer) -> list[SlideEntry]:
    table = read_table(path, lambda columns: "path" in columns)
    names = ("path", "patient", "site", "mpp", "mask", "roi", "split")
    columns = {key: table.text(key) for key in names if key == "path" or table.has(key)}
    if "mpp" in columns:  # R writes NA for an empty cell.
        columns["mpp"] = table.values("mpp").fillna("")
    scales = table.numbers("mpp") if "mpp" in columns else {}

    def locate(cell: str) -> Path:
        return path.parent / Path(cell.replace("\\", "/")).expanduser()

    entries = []
    for number in table.cells.index:
        row = dict.fromkeys(names, "") | {key: column[number] for key, column in columns.items()}
        where = f"{path}, row {number}"
        if not row["path"]:
            raise InputError(where, "the path is empty", "Fill it in, or delete the row.")
        if row["mpp"] and not 0 < scales[number] < math.inf:
            raise InputError(where, f"{row['mpp']!r} is not a scale", "Give µm per pixel, as 0.5.")
        if row["split"] and row["split"].casefold() not in _SPLITS:
            cause = f"{row['split']!r} is not a split"
            raise InputError(where, cause, "Use train, validation or test.")
        file = locate(row["path"])
        entries.append(
            SlideEntry(
                path=file,
                slide=name([file])[file],
                mask=locate(row["mask"]) if row["mask"] else None,
                stated_patient=row["patient"] or None,
                stated_site=row["site"] or None,
                mpp=float(scales[number]) if row["mpp"] else None,
                roi=locate(row["roi"]) if row["roi"] else None,
                split=_SPLITS.get(row["split"].casefold()),
            )
        )
        # Counted as a patient of its own, this slide could land beside its sibling in a test set.
        if "patient" in columns and not row["patient"] and not tcga_patient(entries[-1].slide):
            raise InputError(where, "the patient is empty", "Fill it in, or delete the row.")
    return entries
