"""Train histo-tiny on the Kather 2016 tiles, and score it on the source slides left out.

    python train_histo_tiny.py KATHER_FOLDER histo-tiny.safetensors

The folder has one subfolder for each class; a file's name starts with its source slide (`s01_`).
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional

from wsi_tiling.encoders import to_images
from wsi_tiling.encoders.augment import jitter_stain
from wsi_tiling.encoders.histo_tiny import CLASSES, MPP, STRIDE_PX, HistoTiny

SOURCE_MPP = 0.495
CELL_PX = 32
MOSAICS = 24
CPU = torch.device("cpu")


def cell(tile: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """A random square of the tile, near the network's scale, turned and mirrored."""
    side = min(tile.width, CELL_PX * MPP / SOURCE_MPP * np.exp(rng.uniform(-0.2, 0.2)))
    x, y = rng.uniform(0, tile.width - side, 2)
    pixels = np.asarray(
        tile.resize((CELL_PX, CELL_PX), Image.Resampling.BICUBIC, (x, y, x + side, y + side))
    )
    return np.rot90(pixels[:: rng.choice([1, -1])], int(rng.integers(4)))


def mosaics(cells: Tensor) -> Tensor:
    """(4b, c, s, s) to (b, c, 2s, 2s). Borders between classes teach the network to outline."""
    _, channels, side, _ = cells.shape
    blocks = cells.reshape(-1, 2, 2, channels, side, side).permute(0, 3, 1, 4, 2, 5)
    return blocks.reshape(-1, channels, 2 * side, 2 * side)


def train(files: list[Path], steps: int, seed: int) -> HistoTiny:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    tiles = [Image.open(file).convert("RGB") for file in files]
    labels = np.array([CLASSES.index(file.parent.name) for file in files])
    # Classes are drawn equally often, and no one slide stands for a class.
    groups = [(file.parent.name, file.name[:3]) for file in files]
    sizes = Counter(groups)
    weights = np.array([sizes[group] ** -0.5 for group in groups])
    weights /= np.bincount(labels, weights)[labels]
    weights /= weights.sum()

    network = HistoTiny().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps)
    for _ in range(steps):
        rows = rng.choice(len(files), (MOSAICS, 4), p=weights)
        # Half of the mosaics are of one class, as the inside of a region is.
        for mosaic in rows[::2]:
            alike = weights * (labels == labels[mosaic[0]])
            mosaic[:] = rng.choice(len(files), 4, p=alike / alike.sum())
        pixels = np.stack([cell(tiles[row], rng) for row in rows.ravel()])
        images = mosaics(jitter_stain(to_images(pixels, CPU)))
        side = CELL_PX // STRIDE_PX
        classes = torch.from_numpy(labels[rows]).view(-1, 1, 1, 1).expand(-1, 1, side, side)
        logits = network.classify(images.contiguous(memory_format=torch.channels_last))
        loss = functional.cross_entropy(logits, mosaics(classes)[:, 0], label_smoothing=0.05)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.eval()


def score(network: HistoTiny, files: list[Path]) -> dict[str, float]:
    """Each tile is classified alone, by the mean of its probabilities."""
    side = 5 * STRIDE_PX
    pixels = np.stack([np.asarray(Image.open(file).resize((side, side))) for file in files])
    with torch.inference_mode():
        chances = network.classify(to_images(pixels, CPU)).softmax(1).mean((2, 3)).numpy()
    labels = np.array([CLASSES.index(file.parent.name) for file in files])
    is_lympho, lympho = labels == CLASSES.index("lympho"), chances[:, CLASSES.index("lympho")]
    return {
        "tiles": len(files),
        "lympho_tiles": int(is_lympho.sum()),
        "accuracy": float((chances.argmax(1) == labels).mean()),
        "lympho_auc": float(roc_auc_score(is_lympho, lympho)),
        "lympho_sensitivity": float((lympho[is_lympho] > 0.5).mean()),
        "lympho_specificity": float((lympho[~is_lympho] <= 0.5).mean()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--leave-out", nargs="+", default=["s04", "s06"])
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    files = sorted(options.tiles.glob("*/*.jpg"))
    held_out = [file for file in files if file.name[:3] in options.leave_out]
    network = train(sorted(set(files) - set(held_out)), options.steps, options.seed)
    weights = {key: value.contiguous() for key, value in network.state_dict().items()}
    safetensors.torch.save_file(weights, options.weights)
    print(json.dumps(score(network, held_out), indent=2))


if __name__ == "__main__":
    main()
