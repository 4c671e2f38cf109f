"""`doctor`: what is installed, and what is ready to use."""

import platform
from importlib.metadata import version

import openslide
import torch

from carmil import MIL_MODELS
from gcunet import NETWORKS
from wsi_cli.workflows.summary import Summary
from wsi_core.models import choose_device
from wsi_graphs import grid_graph
from wsi_tiling.encoders import ENCODERS, histo_tiny
from wsi_tiling.slide import available_cpus


def doctor() -> Summary:
    """Versions, the device that `auto` picks, and which encoders load with no download."""
    versions = {"python": platform.python_version(), "openslide": openslide.__library_version__}
    versions |= {name: version(name) for name in ("wsi-cli", "torch", "dgl", "timm", "numpy")}
    device = choose_device()
    model = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    encoders = [
        {"encoder": name, "ready": entry.is_ready, "licence": entry.licence}
        for name, entry in ENCODERS.items()
        if name != histo_tiny.NAME  # The same as histo-tiny.
    ]
    graphs_work = grid_graph([(0, 0), (0, 1)]).num_edges() == 2
    return Summary(
        values={
            "versions": versions,
            "device": str(device),
            "cpus": available_cpus(),
            "graphs_work": graphs_work,
            "encoders": encoders,
            "mil_models": list(MIL_MODELS),
            "networks": list(NETWORKS),
        },
        facts={
            "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
            "Device": f"{device} ({model})",
            "CPUs": available_cpus(),
            "DGL graphs work": graphs_work,
            "For --mil": ", ".join(MIL_MODELS),
            "For --network": ", ".join(NETWORKS),
        },
        rows=encoders,
    )
