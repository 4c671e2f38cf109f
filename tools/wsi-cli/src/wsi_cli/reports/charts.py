"""Charts, as SVG."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wsi_cohort import kaplan_meier

_GROUP_COLOURS = {"low": "#0072b2", "high": "#d55e00"}


def _chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.6, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    return figure, axes


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "wsi"}):
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def survival_curves(predictions: pd.DataFrame, time_label: str) -> bytes:
    """Kaplan-Meier curves with 95 % bands, for each `risk_group`."""
    figure, axes = _chart(time_label, "Share without the event")
    for group, patients in predictions.groupby("risk_group"):
        curve, colour = kaplan_meier(patients["time"], patients["event"]), _GROUP_COLOURS[group]
        label = f"{group} risk (n = {len(patients)})"
        axes.step(curve["time"], curve["survival"], where="post", color=colour, label=label)
        band = curve["time"], curve["lower"], curve["upper"]
        axes.fill_between(*band, step="post", color=colour, alpha=0.15, linewidth=0)
    axes.set(xlim=(0, None), ylim=(0, 1.02))
    axes.legend(frameon=False)
    return _svg(figure)


def lines(x: Sequence[float], series: Mapping[str, Sequence[float]], x_label: str) -> bytes:
    figure, axes = _chart(x_label, "")
    for label, values in series.items():
        axes.plot(x, values, marker="o", label=label)
    axes.set_ylim(0, None)
    axes.legend(frameon=False)
    return _svg(figure)
