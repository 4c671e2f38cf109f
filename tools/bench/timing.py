"""Timing rivals side by side."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping

import torch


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
