import numpy as np
import pytest
import timm
import torch
from torch.testing import assert_close

from gcunet import GCUNet, preset_settings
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
