"""One value for each patient, from a table that may give a patient several rows."""

import re

import pandas as pd

from wsi_cohort.identifiers import folded, patient_key
from wsi_cohort.tables import Table
from wsi_core import InputError

_USUAL_NAMES = {
    "age": ("age_at_initial_pathologic_diagnosis", "age_at_index", "diagnosis age"),
    "sex": ("gender", "sex_at_birth"),
    "stage": (
        *("ajcc_pathologic_tumor_stage", "ajcc_pathologic_stage"),
        "Neoplasm Disease Stage American Joint Committee on Cancer Code",
    ),
}
_STAGE = re.compile(r"(?:stage\s*)?(iv|iii|ii|i|[1-4])\s*(?:[abcs][1-3]?)?", re.IGNORECASE)
_ROMAN = {"1": "I", "2": "II", "3": "III", "4": "IV"}


def resolve(table: Table, name: str) -> str | None:
    """The column that `name` means: itself, or the usual column for `age`, `sex` or `stage`."""
    return next(
        (own for own in (name, *_USUAL_NAMES.get(name.casefold(), ())) if table.has(own)), None
    )


def per_patient(table: Table, patient: str, name: str, *, merge_stages: bool = False) -> pd.Series:
    """Numbers or else text; NaN where it is blank, or where a patient's rows differ."""
    text, numbers = table.values(name), table.numbers(name)
    words = text[text.notna() & numbers.isna()]
    is_stage = "stage" in name.casefold()
    if merge_stages and is_stage:
        values = text.map(merge_stage, na_action="ignore")
    elif words.empty:
        values = numbers
    elif len(words) < 0.2 * text.count() and numbers.nunique() > 10:
        cause = f"{name!r} holds numbers, but row {words.index[0]} has {words.iloc[0]!r}"
        raise InputError(table.path, cause, "Make it a number, or leave the cell empty.")
    else:
        values = text.groupby(text.map(folded, na_action="ignore")).transform("first")
    groups = values.groupby(table.text(patient).map(patient_key).rename("key"))
    return groups.first().where(groups.nunique() == 1)


def merge_stage(stage: str) -> str | None:
    """Stage IIIB is III. What is not a stage from I to IV, such as Stage X, is missing."""
    match = _STAGE.fullmatch(stage.strip())
    return _ROMAN.get(match[1], match[1].upper()) if match else None
