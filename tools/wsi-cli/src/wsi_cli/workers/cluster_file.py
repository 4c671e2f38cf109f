"""The `--cluster` file, as arguments for dask-jobqueue."""

import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator

from wsi_core import InputError

_LOOPBACK = "127.0.0.1"
# A worker leaves by itself before the wall time, so that its item moves on unblamed.
_LIFETIME_SHARE, _STAGGER_SHARE = 0.93, 0.02


class ClusterFile(BaseModel):
    """Each job is one worker. Further keys, such as `queue`, go to dask-jobqueue as they are."""

    model_config = ConfigDict(extra="allow", frozen=True)

    kind: Literal["slurm", "pbs", "lsf", "sge", "local"]
    jobs: PositiveInt
    cores: PositiveInt
    memory: str
    walltime: str = Field(default="04:00:00", pattern=r"^(\d+-)?\d+:\d\d:\d\d$")
    gpu: bool = False
    dashboard: str | None = None
    """The address to serve Dask's dashboard on."""

    @field_validator("kind", mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return given.lower() if isinstance(given, str) else given

    def arguments(self) -> dict[str, Any]:
        more = dict(self.model_extra or {})
        days, _, clock = self.walltime.rpartition("-")
        hours, minutes, seconds = map(int, clock.split(":"))
        hours += 24 * int(days or 0)
        allowed = 3600 * hours + 60 * minutes + seconds
        is_local = self.kind == "local"
        worker = [
            # One item at a time, on all the job's cores. Dask's own limit would pause a worker for
            # good once a model filled its memory, so the batch system's is the only one.
            *("--nthreads", "1", "--memory-limit", "0"),
            *("--lifetime", f"{_LIFETIME_SHARE * allowed:.0f}s"),
            *("--lifetime-stagger", f"{_STAGGER_SHARE * allowed:.1f}s"),
            *("--no-dashboard", "--dashboard-address", f"{_LOOPBACK}:0"),
            *("--host", _LOOPBACK) * is_local,
            *more.pop("worker_extra_args", ()),
        ]
        # Even without its dashboard, the scheduler serves pages on that address.
        scheduler: dict[str, Any] = {
            "dashboard": bool(self.dashboard),
            "dashboard_address": self.dashboard or f"{_LOOPBACK}:0",
        }
        scheduler["allowed_failures"] = 1  # For the wall time. The runner tries once more itself.
        scheduler |= ({"host": _LOOPBACK} if is_local else {}) | more.pop("scheduler_options", {})
        if not is_local:
            more["walltime"] = f"{hours:02}:{minutes:02}" + f":{seconds:02}" * (self.kind != "lsf")
        if self.gpu and not is_local:
            wanted = {
                "slurm": "--gres=gpu:1",
                "pbs": "-l ngpus=1",
                "lsf": '-gpu "num=1"',
                "sge": "-l gpu=1",
            }
            more["job_extra_directives"] = [
                wanted[self.kind],
                *more.get("job_extra_directives", ()),
            ]
        return (
            {"shared_temp_directory": more.get("shared_temp_directory") or _key_folder(is_local)}
            | {"python": shlex.quote(sys.executable), "job_name": "wsi-cli"}
            | {"silence_logs": "critical"}
            | more
            | {
                "cores": self.cores,
                "memory": self.memory,
                "processes": 1,
                "security": True,
                "worker_extra_args": worker,
                "scheduler_options": scheduler,
            }
        )


def _key_folder(is_local: bool) -> str:
    """One that the workers see. dask-jobqueue writes its path into job scripts without quotes."""
    places = [tempfile.gettempdir()] * is_local + [str(Path.home()), str(Path.cwd())]
    for place in places:
        if os.access(place, os.W_OK) and re.fullmatch(r"[\w/.@+-]+", place):
            return place
    cause = "the cluster's keys need a writable folder with no spaces or signs in its path"
    raise InputError(" and ".join(places), cause, "Set shared_temp_directory in the cluster file.")
