import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from carmil import CARMIL, MIL_MODELS, SurvivalSettings, mil_builder
from carmil.draws import covering_rows, layout_of, training_rows
from carmil.layout import Layout
from carmil.network import check_model
from carmil.prediction import explain, predict
from wsi_core import InputError, TileBag, TileGrid

GRID = np.argwhere(np.ones((12, 12))).astype(float)
every_model = pytest.mark.parametrize("mil", MIL_MODELS)


def bag_of(count):
    features = np.random.default_rng(count).normal(size=(count, 6)).astype(np.float32)
    return TileBag(features, TileGrid(positions=GRID[:count]))


@every_model
@pytest.mark.parametrize("car", [True, False])
@pytest.mark.parametrize("count", [1, 7, 40])
def test_companions_padding_and_tile_order_change_no_risk(mil, car, count):
    torch.manual_seed(0)
    network, features = CARMIL(6, mil=mil, car=car).double().eval(), torch.randn(count, 6).double()
    order, batch = torch.randperm(count), torch.randn(3, 144, 6).double()
    batch[1, :count] = features[order]
    mask = torch.arange(144) < torch.tensor([[144], [count], [20]])
    alone = network([features], [GRID[:count]])
    joined = network(batch, [GRID, GRID[order.tolist()], GRID[:20]], mask)
    assert_close(joined.risk[1], alone.risk[0])
    if alone.attention:
        assert alone.attention[0].sum().item() == pytest.approx(1)
        assert_close(joined.attention[1], alone.attention[0][order])


@every_model
def test_every_model_learns_and_points_at_the_tiles_that_matter(mil):
    torch.manual_seed(0)
    network = CARMIL(6, mil=mil, car=False)
    optimiser = torch.optim.Adam(network.parameters(), 0.1 if mil == "meanpool" else 0.003)
    layouts, wanted = [Layout((GRID[:24],), (False,))] * 4, torch.tensor([-1.0, -1, 1, 1])
    for _ in range(60):
        features = torch.randn(4, 24, 6) / 4
        features[2:, :6, 0] += 3
        loss = (network(features, layouts).risk - wanted).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    bags = [TileBag(own.numpy(), TileGrid(positions=GRID[:24])) for own in features]
    low, high = (explain([network.eval()], [bags[index]], [1]) for index in (0, 3))
    assert high.risks - low.risks > 1
    assert high.risks == pytest.approx(predict([network], bags[3:]), abs=1e-5)
    assert high.contributions[0][:6].mean() > high.contributions[0][6:].mean()


def test_contributions_are_exact_where_the_risk_is_a_sum():
    bags = [bag_of(100), bag_of(100)]
    network = CARMIL(6, mil="meanpool", car=False, tiles=30).eval()
    own = network.mil.head(torch.from_numpy(bags[0].features))[:, 0].detach().numpy()
    assert explain([network], bags, [2]).contributions[1] == pytest.approx(
        (own - own.mean()) / 2, abs=1e-5
    )

    model, tiles = mil_builder("additivemil")(6).double().eval(), torch.randn(1, 9, 6).double()
    whole = nn.Sequential(model.embed, model.head)
    risk, attention, terms = model(tiles, torch.ones(1, 9, dtype=torch.bool))
    assert_close(terms, (whole(attention[..., None] * tiles) - whole(0 * tiles))[..., 0])
    assert_close(risk, terms.sum(1))


def test_the_transformers_shortcut_equals_torchs_attention():
    block, tokens = mil_builder("transformer")(16).second, torch.randn(2, 9, 16)
    theirs = nn.MultiheadAttention(16, 8, batch_first=True)
    theirs.in_proj_weight, theirs.out_proj = block.project.weight, block.output
    mixed, _ = theirs(*[block.norm(tokens)] * 3)
    assert_close(block(tokens), tokens + mixed)
    assert_close(block.first_token(tokens)[0], (tokens + mixed)[:, 0])


@given(st.integers(1, 144), st.integers(1, 60), st.sampled_from(["random", "blocks"]))
def test_draws_cover_every_tile_in_any_row_order_and_slides_stay_apart(count, tiles, sampling):
    grids, order = [bag_of(count).grid, bag_of(7).grid], np.random.default_rng(0).permutation(count)
    draws = list(covering_rows(grids, tiles, sampling))
    assert {(len(set(a)), len(set(b))) for a, b in draws} == {(min(tiles, count), min(tiles, 7))}
    assert set(np.concatenate([draw[0] for draw in draws])) == set(range(count))
    (again,) = next(covering_rows([grids[0].take(order)], tiles, sampling))
    assert order[again].tolist() == draws[0][0].tolist()
    edges, first = layout_of(grids, draws[0], sampling).edges(8), len(draws[0][0])
    assert ((edges.sources < first) == (edges.targets < first)).all()


def test_blocks_keep_true_neighbours_and_favour_no_tile():
    grid, rng = (
        TileGrid(positions=np.argwhere(np.ones((90, 90))).astype(float)),
        np.random.default_rng(0),
    )
    draws = [training_rows(grid, 1000, "blocks", rng) for _ in range(300)]
    assert (layout_of([grid], draws[:1], "blocks").edges(4).weights > 0.6).float().mean() > 0.85
    chances = np.bincount(np.concatenate(draws)).reshape(90, 90) / 300 * 8.1
    assert (chances[0].mean(), chances[30:60, 30:60].mean()) == pytest.approx((1, 1), abs=0.15)


def test_a_shuffled_graph_keeps_its_weights_off_the_diagonal():
    true, shuffled = (Layout((GRID,), (False,), seed).edges(8) for seed in (None, 0))
    pairs = [set((144 * e.targets + e.sources).tolist()) for e in (true, shuffled)]
    assert len(pairs[1]) == len(pairs[0]) > 10 * len(pairs[0] & pairs[1])
    assert (shuffled.sources != shuffled.targets).all()
    assert_close(shuffled.weights, true.weights)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet", "no such model"),
        ("os:system", "not a subclass"),
        ("venv.__main__:Model", "not the name of a module"),
        ("nowhere:Model", "cannot be imported"),
        ("torch.nn:LayerNorm", "trial batch"),
        ("own_models:Careless", "padding"),
    ],
)
def test_a_model_that_breaks_the_contract_is_refused(name, message, tmp_path, monkeypatch):
    (tmp_path / "own_models.py").write_text(
        "import torch\nclass Careless(torch.nn.LayerNorm):\n"
        "    def forward(self, x, mask): return x.square().mean((1, 2))"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=message):
        check_model(6, SurvivalSettings(mil=name))


@every_model
def test_mixed_precision_keeps_the_losses_close(mil):
    torch.manual_seed(0)
    network, features = CARMIL(6, mil=mil), [torch.randn(count, 6) for count in (40, 25)]
    exact = network(features, [GRID[:40], GRID[:25]])
    with torch.autocast("cpu", torch.bfloat16):
        rough = network(features, [GRID[:40], GRID[:25]])
    (rough.risk.sum() + rough.penalty).backward()
    assert_close(
        (rough.risk.float(), rough.penalty), (exact.risk, exact.penalty), atol=0.05, rtol=0.02
    )


@pytest.mark.gpu
@every_model
def test_models_agree_on_a_gpu(mil):
    network, bags = CARMIL(6, mil=mil, tiles=50).eval(), [bag_of(144), bag_of(9)]
    expected = explain([network], bags, [1]).risks
    assert explain([network.cuda()], bags, [1]).risks == pytest.approx(expected, abs=1e-3)
