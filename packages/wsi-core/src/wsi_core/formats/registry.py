"""Reads a feature file with the first reader that recognises it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from wsi_core.bag import TileBag
from wsi_core.errors import InputError
from wsi_core.formats import clam, native

# A reader returns None for a file of another layout.
READERS: dict[str, tuple[Callable[[Path], TileBag | None], ...]] = {
    ".h5": (native.read, clam.read),
}
BAG_SUFFIXES = tuple(READERS)


def read_bag(path: str | Path, *, need_features: bool = False) -> TileBag:
    """Read our bag or another tool's. Rows keep the file's order."""
    path = Path(path)
    if not path.exists():
        raise InputError(path, "there is no such file", "Check the path.")
    remedy = "Make it again with `wsi-cli embed`, or give CLAM's h5_files."
    try:
        attempts = (read(path) for read in READERS.get(path.suffix.lower(), ()))
        bag = next((bag for bag in attempts if bag is not None), None)
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(path, f"this feature file cannot be read ({error})", remedy) from error
    if bag is None or (need_features and not bag.features.size):
        raise InputError(path, "it does not hold both tile features and coordinates", remedy)
    if not np.isfinite(bag.features).all():
        raise InputError(path, "some features are NaN or infinite", remedy)
    return bag
