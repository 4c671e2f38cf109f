"""`tile` and `embed`: from slides to bags."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from wsi_cli.reports.formatting import plural
from wsi_cli.reports.overlays import TISSUE_COLOUR, draw_outlines, preview, save_picture
from wsi_cli.reports.page import Section
from wsi_cli.workflows import results
from wsi_cli.workflows.options import DEFAULT_RUN, Run
from wsi_cli.workflows.slide_sources import SlideSource, find_sources, slide_result
from wsi_cli.workflows.summary import Summary
from wsi_cohort import Result, RunFolder, Sources, run_items
from wsi_core import InputError, Progress, TileBag, no_progress, write_bag
from wsi_tiling import Outline, Slide, Tissue, plan_tiles, write_annotations

_TILES_COLOUR = (255, 190, 0)


def tile(
    slides: Sources,
    out: str | Path,
    *,
    mpp: float = 0.5,
    size: int = 224,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """Write each slide's tissue outline, and the corners of its tiles."""
    return _make_bags(find_sources(slides, slide_mpp, out), out, BagJob(mpp=mpp, size=size), run)


def embed(
    slides: Sources,
    out: str | Path,
    *,
    encoder: str = "phikon",
    mpp: float = 0.5,
    size: int = 224,
    max_tiles: int | None = None,
    slide_mpp: float | None = None,
    run: Run = DEFAULT_RUN,
) -> Summary:
    """As `tile`, with each tile's features. `max_tiles` embeds a seeded sample of each slide."""
    job = BagJob(mpp=mpp, size=size, encoder=encoder, max_tiles=max_tiles, seed=run.seed or 0)
    return _make_bags(find_sources(slides, slide_mpp, out), out, job, run)


@dataclass(frozen=True, kw_only=True)
class BagJob:
    """Makes one slide's bag, in the subfolder `into`."""

    mpp: float
    size: int
    encoder: str | None = None
    max_tiles: int | None = None
    seed: int = 0
    min_tissue: float = 0.25
    into: str = "."
    device: str = "auto"
    workers: int | None = None
    progress: Progress = no_progress

    def run(self, folder: RunFolder, sources: Sequence[SlideSource], run: Run) -> list[Result]:
        identity = None
        if self.encoder:
            from wsi_tiling.encoders import load_encoder

            identity = load_encoder(self.encoder, run.device).identity
        job = replace(self, device=run.device, workers=run.workers, progress=run.item_progress)
        items = [source.item(identity, self.mpp, self.size) for source in sources]
        return run_items(folder, "slides", items, job, executor=run.executor, progress=run.progress)

    def bag_path(self, root: Path, slide: str) -> Path:
        return root / self.into / f"{slide}.h5"

    def tissue_path(self, root: Path, slide: str) -> Path:
        return root / self.into / f"{slide}.tissue.geojson"

    def __call__(self, source: SlideSource, staging: Path) -> Result:
        entry, read_mpp = source.entry, self.mpp
        with source.with_tissue() as (slide, tissue):
            grid = plan_tiles(slide, tissue, self.mpp, self.size, min_tissue=self.min_tissue)
            grid = grid.take(
                grid.draw(self.max_tiles or len(grid), np.random.default_rng(self.seed))
            )
            bag = TileBag(
                np.empty((len(grid), 0), np.float32), grid, slide_path=str(slide.path.resolve())
            )
            if self.encoder and len(grid):
                from wsi_tiling.encoders import embed_tiles, load_encoder

                encoder = load_encoder(self.encoder, self.device)
                read_mpp = encoder.input_mpp or self.mpp
                bag = embed_tiles(
                    slide, grid, encoder, workers=self.workers, progress=self.progress
                )
            if len(grid):
                bag = replace(bag, patient=entry.patient, site=entry.site)
                write_bag(self.bag_path(staging, entry.slide), bag)
            write_tissue(self.tissue_path(staging, entry.slide), slide, tissue)
            _draw(results.preview_path(staging, entry.slide), slide, tissue, bag)
            return slide_result(slide, tissue, len(grid), read_mpp)


def write_tissue(path: Path, slide: Slide, tissue: Tissue) -> None:
    outline = Outline("Tissue", tissue.geometry)
    write_annotations(path, [outline], slide, colours={"Tissue": TISSUE_COLOUR})


def _draw(path: Path, slide: Slide, tissue: Tissue, bag: TileBag) -> None:
    assert bag.grid.coords is not None and bag.grid.span_px is not None
    boxes = shapely.box(*bag.grid.coords.T, *(bag.grid.coords + bag.grid.span_px).T)
    # A grid finer than this would hide the slide, so only its border is drawn.
    if max(slide.bounds_px[2:]) / bag.grid.span_px > 60:
        boxes = [shapely.coverage_union_all(boxes)]
    tiles = ((box, _TILES_COLOUR) for box in boxes)
    image = draw_outlines(preview(slide, tissue), slide.bounds_px, tiles, width=2)
    save_picture(path, draw_outlines(image, slide.bounds_px, [(tissue.geometry, TISSUE_COLOUR)]))


def _make_bags(sources: Sequence[SlideSource], out: str | Path, job: BagJob, run: Run) -> Summary:
    if not 0 < job.mpp < math.inf:
        raise InputError(f"--mpp {job.mpp}", "not a scale", "Give µm per pixel, as 0.5.")
    if job.encoder:
        from wsi_tiling.encoders import load_encoder

        job = replace(job, encoder=load_encoder(job.encoder, run.device).name)
    settings = {
        "encoder": job.encoder,
        "mpp": job.mpp,
        "size": job.size,
        "max_tiles": job.max_tiles,
    }
    seed = {"seed": job.seed} if job.max_tiles else {}
    command = "embed" if job.encoder else "tile"
    with RunFolder(out, command, settings | seed, overwrite=run.overwrite) as folder:
        rows = results.slide_rows([s.entry for s in sources], job.run(folder, sources, run), ())
        tiles = sum(row["tiles"] or 0 for row in rows)
        pictures = results.existing_pictures(
            (
                results.preview_path(folder.path, row["slide"]),
                f"{row['slide']}: {plural(row['tiles'] or 0, 'tile')}",
            )
            for row in sorted(rows, key=lambda row: not row["message"])
        )
        legend = {"tissue": TISSUE_COLOUR, "tiles": _TILES_COLOUR}
        facts = {"Slides done": results.slides_done(rows), "Tiles": tiles}
        facts["Tile size"] = f"{job.size} px at {job.mpp:g} µm/px"
        return results.finish(
            folder,
            "Tile features" if job.encoder else "Tissue and tiles",
            values={"tiles": tiles, **settings},
            facts=facts | ({"Encoder": job.encoder} if job.encoder else {}),
            slides=rows,
            sections=[
                Section("Tissue", pictures=pictures, legend=legend),
                Section("Slides", rows=results.for_display(rows)),
            ],
            notice=results.synthetic_notice(row["slide"] for row in rows),
        )
