"""A risk that is a sum over tiles (Javed et al. 2022)."""

from torch import Tensor, nn

from carmil.mil.base import MilOutput, mlp, softmax_over_tiles


class AdditiveMIL(nn.Module):
    """risk = Σ (MLP(aᵢ xᵢ) − MLP(0)).

    Without the second term every tile would add the MLP's biases, and so a second slide would
    change a patient's risk by its size alone.
    """

    def __init__(self, dim: int, width: int = 256) -> None:
        super().__init__()
        self.score = nn.Sequential(
            *(nn.Linear(dim, width), nn.BatchNorm1d(width), nn.LeakyReLU(0.2)),
            *(nn.Linear(width, width), nn.BatchNorm1d(width), nn.LeakyReLU(0.2)),
            nn.Linear(width, 1),
        )
        self.embed = nn.Linear(dim, width)
        self.head = nn.Sequential(nn.ReLU(), *mlp(width, width, 1))

    def forward(self, features: Tensor, mask: Tensor) -> MilOutput:
        tiles = features[mask]  # Padding must not reach the normalisation.

        def padded(values: Tensor) -> Tensor:
            return values.new_zeros(*mask.shape, 1).index_put((mask,), values)

        attention = softmax_over_tiles(padded(self.score(tiles)), mask)
        scaled = attention[mask][:, None] * (tiles @ self.embed.weight.T)
        # The difference is tiny beside each side, and the sum has thousands of them.
        terms = padded(_difference(self.head, self.embed.bias, scaled))[..., 0]
        return MilOutput(terms.sum(1), attention, terms)


def _difference(layers: nn.Sequential, base: Tensor, change: Tensor) -> Tensor:
    """layers(base + change) − layers(base), for linear layers and ReLUs, with no cancellation."""
    for layer in layers:
        if isinstance(layer, nn.Linear):
            change = change @ layer.weight.T
        else:
            change = (change + base.clamp(max=0)).maximum(-base.relu())
        base = layer(base)
    return change
