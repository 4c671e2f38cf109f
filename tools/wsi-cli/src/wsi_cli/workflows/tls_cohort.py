"""From slides and outline files to labelled tiles in splits, for training and for comparing."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gcunet import PRESETS, LabelledSlide, LabelScheme, TlsSettings, network_builder, network_key
from gcunet.labels import unknown_label
from wsi_cli.reports.formatting import plural
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_job import BagJob
from wsi_cli.workflows.options import Run, read_settings
from wsi_cli.workflows.outline_sources import OutlineFiles, off_tissue_note
from wsi_cli.workflows.slide_sources import find_sources, read_area, slide_item
from wsi_cohort import Result, RunFolder, SlideEntry, Sources, fingerprint, split_patients
from wsi_cohort.identifiers import tcga_patient
from wsi_cohort.run_folder import CACHE, STATE
from wsi_cohort.splits import SPLITS
from wsi_core import InputError, read_bag
from wsi_tiling import Frame, open_slide

_log = logging.getLogger(__name__)
_LOOKS = "histo-tiny"
"""Every network's hard negatives are found with these features, so all see the same tiles."""


def tls_settings(base: str | TlsSettings, config: str | Path | None, **changes: Any) -> TlsSettings:
    """`base` is a preset's name, or the settings of a model to go on from."""
    base = base.lower() if isinstance(base, str) else base
    if isinstance(base, str) and base not in PRESETS:
        raise InputError(f"--preset {base}", "no such preset", f"Use {' or '.join(PRESETS)}.")
    defaults = (
        PRESETS[base]
        if isinstance(base, str)
        else base.model_dump(exclude={"classes", "label_map", "seed"})
    )
    settings = read_settings(TlsSettings, defaults, config, **changes)
    return settings.model_copy(update={"network": network_key(settings.network)})


@dataclass(frozen=True, eq=False)
class Prepared:
    """The cohort's slides, as tiles of one size and scale."""

    labelled: dict[str, LabelledSlide]
    states: dict[str, Result]
    """How it went for every slide, also those that cannot be used."""


