"""One slide's outlines, from the screen or from a model."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import gcunet
from gcunet import ObjectRules, Screen, Segmenter, class_colours, segment_slide
from wsi_cli.reports.overlays import draw_tissue, preview, save_picture
from wsi_cli.workflows.bag_job import write_tissue
from wsi_cli.workflows.slide_sources import slide_result, slide_with_tissue
from wsi_cli.workflows.tls_record import (
    outlines_path,
    plain_preview_path,
    tissue_path,
    tissue_preview_path,
)
from wsi_cohort import Result, SlideEntry
from wsi_core import Progress
from wsi_tiling import write_annotations


@lru_cache(maxsize=1)
def load_segmenter(model: Path | None, weights: str, gate: bool, device: str) -> Segmenter:
    """`weights` is the model's fingerprint, so that one retrained in place is loaded again."""
    return gcunet.TlsModel.load(model, device, gate=gate) if model else Screen(device)


@dataclass(frozen=True)
class SegmentJob:
    model: Path | None
    weights: str
    gate: bool
    rules: ObjectRules
    device: str
    workers: int | None
    progress: Progress

    def __call__(self, entry: SlideEntry, staging: Path) -> Result:
        name = entry.slide
        segmenter = load_segmenter(self.model, self.weights, self.gate, self.device)
        with slide_with_tissue(entry, self.workers) as (slide, tissue):
            found = segment_slide(
                slide,
                tissue,
                segmenter,
                rules=self.rules,
                workers=self.workers,
                progress=self.progress,
            )
            tissue, colours = found.analysed, class_colours(segmenter.classes)
            if found.tiles:
                path = outlines_path(staging, name)
                write_annotations(path, found.outlines, slide, colours=colours, sealed=True)
                write_tissue(tissue_path(staging, name), slide, tissue)
            save_picture(plain_preview_path(staging, name), image := preview(slide, tissue))
            save_picture(
                tissue_preview_path(staging, name), draw_tissue(image, slide.bounds_px, tissue)
            )
            return slide_result(
                slide,
                tissue,
                found.tiles,
                segmenter.mpp,
                found.damaged_tiles,
                kept_tiles=found.kept_tiles,
                embedded_tiles=found.embedded_tiles,
                size_px=slide.size_px,
                bounds_px=slide.bounds_px,
            )
