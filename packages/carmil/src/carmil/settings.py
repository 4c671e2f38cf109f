"""The settings of a survival model and of its training. The defaults are the paper's."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt


class SurvivalSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    mil: str = "abmil"
    car: bool = True
    beta: float = Field(0.5, ge=0, lt=1)
    """The CAR loss's share of the whole loss."""
    k: PositiveInt = 8
    encoder_layers: PositiveInt = 1
    decoder_layers: PositiveInt = 1
    width: PositiveInt | None = None
    """Of the spatial encoder; None keeps the features' own."""
    rectify_input: bool = True

    tiles: PositiveInt = 1000
    """Drawn from each slide."""
    folds: int = Field(5, ge=2)
    folds_by: Literal["auto", "site", "patient"] = "auto"
    """`auto` keeps each site in one fold, if every fold still gets enough events."""
    epochs: PositiveInt = 20
    batch_size: int = Field(16, ge=2)
    """The least number of patients that a Cox loss is taken over."""
    learning_rate: PositiveFloat = 1e-3
    seed: NonNegativeInt = 0
