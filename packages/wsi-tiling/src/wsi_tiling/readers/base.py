"""What every source of pixels offers."""

from typing import Protocol, TypeAlias

from PIL import Image

Box: TypeAlias = tuple[int, int, int, int]
"""x, y, width and height in level-0 pixels."""


class Reader(Protocol):
    """Safe to call from several threads at once."""

    vendor: str
    size_px: tuple[int, int]
    bounds_px: Box
    downsamples: tuple[float, ...]
    stated_mpp: tuple[float, float] | None
    objective_power: float | None

    def read(self, x: int, y: int, level: int, size: tuple[int, int]) -> Image.Image:
        """RGB pixels of `level` from the level-0 corner (x, y); white where nothing was scanned.

        Raises OSError for a region that cannot be decoded.
        """
        ...

    def close(self) -> None: ...
