"""LazySlide's `<slide>.zarr`, or one table in it (`<slide>.zarr/tables/<model>_tiles`)."""

from pathlib import Path
from typing import Any

import numpy as np

from wsi_core.bag import EncoderIdentity, TileBag
from wsi_core.errors import InputError
from wsi_core.formats.lattice import corners, to_positions
from wsi_core.grid import TileGrid

# A WKB polygon with one ring: byte order, type, ring count and point count, then the points.
_WKB_HEADER_BYTES = 13


def read(path: Path) -> TileBag | None:
    try:
        import zarr
        from pyarrow import parquet
    except ImportError as error:
        remedy = "Install wsi-core with its [lazyslide] extra."
        raise InputError(path, "reading it needs zarr and pyarrow", remedy) from error

    store = path if path.suffix.lower() == ".zarr" else path.parents[1]
    root: Any = zarr.open_group(store, mode="r")
    specs = root.attrs.get("tile_spec", {})
    tables = {
        name: table
        for name, table in (root["tables"].groups() if "tables" in root else ())
        if str(table.attrs.get("region")) in specs
        and "X" in table
        and path in (store, store / "tables" / name)
    }
    if not tables:
        return None
    if len(tables) > 1:
        cause = f"it holds several sets of features ({', '.join(sorted(tables))})"
        raise InputError(path, cause, f"Name one, as in {store / 'tables' / min(tables)}.")
    ((name, table),) = tables.items()
    tile_set = table.attrs["region"]
    spec, slide = specs[tile_set], root.attrs.get("slide_properties", {})

    shapes = parquet.read_table(store / "shapes" / tile_set / "shapes.parquet").to_pydict()
    boxes = dict(zip(shapes["tile_id"], shapes["geometry"], strict=True))
    rings = [
        np.frombuffer(boxes[tile], "<f8", offset=_WKB_HEADER_BYTES)
        for tile in table["obs/tile_id"][:].tolist()
    ]
    coords = corners(np.reshape(rings, (len(rings), 5, 2)).min(axis=1))
    grid = TileGrid(
        positions=to_positions(coords, int(spec["stride_width"] * spec["base_downsample"])),
        coords=coords.astype(np.int64),
        span_px=int(spec["width"] * spec["base_downsample"]),
        size_px=spec["width"],
        mpp=spec["mpp"],
        slide_mpp=slide.get("mpp"),
        slide_size_px=(slide["shape"][1], slide["shape"][0]) if "shape" in slide else None,
    )
    encoder = EncoderIdentity(name.removesuffix(f"_{tile_set}"))
    return TileBag(np.asarray(table["X"][:], np.float32), grid, encoder)
