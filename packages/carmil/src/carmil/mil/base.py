"""What every MIL model returns.

A model is a module built as `Model(dim)` and called as `model(features, mask)`, with features
(patients, tiles, dim) and a mask (patients, tiles) that is false for padding.
"""

from typing import NamedTuple

from torch import Tensor


class MilOutput(NamedTuple):
    risk: Tensor
    """(patients,): the log of the relative hazard."""
    attention: Tensor
    """(patients, tiles): sums to 1 for each patient, and is 0 for padding."""
