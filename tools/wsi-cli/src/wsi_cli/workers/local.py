"""Processes on this machine: one for each GPU, and each replaced if it dies."""

import multiprocessing
import os
import queue
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from wsi_cli.workers import task

if TYPE_CHECKING:
    from wsi_core import Progress


@cache
def _start_method() -> str:
    """A plain fork would inherit torch's threads and CUDA state, which do not survive one."""
    # The fork server's socket lies in the temporary folder, and its path must be short.
    is_possible = "forkserver" in multiprocessing.get_all_start_methods()
    return "forkserver" if is_possible and len(os.fsencode(tempfile.gettempdir())) < 64 else "spawn"


def warm_up(modules: Sequence[str]) -> None:
    """Have the workers' libraries imported meanwhile, and only once however often one is
    replaced.
    """
    if _start_method() == "forkserver":
        from multiprocessing import forkserver

        # glibc would give each tile's buffers back to the system, and fault them in again.
        os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
        os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**28))
        first, last = "wsi_cli.workers._preloading", "wsi_cli.workers._preloaded"
        forkserver.set_forkserver_preload([first, *modules, last])
        forkserver.ensure_running()


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them, so that a job keeps to those that it was given."""
    import torch

    count = torch.cuda.device_count()
    stated = os.getenv("CUDA_VISIBLE_DEVICES")
    return (
        [name.strip() for name in stated.split(",")[:count]]
        if stated
        else list(map(str, range(count)))
    )


class LocalWorkers(ThreadPoolExecutor):
    """Use it in a `with` block, from a script that has a `__main__` guard.

    By default there is one process for each GPU that `device` allows, or one for the CPU. The CPUs
    are divided among them. `progress` hears of the steps inside an item, if there is one process.
    """

    def __init__(
        self,
        processes: int | None = None,
        device: str = "auto",
        *,
        stall_minutes: float = task.STALL_MINUTES,
        progress: "Progress | None" = None,
    ) -> None:
        from wsi_tiling.slide import available_cpus

        gpus = visible_gpus() if device.lower() in ("auto", "cuda") else []
        count = processes or len(gpus) or 1
        super().__init__(count)
        self.is_lone = count == 1
        """It only guards against crashes, so long fits gain nothing by it."""
        share = max(1, available_cpus() // count)
        self._task = partial(
            task.Task,
            stall_minutes=stall_minutes,
            threads=share if share < (os.cpu_count() or 1) else None,
        )
        self._all = [
            _Worker(gpus[index % len(gpus)] if gpus else None, progress if self.is_lone else None)
            for index in range(count)
        ]
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._all:
            self._idle.put(worker)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._run, self._task(partial(fn, *args, **kwargs)))

    def _run(self, work: task.Task) -> Any:
        worker = self._idle.get()
        try:
            return task.unwrap(worker.run(work))
        finally:
            self._idle.put(worker)

    def free_memory(self) -> None:
        """End the idle processes, so that this one can have their GPUs. New items start new
        ones.
        """
        for worker in self._all:
            worker.close()

    def __exit__(self, *_: object) -> None:
        """Whatever is still running has nobody left to take its result."""
        self.shutdown(wait=False, cancel_futures=True)
        for worker in self._all:
            worker.kill()
        self.shutdown()
        self.free_memory()


class _Worker:
    """A pool of one, since a standard pool fails every item when any of its processes dies."""

    def __init__(self, gpu: str | None, progress: "Progress | None") -> None:
        self._gpu, self._progress = gpu, progress
        self._pool: ProcessPoolExecutor | None = None
        self._pid, self._is_killed = 0, False

    def run(self, work: task.Task) -> Any:
        try:
            pool = self._pool or self._start()
            if self._is_killed:
                raise BrokenExecutor
            return pool.submit(work).result()
        except BrokenExecutor:
            self.close()
            raise

    def _start(self) -> ProcessPoolExecutor:
        reading, writing = multiprocessing.Pipe(duplex=False)
        environment = {**os.environ, **({"CUDA_VISIBLE_DEVICES": self._gpu} if self._gpu else {})}
        arguments = environment, writing if self._progress else None
        self._pool = ProcessPoolExecutor(
            1, multiprocessing.get_context(_start_method()), _enter, arguments
        )
        with writing:
            self._pid = self._pool.submit(os.getpid).result()
        threading.Thread(target=self._relay, args=(reading,), daemon=True).start()
        return self._pool

    def _relay(self, reading: Connection) -> None:
        with reading, suppress(EOFError, OSError):
            while self._progress:
                self._progress(*reading.recv())

    def kill(self) -> None:
        self._is_killed = True
        if self._pid:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGTERM)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool, self._pid = None, 0


def _enter(environment: dict[str, str], progress: Connection | None) -> None:
    """Before CUDA starts in the new process, which reads the environment only then."""
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the driver to handle.
    os.dup2(2, 1)  # A library's stray print must not end up inside the JSON.
    task.forward_progress = progress.send if progress else None

    def follow_driver() -> None:
        if driver := multiprocessing.parent_process():
            driver.join()
            os._exit(1)

    threading.Thread(target=follow_driver, daemon=True).start()
