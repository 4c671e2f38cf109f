"""The settings of a survival model and of its training."""

from itertools import product
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Sampling = Literal["blocks", "random"]
_STRICT = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
_PAPER_GRID = {"learning_rate": (0.001, 0.003, 0.01), "epochs": (20, 30)}


class Grid(BaseModel):
    """The values that inner folds choose among. What is left empty keeps its one setting."""

    model_config = _STRICT

    learning_rate: tuple[PositiveFloat, ...] = ()
    epochs: tuple[PositiveInt, ...] = ()
    k: tuple[PositiveInt, ...] = ()
    encoder_layers: tuple[PositiveInt, ...] = ()
    decoder_layers: tuple[PositiveInt, ...] = ()
    width: tuple[PositiveInt, ...] = ()


class SurvivalSettings(BaseModel):
    model_config = _STRICT

    mil: str = "abmil"
    car: bool = True
    beta: float = Field(default=0.5, ge=0, lt=1)
    """The CAR loss's share of the whole loss."""
    k: PositiveInt = 8
    encoder_layers: PositiveInt = 1
    decoder_layers: PositiveInt = 1
    width: PositiveInt | None = None
    """Of the spatial encoder; None keeps the features' own."""
    rectify_input: bool = True
    car_columns: PositiveInt | None = None
    """Estimate the CAR loss from this many columns; None is exact."""

    protocol: Literal["quick", "paper"] = "quick"
    """`paper` has its own defaults for `sampling`, `folds_by` and `grid`."""
    tiles: PositiveInt = 1000
    """Drawn from each slide."""
    sampling: Sampling = "blocks"
    folds: int = Field(default=5, ge=2)
    folds_by: Literal["auto", "site", "patient"] = "auto"
    """`auto` keeps each site in one fold, if every fold still gets enough events."""
    epochs: PositiveInt = 20
    batch_size: int = Field(default=16, ge=2)
    """The least number of patients that a Cox loss is taken over."""
    learning_rate: PositiveFloat = 1e-3
    grid: Grid = Grid()
    repeats: PositiveInt = 3
    """Networks for each inner fold and point of the grid, under the paper's protocol."""
    seed: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _paper_defaults(cls, given: Any) -> Any:
        """A rate or an epoch count that is given alone takes the place of the paper's list."""
        if not isinstance(given, dict) or given.get("protocol") != "paper":
            return given
        grid = given.get("grid", {})
        if isinstance(grid, dict):
            grid = {name: both for name, both in _PAPER_GRID.items() if name not in given} | grid
        return {"sampling": "random", "folds_by": "patient"} | given | {"grid": grid}

    @model_validator(mode="after")
    def _grid_needs_inner_folds(self) -> Self:
        if self.protocol == "quick" and self.grid != Grid():
            raise ValueError('a grid is searched only with protocol = "paper"')
        return self

    def candidates(self) -> list[dict[str, Any]]:
        """Each point of the grid, as the settings that it changes."""
        lists = {
            name: dict.fromkeys(values)
            for name, values in self.grid
            if values and (self.car or name in _PAPER_GRID)
        }
        return [dict(zip(lists, point, strict=True)) for point in product(*lists.values())]
