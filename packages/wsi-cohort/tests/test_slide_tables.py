import hashlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wsi_cohort import SlideEntry, find_slides, hashed_name, patient_folds, split_patients
from wsi_core import InputError

SUFFIXES = (".svs", ".tif")


def by_stem(files):
    return {file: file.stem for file in files}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def table(tmp_path, text):
    (tmp_path / "slides.csv").write_text(text)
    return find_slides(tmp_path / "slides.csv", SUFFIXES, by_stem)


def entries(*rows):
    return [
        SlideEntry(path=Path(), slide=str(i), stated_patient=patient, split=split)
        for i, (patient, split) in enumerate(rows)
    ]


def test_folders_are_searched_and_barcodes_give_patient_and_site(tmp_path):
    touch(tmp_path, "x/y/TCGA-A6-2671-01Z-00-DX1.abc.SVS", "b.1.tif", "._b.svs", "notes.md")
    found = find_slides([tmp_path, tmp_path / "b.1.tif"], SUFFIXES, by_stem)
    assert [(entry.slide, entry.patient, entry.site) for entry in found] == [
        ("TCGA-A6-2671-01Z-00-DX1.abc", "TCGA-A6-2671", "A6"),
        ("b.1", "b.1", None),
    ]


def test_equal_ids_are_an_error(tmp_path):
    touch(tmp_path, "x/a.svs", "y/A.tif")
    with pytest.raises(InputError, match="same id"):
        find_slides(tmp_path, SUFFIXES, by_stem)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    found = table(
        tmp_path,
        "\ufeffMy slides;;;\n\nPath;PATIENT; mpp ;Split\n"
        "s\\a.svs;007;0,25;Val\n;;;\nb.svs;NA;;test\n",
    )
    assert [(e.path, e.patient, e.mpp, e.split) for e in found] == [
        (tmp_path / "s/a.svs", "007", 0.25, "validation"),
        (tmp_path / "b.svs", "NA", None, "test"),
    ]


def test_a_patient_and_a_site_have_one_spelling(tmp_path):
    assert {e.site for e in table(tmp_path, "path,site\na.svs,Bern\nb.svs,BERN\n")} == {"Bern"}
    assert {e.patient for e in table(tmp_path, "path,patient\na.svs,P1\nb.svs,p1\n")} == {"P1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file\na.svs", "no column 'path'"),
        ("path,mpp\na.svs,20x", "row 2.*not a scale"),
        ("path,split\na.svs,fold1", "not a split"),
        ("path,patient\na.svs,1\nb.svs,", "row 3.*patient is empty"),
        ("path,mpp\na.svs,0,5", "more cells"),
        ("", "empty"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


@given(st.integers(10, 60), st.integers(0, 60), st.integers(2, 5))
def test_folds_share_out_patients_and_events_evenly(events, censored, folds):
    event = [True] * events + [False] * censored
    fold = patient_folds(event, folds, seed=censored).tolist()
    for group in (fold, fold[:events]):
        sizes = [group.count(number) for number in range(1, folds + 1)]
        assert max(sizes) - min(sizes) <= 1


def test_folds_without_events_are_refused():
    with pytest.raises(InputError, match="3 events of 50"):
        patient_folds([1] * 3 + [0] * 47)


def test_a_random_split_is_six_two_two():
    splits = list(split_patients(entries(*[(f"p{i // 2}", None) for i in range(40)])).values())
    assert [splits.count(name) for name in ("train", "validation", "test")] == [12, 4, 4]


def test_a_leak_in_the_users_split_is_refused():
    with pytest.raises(InputError, match=r"patient a.*both"):
        split_patients(entries(("a", "train"), ("b", "validation"), ("a", "test")))


@pytest.mark.parametrize("name", ["...svs", ". .svs", "é" * 116 + ".svs"])
def test_an_id_that_cannot_name_a_result_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot be named after its id"):
        table(tmp_path, f"path\n{name}\n")


def test_a_scale_that_r_left_empty(tmp_path):
    assert [e.mpp for e in table(tmp_path, "path,mpp\na.svs,NA\nb.svs,0.5\n")] == [None, 0.5]


def test_a_hash_knows_a_patient_by_any_spelling_and_never_changes():
    expected = "#" + hashlib.sha256(b"tcga-a6-2671").hexdigest()[:16]
    spellings = "TCGA-A6-2671", " tcga-a6-2671-01Z-00-DX1", expected
    assert set(map(hashed_name, spellings)) == {expected}
    assert hashed_name("synthetic-1").startswith("synthetic-#")
