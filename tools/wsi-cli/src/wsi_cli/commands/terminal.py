"""What the user sees in the terminal. Names from files are printed as text, never as markup."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wsi_cli.reports.formatting import display
from wsi_cli.workers.task import LOGGERS
from wsi_cli.workflows.summary import Summary
from wsi_core import Progress

_out = Console(markup=False, emoji=False, highlight=False)
_err = Console(markup=False, emoji=False, highlight=False, stderr=True)
_LOG_EVERY_S = 30
# A step can be a whole fit, so the time left needs a long memory.
_PACE_OVER_S = 24 * 3600
_MAX_PROBLEMS = 20


def _plain(value: object, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", display(value)), style)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        _err.print(_plain(self.format(record), style), soft_wrap=True)


def _status(task: bars.Task) -> str:
    left = task.time_remaining
    return f"{task.description} {task.fields['count']}" + (
        f", {timedelta(seconds=left)} left" if left else ""
    )


@contextmanager
def live_progress() -> Iterator[Progress]:
    """Bars on a terminal; in a log file, a line now and then."""
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn("{task.fields[count]}"),
        bars.TimeRemainingColumn(),
    )
    tasks: dict[str, bars.TaskID] = {}
    logged_at = time.monotonic()

    def report(task: str, done: float, total: int) -> None:
        nonlocal logged_at
        count = f"{done:,}/{total:,}" if isinstance(done, int) else f"{done / total:.0%}"
        if task not in tasks:
            tasks[task] = live.add_task(task, total=total, completed=int(done), count=count)
        live.update(tasks[task], completed=done, total=total, count=count)
        if done >= total:
            live.remove_task(tasks.pop(task))
        if not _err.is_terminal and time.monotonic() - logged_at > _LOG_EVERY_S:
            logged_at = time.monotonic()
            _err.print("; ".join(map(_status, live.tasks)) or f"{task} done", soft_wrap=True)

    handler, loggers = (
        _Messages(),
        [logging.getLogger(name) for name in LOGGERS],
    )
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        with bars.Progress(
            *columns,
            console=_err,
            transient=True,
            speed_estimate_period=_PACE_OVER_S,
            disable=not _err.is_terminal,
        ) as live:
            yield report
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def show_error(message: str) -> None:
    _err.print(Text("Error: ", "bold red") + _plain(message), soft_wrap=True)


def show_problems(summary: Summary) -> None:
    for problem in summary.problems[:_MAX_PROBLEMS]:
        line = Text(f"{problem['status']}: ", "red") + _plain(problem["message"])
        _err.print(line, soft_wrap=True)
    if len(summary.problems) > _MAX_PROBLEMS:
        _err.print(f"... and {len(summary.problems) - _MAX_PROBLEMS} more")


def show_summary(summary: Summary) -> None:
    if summary.rows:
        table = Table(box=None, pad_edge=False)
        for name in summary.rows[0]:
            table.add_column(name, overflow="fold")
        for row in summary.rows:
            table.add_row(*map(_plain, row.values()))
        _out.print(table)
    if summary.notice:
        _out.print(_plain(summary.notice, "yellow"), soft_wrap=True)
    for label, value in summary.facts.items():
        _out.print(_plain(f"{label}: ") + _plain(value, "bold"), soft_wrap=True)
    if summary.report:
        _out.print(Text("Report: ") + _plain(summary.report, "bold cyan"), soft_wrap=True)
