import copy
import os
from typing import ClassVar, Literal

import pytest

from wsi_core import InputError

torch = pytest.importorskip("torch")
models = pytest.importorskip("wsi_core.models")


class Config(models.ModelConfig):
    made_by: ClassVar[str] = "train-it"
    kind: Literal["it"] = "it"
    width: int


def test_a_model_survives_its_folder(tmp_path):
    saved, loaded = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    assert models.hash_weights(saved.state_dict()) != models.hash_weights(loaded.state_dict())
    Config(width=3).save(tmp_path, saved)
    models.load_weights(tmp_path, loaded)
    assert Config.load(tmp_path).width == 3
    assert models.hash_weights(saved.state_dict()) == models.hash_weights(loaded.state_dict())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"it"', '"other"', "kind is other"),
        ('n": 1', 'n": 2', "newer"),
        ("width", "wdth", "wdth"),
        ("{", "", "no readable"),
        (": 3", ": NaN", "no readable"),
        ("format_version", "v", "no format_version"),
    ],
)
def test_a_wrong_config_is_refused(tmp_path, old, new, message):
    Config(width=3).save(tmp_path, torch.nn.Linear(3, 2))
    path = tmp_path / "config.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        Config.load(tmp_path)


def test_damaged_weights_are_refused(tmp_path):
    (tmp_path / "weights.safetensors").write_bytes(b"junk")
    with pytest.raises(InputError, match="damaged"):
        models.load_weights(tmp_path, torch.nn.Linear(3, 2))


@pytest.mark.parametrize("name", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there_is_refused(name):
    with pytest.raises(InputError, match=name):
        models.choose_device(name)


def test_batches_shrink_for_good_when_memory_runs_out_and_training_says_what_to_set():
    batches, tried = models.ShrinkingBatches(), []

    def double(rows, most=3):
        tried.append(rows.stop - rows.start)
        if tried[-1] > most:
            raise torch.OutOfMemoryError
        return 2 * torch.arange(10)[rows]

    assert torch.cat(batches(double, 10)).tolist() == list(range(0, 20, 2))
    batches(double, 4)
    assert tried == [10, 5, *[2] * 7]
    with pytest.raises(InputError, match="batch of one"):
        batches(lambda rows: double(rows, 0), 4)
    with pytest.raises(InputError, match="Lower batch_size"), models.needing_memory("batch_size"):
        double(slice(0, 9))


@pytest.mark.parametrize("name", ["config.json", "weights.safetensors"])
def test_a_cut_or_mislabelled_file_of_a_model_is_refused(tmp_path, name):
    Config(width=3).save(tmp_path, network := torch.nn.Linear(3, 2))
    content = (tmp_path / name).read_bytes()
    cuts = [content[:end] for end in range(0, len(content), 7)]
    for bad in (*cuts, b"[]", b"[" * 10**5, b"\xff" * 64, b"version https://git-lfs"):
        (tmp_path / name).write_bytes(bad)
        with pytest.raises(InputError, match=tmp_path.name):
            Config.load(tmp_path)
            models.load_weights(tmp_path, network)


@pytest.mark.parametrize("bias", [[0, float("nan")], [float("inf"), 0], [1, 2]])
def test_weights_must_be_finite_numbers(tmp_path, bias):
    broken = torch.nn.Linear(3, 2)
    broken.bias = torch.nn.Parameter(torch.tensor(bias), requires_grad=False)
    models.save_weights(tmp_path, broken)
    with pytest.raises(InputError, match="bias are NaN, infinite or of the wrong type"):
        models.load_weights(tmp_path, torch.nn.Linear(3, 2))


def test_a_config_may_have_a_byte_order_mark_but_not_any_size(tmp_path):
    (path := tmp_path / "config.json").write_text(Config(width=3).model_dump_json(), "utf-8-sig")
    assert Config.load(tmp_path).width == 3
    os.truncate(path, 65 * 2**20)
    with pytest.raises(InputError, match="limit of 64 MB"):
        Config.load(tmp_path)


def test_quickened_layers_give_the_same_values_and_gradients(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    quick = copy.deepcopy(plain := torch.nn.Linear(160, 128))
    models.quicken_linear_layers(quick)
    assert type(quick) is not type(plain)
    for shape in ((3, 160), (200, 160), (4, 50, 160)):
        inputs = torch.randn(shape, requires_grad=True)
        outputs = [layer(inputs) for layer in (plain, quick)]
        gradients = [
            torch.autograd.grad(output.square().mean(), (inputs, *layer.parameters()))
            for output, layer in zip(outputs, (plain, quick), strict=True)
        ]
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*gradients)
