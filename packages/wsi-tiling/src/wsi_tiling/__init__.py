"""From a whole-slide image to tissue, tiles and outlines. Features are in `wsi_tiling.encoders`."""

from wsi_tiling.outlines.geojson import write_annotations
from wsi_tiling.outlines.outline import Frame, Outline
from wsi_tiling.outlines.registry import ANNOTATION_SUFFIXES, read_annotations
from wsi_tiling.readers.registry import SLIDE_SUFFIXES, name_slides
from wsi_tiling.reading import read_tiles
from wsi_tiling.slide import Slide, open_slide
from wsi_tiling.tiles import plan_tiles, tile_box
from wsi_tiling.tissue import Tissue, find_tissue

__all__ = [
    "ANNOTATION_SUFFIXES",
    "SLIDE_SUFFIXES",
    "Frame",
    "Outline",
    "Slide",
    "Tissue",
    "find_tissue",
    "name_slides",
    "open_slide",
    "plan_tiles",
    "read_annotations",
    "read_tiles",
    "tile_box",
    "write_annotations",
]
