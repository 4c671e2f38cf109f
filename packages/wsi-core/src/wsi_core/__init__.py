"""The types and files that the toolkit's packages share."""

from wsi_core.atomic import atomic_path, atomic_write
from wsi_core.bag import EncoderIdentity, TileBag
from wsi_core.errors import InputError
from wsi_core.formats.layouts import bag_id, name_bags
from wsi_core.formats.native import write_bag
from wsi_core.formats.registry import BAG_SUFFIXES, read_bag
from wsi_core.formats.rows import read_rows
from wsi_core.grid import TileGrid, reading_order
from wsi_core.progress import Progress, no_progress, still_alive, worker_progress

__all__ = [
    "BAG_SUFFIXES",
    "EncoderIdentity",
    "InputError",
    "Progress",
    "TileBag",
    "TileGrid",
    "atomic_path",
    "atomic_write",
    "bag_id",
    "name_bags",
    "no_progress",
    "read_bag",
    "read_rows",
    "reading_order",
    "still_alive",
    "worker_progress",
    "write_bag",
]
