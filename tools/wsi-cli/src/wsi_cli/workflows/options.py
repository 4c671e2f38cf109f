"""How a workflow runs, and where training settings come from."""

import tomllib
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from wsi_core import InputError, Progress, no_progress, worker_progress

if TYPE_CHECKING:
    from wsi_cohort import Shard

Settings = TypeVar("Settings", bound=BaseModel)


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
    from wsi_core.models import describe_invalid

    try:
        stated = tomllib.loads(Path(config).read_text("utf-8-sig")) if config else {}
    except (OSError, RecursionError, ValueError) as error:
        cause = f"it cannot be read as TOML ({error})"
        raise InputError(config, cause, "Write lines such as seed = 1, saved as UTF-8.") from error
    given = {name: value for name, value in changes.items() if value is not None}
    try:
        return kind(**{**defaults, **stated, **given})
    except ValidationError as error:
        remedy = f"The settings are: {', '.join(kind.model_fields)}."
        raise InputError(config or "the settings", describe_invalid(error), remedy) from error
