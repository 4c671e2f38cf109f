"""The account of patients who are not in a result. Each has a `patient` and a `reason`."""

import logging
from collections.abc import Mapping, Sequence

from wsi_cli.reports.page import Section

_log = logging.getLogger(__name__)
LeftOut = Sequence[Mapping[str, str]]


def by_reason(left_out: LeftOut) -> dict[str, list[Mapping[str, str]]]:
    """The rarest first: a downloaded table has hundreds of patients whose slides nobody has."""
    groups: dict[str, list[Mapping[str, str]]] = {}
    for row in left_out:
        groups.setdefault(row["reason"].rpartition(": ")[2], []).append(row)
    return dict(sorted(groups.items(), key=lambda group: len(group[1])))


def left_out_sentence(left_out: LeftOut) -> str:
    counts = "; ".join(f"{reason} ({len(own):,})" for reason, own in by_reason(left_out).items())
    return counts and f"Patients left out: {counts}."


def tell_left_out(left_out: LeftOut) -> None:
    if left_out:
        _log.warning("%s", left_out_sentence(left_out))


def left_out_section(left_out: LeftOut, title: str = "Left out") -> Section:
    rows = [row for own in by_reason(left_out).values() for row in own]
    return Section(title, left_out_sentence(left_out), rows, name="left-out")
