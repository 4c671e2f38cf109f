"""`embed` beside a CLAM-style loop, and beside the bare network and the bare reader."""

import tempfile
from pathlib import Path

import numpy as np
import openslide
import timm
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from built_slides import build_slide
from timing import race
from wsi_core import TileGrid
from wsi_tiling import find_tissue, open_slide, plan_tiles, read_tiles
from wsi_tiling.encoders import embed_tiles, load_encoder
from wsi_tiling.encoders.encoder import IMAGENET_MEAN, IMAGENET_STD
from wsi_tiling.slide import available_cpus

RESNET = "resnet50.a1_in1k"


class _Patches(Dataset[torch.Tensor]):
    def __init__(self, path: Path, grid: TileGrid) -> None:
        self.slide, self.corners, self.span = (
            openslide.OpenSlide(path),
            np.asarray(grid.coords).tolist(),
            grid.span_px or 0,
        )
        self.transform = transforms.Compose(
            [
                transforms.Resize(224),
                transforms.ToTensor(),
                transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD),
            ]
        )

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.transform(
            self.slide.read_region(self.corners[row], 0, (self.span, self.span)).convert("RGB")
        )


def against_clam(device: torch.device) -> None:
    on_gpu = device.type == "cuda"
    network = timm.create_model(RESNET, pretrained=True, num_classes=0).eval().to(device)
    encoder = load_encoder(RESNET, device)
    with tempfile.TemporaryDirectory() as folder:
        path = build_slide(Path(folder, "slide.svs"), 448 * (100 if on_gpu else 16), 0.25)
        slide = open_slide(path)
        grid = plan_tiles(slide, find_tissue(slide))
        made: dict[str, np.ndarray] = {}

        @torch.inference_mode()
        def loop(batch_size: int) -> None:
            loader = DataLoader(
                _Patches(path, grid), batch_size, num_workers=available_cpus(), pin_memory=on_gpu
            )
            made["loop"] = torch.cat(
                [network(b.to(device, non_blocking=True)).cpu() for b in loader]
            ).numpy()

        def ours() -> None:
            made["ours"] = embed_tiles(slide, grid, encoder).features

        batch_size = 256 if on_gpu else 64
        race(
            f"ResNet-50 from 40x ({len(grid):,} tiles)",
            {"ours": ours, f"CLAM-style loop, batch {batch_size}": lambda: loop(batch_size)},
            2,
            len(grid),
        )
        race(
            "  With batches that fit the cache",
            {"ours": ours, "batch 8": lambda: loop(8)},
            1,
            len(grid),
        )
        cosines = torch.cosine_similarity(torch.tensor(made["ours"]), torch.tensor(made["loop"]))
        print(f"  Mean cosine between the features, whose resizes differ: {cosines.mean():.2f}")


def against_parts(device: torch.device) -> None:
    def compare(name: str, across: int) -> None:
        encoder = load_encoder(name, device)
        with tempfile.TemporaryDirectory() as folder:
            slide = open_slide(build_slide(Path(folder, "slide.svs"), 448 * across, 0.25))
            tissue, mpp = find_tissue(slide), encoder.input_mpp or 0.5
            grid = plan_tiles(slide, tissue, mpp, round(112 / mpp))
            batches = [pixels for _, pixels in read_tiles(slide, grid, batch_size=128)]
            rivals = {
                "ours": lambda: embed_tiles(slide, grid, encoder),
                "network": lambda: [encoder(pixels) for pixels in batches],
                "reader": lambda: sum(1 for _ in read_tiles(slide, grid)),
            }
            best = race(f"{name} ({len(grid):,} tiles)", rivals, 2, len(grid), gain=False)
        print(
            f"  {max(best['network'], best['reader']) / best['ours']:.0%} of the slower part's rate"
        )

    scale = 5 if device.type == "cuda" else 1
    for name, across in (
        (RESNET, 10),
        ("facebook/dinov2-small", 10),
        ("resnet18.a1_in1k", 16),
        ("histo-tiny", 60),
    ):
        compare(name, across * scale)
