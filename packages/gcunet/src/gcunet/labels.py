"""Class names, and outlines as one region for each class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle

import shapely
from shapely.geometry.base import BaseGeometry

from wsi_core import InputError
from wsi_tiling import Outline
from wsi_tiling.masks import repair
from wsi_tiling.outlines.outline import IGNORED

BACKGROUND = "BG"
CANDIDATE = "lymphoid-aggregate"
SEG4 = ("E-TLS", "PET-TLS", "SEL-TLS")
SEG3 = ("NSEL-TLS", "SEL-TLS")
MATURITIES = (*SEG4, SEG3[0])
# In order of maturity, with the colours of the paper's figure 3.
_KNOWN = {
    "E-TLS": (220, 30, 30),
    "PET-TLS": (30, 80, 230),
    "NSEL-TLS": (240, 140, 0),
    "SEL-TLS": (0, 170, 60),
    CANDIDATE: (255, 200, 0),
}
_OTHER_COLOURS = ((0, 200, 220), (255, 200, 0), (120, 230, 0), (255, 110, 0), (20, 20, 20))


def class_colours(classes: Iterable[str]) -> dict[str, tuple[int, int, int]]:
    others = cycle(_OTHER_COLOURS)
    return {name: _KNOWN.get(name) or next(others) for name in classes}


def class_list(text: str) -> tuple[str, ...]:
    """`seg4`, `seg3`, or names with commas between them."""
    known = {name.casefold(): name for name in _KNOWN}
    named = tuple(
        known.get(name.casefold(), name) for name in map(str.strip, text.split(",")) if name
    )
    return {"seg4": SEG4, "seg3": SEG3}.get(text.strip().casefold(), named)


def classes_in(labels: Iterable[str | None]) -> tuple[str, ...]:
    """The distinct labels, whatever their letter case: maturities in order, then the rest."""
    found = {label.casefold(): label for label in sorted(filter(None, labels))}
    known = [name for name in _KNOWN if found.pop(name.casefold(), None)]
    return (*known, *(found[key] for key in sorted(found) if key not in IGNORED))


def unknown_label(label: str | None, classes: Sequence[str], source: object) -> InputError:
    remedy = f"Give it one of the classes ({', '.join(classes)}), BG or Ignore"
    if label is None:
        return InputError(source, "an outline has no class", f"{remedy}.")
    remedy += f': in the file, or as --label "{label}=BG". To learn it, list it in --classes.'
    return InputError(source, f"an outline has the class {label!r}", remedy)


@dataclass(frozen=True)
class ClassRegions:
    """A partition of `area`: what is in none of `regions` is background."""

    area: BaseGeometry
    regions: tuple[BaseGeometry, ...]
    """One for each class, disjoint, and inside `area`."""

    @classmethod
    def from_outlines(
        cls, outlines: Sequence[Outline], classes: Sequence[str], area: BaseGeometry, source: object
    ) -> "ClassRegions":
        """An outline inside another wins; in other overlaps the later class does.

        Outlines of class `Ignore` leave the area, and those of class `BG` are background.
        """
        shapes: dict[str, list[BaseGeometry]] = {name.casefold(): [] for name in classes}
        tree = shapely.STRtree([outline.geometry for outline in outlines])
        if ignored := [outline.geometry for outline in outlines if outline.is_ignored]:
            area = repair(area.difference(shapely.disjoint_subset_union_all(ignored)))
        for outline in (outline for outline in outlines if not outline.is_ignored):
            if (label := (outline.label or "").casefold()) in shapes:
                inner = tree.geometries[tree.query(outline.geometry, "contains")]
                inner = inner[shapely.area(inner) < outline.geometry.area]
                shapes[label].append(
                    outline.geometry.difference(shapely.union_all(inner))
                    if len(inner)
                    else outline.geometry
                )
            elif outline.label != BACKGROUND:
                raise unknown_label(outline.label, classes, source)
        regions, free = [], area
        for group in reversed(shapes.values()):
            whole = repair(shapely.disjoint_subset_union_all([shapely.Polygon(), *group]))
            regions.append(repair(whole.intersection(free)))
            free = repair(free.difference(regions[-1]))
        return cls(area, tuple(reversed(regions)))
