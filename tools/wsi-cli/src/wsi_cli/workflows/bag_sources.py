"""From what the user named to feature files that open, each with its patient."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from wsi_cli.workflows.options import Run
from wsi_cohort import Result, SlideEntry, Sources, find_slides, unify_patients
from wsi_cohort.runner import map_safely, worker_lost
from wsi_core import BAG_SUFFIXES, InputError, TileBag, name_bags, read_bag
from wsi_tiling import SLIDE_SUFFIXES, name_slides

Description = TypeVar("Description")


@dataclass(frozen=True)
class Survey(Generic[Description]):
    entries: list[SlideEntry]
    """A patient or site that the user did not state is taken from the bag."""
    results: list[Result]
    described: dict[str, Description]
    """By slide, for the bags that opened."""
    digests: dict[str, str]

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


class BagHeader(NamedTuple):
    bag: TileBag
    """With none of its tiles."""
    tiles: int
    digest: str


def _read_header(path: Path) -> BagHeader | InputError:
    try:
        bag = read_bag(path, need_features=True)
    except InputError as error:
        return error
    return BagHeader(bag.take(np.arange(0)), len(bag), bag.digest())


def survey_bags(
    entries: Sequence[SlideEntry],
    describe: Callable[[SlideEntry, BagHeader], Description],
    run: Run,
) -> Survey[Description]:
    """Open each bag once. One that fails, there or in `describe`, stops no other, unless all do."""
    headers = {}
    for index, header in map_safely(_read_header, [entry.path for entry in entries], run.executor):
        headers[index] = header
        run.progress("Reading features", len(headers), len(entries))
    found, results, described, digests, errors = [], [], {}, {}, []
    for index, entry in enumerate(entries):
        try:
            if not isinstance(header := headers[index], BagHeader):
                raise header if isinstance(header, InputError) else worker_lost(entry.path)
            entry = replace(
                entry,
                stated_patient=entry.stated_patient or header.bag.patient,
                stated_site=entry.stated_site or header.bag.site,
            )
            described[entry.slide], digests[entry.slide] = describe(entry, header), header.digest
            results.append(Result(values={"mpp": header.bag.grid.slide_mpp, "tiles": header.tiles}))
        except InputError as error:
            errors.append(error)
            results.append(Result(status="failed", message=str(error)))
        found.append(entry)
    if errors and not described:
        raise errors[0]
    return Survey(unify_patients(found), results, described, digests)
