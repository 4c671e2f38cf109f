"""`predict-survival`: a risk for each patient, and a heatmap for each slide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import pandas as pd

from carmil import FeatureSource, SurvivalConfig, SurvivalModel
from wsi_cli.reports.heatmaps import write_heatmap
from wsi_cli.reports.page import Section
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_job import BagJob
from wsi_cli.workflows.bag_sources import find_bags_or_slides, is_bag, survey_bags
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.slide_sources import with_scale
from wsi_cli.workflows.summary import Summary
from wsi_cohort import (
    Item,
    Result,
    RunFolder,
    SlideEntry,
    Sources,
    fingerprint,
    patient_key,
    run_items,
)
from wsi_cohort.run_folder import HEATMAPS
from wsi_core import InputError, TileBag, read_bag
from wsi_core.models import model_files

_RISK_COLUMNS = ("risk", "risk_z", "risk_group")


def predict_survival(
    sources: Sources,
    out: str | Path,
    *,
    model: str | Path,
    encoder: str | None = None,
    all_slides: bool = False,
    slide_mpp: float | None = None,
    features_encoder: str | None = None,
    features_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """Slides are first embedded as the model's training features were, into `features/`.

    `encoder` says where the same weights are now, if they were read from a folder that has moved.
    """
    model = Path(model).resolve()
    job = _PatientJob(
        model, fingerprint(*model_files(model)), run.device, features_encoder, features_mpp
    )
    config = job.load().config
    entries = find_bags_or_slides(sources, out)
    unused = results.slides_not_used(entries, all_slides)

    def check(entry: SlideEntry, bag: TileBag) -> None:
        source = FeatureSource.of(bag).declared(features_encoder, features_mpp)
        config.features.require(source, entry.path, "the model")

    with RunFolder(
        out, "predict-survival", {"model": model, "all_slides": all_slides}, overwrite=run.overwrite
    ) as folder:
        bags, embedded = _embed_slides(
            folder,
            [entry for entry in entries if entry.slide not in unused],
            config,
            encoder,
            slide_mpp,
            run,
        )
        survey = survey_bags(bags, check, run.progress)
        known = {entry.slide: entry for entry in (*entries, *survey.entries)}
        states = dict.fromkeys(unused, Result()) | embedded
        for entry, result in zip(survey.entries, survey.results, strict=True):
            if result.status != "ok" or entry.slide not in states:
                states[entry.slide] = result

        patients = survey.by_patient()
        # A patient's name is any text, so their first slide names the item.
        items = [
            Item(
                own[0].slide,
                fingerprint(job.weights, *(p for e in own for p in (e.slide, e.path))),
                own,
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
            progress=run.progress,
        )
        by_patient = dict(zip(patients, risks, strict=True))
        for name, risk in by_patient.items():
            if risk.status != "ok":
                states |= {entry.slide: risk for entry in patients[name]}

        seen = set(map(patient_key, config.seen_patients))
        predictions = [
            {"patient": name, "site": site, "slides": len(patients.get(name, ()))}
            | {key: by_patient.get(name, Result()).values.get(key) for key in _RISK_COLUMNS}
            | {"in_training": patient_key(name) in seen}
            for name, site in {entry.patient: entry.site for entry in known.values()}.items()
        ]
        rows = results.slide_rows(
            list(known.values()), [states[slide] for slide in known], (), unused
        )
        pictures = results.existing_pictures(
            (
                folder.path / HEATMAPS / f"{row['slide']}.png",
                f"{row['slide']}: {by_patient[row['patient']].values['risk_group']} risk",
            )
            for row in rows
            if row["status"] == "ok" and not row["left_out"]
        )
        groups = [row["risk_group"] for row in predictions if row["risk_group"]]
        trained_on = sum(bool(row["in_training"]) for row in predictions)
        facts = {"Patients with a risk": len(groups), "High risk": groups.count("high")}
        facts |= {"Patients that the model was trained on": trained_on} if trained_on else {}
        meaning = (
            "A higher risk means an earlier event. risk_z counts standard deviations from the "
            "training cohort's mean, and the groups split at that cohort's median. The risk of a "
            "patient that the model was trained on is no test of it."
        )
        attention = "Bright tiles weighed most in the risk, in either direction."
        return results.finish(
            folder,
            "Predicted risk",
            values={"patients": len(groups), "predictions": predictions},
            facts={**facts, "Slides done": results.slides_done(rows)},
            slides=rows,
            tables={"predictions.csv": pd.DataFrame(predictions)},
            sections=[
                Section("Patients", meaning, predictions),
                Section("Attention", attention, pictures=pictures),
            ],
            notice=results.synthetic_notice(known, config.seen_patients),
        )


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
    made = job.run(folder, with_scale(slides, slide_mpp), run)
    states = {entry.slide: result for entry, result in zip(slides, made, strict=True)}
    bags = [
        replace(entry, path=job.bag_path(folder.path, entry.slide))
        if entry.slide in states
        else entry
        for entry in entries
        if states.get(entry.slide, Result()).status == "ok"
    ]
    return bags, states


@dataclass(frozen=True)
class _PatientJob:
    model: Path
    weights: str
    """The model's fingerprint, so that one retrained in place is loaded again."""
    device: str
    features_encoder: str | None
    features_mpp: float | None

    @lru_cache(maxsize=1)  # noqa: B019 - a worker should keep its one model
    def load(self) -> SurvivalModel:
        return SurvivalModel.load(self.model, self.device)

    def __call__(self, entries: Sequence[SlideEntry], staging: Path) -> Result:
        bags = [read_bag(entry.path) for entry in entries]
        risk, attention = self.load().predict(
            bags, features_encoder=self.features_encoder, features_mpp=self.features_mpp
        )
        for entry, bag, values in zip(entries, bags, attention, strict=True):
            path = staging / HEATMAPS / f"{entry.slide}.png"
            write_heatmap(path, bag, values, "Attention (1 = the average tile)")
        return Result(values=risk)
