"""Each patient's time and event, with an account of how the table was understood."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from wsi_cohort.identifiers import folded, patient_key, tcga_patient
from wsi_cohort.outcomes.events import ENDPOINTS, read_events
from wsi_cohort.outcomes.layouts import Layout, patient_column, recognise
from wsi_cohort.tables import Table, column_key, find_column, read_table
from wsi_core import InputError

_PRIMARY = "diagnosis_is_primary_disease"


@dataclass(frozen=True, kw_only=True)
class OutcomeColumns:
    """What is left as None comes from the table's layout."""

    patient: str | None = None
    time: str | None = None
    event: str | None = None
    event_value: str | None = None
    """What the event column holds for a patient who had the event."""
    censored_value: Sequence[str] = ()
    """What it holds for one who had not, where there are further values for "unknown"."""
    endpoint: str | None = None
    """OS unless this says DSS, PFI, DFI, PFS or DFS."""
    where: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """Keep only the rows that have this value, or one of these, in each column."""

    def __post_init__(self) -> None:
        def listed(values: str | Sequence[str]) -> list[str]:
            return [values] if isinstance(values, str) else list(values)

        if not isinstance(self.where, Mapping):
            raise TypeError('`where` maps columns to values, such as {"type": "COAD"}')
        object.__setattr__(self, "censored_value", listed(self.censored_value))
        object.__setattr__(self, "where", {k: listed(v) for k, v in self.where.items()})


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcomes:
    patients: pd.DataFrame
    """`patient`, `time` and `event` (1 = it happened), indexed by `patient_key`."""
    excluded: pd.DataFrame
    """`row`, `patient` and `reason` of each row that could not be used."""
    excluded_patients: int
    """Those who were left with no row."""
    layout: Layout
    event_values: str
    selection: str
    rows: Table
    """The rows that were used, for covariates. In a GDC table, those of the primary diagnosis."""

    @property
    def events(self) -> int:
        return int(self.patients["event"].sum())

    @property
    def endpoint(self) -> str | None:
        """OS, DSS and so on, where the table's layout says."""
        names = list(self.rows.cells.columns)
        used = find_column(names, self.layout.event)
        for endpoint in ENDPOINTS:
            if (known := recognise(names, endpoint)) and find_column(names, known.event) == used:
                return endpoint.upper()
        return None

    def __str__(self) -> str:
        return f"{self.events} events of {len(self.patients)} patients"

    def understood(self) -> dict[str, str | None]:
        layout, name = self.layout, self.rows.name_of
        time = name(layout.time) + (
            f", or else {name(layout.follow_up)}" if layout.follow_up else ""
        )
        return {
            "layout": layout.name,
            "sheet": self.rows.sheet,
            "selection": self.selection,
            "patient": name(layout.patient),
            "time": time,
            "time_unit": layout.unit,
            "event": f"{name(layout.event)} = {self.event_values}",
        }


def read_outcomes(path: str | Path, columns: OutcomeColumns | None = None) -> Outcomes:
    """Rows with no usable time or status are excluded, each with its reason. Time 0 is kept."""
    columns = columns or OutcomeColumns()
    table = read_table(path, lambda names: _layout(names, columns) is not None)
    layout = _layout(list(table.cells.columns), columns)
    if layout is None:
        raise _not_understood(table, columns)
    table = _select(table, columns.where)
    table = _primary_diagnoses(table, layout)

    event, event_values = read_events(
        table, layout.event, columns.event_value, columns.censored_value, layout.one_is_event
    )
    time = stated_time = table.numbers(layout.time)
    if layout.follow_up:
        time = time.where(event == 1, table.numbers(layout.follow_up))
    names = table.text(layout.patient).map(lambda name: tcga_patient(name) or name)
    rows, keys = (
        pd.DataFrame({"patient": names, "time": time, "event": event}),
        names.map(patient_key),
    )

    reason = pd.Series("", rows.index)
    reason[time.isna()] = "the time is missing or not a number"
    reason[time < 0] = "the time is negative"
    if layout.follow_up:
        reason[(event == 0) & stated_time.notna()] = "the patient is alive but has a date of death"
    reason[event.isna()] = "the status is unknown"
    reason[names == ""] = "the patient is missing"
    versions = rows[reason == ""].groupby(keys)[["time", "event"]].nunique().max(axis=1)
    reason[(reason == "") & keys.isin(versions.index[versions > 1])] = "the patient's rows disagree"

    usable = reason == ""
    if not usable.any():
        cause = f"none of its {len(rows)} rows has a patient, a time and a status"
        raise InputError(path, cause, "Check --patient, --time, --event and --endpoint.")
    patients = rows[usable].set_axis(keys[usable].rename("key")).astype({"event": int})
    patients = patients[~patients.index.duplicated()]
    return Outcomes(
        patients=patients,
        excluded=rows[["patient"]].assign(reason=reason)[~usable].reset_index(names="row"),
        excluded_patients=keys[keys != ""].nunique() - len(patients),
        layout=layout,
        event_values=event_values,
        selection=" and ".join(f"{k} = {' or '.join(v)}" for k, v in columns.where.items()),
        rows=table.subset(usable),
    )


