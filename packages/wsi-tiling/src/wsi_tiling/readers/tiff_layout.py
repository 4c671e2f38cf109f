"""Checks a TIFF's header against the file, since decoders make up whatever is missing."""

import math
from pathlib import Path

import numpy as np
import tifffile

from wsi_tiling.readers.limits import check_size, check_tile_size


def check_slide(path: Path) -> None:
    """The levels only: a label or a thumbnail is never read."""
    with tifffile.TiffFile(path) as file:
        for page in (own.aspage() for own in file.pages):
            if page.is_tiled:
                check_page(path, page)


def check_page(path: Path, page: tifffile.TiffPage) -> None:
    check_size(path, page.imagewidth, page.imagelength)
    if page.is_tiled:
        check_tile_size(path, page.tilewidth, page.tilelength)
    needed, offsets, counts = math.prod(page.chunked), page.dataoffsets, page.databytecounts
    if not needed or not needed == len(offsets) == len(counts):
        size = f"{page.imagewidth} × {page.imagelength} px"
        raise ValueError(f"its tiles or strips do not make up the {size} that its header states")
    ends = np.add(offsets, counts, dtype=np.float64)[np.flatnonzero(counts)]
    if ends.max(initial=0) > page.parent.filehandle.size:
        raise ValueError("it is cut short: some of its pixels lie beyond its end")
