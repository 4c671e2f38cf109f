"""The options, output and exit status that all commands share."""

import atexit
import functools
import gc
import importlib
import inspect
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from wsi_cli import workflows
from wsi_cli.commands.spreading import Spread, executor_for, parse_shard
from wsi_cli.workers.local import warm_up
from wsi_cli.workers.task import STALL_MINUTES

Slides = Annotated[
    list[Path],
    typer.Argument(
        metavar="SLIDES...",
        help="Files and folders, or one table with the columns path and optionally patient, "
        "site, mpp, mask, roi and split.",
    ),
]
Out = Annotated[Path, typer.Option("--out", "-o", help="The folder for the results.")]
SlideMpp = Annotated[
    float | None, typer.Option(help="µm per pixel of slides that state none, or a wrong one.")
]
AllSlides = Annotated[
    bool,
    typer.Option("--all-slides", help="Count normal and frozen TCGA slides for their patients."),
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of training settings.")]


def listed(values: list[str] | None) -> list[str]:
    """An option can be repeated, or hold several values with commas between them."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def _option(
    name: str, kind: Any, default: Any, *flags: str, panel: str = "Common options", **more: Any
) -> inspect.Parameter:
    annotation = Annotated[kind, typer.Option(*flags, rich_help_panel=panel, **more)]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=annotation)


_RUN_OPTIONS = (
    _option("device", str, "auto", help="auto, cpu, cuda or cuda:N."),
    _option(
        "workers", int | None, None, min=1, help="Threads that read tiles (default: all CPUs)."
    ),
    _option("seed", int | None, None, min=0, help="Seeds every random choice (default: 0)."),
    _option("overwrite", bool, False, "--overwrite", help="Replace results of other settings."),
)
_OUTCOME_OPTIONS = tuple(
    _option(name, kind | None, None, panel="Outcome table (known layouts need none)", help=text)
    for name, kind, text in (
        ("patient", str, "The column of patient identifiers."),
        ("time", str, "The column of times."),
        ("event", str, "The column of events."),
        ("event_value", str, "The value that means the event."),
        ("censored_value", list[str], "A value that means no event, if others mean unknown."),
        ("endpoint", str, "OS (the default), DSS, PFI, DFI, PFS or DFS."),
        ("where", list[str], "Keep the rows with COLUMN=VALUE; repeat it for more values."),
    )
)
_PANEL = "Workers"
_LOCAL_OPTIONS = (
    _option(
        "processes",
        int | None,
        None,
        panel=_PANEL,
        min=0,
        help="Worker processes here (default: one a GPU, or one; 0 for none).",
    ),
    _option(
        "stall_minutes",
        float,
        STALL_MINUTES,
        panel=_PANEL,
        min=0.01,
        help="Give up on an item after this long with no progress.",
    ),
)
_CLUSTER_OPTIONS = (
    _option(
        "scheduler", str | None, None, panel=_PANEL, help="Join the Dask cluster at this address."
    ),
    _option(
        "cluster",
        Path | None,
        None,
        panel=_PANEL,
        help="Start the batch jobs that this TOML file describes.",
    ),
    _option(
        "shard",
        str | None,
        None,
        panel=_PANEL,
        help="I/N: do one share, for a job array. Then run once without it.",
    ),
)
_JSON = _option("as_json", bool, False, "--json", help="Print one JSON object on stdout.")


def _columns(
    where: list[str] | None, censored_value: list[str] | None, **named: str | None
) -> object:
    from wsi_cohort import OutcomeColumns

    wanted: dict[str, list[str]] = {}
    for condition in where or ():
        name, equals, value = condition.partition("=")
        if not equals:
            raise typer.BadParameter("write it as COLUMN=VALUE", param_hint="--where")
        wanted.setdefault(name.strip().casefold(), []).append(value)
    return OutcomeColumns(where=wanted, censored_value=censored_value or (), **named)


@contextmanager
def _importing() -> Iterator[None]:
    """Libraries make no garbage, yet looking for it among them takes seconds, also at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@atexit.register
def _hush_triton() -> None:
    """torch may load it. It lists each object left at exit, and freeing them takes seconds."""
    if "triton" in sys.modules and gc.get_freeze_count():
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def command(function: Callable[..., "workflows.Summary"]) -> Callable[..., None]:
    """Add the common options. A function receives them in its `run` and `columns` parameters."""
    own = dict(inspect.signature(function).parameters)
    takes_run = own.pop("run", None) is not None
    takes_columns = own.pop("columns", None) is not None
    spread: Spread | None = getattr(function, "spread", None)
    spreading = (*_LOCAL_OPTIONS, *_CLUSTER_OPTIONS * spread.has_cluster_options) if spread else ()

    @functools.wraps(function)
    def wrapper(as_json: bool, **options: Any) -> None:
        chosen = {option.name: options.pop(option.name) for option in spreading}
        model_modules = spread.model_modules if spread and options.get("model") else ()
        if spread and not (
            chosen.get("scheduler") or chosen.get("cluster") or chosen["processes"] == 0
        ):
            # Before this process starts on its own imports.
            warm_up([*spread.modules, *model_modules])
        with _importing():
            from wsi_cli.commands import terminal
            from wsi_cohort import ShardDone
            from wsi_core import InputError

            getattr(workflows, function.__name__)
            for name in model_modules:
                importlib.import_module(name)

        shard = parse_shard(chosen.pop("shard", None))
        try:
            with ExitStack() as stack:
                if threading.current_thread() is threading.main_thread():
                    # A batch system ends a job with SIGTERM, which must stop its workers too.
                    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
                    stack.callback(signal.signal, signal.SIGTERM, before)
                # A library's stray print must not end up inside the JSON.
                stack.enter_context(redirect_stdout(sys.stderr))
                progress = stack.enter_context(terminal.live_progress())
                if takes_columns:
                    options["columns"] = _columns(
                        **{option.name: options.pop(option.name) for option in _OUTCOME_OPTIONS}
                    )
                if takes_run:
                    common = {option.name: options.pop(option.name) for option in _RUN_OPTIONS}
                    executor = executor_for(
                        spread, common["device"], common["workers"], progress, **chosen
                    )
                    options["run"] = workflows.Run(
                        progress=progress,
                        executor=stack.enter_context(executor),
                        shard=shard,
                        **common,
                    )
                summary = function(**options)
        except ShardDone as done:
            summary = workflows.Summary.of_shard(done.results)
        except KeyboardInterrupt:
            terminal.show_error("stopped. What was finished is kept: run it again to go on.")
            raise typer.Exit(130) from None
        except (InputError, OSError) as error:
            terminal.show_error(str(error))
            if as_json:
                print(json.dumps({"error": str(error)}))
            raise typer.Exit(2) from None
        if summary.is_silent:
            return
        terminal.show_problems(summary)
        if as_json:
            print(json.dumps(summary.as_json(), indent=2, allow_nan=False))
        else:
            terminal.show_summary(summary)
        raise typer.Exit(1 if summary.problems else 0)

    parameters = [
        *own.values(),
        *(_OUTCOME_OPTIONS if takes_columns else ()),
        *(_RUN_OPTIONS if takes_run else ()),
        *spreading,
        _JSON,
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
