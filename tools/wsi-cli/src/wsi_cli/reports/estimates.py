"""Rows that hold estimates with intervals, for people and for programs."""

from collections.abc import Mapping, Sequence
from typing import Any

from wsi_cohort import Estimate

Rows = Sequence[Mapping[str, Any]]


def write_estimates(rows: Rows, digits: int = 3) -> list[dict[str, Any]]:
    """Each estimate as one text."""
    return [
        {
            key: value.text(digits) if isinstance(value, Estimate) else value
            for key, value in row.items()
        }
        for row in rows
    ]


def split_estimates(rows: Rows) -> list[dict[str, Any]]:
    """Each estimate as three numbers: `key`, `key_lower_95` and `key_upper_95`."""
    keys = {key for row in rows for key, value in row.items() if isinstance(value, Estimate)}

    def cells(key: str, value: Any) -> dict[str, Any]:
        if key not in keys:
            return {key: value}
        own = value or Estimate()
        return {key: own.value, f"{key}_lower_95": own.lower, f"{key}_upper_95": own.upper}

    return [{k: v for pair in row.items() for k, v in cells(*pair).items()} for row in rows]
