"""How long jobs say where they are, without knowing who listens."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float, int], None]
"""Called with a task's name, the steps done (with a share of a long one), and the steps in all."""


def no_progress(task: str, done: float, total: int) -> None:
    """The default listener, which ignores every report."""


_listener: Progress = no_progress


def worker_progress(task: str, done: float, total: int) -> None:
    """Reports to this process's listener, so it can travel to another process inside a job."""
    _listener(task, done, total)


def listen_in_worker(listener: Progress) -> None:
    global _listener
    _listener = listener


def still_alive() -> None:
    """For long work that has no steps to show: it must not be taken for a stall."""
    _listener("", 0, 0)
