"""Patients with their feature files, which are read when they are needed."""

from dataclasses import dataclass
from pathlib import Path

from wsi_core import TileBag, read_bag

_CACHE_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Patient:
    name: str
    bags: tuple[Path, ...]
    time: float
    event: bool


class BagCache:
    """Keeps the first bags that fit. Epochs go through every bag, so evicting would not help."""

    def __init__(self, limit_bytes: int = _CACHE_BYTES) -> None:
        self._bags: dict[Path, TileBag] = {}
        self._room = limit_bytes

    def __call__(self, patient: Patient) -> list[TileBag]:
        return [self._read(path) for path in patient.bags]

    def _read(self, path: Path) -> TileBag:
        if path in self._bags:
            return self._bags[path]
        bag = read_bag(path, need_features=True)
        if bag.features.nbytes <= self._room:
            self._bags[path] = bag
            self._room -= bag.features.nbytes
        return bag
