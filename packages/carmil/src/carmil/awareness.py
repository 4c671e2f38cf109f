"""What a spatial encoder makes of a slide, for DeltaCon and the paper's figure 3."""

import numpy as np
import torch
from numpy.typing import NDArray

from carmil.draws import Rows, layout_of
from carmil.layout import Layouts
from carmil.network import CARMIL
from wsi_core import TileBag
from wsi_core.models import seeded


@torch.inference_mode()
def encoded_tiles(network: CARMIL, bag: TileBag, rows: Rows) -> NDArray[np.float32]:
    """The embedding Z of these rows, on the graph among them."""
    features = torch.from_numpy(bag.features[rows]).to(next(network.parameters()).device)
    layouts = Layouts([layout_of([bag.grid], [rows], network.settings.sampling)])
    return network.encode(features[None], layouts)[0][0].cpu().numpy()


def untrained_twin(network: CARMIL, dim: int) -> CARMIL:
    """The control: any graph layer smooths features, and smoothing alone raises DeltaCon."""
    with seeded(network.settings.seed):
        return CARMIL(dim, network.settings).to(next(network.parameters()).device).eval()
