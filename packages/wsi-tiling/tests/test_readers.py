"""Each kind of file, against OpenSlide and against the pixels that were written."""

import re
import struct
import tracemalloc
from collections import Counter
from dataclasses import replace

import cv2
import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from wsi_core import InputError
from wsi_tiling import find_tissue, name_slides, open_slide, plan_tiles, read_tiles
from wsi_tiling.readers import tiff_reader
from wsi_tiling.synthetic import synthetic_slide

CODECS = {
    "jpeg": {"compression": "jpeg", "compressionargs": {"level": 90}},
    "jpeg-rgb": {"compression": "jpeg", "compressionargs": {"level": 90, "outcolorspace": "rgb"}},
    "jpeg2000": {"compression": 33005, "compressionargs": {"codecformat": "j2k", "level": 45}},
    "lzw": {"compression": "lzw", "predictor": True},
}


@pytest.fixture(scope="module")
def pixels():
    """Tissue from edge to edge, of a size that no factor divides."""
    return (
        synthetic_slide(0, side_um=1100, mpp=0.5, tumour_share=0.6)
        .pixels[450:1733, 450:1701]
        .copy()
    )


def write_svs(path, levels, codec="lzw", header="MPP = 0.25"):
    with tifffile.TiffWriter(path) as file:
        for level in levels:
            file.write(
                level,
                tile=(240, 240),
                photometric="rgb",
                description=f"Aperio Image Library\nx|{header}",
                metadata=None,
                **CODECS[codec],
            )
    return path


