import pandas as pd
import pytest

from wsi_cohort import OutcomeColumns, read_outcomes, read_scores, unrepresentative_slides
from wsi_cohort.outcomes.covariates import merge_stage
from wsi_core import InputError

LAYOUTS = {
    "ours": "patient,time,event\na,5,1\nb,7,0",
    "TCGA-CDR": "bcr_patient_barcode,OS,OS.time,PFI,PFI.time\na,1,5,0,1\nb,0,7,1,2",
    "UCSC Xena": "sample\t_PATIENT\tOS\tOS.time\na1\ta\t1\t5\na2\ta\t1\t5\nb1\tb\t0\t7",
    "cBioPortal": "#Id\tStatus\tMonths\n#1\t1\t1\nPATIENT_ID\tOS_STATUS\tOS_MONTHS\n"
    "a\t1:DECEASED\t5\nb\tLIVING\t7",
    "Mahmood lab": "case_id,slide_id,survival_months,censorship\na,x,5,0.0\na,y,5,0.0\nb,z,7,1.0",
    "GDC": "case_submitter_id\tvital_status\tdays_to_death\tdays_to_last_follow_up\n"
    "a\tDead\t5\t2\nb\tAlive\t'--\t7",
}


def save(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "respell",
    [str, str.upper, lambda text: "A title\n\n" + text.replace(",", " ; ").replace("\t", ";")],
)
def test_one_cohort_in_every_layout(tmp_path, layout, respell):
    outcomes = read_outcomes(save(tmp_path, respell(LAYOUTS[layout])))
    assert outcomes.patients[["time", "event"]].to_dict("index") == {
        "a": {"time": 5, "event": 1},
        "b": {"time": 7, "event": 0},
    }
    assert outcomes.layout.name == layout


def test_another_endpoint(tmp_path):
    path = save(tmp_path, LAYOUTS["TCGA-CDR"])
    assert read_outcomes(path, OutcomeColumns(endpoint="pfi")).patients["event"].tolist() == [0, 1]
    with pytest.raises(InputError, match="--endpoint OS or PFI"):
        read_outcomes(path, OutcomeColumns(endpoint="DSS"))


def test_a_living_patient_with_a_date_of_death_is_not_repaired(tmp_path):
    outcomes = read_outcomes(save(tmp_path, LAYOUTS["GDC"] + "\nc\tAlive\t3\t9"))
    assert outcomes.excluded.to_numpy().tolist() == [
        [4, "c", "the patient is alive but has a date of death"]
    ]


@pytest.mark.parametrize(
    ("name", "options", "patients", "events"),
    [
        ("TCGA-CDR.xlsx", {"where": {"type": "COAD"}}, 458, 102),
        ("TCGA-CDR.xlsx", {"where": {"type": "COAD"}, "endpoint": "PFI"}, 458, 123),
        ("TCGA-CDR.xlsx", {"where": {"type": "GBM"}}, 596, 491),
        ("gdc-coad.tsv", {}, 455, 102),
        ("xena-coad.tsv", {}, 437, 95),
        ("cbioportal-ov.txt", {}, 571, 341),
        ("cbioportal-coadread.xlsx", {}, 590, 120),
        (
            "hooknet-tls-patients.csv",
            {"where": {"Tumor_type": "LUSC"}, "time": "OS, years", "event": "OC, event"},
            335,
            161,
        ),
    ],
)
def test_real_tables(data, name, options, patients, events):
    outcomes = read_outcomes(data / "outcomes" / name, OutcomeColumns(**options))
    assert str(outcomes) == f"{events} events of {patients} patients"


def test_covariates_come_from_the_primary_diagnosis(data):
    path = data / "outcomes/gdc-coad.tsv"
    cohort = read_scores(path, "age", adjust=["stage"], merge_stages=True)
    table = pd.read_csv(path, sep="\t", dtype=str, na_values="'--")
    primary = table[table["diagnoses.diagnosis_is_primary_disease"] == "true"]
    stages = primary.groupby(primary["cases.submitter_id"].str.casefold())[
        "diagnoses.ajcc_pathologic_stage"
    ].first()
    expected = stages.str.extract(r"Stage ([IV]+)")[0].reindex(cohort.covariates.index)
    assert cohort.covariates["stage"].dropna().to_dict() == expected.dropna().to_dict()
    assert cohort.covariates["stage"].count() > 440


