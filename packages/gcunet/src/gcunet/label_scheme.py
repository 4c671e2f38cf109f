"""From the labels in a user's files to the classes of a task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import shapely
from shapely.geometry.base import BaseGeometry

from gcunet.clipping import clip_each
from gcunet.labels import (
    BACKGROUND,
    CANDIDATE,
    MATURITIES,
    SEG3,
    ClassRegions,
    classes_in,
    unknown_label,
)
from wsi_core import InputError
from wsi_tiling import Outline
from wsi_tiling.masks import polygons_of, repair
from wsi_tiling.outlines.outline import IGNORED

GERMINAL_CENTRE, SEARCHED, IGNORE = "GC", "Searched", "Ignore"
_WITHOUT_CENTRE, _WITH_CENTRE = SEG3
_ROLES = {
    **dict.fromkeys(("bg", "background"), BACKGROUND),
    **dict.fromkeys(("searched", "roi", "region*"), SEARCHED),
    **dict.fromkeys(IGNORED, IGNORE),
}
_CENTRES = dict.fromkeys(("gc", "germinal centre", "germinal center"), GERMINAL_CENTRE)
_HOOKNET_NEGATIVES = dict.fromkeys(("other", "inflammation", "tumor", "lymph node"), BACKGROUND)
_TO_SEG3 = dict.fromkeys(("tls", "e-tls", "pet-tls"), _WITHOUT_CENTRE) | _HOOKNET_NEGATIVES


def _key(label: str | None) -> str:
    return " ".join((label or "").casefold().replace("_", " ").split())


@dataclass(frozen=True)
class Labels:
    """A slide's outlines, in the classes of the task."""

    regions: ClassRegions
    objects: list[Outline]
    """Each object, as far as it lies in the area."""
    negatives: BaseGeometry
    """What the user outlined as background: likely to be mistaken for an object."""
    is_searched: bool
    """Whether the file marks the area as searched in full."""


@dataclass(frozen=True)
class LabelScheme:
    """Letter case never matters. `label_map` beats a class's name, which beats the known names."""

    classes: tuple[str, ...]
    label_map: Mapping[str, str] = field(default_factory=dict)
    is_ungraded: bool = False
    """Any outlined object is of the one class, as for scoring the screen."""

    def __post_init__(self) -> None:
        if len(set(map(_key, self.classes))) < len(self.classes):
            raise InputError("--classes", "a class is named twice", "Name each once.")
        for label, target in self.label_map.items():
            if self._known(_key(target)) is None:
                remedy = f"Use {', '.join(self.classes)}, BG, Searched or Ignore."
                raise InputError(f"--label {label}={target}", "there is no such class", remedy)

    @classmethod
    def for_labels(
        cls,
        labels: Iterable[str | None],
        classes: Sequence[str] | None = None,
        label_map: Mapping[str, str] | None = None,
    ) -> Self:
        """Without `classes`: the maturities, if any label is one; or else every label."""
        renamed = {_key(label): target for label, target in (label_map or {}).items()}
        labels = list(labels)
        if "0" in renamed and "0" not in labels:
            cause = "0 is always background in a label mask"
            raise InputError(
                "--label 0", cause, "Give what was not searched another value, as Ignore."
            )
        found = {renamed.get(_key(label), label) for label in labels if label}
        found = {label for label in found if _key(label) not in _ROLES}
        keys = set(map(_key, found))
        maturities = {name for name in MATURITIES if _key(name) in keys}
        if keys & _CENTRES.keys() and (maturities or "tls" in keys):
            maturities.add(_WITH_CENTRE)
        is_hooknet = (
            "tls" in keys
            and keys & {*_CENTRES, *_HOOKNET_NEGATIVES}
            and maturities <= {_WITH_CENTRE}
        )
        if is_hooknet or _WITHOUT_CENTRE in maturities:
            maturities = maturities & {_WITH_CENTRE} | {_WITHOUT_CENTRE}
        return cls(tuple(classes or classes_in(maturities or found)), label_map or {})

    def name_of(self, label: str | None) -> str | None:
        """The label's class or role. None if it has neither."""
        renamed = {_key(own): target for own, target in self.label_map.items()}
        return self._known(_key(renamed.get(_key(label), label)))

    def _known(self, key: str) -> str | None:
        known = _ROLES | (_CENTRES if _WITH_CENTRE in self.classes else {})
        known |= _TO_SEG3 if _WITHOUT_CENTRE in self.classes else {}
        if self.is_ungraded:
            return (known | _HOOKNET_NEGATIVES).get(key, self.classes[0])
        return (known | {_key(name): name for name in self.classes}).get(key)

    def apply(self, outlines: Sequence[Outline], area: BaseGeometry, source: object) -> Labels:
        """An unknown label is an error. A TLS with a germinal centre is SEL-TLS as a whole."""
        named, names = [], {label: self.name_of(label) for label in {o.label for o in outlines}}
        for outline in outlines:
            if (name := names[outline.label]) is None:
                raise unknown_label(outline.label, self.classes, source)
            # Other tools put all of a class into one outline; each of ours is one object.
            is_one = "confidence" in outline.measurements
            parts = [outline.geometry] if is_one else polygons_of(outline.geometry)
            named += [replace(outline, label=name, geometry=part) for part in parts]

        def shapes(name: str) -> list[BaseGeometry]:
            return [outline.geometry for outline in named if outline.label == name]

        objects = [o for o in named if o.label in self.classes]
        others = [
            o for o in named if o.label in (BACKGROUND, IGNORE) and o.label not in self.classes
        ]
        if GERMINAL_CENTRE not in self.classes:
            objects = _with_centres(objects, shapes(GERMINAL_CENTRE), shapes(BACKGROUND))
        objects = _without_repeats(objects, others)
        if searched := shapes(SEARCHED):
            # In a label mask, what was found is a hole in what was searched.
            shapely.prepare(whole := shapely.union_all(searched))
            cut_out = [o.geometry for o in (*objects, *others) if whole.touches(o.geometry)]
            area = repair(area.intersection(shapely.union_all([whole, *cut_out])))
        ignored = shapely.union_all([shapely.Polygon(), *shapes(IGNORE)])
        regions = ClassRegions.from_outlines([*objects, *others], self.classes, area, source)
        drawn = [outline.geometry for outline in objects]
        inside = [
            replace(outline, geometry=kept)
            for outline, kept, lost in zip(
                objects, clip_each(drawn, regions.area), clip_each(drawn, ignored), strict=True
            )
            if lost.area <= outline.geometry.area / 2
        ]
        negatives = repair(shapely.union_all(shapes(BACKGROUND)).intersection(regions.area))
        return Labels(
            regions, [o for o in inside if o.geometry.area > 0], negatives, bool(searched)
        )