def shrink(pixels, factor, stretched=False):
    height, width = (side // factor for side in pixels.shape[:2])
    source = pixels if stretched else pixels[: height * factor, : width * factor]
    return cv2.resize(source, (width, height), interpolation=cv2.INTER_AREA)


def lanczos(pixels, box, size):
    x, y, side, _ = box
    return np.asarray(
        Image.fromarray(pixels).resize(
            (size, size), Image.Resampling.LANCZOS, (x, y, x + side, y + side)
        )
    )


def full_grid(slide, mpp, size=96):
    return plan_tiles(slide, find_tissue(slide), mpp, size)


def rows_read(slide, grid):
    return np.array([row for rows, _ in read_tiles(slide, grid) for row in rows])


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("fast", [True, False])
def test_both_paths_match_openslide_at_every_scale(tmp_path, pixels, codec, fast):
    path = write_svs(tmp_path / "a.svs", [pixels], codec)
    slide, reference = open_slide(path, fast=fast), openslide.OpenSlide(path)
    assert (slide.level_for(1)[0].window is None) == fast
    whole = np.asarray(reference.read_region((0, 0), 0, reference.dimensions).convert("RGB"))
    np.testing.assert_array_equal(slide.read((0, 0, *slide.size_px), slide.size_px), whole)
    for mpp in (0.2, 0.27, 0.4, 0.4947, 0.5, 0.543, 1.0, 1.3):
        grid = plan_tiles(slide, find_tissue(slide), mpp, 96, min_tissue=1)
        inside = np.flatnonzero((grid.coords + grid.span_px <= slide.size_px).all(axis=1))
        grid = grid.take(inside[[0, 1, -1]])
        for corner, tile in zip(grid.coords, next(read_tiles(slide, grid))[1], strict=True):
            assert cv2.PSNR(tile, lanczos(whole, (*corner, grid.span_px, 0), 96)) > 33, mpp


@pytest.mark.parametrize("stretched", [False, True])
@pytest.mark.parametrize("fast", [True, False])
def test_a_level_of_an_odd_sized_slide_is_right_in_every_corner(tmp_path, pixels, stretched, fast):
    slide = open_slide(
        write_svs(tmp_path / "a.svs", [pixels, shrink(pixels, 4, stretched)]), fast=fast
    )
    level, factors = slide.level_for(4)
    assert slide.downsamples[1] > 4.005
    assert (level.stored, factors == (4, 4)) == (1, not stretched)
    for x, y in np.ndindex(2, 2):
        box = (x * 984, y * 1016, 256, 256)
        assert cv2.PSNR(slide.read(box, (64, 64)), lanczos(pixels, box, 64)) > (
            30 if stretched else 33
        )


def test_real_levels_are_placed_as_their_writers_made_them(data):
    cut = open_slide(data / "slides/TCGA-CR-7395-01A-01-TS1.svs", 2)
    stretched = open_slide(data / "slides/CropBreastSlide.tiff", 0.5)
    assert cut.level_for(2)[1] == (2, 2)
    assert stretched.level_for(2)[1] == (2033 / 1016, 1525 / 762)


@pytest.mark.parametrize(
    ("name", "is_fast"),
    [
        ("CMU-1-Small-Region.svs", True),
        ("CropBreastSlide.tiff", True),
        ("TCGA-CR-7395-01A-01-TS1.svs", True),
        ("test3-TRITC 2 (560).ndpi", False),
    ],
)
def test_real_slides_match_openslide(data, name, is_fast):
    slide, box = open_slide(data / "slides" / name, 0.5), (1000, 900, 448, 448)
    assert all((slide.level_for(factor)[0].window is None) == is_fast for factor in (1, 2))
    region = openslide.OpenSlide(slide.path).read_region(box[:2], 0, box[2:]).convert("RGB")
    np.testing.assert_array_equal(slide.read(box, (448, 448)), region)
    assert (
        cv2.PSNR(slide.read(box, (300, 300)), lanczos(np.asarray(region), (0, 0, 448, 0), 300)) > 33
    )


def test_each_stored_tile_is_decoded_once_and_at_reduced_size(tmp_path, pixels, monkeypatch):
    slide = open_slide(write_svs(tmp_path / "a.svs", [pixels], "jpeg"))
    grid, decoded = full_grid(slide, 0.5), Counter()
    decode = tiff_reader.simplejpeg.decode_jpeg

    def counting(data, **options):
        decoded[data, options["min_width"]] += 1
        return decode(data, **options)

    monkeypatch.setattr(tiff_reader.simplejpeg, "decode_jpeg", counting)
    list(read_tiles(slide, grid, workers=1, batch_size=5))
    assert (len(decoded), set(decoded.values()), {side for _, side in decoded}) == (36, {1}, {120})


@pytest.fixture(scope="module")
def jpeg_slide(tmp_path_factory, pixels):
    return open_slide(write_svs(tmp_path_factory.mktemp("svs") / "a.svs", [pixels], "jpeg"))


@given(st.integers(1, 4), st.integers(1, 40), st.sampled_from([0.4947, 0.5, 0.7]))
def test_pixels_depend_on_neither_workers_nor_batches_nor_the_sample(
    jpeg_slide, workers, batch, mpp
):
    grid = full_grid(jpeg_slide, mpp)
    grid = grid.take(grid.draw(batch, np.random.default_rng(batch)))
    tiles = np.concatenate(
        [b for _, b in read_tiles(jpeg_slide, grid, workers=workers, batch_size=batch // 3 + 1)]
    )
    alone = [
        jpeg_slide.read((x, y, grid.span_px, grid.span_px), (96, 96))
        for x, y in grid.coords.tolist()
    ]
    np.testing.assert_array_equal(tiles, alone)


def damage(path, indices):
    page = tifffile.TiffFile(path).pages[0]
    with path.open("r+b") as file:
        for index in indices:
            file.seek(page.dataoffsets[index] + 700)
            file.write(b"\xff\xd9junk" * 50)


@pytest.mark.parametrize("fast", [True, False])
def test_a_damaged_tile_is_dropped_and_many_fail_the_slide(tmp_path, pixels, fast):
    path = write_svs(tmp_path / "a.svs", [pixels], "jpeg")
    grid = full_grid(open_slide(path), 0.25, 120)
    damage(path, [7])
    slide = open_slide(path, fast=fast)
    lost = np.delete(grid.coords, rows_read(slide, grid), axis=0)
    assert lost.tolist() == [[240, 240], [360, 240], [240, 360], [360, 360]]
    damage(path, range(12, 30))
    for work in (
        lambda: rows_read(open_slide(path, fast=fast), grid),
        lambda: find_tissue(open_slide(path, fast=fast)),
    ):
        with pytest.raises(InputError, match=r"a\.svs: it is damaged"):
            work()


def test_a_tile_that_was_never_stored_is_background(tmp_path, pixels):
    tiles = (None if index == 1 else pixels[:256, :256] for index in range(4))
    tifffile.imwrite(
        tmp_path / "a.tif",
        tiles,
        shape=(512, 512, 3),
        dtype="uint8",
        tile=(256, 256),
        compression="jpeg",
    )
    region = open_slide(tmp_path / "a.tif", 0.5).read((0, 0, 512, 512), (256, 256))
    assert region[:128, 128:].min() == 255 > region[:128, :128].mean()


def test_a_magnification_that_disagrees_with_the_scale_is_flagged_and_not_used(tmp_path, pixels):
    slide = open_slide(
        write_svs(tmp_path / "a.svs", [pixels[:300]], header="AppMag = 20|MPP = 0.23")
    )
    assert (slide.mpp, slide.scale.source) == (0.23, "header")
    assert "20x" in slide.scale.problem
    with pytest.raises(InputError, match="states no scale"):
        open_slide(write_svs(tmp_path / "b.svs", [pixels[:300]], header="AppMag = 40"))


def test_a_huge_single_level_slide_is_tiled_in_parts(tmp_path, pixels):
    glass, stained = (
        imagecodecs.jpeg8_encode(tile)
        for tile in (np.full((512, 512, 3), 243, np.uint8), pixels[:512, :512].copy())
    )
    tiles = (stained if max(x, y) < 4 or min(x, y) >= 76 else glass for y, x in np.ndindex(80, 80))
    tifffile.imwrite(
        tmp_path / "a.tif",
        tiles,
        shape=(40960, 40960, 3),
        dtype="uint8",
        tile=(512, 512),
        compression="jpeg",
    )
    slide = open_slide(tmp_path / "a.tif", 0.5)
    tracemalloc.start()
    tissue = find_tissue(slide, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 3 * 40960**2
    assert tissue.area_mm2 == pytest.approx(2 * 1.024**2, rel=0.03)
    assert len(rows_read(slide, plan_tiles(slide, tissue))) == pytest.approx(2 * 81, abs=20)


def test_a_slide_with_bounds_is_tiled_inside_them(tmp_path, pixels):
    xml = """<?xml version="1.0"?>
    <scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="5000000" sizeY="5000000"><barcode>eA==</barcode>
    <image><creationDate>x</creationDate><device model="m" version="1"/>
    <pixels sizeX="1024" sizeY="1024"><dimension sizeX="1024" sizeY="1024" r="0" ifd="0"/></pixels>
    <view sizeX="512000" sizeY="512000" offsetX="1500000" offsetY="4000000"/><scanSettings>
    <objectiveSettings><objective>20</objective></objectiveSettings>
    <illuminationSettings><numericalAperture>0.4</numericalAperture>
    <illuminationSource>brightfield</illuminationSource></illuminationSettings>
    </scanSettings></image></collection></scn>"""
    tifffile.imwrite(
        tmp_path / "a.scn", pixels[:1024, :1024], tile=(256, 256), description=xml, metadata=None
    )
    slide = open_slide(tmp_path / "a.scn", 0.5)
    assert (slide.vendor, slide.bounds_px) == ("leica", (3000, 8000, 1024, 1024))
    tissue = find_tissue(slide)
    grid = plan_tiles(slide, tissue)
    assert tissue.geometry.bounds == (3000, 8000, 4024, 9024)
    np.testing.assert_array_equal(next(read_tiles(slide, grid))[1][1], pixels[:224, 224:448])
    beyond = replace(grid, coords=grid.coords - 2000)
    assert next(read_tiles(slide, beyond))[1].min() == 255


def write_dicom(path, pixels, mpp, series):
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    measures, group = pydicom.Dataset(), pydicom.Dataset()
    measures.PixelSpacing = [mpp / 1000] * 2
    group.PixelMeasuresSequence = [measures]
    frames = [
        tile
        for row in np.vsplit(pixels, len(pixels) // 128)
        for tile in np.hsplit(row, len(pixels) // 128)
    ]
    file.update(
        {
            "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
            "SOPInstanceUID": pydicom.uid.generate_uid(),
        }
        | {
            "SeriesInstanceUID": series,
            "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
            "DimensionOrganizationType": "TILED_FULL",
        }
        | {
            "TotalPixelMatrixColumns": len(pixels),
            "TotalPixelMatrixRows": len(pixels),
            "Rows": 128,
            "Columns": 128,
        }
        | {
            "SamplesPerPixel": 3,
            "PhotometricInterpretation": "RGB",
            "PlanarConfiguration": 0,
            "PixelRepresentation": 0,
        }
        | {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "NumberOfFrames": len(frames)}
        | {"SharedFunctionalGroupsSequence": [group], "PixelData": np.stack(frames).tobytes()}
    )
    path.parent.mkdir(exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def test_the_files_of_a_dicom_series_are_one_slide(tmp_path, pixels):
    for folder, series in (("case-1", "1.2.3"), ("case-2", "1.2.4")):
        write_dicom(tmp_path / folder / "0.dcm", shrink(pixels[:512, :512], 4), 2.0, series)
        write_dicom(tmp_path / folder / "1.dcm", pixels[:512, :512], 0.5, series)
    named = name_slides([*tmp_path.rglob("*.dcm"), tmp_path / "b.1.OME.TIF"])
    assert sorted(named.values()) == ["b.1", "case-1", "case-2"]
    slide = open_slide(tmp_path / "case-1/0.dcm")
    assert (slide.vendor, slide.mpp, slide.downsamples) == ("dicom", 0.5, (1, 4))
    np.testing.assert_array_equal(
        next(read_tiles(slide, full_grid(slide, 0.5, 224)))[1][0], pixels[:224, :224]
    )


def test_openslide_is_the_bundled_build():
    import openslide_bin

    assert openslide_bin.__version__.startswith(openslide.__library_version__)


def test_a_slides_transparent_margin_is_background(tmp_path, pixels):
    rgba = np.zeros((512, 1024, 4), np.uint8)
    rgba[:, :512] = cv2.cvtColor(pixels[:512, :512], cv2.COLOR_RGB2RGBA)
    tifffile.imwrite(tmp_path / "a.tif", rgba, tile=(256, 256), extrasamples=["assocalpha"])
    slide = open_slide(tmp_path / "a.tif", 0.5)
    assert slide.read((512, 0, 512, 512), (512, 512)).min() == 255
    assert find_tissue(slide).geometry.bounds == pytest.approx((0, 0, 512, 512), abs=16)


def test_a_level_of_another_shape_is_not_used(tmp_path, pixels):
    padded = np.pad(shrink(pixels, 4), ((0, 0), (0, 100), (0, 0)))
    slide, box = open_slide(write_svs(tmp_path / "a.svs", [pixels, padded])), (900, 900, 256, 256)
    assert cv2.PSNR(slide.read(box, (64, 64)), lanczos(pixels, box, 64)) > 33


def write_any(path, pixels):
    if path.suffix == ".svs":
        write_svs(path, [pixels, shrink(pixels, 2)], path.stem)
    elif path.suffix == ".dcm":
        write_dicom(path, pixels, 0.5, "1.2")
    elif path.name.startswith("tiled"):
        # An empty table stream is valid, and gives the mutations a JPEGTables tag to work on.
        tifffile.imwrite(
            path, pixels, tile=(128, 128), compression="jpeg", jpegtables=b"\xff\xd8\xff\xd9"
        )
    else:
        Image.fromarray(pixels).save(path)
    return path


def read_all(path):
    with open_slide(path, 0.5) as slide:
        return rows_read(slide, full_grid(slide, 0.5))


@pytest.mark.parametrize("name", ["jpeg.svs", "tiled.tif", "a.tif", "a.png", "a.jpg", "a.dcm"])
def test_a_cut_empty_or_mislabelled_slide_is_refused(tmp_path, pixels, name):
    content = (path := write_any(tmp_path / name, pixels[:256, :256])).read_bytes()
    assert len(read_all(path))
    for bad in (b"", content[:9], content[:300], content[: len(content) // 2], b"<html>401</html>"):
        path.write_bytes(bad)
        with pytest.raises(InputError, match=f"{name}: .*Copy"):
            read_all(path)


def test_a_tiff_that_lacks_its_last_bytes_is_cut_short(tmp_path, pixels):
    path = write_any(tmp_path / "tiled.tif", pixels)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="cut short"):
        open_slide(path, 0.5)


def test_a_dicom_header_must_match_its_frames(tmp_path, pixels):
    file = pydicom.dcmread(path := write_any(tmp_path / "a.dcm", pixels[:256, :256]))
    file.TotalPixelMatrixColumns = file.TotalPixelMatrixRows = 400_000
    file.save_as(path)
    with pytest.raises(InputError, match="too few frames"):
        open_slide(path)


def test_a_16_bit_picture_is_not_taken_for_glass(tmp_path):
    Image.fromarray(np.full((64, 64), 30_000, np.uint16)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="more than 8 bits"):
        open_slide(tmp_path / "a.png", 0.5)


@pytest.mark.parametrize("name", [*(f"{codec}.svs" for codec in CODECS), "tiled.tif", "a.tif"])
def test_a_mutated_tiff_is_read_or_refused_by_name(tmp_path, pixels, name):
    content = (path := write_any(tmp_path / name, pixels[:256, :256])).read_bytes()
    with tifffile.TiffFile(path) as file:
        # Each tag's type, count and value, and the start of each tile.
        places = [at for page in file.pages for at in page.dataoffsets] + [
            at
            for page in file.pages
            for tag in page.tags
            for at in (tag.offset + 2, tag.offset + 4, tag.valueoffset, tag.valueoffset + 2)
        ]
    rng, refused = np.random.default_rng(0), 0
    for _ in range(50):
        at, value = rng.choice(places), rng.choice([0, 1, 4, 7, 255, 30_000, 65_535])
        path.write_bytes(content[:at] + int(value).to_bytes(2, "little") + content[at + 2 :])
        try:
            read_all(path)
        except InputError as error:
            refused += 1
            assert error.source == str(path) and error.remedy
    assert 0 < refused < 50


def retag(path, **values):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in values.items():
            file.pages[0].tags[name].overwrite(value, dtype="I")
    return path


@pytest.mark.parametrize(
    "values", [{"ImageWidth": 100}, {"ImageLength": 30_000}, {"TileOffsets": 8}, {"TileWidth": 256}]
)
def test_tiles_that_do_not_make_up_the_stated_size_are_refused(tmp_path, pixels, values):
    path = retag(write_any(tmp_path / "tiled.tif", pixels[:256, :256]), **values)
    with pytest.raises(InputError, match="do not make up"):
        open_slide(path, 0.5)


def test_enormous_slides_are_refused_in_little_memory(tmp_path, pixels, refusals):
    small, limits = pixels[:256, :256], {}
    for stem, values, limit in [
        ("tiled", {"ImageWidth": 2_000_000}, "1,000,000 pixels a side"),
        ("tiled", {"ImageWidth": 900_000, "ImageLength": 900_000}, "250,000,000,000 pixels"),
        ("tiled", {"TileWidth": 2**16, "TileLength": 2**16}, "67,108,864 pixels in a stored tile"),
        ("strips", dict.fromkeys(["ImageWidth", "ImageLength", "RowsPerStrip"], 10**5), "limit"),
    ]:
        limits[retag(write_any(tmp_path / f"{stem}-{len(limits)}.tif", small), **values)] = limit
    # Each tile's own header claims 60,000 px a side.
    for codec, marker, skip, size in [
        ("jpeg", b"\xff\xc0\x00\x11", 5, struct.pack(">2H", 60_000, 60_000)),
        ("jpeg2000", b"\xff\x4f\xff\x51", 8, struct.pack(">8I", *[60_000, 60_000, 0, 0] * 2)),
    ]:
        content = bytearray(
            (path := write_svs(tmp_path / f"{codec}.svs", [small], codec)).read_bytes()
        )
        for found in re.finditer(marker, bytes(content)):
            content[found.start() + skip : found.start() + skip + len(size)] = size
        path.write_bytes(content)
        limits[path] = "damaged"
    messages = refusals("wsi_tiling", "find_tissue(open_slide(path, 0.5), workers=1)", limits)
    for message, limit in zip(messages, limits.values(), strict=True):
        assert limit in message


def test_too_many_tiles_are_refused(tmp_path):
    Image.new("RGB", (2400, 2400), "white").save(tmp_path / "a.png")
    slide = open_slide(tmp_path / "a.png", 0.5)
    with pytest.raises(InputError, match="limit is 5,000,000"):
        plan_tiles(slide, find_tissue(slide), 0.5, 1)
