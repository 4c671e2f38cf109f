import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from wsi_cohort import Item, Result, RunFolder, fingerprint, run_items
from wsi_core import InputError


def run(out, texts, settings=None, executor=None, **options):
    """Each item writes its text to a file. Returns the statuses, and the items that ran."""
    ran = []

    def work(key, staging):
        ran.append(key)
        (staging / f"{key}.geojson").write_text(texts[key])
        if texts[key] == "bad":
            raise InputError(key, "it is bad", "Mend it.")
        if texts[key] == "kill":
            raise KeyboardInterrupt
        return Result()

    items = [Item(key, fingerprint(text), key) for key, text in texts.items()]
    with RunFolder(out, "test", settings or {}, **options) as folder:
        results = run_items(folder, "slides", items, work, executor=executor)
    return [result.status for result in results], sorted(ran)


def files(out):
    return {path.relative_to(out).as_posix(): path.read_text() for path in out.rglob("*.geojson")}


@pytest.mark.parametrize("threads", [0, 2])
def test_a_bad_item_stops_nothing_and_only_it_is_redone(tmp_path, threads):
    executor = ThreadPoolExecutor(threads) if threads else None
    texts = {"a": "1", "b": "bad", "c": "3"}
    assert run(tmp_path, texts, executor=executor) == (["ok", "failed", "ok"], ["a", "b", "c"])
    assert files(tmp_path) == {"a.geojson": "1", "c.geojson": "3"}
    assert run(tmp_path, texts, executor=executor)[1] == ["b"]


def test_an_interrupted_run_resumes(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, {"a": "1", "b": "kill", "c": "3"})
    assert files(tmp_path) == {"a.geojson": "1"}
    assert run(tmp_path, {"a": "1", "b": "2", "c": "3"})[1] == ["b", "c"]


def test_changed_inputs_and_missing_outputs_are_redone_but_a_copy_is_not(tmp_path):
    run(tmp_path / "x", {"a": "1", "b": "2", "c": "3"})
    shutil.copytree(tmp_path / "x", tmp_path / "y", copy_function=shutil.copy)
    (tmp_path / "y/b.geojson").unlink()
    assert run(tmp_path / "y", {"a": "new", "b": "2", "c": "3"})[1] == ["a", "b"]
    assert files(tmp_path / "y") == {"a.geojson": "new", "b.geojson": "2", "c.geojson": "3"}


def test_other_settings_are_never_mixed_in_or_destroyed_unasked(tmp_path):
    run(tmp_path, {"a": "1", "b": "2"}, {"mpp": 0.5})
    with pytest.raises(InputError, match=r"mpp = 0\.5, not 1.*--overwrite"):
        run(tmp_path, {"a": "1"}, {"mpp": 1})
    assert len(files(tmp_path)) == 2
    assert run(tmp_path, {"a": "1"}, {"mpp": 1}, overwrite=True)[1] == ["a"]
    assert files(tmp_path) == {"a.geojson": "1"}


@pytest.mark.parametrize("settings", [{}, {"other": 1}])
def test_a_users_edits_are_kept(tmp_path, settings):
    run(tmp_path, {"a": "1"})
    (tmp_path / "a.geojson").write_text("edited")
    run(tmp_path, {"a": "1"}, settings, overwrite=True)
    assert files(tmp_path) == {"a.geojson": "1", "set-aside/1/a.geojson": "edited"}


def test_the_old_result_of_an_item_that_now_fails_is_kept_apart(tmp_path):
    run(tmp_path, {"a": "1"})
    run(tmp_path, {"a": "bad"})
    assert files(tmp_path) == {"set-aside/1/a.geojson": "1"}


def test_a_result_comes_back_with_its_slide(tmp_path):
    run(tmp_path, {"a": "1"})
    run(tmp_path, {"a": "bad"})
    assert run(tmp_path, {"a": "1"}) == (["ok"], [])
    assert files(tmp_path) == {"a.geojson": "1"}


def test_another_commands_results_are_never_overwritten(tmp_path):
    run(tmp_path, {"a": "1"})
    with (
        pytest.raises(InputError, match="results of test"),
        RunFolder(tmp_path, "other", {}, overwrite=True),
    ):
        pass
    assert files(tmp_path) == {"a.geojson": "1"}


def test_a_namesake_or_other_weights_set_the_old_result_aside(tmp_path):
    def work(text, staging):
        (staging / f"{text[0]}.geojson").write_text(text)
        return Result()

    for version, origin, texts in (("v1", tmp_path, ["a1", "b1"]), ("v2", tmp_path.parent, ["a2"])):
        with RunFolder(tmp_path, "test", {}) as folder:
            run_items(
                folder,
                "slides",
                [Item(t[0], t, t, str(origin)) for t in texts],
                work,
                version=version,
            )
    assert files(tmp_path) == {
        "a.geojson": "a2",
        "set-aside/1/a.geojson": "a1",
        "set-aside/1/b.geojson": "b1",
    }


def test_a_folder_of_the_users_own_files_is_refused(tmp_path):
    (tmp_path / "slides.csv").write_text("mine")
    with pytest.raises(InputError, match=r"slides\.csv"):
        run(tmp_path, {"a": "1"}, overwrite=True)


def test_a_second_run_waits_for_the_first_and_repeats_nothing(tmp_path):
    texts = {str(number): "text" for number in range(30)}
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: run(tmp_path, texts), range(2))
    assert first[0] == second[0] == ["ok"] * 30
    assert sorted(first[1] + second[1]) == sorted(texts)
