"""The screen: dense lymphoid tissue according to histo-tiny, as candidates for a pathologist."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from gcunet.labels import CANDIDATE
from wsi_core import TileGrid
from wsi_core.models import choose_device
from wsi_tiling import Slide, read_tiles
from wsi_tiling.encoders import histo_tiny, to_images

# More than the reach of the network and of the smoothing, so tiles agree where they meet.
_MARGIN_PX = 40
_UPSAMPLING = 4


class Screen:
    classes: tuple[str, ...] = (CANDIDATE,)
    version = histo_tiny.NAME
    mpp = histo_tiny.MPP
    tile_px = 448
    min_area_um2 = 5000.0
    """A disc 80 µm across."""

    def __init__(self, device: str | torch.device = "auto") -> None:
        self.device = choose_device(device)
        self.network = histo_tiny.load_histo_tiny().to(self.device)

    def probabilities(
        self, slide: Slide, grid: TileGrid, workers: int | None = None
    ) -> Iterator[tuple[int, NDArray[np.float32]]]:
        lympho = histo_tiny.CLASSES.index("lympho")
        margin = _MARGIN_PX // histo_tiny.STRIDE_PX * _UPSAMPLING
        tiles = read_tiles(slide, grid, batch_size=1, workers=workers, margin_px=_MARGIN_PX)
        for rows, pixels in tiles:
            with torch.inference_mode():
                chance = self.network.classify(to_images(pixels, self.device)).softmax(1)
                chance = functional.avg_pool2d(chance[:, [lympho]], 3, stride=1, padding=1)
                chance = functional.interpolate(chance, scale_factor=_UPSAMPLING, mode="bilinear")
                chance = chance[..., margin:-margin, margin:-margin]
                maps = torch.cat([1 - chance, chance], dim=1).cpu().numpy()
            yield from zip(rows.tolist(), maps, strict=True)