def test_sub_stages_merge():
    stages = ["Stage IIIB", "STAGE IV", "ia2", "2b", "Stage X", "Stage 0", "I/II NOS"]
    assert list(map(merge_stage, stages)) == ["III", "IV", "I", "II", None, None, None]


def test_scores_join_outcomes_and_both_sides_are_accounted_for(tmp_path):
    clinical = save(
        tmp_path, "patient,time,event\n007,5,1\n7,6,1\nb,7,0\nc,,1\nd,3,1\ne,4,1\nf,2,1"
    )
    scores = save(
        tmp_path,
        "patient,risk,in_training\n007,1,False\nB,2,False\nc,3,False\nd,,False\ne,1,True\nx,1,False",
        "s.csv",
    )
    cohort = read_scores(scores, "risk", clinical=clinical)
    assert cohort.patients["score"].to_dict() == {"007": 1, "b": 2}
    assert {row["patient"]: row["reason"] for row in cohort.left_out} == {
        "c": "row 5: the time is missing or not a number",
        "x": "has a score but no outcome",
        "7": "has an outcome but not a score",
        "f": "has an outcome but not a score",
        "d": "has no risk, or several",
        "e": "trained the model",
    }


def test_a_word_among_numbers_is_not_taken_for_a_category(tmp_path):
    rows = "".join(f"p{i},{i},1,{i}\n" for i in range(30))
    with pytest.raises(InputError, match=r"row 32 has '90\+'"):
        read_scores(save(tmp_path, f"patient,time,event,age\n{rows}q,1,1,90+"), "age")


def test_normal_slides_go_and_frozen_ones_go_where_there_are_diagnostic_ones():
    slides = [
        f"TCGA-A6-2671-{kind}.uuid"
        for kind in ("11A-01-TS1", "01A-01-TS1", "01A-01-BS1", "01Z-00-DX1")
    ]
    assert list(unrepresentative_slides([*slides, "other"]).values()) == [
        "normal tissue",
        *["frozen section"] * 2,
    ]
    assert list(unrepresentative_slides(slides[:3])) == slides[:1]


def test_a_status_never_gets_another_endpoints_time(tmp_path):
    path = save(
        tmp_path,
        LAYOUTS["TCGA-CDR"]
        .replace("OS,", "vital,OS,")
        .replace("\na,", "\na,dead,")
        .replace("\nb,", "\nb,alive,"),
    )
    assert read_outcomes(path, OutcomeColumns(event="PFI")).patients["time"].tolist() == [1, 2]
    with pytest.raises(InputError, match="--time"):
        read_outcomes(path, OutcomeColumns(event="vital"))


def test_training_patients_stay_out_when_the_risk_is_a_covariate(tmp_path):
    path = save(
        tmp_path, "patient,time,event,age,risk,in_training\na,1,1,50,1,True\nb,2,1,60,2,False"
    )
    assert read_scores(path, "age", adjust=["risk"]).patients["patient"].tolist() == ["b"]


def test_held_out_risks_keep_the_endpoint_that_they_were_trained_on(tmp_path):
    cdr, risks = tmp_path / "cdr.csv", tmp_path / "predictions.csv"
    cdr.write_text("bcr_patient_barcode,OS,OS.time,PFI,PFI.time\na,0,9,1,4\nb,1,7,1,7\n")
    risks.write_text("patient,time,event,risk\na,4,1,0.5\nb,7,1,0.1\n")
    assert read_scores(risks, "risk", clinical=cdr).outcomes.endpoint == "PFI"
    named = OutcomeColumns(endpoint="OS")
    assert read_scores(risks, "risk", clinical=cdr, columns=named).outcomes.endpoint == "OS"


@pytest.mark.parametrize(("patients", "levels"), [(19, 2), (20, 4)])
def test_sub_stages_merge_where_events_are_too_few_for_them(tmp_path, patients, levels):
    stages = ["IA", "IB", "IIA", "IIB"] * 5
    rows = (f"{i},{i},1,{i},Stage {stages[i]},T{i % 4}\n" for i in range(patients))
    (path := tmp_path / "t.csv").write_text("patient,time,event,x,stage,t_stage\n" + "".join(rows))
    assert read_scores(path, "x", adjust="stage").covariates["stage"].nunique() == levels
    assert read_scores(path, "x", adjust="t_stage").covariates["t_stage"].nunique() == 4
