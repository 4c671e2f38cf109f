"""One item's work, wrapped with what it needs in another process."""

import faulthandler
import logging
import math
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

STALL_MINUTES = 30.0
LOGGERS = ("wsi_cli", "wsi_cohort", "wsi_tiling", "carmil", "gcunet")
Messages = list[tuple[str, int, str]]
forward_progress: Callable[[tuple[str, float, int]], None] | None = None
"""Set in a worker whose progress is shown."""


@dataclass(frozen=True)
class Task:
    work: Callable[[], Any]
    stall_minutes: float
    threads: int | None
    folder: Path = field(default_factory=Path.cwd)
    imports_from_folder: bool = field(default_factory=lambda: str(Path.cwd()) in sys.path)

    def __call__(self) -> tuple[Any, Messages]:
        """The work's value, and what it logged. Work that stalls ends its process."""
        from wsi_core import InputError
        from wsi_core.progress import listen_in_worker, no_progress

        if not self.folder.is_dir():
            raise InputError(
                self.folder, "a worker cannot see this folder", "Run from shared storage."
            )
        os.chdir(self.folder)
        if self.imports_from_folder and str(self.folder) not in sys.path:
            sys.path.append(str(self.folder))
        if self.threads:
            limit_threads(self.threads)
        kept, armed_at = BufferingHandler(sys.maxsize), -math.inf
        for name in LOGGERS:
            logging.getLogger(name).setLevel(logging.INFO)
            logging.getLogger(name).addHandler(kept)
        with Path(os.devnull).open("w") as nowhere:

            def alive(task: str, done: float, total: int) -> None:
                nonlocal armed_at
                if time.monotonic() > armed_at + min(1, self.stall_minutes):
                    # This timer needs no Python, so it also ends a call that hangs in a library.
                    faulthandler.dump_traceback_later(
                        60 * self.stall_minutes, exit=True, file=nowhere
                    )
                    armed_at = time.monotonic()
                if task and forward_progress:
                    forward_progress((task, done, total))

            try:
                listen_in_worker(alive)
                alive("", 0, 0)
                value = self.work()
            except BrokenExecutor:
                os._exit(1)  # The work says that this process is of no more use.
            finally:
                faulthandler.cancel_dump_traceback_later()
                listen_in_worker(no_progress)
                for name in LOGGERS:
                    logging.getLogger(name).removeHandler(kept)
        return value, [(own.name, own.levelno, kept.format(own)) for own in kept.buffer]


def unwrap(outcome: tuple[Any, Messages]) -> Any:
    """The value, once the worker's messages have been logged here."""
    for name, level, message in outcome[1]:
        logging.getLogger(name).log(level, "%s", message)
    return outcome[0]


@lru_cache(maxsize=1)
def limit_threads(count: int) -> None:
    """For the libraries that are loaded, and for those that will be."""
    names = (
        "WSI_CPUS",
        "OMP_NUM_THREADS",
        "MKL_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "OPENCV_FOR_THREADS_NUM",
    )
    from threadpoolctl import threadpool_limits

    os.environ.update(dict.fromkeys(names, str(count)))
    threadpool_limits(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(count)
