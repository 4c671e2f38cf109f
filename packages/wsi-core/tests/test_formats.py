"""The same tiles, written as each tool writes them."""

import pickle
import shutil
import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.lib.format import open_memmap

from wsi_core import InputError, TileBag, TileGrid, name_bags, read_bag, read_rows, write_bag

TILES = np.random.default_rng(0).permutation(np.argwhere(np.ones((60, 5))))[:200]
FEATURES = np.random.default_rng(1).normal(size=(200, 4)).astype(np.float16).astype(np.float32)


def ours(folder):
    grid = TileGrid(positions=TILES * 1.0, coords=TILES * 448, span_px=448, size_px=224, mpp=0.5)
    write_bag(folder / "a.h5", TileBag(FEATURES, grid, patient="007"))
    return folder / "a.h5"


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


@pytest.mark.parametrize("write", [clam, trident, stamp, owkin, ours])
def test_a_mutated_bag_is_sound_or_refused_by_name(tmp_path, write):
    path, rng, refused = write(tmp_path), np.random.default_rng(0), 0
    content = np.fromfile(path, np.uint8)
    for _ in range(80):
        mutated = content.copy()
        mutated[rng.integers(200 if write is owkin else 2000, size=3)] = rng.integers(256, size=3)
        mutated.tofile(path)
        try:
            bag = read_bag(path)
        except InputError as error:
            refused += 1
            assert error.source == str(path) and error.remedy
        else:
            assert np.isfinite(bag.grid.positions).all() and np.isfinite(bag.features).all()
    assert refused


@pytest.mark.parametrize("write", [clam, trident, stamp, owkin, ours])
def test_a_cut_empty_or_mislabelled_bag_is_refused(tmp_path, write):
    content = (path := write(tmp_path)).read_bytes()
    for bad in (content[:-1], content[:100], b"", b"slide,x,y\n", b"PK\x03\x04" + bytes(99)):
        path.write_bytes(bad)
        for read in (read_bag, lambda path: read_rows(path, np.array([0]), 4)):
            with pytest.raises(InputError, match=f"{path.name}: .*Copy it again"):
                read(path)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize(
    ("write", "name"),
    [
        (clam, "coords"),
        (trident, "coords"),
        (stamp, "coords"),
        (ours, "coords"),
        (ours, "positions"),
    ],
)
def test_coordinates_must_be_finite(tmp_path, write, name, value):
    with h5py.File(path := write(tmp_path), "r+") as file:
        old = file.pop(name)
        file[name] = np.vstack([old[1:], [0, value]])
        file[name].attrs.update(old.attrs)
    with pytest.raises(InputError, match="coordinates are NaN, infinite"):
        read_bag(path)


@pytest.mark.parametrize(("column", "value"), [(1, np.inf), (2, np.nan), (4, np.inf), (5, np.nan)])
def test_owkins_numbers_must_be_finite(tmp_path, column, value):
    table = np.load(path := owkin(tmp_path))
    table[7, column] = value
    np.save(path, table)
    with pytest.raises(InputError, match="NaN"):
        read_bag(path)


@pytest.mark.parametrize(
    ("write", "member", "stated"),
    [
        (ours, "/", {"mpp": np.nan}),
        (ours, "/", {"span_px": 0}),
        (ours, "/", {"size_px": "large"}),
        (ours, "/", {"slide_size_px": [1, 2, 3]}),
        (ours, "/", {"patient": 7}),
        (trident, "coords", {"patch_size": 0}),
        (trident, "coords", {"overlap": 256}),
        (stamp, "/", {"tile_size_um": np.inf}),
        (stamp, "/", {"tile_size_um": -256}),
    ],
)
def test_impossible_attributes_are_refused(tmp_path, write, member, stated):
    with h5py.File(path := write(tmp_path), "r+") as file:
        file[member].attrs.update(stated)
    with pytest.raises(InputError, match=r"a\.h5: this feature file cannot be read"):
        read_bag(path)


def test_damaged_attribute_text_does_not_hang_hdf5(tmp_path):
    content = bytearray((path := ours(tmp_path)).read_bytes())
    heap = content.index(b"GCOL")
    content[heap + 16 : heap + 32] = bytes(16)
    path.write_bytes(content)
    with pytest.raises(InputError, match="attributes is damaged"):
        read_bag(path)


@pytest.mark.parametrize("kind", ["link", "soft link", "storage", "virtual"])
def test_a_bag_pulls_in_no_other_file(tmp_path, kind):
    other = str(clam(tmp_path).rename(tmp_path / "other.h5"))
    with h5py.File(path := clam(tmp_path), "r+") as file:
        del file["features"]
        if kind == "link":
            file["features"] = h5py.ExternalLink(other, "features")
        elif kind == "soft link":
            file["group/far"] = h5py.ExternalLink(other, "features")
            file["features"] = h5py.SoftLink("/group/far")
        elif kind == "storage":
            file.create_dataset("features", (200, 4), "u1", external=[(other, 0, 800)])
        else:
            layout = h5py.VirtualLayout((200, 4), "f4")
            layout[:] = h5py.VirtualSource(other, "features", (200, 4))
            file.create_virtual_dataset("features", layout)
    for read in (read_bag, lambda path: read_rows(path, np.array([0]), 4)):
        with pytest.raises(InputError, match="another file"):
            read(path)


@pytest.mark.parametrize("chunks", [None, (10, 4)])
def test_features_that_were_never_written_are_not_zeros(tmp_path, chunks):
    with h5py.File(path := clam(tmp_path), "r+") as file:
        del file["features"]
        file.create_dataset("features", (200, 4), "f4", chunks=chunks)
        if chunks:
            file["features"][:190] = 1
    with pytest.raises(InputError, match="never written"):
        read_bag(path)


@pytest.mark.parametrize(
    "part", ["tables/uni_tiles/X/c", "tables/uni_tiles/obs/tile_id/c", "shapes"]
)
def test_a_half_copied_lazyslide_store_is_refused(tmp_path, part):
    shutil.rmtree((store := lazyslide(tmp_path)) / part)
    with pytest.raises(InputError, match=r"a\.zarr: .*Copy it again"):
        read_bag(store)


def test_enormous_bags_are_refused_in_little_memory(tmp_path, refusals):
    limits = {}
    for shape, limit in [
        ((10**9, 4), "5,000,000 tiles"),
        ((200, 10**8), "65,536 features a tile"),
        ((10**6, 10**4), "4,000,000,000 values"),
    ]:
        for compression in (None, "gzip"):
            with h5py.File(path := tmp_path / f"{len(limits)}.h5", "w") as file:
                file["coords"] = TILES
                file.create_dataset("features", shape, "f4", compression=compression)
            limits[path] = limit
    with h5py.File(path := tmp_path / "packed.h5", "w") as file:
        file["coords"], zeros = TILES, zlib.compress(bytes(4 * 10**6))
        packed = file.create_dataset(
            "features", (10**6, 1000), "f4", chunks=(1000, 1000), compression="gzip"
        )
        for row in range(0, 10**6, 1000):
            packed.id.write_direct_chunk((row, 0), zeros)
    limits[path] = "does not fit in memory"
    open_memmap(path := tmp_path / "features.npy", "w+", "u1", (2, 70_000))
    limits[path] = "65,536 features a tile"
    store = lazyslide(tmp_path)
    pytest.importorskip("zarr").open_array(store / "tables/uni_tiles/X").resize((10**9, 4))
    limits[store] = "5,000,000 tiles"
    messages = refusals("wsi_core", "read_bag(path)", limits)
    for message, limit in zip(messages, limits.values(), strict=True):
        assert limit in message
