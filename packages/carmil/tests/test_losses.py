import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from torch.nn import functional
from torch.testing import assert_close

from carmil import CAR, car_loss, cox_loss
from carmil.layout import Layouts
from wsi_core import InputError
from wsi_graphs import knn_graph


def efron_by_loops(risk, time, event):
    total = risk.sum() * 0
    for moment in time[event].unique():
        tied = event & (time == moment)
        for earlier in range(int(tied.sum())):
            share = earlier / int(tied.sum())
            total = (
                total + (risk[time >= moment].exp().sum() - share * risk[tied].exp().sum()).log()
            )
        total = total - risk[tied].sum()
    return total / len(risk)


def assert_same_with_gradients(ours, theirs, x):
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(3 * ours, x), torch.autograd.grad(3 * theirs, x))


@given(st.sampled_from([1, 2, 40, 256, 257, 600]), st.integers(1, 9))
def test_car_loss_matches_the_dense_cross_entropy(count, k):
    torch.manual_seed(k)
    graph, u = (
        knn_graph(torch.rand(count, 2) * 30, k),
        torch.randn(count, 5).double().requires_grad_(),
    )
    a = torch.zeros(count, count).index_put(graph.edges()[::-1], graph.edata["weight"]).double()
    expected = functional.binary_cross_entropy_with_logits(u @ u.T, a)
    assert_same_with_gradients(car_loss(u, graph), expected, u)


def test_large_bags_and_large_logits_stay_exact():
    u, graph = 3 * torch.randn(2600, 8), knn_graph(torch.rand(2600, 2) * 50)
    a = torch.zeros(2600, 2600).index_put(graph.edges()[::-1], graph.edata["weight"])
    expected = functional.binary_cross_entropy_with_logits(u.requires_grad_() @ u.T, a)
    assert_same_with_gradients(car_loss(u, graph), expected, u)


@given(st.lists(st.sampled_from([1, 7, 40, 300, 1100]), min_size=1, max_size=5))
def test_a_padded_batch_has_the_mean_penalty_of_its_bags(sizes):
    torch.manual_seed(len(sizes))
    car, features = (
        CAR(3, encoder_layers=2).double(),
        torch.randn(len(sizes), max(sizes), 3).double(),
    )
    positions = [torch.rand(size, 2) * 30 for size in sizes]
    alone = [car(bag[: len(own)], own) for bag, own in zip(features, positions, strict=True)]
    z, penalty = car(features, positions)
    for row, (own, _) in zip(z, alone, strict=True):
        assert_close(row[: len(own)], own)
    expected = sum(own for _, own in alone) / len(sizes)
    assert_same_with_gradients(penalty, expected, car.encoder[0].linear.weight)


def test_sampled_columns_estimate_the_penalty_without_bias():
    torch.manual_seed(0)
    car, features = CAR(3), 9 * torch.randn(2, 90, 3)
    layouts = Layouts([torch.rand(size, 2) for size in (90, 30)])
    exact, car.columns = car(features, layouts)[1].item(), 8
    draws = [car(features, layouts)[1].item() for _ in range(1600)]
    assert abs(np.mean(draws) - exact) < 3 * np.std(draws) / 40 < 0.02 * exact


@given(
    st.lists(st.tuples(st.floats(-5, 5), st.integers(0, 4), st.booleans()), min_size=1, max_size=20)
)
def test_cox_loss_matches_efrons_formula(rows):
    risk, time, event = map(torch.tensor, zip(*rows, strict=True))
    risk = risk.double().requires_grad_()
    assert_same_with_gradients(cox_loss(risk, time, event), efron_by_loops(risk, time, event), risk)


def test_cox_loss_matches_lifelines():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.normal(size=80), "t": rng.integers(1, 9, 80), "e": rng.random(80) < 0.7}
    )
    fit = CoxPHFitter().fit(table, "t", "e")
    loss = cox_loss(torch.tensor(table["x"] * fit.params_["x"]), table["t"], table["e"])
    assert float(loss) == pytest.approx(-fit.log_likelihood_ / 80)


def test_cox_loss_takes_any_coding_and_half_precision():
    risk, time, event = (
        torch.tensor([100.0, -100, 3]),
        torch.tensor([3, 1, 2]),
        torch.tensor([1, 1, 0]),
    )
    expected = cox_loss(risk, time, event)
    assert float(expected) == pytest.approx(200 / 3)
    assert_close(cox_loss(risk.half()[:, None], time.float(), event.bool()[:, None]), expected)
    assert cox_loss(risk, time, event * 0) == 0
    with pytest.raises(InputError, match="0 or 1"):
        cox_loss(risk, time, event + 1)


@pytest.mark.gpu
def test_losses_agree_on_a_gpu():
    u, graph, time = torch.randn(600, 8), knn_graph(torch.rand(600, 2)), torch.randint(9, (600,))
    assert_close(car_loss(u.cuda(), graph).cpu(), car_loss(u, graph), atol=1e-4, rtol=1e-4)
    assert_close(cox_loss(u[:, 0].cuda(), time, time > 2).cpu(), cox_loss(u[:, 0], time, time > 2))
