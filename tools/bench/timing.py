"""Timing rivals side by side."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import torch

Works = Iterator[tuple[str, Callable[[], object]]]
"""Named pieces of work. Each is run before the next is asked for."""
_LONG_S = 4.0


def race(
    title: str,
    rivals: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    items: int = 0,
    gain: bool = True,
) -> dict[str, float]:
    """Print each rival's best time, or rate if it handles `items`. The first rival is ours.

    They take turns, so that a busy moment of the machine falls on all of them.
    """
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, work in rivals.items():
            start = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            best[name] = min(best[name], time.perf_counter() - start)
    ours, *others = best.values()
    figures = (
        f"{name} {items / s:,.1f}/s" if items else f"{name} {s * 1e3:,.1f} ms"
        for name, s in best.items()
    )
    verdict = f"; {min(others) / ours:.2f}x the best other" if gain else ""
    print(f"{title}: {', '.join(figures)}{verdict}", flush=True)
    return best


def grow(
    unit: str, sizes: Sequence[int], works: Callable[[Path, int], Works], rounds: int = 3
) -> None:
    """Print each work's seconds at each size, and how many times longer the last step made it."""
    seconds: dict[str, list[float]] = {}
    for size in (sizes[0], *sizes):  # The first pass only loads the libraries.
        with tempfile.TemporaryDirectory() as folder:
            for name, work in works(Path(folder), size):
                taken: list[float] = []
                while len(taken) < rounds and sum(taken) < _LONG_S:
                    start = time.perf_counter()
                    work()
                    taken.append(time.perf_counter() - start)
                seconds.setdefault(name, []).append(min(taken))
    print(f"{', '.join(f'{size:,}' for size in sizes)} {unit}")
    for name, (_, *own) in seconds.items():
        print(
            f"  {name}: {', '.join(f'{s:.3g}' for s in own)} s; {own[-1] / own[-2]:.1f}x",
            flush=True,
        )


def peak_gb(*arguments: object) -> float:
    """The peak memory of a Python process with these arguments."""
    # A child's count starts from its parent's, so a small process stands between.
    launcher = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *map(str, arguments)]
    return int(subprocess.check_output(command)) * 1024 / 1e9
