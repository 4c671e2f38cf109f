"""One of two processes under torchrun: check the team's gradients, and then run the command."""

import copy
import sys

import numpy as np
import torch

from gcunet import GCUNet, preset_settings
from gcunet.examples import Batch
from gcunet.team import Team
from gcunet.training import Learner, team_loss
from wsi_cli.app import app
from wsi_graphs import grid_graph, khop_subgraph

if __name__ == "__main__":
    torch.manual_seed(0)
    team, rng = Team("cpu"), np.random.default_rng(0)
    settings = preset_settings(tile_px=32, margin_px=0, stain_jitter=0, context_dropout=0)
    # Evaluation mode freezes the batch statistics, which only GPUs can share.
    alone = Learner(GCUNet(3, 5, settings), settings).eval()
    together = team.averaging(copy.deepcopy(alone))
    graph, features = grid_graph(np.argwhere(np.ones((9, 9)))), torch.randn(81, 5)
    pixels, labels = (
        rng.integers(256, size=(5, 32, 32, 3), dtype="u1"),
        rng.integers(3, size=(5, 32, 32), dtype="u1"),
    )
    labels[1, :20] = 255

    def batch(rows):
        part = khop_subgraph(graph, np.arange(0, 80, 16)[rows], 3)
        return Batch(pixels[rows], labels[rows], None, part, features[part.nodes])

    team_loss(together, batch(slice(team.rank, None, 2)), team).backward()
    team_loss(alone, batch(slice(None)), Team("cpu", is_joined=False)).backward()
    assert team.size == 2
    torch.testing.assert_close(*([p.grad for p in own.parameters()] for own in (together, alone)))
    print("the gradients agree", file=sys.stderr)
    app()
