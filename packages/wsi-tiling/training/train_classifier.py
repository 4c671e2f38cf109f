"""Train histo-tiny-v2 on the Kather 2016 tiles, or score its recipe on slides that it leaves out.

    python train_classifier.py KATHER_FOLDER --weights histo-tiny-v2.safetensors
    python train_classifier.py KATHER_FOLDER --leave-each-out

The folder has one subfolder for each class; a file's name starts with its source slide (`s01_`).
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional
from train_histo_tiny import CPU, SOURCE_MPP, mosaics

from wsi_tiling.encoders import to_images
from wsi_tiling.encoders.augment import jitter_stain
from wsi_tiling.encoders.histo_tiny import CLASSES
from wsi_tiling.encoders.tissue_classifier import MPP, STRIDE_PX, TissueClassifier
from wsi_tiling.slide import available_cpus

MOSAICS, CELL_PX = 12, 48
SOURCE_PX, KEPT_PX = 150, 100
LYMPHO, TUMOUR, DEBRIS = map(CLASSES.index, ("lympho", "tumor", "debris"))
SHARES = {
    "lympho": 0.27,
    "complex": 0.2,
    "tumor": 0.18,
    "mucosa": 0.16,
    "debris": 0.08,
    "stroma": 0.06,
    "adipose": 0.03,
    "empty": 0.02,
}
SPECIFICITY = 0.97


@dataclass(frozen=True)
class Tiles:
    pixels: NDArray[np.uint8]
    labels: NDArray[np.int64]
    slides: NDArray[np.str_]

    def chances(self, usable: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Classes like the lymphoid one come more often, and no one slide stands for a class."""
        groups = np.char.add(self.slides, self.labels.astype(str))
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        weights = usable * sizes[group] ** -0.5
        shares = np.array([SHARES[name] for name in CLASSES])
        weights *= (shares / np.bincount(self.labels, weights).clip(1e-9))[self.labels]
        return weights / weights.sum()


def read(files: list[Path], side_px: int) -> Tiles:
    pixels = [
        Image.open(file).resize((side_px, side_px), Image.Resampling.LANCZOS) for file in files
    ]
    labels = [CLASSES.index(file.parent.name) for file in files]
    return Tiles(np.array(pixels), np.array(labels), np.array([file.name[:3] for file in files]))


def cell(tile: NDArray[np.uint8], zoom: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """A part of the tile at `zoom` times the network's scale, turned and mirrored."""
    scale = zoom * SOURCE_PX * SOURCE_MPP / KEPT_PX / MPP
    centre = KEPT_PX / 2 + rng.uniform(-14, 14, 2)
    matrix = cv2.getRotationMatrix2D(centre.tolist(), rng.uniform(0, 360), scale)
    matrix[:, 2] += CELL_PX / 2 - centre
    mirrored = tile[:: rng.choice([1, -1])]
    return cv2.warpAffine(
        mirrored, matrix, (CELL_PX, CELL_PX), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )


def as_scanned(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Beyond the stain: another scanner's tone, saturation and JPEG."""
    count = len(images)
    images = jitter_stain(images, 1.2) ** torch.empty(count, 1, 1, 1).uniform_(-0.8, 0.3).exp()
    images = images ** (torch.randn(count, 3, 1, 1) * 0.15).exp()
    images = torch.lerp(
        images.mean(1, keepdim=True), images, torch.empty(count, 1, 1, 1).uniform_(0.4, 1.3)
    )
    strip = (images.clamp(0, 1) * 255).byte().permute(0, 2, 3, 1).flatten(0, 1).contiguous().numpy()
    if rng.random() < 0.4:
        strip = cv2.imdecode(
            cv2.imencode(".jpg", strip, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96))])[1],
            cv2.IMREAD_COLOR,
        )
    return to_images(strip.reshape(count, -1, images.shape[3], 3), CPU)


