"""Run the installed command line on one synthetic slide, in the current folder.

This touches every file that is shipped beside the code: weights, templates and type markers.
"""

import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide

PACKAGES = (
    "carmil",
    "gcunet",
    "graph_metrics",
    "wsi_cli",
    "wsi_cohort",
    "wsi_core",
    "wsi_graphs",
    "wsi_tiling",
)

with tempfile.TemporaryDirectory() as folder:
    slide = synthetic_slide(0)
    write_pyramid(Path(folder, "synthetic-slide.tiff"), slide.pixels, slide.mpp)
    command = ["wsi-cli", "segment-tls", "synthetic-slide.tiff", "-o", "out"]
    subprocess.run(command, cwd=folder, check=True)
    assert Path(folder, "out", "report.html").is_file()
assert all(files(package).joinpath("py.typed").is_file() for package in PACKAGES)
