"""Does a job for each item of a cohort, resuming where it stopped and outliving bad items."""

import errno
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from wsi_cohort.run_folder import Result, RunFolder
from wsi_core import InputError, Progress, no_progress

_log = logging.getLogger(__name__)
Payload = TypeVar("Payload")


@dataclass(frozen=True)
class Item(Generic[Payload]):
    key: str
    """Unique in its stage, and usable as a file name."""
    inputs: str | None
    """A `fingerprint` of all that the result depends on, apart from the run's settings.
    None for work so quick that every run does it again."""
    payload: Payload
    origin: str = ""
    """The file that it is made from, where two of one name could be mistaken."""


def run_items(
    folder: RunFolder,
    stage: str,
    items: Sequence[Item[Payload]],
    work: Callable[[Payload, Path], Result],
    *,
    executor: Executor | None = None,
    keep_going: bool = True,
    version: str = "",
    progress: Progress = no_progress,
) -> list[Result]:
    """Results in the order of `items`. `work(payload, staging)` writes its files into `staging`.

    Without an executor the items run here, one by one. With `keep_going`, an item that raises
    is marked failed, and is tried again by the next run. `version` stands for the weights that
    `work` uses, so that results of other weights do not stay beside these.
    """
    known = ((i.key, folder.finished(stage, i.key, i.inputs)) for i in items if i.inputs)
    results = {key: result for key, result in known if result is not None}
    pending = [item for item in items if item.key not in results]
    if others := folder.others(stage, {item.key for item in items}, version):
        names = ", ".join(others[:5]) + ", ..." * (len(others) > 5)
        _log.warning("%s also holds results that are not of this run: %s", folder.path, names)
    if results:
        _log.info("%s: %d of %d already done", stage.capitalize(), len(results), len(items))

    def completed() -> Iterator[tuple[Item[Payload], Path, Result]]:
        staged = ((item, folder.new_staging()) for item in pending)
        if executor is None:
            for item, staging in staged:
                yield item, staging, _attempt(work, item.payload, staging, keep_going)
            return
        futures = {
            executor.submit(_attempt, work, item.payload, staging, keep_going): (item, staging)
            for item, staging in staged
        }
        try:
            for future in as_completed(futures):
                yield *futures[future], future.result()
        finally:
            for future in futures:
                future.cancel()

    progress(stage.capitalize(), len(results), len(items))
    for item, staging, result in completed():
        folder.commit(
            stage, item.key, item.inputs or "", result, staging, origin=item.origin, version=version
        )
        results[item.key] = result
        progress(stage.capitalize(), len(results), len(items))
    return [results[item.key] for item in items]


def _attempt(
    work: Callable[[Payload, Path], Result], payload: Payload, staging: Path, keep_going: bool
) -> Result:
    try:
        return work(payload, staging)
    except Exception as error:
        # On a full disk every further item would fail too, after doing all its work.
        if not keep_going or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        if isinstance(error, InputError | OSError):
            return Result(status="failed", message=str(error))
        _log.exception("This is a bug; please report it.")
        return Result(status="failed", message=f"{type(error).__name__}: {error}")
