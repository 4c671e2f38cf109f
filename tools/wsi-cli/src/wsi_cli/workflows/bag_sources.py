"""From what the user named to feature files that open, each with its patient."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from wsi_cohort import Result, SlideEntry, Sources, find_slides, unify_patients
from wsi_core import BAG_SUFFIXES, InputError, Progress, TileBag, name_bags, read_bag
from wsi_tiling import SLIDE_SUFFIXES, name_slides

Description = TypeVar("Description")


@dataclass(frozen=True)
class Survey(Generic[Description]):
    entries: list[SlideEntry]
    """A patient or site that the user did not state is taken from the bag."""
    results: list[Result]
    described: dict[str, Description]
    """By slide, for the bags that opened."""

    def by_patient(self, without: Container[str] = ()) -> dict[str, list[SlideEntry]]:
        """The bags that opened."""
        patients: dict[str, list[SlideEntry]] = {}
        for entry in self.entries:
            if entry.slide in self.described and entry.slide not in without:
                patients.setdefault(entry.patient, []).append(entry)
        return patients


def find_bags(features: Sources, out: str | Path) -> list[SlideEntry]:
    return find_slides(features, BAG_SUFFIXES, name_bags, exclude=Path(out))


def find_bags_or_slides(sources: Sources, out: str | Path | None = None) -> list[SlideEntry]:
    suffixes = (*BAG_SUFFIXES, *SLIDE_SUFFIXES)
    return find_slides(sources, suffixes, _name, exclude=Path(out) if out else None)


def is_bag(path: Path) -> bool:
    return path.suffix.lower() in BAG_SUFFIXES or path.is_dir()


def _name(files: Sequence[Path]) -> dict[Path, str]:
    """A slide's features beat the slide, and the pictures that other tools keep beside them."""
    bags = name_bags([file for file in files if is_bag(file)])
    slides, covered = name_slides([file for file in files if not is_bag(file)]), set(bags.values())
    return bags | {path: slide for path, slide in slides.items() if slide not in covered}


def survey_bags(
    entries: Sequence[SlideEntry],
    describe: Callable[[SlideEntry, TileBag], Description],
    progress: Progress,
) -> Survey[Description]:
    """Open each bag once. One that fails, there or in `describe`, stops no other, unless all do."""
    found, results, described, errors = [], [], {}, []
    for done, entry in enumerate(entries, 1):
        try:
            bag = read_bag(entry.path, need_features=True)
            entry = replace(
                entry,
                stated_patient=entry.stated_patient or bag.patient,
                stated_site=entry.stated_site or bag.site,
            )
            described[entry.slide] = describe(entry, bag)
            results.append(Result(values={"mpp": bag.grid.slide_mpp, "tiles": len(bag)}))
        except InputError as error:
            errors.append(error)
            results.append(Result(status="failed", message=str(error)))
        found.append(entry)
        progress("Reading features", done, len(entries))
    if errors and not described:
        raise errors[0]
    return Survey(unify_patients(found), results, described)
