"""How long jobs say where they are, without knowing who listens."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float, int], None]
"""Called with a task's name, the steps done (with a share of a long one), and the steps in all."""


def no_progress(task: str, done: float, total: int) -> None:
    """The default listener, which ignores every report."""
