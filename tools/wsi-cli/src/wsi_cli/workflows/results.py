"""The end of every run: its tables, its report and its summary."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from wsi_cli.reports.formatting import plural
from wsi_cli.reports.page import Picture, Section, write_report
from wsi_cli.workflows.summary import Summary
from wsi_cohort import Result, RunFolder, SlideEntry, unrepresentative_slides, write_table
from wsi_cohort.identifiers import SYNTHETIC_PREFIX
from wsi_cohort.run_folder import STATE
from wsi_core import atomic_write

_log = logging.getLogger(__name__)
_TOLD_DOUBTS = 20
Rows = Sequence[Mapping[str, Any]]


def synthetic_notice(names: Iterable[str], trained_on: Iterable[str] = ()) -> str:
    if any(name.startswith(SYNTHETIC_PREFIX) for name in names):
        return "This data is synthetic: the figures say nothing about real tissue or patients."
    if any(name.startswith(SYNTHETIC_PREFIX) for name in trained_on):
        return (
            "This model was trained on synthetic data. Its results mean nothing for real patients."
        )
    return ""


def label_if_synthetic(text: str, names: Iterable[str]) -> str:
    """For figures and paragraphs, which are saved apart from the report and its notice."""
    return f"{text} (synthetic)" if synthetic_notice(names) else text


def slide_rows(
    entries: Sequence[SlideEntry],
    results: Sequence[Result],
    columns: Sequence[str],
    unused: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """The rows of `slides.csv`. What a slide has no value for is None, never 0."""
    return [
        {"slide": entry.slide, "patient": entry.patient, "site": entry.site}
        | {"status": result.status, "message": result.message}
        | {name: result.values.get(name) for name in ("mpp", "tissue_mm2", "tiles", *columns)}
        | ({} if unused is None else {"left_out": unused.get(entry.slide)})
        for entry, result in zip(entries, results, strict=True)
    ]


def slides_not_used(entries: Sequence[SlideEntry], all_slides: bool) -> dict[str, str]:
    """The slides that stay out of their patients' results, with the reason."""
    unused = {} if all_slides else unrepresentative_slides([entry.slide for entry in entries])
    for reason, count in Counter(unused.values()).items():
        _log.warning(
            "Left out of patients' results: %s of %s. --all-slides keeps all.",
            plural(count, "slide"),
            reason,
        )
    return unused


def unused_slides_sentence(rows: Rows) -> str:
    reasons = Counter(row["left_out"] or row["status"] for row in rows)
    counts = "; ".join(f"{why} ({count:,})" for why, count in reasons.items() if why != "ok")
    return counts and f"Slides left out: {counts}."


def slides_done(rows: Rows) -> str:
    return f"{sum(row['status'] == 'ok' for row in rows):,} of {len(rows):,}"


def problems_in(rows: Rows) -> list[dict[str, Any]]:
    keys = ("slide", "status", "message")
    return [{key: row[key] for key in keys} for row in rows if row["status"] != "ok"]


def _for_display(rows: Rows) -> list[dict[str, Any]]:
    """Without empty columns, and without messages, which have a table of their own."""
    kept = [
        k
        for k in (rows[0] if rows else ())
        if k != "message" and any(r[k] not in (None, "") for r in rows)
    ]
    return [{key: row[key] for key in kept} for row in rows]


def preview_path(root: Path, slide: str) -> Path:
    return root / STATE / "previews" / f"{slide}.jpg"


def existing_pictures(pictures: Iterable[tuple[Path, str]]) -> list[Picture]:
    return [Picture(path, caption) for path, caption in pictures if path.is_file()]


def slide_pictures(
    root: Path,
    rows: Rows,
    column: str,
    noun: str,
    otherwise: Callable[[Path, str], Path] = preview_path,
) -> list[Picture]:
    """Each slide's picture with a count and any doubt: those that are not ok, then the doubtful."""
    ordered = sorted(rows, key=lambda row: (row["status"] == "ok", not row["message"]))
    doubts = (row["message"] if row["status"] == "ok" else row["status"] for row in ordered)
    return existing_pictures(
        (
            (preview_path if row["status"] == "ok" else otherwise)(root, row["slide"]),
            "; ".join(filter(None, (f"{row['slide']}: {plural(row[column] or 0, noun)}", doubt))),
        )
        for row, doubt in zip(ordered, doubts, strict=True)
    )


def _tell_doubts(remarks: Rows) -> None:
    """A whole cohort often has the same one."""
    slides: dict[str, list[str]] = {}
    for remark in remarks:
        slides.setdefault(remark["message"], []).append(remark["slide"])
    for message, (first, *others) in islice(slides.items(), _TOLD_DOUBTS):
        _log.warning("%s%s: %s", first, f" and {len(others):,} more" * bool(others), message)
    if len(slides) > _TOLD_DOUBTS:
        _log.warning("slides.csv has further remarks.")


def finish(
    folder: RunFolder,
    title: str,
    *,
    values: Mapping[str, Any],
    facts: Mapping[str, Any],
    sections: Sequence[Section],
    slides: Rows = (),
    tables: Mapping[str, pd.DataFrame] | None = None,
    texts: Mapping[str, str] | None = None,
    notice: str = "",
) -> Summary:
    """Write `slides.csv`, the other tables and texts, and the report."""
    problems = problems_in(slides)
    remarks = [
        {key: row[key] for key in ("slide", "status", "message")}
        for row in slides
        if row["message"]
    ]
    _tell_doubts([remark for remark in remarks if remark["status"] == "ok"])
    attention = Section(
        "Slides that need a look", rows=sorted(remarks, key=lambda row: row["status"])
    )
    with folder.summary() as staging:
        named = {
            f"{s.name}.csv": pd.DataFrame(s.rows, dtype=object)
            for s in sections
            if s.name and s.rows
        }
        if slides:
            named["slides.csv"] = pd.DataFrame(slides, dtype=object)
        for picture in (picture for section in sections for picture in section.pictures):
            if picture.name and isinstance(picture.image, bytes):
                atomic_write(staging / f"{picture.name}.svg", picture.image)
        for name, table in {**named, **(tables or {})}.items():
            write_table(staging / name, table)
        for name, text in (texts or {}).items():
            atomic_write(staging / name, text)
        write_report(
            staging / "report.html",
            title,
            facts,
            [attention, *(replace(s, rows=_for_display(s.rows)) for s in sections)],
            notice,
        )
    counts = {"slides": len(slides), "slides_ok": len(slides) - len(problems)} if slides else {}
    return Summary(
        values={**counts, **values},
        facts=facts,
        problems=problems,
        notice=notice,
        report=folder.path / "report.html",
        sections=sections,
    )
