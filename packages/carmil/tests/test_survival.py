from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from torch.testing import assert_close

from carmil import (
    CAR,
    BagDataset,
    FeatureSource,
    Patient,
    Study,
    SurvivalModel,
    SurvivalSettings,
    collate_bags,
    compare_models,
    cox_loss,
    cross_validate,
    paper_tables,
    paper_variants,
)
from carmil.cohort import BagCache
from carmil.mil.abmil import ABMIL
from carmil.prediction import explain
from carmil.shift import summarise
from carmil.synthetic import arranged_tiles
from carmil.training import Learner, fit_together
from wsi_cohort import RunFolder, c_index, make_folds, patient_folds
from wsi_cohort.synthetic import synthetic_outcomes
from wsi_core import EncoderIdentity, InputError, TileBag, TileGrid, read_bag, write_bag

GRID = np.argwhere(np.ones((6, 6))).astype(float)
SETTINGS = SurvivalSettings(epochs=12, tiles=30, learning_rate=0.01)
PAPER = SurvivalSettings(
    protocol="paper",
    repeats=2,
    epochs=3,
    tiles=30,
    batch_size=8,
    grid={"learning_rate": (0.01, 1e30), "k": (2, 8)},
)
CPU = torch.device("cpu")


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


def validate(patients, out, device="cpu", settings=SETTINGS, **options):
    source = FeatureSource.of(read_bag(patients[0].bags[0]))
    with RunFolder(out, "test", {}) as folder:
        return cross_validate(
            patients,
            patient_folds([p.event for p in patients], 3),
            source,
            settings,
            folder,
            device=device,
            **options,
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
    sizes = []

    def note_size(module, inputs):
        sizes.extend([inputs[0].shape[1]] if isinstance(module, ABMIL) else [])

    with torch.nn.modules.module.register_module_forward_pre_hook(note_size):
        networks = fit_together(patients, [SurvivalSettings(epochs=1)], device=CPU)
        (attention,) = explain(networks, [read_bag(tmp_path / "huge.h5")], [1]).attention
    assert (max(sizes), attention.shape) == (1000, (100_000,))


def test_fits_that_share_batches_or_read_from_disk_equal_separate_ones(trained):
    patients, short = trained[0][:20], SETTINGS.model_copy(update={"epochs": 2})
    wanted = [
        short.model_copy(update=u) for u in ({"epochs": 3}, {"k": 3}, {}, {"learning_rate": 1e30})
    ]
    *together, diverged = fit_together(patients, wanted, device=CPU)
    assert diverged is None
    for settings, network in zip(wanted, together, strict=False):
        (alone,) = fit_together(patients, [settings], device=CPU, cache=BagCache(0))
        assert_close(network.state_dict(), alone.state_dict(), atol=0, rtol=0)


@pytest.fixture(scope="module")
def nested(trained, tmp_path_factory):
    return validate(trained[0], tmp_path_factory.mktemp("nested"), settings=PAPER)


def test_the_papers_protocol_averages_the_best_settings_networks(nested, trained, tmp_path):
    assert len(SurvivalSettings(protocol="paper").candidates()) == 6
    assert SurvivalSettings(protocol="paper", epochs=2).grid.epochs == ()
    search = pd.DataFrame(nested.search)
    assert len(search) == 3 * 4
    assert search["diverged"].tolist() == (search["learning_rate"] > 1).tolist()
    best = search.loc[search.groupby("fold")["c_index"].idxmax()]
    assert best.index.tolist() == search.index[search["chosen"]].tolist()
    assert held_out_c(nested) > 0.75
    nested.model.save(tmp_path)
    loaded, bag = SurvivalModel.load(tmp_path, "cpu"), read_bag(trained[0][0].bags[0])
    assert [net.car.k for net in loaded.networks] == best["k"].repeat(2).tolist()
    assert loaded.predict([bag])[0] == nested.model.predict([bag])[0]


def test_nested_folds_resume_after_a_kill_and_never_see_their_test_outcomes(
    nested, trained, tmp_path
):
    first = nested.predictions["fold"] == 1
    changed = [
        replace(p, time=100 - p.time) if out else p
        for p, out in zip(trained[0], first, strict=True)
    ]
    told = []

    def die(task, done, total):
        if task == "Training" and done > 1.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        validate(changed, tmp_path, settings=PAPER, progress=die)
    again = validate(changed, tmp_path, settings=PAPER, progress=lambda *said: told.append(said))
    assert told[0] == ("Training", 1, 9)
    assert again.predictions[first]["risk"].tolist() == nested.predictions[first]["risk"].tolist()
    assert again.search[:4] == nested.search[:4]
    assert len(list(tmp_path.rglob("*.safetensors"))) == 3 * 3 * 2


def test_only_a_graph_sees_arrangement_and_shuffling_blinds_it(tmp_path):
    rng = np.random.default_rng(0)
    levels, patients = rng.random(96), []
    for index, (time, event) in enumerate(synthetic_outcomes(8 * (levels - 0.5), 1).to_numpy()):
        kinds, positions = arranged_tiles(100, levels[index], rng)
        features = (2 * np.eye(4)[kinds] + rng.normal(0, 0.1, (100, 4))).astype(np.float32)
        write_bag(tmp_path / f"{index}.h5", TileBag(features, TileGrid(positions=positions)))
        patients.append(Patient(f"{index:02}", (tmp_path / f"{index}.h5",), time, bool(event)))
    folds = make_folds([p.event for p in patients], folds=2)
    variants = paper_variants(SurvivalSettings(width=16, epochs=25, learning_rate=0.003), ["abmil"])
    with RunFolder(tmp_path / "out", "test", {}) as folder:
        compared = compare_models(
            Study(patients, folds.outer, folds.inner, "cpu"), variants, folder
        )
    tables = paper_tables(compared)
    (plain, _, car), (shuffled,) = tables.with_and_without, tables.shuffled
    assert plain["c_index"].value == pytest.approx(0.5, abs=0.1)
    assert car["gain_over_plain"].lower > 0.1
    assert car["gain_over_plain"].value == pytest.approx(
        car["c_index"].value - plain["c_index"].value
    )
    assert shuffled["change"].upper < -0.1
    own = compared.risks[compared.risks["model"] == "CARABMIL"].groupby("fold")
    theirs = [concordance_index(f["time"], -f["risk"], f["event"]) for _, f in own]
    assert car["fold_mean"] == pytest.approx(np.mean(theirs))


def test_shifted_features_are_told_from_chance(trained):
    profile, rng = trained[1].model.config.profile, np.random.default_rng(5)
    alike = [make_bag(share, rng) for share in rng.random(30)]
    assert profile.distance([summarise([bag]) for bag in alike]) < profile.limit(30)
    moved = [summarise([replace(bag, features=bag.features + 0.2)]) for bag in alike]
    assert profile.distance(moved) > profile.limit(30)


def test_a_released_model_predicts_as_it_did():
    stored = Path(__file__).parent / "stored"
    model = SurvivalModel.load(stored / "model-format-1", "cpu")
    values, (attention,) = model.predict([read_bag(stored / "bag-format-1.h5")])
    assert (values["risk"], values["risk_z"]) == pytest.approx((0.9024588, 0.9044189), abs=1e-4)
    assert attention[:3] == pytest.approx([0.9837936, 0.9916920, 0.9941812], abs=1e-5)


def test_the_readme_example_learns(trained):
    example = (Path(__file__).parents[1] / "README.md").read_text().split("```")[1]
    files = [patient.bags for patient in trained[0]]
    shares = [read_bag(own[0]).features[:, 1].mean() for own in files]
    clear = [index for index, share in enumerate(shares) if abs(share - 0.5) > 0.3][:24]
    names = {"files": [files[i] for i in clear], "labels": [int(shares[i] > 0.5) for i in clear]}
    torch.manual_seed(0)
    exec(example.removeprefix("python"), names)
    assert names["logits"].argmax(1).tolist() == names["targets"].tolist()


def test_a_declaration_also_holds_for_a_model_that_states_nothing():
    clams, bag = FeatureSource(dim=6), make_bag(0.5, np.random.default_rng(0))
    clams.check_bag(bag, "bag", "e", 0.5)
    for declared, message in (((None, None), "Declare"), (("other", 0.5), "have encoder e")):
        with pytest.raises(InputError, match=message):
            clams.check_bag(bag, "bag", *declared)


def test_a_steps_gradient_is_that_of_one_loss_across_its_patients(trained):
    patients = trained[0][:8]
    outcomes = [(own.time, own.event) for own in patients]
    dataset = BagDataset([own.bags for own in patients], outcomes)
    bags = [dataset[index] for index in range(8)]
    together, apart = (Learner.start(6, SurvivalSettings(car=False), CPU) for _ in range(2))
    together.step(batch := collate_bags(bags))
    alone = (collate_bags([bag]) for bag in bags)
    risks = torch.cat([apart.network(own.features, own.layouts, own.mask).risk for own in alone])
    cox_loss(risks, *batch.targets).backward()
    assert_close(*([p.grad for p in own.network.parameters()] for own in (together, apart)))
    with pytest.raises(ValueError, match="batch_size"):
        SurvivalSettings(batch_size=1)


def test_batches_with_no_event_do_no_harm_and_are_counted(trained, caplog):
    patients = [replace(own, event=not index) for index, own in enumerate(trained[0][:8])]
    (network,) = fit_together(patients, [SurvivalSettings(epochs=2, batch_size=2)], device=CPU)
    assert all(weights.isfinite().all() for weights in network.parameters())
    assert "6 of 8 batches had no event" in caplog.text
