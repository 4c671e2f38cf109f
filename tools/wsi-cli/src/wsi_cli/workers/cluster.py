"""A Dask cluster as a standard executor: one that is running, or one of batch jobs."""

import logging
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from wsi_cli.workers.cluster_file import ClusterFile
from wsi_cli.workers.task import STALL_MINUTES, Task, unwrap
from wsi_cli.workflows.options import read_settings
from wsi_core import InputError

_on_interrupt = signal.getsignal(signal.SIGINT)
try:
    import dask_jobqueue
    import dask_jobqueue.local
    import distributed
except ImportError as error:
    remedy = (
        'Install the extra: uv sync --extra cluster, or pip install "./tools/wsi-cli[cluster]".'
    )
    raise InputError("a cluster", f"it needs {error.name}", remedy) from error
# Importing dask-jobqueue makes Ctrl-C exit with status 0, as if the run had finished.
signal.signal(signal.SIGINT, _on_interrupt)

_log = logging.getLogger(__name__)
_CONNECT_S = 15
_REMIND_S = 600


class DaskWorkers(Executor):
    """Items start in the order that they are submitted."""

    def __init__(
        self, client: "distributed.Client", stall_minutes: float, threads: int | None
    ) -> None:
        self._client, self._order = client, count()
        self._task = partial(Task, stall_minutes=stall_minutes, threads=threads)
        self._running: set[distributed.Future[Any]] = set()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        ours: Future[Any] = Future()
        work = self._task(partial(fn, *args, **kwargs))
        theirs = self._client.submit(work, pure=False, priority=-next(self._order))
        self._running.add(theirs)  # Dask drops a task that nobody holds.
        theirs.add_done_callback(partial(self._pass_on, ours))
        return ours

    def _pass_on(self, ours: Future[Any], theirs: "distributed.Future[Any]") -> None:
        if ours.set_running_or_notify_cancel():
            try:
                ours.set_result(unwrap(theirs.result()))
            except distributed.KilledWorker as error:
                ours.set_exception(BrokenExecutor(str(error)))
            except (CancelledError, distributed.comm.CommClosedError):
                ours.set_exception(
                    InputError(
                        "the cluster", "its scheduler is gone", "Run the command again: it resumes."
                    )
                )
            except BaseException as error:
                ours.set_exception(error)
        self._running.discard(theirs)


@contextmanager
def joined_cluster(
    address: str, *, stall_minutes: float = STALL_MINUTES, threads: int | None = None
) -> Iterator[Executor]:
    """It is left running. TLS credentials come from Dask's own configuration."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        cause = f"no Dask scheduler answers there ({error})"
        raise InputError(
            f"--scheduler {address}", cause, "Give the address that it printed."
        ) from error
    with client:
        sizes = client.nthreads().values()
        _log.info("Joined a cluster of %d workers.", len(sizes))
        if any(size > 1 for size in sizes):
            _log.warning("Start workers with --nthreads 1, or one crash costs all their items.")
        yield DaskWorkers(client, stall_minutes, threads)


@contextmanager
def started_cluster(
    path: str | Path, *, stall_minutes: float = STALL_MINUTES
) -> Iterator[Executor]:
    """Its jobs are replaced as they end, and cancelled when the block does."""
    file = read_settings(ClusterFile, {}, path)
    kind = (
        dask_jobqueue.local.LocalCluster
        if file.kind == "local"
        else getattr(dask_jobqueue, f"{file.kind.upper()}Cluster")
    )
    if (command := kind.job_cls.submit_command) and not shutil.which(command.split()[0]):
        cause = f"this machine has no `{command}` to submit jobs with"
        raise InputError(path, cause, "Run on the cluster's login node, or correct its kind.")
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(kind(**file.arguments()))
            cluster.scale(jobs=file.jobs)
            cluster.sync(cluster._correct_state)  # So that a refused job is an error now.
        except (RuntimeError, TypeError, ValueError) as error:
            cause = (
                "the cluster did not start "
                f"({str(error).strip().splitlines()[-1].partition('. Very likely')[0]})"
            )
            raise InputError(path, cause, "Check its keys against dask-jobqueue's.") from error
        cluster.adapt(minimum_jobs=file.jobs, maximum_jobs=file.jobs)
        _log.info("Submitted %d %s jobs. Work starts as they do.", file.jobs, file.kind)
        client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        stack.callback((ended := threading.Event()).set)
        threading.Thread(target=_tell_of_waiting, args=(client, ended), daemon=True).start()
        yield DaskWorkers(client, stall_minutes, file.cores)


def _tell_of_waiting(client: "distributed.Client", ended: threading.Event) -> None:
    """Jobs that die before they connect look just like jobs that are queued."""
    while not ended.wait(_REMIND_S):
        if not client.nthreads():
            _log.warning(
                "No worker is connected. If the jobs are not just queued, read their logs "
                "(`log_directory`), and check `interface`."
            )
