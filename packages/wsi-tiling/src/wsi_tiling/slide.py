"""A slide: its scale, its bounds, and any region of it at any size."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from wsi_core import InputError
from wsi_tiling.levels import blank, measure_factors, read_box, shows_the_slide, stretched_factors
from wsi_tiling.overview import build_overview
from wsi_tiling.readers.base import Box, Level, Pixels, Reader
from wsi_tiling.readers.registry import open_reader
from wsi_tiling.scale import MAX_GIVEN_MPP, PLAUSIBLE_MPP, Scale, decide_scale

# Odd image sizes give factors such as 4.0003, which must still serve a request for 4.
_LEVEL_TOLERANCE = 1.02
# Ours, for a worker's share; then SLURM's, PBS's, LSF's and SGE's.
_CPU_VARIABLES = ("WSI_CPUS", "SLURM_CPUS_PER_TASK", "NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS")
MAX_DAMAGED_SHARE = 0.1
"""A slide fails if more of it than this cannot be decoded."""


class Slide:
    """Coordinates are level-0 pixels in OpenSlide's frame. Threads may share one slide."""

    def __init__(self, path: Path, reader: Reader, scale: Scale) -> None:
        self.path = path
        self.scale = scale
        self.vendor = reader.vendor
        self.size_px = reader.levels[0].size_px
        self.bounds_px = reader.bounds_px
        self.downsamples = tuple(
            sum(stretched_factors(reader, level.stored)) / 2 for level in reader.levels
        )
        self._usable = [own.stored for own in reader.levels if shows_the_slide(reader, own.stored)]
        self._factors: dict[int, tuple[float, float]] = {}
        self._reader = reader

    @property
    def mpp(self) -> float:
        """µm per level-0 pixel. Raises InputError where that is unknown."""
        if self.scale.mpp is None:
            raise InputError(
                self.path,
                str(self.scale.problem),
                "Give its µm per pixel with --slide-mpp, or in the slide table's mpp column.",
            )
        return self.scale.mpp

    def read(self, box: Box, size: tuple[int, int]) -> Pixels:
        """The region `box`, resampled to `size` (width, height): uint8 (height, width, 3)."""
        level, factors = self.level_for(min(box[2] / size[0], box[3] / size[1]))
        try:
            return read_box(level, factors, box, blank(size))
        except OSError as error:
            raise self.damage(f"the pixels at {box[:2]} cannot be decoded: {error}") from error

    def overview(self, downsample: int, workers: int | None = None) -> tuple[Pixels, float]:
        """The bounds, `downsample` times smaller, and the share that is damaged and left white."""
        level, factors = self.level_for(downsample, exact=False)
        return build_overview(
            level, factors, self.bounds_px, downsample, workers or available_cpus()
        )

    def level_for(
        self, downsample: float, *, exact: bool = True
    ) -> tuple[Level, tuple[float, float]]:
        """The cheapest level with enough detail, and its factors in x and y.

        Without `exact`, it may lie up to one of its pixels off, and alias a little.
        """
        limit = downsample * _LEVEL_TOLERANCE
        stored = max((i for i in self._usable if self.downsamples[i] <= limit), default=0)
        if exact and stored not in self._factors:
            self._factors[stored] = measure_factors(self._reader, stored)
        across, down = self._factors[stored] if exact else stretched_factors(self._reader, stored)
        room = limit / self.downsamples[stored]
        # A codec shrinks with a box filter. Past a half, a proper one must do the last halving.
        room = max(min(room, 2), room / 2) if exact else room
        first, *others = self._reader.reductions(stored)
        level = [first, *(level for level in others if level.reduction <= room)][-1]
        return level, (across * level.reduction, down * level.reduction)

    def damage(self, detail: str) -> InputError:
        return InputError(self.path, f"it is damaged ({detail})", "Copy or scan the slide again.")

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_slide(
    path: str | Path, mpp: float | None = None, *, need_scale: bool = True, fast: bool = True
) -> Slide:
    """Open a slide or a plain picture. `mpp` overrides the header.

    A slide with no usable scale is refused, unless `need_scale` is false. `fast=False` reads every
    format through OpenSlide.
    """
    path = Path(path)
    if mpp is not None and not PLAUSIBLE_MPP[0] <= mpp <= MAX_GIVEN_MPP:
        cause = f"{mpp:g} µm per pixel is not a possible scale"
        raise InputError(path, cause, "A 20x scan has about 0.5, and a 40x scan 0.25.")
    reader = open_reader(path, fast=fast)
    slide = Slide(path, reader, decide_scale(reader, mpp))
    if need_scale:
        _ = slide.mpp
    return slide


def available_cpus() -> int:
    """The CPUs that this process was given, which on a cluster is fewer than the machine has."""
    counts = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    counts += [int(stated) for name in _CPU_VARIABLES if (stated := os.getenv(name, "")).isdigit()]
    with suppress(OSError, ValueError):  # A container's quota; "max" where there is none.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        counts.append(math.ceil(quota / period))
    return max(1, min(counts))
