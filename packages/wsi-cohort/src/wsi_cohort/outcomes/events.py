"""What a status column says. A coding that could be read either way is never guessed."""

import re
from collections.abc import Sequence

import pandas as pd

from wsi_cohort.tables import Table, column_key
from wsi_core import InputError

ENDPOINTS = ("os", "dss", "pfi", "dfi", "pfs", "dfs")
_HAPPENED = {"dead", "deceased", "died", "dead with tumor", "recurred/progressed", "progression"}
_CENSORED = {"alive", "living", "censored", "alive or dead tumor free", "diseasefree"}
_SAYS_EVENT = r"event|dead|death|died|deceased"
_NEGATION = r"censor|free|alive|living|surviv|=|without|(^|[^a-z])(no|not|non)([^a-z]|$)"


def read_events(
    table: Table,
    name: str,
    event_value: str | None,
    censored_values: Sequence[str],
    one_is_event: bool | None,
) -> tuple[pd.Series, str]:
    """1, 0 or NaN for each row, and which values were taken as which.

    `one_is_event` is what the table's layout says of 0 and 1, if it says anything.
    """
    text = _plain(table.values(name))
    values = set(text.dropna())
    shown = ", ".join(sorted(values)[:8])
    happened, censored = _recognised(values, column_key(name), one_is_event)
    if event_value is not None:
        given = set(_plain(pd.Series([event_value], dtype=object)))
        if not given <= values:
            cause = f"{name!r} never holds {event_value!r}"
            raise InputError(table.path, cause, f"Give --event-value one of: {shown}.")
        # "Dead" brings "Deceased" with it.
        happened = happened if given <= happened else given
        others = values - happened
        censored = others if len(others) == 1 else censored - happened
    if censored_values:
        censored = set(_plain(pd.Series(censored_values, dtype=object))) - happened
    elif event_value is None and values != happened | censored:
        cause = f"it is unclear which value of {name!r} means the event ({shown})"
        raise InputError(table.path, cause, "Say which with --event-value.")
    elif values != happened | censored:
        cause = (
            f"it is unclear which values of {name!r} mean no event, and which are unknown ({shown})"
        )
        raise InputError(table.path, cause, "Name each of the first with --censored-value.")
    told = " or ".join(sorted(happened)) or "(never)"
    told += f" (censored: {', '.join(sorted(censored))})" if censored else ""
    return text.isin(happened).astype(float).where(text.isin(happened | censored)), told


def _recognised(values: set[str], key: str, one_is_event: bool | None) -> tuple[set[str], set[str]]:
    """The values that plainly mean the event, and those that plainly mean none."""
    yes, no = {"1"}, {"0"}
    if re.search(_SAYS_EVENT, key) and not re.search(_NEGATION, key):
        yes, no = yes | {"true", "yes"}, no | {"false", "no"}
    elif one_is_event is False:
        yes, no = no, yes
    elif one_is_event is None and key not in ENDPOINTS:
        yes, no = set(), set()
    # cBioPortal puts a code before the word. Where the word is known, it decides.
    words = {value: re.sub(r"^[01]:\s*", "", value) for value in values}

    def meaning(own: set[str], opposite: set[str], codes: set[str], prefix: str) -> set[str]:
        return {
            value
            for value, word in words.items()
            if word in own
            or value in codes
            or (one_is_event and value.startswith(prefix) and word not in opposite)
        }

    return meaning(_HAPPENED, _CENSORED, yes, "1:"), meaning(_CENSORED, _HAPPENED, no, "0:")


def _plain(text: pd.Series) -> pd.Series:
    return text.map(
        lambda cell: re.sub(r"(?<=\d)[.,]0+$", "", cell.strip().casefold()), na_action="ignore"
    ).astype(object)
