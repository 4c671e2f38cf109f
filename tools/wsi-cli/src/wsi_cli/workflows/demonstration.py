"""`demo`: both methods from start to end, on synthetic slides."""

import logging
import shlex
from dataclasses import replace
from pathlib import Path

from wsi_cli.reports.page import Section, write_report
from wsi_cli.workflows.awareness import context_awareness
from wsi_cli.workflows.demo_inputs import write_demo_inputs
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.results import synthetic_notice
from wsi_cli.workflows.summary import Summary
from wsi_cli.workflows.survival_prediction import predict_survival
from wsi_cli.workflows.survival_training import train_survival
from wsi_cli.workflows.tiling import embed
from wsi_cli.workflows.tls_evaluation import evaluate_tls
from wsi_cli.workflows.tls_segmentation import segment_tls
from wsi_cli.workflows.tls_training import train_tls
from wsi_cohort import RunFolder
from wsi_cohort.identifiers import SYNTHETIC_PREFIX

_log = logging.getLogger(__name__)
_TLS_STEPS = 350


def demo(out: str | Path = "wsi-demo", *, patients: int = 80, run: Run = DEFAULT_RUN) -> Summary:
    """Each step writes its own folder under `out`, and `inputs/` keeps examples of the formats."""
    out, commands = Path(out), []
    inputs, outlines = out / "inputs", out / "inputs" / "annotations"

    def step(command: str) -> Path:
        """Announce the command that does the next step, and give the folder that it names last."""
        commands.append({"command": f"wsi-cli {command}"})
        _log.info("wsi-cli %s", command)
        return out / shlex.split(command)[-1]

    settings = {"patients": patients, "seed": run.seed or 0}
    with RunFolder(out, "demo", settings, overwrite=run.overwrite) as folder:
        _log.info("Drawing synthetic slides of %d patients into %s", patients, inputs)
        write_demo_inputs(inputs, patients, run)
        features = step("embed inputs/cohort.csv --encoder histo-tiny -o features")
        bags = embed(inputs / "cohort.csv", features, encoder="histo-tiny", run=run)
        survival_model = step(
            "train-survival features --clinical inputs/clinical.csv -o survival-model"
        )
        survival = train_survival(
            features, survival_model, clinical=inputs / "clinical.csv", run=run
        )
        risks = step("predict-survival inputs/new.csv --model survival-model -o risks")
        predicted = predict_survival(inputs / "new.csv", risks, model=survival_model, run=run)
        context = context_awareness(
            risks / "features", step("context-awareness risks/features -o context"), run=run
        )
        tls_model = step(
            f"train-tls inputs/outlined.csv --annotations inputs/annotations "
            f"--steps {_TLS_STEPS} -o tls-model"
        )
        trained = train_tls(
            inputs / "outlined.csv", tls_model, annotations=outlines, steps=_TLS_STEPS, run=run
        )
        tls = step("segment-tls inputs/new.csv --model tls-model -o tls")
        segmented = segment_tls(inputs / "new.csv", tls, model=tls_model, run=run)
        scores = step("evaluate-tls tls --annotations inputs/annotations -o tls-scores")
        scored = evaluate_tls(tls, scores, annotations=outlines, run=run)

        facts = {
            "Held-out C-index (synthetic)": survival["c_index"],
            "Test mF1 of TLS (synthetic)": trained["mf1"],
            "Context-awareness (synthetic)": context["mean"],
        }
        repeat = "Run these in the demo's folder, or on your own files. Each writes its own report."
        sections = [
            replace(segmented.sections[2], title="GCUNet: TLS of new patients, by maturity"),
            replace(scored.sections[0], title="GCUNet: scores on those patients"),
            replace(survival.sections[0], title="CARMIL: survival by predicted risk"),
            replace(predicted.sections[1], title="CARMIL: risk on new patients' slides"),
            Section("The commands behind this page", repeat, commands),
        ]
        notice = synthetic_notice([SYNTHETIC_PREFIX])
        with folder.summary() as staging:
            write_report(
                staging / "report.html", "Demo on synthetic slides", facts, sections, notice
            )
    return Summary(
        values={
            "synthetic": True,
            "c_index": survival["c_index"],
            "mf1": trained["mf1"],
            "context_awareness": context["mean"],
        },
        facts=facts,
        problems=[
            p
            for done in (bags, survival, predicted, context, trained, segmented, scored)
            for p in done.problems
        ],
        notice=notice,
        report=out / "report.html",
    )