def inked(images: Tensor) -> Tensor:
    """Under a blotchy stroke of any colour."""
    count, _, side, _ = images.shape
    grain = functional.interpolate(
        torch.rand(count, 1, side // 5, side // 5), (side, side), mode="bicubic"
    )
    thickness = (grain - torch.rand(count, 1, 1, 1) * 0.5).clamp(min=0) * 4
    return images * (-thickness * torch.rand(count, 3, 1, 1).sqrt()).exp()


def batch(
    tiles: Tiles, chances: NDArray[np.float64], rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    rows = rng.choice(len(chances), (MOSAICS, 4), p=chances)
    # Half of the mosaics are of one class, as the inside of a region is.
    for mosaic in rows[::2]:
        alike = chances * (tiles.labels == tiles.labels[mosaic[0]])
        mosaic[:] = rng.choice(len(chances), 4, p=alike / alike.sum())
    labels, zooms = tiles.labels[rows.ravel()], np.exp(rng.uniform(-0.17, 0.17, rows.size))
    # Enlarged lymphocytes stand in for crowded epithelium, which differs by its nuclei's size.
    enlarged = (labels == LYMPHO) & (rng.random(rows.size) < 0.15)
    zooms[enlarged], labels[enlarged] = rng.uniform(1.6, 2.2, enlarged.sum()), TUMOUR
    images = to_images(
        np.stack(
            [cell(tiles.pixels[row], zoom, rng) for row, zoom in zip(rows.flat, zooms, strict=True)]
        ),
        CPU,
    )
    if (stained := (labels != LYMPHO) & (rng.random(rows.size) < 0.05)).any():
        images[stained], labels[stained] = inked(images[stained]), DEBRIS
    side = CELL_PX // STRIDE_PX
    classes = mosaics(torch.from_numpy(labels).view(-1, 1, 1, 1).expand(-1, 1, side, side))[:, 0]
    return mosaics(as_scanned(images, rng)).contiguous(memory_format=torch.channels_last), classes


def train(files: list[Path], left_out: list[str], steps: int, seed: int) -> TissueClassifier:
    torch.manual_seed(seed)
    rng, tiles = np.random.default_rng(seed), read(files, KEPT_PX)
    chances = tiles.chances(~np.isin(tiles.slides, left_out))
    network = TissueClassifier().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 6e-3, total_steps=steps, pct_start=0.15
    )
    for _ in range(steps):
        images, classes = batch(tiles, chances, rng)
        loss = functional.cross_entropy(network(images), classes, label_smoothing=0.02)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.eval()


def held_out_chances(
    files: list[Path], steps: int, seed: int, left_out: list[str]
) -> NDArray[np.float64]:
    """Of `lympho`; NaN for files that trained. Each tile is set among its mirror images."""
    torch.set_num_threads(1)
    network, chances = train(files, left_out, steps, seed), np.full(len(files), np.nan)
    rows = [row for row, file in enumerate(files) if file.name[:3] in left_out]
    images = to_images(
        read([files[row] for row in rows], round(SOURCE_PX * SOURCE_MPP / MPP)).pixels, CPU
    )
    with torch.inference_mode():
        logits = network(functional.pad(images, (35, 35, 35, 35), mode="reflect"))
    chances[rows] = logits.softmax(1)[:, LYMPHO, 2:-2, 2:-2].mean((1, 2))
    return chances


def print_scores(files: list[Path], chances: NDArray[np.float64]) -> None:
    """One threshold, the pooled one, serves every slide."""
    slides = np.array([file.name[:3] for file in files])
    is_lympho = np.array([file.parent.name == "lympho" for file in files])
    threshold = np.quantile(chances[~is_lympho], SPECIFICITY, method="higher")
    print(f"slide tiles lympho AUC sensitivity specificity (above {threshold:.3f})")
    for name in ("all", *np.unique(slides)):
        own = (slides == name) | (name == "all")
        truth, flagged = is_lympho[own], chances[own] > threshold
        figures = (
            roc_auc_score(truth, chances[own]),
            flagged[truth].mean(),
            1 - flagged[~truth].mean(),
        )
        print(name, own.sum(), truth.sum(), *(f"{figure:.3f}" for figure in figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--leave-each-out", action="store_true")
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    files = sorted(options.tiles.glob("*/*.jpg"))
    if options.weights:
        weights = train(files, [], options.steps, options.seed).state_dict()
        safetensors.torch.save_file(
            {k: v.contiguous() for k, v in weights.items()}, options.weights
        )
    if options.leave_each_out:
        folds = [[slide] for slide in sorted({file.name[:3] for file in files})]
        with ProcessPoolExecutor(available_cpus(), get_context("spawn")) as pool:
            found = pool.map(partial(held_out_chances, files, options.steps, options.seed), folds)
            print_scores(files, np.nanmax(list(found), axis=0))


if __name__ == "__main__":
    main()
