"""From a whole-slide image to tissue, tiles and outlines. Features are in `wsi_tiling.encoders`."""

from wsi_tiling.outlines.geojson import write_annotations
from wsi_tiling.outlines.outline import Outline
from wsi_tiling.outlines.registry import ANNOTATION_SUFFIXES, read_annotations
from wsi_tiling.readers.registry import SLIDE_SUFFIXES
from wsi_tiling.slide import Slide, open_slide
from wsi_tiling.tiles import plan_tiles, read_tiles, tile_box
from wsi_tiling.tissue import Tissue, find_tissue

__all__ = [
    "ANNOTATION_SUFFIXES",
    "SLIDE_SUFFIXES",
    "Outline",
    "Slide",
    "Tissue",
    "find_tissue",
    "open_slide",
    "plan_tiles",
    "read_annotations",
    "read_tiles",
    "tile_box",
    "write_annotations",
]
