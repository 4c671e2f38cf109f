"""The screen: dense lymphoid tissue according to histo-tiny, as candidates for a pathologist."""

import torch
from torch.nn import functional

from gcunet.labels import CANDIDATE
from gcunet.segmentation import ObjectRules, TileMaps
from wsi_core import TileGrid
from wsi_core.models import choose_device
from wsi_tiling import Slide, read_tiles
from wsi_tiling.encoders import tissue_classifier
from wsi_tiling.encoders.histo_tiny import CLASSES
from wsi_tiling.slide import MAX_DAMAGED_SHARE

# The smoothing and the enlargement each reach one cell further than the network.
_MARGIN_CELLS = tissue_classifier.MARGIN_PX // tissue_classifier.STRIDE_PX + 2
_UPSAMPLING = 4


class Screen:
    classes: tuple[str, ...] = (CANDIDATE,)
    version = tissue_classifier.NAME
    mpp = tissue_classifier.MPP
    tile_px = 1024
    map_px = tile_px // tissue_classifier.STRIDE_PX * _UPSAMPLING
    rules = ObjectRules(min_area_um2=5000, min_hole_um2=100_000)
    """A disc 80 µm across; and holes as large as a germinal centre, which is pale, are filled."""

    def __init__(self, device: str | torch.device = "auto") -> None:
        self.device = choose_device(device)
        self.network = tissue_classifier.load_tissue_classifier().for_inference().to(self.device)

    def probabilities(self, slide: Slide, grid: TileGrid, workers: int | None = None) -> TileMaps:
        lympho, margin = CLASSES.index("lympho"), _MARGIN_CELLS * _UPSAMPLING
        margin_px = _MARGIN_CELLS * tissue_classifier.STRIDE_PX
        # One damaged block of the file can lie in four of these large tiles.
        tolerated = max(int(MAX_DAMAGED_SHARE * len(grid)), min(4, len(grid) // 4))
        for rows, pixels in read_tiles(
            slide, grid, batch_size=1, workers=workers, margin_px=margin_px, most_damaged=tolerated
        ):
            with torch.inference_mode():
                chance = self.network.classify(pixels).softmax(1)
                chance = functional.avg_pool2d(chance[:, [lympho]], 3, stride=1, padding=1)
                chance = functional.interpolate(chance, scale_factor=_UPSAMPLING, mode="bilinear")
                chance = chance[..., margin:-margin, margin:-margin]
                maps = torch.cat([1 - chance, chance], dim=1).cpu().numpy()
            yield from zip(rows.tolist(), maps, strict=True)
        return None
