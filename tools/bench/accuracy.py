"""GCUNet's `small` preset on the GlaS glands, the only real outlines at hand. They are not TLS."""

import tempfile
import time

import torch

from real_data import real_data
from wsi_cli import workflows


def glas(device: torch.device) -> None:
    folder, start = real_data() / "glas", time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        run = workflows.Run(device=str(device))
        result = workflows.train_tls(
            folder / "slides.csv", out, annotations=folder / "annotations", run=run
        )
    print(f"GlaS test patients: mF1 {result['mf1']:.3f} in {time.perf_counter() - start:.0f} s")
