"""Charts, as SVG."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def to_svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "wsi"}):
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def lines(
    x: Sequence[float],
    series: Mapping[str, Sequence[float]],
    x_label: str,
    y_label: str = "",
    *,
    x_doubles: bool = False,
) -> bytes:
    figure = Figure(figsize=(6.6, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    if x_doubles:
        axes.set_xscale("log", base=2)
        axes.set_xticks(x, [f"{value:g}" for value in x])
    for label, values in series.items():
        axes.plot(x, values, marker="o", label=label)
    axes.set_ylim(0, None)
    for text in figure.legend(frameon=False, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    return to_svg(figure)
