"""HDF5 attributes. Their text is kept in a heap, on which HDF5 loops for ever if it is damaged."""

import io
import struct
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_HEAP = b"GCOL"
_ENTRY = struct.Struct("<H6xQ")


def read_attributes(path: Path, name: str = "/") -> dict[str, Any]:
    """Those of one member of a file that `open_hdf5` has accepted, as Python's own types."""
    with _HeapChecker(path) as source, h5py.File(source) as file:
        return {key: np.asarray(value).tolist() for key, value in file[name].attrs.items()}


class _HeapChecker(io.FileIO):
    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        header = self.read(_ENTRY.size)
        if header.startswith(_HEAP):
            at, size = _ENTRY.size, _ENTRY.unpack(header)[1]
            while at + _ENTRY.size <= size:
                self.seek(start + at)
                index, length = _ENTRY.unpack(self.read(_ENTRY.size))
                # Entry 0 is the free space, whose length includes its header.
                step = _ENTRY.size + length + -length % 8 if index else length
                if not 0 < step <= size - at:
                    raise ValueError("the text of its attributes is damaged")
                at += step
        self.seek(start)
        return super().readinto(buffer)
