"""Kaplan-Meier curves and forest plots, as SVG."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from wsi_cli.reports.charts import to_svg
from wsi_cli.reports.formatting import p_value
from wsi_cohort import Analysis, kaplan_meier
from wsi_cohort.stats.cox import Term

_GROUP_COLOURS = {"low": "#0072b2", "high": "#d55e00"}


def survival_curves(analysis: Analysis) -> bytes:
    """With 95 % bands, censoring marks, the numbers at risk and the log-rank test."""
    patients, settings = analysis.patients, analysis.settings
    figure = Figure(figsize=(6.2, 4.6), layout="constrained")
    axes, counts = figure.subplots(2, sharex=True, height_ratios=(6, 1))
    end = patients["time"].max() or 1
    ticks = [tick for tick in MaxNLocator(6).tick_values(0, end) if 0 <= tick <= end]
    for row, (group, colour) in enumerate(_GROUP_COLOURS.items()):
        own = patients[patients["group"] == group]
        for tick in ticks:
            counts.text(
                tick, row, str((own["time"] >= tick).sum()), ha="center", va="center", color=colour
            )
        if own.empty:
            continue
        curve = kaplan_meier(own["time"], own["event"])
        label = f"{group} (n = {len(own)}, {own['event'].sum()} events)"
        axes.step(curve["time"], curve["survival"], where="post", color=colour, label=label)
        axes.fill_between(
            curve["time"],
            curve["lower"],
            curve["upper"],
            step="post",
            color=colour,
            alpha=0.15,
            linewidth=0,
        )
        censored = curve[curve["censored"] > 0]
        axes.plot(
            censored["time"],
            censored["survival"],
            "|",
            color=colour,
            markersize=4,
            markeredgewidth=0.6,
        )
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(xlim=(0, end * 1.02), ylim=(0, 1.02), xticks=ticks, ylabel="Share free of the event")
    axes.set_xlabel(f"Time ({settings.unit})" if settings.unit else "Time")
    axes.tick_params(labelbottom=True)
    axes.set_title(f"Log-rank {p_value(analysis.log_rank_p)}", loc="right", fontsize="medium")
    axes.legend(
        frameon=False, title=settings.score_name, alignment="left"
    ).get_title().set_parse_math(False)
    counts.set(ylim=(1.6, -0.6), yticks=(0, 1), yticklabels=list(_GROUP_COLOURS), frame_on=False)
    counts.set_title("At risk", loc="left", fontsize="medium")
    counts.tick_params(length=0, labelbottom=False, pad=22)
    return to_svg(figure)


def forest_plot(terms: Sequence[Term]) -> bytes:
    figure = Figure(figsize=(8, 0.9 + 0.34 * len(terms)), layout="constrained")
    axes, texts = figure.subplots(1, 2, sharey=True, width_ratios=(5, 4))
    for row, term in enumerate(terms):
        ratio = term.hazard_ratio
        told = "not estimable"
        if ratio.value and ratio.lower and ratio.upper:
            axes.plot([ratio.lower, ratio.upper], [row, row], color="#1d2330")
            axes.plot(ratio.value, row, "s", color="#d55e00" if row == 0 else "#1d2330")
            told = f"{ratio.value:.2f} ({ratio.lower:.2f} to {ratio.upper:.2f}), {p_value(ratio.p)}"
        texts.text(0, row, told, va="center")
    axes.axvline(1, color="grey", linewidth=0.8, linestyle="--")
    axes.set(xscale="log", xlabel="Hazard ratio (95% interval)", ylim=(len(terms) - 0.5, -0.5))
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.48), max(high, 2.1))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    labels = [
        term.name if len(term.name) <= 48 else f"{term.name[:20]}…{term.name[-26:]}"
        for term in terms
    ]
    axes.set_yticks(np.arange(len(terms)), labels, parse_math=False)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    texts.set_axis_off()
    return to_svg(figure)