def _layout(names: Collection[str], columns: OutcomeColumns) -> Layout | None:
    """The recognised layout, with whatever the user named put in its place."""
    known = recognise(names, columns.endpoint)
    if columns.endpoint is None and bool(columns.time) != bool(columns.event):
        # A time and a status belong together: `--event PFI` must not get the time of death.
        named = find_column(names, columns.time or columns.event or "")
        layouts = filter(None, (recognise(names, endpoint) for endpoint in (None, *ENDPOINTS)))
        own = (
            one
            for one in layouts
            if named in (find_column(names, one.time), find_column(names, one.event))
        )
        known = next(own, known if known and known.name == "ours" else None)
    ours = Layout("named columns", patient_column(names) or "patient", "time", "event", None, None)
    if known is None and columns.endpoint:
        ours = replace(ours, time=f"{columns.endpoint}.time", event=columns.endpoint)
    layout = known or ours
    if columns.time and find_column(names, columns.time) != find_column(names, layout.time):
        unit = next(
            (u for u in ("days", "months", "years") if u[:-1] in columns.time.casefold()), None
        )
        layout = replace(layout, name=ours.name, time=columns.time, unit=unit, follow_up=None)
    if columns.event and find_column(names, columns.event) != find_column(names, layout.event):
        layout = replace(layout, name=ours.name, event=columns.event, one_is_event=None)
    layout = replace(layout, patient=columns.patient or layout.patient)
    is_whole = all(find_column(names, name) for name in (layout.patient, layout.time, layout.event))
    return layout if is_whole else None


def _not_understood(table: Table, columns: OutcomeColumns) -> InputError:
    names = list(table.cells.columns)
    listed = table.list_columns()
    if columns.endpoint and (others := [e.upper() for e in ENDPOINTS if recognise(names, e)]):
        cause = f"it has no endpoint {columns.endpoint!r}"
        return InputError(table.path, cause, f"Use --endpoint {' or '.join(others)}.")
    for name in filter(None, (columns.patient, columns.time, columns.event)):
        if not table.has(name):
            return InputError(table.path, f"it has no column {name!r}", listed)
    found = {
        "patient": patient_column(names),
        "time": table.has("time"),
        "event": table.has("event"),
    }
    options = ", ".join(
        f"--{role}" for role in found if not (found[role] or getattr(columns, role))
    )
    cause = "its outcome columns are neither all named, nor of a layout that is recognised"
    return InputError(table.path, cause, f"Name them with {options or '--time, --event'}. {listed}")


def _select(table: Table, where: Mapping[str, Sequence[str]]) -> Table:
    for name, values in where.items():
        keys = (column := table.text(name)).map(folded)
        for value in values:
            if not (keys == folded(value.strip())).any():
                seen = ", ".join(sorted(set(column))[:40])
                raise InputError(table.path, f"no row has {name} = {value!r}", f"It holds: {seen}.")
        table = table.subset(keys.isin([folded(value.strip()) for value in values]))
    return table


def _primary_diagnoses(table: Table, layout: Layout) -> Table:
    """GDC also lists earlier cancers and recurrences, whose stage and age are not the patient's."""
    if not table.has(_PRIMARY):
        return table
    status = table.text(_PRIMARY).str.casefold()
    has_primary = (status == "true").groupby(table.text(layout.patient)).transform("any")
    cells = table.cells.copy()
    of_diagnosis = [
        any(word in column_key(name) for word in ("ajcc", "stage", "at_diagnosis"))
        for name in cells
    ]
    cells.loc[status == "false", of_diagnosis] = ""
    return replace(table, cells=cells).subset((status == "true") | ~has_primary)
