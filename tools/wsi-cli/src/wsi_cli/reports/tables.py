"""A report's tables as people read them. The CSV files keep the plain names and every digit."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from wsi_cli.reports.formatting import display

_MAX_ROWS = 1000
_LONG_TEXT = 32
_UUID = re.compile(r"(?<=\w)\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_ESTIMATE = re.compile(r"[-\d.]+( \([-\d.]+ to [-\d.]+\))?")
_WORDS = {"mm2": "mm²", "um": "µm", "f1": "F1", "iou": "IoU", "mf1": "mF1", "miou": "mIoU"}
_WORDS |= {"mprecision": "mean precision", "mrecall": "mean recall"}
_HEADINGS = {"lower_95": "95% from", "upper_95": "to", "c_index": "C-index", "mpp": "µm/px"}


class Column(NamedTuple):
    heading: str
    kind: str
    cells: list[str]


def without_uuids(text: str) -> str:
    """The GDC ends each slide's name with one, longer than the rest."""
    return _UUID.sub("", text)


def table_of(rows: Sequence[Mapping[str, Any]], explanation: str) -> list[Column]:
    """A column that the `explanation` speaks of keeps its name."""
    return [
        _column(name, [row.get(name) for row in rows[:_MAX_ROWS]], name in explanation)
        for name in rows[0]
    ]


def _column(name: str, values: Sequence[Any], is_explained: bool) -> Column:
    words = " ".join(_WORDS.get(word, word) for word in name.split("_"))
    heading = name if is_explained and "_" in name else _HEADINGS.get(name, words)
    cells = list(map(display, values))
    known = [value for value in values if value is not None]
    if all(isinstance(value, Real) for value in known):
        has_decimals = any("." in cell for cell in cells)
        for row, value in enumerate(values):
            if isinstance(value, float) and (name == "p" or name.endswith("_p")) and value < 0.001:
                cells[row] = "<0.001"
            elif (
                isinstance(value, float)
                and has_decimals
                and (0.001 <= abs(value) < 1000 or not value)
            ):
                cells[row] = f"{value:.3f}"
        return Column(heading, "number", cells)
    if "(" in "".join(cells) and all(_ESTIMATE.fullmatch(display(value)) for value in known):
        return Column(heading, "number", [cell.replace(" to ", "\xa0to\xa0") for cell in cells])
    # A message names a file, which must be found.
    cells = list(map(without_uuids, cells)) if name == "slide" else cells
    return Column(heading, "long" if max(map(len, cells)) > _LONG_TEXT else "name", cells)
