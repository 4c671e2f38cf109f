"""More workers, and more slides."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from tls_slides import write_slide
from wsi_cli import workers, workflows
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide

# Runs a command, and then tells what its own process took, without the workers.
_DRIVER = """
import json, resource, sys
from wsi_cli.app import app
app(sys.argv[1:], standalone_mode=False)
own = resource.getrusage(resource.RUSAGE_SELF)
peak_kb = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
print(json.dumps([own.ru_utime + own.ru_stime, peak_kb * 1024 / 1e9]))
"""


def _timed(*arguments: object) -> tuple[float, float, float]:
    """The whole command's seconds; the driver's CPU seconds and peak GB."""
    start, command = time.perf_counter(), [sys.executable, "-c", _DRIVER, *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True)
    seconds, peak = json.loads(done.stdout.splitlines()[-1])
    return time.perf_counter() - start, seconds, peak


def two_workers(_: torch.device) -> None:
    """`embed`, from when the workers have started and loaded their network."""
    seconds = []
    with tempfile.TemporaryDirectory() as root:
        slides = [write_slide(Path(root), str(name), (1, 1), 0) for name in range(10)]
        for count in (1, 2):
            with (
                patch.dict(os.environ, WSI_CPUS=str(count)),
                workers.LocalWorkers(count, "cpu") as pool,
            ):
                embed = partial(
                    workflows.embed,
                    encoder="resnet18.a1_in1k",
                    run=workflows.Run(device="cpu", executor=pool),
                )
                embed(slides[:2], f"{root}/warm-{count}", max_tiles=4)
                start = time.perf_counter()
                embed(slides, f"{root}/{count}")
                seconds.append(time.perf_counter() - start)
    one, two = seconds
    print(
        f"embed, 10 slides, single-threaded workers: one {one:.1f} s, two {two:.1f} s; "
        f"{one / two:.2f}x"
    )


def many_slides(_: torch.device) -> None:
    with tempfile.TemporaryDirectory() as root:
        write_pyramid(
            tiny := Path(root, "tiny.tif"), synthetic_slide(0, side_um=240, tls=()).pixels, 1.0
        )
        for count in (1000, 10_000):
            (slides := Path(root, str(count))).mkdir()
            for number in range(count):
                (slides / f"synthetic-{number}.tif").write_bytes(tiny.read_bytes())
            out = Path(root, f"tiles-{count}")
            whole, own, peak = _timed("tile", slides, "-o", out, "--processes", 2)
            size = (out / "report.html").stat().st_size / 1e6
            print(
                f"tile, {count:,} slides: {whole:.0f} s; the driver {own:.1f} s of CPU and "
                f"{peak:.2f} GB; a report of {size:.0f} MB",
                flush=True,
            )
