"""What a status column says. A coding that could be read either way is never guessed."""

import re

import pandas as pd

from wsi_cohort.tables import Table, column_key
from wsi_core import InputError

ENDPOINTS = ("os", "dss", "pfi", "dfi", "pfs", "dfs")
_HAPPENED = {"dead", "deceased", "died", "dead with tumor", "recurred/progressed", "progression"}
_CENSORED = {"alive", "living", "censored", "alive or dead tumor free", "diseasefree"}
_YES, _NO = {"1", "true", "yes"}, {"0", "false", "no"}
_SAYS_EVENT = r"event|dead|death|died|deceased"
_NEGATION = r"censor|free|alive|without|(^|[^a-z])(no|not|non)([^a-z]|$)"


def read_events(
    table: Table, name: str, event_value: str | None, one_is_event: bool | None
) -> tuple[pd.Series, str]:
    """1, 0 or NaN for each row, and the values that were taken as the event.

    `one_is_event` is what the table's layout says of 0 and 1, if it says anything.
    """
    text = _plain(table.values(name))
    values = set(text.dropna())
    shown = ", ".join(sorted(values)[:8])
    if event_value is not None:
        happened = set(_plain(pd.Series([event_value], dtype=object)))
        if not happened <= values:
            cause = f"{name!r} never holds {event_value!r}"
            raise InputError(table.path, cause, f"Give --event-value one of: {shown}.")
    else:
        key = column_key(name)
        if one_is_event is None and (
            key in ENDPOINTS or (re.search(_SAYS_EVENT, key) and not re.search(_NEGATION, key))
        ):
            one_is_event = True
        yes, no = {True: (_YES, _NO), False: (_NO, _YES), None: (set(), set())}[one_is_event]
        # cBioPortal puts the code before the word.
        happened = {value for value in values if value in _HAPPENED | yes or value.startswith("1:")}
        censored = {value for value in values if value in _CENSORED | no or value.startswith("0:")}
        if values != happened | censored:
            cause = f"it is unclear which value of {name!r} means the event ({shown})"
            raise InputError(table.path, cause, "Say which with --event-value.")
    return text.isin(happened).astype(float).where(text.notna()), " or ".join(sorted(happened))


def _plain(text: pd.Series) -> pd.Series:
    return text.map(
        lambda cell: re.sub(r"(?<=\d)[.,]0+$", "", cell.strip().casefold()), na_action="ignore"
    ).astype(object)
