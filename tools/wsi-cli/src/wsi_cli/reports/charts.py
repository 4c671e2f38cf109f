"""Charts, as SVG."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure


def to_svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "wsi"}):
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def lines(x: Sequence[float], series: Mapping[str, Sequence[float]], x_label: str) -> bytes:
    figure = Figure(figsize=(5.6, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(x_label)
    for label, values in series.items():
        axes.plot(x, values, marker="o", label=label)
    axes.set_ylim(0, None)
    axes.legend(frameon=False)
    return to_svg(figure)
