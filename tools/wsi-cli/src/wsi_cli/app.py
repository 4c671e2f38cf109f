"""The `wsi-cli` program. Nothing heavy is imported until a command runs."""

import io
import sys

import typer

from wsi_cli.commands import setup, slides, statistics, survival, tls
from wsi_cli.commands.common import command

if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="backslashreplace")  # A log file's encoding may lack µ.

app = typer.Typer(
    help="From H&E slides to survival models (CARMIL) and TLS outlines (GCUNet). "
    "New here? Run: wsi-cli demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for panel, functions in {
    "Start": (setup.demo, setup.doctor),
    "Slides": (slides.info, slides.tile, slides.embed),
    "Survival": (
        statistics.cohort,
        survival.train_survival,
        survival.predict_survival,
        survival.compare_survival,
        statistics.survival_stats,
        survival.context_awareness,
    ),
    "Tertiary lymphoid structures": (
        tls.train_tls,
        tls.segment_tls,
        tls.evaluate_tls,
        tls.compare_tls,
    ),
}.items():
    for function in functions:
        app.command(rich_help_panel=panel)(command(function))
