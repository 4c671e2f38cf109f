"""Making one slide's bag: the work that `tile`, `embed` and the workflows on slides share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from wsi_cli.reports.overlays import TISSUE_COLOUR, draw_tiles, draw_tissue, preview, save_picture
from wsi_cli.workflows.options import Run
from wsi_cli.workflows.results import preview_path
from wsi_cli.workflows.slide_sources import slide_item, slide_result, slide_with_tissue
from wsi_cohort import Result, RunFolder, SlideEntry, fingerprint, run_items
from wsi_core import Progress, TileBag, no_progress, write_bag
from wsi_tiling import Outline, Slide, Tissue, plan_tiles, write_annotations


@dataclass(frozen=True, kw_only=True)
class BagJob:
    """Writes into the subfolder `into`."""

    mpp: float
    size: int
    encoder: str | None = None
    max_tiles: int | None = None
    seed: int = 0
    min_tissue: float = 0.25
    into: str = "."
    draws: bool = True
    """Whether to save a picture of each slide's tiles, for the report."""
    device: str = "auto"
    workers: int | None = None
    progress: Progress = no_progress

    def run(
        self,
        folder: RunFolder,
        entries: Sequence[SlideEntry],
        run: Run,
        stage: str = "slides",
        is_divided: bool = True,
    ) -> list[Result]:
        identity = None
        if self.encoder:
            from wsi_tiling.encoders import load_encoder

            identity = load_encoder(self.encoder, run.own_device).identity
        job = replace(self, device=run.device, workers=run.workers, progress=run.item_progress)
        items = [slide_item(entry, identity, self.mpp, self.size) for entry in entries]
        return run_items(
            folder,
            stage,
            items,
            job,
            version=fingerprint(identity),
            executor=run.executor,
            is_divided=is_divided,
            progress=run.progress,
        )

    def bag_path(self, root: Path, slide: str) -> Path:
        return root / self.into / f"{slide}.h5"

    def tissue_path(self, root: Path, slide: str) -> Path:
        return root / self.into / f"{slide}.tissue.geojson"

    def __call__(self, entry: SlideEntry, staging: Path) -> Result:
        read_mpp, timing = self.mpp, {}
        with slide_with_tissue(entry, self.workers) as (slide, tissue):
            grid = plan_tiles(slide, tissue, self.mpp, self.size, min_tissue=self.min_tissue)
            grid = grid.take(
                grid.draw(self.max_tiles or len(grid), np.random.default_rng(self.seed))
            )
            bag = TileBag(
                np.empty((len(grid), 0), np.float32), grid, slide_path=str(slide.path.resolve())
            )
            if self.encoder and len(grid):
                from wsi_tiling.encoders import Pace, embed_tiles, load_encoder

                encoder, pace = load_encoder(self.encoder, self.device), Pace()
                bag = embed_tiles(
                    slide, grid, encoder, workers=self.workers, progress=self.progress, pace=pace
                )
                read_mpp, timing = encoder.input_mpp or self.mpp, asdict(pace)
                timing["on_gpu"] = encoder.device.type == "cuda"
            if len(bag):
                bag = replace(bag, patient=entry.patient, site=entry.site)
                write_bag(self.bag_path(staging, entry.slide), bag)
            write_tissue(self.tissue_path(staging, entry.slide), slide, tissue)
            if self.draws:
                image = draw_tiles(preview(slide, tissue), slide.bounds_px, bag.grid)
                save_picture(
                    preview_path(staging, entry.slide), draw_tissue(image, slide.bounds_px, tissue)
                )
            source = "mask" if entry.mask else "detected"
            result = slide_result(
                slide, tissue, len(bag), read_mpp, len(grid) - len(bag), tissue_source=source
            )
        return result.model_copy(update={"timing": timing})


def write_tissue(path: Path, slide: Slide, tissue: Tissue) -> None:
    outline = Outline("Tissue", tissue.geometry)
    write_annotations(path, [outline], slide, colours={"Tissue": TISSUE_COLOUR})
