"""Opens an HDF5 feature file so that nothing outside it, and nothing enormous, is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np
from numpy.typing import NDArray

from wsi_core.errors import InputError
from wsi_core.formats.arrays import check_array, check_written

Number = TypeVar("Number", np.float32, np.float64)


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    # Files never change once written, and many shared disks cannot lock.
    with h5py.File(path, locking=False) as file:
        for name in file:
            # A soft link may lead on to an external one.
            is_link = not isinstance(file.get(name, getlink=True), h5py.HardLink)
            if is_link or _is_stored_elsewhere(file[name]):
                cause = f"its `{name}` is a link, or is kept in another file"
                raise InputError(path, cause, "Save the arrays themselves in the file.")
        yield file


def _is_stored_elsewhere(item: h5py.HLObject) -> bool:
    return isinstance(item, h5py.Dataset) and bool(item.external or item.is_virtual)


def read_array(file: h5py.File, name: str, dtype: type[Number]) -> NDArray[Number]:
    array = file[name]
    check_array(Path(file.filename), array)
    if array.size:
        chunks = array.id.get_num_chunks() if array.chunks else bool(array.id.get_storage_size())
        check_written(array, chunks)
    return np.asarray(array, dtype)
