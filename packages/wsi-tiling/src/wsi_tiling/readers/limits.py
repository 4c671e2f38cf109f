"""The largest slides, checked from their headers: OpenSlide aborts if it cannot get memory."""

from pathlib import Path

from wsi_core.errors import check_limit

MAX_SIDE_PX = 1_000_000
MAX_SLIDE_PIXELS = 250_000_000_000
MAX_TILE_PIXELS = 8192**2
_REMEDY = "Its header may be damaged: copy it again, or export it smaller, in tiles of 256 px."


def check_size(path: Path, width: int, height: int) -> None:
    check_limit(path, max(width, height), MAX_SIDE_PX, "pixels a side", _REMEDY)
    check_limit(path, width * height, MAX_SLIDE_PIXELS, "pixels", _REMEDY)


def check_tile_size(path: Path, width: int, height: int) -> None:
    check_limit(path, width * height, MAX_TILE_PIXELS, "pixels in a stored tile", _REMEDY)
