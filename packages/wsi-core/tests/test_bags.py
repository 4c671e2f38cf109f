import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wsi_core import (
    EncoderIdentity,
    InputError,
    TileBag,
    TileGrid,
    atomic_path,
    read_bag,
    read_rows,
    write_bag,
)


def make_bag():
    positions = np.argwhere(np.ones((4, 5))).astype(float)
    grid = TileGrid(
        positions=positions,
        coords=positions.astype(np.int64) * 448,
        span_px=448,
        size_px=224,
        mpp=0.5,
        slide_mpp=0.25,
        slide_size_px=(3000, 4000),
    )
    features = np.random.default_rng(0).normal(size=(20, 6)).astype(np.float32)
    return TileBag(features, grid, EncoderIdentity("e", "abc", "none"), "007", "Zürich", "a.svs")


def write_clam(path, coords, features=None):
    with h5py.File(path, "w") as file:
        file["coords"] = np.int32(coords)
        file["features"] = np.ones((len(coords), 3)) if features is None else features


def test_a_bag_survives_its_file(tmp_path):
    bag = make_bag().take(np.arange(0, 20, 2))
    write_bag(tmp_path / "a.h5", bag)
    read = read_bag(tmp_path / "a.h5")
    np.testing.assert_equal(vars(read.grid), vars(bag.grid))
    np.testing.assert_equal(vars(read) | {"grid": 0}, vars(bag) | {"grid": 0})
    assert read.grid.total_tiles == 20
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["coords"].shape == (10, 2)
        assert file["features"].dtype == np.float32


def test_clam_tile_size_is_found_though_pieces_have_their_own_lattices(tmp_path):
    piece = np.argwhere(np.ones((3, 3))) * 512
    write_clam(tmp_path / "a.h5", np.vstack([piece, piece + np.array([1500, 0])]))
    grid = read_bag(tmp_path / "a.h5").grid
    assert (grid.span_px, grid.mpp) == (512, None)
    np.testing.assert_array_equal(grid.positions[:9], piece / 512)


def test_real_clam_file(data):
    bag = read_bag(data / "features/C3L-01663-21.h5")
    assert (bag.features.shape, bag.grid.span_px, bag.encoder) == ((294, 1024), 256, None)


@pytest.mark.parametrize("fault", ["truncated", "empty", "nan", "rows", "newer", "missing"])
def test_a_bad_file_gets_one_error_that_names_it(tmp_path, fault):
    path = tmp_path / "bad.h5"
    write_bag(path, make_bag())
    if fault in ("truncated", "empty"):
        path.write_bytes(path.read_bytes()[: 900 if fault == "truncated" else 0])
    elif fault in ("nan", "rows"):
        write_clam(
            path, [[0, 0], [0, 9]], np.full((2, 3), np.nan) if fault == "nan" else np.ones((5, 3))
        )
    elif fault == "newer":
        with h5py.File(path, "r+") as file:
            file.attrs["wsi_bag_version"] = 99
    else:
        path.unlink()
    with pytest.raises(InputError, match=r"bad\.h5"):
        read_bag(path)


def test_tiles_without_features_open_but_are_no_features(tmp_path):
    write_bag(tmp_path / "a.h5", replace(make_bag(), features=np.empty((20, 0), np.float32)))
    assert len(read_bag(tmp_path / "a.h5")) == 20
    with pytest.raises(InputError, match="embed"):
        read_bag(tmp_path / "a.h5", need_features=True)


@given(st.permutations(range(20)), st.integers(1, 25))
def test_a_draw_takes_the_same_tiles_whatever_the_row_order(order, count):
    grids = make_bag().grid, make_bag().grid.take(np.array(order))
    first, second = (g.positions[g.draw(count, np.random.default_rng(1))] for g in grids)
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first, axis=0)) == min(count, 20)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "a") as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_errors_cross_process_borders():
    assert str(pickle.loads(pickle.dumps(InputError("a", "b", "C.")))) == "a: b. C."


@pytest.mark.parametrize("dim", [2, 5])
def test_some_rows_are_read_as_the_whole_bag_has_them(tmp_path, dim):
    positions = np.argwhere(np.ones((4, 5))).astype(float)
    features, rows = np.random.default_rng(0).random((20, dim), np.float32), np.array([7, 2, 19, 2])
    write_bag(tmp_path / "a.h5", TileBag(features, TileGrid(positions=positions)))
    np.save(tmp_path / "features.npy", np.c_[np.ones(20), positions, features])
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_rows(path, rows, dim), features[rows])


def test_features_compare_only_if_weights_and_preprocessing_agree():
    encoder = make_bag().encoder
    assert encoder.computes_the_same_as(replace(encoder, name="e@elsewhere"))
    assert not encoder.computes_the_same_as(replace(encoder, preprocessing="resize 256"))
    assert not encoder.computes_the_same_as(replace(encoder, weights_sha256="abd"))
