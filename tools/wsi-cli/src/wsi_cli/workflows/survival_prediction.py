"""`predict-survival`: a risk for each patient, and heatmaps for each slide."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from carmil import SurvivalConfig
from carmil.mil.registry import source_files
from wsi_cli.reports.formatting import plural, sentences
from wsi_cli.reports.page import Picture, Section
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_job import BagJob
from wsi_cli.workflows.bag_sources import BagHeader, find_bags_or_slides, is_bag, survey_bags
from wsi_cli.workflows.cohort_summary import tell_understood
from wsi_cli.workflows.external_validation import (
    Findings,
    check_shift,
    read_same_endpoint,
    validate,
)
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.patient_job import BagSource, PatientJob, load_survival_model
from wsi_cli.workflows.slide_sources import find_sources, size_of, with_scale
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.survival_cohort import allow_own_models, without_outcome
from wsi_cohort import (
    Item,
    OutcomeColumns,
    Result,
    RunFolder,
    SlideEntry,
    Sources,
    fingerprint,
    hashed_name,
    patient_key,
    run_items,
)
from wsi_cohort.run_folder import HEATMAPS
from wsi_core import InputError
from wsi_core.models import model_files

_log = logging.getLogger(__name__)
_RISK_COLUMNS = ("risk", "risk_z", "risk_group")
_GALLERY_TILES = 12


def predict_survival(
    sources: Sources,
    out: str | Path,
    *,
    model: str | Path,
    clinical: str | Path | None = None,
    columns: OutcomeColumns | None = None,
    slides: Sources | None = None,
    mil: str | None = None,
    encoder: str | None = None,
    all_slides: bool = False,
    slide_mpp: float | None = None,
    features_encoder: str | None = None,
    features_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """Slides are first embedded as the model's training features were, into `features/`.

    `clinical` adds an external validation. `slides` says where the slides of given features are,
    for the pictures. `mil` lets a model's own `module:Class` be found in the current folder.
    `encoder` says where the same weights are now, if they were read from a folder that has moved.
    """
    allow_own_models([mil])
    model = Path(model).resolve()
    job = PatientJob(
        model, fingerprint(*model_files(model)), run.device, features_encoder, features_mpp
    )
    config = load_survival_model(model, job.weights, run.own_device).config
    if run.executor:  # The weights are sound, and the workers load their own.
        load_survival_model.cache_clear()
    version = fingerprint(job.weights, *source_files(config.settings.mil))
    outcomes = read_same_endpoint(clinical, columns, config) if clinical else None
    if outcomes:
        tell_understood(outcomes)
    entries = find_bags_or_slides(sources, out)
    pictured = {e.slide: e.path for e in find_sources(slides, None, out)} if slides else {}
    unused = results.slides_not_used(entries, all_slides)

    def check(entry: SlideEntry, header: BagHeader) -> Path | None:
        """Also say where the bag's slide is, if that is known."""
        bag = header.bag
        config.features.check_bag(bag, entry.path, features_encoder, features_mpp)
        return pictured.get(entry.slide) or (Path(bag.slide_path) if bag.slide_path else None)

    with RunFolder(
        out,
        "predict-survival",
        {"model": model, "all_slides": all_slides},
        overwrite=run.overwrite,
        shard=run.shard,
    ) as folder:
        used = [entry for entry in entries if entry.slide not in unused]
        bags, embedded = _embed_slides(folder, used, config, encoder, slide_mpp, run)
        survey = survey_bags(bags, check, run)
        known = {entry.slide: entry for entry in (*entries, *survey.entries)}
        states = dict.fromkeys(unused, Result()) | embedded
        for entry, result in zip(survey.entries, survey.results, strict=True):
            if result.status != "ok" or entry.slide not in states:
                states[entry.slide] = result

        patients = {
            name: [BagSource(e.slide, e.path, survey.described[e.slide]) for e in own]
            for name, own in survey.by_patient().items()
        }
        if outcomes and patients:  # Names that match nothing should stop the run now.
            without_outcome({patient_key(name): name for name in patients}, outcomes, "a risk")
        # A patient's name is any text, so their first slide names the item.
        items = [
            Item(
                own[0].slide,
                fingerprint(version, *(p for e in own for p in vars(e).values())),
                own,
                size=size_of(e.path for e in own),
            )
            for own in patients.values()
        ]
        risks = run_items(
            folder,
            "patients",
            items,
            job,
            version=job.weights,
            executor=run.executor,
            is_divided=True,
            progress=run.progress,
        )
        found = {}
        for name, risk in zip(patients, risks, strict=True):
            if risk.status == "ok":
                found[name] = risk.values
            else:
                states |= {entry.slide: risk for entry in patients[name]}

        seen = set(config.seen_patients)
        predictions: list[dict[str, Any]] = [
            {"patient": name, "site": site, "slides": len(patients.get(name, ()))}
            | {key: own.get(key) for key in _RISK_COLUMNS}
            | {"in_training": hashed_name(name) in seen or own.get("has_seen_bag", False)}
            | {
                "feature_shift": config.profile.distance([own["summary"]])
                if own and config.profile
                else None
            }
            for name, site in {entry.patient: entry.site for entry in known.values()}.items()
            for own in [found.get(name, {})]
        ]
        new = [
            row["patient"] for row in predictions if row["risk_group"] and not row["in_training"]
        ]
        shift, warning = check_shift([found[name]["summary"] for name in new], config)
        external = (
            validate(predictions, outcomes, config, run.seed or 0) if outcomes else Findings()
        )
        if bare := [
            own[0].slide
            for name, own in patients.items()
            if slides and name in found and not found[name]["gallery"]
        ]:
            _log.warning(
                "The maps of %s (such as %s) are drawn without a slide: none has that name and "
                "size, or the features have no pixel coordinates.",
                plural(len(bare), "patient"),
                bare[0],
            )
        rows = results.slide_rows(
            list(known.values()), [states[slide] for slide in known], (), unused
        )
        groups = [own["risk_group"] for own in found.values()]
        trained_on = sum(bool(row["in_training"]) for row in predictions)
        facts = {"Patients with a risk": len(groups), "High risk": groups.count("high")}
        facts |= {"Patients that the model was trained on": trained_on} if trained_on else {}
        meaning = (
            "A higher risk means an earlier event. risk_z counts standard deviations from the "
            "training cohort's mean, and the groups split at that cohort's median. The risk of a "
            "patient that the model was trained on is no test of it. feature_shift is about 1 for "
            "features like the training patients', and unusual above 3."
        )
        synthetic = results.synthetic_notice(known, config.seen_patients)
        return results.finish(
            folder,
            "Predicted risk",
            values={"patients": len(groups), "predictions": predictions} | shift | external.values,
            facts=external.facts | facts | {"Slides done": results.slides_done(rows)},
            slides=rows,
            tables={"predictions.csv": pd.DataFrame(predictions)} | external.tables,
            texts=external.texts,
            sections=[
                *external.sections,
                Section("Patients", meaning, predictions),
                *_picture_sections(folder.path, patients, found),
            ],
            notice=sentences(synthetic, warning),
        )


