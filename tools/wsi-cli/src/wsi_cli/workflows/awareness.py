"""`context-awareness`: DeltaCon between each slide's layout and its features."""

import statistics
from functools import partial
from pathlib import Path

import numpy as np

import graph_metrics
from wsi_cli.reports.heatmaps import write_heatmap
from wsi_cli.reports.page import Section
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_sources import find_bags, survey_bags
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.summary import Summary
from wsi_cohort import (
    Item,
    Result,
    RunFolder,
    SlideEntry,
    Sources,
    fingerprint,
    run_items,
)
from wsi_cohort.run_folder import HEATMAPS
from wsi_core import InputError, read_bag


def context_awareness(
    features: Sources, out: str | Path, *, tiles: int = 1000, k: int = 8, run: Run = DEFAULT_RUN
) -> Summary:
    """Score every slide on the same number of tiles: `tiles`, or the smallest slide's count.

    A slide with under a quarter of the usual count is left out, so that it does not set the rest.
    """
    entries = find_bags(features, out)
    survey = survey_bags(entries, lambda _, bag: len(bag), run.progress)
    counts = [min(tiles, count) for count in survey.described.values()]
    floor = max(k + 2, statistics.median(counts) / 4)
    drawn = min((count for count in counts if count >= floor), default=0)
    if not drawn:
        cause = f"no slide gives the {k + 2} tiles that {k} neighbours need"
        raise InputError(entries[0].path, cause, "Use more or smaller tiles, or a lower --k.")

    seed = run.seed or 0
    settings = {"tiles": tiles, "k": k, "seed": seed}
    with RunFolder(out, "context-awareness", settings, overwrite=run.overwrite) as folder:
        items = [Item(entry.slide, fingerprint(entry.path, drawn), entry) for entry in entries]
        work = partial(_score, drawn, k, seed)
        scored = run_items(
            folder, "slides", items, work, executor=run.executor, progress=run.progress
        )
        rows = results.slide_rows(survey.entries, scored, ["tiles_scored", "context_awareness"])
        done = [row for row in rows if row["status"] == "ok"]
        scores = [row["context_awareness"] for row in done]
        mean = statistics.fmean(scores) if scores else None
        sd = statistics.stdev(scores) if len(scores) > 1 else None
        pictures = results.existing_pictures(
            (
                folder.path / HEATMAPS / f"{row['slide']}.png",
                f"{row['slide']}: {row['context_awareness']:.3f}",
            )
            for row in done
        )
        explanation = (
            f"DeltaCon compares each tile's {k} nearest neighbours on the slide with its {k} "
            "nearest in feature space: 1 means that they are the same. Scores fall as tiles are "
            f"added, so they compare only at equal counts. Each slide gave {drawn:,} tiles."
        )
        maps = "Dark tiles have features like their neighbours'. Each map has its own scale."
        return results.finish(
            folder,
            "Context-awareness of tile features",
            values={"mean": mean, "sd": sd, "tiles": drawn, "k": k},
            facts={
                "Mean context-awareness": mean,
                "Tiles drawn from each slide": drawn,
                "Slides done": results.slides_done(rows),
            },
            slides=rows,
            sections=[
                Section("Scores", explanation, rows),
                Section("Where features change", maps, pictures=pictures),
            ],
            notice=results.synthetic_notice(entry.slide for entry in entries),
        )


def _score(drawn: int, k: int, seed: int, entry: SlideEntry, staging: Path) -> Result:
    bag = read_bag(entry.path, need_features=True)
    if len(bag) < drawn:
        cause = f"its {len(bag)} tiles are too few to compare with the others' {drawn}"
        raise InputError(entry.path, cause, "Lower --tiles to include it.")
    sample = bag.take(bag.grid.draw(drawn, np.random.default_rng(seed)))
    score = graph_metrics.context_awareness(sample.features, sample.grid.positions, k)
    distances = graph_metrics.neighbour_distances(bag.features, bag.grid.positions, k)
    label = "Feature distance to neighbouring tiles"
    write_heatmap(staging / HEATMAPS / f"{entry.slide}.png", bag, distances, label)
    measured = {"mpp": bag.grid.slide_mpp, "tiles": len(bag), "tiles_scored": drawn}
    return Result(values=measured | {"context_awareness": score})
