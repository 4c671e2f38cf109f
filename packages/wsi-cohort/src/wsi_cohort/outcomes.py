"""Each patient's time and event, from a clinical table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from wsi_cohort.identifiers import patient_key
from wsi_cohort.tables import Table, column_key, read_table
from wsi_core import InputError

_HAPPENED = {"dead", "deceased", "died", "1:deceased"}
_CENSORED = {"alive", "living", "censored", "0:living"}
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no"}
_NEGATION = "censor|free|alive|without|(^|[^a-z])(no|not|non)([^a-z]|$)"
_BLANK = {"", "na", "n/a", "nan", "null", "unknown", "--", "'--", "-", "#n/a", "not reported"}


@dataclass(frozen=True, kw_only=True)
class OutcomeColumns:
    patient: str = "patient"
    time: str = "time"
    event: str = "event"
    event_value: str | None = None
    """What the event column holds for a patient who had the event."""
    where: Mapping[str, str] = field(default_factory=dict)
    """Keep only the rows that have these values."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    patients: pd.DataFrame
    """`patient`, `time` and `event` (1 = it happened), with one row for each patient."""
    excluded: pd.DataFrame
    """`row`, `patient` and `reason`."""

    def __str__(self) -> str:
        return f"{self.patients['event'].sum()} events of {len(self.patients)} patients"


def read_outcomes(path: str | Path, columns: OutcomeColumns | None = None) -> Outcomes:
    """Rows with no usable time or status are excluded, each with its reason. Time 0 is kept."""
    columns = columns or OutcomeColumns()
    wanted = {column_key(name) for name in (columns.patient, columns.time, columns.event)}
    table = read_table(path, wanted.issubset)
    for role in ("patient", "time", "event"):
        if not table.has(name := getattr(columns, role)):
            remedy = f"Name it with --{role}; the table has {', '.join(table.cells.columns[:30])}."
            raise InputError(path, f"it has no column {name!r}", remedy)
    for name, value in columns.where.items():
        kept = table.text(name).str.casefold() == value.strip().casefold()
        table = Table(table.path, table.cells[kept], table.separator)
    rows = pd.DataFrame(
        {
            "patient": table.text(columns.patient),
            "time": table.numbers(columns.time),
            "event": _events(table, columns),
        }
    )
    reason = pd.Series("", rows.index)
    reason[rows["event"].isna()] = "the status is unknown"
    reason[rows["time"] < 0] = "the time is negative"
    reason[rows["time"].isna()] = "the time is missing or not a number"
    reason[rows["patient"] == ""] = "the patient is missing"
    keys = rows["patient"].map(patient_key)
    versions = rows[reason == ""].groupby(keys)[["time", "event"]].nunique().max(axis=1)
    reason[(reason == "") & keys.isin(versions.index[versions > 1])] = "the patient's rows disagree"

    usable = rows[reason == ""]
    usable = usable[~keys[usable.index].duplicated()].astype({"event": int})
    if usable.empty:
        remedy = "Check --patient, --time, --event and --where."
        raise InputError(path, "no row has a patient, a time and a status", remedy)
    excluded = rows[["patient"]].assign(reason=reason)[reason != ""]
    return Outcomes(usable.reset_index(drop=True), excluded.reset_index(names="row"))


def _events(table: Table, columns: OutcomeColumns) -> pd.Series:
    """1, 0 or NaN for each row. A coding that could be read either way is refused."""

    def plain(text: pd.Series) -> pd.Series:
        return text.str.strip().str.casefold().str.replace(r"(?<=\d)[.,]0+$", "", regex=True)

    text = plain(table.text(columns.event))
    text = text.mask(text.isin(_BLANK) | text.str.fullmatch(r"\[.*\]"))
    values = set(text.dropna())
    shown = ", ".join(sorted(values)[:8])
    if columns.event_value is not None:
        happened = plain(pd.Series([columns.event_value]))[0]
        if happened not in values:
            cause = f"{columns.event!r} never holds {columns.event_value!r}"
            raise InputError(table.path, cause, f"Give --event-value one of: {shown}.")
        return (text == happened).astype(float).where(text.notna())
    name = column_key(columns.event)
    says_event = re.search("event|dead|death|died", name) and not re.search(_NEGATION, name)
    happened_values = _HAPPENED | (_YES if says_event else set())
    censored_values = _CENSORED | (_NO if says_event else set())
    if not values <= happened_values | censored_values:
        cause = f"it is unclear which value of {columns.event!r} means the event ({shown})"
        raise InputError(table.path, cause, "Say which with --event-value.")
    return text.isin(happened_values).astype(float).where(text.notna())
