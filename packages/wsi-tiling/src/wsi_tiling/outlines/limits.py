"""The most that an outline file may hold."""

from pathlib import Path

from wsi_core.errors import check_limit

MAX_FILE_MB = 512
MAX_OUTLINES = 1_000_000
MAX_VERTICES = 10_000_000
MAX_NESTING = 32
MAX_CROSSINGS = 100_000
SMALLER = "Export the annotations without the detected cells, or simplify them."


def check_counts(path: Path, *, outlines: int = 0, vertices: int = 0) -> None:
    check_limit(path, outlines, MAX_OUTLINES, "outlines", SMALLER)
    check_limit(path, vertices, MAX_VERTICES, "vertices", SMALLER)


def check_nesting(path: Path, depth: float) -> None:
    check_limit(path, depth, MAX_NESTING, "levels of nesting", "Export the annotations again.")
