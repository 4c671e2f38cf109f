"""Does a job for each item of a cohort, resuming where it stopped and outliving bad items."""

import errno
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from wsi_cohort.run_folder import CACHE, Result, RunFolder
from wsi_core import InputError, Progress, no_progress

_log = logging.getLogger(__name__)
Payload = TypeVar("Payload")
Value = TypeVar("Value")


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
    size: int = 0
    """Larger items start first, so that none is left running alone at the end."""


class ShardDone(Exception):
    """A shard has done its share. What comes after needs every item, so a plain run does it."""

    def __init__(self, results: dict[str, Result]) -> None:
        super().__init__()
        self.results = results


def run_items(
    folder: RunFolder,
    stage: str,
    items: Sequence[Item[Payload]],
    work: Callable[[Payload, Path], Result],
    *,
    executor: Executor | None = None,
    keep_going: bool = True,
    version: str = "",
    is_divided: bool = False,
    progress: Progress = no_progress,
) -> list[Result]:
    """Results in the order of `items`. `work(payload, staging)` writes its files into `staging`.

    Without an executor the items run here, one by one. With `keep_going`, an item that raises, or
    kills its worker, is marked failed, and is tried again by the next run. `version` stands for the
    weights that `work` uses, so that results of other weights do not stay beside these.

    In a folder that is open for one shard, a stage that `is_divided` does that shard's items and
    raises `ShardDone`. Shards take turns at any other stage, so the first does it for all.
    """
    task = "Features" if stage.startswith(CACHE) else stage.capitalize()
    shard = folder.shard if is_divided else None
    if shard:
        items = sorted(items, key=lambda item: (-item.size, item.key))[shard.index :: shard.count]
    with folder.turn() if folder.shard and not shard else nullcontext():
        known = ((i.key, folder.finished(stage, i.key, i.inputs)) for i in items if i.inputs)
        results = {key: result for key, result in known if result is not None}
        if not shard and (others := folder.others(stage, {item.key for item in items}, version)):
            names = ", ".join(others[:5]) + ", ..." * (len(others) > 5)
            _log.warning("%s also holds results that are not of this run: %s", folder.path, names)
        if results:
            _log.info("%s: %d of %d already done", task, len(results), len(items))
        pending = [item for item in items if item.key not in results]
        pending.sort(key=lambda item: -item.size if executor else 0)
        attempt = partial(_attempt, work, folder.staging_root(), keep_going, executor is not None)
        progress(task, len(results), len(items))
        for index, outcome in map_safely(attempt, [item.payload for item in pending], executor):
            item = pending[index]
            if isinstance(outcome, BrokenExecutor):
                if not keep_going:
                    raise worker_lost(item.origin or f"{stage} {item.key}")
                outcome = (
                    Result(status="failed", message=str(worker_lost(item.origin or item.key))),
                    folder.new_staging(),
                )
            folder.commit(
                stage, item.key, item.inputs or "", *outcome, origin=item.origin, version=version
            )
            results[item.key] = outcome[0]
            progress(task, len(results), len(items))
    if shard:
        raise ShardDone(results)
    return [results[item.key] for item in items]


def worker_lost(source: object) -> InputError:
    cause = (
        "the process that worked on it crashed, stalled or was killed, and again on a second try"
    )
    return InputError(source, cause, "Check the file, or give the workers more memory.")


def map_safely(
    function: Callable[[Payload], Value], payloads: Sequence[Payload], executor: Executor | None
) -> Iterator[tuple[int, Value | BrokenExecutor]]:
    """Each payload's index and value, as they finish.

    One whose worker is lost gets a second try at the end, alone, since it may only have shared a
    worker or its memory with the one to blame. If that is lost too, the error is its value.
    """
    if executor is None:
        yield from enumerate(map(function, payloads))
        return

    def submit(payload: Payload) -> Future[Value]:
        try:
            return executor.submit(function, payload)
        except BrokenExecutor as error:  # The standard process pool never recovers.
            (failed := Future[Value]()).set_exception(error)
            return failed

    futures, lost = {submit(payload): index for index, payload in enumerate(payloads)}, []
    try:
        for future in as_completed(futures):
            index = futures.pop(future)
            if isinstance(future.exception(), BrokenExecutor):
                lost.append(index)
            else:
                yield index, future.result()
    finally:
        for future in futures:
            future.cancel()
    for index in sorted(lost):
        error = (again := submit(payloads[index])).exception()
        yield index, error if isinstance(error, BrokenExecutor) else again.result()


def _attempt(
    work: Callable[[Payload, Path], Result],
    root: Path,
    keep_going: bool,
    is_in_worker: bool,
    payload: Payload,
) -> tuple[Result, Path]:
    """Each try has a folder of its own, so what a lost one left is never taken for a result."""
    if not root.is_dir():
        raise InputError(
            root, "a worker cannot see this folder", "Write to storage that all share."
        )
    staging = Path(tempfile.mkdtemp(dir=root))
    try:
        return work(payload, staging), staging
    except Exception as error:
        # On a full disk every further item would fail too, after doing all its work.
        if not keep_going or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        if is_in_worker and isinstance(error, RuntimeError) and "CUDA error" in str(error):
            raise BrokenExecutor(
                str(error)
            ) from error  # Every later call in this process would fail.
        if isinstance(error, InputError | OSError):
            return Result(status="failed", message=str(error)), staging
        _log.exception("This is a bug; please report it.")
        return Result(status="failed", message=f"{type(error).__name__}: {error}"), staging
