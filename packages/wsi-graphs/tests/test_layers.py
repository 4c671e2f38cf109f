import importlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from wsi_graphs import (
    ChebyshevGraphConv,
    Edges,
    MeanGraphConv,
    NeighbourAttention,
    SoftmaxGraphConv,
    SymmetricGraphConv,
    dgl,
    grid_graph,
    khop_subgraph,
    knn_graph,
)

dgl_nn = importlib.import_module("dgl.nn")
lattices = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=2, max_size=30, unique=True
)
LAYERS = [
    lambda: MeanGraphConv(4, 4),
    lambda: SymmetricGraphConv(4, 4),
    lambda: SoftmaxGraphConv(4),
]
ALL_LAYERS = [*LAYERS, lambda: ChebyshevGraphConv(4, 4), lambda: NeighbourAttention(4, 2)]
GRID = np.argwhere(np.ones((9, 9)))


def features(count):
    torch.manual_seed(count)
    return torch.randn(count, 4, requires_grad=True)


def assert_same_with_gradients(ours, theirs, *inputs):
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    upstream = torch.randn_like(ours)
    gradients = (torch.autograd.grad(out, inputs, upstream) for out in (ours, theirs))
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


@given(lattices)
def test_mean_convolution_matches_the_dense_equation_and_dgl(tiles):
    graph, x, layer = knn_graph(tiles, 3), features(len(tiles)), MeanGraphConv(4, 6)
    a = torch.eye(len(tiles)).index_put(graph.edges()[::-1], graph.edata["weight"])
    expected = a / a.sum(1, keepdim=True) @ x.relu() @ layer.linear.weight.T
    assert_same_with_gradients(layer(graph, x), expected, x, layer.linear.weight)

    looped = dgl.add_self_loop(graph, fill_data=1.0)
    weights = dgl_nn.EdgeWeightNorm("right")(looped, looped.edata["weight"])
    theirs = dgl_nn.GraphConv(4, 6, norm="none", weight=False, bias=False)
    assert_close(layer(graph, x), theirs(looped, x.relu(), layer.linear.weight.T, weights))


@given(lattices)
def test_symmetric_convolution_matches_dgl(tiles):
    graph, x, layer = grid_graph(tiles), features(len(tiles)), SymmetricGraphConv(4, 6)
    theirs = dgl_nn.GraphConv(4, 6, weight=False, bias=False, activation=torch.relu)
    expected = theirs(dgl.add_self_loop(graph), x, layer.linear.weight.T)
    assert_same_with_gradients(layer(graph, x), expected, x, layer.linear.weight)


@given(lattices, st.sampled_from([0.3, 1.0, -2.0, 40.0]))
def test_softmax_aggregation_matches_brute_force_and_dgl(tiles, temperature):
    graph, x, layer = (
        grid_graph([*tiles, (9, 9), (9, 10)]),
        features(len(tiles) + 2),
        SoftmaxGraphConv(4),
    )
    layer.temperature.data.fill_(temperature)
    messages = [x[graph.predecessors(node)].relu() + 1e-7 for node in range(len(x))]
    pooled = torch.stack([((layer.temperature * m).softmax(0) * m).sum(0) for m in messages])
    assert_same_with_gradients(layer(graph, x), layer.mlp(x + pooled), x, layer.temperature)

    sent = (x.relu() + 1e-7)[graph.edges()[0]]
    pooled = dgl.ops.copy_e_sum(graph, dgl.ops.edge_softmax(graph, temperature * sent) * sent)
    assert_close(layer(graph, x), layer.mlp(x + pooled))


@given(lattices, st.integers(1, 5))
def test_chebyshev_convolution_matches_dgl(tiles, terms):
    graph, x = grid_graph([*tiles, (9, 9), (9, 10)]), features(len(tiles) + 2)
    layer, theirs = ChebyshevGraphConv(4, 6, terms), dgl_nn.ChebConv(4, 6, terms, activation=None)
    theirs.linear = layer.linear
    assert_same_with_gradients(layer(graph, x), theirs(graph, x, [2.0]), x, layer.linear.weight)


@given(st.sampled_from([2, 30, 128, 300]), st.integers(1, 20))
def test_neighbour_attention_matches_dgl(count, k):
    x, layer = features(count), NeighbourAttention(4, heads=2)
    graph = knn_graph(torch.rand(count, 2), k)
    query, key, value = layer.project(9 * x).view(count, 3, 2, 2).unbind(1)
    scores = (dgl.ops.u_dot_v(graph, key, query) / 2**0.5).clamp(-5, 5)
    pooled = dgl.ops.u_mul_e_sum(graph, value, dgl.ops.edge_softmax(graph, scores))
    assert_same_with_gradients(layer(graph, 9 * x), layer.output(pooled.flatten(1)), x)


def test_stacked_graphs_stay_apart():
    parts = [Edges.of(knn_graph(GRID[:count]), torch.device("cpu")) for count in (20, 12)]
    x = features(40)
    product = Edges.stacked(parts, 20, torch.device("cpu")) @ x
    assert_close(product, torch.cat([parts[0] @ x[:20], parts[1] @ x[20:32], torch.zeros(8, 4)]))


@pytest.mark.parametrize("make", LAYERS)
@pytest.mark.parametrize("build", [grid_graph, knn_graph])
@pytest.mark.parametrize("hops", [1, 3])
def test_a_subgraph_gives_the_whole_graphs_result(make, build, hops):
    graph, x, targets = build(GRID), features(81), [40, 3, 80]
    part = khop_subgraph(graph, targets, hops)
    whole, local = x, x[part.nodes]
    for layer in (make() for _ in range(hops)):
        whole, local = layer(graph, whole), layer(part.graph, local)
    assert_close(local[part.targets], whole[targets])


@pytest.mark.parametrize("make", ALL_LAYERS)
def test_a_lone_tile_and_mixed_precision(make):
    with torch.autocast("cpu", torch.bfloat16):
        outputs = [make()(knn_graph(GRID[:count]), features(count)) for count in (1, 20)]
    sum(output.float().sum() for output in outputs).backward()
    assert all(output.isfinite().all() for output in outputs)


@pytest.mark.gpu
@pytest.mark.parametrize("make", ALL_LAYERS)
def test_layers_agree_on_a_gpu(make):
    graph, x, layer = knn_graph(GRID), features(81), make()
    expected = layer(graph, x).detach()
    assert_close(layer.cuda()(graph, x.cuda()).cpu(), expected, atol=1e-4, rtol=1e-4)
