"""The same tiles, written as each tool writes them."""

import pickle
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest

from wsi_core import InputError, name_bags, read_bag

TILES = np.random.default_rng(0).permutation(np.argwhere(np.ones((60, 5))))[:200]
FEATURES = np.random.default_rng(1).normal(size=(200, 4)).astype(np.float16).astype(np.float32)


def clam(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["coords"], file["features"] = np.int32(TILES * 512 + 77), FEATURES
    return folder / "a.h5"


def trident(folder, overlap=0, tiles=TILES, features=FEATURES):
    with h5py.File(folder / "a.h5", "w") as file:
        file["coords"], file["features"] = tiles * (512 - 2 * overlap), features
        file["coords"].attrs.update(patch_size=256, patch_size_level0=512, overlap=overlap)
        file["features"].attrs["encoder"] = "uni_v1"
    return folder / "a.h5"


def trident_with_overlap(folder):
    return trident(folder, overlap=64)


def stamp(folder, step=256.13, **stated):
    with h5py.File(folder / "a.h5", "w") as file:
        file["coords"], file["feats"] = np.float32(TILES * step), np.float16(FEATURES)
        file.attrs.update(
            stated or {"unit": "um", "tile_size_um": 256, "tile_size_px": 224, "extractor": "uni"}
        )
    return folder / "a.h5"


def oldest_stamp(folder):
    return stamp(folder, 224, extractor="ctranspath")


def owkin(folder):
    np.save(
        folder / "features.npy",
        np.column_stack([np.full(200, 16), TILES, FEATURES]).astype(np.float32),
    )
    return folder / "features.npy"


def lazyslide(folder, zarr_format=3, models=("uni",)):
    zarr, pyarrow = pytest.importorskip("zarr"), pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    spec = {"width": 224, "stride_width": 224, "mpp": 1.0, "base_downsample": 2.004008}
    root = zarr.open_group(
        folder / "a.zarr",
        mode="w",
        zarr_format=zarr_format,
        attributes={"tile_spec": {"tiles": spec}},
    )
    for model in models:
        table = root.create_group(f"tables/{model}_tiles", attributes={"region": "tiles"})
        table["X"], table["obs/tile_id"] = FEATURES, np.arange(200)[::-1]
    squares = (TILES[::-1, None] + [(1, 0), (1, 1), (0, 1), (0, 0), (1, 0)]) * 448.0
    geometry = [
        struct.pack("<BIII", 1, 3, 1, 5) + square.astype("<f8").tobytes() for square in squares
    ]
    (folder / "a.zarr/shapes/tiles").mkdir(parents=True)
    parquet.write_table(
        pyarrow.table({"tile_id": range(200), "geometry": geometry}),
        folder / "a.zarr/shapes/tiles/shapes.parquet",
    )
    return folder / "a.zarr"


def lazyslide_zarr_2(folder):
    return lazyslide(folder, 2)


@pytest.mark.parametrize(
    "write",
    [clam, trident, trident_with_overlap, stamp, oldest_stamp, owkin, lazyslide, lazyslide_zarr_2],
)
def test_the_same_tiles_have_the_same_positions_from_every_tool(tmp_path, write):
    bag = read_bag(write(tmp_path))
    np.testing.assert_array_equal(bag.grid.positions - bag.grid.positions.min(axis=0), TILES)
    np.testing.assert_array_equal(bag.features, FEATURES)


def test_what_each_tool_states_is_kept_and_nothing_is_guessed(tmp_path):
    bags = [read_bag(write(tmp_path)) for write in (trident, stamp, owkin)]
    assert [bag.grid.mpp for bag in bags] == [None, 256 / 224, None]
    assert [bag.encoder and bag.encoder.name for bag in bags] == ["uni_v1", "uni", None]


def test_one_of_several_lazyslide_tables_must_be_named(tmp_path):
    store = lazyslide(tmp_path, models=("uni", "virchow"))
    with pytest.raises(InputError, match="uni_tiles, virchow_tiles"):
        read_bag(store)
    assert read_bag(store / "tables/virchow_tiles").encoder.name == "virchow"


def test_tridents_empty_slide(tmp_path):
    with pytest.raises(InputError, match="no tiles"):
        read_bag(trident(tmp_path, tiles=TILES[:0], features=np.empty(0)), need_features=True)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


def test_files_without_coordinates_are_refused_and_never_unpickled(tmp_path):
    (tmp_path / "a.pt").write_bytes(pickle.dumps(Trap()))
    np.save(tmp_path / "bare.npy", FEATURES)
    np.save(tmp_path / "objects.npy", np.array([Trap()]))
    with h5py.File(tmp_path / "bare.h5", "w") as file:
        file["features"] = FEATURES
    for name in ("a.pt", "bare.npy", "bare.h5"):
        with pytest.raises(InputError, match="coordinates"):
            read_bag(tmp_path / name)
    with pytest.raises(InputError, match="cannot be read"):
        read_bag(tmp_path / "objects.npy")


def test_each_tools_folder_gives_one_bag_a_slide():
    files = [
        *("clam/h5_files/a.h5", "clam/patches/a.h5", "clam/pt_files/a.pt"),
        *(
            "20x/features_uni/b.1.h5",
            "20x/patches/b.1_patches.h5",
            "20x/slide_features_titan/b.1.h5",
        ),
        *(
            "COAD/c.x.svs/features.npy",
            "COAD/c.x.svs/coords.npy",
            "d.zarr",
            "e.zarr/tables/uni_tiles",
        ),
    ]
    assert list(name_bags(list(map(Path, files))).values()) == ["a", "b.1", "c.x", "d", "e"]


def test_a_bag_opens_while_another_process_holds_a_lock_on_it(tmp_path):
    fcntl, path = pytest.importorskip("fcntl"), clam(tmp_path)
    with path.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert len(read_bag(path)) == 200
