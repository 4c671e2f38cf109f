"""How a workflow runs, and where training settings come from."""

import tomllib
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_origin

from pydantic import BaseModel, ValidationError

from wsi_core import InputError, Progress, no_progress, worker_progress
from wsi_core.errors import describe_invalid

if TYPE_CHECKING:
    from wsi_cohort import Shard

Settings = TypeVar("Settings", bound=BaseModel)
_MAX_SETTINGS_BYTES = 2**16


@dataclass(frozen=True, kw_only=True)
class Run:
    device: str = "auto"
    workers: int | None = None
    """Threads that read tiles; None uses every CPU."""
    seed: int | None = None
    """None takes the seed of the settings, which is 0 unless they say."""
    overwrite: bool = False
    """Replace results that were made with other settings."""
    executor: Executor | None = None
    """Runs the slides and the fits; None runs them here, one by one."""
    shard: "Shard | None" = None
    """Do only this share of the items, and raise `wsi_cohort.ShardDone`."""
    progress: Progress = no_progress

    @property
    def fit_executor(self) -> Executor | None:
        """Fits read no slide that has not been read before, so a lone worker would add nothing."""
        return None if getattr(self.executor, "is_lone", False) else self.executor

    @property
    def own_device(self) -> str:
        """For a model that this process only looks at, while workers use it. It may have no GPU."""
        return "cpu" if self.executor else self.device

    @property
    def item_progress(self) -> Progress:
        """For the work inside one item, which an executor may run in another process."""
        return worker_progress if self.executor else self.progress


DEFAULT_RUN = Run()


def read_settings(
    kind: type[Settings], defaults: Mapping[str, Any], config: str | Path | None, **changes: Any
) -> Settings:
    """`changes` that are not None beat the TOML file, which beats `defaults`."""
    from wsi_cohort import OutcomeColumns

    try:
        if config and Path(config).stat().st_size > _MAX_SETTINGS_BYTES:
            raise ValueError("it is over the limit of 64 kB")
        stated = tomllib.loads(Path(config).read_text("utf-8-sig")) if config else {}
    except (OSError, RecursionError, ValueError) as error:
        cause = f"it cannot be read as TOML ({error})"
        raise InputError(config, cause, "Write lines such as seed = 1, saved as UTF-8.") from error
    for name in changes.keys() - kind.model_fields.keys():
        for keyword, holder in (("run", Run), ("columns", OutcomeColumns)):
            if name in holder.__dataclass_fields__:
                raise TypeError(f"give {name} as {keyword}={holder.__name__}({name}=...)")
    given = {name: value for name, value in changes.items() if value is not None}
    choices = {k for k, own in kind.model_fields.items() if get_origin(own.annotation) is Literal}
    merged = {
        name: value.strip().lower() if name in choices and isinstance(value, str) else value
        for name, value in {**defaults, **_with_plain_keys(stated), **given}.items()
    }
    try:
        return kind(**merged)
    except ValidationError as error:
        remedy = f"The settings are: {', '.join(kind.model_fields)}."
        raise InputError(config or "the settings", describe_invalid(error), remedy) from error


def _with_plain_keys(stated: Mapping[str, Any]) -> dict[str, Any]:
    """`Batch-Size` is `batch_size`. Inner tables but the grid have the user's own keys."""
    plain = {name.lower().replace("-", "_"): value for name, value in stated.items()}
    if isinstance(grid := plain.get("grid"), dict):
        plain["grid"] = {name.lower().replace("-", "_"): value for name, value in grid.items()}
    return plain
