"""CARMIL as its equations are printed, with dense matrices: the baseline of the speed figures."""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from carmil import CARMIL, BagBatch, cox_loss


def adjacency(positions: Tensor, sampled: bool | None, k: int) -> tuple[Tensor, Tensor]:
    """A, and A + I with rows that sum to 1. Rows are in reading order, which breaks ties."""
    count = len(positions)
    x, y = positions.int().T
    keys = ((x[:, None] - x).square_() + (y[:, None] - y).square_()).mul_(count)
    keys += torch.arange(count, dtype=torch.int32, device=x.device)
    keys, nearest = keys.topk(k + 1, largest=False)
    distances = (keys[:, 1:] // count).sqrt()
    spacing = distances[:, -1].quantile(0.5) / 2**0.5 if sampled else 1
    weights = (-distances / spacing / 2).exp()
    a = weights.new_zeros(count, count).scatter_(1, nearest[:, 1:], weights)
    looped = functional.normalize(functional.pad(weights, (1, 0), value=1), p=1)
    return a, torch.zeros_like(a).scatter_(1, nearest, looped)


class DenseLearner:
    """Starts from the weights of `network`. A CPU takes bags one by one, and a GPU all at once."""

    def __init__(self, network: CARMIL) -> None:
        self.network = copy.deepcopy(network)
        rate = network.settings.learning_rate
        self.optimiser = torch.optim.Adam(self.network.parameters(), rate, fused=True)

    def graphs(self, batch: BagBatch) -> list[tuple[Tensor, Tensor]]:
        device, k = batch.features.device, self.network.settings.k
        return [
            adjacency(torch.from_numpy(own.positions[0]).to(device), own.sampled[0], k)
            for own in batch.layouts
        ]

    def step(self, batch: BagBatch, graphs: list[tuple[Tensor, Tensor]] | None = None) -> Tensor:
        assert self.network.car
        encoder, decoder = self.network.car.parameters()
        graphs, bags = graphs or self.graphs(batch), list(batch.features)
        if batch.features.is_cuda:
            a, mixing = map(torch.stack, map(list, zip(*graphs, strict=True)))
            graphs, bags = [(a, mixing)], [batch.features]
        encoded, penalties = [], []
        for features, (a, mixing) in zip(bags, graphs, strict=True):
            encoded.append(mixing @ features.relu() @ encoder.T)
            u = mixing @ encoded[-1].relu() @ decoder.T
            penalties.append(functional.binary_cross_entropy_with_logits(u @ u.mT, a))
        risk = self.network.mil(torch.stack(encoded).view_as(batch.features), batch.mask).risk
        loss = (cox_loss(risk, *batch.targets) + torch.stack(penalties).mean()) / 2
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return loss.detach()