@dataclass(frozen=True)
class TlsCohort:
    sources: Sequence[SlideEntry]
    files: OutlineFiles
    scheme: LabelScheme
    refused: dict[str, Result]
    """Slides with no usable outline file."""

    @classmethod
    def find(
        cls,
        slides: Sources,
        out: str | Path,
        settings: TlsSettings,
        annotations: str | Path,
        annotations_mpp: float | None,
        slide_mpp: float | None,
        run: Run,
    ) -> "TlsCohort":
        """A label that is no class stops the run now, while it costs nothing to correct."""
        sources = find_sources(slides, slide_mpp, out, run=run)
        files, labels, refused = OutlineFiles(annotations, out, annotations_mpp), {}, {}
        for source in sources:
            try:
                labels[source.slide] = files.labels(source.slide)
            except InputError as error:
                refused[source.slide] = Result(status="failed", message=str(error))
        if not labels:
            raise _nothing_to_train_on(refused)
        everything = set().union(*labels.values())
        scheme = LabelScheme.for_labels(everything, settings.classes, settings.label_map)
        if not scheme.classes:
            cause = "no file there that is named after a slide has an outline with a class"
            raise InputError(annotations, cause, "Classify the outlines, and save <slide>.geojson.")
        for slide, own in labels.items():
            for label in sorted(filter(None, own)):
                if scheme.name_of(label) is None:
                    raise unknown_label(label, scheme.classes, files.of(slide))
        renamed = [
            f"{label} as {name}"
            for label in sorted(filter(None, everything))
            if (name := scheme.name_of(label) or "").casefold() != label.casefold()
        ]
        _log.info(
            "Classes: %s.%s",
            ", ".join(scheme.classes),
            f" Reading {', '.join(renamed)}." * bool(renamed),
        )
        return cls(sources, files, scheme, refused)

    def prepare(self, folder: RunFolder, settings: TlsSettings, run: Run) -> Prepared:
        """Features are computed once for each encoder and tile, and stay in the folder."""
        states = self.embed(folder, settings, run)
        labelled = {}
        for source in (s for s in self.sources if states[s.slide].status == "ok"):
            try:
                labelled[source.slide], note = self.label(source, folder.path, settings)
                message = "; ".join(filter(None, (states[source.slide].message, note)))
                states[source.slide] = states[source.slide].model_copy(update={"message": message})
                if note:
                    _log.warning("%s: %s", source.slide, note)
            except InputError as error:
                states[source.slide] = Result(status="failed", message=str(error))
        if not labelled:
            raise _nothing_to_train_on(states)
        return Prepared(labelled, states)

    def embed(self, folder: RunFolder, settings: TlsSettings, run: Run) -> dict[str, Result]:
        states = dict(self.refused)
        for job in _feature_jobs(settings):
            usable = [s for s in self.sources if states.get(s.slide, Result()).status == "ok"]
            done = job.run(folder, usable, run, Path(job.into).name, is_divided=False)
            states |= zip((source.slide for source in usable), done, strict=True)
        return states

    def label(
        self, source: SlideEntry, root: Path, settings: TlsSettings
    ) -> tuple[LabelledSlide, str]:
        """From the features that `embed` left in `root`; and any doubt about the outlines."""
        name, jobs = source.slide, _feature_jobs(settings)
        looking, job = jobs[0], jobs[-1]
        with open_slide(source.path, source.mpp) as slide:
            area = read_area(job.tissue_path(root, name), slide)
            outlines = self.files.read(name, Frame(slide.bounds_px, slide.size_px), slide.mpp)
        labels = self.scheme.apply(outlines, area, self.files.of(name))
        if not labels.regions.area.area:
            cause = "none of the slide's tissue is left, once it is cut to the searched regions"
            raise InputError(self.files.of(name), cause, "Check the outlines' scale and classes.")
        bag = looks = read_bag(job.bag_path(root, name))
        if looking is not job:  # Each has left out the tiles that were damaged as it read them.
            looks = read_bag(looking.bag_path(root, name))
            bag = bag.take(bag.grid.rows_of(looks.grid))
            looks = looks.take(looks.grid.rows_of(bag.grid))
        bag = replace(bag, slide_path=str(source.path))
        objects = [o for o in outlines if self.scheme.name_of(o.label) in self.scheme.classes]
        return (
            LabelledSlide(
                name,
                source.patient,
                bag,
                labels.regions,
                labels.objects,
                labels.negatives,
                looks.features,
                labels.is_searched
                or (source.roi is not None and not read_area(source.roi, Frame()).is_empty),
            ),
            off_tissue_note(objects, area),
        )

    def split(
        self, prepared: Prepared, seed: int, seen: Collection[str] = ()
    ) -> dict[str, list[SlideEntry]]:
        """The usable slides of each split. Patients in `seen` are not drawn for the test."""
        usable = [source for source in self.sources if source.slide in prepared.labelled]
        split = split_patients(usable, seed, seen)
        parts = {name: [s for s in usable if split[s.patient] == name] for name in SPLITS}
        _log.info("Slides: %s.", ", ".join(f"{len(own)} {name}" for name, own in parts.items()))
        return parts

    def inputs(self, parts: dict[str, list[SlideEntry]], root: Path, settings: TlsSettings) -> str:
        """A fingerprint of these splits' slides, outlines and features."""
        slides = (
            slide_item(s, self.files.of(s.slide), self.files.mpp, name).inputs
            for name, own in parts.items()
            for s in own
        )
        bag = read_bag(_feature_jobs(settings)[-1].bag_path(root, parts["train"][0].slide))
        return fingerprint(self.scheme.classes, bag.encoder, *slides)

    def slide_rows(
        self, states: dict[str, Result], parts: dict[str, list[SlideEntry]]
    ) -> list[dict[str, Any]]:
        split = {source.patient: name for name, own in parts.items() for source in own}
        rows = results.slide_rows(self.sources, [states[s.slide] for s in self.sources], ())
        return [row | {"split": split.get(row["patient"])} for row in rows]

    def split_sizes(
        self, parts: dict[str, list[SlideEntry]], prepared: Prepared
    ) -> list[dict[str, Any]]:
        """Patients, slides and objects of each class: the paper's table 1."""
        return [
            {"split": name, "patients": len({s.patient for s in own}), "slides": len(own)}
            | {f"count_{label}": labels.count(label) for label in self.scheme.classes}
            for name, own in parts.items()
            for labels in [[o.label for s in own for o in prepared.labelled[s.slide].objects]]
        ]


def _feature_jobs(settings: TlsSettings) -> list[BagJob]:
    uses_features = network_builder(settings.network).context_kind(settings) == "graph"
    return [
        BagJob(
            mpp=settings.mpp,
            size=settings.tile_px,
            encoder=encoder,
            min_tissue=0,
            draws=False,
            into=f"{STATE}/{stage}",
        )
        for encoder in dict.fromkeys([_LOOKS, settings.encoder if uses_features else _LOOKS])
        for stage in [
            re.sub(r"[^\w.]+", "-", f"{CACHE} {encoder[-60:]} {settings.mpp:g} {settings.tile_px}")
        ]
    ]


def _nothing_to_train_on(states: dict[str, Result]) -> InputError:
    messages = sorted((own.message for own in states.values()), key=lambda m: "no such file" in m)
    return InputError("No slide can be trained on", messages[0], "")


def split_notice(cohort: TlsCohort, sizes: results.Rows) -> str:
    """What the test scores cannot show."""
    doubts = []
    if lacking := [name for name in cohort.scheme.classes if not sizes[-1][f"count_{name}"]]:
        doubts.append(
            f"The test patients have no {' or '.join(lacking)}, so these scores do not show that "
            "the model finds any. Choose the split in the slide table, or another --seed."
        )
    if count := sum(not (s.stated_patient or tcga_patient(s.slide)) for s in cohort.sources):
        doubts.append(
            f"No patient is named for {plural(count, 'slide')}, so each counts as its own. If some "
            "share a patient, these scores may be too high: name the patients in a slide table."
        )
    return " ".join(doubts)
