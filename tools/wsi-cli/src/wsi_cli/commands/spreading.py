"""Which commands spread their work, and the executor that their options ask for."""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import typer

from wsi_cli import workers
from wsi_cli.workers.task import limit_threads

if TYPE_CHECKING:
    from wsi_cohort import Shard
    from wsi_core import Progress

Function = TypeVar("Function", bound=Callable[..., object])


@dataclass(frozen=True)
class Spread:
    modules: tuple[str, ...]
    """What its workers will import."""
    model_modules: tuple[str, ...]
    """And besides, with --model."""
    uses_gpus: bool
    has_cluster_options: bool


def spreads(
    *modules: str, with_model: tuple[str, ...] = (), gpus: bool = True, cluster: bool = True
) -> Callable[[Function], Function]:
    """Mark a command whose items run in worker processes. `.name` is a workflow's module."""

    def mark(function: Function) -> Function:
        names = tuple("wsi_cli.workflows" * name.startswith(".") + name for name in modules)
        function.spread = Spread(names, with_model, gpus, cluster)  # type: ignore[attr-defined]
        return function

    return mark


def parse_shard(text: str | None) -> "Shard | None":
    """I counts from 0 or from 1, as job arrays do: shard N of N is shard 0."""
    if text is None:
        return None
    from wsi_cohort import Shard

    found = re.fullmatch(r"(\d+)/([1-9]\d*)", text.strip())
    if not found or int(found[1]) > int(found[2]):
        raise typer.BadParameter("write it as I/N, with I from 1 to N", param_hint="--shard")
    return Shard(int(found[1]) % int(found[2]), int(found[2]))


@contextmanager
def executor_for(
    spread: Spread | None,
    device: str,
    threads: int | None,
    progress: "Progress",
    *,
    processes: int | None = None,
    stall_minutes: float = 0,
    scheduler: str | None = None,
    cluster: Path | None = None,
) -> Iterator[Executor | None]:
    if sum(own is not None for own in (processes, scheduler, cluster)) > 1:
        raise typer.BadParameter("give only one", param_hint="--processes, --scheduler, --cluster")
    if spread and "OMP_NUM_THREADS" not in os.environ:
        from wsi_tiling.slide import available_cpus

        if available_cpus() < (os.cpu_count() or 1):  # Fits may run in this process.
            limit_threads(available_cpus())
    if spread is None or processes == 0:
        yield None
    elif scheduler or cluster:
        with (
            workers.joined_cluster(scheduler, stall_minutes=stall_minutes, threads=threads)
            if scheduler
            else workers.started_cluster(cluster or "", stall_minutes=stall_minutes)
        ) as executor:
            if device.lower() not in ("auto", "cpu"):
                executor.submit(_check_device, device).result()
            yield executor
    elif os.getenv("RANK", "0") != "0" and "LOCAL_RANK" in os.environ:
        yield None  # Under torchrun, only the first process reads slides.
    else:
        if device.lower() not in ("auto", "cpu"):
            _check_device(device)
        own = device if spread.uses_gpus else "cpu"
        with workers.LocalWorkers(
            processes, own, stall_minutes=stall_minutes, progress=progress
        ) as pool:
            yield pool


def _check_device(device: str) -> None:
    from wsi_core.models import choose_device

    choose_device(device)
