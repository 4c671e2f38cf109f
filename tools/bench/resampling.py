"""1,000 bootstrap C-indices beside a loop over lifelines. The cohorts are synthetic."""

import numpy as np
import torch
from lifelines.utils import concordance_index

from timing import race
from wsi_cohort import Ranking
from wsi_cohort.stats.bootstrap import resamples
from wsi_cohort.synthetic import synthetic_outcomes


def bootstrap(_: torch.device) -> None:
    def compare(patients: int) -> None:
        score = np.random.default_rng(1).normal(size=patients)
        time, event = synthetic_outcomes(score).to_numpy().T
        found = {}

        def ours() -> None:
            ranking = Ranking(time, event, score)
            found["ours"] = np.concatenate([ranking.harrell(w) for w in resamples(patients)])

        def loop() -> None:
            rng = np.random.default_rng(0)
            draws = (rng.integers(patients, size=patients) for _ in range(1000))
            found["loop"] = np.array(
                [concordance_index(time[d], -score[d], event[d]) for d in draws]
            )

        race(f"1,000 C-indices of {patients:,} patients", {"ours": ours, "lifelines": loop}, 1)
        np.testing.assert_allclose(found["ours"], found["loop"], rtol=1e-12)

    for patients in (500, 10_000):
        compare(patients)
