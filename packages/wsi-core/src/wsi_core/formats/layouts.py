"""Which files in another tool's folders are bags, and which slide each one is of."""

import re
from collections.abc import Sequence
from pathlib import Path

_SLIDE_EXTENSION = re.compile(r"\.(svs|ndpi|tiff?|mrxs|scn|bif|czi)$", re.IGNORECASE)


def bag_id(path: Path) -> str:
    if path.name == "features.npy":
        return _SLIDE_EXTENSION.sub("", path.absolute().parent.name)
    return (path.parents[1] if is_zarr_table(path) else path).stem


def is_zarr_table(path: Path) -> bool:
    return path.parent.name == "tables" and path.parents[1].suffix.lower() == ".zarr"


def name_bags(files: Sequence[Path]) -> dict[Path, str]:
    """The id of each of `files`, less those that only accompany a slide's features."""

    def accompanies(file: Path) -> bool:
        # CLAM's and TRIDENT's corners alone, CLAM's features alone, TRIDENT's slide vectors.
        folder = file.parent.name
        is_part = folder in ("patches", "pt_files") or folder.startswith("slide_features_")
        return (
            is_part
            or file.suffix == ".pt"
            or (file.suffix == ".npy" and file.name != "features.npy")
        )

    # If there is nothing else they stay, so that the user is told why they will not do.
    bags = [file for file in files if not accompanies(file)] or files
    return {file: bag_id(file) for file in bags}
