"""What every bag must satisfy, whichever tool wrote it."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, ValidationError

from wsi_core.bag import TileBag
from wsi_core.errors import describe_invalid
from wsi_core.formats.lattice import corners


class _Stated(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    span_px: PositiveInt | None
    size_px: PositiveInt | None
    mpp: PositiveFloat | None
    slide_mpp: PositiveFloat | None
    slide_size_px: tuple[PositiveInt, PositiveInt] | None
    sampled_from: PositiveInt | None
    patient: str | None
    site: str | None
    slide_path: str | None
    name: str = ""
    weights_sha256: str | None = None
    preprocessing: str | None = None


def check_bag(bag: TileBag) -> None:
    """Raises ValueError."""
    corners(bag.grid.positions)
    if bag.grid.coords is not None and len(bag.grid.coords) != len(bag):
        raise ValueError(f"{len(bag.grid.coords)} coordinates for {len(bag)} tiles")
    try:
        _Stated.model_validate(vars(bag) | vars(bag.grid) | vars(bag.encoder or bag))
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from error
    check_features(bag.features)


def check_features(features: NDArray[np.float32]) -> None:
    if not np.isfinite(features).all():
        raise ValueError("some features are NaN or infinite")
