"""`train-tls`: fit a network to the user's outlines, and score it on held-out patients."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from gcunet import TlsConfig
from gcunet.gate import LEAST_OBJECTS, LEAST_SHARE_KEPT, GateTrial
from gcunet.gate_training import fit_gate, share_kept
from gcunet.team import Team
from wsi_cli.reports.charts import lines
from wsi_cli.reports.formatting import sentences
from wsi_cli.reports.page import Picture, Section
from wsi_cli.workflows import results
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.tls_cohort import TlsCohort, split_notice, tls_settings
from wsi_cli.workflows.tls_evaluation import evaluate_tls
from wsi_cli.workflows.tls_fit import STATE_SUFFIX, TlsFit
from wsi_cli.workflows.tls_record import seen_among
from wsi_cli.workflows.tls_segmentation import segment_sources
from wsi_cohort import (
    Item,
    Result,
    RunFolder,
    Sources,
    fingerprint,
    run_items,
)
from wsi_cohort.run_folder import STATE
from wsi_core import InputError
from wsi_core.models import model_files


def train_tls(
    slides: Sources,
    out: str | Path,
    *,
    annotations: str | Path,
    annotations_mpp: float | None = None,
    preset: str = "small",
    from_model: str | Path | None = None,
    config: str | Path | None = None,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
    **changes: Any,
) -> Summary:
    """Further keywords are those of `gcunet.TlsSettings`, and beat the `config` file.

    `from_model` fine-tunes that model, whose settings then take the place of the preset's.
    Under `torchrun` every process calls this. They train together, and the first does the rest.
    """
    team = Team(run.device)
    if team.rank:
        if job := team.from_first():
            job.train(team)
        return Summary(values={}, is_silent=True)
    from_model = Path(from_model).resolve() if from_model else None
    if from_model == Path(out).resolve():
        raise InputError(out, "it holds the model to start from", "Choose another folder with -o.")
    parent = TlsConfig.load(from_model) if from_model else None
    settings = tls_settings(
        parent.settings if parent else preset, config, **{"seed": run.seed} | changes
    )
    cohort = TlsCohort.find(slides, out, settings, annotations, annotations_mpp, slide_mpp, run)
    classes, stored = cohort.scheme.classes, settings.model_dump() | {"from_model": from_model}

    with RunFolder(out, "train-tls", stored, overwrite=run.overwrite) as folder:
        prepared = cohort.prepare(folder, settings, run)
        parts = cohort.split(
            prepared, settings.seed, seen_among(cohort.sources, parent) if parent else ()
        )
        seen = {name: own for name, own in parts.items() if name != "test"}
        inputs = fingerprint(
            cohort.inputs(seen, folder.path, settings),
            *(model_files(from_model) if from_model else ()),
        )

        def fit(_: None, staging: Path) -> Result:
            job = TlsFit(
                folder.path.resolve(), cohort, seen, settings, inputs, run.workers, from_model
            )
            getattr(run.executor, "free_memory", lambda: None)()
            team.from_first(job)
            model, history = job.train(team, run.progress, prepared.labelled)
            gate, trial = fit_gate(
                *([prepared.labelled[s.slide] for s in own] for own in seen.values()),
                seed=settings.seed,
                device=model.device,
                workers=run.workers,
                progress=run.progress,
            )
            model.with_gate(gate, trial).save(staging)
            return Result(values={"history": history})

        (fitted,) = run_items(folder, "model", [Item("model", inputs, None)], fit, keep_going=False)
        torch.cuda.empty_cache()  # The workers are about to need the GPU.
        if not team.has_heard:  # The model was done, and the others are still waiting.
            team.from_first(None)
        for path in (folder.path / STATE).glob(f"*{STATE_SUFFIX}"):
            path.unlink()

        # The test figure comes from the commands that a user would run, so the two cannot differ.
        again = replace(run, overwrite=True)
        segment_sources(parts["test"], folder.path / "test", model=folder.path, run=again)
        test = evaluate_tls(
            folder.path / "test",
            folder.path / "test-scores",
            annotations=annotations,
            annotations_mpp=annotations_mpp,
            run=again,
        )
        states = prepared.states | {
            p["slide"]: Result(status=p["status"], message=p["message"]) for p in test.problems
        }
        sizes, history = cohort.split_sizes(parts, prepared), fitted.values["history"]
        scores = {k: v for k, v in test.values.items() if k not in ("slides", "slides_ok")}
        stored_model = TlsConfig.load(folder.path)
        gate, gate_text = _gate(stored_model.gate)
        method = f"{_method(stored_model, history, from_model)} {gate_text}"
        return results.finish(
            folder,
            "Segmentation model",
            values=scores
            | {"classes": list(classes), "splits": sizes, "history": history, "gate": gate},
            facts={f"Test {name[0].lower()}{name[1:]}": value for name, value in test.facts.items()}
            | {"Classes": ", ".join(classes), "Gate": "on" if gate["is_on"] else "off"},
            slides=cohort.slide_rows(states, parts),
            texts={"methods.txt": method + "\n"},
            sections=[Section("Training", method, sizes, [_curves(history)]), *test.sections],
            notice=sentences(test.notice, split_notice(cohort, sizes)),
        )


def _gate(trial: GateTrial | None) -> tuple[dict[str, Any], str]:
    """For the JSON, and for the methods."""
    if trial is None:
        return {"is_on": False}, ""
    share = share_kept(trial)
    values = asdict(trial) | {"is_on": trial.is_passed, "share_kept": share.value}
    values["share_kept_interval"] = None if share.lower is None else [share.lower, share.upper]
    found = (
        f"It kept {trial.kept} of {trial.objects} validation objects, a share of {share} with its "
        f"exact 95% interval, and flagged {trial.tile_share:.1%} of the tiles."
        if trial.objects
        else "No validation outline could test it."
    )
    verdict = (
        "It is on, and the test scores include it."
        if trial.is_passed
        else f"It is off: it must keep {LEAST_SHARE_KEPT:.0%} of at least {LEAST_OBJECTS}. "
        "A slide whose outlines were corrected from ours is counted only if it has a region of "
        "class Searched."
    )
    return (
        values,
        f"A screening network was fitted to the training slides as a gate. {found} {verdict}",
    )


def _curves(history: results.Rows) -> Picture:
    series = {
        "training loss": [point["loss"] for point in history],
        "validation mF1": [point["validation_mf1"] for point in history],
    }
    chart = lines([point["step"] for point in history], series, "Step")
    return Picture(chart, "Learning curves.", "learning-curves")


def _method(config: TlsConfig, history: results.Rows, parent: Path | None) -> str:
    settings, best = (
        config.settings,
        max(reversed(history), key=lambda point: point["validation_mf1"]),
    )
    context = {
        "graph": f", with context from {settings.encoder} features through "
        f"{settings.context_layers} graph layers ({settings.context_layer}), fused by "
        f"{settings.fusion}",
        "surroundings": ", with a coarser view of their surroundings",
        None: "",
    }[config.context_kind]
    start = f", starting from the model {parent.name}," if parent else ""
    return (
        f"The network ({settings.network}) saw tiles of {settings.tile_px} px at {settings.mpp:g} "
        f"µm/px{context}. It trained{start} for {settings.steps:,} steps of {settings.batch_size} "
        f"tiles (AdamW, peak learning rate {settings.learning_rate:g}, seed {settings.seed}). "
        "Patients were split three ways. The validation patients chose the weights of step "
        f"{best['step']:,}; the scores are of the test patients alone."
    )