def _with_centres(
    objects: list[Outline], centres: Sequence[BaseGeometry], negatives: Sequence[BaseGeometry]
) -> list[Outline]:
    """Each centre goes to the TLS that holds most of it, perhaps as a hole; or else to one that it
    touches. A centre in no TLS is one itself, unless it lies in what is outlined as background.
    """
    tls = [index for index, o in enumerate(objects) if o.label in (*MATURITIES, CANDIDATE)]
    filled = [
        shapely.union_all(
            shapely.polygons(shapely.get_exterior_ring(polygons_of(objects[i].geometry)))
        )
        for i in tls
    ]
    tree, outlined = shapely.STRtree(filled), shapely.STRtree(negatives)
    for centre in centres:
        near = tree.query(centre, "intersects").tolist()
        if near:
            index = tls[
                max(
                    near,
                    key=lambda i: (round(centre.intersection(filled[i]).area, 3), -filled[i].area),
                )
            ]
            whole = repair(objects[index].geometry.union(centre))
            objects[index] = replace(objects[index], label=_WITH_CENTRE, geometry=whole)
        elif not len(outlined.query(centre.centroid, "within")):
            objects.append(Outline(_WITH_CENTRE, centre))
    return objects


def _without_repeats(objects: list[Outline], others: list[Outline]) -> list[Outline]:
    """An outline directly inside one of its own class is a part of that object, or a copy."""
    outlines = [*objects, *others]
    tree = shapely.STRtree([outline.geometry for outline in outlines])
    sizes = [(outline.geometry.area, -index) for index, outline in enumerate(outlines)]
    around: dict[int, list[int]] = {}
    for outer, inner in tree.query(tree.geometries, "contains").T.tolist():
        if sizes[inner] < sizes[outer]:
            around.setdefault(inner, []).append(outer)
    return [
        outline
        for index, outline in enumerate(objects)
        if index not in around
        or outlines[min(around[index], key=sizes.__getitem__)].label != outline.label
    ]
