"""`tile` and `embed`: from slides to bags."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import openslide

from wsi_cli.reports.overlays import TILES_COLOUR, TISSUE_LEGEND
from wsi_cli.reports.page import Section
from wsi_cli.workflows import results
from wsi_cli.workflows.bag_job import BagJob
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.slide_sources import QUALITY_COLUMNS, find_sources
from wsi_cli.workflows.summary import Summary
from wsi_cohort import Result, RunFolder, SlideEntry, Sources
from wsi_core import InputError

_log = logging.getLogger(__name__)


def tile(
    slides: Sources,
    out: str | Path,
    *,
    mpp: float = 0.5,
    size: int = 224,
    masks: str | Path | None = None,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """Write each slide's tissue outline, and the corners of its tiles.

    A slide that has a file in the folder `masks` takes that as its tissue.
    """
    return _make_bags(
        find_sources(slides, slide_mpp, out, masks, run), out, BagJob(mpp=mpp, size=size), run
    )


def embed(
    slides: Sources,
    out: str | Path,
    *,
    encoder: str = "phikon",
    mpp: float = 0.5,
    size: int = 224,
    max_tiles: int | None = None,
    masks: str | Path | None = None,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """As `tile`, with each tile's features. `max_tiles` embeds a seeded sample of each slide."""
    from wsi_tiling.encoders import load_encoder  # `tile` should not wait for torch.

    entries = find_sources(slides, slide_mpp, out, masks, run)
    loaded = load_encoder(encoder, run.own_device)
    _log.info("Embedding with %s. Licence: %s", loaded.name, loaded.licence)
    job = BagJob(mpp=mpp, size=size, encoder=loaded.name, max_tiles=max_tiles, seed=run.seed or 0)
    return _make_bags(entries, out, job, run)


def _make_bags(entries: Sequence[SlideEntry], out: str | Path, job: BagJob, run: Run) -> Summary:
    if not 0 < job.mpp < math.inf:
        raise InputError(f"--mpp {job.mpp}", "not a scale", "Give µm per pixel, as 0.5.")
    settings = {
        "encoder": job.encoder,
        "mpp": job.mpp,
        "size": job.size,
        "max_tiles": job.max_tiles,
    }
    seed = {"seed": job.seed} if job.max_tiles else {}
    with RunFolder(
        out, "tile or embed", settings | seed, overwrite=run.overwrite, shard=run.shard
    ) as folder:
        _log.info("Reading with OpenSlide %s", openslide.__library_version__)
        done = job.run(folder, entries, run)
        rows = results.slide_rows(entries, done, (*QUALITY_COLUMNS, "tissue_source"))
        tiles = sum(row["tiles"] or 0 for row in rows)
        facts = {"Slides done": results.slides_done(rows), "Tiles": tiles}
        facts["Tile size"] = f"{job.size} px at {job.mpp:g} µm/px"
        pictures = results.slide_pictures(folder.path, rows, "tiles", "tile")
        summary = results.finish(
            folder,
            "Tile features" if job.encoder else "Tissue and tiles",
            values={"tiles": tiles, **settings},
            facts=facts | ({"Encoder": job.encoder} if job.encoder else {}),
            slides=rows,
            sections=[
                Section(
                    "Tissue",
                    "Doubtful slides come first.",
                    pictures=pictures,
                    legend={**TISSUE_LEGEND, "tiles": TILES_COLOUR},
                ),
                Section("Slides", rows=rows),
            ],
            notice=results.synthetic_notice(row["slide"] for row in rows),
        )
    return _with_pace(summary, done)


def _with_pace(summary: Summary, done: Sequence[Result]) -> Summary:
    tiles, seconds, waiting = (
        sum(result.timing.get(key, 0) for result in done)
        for key in ("tiles", "seconds", "waiting_seconds")
    )
    if not tiles:
        return summary
    device = "cuda" if any(result.timing.get("on_gpu") for result in done) else "cpu"
    pace = {
        "device": device,
        "tiles_per_second": tiles / seconds,
        "waiting_share": waiting / seconds,
    }
    told = f"{tiles / seconds:,.1f} tiles/s for each worker, on {device}, "
    told += f"{waiting / seconds:.0%} of the time waiting for pixels"
    return replace(summary, values=summary.values | pace, facts={**summary.facts, "Speed": told})
