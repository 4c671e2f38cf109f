import unicodedata
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wsi_cohort import OutcomeColumns, patient_key, read_outcomes, write_table
from wsi_cohort.tables import read_table
from wsi_core import InputError

CLEAN = "patient,time,event\n01,1.5,1\n02,0,0\né,1200,1\n"
EXPECTED = [["01", 1.5, 1], ["02", 0, 0], ["é", 1200, 1]]


def read(tmp_path, text, encoding="utf-8", **columns):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return read_outcomes(tmp_path / "t.csv", OutcomeColumns(**columns))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"), "utf-8"),
        (CLEAN.replace("1200", '"1,200"'), "utf-8"),
        (
            "Study 12, final\n\n"
            + CLEAN.replace("patient,time", " Patient , TIME").replace("\n", "\n,,\n"),
            "utf-8",
        ),
        (CLEAN.replace(",1\n", ",Dead\n").replace(",0\n", ",alive\n"), "utf-8"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding).patients.to_numpy().tolist() == EXPECTED


def test_xlsx(tmp_path):
    pd.DataFrame(EXPECTED, columns=["patient", "time", "event"]).to_excel(
        tmp_path / "t.xlsx", startrow=2
    )
    assert read_outcomes(tmp_path / "t.xlsx").patients.to_numpy().tolist() == EXPECTED


def test_a_number_that_reads_two_ways_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'1\.200' in row 2"):
        read(tmp_path, "patient;time;event\na;1.200;1\nb;800;0\n")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("status", "01"),
        ("censored_event", "01"),
        ("event", "12"),
        ("event_free", "01"),
        ("0=dead 1=living", "01"),
        ("DFS", ["no", "yes"]),
    ],
)
def test_a_coding_that_reads_two_ways_needs_the_event_value(tmp_path, name, values):
    text = f"patient,time,{name}\na,1,{values[0]}\nb,2,{values[1]}\n"
    with pytest.raises(InputError, match="--event-value"):
        read(tmp_path, text, event=name)
    assert list(read(tmp_path, text, event=name, event_value=values[0]).patients["event"]) == [1, 0]


def test_each_excluded_row_has_its_reason(tmp_path):
    outcomes = read(tmp_path, CLEAN + "a,-1,1\nb,[Not Available],1\nc,3,\nd,1,1\nd,2,1\n01,1.5,1\n")
    assert str(outcomes) == "2 events of 3 patients"
    assert outcomes.excluded["row"].tolist() == [5, 6, 7, 8, 9]
    assert [reason.split()[-1] for reason in outcomes.excluded["reason"]] == [
        "negative",
        "number",
        "unknown",
        "disagree",
        "disagree",
    ]


@given(
    st.lists(st.text("=+-@'\",;aé1 ", min_size=1).map(lambda text: f"{text.strip()}x"), min_size=1)
)
def test_written_text_never_starts_a_formula_and_reads_back(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("out") / "t.csv"
    write_table(path, pd.DataFrame({"patient": names, "risk": -1.5}))
    saved = pd.read_csv(path)
    assert not saved["patient"].str.match(r"[=+\-@]").any()
    assert (saved["risk"] == -1.5).all()
    assert read_table(path, {"patient"}.issubset).text("patient").tolist() == names


def test_other_values_are_never_censored_unasked(tmp_path):
    text = "patient,time,event\na,1,Dead\nb,1,Deceased\nc,1,Alive\nd,1,Lost\n"
    with pytest.raises(InputError, match="--censored-value"):
        read(tmp_path, text, event_value="Dead")
    assert (
        str(read(tmp_path, text, event_value="Dead", censored_value=["Alive"]))
        == "2 events of 3 patients"
    )


def test_a_word_beats_the_code_before_it(tmp_path):
    assert list(
        read(tmp_path, "patient,time,event\na,1,0:Dead\nb,1,1:Alive").patients["event"]
    ) == [1, 0]


def test_a_stray_quote_is_refused(tmp_path):
    with pytest.raises(InputError, match="row 2 swallows"):
        read(tmp_path, 'patient,time,event,note\na,1,1,"see\nb,2,0,x\nc,3,1,y\n')


@pytest.mark.parametrize("note", ["−5", "≥60", "Müller", "胃", "é"])
def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path, note):
    (path := tmp_path / "t.csv").write_text(f"patient,note\na,{note}\n", "utf-8")
    assert read_table(path, {"patient"}.issubset).text("note").tolist() == [note]


def test_windows_1252_and_an_accent_as_macos_stores_it(tmp_path):
    assert read(tmp_path, CLEAN, "cp1252").patients.to_numpy().tolist() == EXPECTED
    text = "patient,time,event,Hôpital\né,1,1,Genève\nb,2,0,Bern\n"
    found = read(tmp_path, unicodedata.normalize("NFD", text), where={"hôpital": "genève"})
    assert found.patients.index.tolist() == [patient_key("É")]


def test_enormous_tables_are_refused_in_little_memory(tmp_path, refusals):
    (tmp_path / "rows.csv").write_text("patient,time,event\n" + "a,1,1\n" * 1_000_001)
    (tmp_path / "columns.csv").write_text("a," * 100_001)
    (tmp_path / "cells.csv").write_text(("," * 9_000 + "a\n") * 4_000)
    (tmp_path / "ragged.csv").write_text(",".join(map(str, range(90_000))) + "\na" * 900_000)
    with (tmp_path / "bytes.csv").open("wb") as file:
        file.truncate(2**28 + 1)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "patient", "a stray cell"
    book.save(tmp_path / "far.xlsx")
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, False, 1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(2**28 + 1))
    messages = refusals("wsi_cohort", "read_outcomes(path)", list(tmp_path.iterdir()))
    assert ["over the limit" in message for message in messages] == [True] * 7, messages
