"""40x slides of any area, laid out from patches of real tiles, with discs of lymphoid tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import shapely
import tifffile
from PIL import Image, ImageDraw

from real_data import real_data
from wsi_tiling import Outline, write_annotations

MPP = 0.25
PATCH_PX = 4096
"""A patch is 1.05 mm²."""
DISC_UM = 500
_FACTORS, _TILE_PX, _VARIANTS = (1, 4, 16), 256, 3


@dataclass(frozen=True)
class _Patch:
    tiles: dict[int, list[list[bytes]]]
    """JPEG, by factor, row and column."""
    centre: tuple[float, float] | None


def _mosaic(classes: Sequence[str], rng: np.random.Generator) -> Image.Image:
    files = [
        f for name in classes for f in sorted((real_data() / "kather2016" / name).glob("*.jpg"))
    ]
    mosaic = Image.new("RGB", (PATCH_PX // 2,) * 2)
    for x, y in product(range(0, PATCH_PX // 2, 150), repeat=2):
        mosaic.paste(Image.open(files[rng.integers(len(files))]), (x, y))
    return mosaic


@cache
def _patch(has_disc: bool, seed: int) -> _Patch:
    rng, radius, centre = np.random.default_rng([has_disc, seed]), DISC_UM / 2 / MPP, None
    image = _mosaic(("tumor", "stroma", "complex", "mucosa"), rng)
    if has_disc:
        x, y = centre = tuple(rng.uniform(1.2 * radius, PATCH_PX - 1.2 * radius, 2))
        mask = Image.new("L", image.size)
        ImageDraw.Draw(mask).circle((x / 2, y / 2), radius / 2, 255)
        image.paste(_mosaic(("lympho",), rng), mask=mask)
    tiles = {}
    for factor in _FACTORS:
        pixels, count = (
            np.asarray(image.resize((PATCH_PX // factor,) * 2)),
            PATCH_PX // factor // _TILE_PX,
        )
        tiles[factor] = [
            [
                bytes(imagecodecs.jpeg8_encode(tile.copy(), 80, subsampling="420"))
                for tile in np.hsplit(row, count)
            ]
            for row in np.vsplit(pixels, count)
        ]
    return _Patch(tiles, centre)


def write_slide(
    folder: Path, name: str, shape: tuple[int, int], discs: int, stock: int = 0
) -> Path:
    """`shape` is in patches. Slides of one `stock` repeat the same few patches."""
    rng = np.random.default_rng(list(name.encode()))
    has_disc = rng.permutation(shape[0] * shape[1]).reshape(shape) < discs
    patches = [
        [_patch(bool(own), _VARIANTS * stock + int(rng.integers(_VARIANTS))) for own in row]
        for row in has_disc
    ]
    path = folder / "slides" / f"synthetic-{name}.svs"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in _FACTORS:
            height, width = (count * PATCH_PX // factor for count in shape)
            across = PATCH_PX // factor // _TILE_PX
            file.write(
                (
                    tile
                    for row in patches
                    for y in range(across)
                    for own in row
                    for tile in own.tiles[factor][y]
                ),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression="jpeg",
                photometric="ycbcr",
                description=f"Aperio Image Library\n{width}x{height} |MPP = {MPP}",
                metadata=None,
            )
    outlines = [
        Outline(
            "PET-TLS",
            shapely.Point(np.add(centre, (x * PATCH_PX, y * PATCH_PX))).buffer(DISC_UM / 2 / MPP),
        )
        for y, x in np.ndindex(shape)
        if (centre := patches[y][x].centre)
    ]
    write_annotations(folder / "outlines" / f"{path.stem}.geojson", outlines)
    return path
