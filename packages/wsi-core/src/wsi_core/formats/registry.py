"""Reads a feature file with the first reader that recognises it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from wsi_core.bag import TileBag
from wsi_core.errors import InputError, refusing
from wsi_core.formats import clam, lazyslide, native, owkin, stamp, trident
from wsi_core.formats.layouts import is_zarr_table
from wsi_core.formats.validation import check_bag

# A reader returns None for a file of another layout.
READERS: dict[str, tuple[Callable[[Path], TileBag | None], ...]] = {
    ".h5": (native.read, trident.read, stamp.read, clam.read),
    ".zarr": (lazyslide.read,),
    ".npy": (owkin.read,),
    # Never opened: such a file is a pickle, and the tools that write one leave out the corners.
    ".pt": (),
}
BAG_SUFFIXES = tuple(READERS)
_REMEDY = "Give features from `wsi-cli embed`, CLAM (h5_files), TRIDENT, STAMP, LazySlide or Owkin."


def reading_features(path: Path) -> AbstractContextManager[None]:
    remedy = "Copy it again, or extract the features again."
    return refusing(path, "this feature file cannot be read", remedy)


def read_bag(path: str | Path, *, need_features: bool = False) -> TileBag:
    """Read our bag or another tool's. Rows keep the file's order."""
    path = Path(path)
    if not path.exists():
        raise InputError(path, "there is no such file", "Check the path.")
    readers = READERS.get(".zarr" if is_zarr_table(path) else path.suffix.lower(), ())
    with reading_features(path):
        attempts = (read(path) for read in readers)
        bag = next((bag for bag in attempts if bag is not None), None)
        if bag is None:
            cause = "it does not hold tile features with the coordinates that a graph needs"
            raise InputError(path, cause, _REMEDY)
        check_bag(bag)
    if need_features and not bag.features.size:
        raise InputError(path, f"it has no {'features' if len(bag) else 'tiles'}", _REMEDY)
    return bag
