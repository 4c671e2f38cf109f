"""The weights that a training starts from: published ones, an earlier model's, or new ones."""

import numpy as np
import torch

from gcunet.examples import TileSampler
from gcunet.model import TlsConfig, TlsModel
from gcunet.networks.base import SegmentationNetwork
from gcunet.networks.context import Standardise
from gcunet.settings import TlsSettings
from wsi_core import InputError

_STATISTICS_TILES = 4096
_WARM_UP_TILES = 48
_WARM_UP_RATE = 3e-3


def starting_network(config: TlsConfig, parent: TlsModel | None = None) -> SegmentationNetwork:
    network = config.build()
    if parent:
        _inherit(network, config, parent)
    elif config.settings.pretrained_detail and (name := network.published_weights):
        try:
            network.load_pretrained(name)
        except Exception as error:  # The hub's clients share no base class for their failures.
            cause = f"these weights could not be loaded ({str(error).partition(chr(10))[0]})"
            remedy = 'Check the connection, or set pretrained_detail = "" to start from nothing.'
            raise InputError(name, cause, remedy) from error
    return network


def _inherit(network: SegmentationNetwork, config: TlsConfig, parent: TlsModel) -> None:
    """Classes of the same name keep their logits, and new ones start afresh."""
    refusal = InputError(
        "--from-model",
        "that model has another network, size or encoder than these settings",
        "Leave those settings out, so that it gives them.",
    )
    theirs, weights = parent.config.encoder, parent.network.state_dict()
    if config.encoder and theirs and not config.encoder.computes_the_same_as(theirs):
        raise refusal
    rows = {name.casefold(): row for row, name in enumerate(("", *parent.classes))}
    try:
        for key, own in network.state_dict().items():
            if "head" in key.split("."):
                for row, name in enumerate(("", *config.classes)):
                    if name.casefold() in rows:
                        own[row] = weights[key][rows[name.casefold()]]
                weights[key] = own
        network.load_state_dict(weights)
    except (KeyError, RuntimeError) as error:
        raise refusal from error


def prime_context(
    network: SegmentationNetwork, sampler: TileSampler, settings: TlsSettings
) -> None:
    """Teach the graph layers each tile's classes from its cached features, which takes seconds.

    Through one token among many, a short training hardly reaches them.
    """
    device, rng = next(network.parameters()).device, np.random.default_rng(settings.seed)
    for layer in network.modules():
        if isinstance(layer, Standardise):
            tiles = sampler.locate(sampler.draw(_STATISTICS_TILES, rng))
            layer.fit(torch.from_numpy(np.stack([slide.bag.features[row] for slide, row in tiles])))
    labelled, _, *classes = sampler.shares
    shares = torch.from_numpy(
        np.stack([labelled - np.sum(classes, axis=0), *classes], axis=1)
    ).float()
    head = torch.nn.Linear(settings.context_width, shares.shape[1]).to(device)
    optimiser = torch.optim.AdamW(
        [*network.parameters(), *head.parameters()], _WARM_UP_RATE, fused=True
    )
    for _ in range(settings.context_warm_up):
        part, features = sampler.neighbourhoods(drawn := sampler.draw(_WARM_UP_TILES, rng))
        logits = head(network.context(part.graph, features.to(device))[part.targets])
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, shares[drawn].to(device)).backward()
        optimiser.step()
