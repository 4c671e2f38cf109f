"""Made-up outcomes with a known hazard, for the demo and for tests."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def synthetic_outcomes(log_hazard: ArrayLike, seed: int = 0) -> pd.DataFrame:
    """`time` in months and `event`, under proportional hazards with 2 to 8 years of follow-up."""
    rng = np.random.default_rng(seed)
    log_hazard = np.asarray(log_hazard, float)
    lifetime = 36 * (rng.exponential(size=len(log_hazard)) / np.exp(log_hazard)) ** 0.5
    follow_up = rng.uniform(24, 96, len(log_hazard))
    return pd.DataFrame(
        {"time": np.minimum(lifetime, follow_up).round(1), "event": (lifetime <= follow_up) * 1}
    )
