"""The demo's made-up cohort, written in the formats that users bring."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from gcunet import class_colours
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cohort import Item, Result, RunFolder, fingerprint, run_items, write_table
from wsi_cohort.identifiers import SYNTHETIC_PREFIX
from wsi_cohort.synthetic import synthetic_outcomes
from wsi_tiling import write_annotations
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import MATURITIES, synthetic_slide

_NEW_PATIENTS = 4
_OUTLINED_PATIENTS = 20


@dataclass(frozen=True)
class _Plan:
    slide: str
    patient: str
    seed: int
    tumour_share: float
    tls: tuple[str, ...]


def write_demo_inputs(out: str | Path, patients: int = 80, run: Run = DEFAULT_RUN) -> None:
    """Slides, outlines and tables. More tumour raises a patient's hazard, and TLS lower it.

    `cohort.csv` lists the slides with outcomes, `outlined.csv` those to train GCUNet on, and
    `new.csv` those of further patients. Every tenth patient has two slides.
    """
    seed = run.seed or 0
    rng = np.random.default_rng(seed)
    total = patients + _NEW_PATIENTS
    names = [f"{SYNTHETIC_PREFIX}{number:03}" for number in range(1, total + 1)]
    tumour = rng.uniform(0.05, 0.8, total)
    tls_counts = rng.integers(0, 6, total)
    # Patients who teach or show the segmentation have every maturity.
    tls_counts[:_OUTLINED_PATIENTS] = rng.integers(3, 6, len(tls_counts[:_OUTLINED_PATIENTS]))
    tls_counts[patients:] = 4
    plans = [
        _Plan(
            f"{name}-{letter}",
            name,
            int(rng.integers(2**31)),
            float(share),
            tuple(np.resize(rng.permutation(MATURITIES), count).tolist()),
        )
        for index, (name, share, count) in enumerate(zip(names, tumour, tls_counts, strict=True))
        for letter in ("ab" if index % 10 == 9 else "a")
    ]
    log_hazard = 9 * (tumour - tumour.mean()) - 0.2 * (tls_counts - tls_counts.mean())
    clinical = synthetic_outcomes(log_hazard[:patients], seed)
    clinical.insert(0, "patient", names[:patients])
    slides = pd.DataFrame({"path": f"slides/{p.slide}.tiff", "patient": p.patient} for p in plans)

    with RunFolder(
        out, "demo", {"patients": patients, "seed": seed}, overwrite=run.overwrite
    ) as folder:
        items = [Item(plan.slide, fingerprint(plan), plan) for plan in plans]
        run_items(
            folder,
            "drawing slides",
            items,
            _draw,
            executor=run.executor,
            keep_going=False,
            progress=run.progress,
        )
        with folder.summary() as staging:
            write_table(staging / "clinical.csv", clinical)
            for name, chosen in (
                ("cohort", names[:patients]),
                ("outlined", names[: min(patients, _OUTLINED_PATIENTS)]),
                ("new", names[patients:]),
            ):
                write_table(staging / f"{name}.csv", slides[slides["patient"].isin(chosen)])


def _draw(plan: _Plan, staging: Path) -> Result:
    slide = synthetic_slide(plan.seed, tls=plan.tls, tumour_share=plan.tumour_share)
    write_pyramid(staging / "slides" / f"{plan.slide}.tiff", slide.pixels, slide.mpp)
    path = staging / "annotations" / f"{plan.slide}.geojson"
    write_annotations(path, slide.outlines, colours=class_colours(MATURITIES))
    return Result()
