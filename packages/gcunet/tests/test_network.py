import numpy as np
import pytest
import timm
import torch
from torch.nn import functional
from torch.testing import assert_close

from gcunet import NETWORKS, GCUNet, preset_settings
from gcunet.networks.dtmformer import cluster
from wsi_graphs import grid_graph, khop_subgraph

GRID = np.argwhere(np.ones((9, 9)))


@pytest.mark.parametrize("layer", ["softmax", "gcn"])
def test_context_reaches_three_tiles_and_a_subgraph_gives_the_same(layer):
    torch.manual_seed(0)
    network = GCUNet(4, 10, preset_settings("small", context_layer=layer)).eval()
    graph, features = grid_graph(GRID), torch.randn(81, 10, requires_grad=True)
    context = network.context(graph, features)[[40]]
    logits = network(torch.rand(1, 3, 128, 128), context)
    assert logits.shape == (1, 4, 128, 128)
    logits.square().sum().backward()
    reached = features.grad.abs().sum(1) > 0
    assert reached.tolist() == (np.abs(GRID - 4).sum(1) <= 3).tolist()
    assert all(parameter.grad is not None for parameter in network.parameters())
    part = khop_subgraph(graph, [40], network.hops)
    assert_close(network.context(part.graph, features[part.nodes])[part.targets], context)


def test_the_paper_preset_is_timms_r50_vit_b_with_a_context_token(monkeypatch):
    hybrid = timm.create_model("vit_base_r50_s16_224").eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: hybrid)
    network, images = GCUNet(4, 1024, "paper").eval(), torch.rand(1, 3, 224, 224)
    network.load_pretrained("the published weights")
    with torch.no_grad():
        detail, skips = network.encoder(images)
        assert [tuple(skip.shape[1:3]) for skip in skips] == [(512, 28), (256, 56), (64, 112)]
        # With timm's class token as the context token, DCFusion must be timm's transformer.
        network.fusion.context_token.bias.copy_((hybrid.cls_token + hybrid.pos_embed[:, :1])[0, 0])
        fused = network.fusion(detail, torch.zeros(1, 128)).flatten(2).transpose(1, 2)
        assert_close(fused, hybrid.forward_features(images * 2 - 1)[:, 1:], atol=1e-4, rtol=1e-4)
        assert network(images, torch.zeros(1, 128)).shape == (1, 4, 224, 224)


def context_for(network, settings, images, vectors):
    kinds = {
        "graph": vectors,
        "surroundings": functional.avg_pool2d(functional.pad(images, (96,) * 4), 4),
    }
    return kinds.get(network.context_kind(settings))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_network_learns_to_outline(name, device):
    torch.manual_seed(0)
    settings = preset_settings("small", tile_px=64, margin_px=0)
    network = NETWORKS[name](2, 4, settings).to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(network.parameters(), 0.004)

    def example(count):
        labels = functional.interpolate(torch.randn(count, 1, 3, 3), (64, 64), mode="bicubic") > 0
        images = (0.6 - 0.3 * labels + 0.1 * torch.randn(count, 3, 64, 64)).to(device)
        vectors = torch.zeros(count, 32, device=device)
        return (
            images,
            context_for(network, settings, images, vectors),
            labels[:, 0].long().to(device),
        )

    for _ in range(40):
        optimiser.zero_grad()
        network.loss(*example(2)).backward()
        optimiser.step()
    images, context, labels = example(4)
    logits = network.eval()(images, context)
    assert (logits.argmax(1) == labels).float().mean() > 0.88
    alone = network(images[:1], None if context is None else context[:1])
    assert_close(alone, logits[:1], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "millions"),
    # The first three are their papers' own counts.
    [
        ("unet", 31.0),
        ("swin-unet", 27.2),
        ("h2former", 33.7),
        ("attention-unet", 33.1),
        ("dtmformer", 32.1),
        ("hooknet", 12.7),
    ],
)
def test_full_size_networks(name, millions):
    settings = preset_settings("paper")
    with torch.device("meta"):
        network, images = NETWORKS[name](4, 0, settings), torch.empty(2, 3, 224, 224)
        assert network(images, images).shape == (2, 4, 224, 224)
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.06)


@pytest.mark.parametrize("name", ["swin-unet", "h2former"])
def test_baselines_take_timms_published_weights(name, monkeypatch):
    network = NETWORKS[name](4, 0, preset_settings("paper"))
    published = timm.create_model(network.published_weights)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: published)
    network.load_pretrained(network.published_weights)
    ours, theirs = (
        {w.sum().item() for w in own.parameters() if w.ndim > 1} for own in (network, published)
    )
    assert len(ours & theirs) > 30


@pytest.mark.parametrize("fusion", ["none", "cat", "dot", "dcfusion"])
@pytest.mark.parametrize("layers", [0, 6])
def test_each_fusion_lets_the_context_in_from_as_far_as_its_layers_reach(fusion, layers):
    torch.manual_seed(0)
    settings = preset_settings(
        "small", fusion=fusion, context_layers=layers, tile_px=32, margin_px=0
    )
    network, features = GCUNet(4, 10, settings).eval(), torch.randn(81, 10, requires_grad=True)
    if fusion == "none":
        assert network.context_kind(settings) is None
        assert (
            network.state_dict().keys() == NETWORKS["transunet"](4, 0, settings).state_dict().keys()
        )
        return
    network(
        torch.rand(1, 3, 32, 32), network.context(grid_graph(GRID), features)[[40]]
    ).sum().backward()
    assert (features.grad.abs().sum(1) > 0).tolist() == (np.abs(GRID - 4).sum(1) <= layers).tolist()


def test_hooknet_hooks_the_middle_of_its_surroundings():
    network = NETWORKS["hooknet"](2, 0, preset_settings("small")).eval()
    around = torch.rand(1, 3, 128, 128)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.constant_(layer.weight, 1 / layer.weight[0].numel())
    network(torch.ones(1, 3, 128, 128), around.fill_(1).requires_grad_()).sum().backward()
    weights = around.grad.sum((0, 1, 2))
    assert (weights @ torch.arange(128.0) / weights.sum()).item() == pytest.approx(63.5, abs=4)


def test_density_peaks_find_clear_clusters():
    torch.manual_seed(0)
    points = (10 * torch.eye(4).repeat_interleave(8, 0) + torch.randn(32, 4) / 9)[None]
    groups = cluster(torch.cdist(points, points), torch.zeros(1, 32), 4).view(4, 8)
    assert (groups == groups[:, :1]).all()
    assert sorted(groups[:, 0].tolist()) == [0, 1, 2, 3]


@pytest.mark.parametrize("name", NETWORKS)
def test_mixed_precision_and_placement_as_far_as_a_cpu_can_tell(name):
    torch.manual_seed(0)
    settings, images = preset_settings("small", tile_px=64, margin_px=0), torch.rand(2, 3, 64, 64)
    network = NETWORKS[name](3, 4, settings).eval()
    context, labels = (
        context_for(network, settings, images, torch.randn(2, 32)),
        torch.randint(3, (2, 64, 64)),
    )
    with torch.autocast("cpu", torch.bfloat16):
        loss = network.loss(images, context, labels)
    loss.backward()
    assert loss.item() == pytest.approx(network.loss(images, context, labels).item(), rel=0.02)
    # A tensor that is made on the CPU inside the network would not mix with these.
    elsewhere = [None if own is None else own.to("meta") for own in (images, context, labels)]
    assert network.to("meta").loss(*elsewhere).is_meta
