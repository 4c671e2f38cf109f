"""`demo` and `doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from wsi_cli import workflows
from wsi_cli.commands.common import Out


def demo(
    out: Out = Path("wsi-demo"),
    patients: Annotated[int, typer.Option(min=30, help="The size of the made-up cohort.")] = 80,
    *,
    run: "workflows.Run",
) -> "workflows.Summary":
    """Train and apply both models on synthetic slides. Downloads nothing."""
    return workflows.demo(out, patients=patients, run=run)


def doctor() -> "workflows.Summary":
    """Show the versions, the device, the models, and which encoders are ready."""
    return workflows.doctor()
