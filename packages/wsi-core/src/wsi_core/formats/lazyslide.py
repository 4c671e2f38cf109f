"""LazySlide's `<slide>.zarr`, or one table in it (`<slide>.zarr/tables/<model>_tiles`)."""

from pathlib import Path
from typing import Any

import numpy as np

from wsi_core.bag import EncoderIdentity, TileBag
from wsi_core.errors import InputError, check_limit
from wsi_core.formats.arrays import check_array, check_written
from wsi_core.formats.lattice import corners, to_positions
from wsi_core.grid import MAX_TILES, TileGrid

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

    features, tiles = table["X"], table["obs/tile_id"]
    check_array(path, features)
    check_array(path, tiles)
    if features.size and not features.shards:
        check_written(features, features.nchunks_initialized)
    with parquet.ParquetFile(store / "shapes" / tile_set / "shapes.parquet") as file:
        check_limit(path, file.metadata.num_rows, MAX_TILES, "tiles", "Use larger tiles.")
        shapes = file.read(["tile_id", "geometry"]).to_pydict()
    boxes = dict(zip(shapes["tile_id"], shapes["geometry"], strict=True))
    ids = tiles[:].tolist()
    if len(boxes.keys() & ids) != len(ids):
        raise ValueError("its table's tiles are repeated, or are not among its shapes")
    rings = [np.frombuffer(boxes[tile], "<f8", offset=_WKB_HEADER_BYTES) for tile in ids]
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
    return TileBag(np.asarray(features[:], np.float32), grid, encoder)