def _picture_sections(
    root: Path, patients: Mapping[str, Sequence[BagSource]], found: Mapping[str, Mapping[str, Any]]
) -> list[Section]:
    def maps(title: str, text: str, suffix: str) -> Section:
        pictures = results.existing_pictures(
            (root / HEATMAPS / f"{bag.slide}{suffix}", f"{bag.slide}: {own['risk_group']} risk")
            for name, own in found.items()
            for bag in patients[name]
        )
        return Section(title, text * bool(pictures), pictures=pictures, wide=True)

    def gallery(title: str, sign: int) -> Section:
        tiles = pd.DataFrame(tile for own in found.values() for tile in own["gallery"])
        if tiles.empty:
            return Section(title)
        tiles = tiles.sort_values("contribution", ascending=sign < 0, kind="stable")
        # No one slide may fill the gallery while there are others.
        each = max(2, _GALLERY_TILES // max(2, tiles["slide"].nunique()))
        pictures = [
            Picture(root / t.file, f"{t.contribution:+.1f}: {t.slide} at {t.x_px}, {t.y_px}")
            for t in tiles.groupby("slide").head(each).head(_GALLERY_TILES).itertuples()
        ]
        return Section(title, pictures=pictures, small=True)

    pushes = (
        "Red tiles push the risk above the training cohort's mean, and blue ones below it. Their "
        "mean is the patient's risk_z. Each map has its own scale."
    )
    return [
        maps("Contributions", pushes, ".contribution.png"),
        gallery("Tiles of highest risk", 1),
        gallery("Tiles of lowest risk", -1),
        maps("Attention", "Bright tiles weighed most in the risk, in either direction.", ".png"),
    ]


def _embed_slides(
    folder: RunFolder,
    entries: Sequence[SlideEntry],
    config: SurvivalConfig,
    encoder: str | None,
    slide_mpp: float | None,
    run: Run,
) -> tuple[list[SlideEntry], dict[str, Result]]:
    """The bags that were given or could be made, and how it went for each slide."""
    slides = [entry for entry in entries if not is_bag(entry.path)]
    if not slides:
        return list(entries), {}
    source = config.features
    if not (source.weights_sha256 and source.mpp and source.size_px):
        cause = "the model was trained on another tool's features, which cannot be made here"
        raise InputError(slides[0].path, cause, "Give features from that tool.")
    job = BagJob(
        mpp=source.mpp, size=source.size_px, encoder=encoder or source.encoder, into="features"
    )
    made = job.run(folder, with_scale(slides, slide_mpp, run), run)
    states = {entry.slide: result for entry, result in zip(slides, made, strict=True)}
    bags = [
        replace(entry, path=job.bag_path(folder.path, entry.slide))
        if entry.slide in states
        else entry
        for entry in entries
        if states.get(entry.slide, Result()).status == "ok"
    ]
    return bags, states
