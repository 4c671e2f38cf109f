"""The layouts that are recognised from their columns alone."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from wsi_cohort.tables import column_key, find_column

PATIENT_COLUMNS = (
    *("patient", "patient_id", "bcr_patient_barcode", "_patient"),
    *("cases.submitter_id", "case_submitter_id", "case_id"),
)
# cBioPortal's web export spells its columns out: time, then status.
_SPELLED_OUT = {
    "OS": ("Overall Survival (Months)", "Overall Survival Status"),
    "DSS": ("Months of disease-specific survival", "Disease-specific Survival status"),
    "DFS": ("Disease Free (Months)", "Disease Free Status"),
    "PFS": ("Progress Free Survival (Months)", "Progression Free Status"),
}


@dataclass(frozen=True)
class Layout:
    name: str
    patient: str
    time: str
    event: str
    unit: str | None = None
    one_is_event: bool | None = True
    follow_up: str | None = None
    """Where patients without the event have their time, if not in `time`."""


def _candidates(endpoint: str | None) -> Iterator[Layout]:
    name = (endpoint or "OS").upper()
    if endpoint is None:
        yield Layout("ours", "patient", "time", "event")
    yield Layout("TCGA-CDR", "bcr_patient_barcode", f"{name}.time", name, "days")
    for patient in ("_PATIENT", "sample", "sampleID"):
        yield Layout("UCSC Xena", patient, f"{name}.time", name, "days")
    yield Layout("named by endpoint", "patient", f"{name}.time", name)
    yield Layout("cBioPortal", "patient_id", f"{name}_MONTHS", f"{name}_STATUS", "months")
    if name in _SPELLED_OUT:
        yield Layout("cBioPortal", "Patient ID", *_SPELLED_OUT[name], "months")
    suffix = "" if name == "OS" else f"_{name}"
    yield Layout(
        "Mahmood lab", "case_id", f"survival_months{suffix}", f"censorship{suffix}", "months", False
    )
    if name == "OS":
        for patient in ("cases.submitter_id", "case_submitter_id", "submitter_id"):
            yield Layout(
                "GDC",
                patient,
                "days_to_death",
                "vital_status",
                "days",
                None,
                "days_to_last_follow_up",
            )


def recognise(columns: Collection[str], endpoint: str | None = None) -> Layout | None:
    for layout in _candidates(endpoint):
        needed = filter(None, (layout.patient, layout.time, layout.event, layout.follow_up))
        if all(find_column(columns, name) for name in needed):
            return layout
    return None


def patient_column(columns: Collection[str]) -> str | None:
    keys = set(map(column_key, columns))
    return next((name for name in PATIENT_COLUMNS if name in keys), None)
