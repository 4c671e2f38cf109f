from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from carmil import (
    CAR,
    CARMIL,
    FeatureSource,
    Patient,
    SurvivalModel,
    SurvivalSettings,
    cross_validate,
)
from carmil.draws import covering_rows, drawn_graph
from carmil.prediction import predict
from carmil.training import fit
from wsi_cohort import RunFolder, c_index, patient_folds
from wsi_cohort.synthetic import synthetic_outcomes
from wsi_core import EncoderIdentity, InputError, TileBag, TileGrid, read_bag, write_bag

GRID = np.argwhere(np.ones((6, 6))).astype(float)
SETTINGS = SurvivalSettings(epochs=12, tiles=30, learning_rate=0.01)


def make_bag(share, rng):
    features = np.eye(6)[(rng.random(36) < share) * 1] + rng.normal(0, 0.2, (36, 6))
    grid = TileGrid(positions=GRID, mpp=0.5, size_px=224)
    return TileBag(features.astype(np.float32), grid, EncoderIdentity("e", "1", "none"))


def make_cohort(folder, effect):
    rng = np.random.default_rng(0)
    shares = rng.random(60)
    outcomes = synthetic_outcomes(effect * (shares - 0.5), seed=1)
    for index, share in enumerate(shares):
        write_bag(folder / f"{index}.h5", make_bag(share, rng))
    return [
        Patient(f"p{row.Index:02}", (folder / f"{row.Index}.h5",), row.time, bool(row.event))
        for row in outcomes.itertuples()
    ]


def validate(patients, out, device="cpu"):
    source = FeatureSource.of(read_bag(patients[0].bags[0]))
    with RunFolder(out, "test", {}) as folder:
        return cross_validate(
            patients,
            patient_folds([p.event for p in patients], 3),
            source,
            SETTINGS,
            folder,
            device=device,
        )


def held_out_c(result):
    return c_index(*(result.predictions[name] for name in ("time", "event", "risk", "fold")))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    patients = make_cohort(folder, effect=8)
    return patients, validate(patients, folder / "out")


def test_car_takes_plain_tensors_and_skips_its_decoder_in_evaluation():
    car, features = CAR(6, width=4, encoder_layers=2), torch.randn(36, 6)
    z, penalty = car(features, torch.tensor(GRID))
    penalty.backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in car.parameters())
    again, none = car.eval()(features, GRID)
    assert (z.shape, float(none)) == ((36, 4), 0)
    assert_close(again, z)


@pytest.mark.parametrize("car", [True, False])
def test_companions_padding_and_tile_order_change_no_risk(car):
    network, features, order = CARMIL(6, car=car).eval(), torch.randn(20, 6), torch.randperm(20)
    alone = network([features], [GRID[:20]])
    joined = network([torch.randn(36, 6), features[order]], [GRID, GRID[order]])
    assert_close(joined.risk[1], alone.risk[0])
    assert_close(joined.attention[1], alone.attention[0][order])


def test_draws_cover_every_tile_and_slides_stay_apart():
    bags = [make_bag(0.5, np.random.default_rng(0)).take(np.arange(count)) for count in (36, 7)]
    draws = list(covering_rows(bags, 10))
    assert [[len(set(rows)) for rows in draw] for draw in draws] == [[10, 7]] * 4
    assert set(np.concatenate([draw[0] for draw in draws])) == set(range(36))
    edges = drawn_graph(bags, draws[0], 8, torch.device("cpu"))
    assert ((edges.sources < 10) == (edges.targets < 10)).all()


def test_a_signal_is_learnt(trained):
    assert held_out_c(trained[1]) > 0.75


def test_noise_scores_chance(tmp_path):
    assert held_out_c(validate(make_cohort(tmp_path, effect=0), tmp_path / "out")) == pytest.approx(
        0.5, abs=0.13
    )


def test_a_held_out_outcome_never_reaches_its_own_prediction(trained, tmp_path):
    patients, result = trained
    first = result.predictions["fold"] == 1
    changed = [
        replace(p, time=100 - p.time) if out else p for p, out in zip(patients, first, strict=True)
    ]
    again = validate(changed, tmp_path).predictions
    for column in ("risk", "risk_z", "risk_group"):
        assert again[first][column].tolist() == result.predictions[first][column].tolist()
    assert again[~first]["risk"].tolist() != result.predictions[~first]["risk"].tolist()


def test_a_saved_model_predicts_the_same_and_refuses_other_features(trained, tmp_path):
    trained[1].model.save(tmp_path)
    model, bag = SurvivalModel.load(tmp_path, "cpu"), make_bag(0.95, np.random.default_rng(1))
    risk, (attention,) = model.predict([bag])
    assert risk == trained[1].model.predict([bag.take(np.arange(36)[::-1])])[0]
    assert risk["risk_group"] == "high"
    assert attention.mean() == pytest.approx(1, abs=0.1)

    unstated = TileBag(bag.features, TileGrid(positions=GRID))
    assert model.predict([unstated], features_encoder="e", features_mpp=0.5)[0] == risk
    for other, message in [
        (unstated, "--features-encoder"),
        (replace(bag, encoder=EncoderIdentity("e", "2", "none")), "weights"),
        (replace(bag, grid=replace(bag.grid, mpp=1.0)), "mpp 1.0"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict([other])


@pytest.mark.gpu
def test_training_on_a_gpu(trained, tmp_path):
    assert held_out_c(validate(trained[0], tmp_path, "cuda")) > 0.75


def test_a_huge_bag_is_only_ever_seen_in_draws(trained, tmp_path):
    positions = np.argwhere(np.ones((400, 250))).astype(float)
    write_bag(
        tmp_path / "huge.h5",
        TileBag(np.ones((100_000, 6), np.float32), TileGrid(positions=positions)),
    )
    patients = [replace(trained[0][0], bags=(tmp_path / "huge.h5",)), *trained[0][1:16]]
    settings, sizes = SurvivalSettings(epochs=1), []

    def note_size(module, inputs):
        sizes.extend([len(inputs[0])] if isinstance(module, CAR) else [])

    with torch.nn.modules.module.register_module_forward_pre_hook(note_size):
        network = fit(patients, settings, device=torch.device("cpu"))
        (attention,) = predict([network], [read_bag(tmp_path / "huge.h5")], settings).attention
    assert (max(sizes), attention.shape) == (1000, (100_000,))
