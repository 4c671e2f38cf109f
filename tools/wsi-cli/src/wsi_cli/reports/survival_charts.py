"""The charts of survival reports, as SVG."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from wsi_cli.reports.charts import to_svg
from wsi_cli.reports.formatting import p_value
from wsi_cohort import Analysis, kaplan_meier
from wsi_cohort.stats.analysis import YEAR
from wsi_cohort.stats.cox import Term

_GROUP_COLOURS = {"low": "#0072b2", "high": "#d55e00"}
_ENDPOINTS: dict[str | None, str] = {
    "OS": "Overall survival",
    "DSS": "Disease-specific survival",
    "PFI": "Progression-free interval",
    "DFI": "Disease-free interval",
    "PFS": "Progression-free survival",
    "DFS": "Disease-free survival",
}


def survival_curves(analysis: Analysis, endpoint: str | None) -> bytes:
    """With 95 % bands, censoring marks, the numbers at risk and the log-rank test."""
    patients, settings = analysis.patients, analysis.settings
    figure = Figure(figsize=(6.2, 4.9), layout="constrained")
    axes, counts = figure.subplots(2, sharex=True, height_ratios=(6, 1))
    end = patients["time"].max() or 1
    year = YEAR.get(settings.unit or "", np.inf)
    step, unit = (year, "years") if end >= 3 * year else (1, settings.unit)
    steps = MaxNLocator(6, steps=[1, 2, 5, 10], integer=True).tick_values(0, end / step)
    ticks = [count * step for count in steps if 0 <= count * step <= end]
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
            markersize=7,
            markeredgewidth=0.9,
        )
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xticks(ticks, [f"{tick / step:g}" for tick in ticks])
    axes.set(xlim=(0, end * 1.02), ylim=(0, 1.03), xlabel=f"Time ({unit})" if unit else "Time")
    axes.set_ylabel(_ENDPOINTS.get(endpoint, "Share free of the event"))
    axes.tick_params(labelbottom=True)
    title = f"{settings.score_name}: log-rank {p_value(analysis.log_rank_p)}"
    axes.legend(
        frameon=False, title=title, alignment="left", ncols=2, loc=(0, 1.01), borderpad=0.1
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
            told = f"{ratio.text(2)}, {p_value(ratio.p)}"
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


def calibration_plot(groups: pd.DataFrame, unit: str | None, title: str) -> bytes:
    """Each time's groups; or everyone, where the cohort is too small for groups."""
    figure = Figure(figsize=(6.8, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8, linestyle="--")
    for time, own in groups.groupby("time"):
        own = own[own["group"] > 0] if own["group"].any() else own
        errors = np.abs(own[["lower", "upper"]].to_numpy().T - own["observed"].to_numpy())
        label = f"at {time:g} {unit or ''}"
        axes.errorbar(
            own["predicted"],
            own["observed"],
            errors,
            fmt="o-",
            linewidth=1,
            label=label,
            clip_on=False,
        )
    axes.set(
        xlim=(0, 1),
        ylim=(0, 1),
        aspect="equal",
        xlabel="Predicted survival",
        ylabel="Observed survival",
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, title=title, alignment="left", loc="outside right upper")
    return to_svg(figure)


def awareness_against_c_index(
    folds: Sequence[Mapping[str, Any]], controls: Mapping[str, float], y_label: str
) -> bytes:
    """The CARMIL paper's figure 2. Models with β = 0 are hollow, in their model's colour."""
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.subplots()
    colours: dict[str, str] = {}
    for label, own in pd.DataFrame(folds).dropna().groupby("model", sort=False):
        model, is_control, _ = label.partition(", β = 0")
        colour = colours.setdefault(model, f"C{len(colours)}")
        points = own[["deltacon", "c_index"]]
        face = "none" if is_control else colour
        axes.scatter(
            own["deltacon"],
            own["c_index"],
            22,
            edgecolors=colour,
            facecolors=face,
            label=None if is_control else label,
        )
        if not is_control:
            mean, sd = points.mean().to_numpy(), points.std().fillna(0).to_numpy()
            axes.add_patch(
                Rectangle(
                    tuple(mean - sd), 2 * sd[0], 2 * sd[1], color=colour, alpha=0.15, linewidth=0
                )
            )
    axes.scatter([], [], 22, edgecolors="grey", facecolors="none", label="The same with β = 0")
    for (label, value), style in zip(controls.items(), (":", "--"), strict=True):
        axes.axvline(value, color="#1d2330", linewidth=1, linestyle=style, label=label)
    axes.set(xlabel="Context-awareness (DeltaCon)", ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside right upper")
    return to_svg(figure)
