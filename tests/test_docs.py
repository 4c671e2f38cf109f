"""The docs' examples, as printed but for short training, on a few of the demo's files."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import typer

from carmil import MIL_MODELS
from gcunet import NETWORKS
from wsi_cli.app import app
from wsi_cli.workers.cluster_file import ClusterFile
from wsi_cohort import find_slides
from wsi_core import read_bag
from wsi_core.formats.registry import READERS
from wsi_tiling import Outline, name_slides, read_annotations, write_annotations
from wsi_tiling.encoders.registry import ENCODERS

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/*.md")]
TINY = "--preset small --config tls.toml --steps 2"
# The last of two values counts.
QUICK = {
    "embed": "--encoder histo-tiny",
    "train-survival": "--config survival.toml",
    "compare-survival": "--config survival.toml --mil meanpool",
    "train-tls": TINY,
    "compare-tls": f"{TINY} --part networks --network unet",
}
# What a page takes over from another, or has under another name.
AT_HAND = {
    "docs/statistics.md": {"model": "survival-model", "tls": "tls"},
    "docs/tls-reference.md": {"tls": "tls", "reader-a": "outlines", "reader-b": "outlines"},
    "docs/papers.md": {"blca-slides": "slides", "annotations_svs_spacings": "outlines"},
}
RUN_ELSEWHERE = re.compile(r"wsi-cli demo|--cluster|--shard|torchrun")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    found = (re.search(r"wsi[-_]cli ([^'#]*)", line) for line in lines)
    return [(own.string, shlex.split(own[1])) for own in found if own]


def with_any(examples):
    return sorted(page.relative_to(ROOT).as_posix() for page in PAGES if examples(page))


@pytest.fixture
def files(study, demo):
    """Inputs under the names that the docs use. Each slide is named after its patient."""
    for slide in sorted(demo[0].glob("inputs/slides/*"))[4:10]:
        shutil.copy(slide, "slides")
    Path("new-slides").mkdir()
    shutil.copy(demo[0] / "inputs/slides/synthetic-030-a.tiff", "new-slides")
    clinical, rng = pd.read_csv("clinical.csv"), np.random.default_rng(0)
    clinical = clinical.assign(age=rng.integers(40, 80, 80), sex="male", stage=["I", "II"] * 40)
    clinical.loc[::3, "sex"] = "female"
    renamed = clinical["patient"] + "-a", [f"synthetic-{number:03}" for number in range(81, 161)]
    both = pd.concat([clinical, *(clinical.assign(patient=names) for names in renamed)])
    for name in ("clinical.csv", "new.csv"):
        both.to_csv(name, index=False)
    for name in ("slides.csv", "cohort.csv"):
        pd.DataFrame({"path": sorted(Path("slides").iterdir())}).to_csv(name, index=False)
    for path in Path("outlines").glob("synthetic-00*"):
        tumour = [Outline("Tumor", own.geometry) for own in read_annotations(path)[:1]]
        write_annotations(Path("tumour-outlines", path.name), tumour)

    patients = [f"TCGA-A6-{number:04}" for number in range(20)]
    for patient in patients:
        (folder := Path(f"TCGA_COAD/{patient}-01Z-00-DX1.svs")).mkdir(parents=True)
        places = np.argwhere(np.ones((5, 5)))
        np.save(folder / "features.npy", np.c_[np.ones(25), places, rng.normal(size=(25, 8))])
    pd.DataFrame({"path": list(Path("TCGA_COAD").glob("*/*"))}).to_csv("gbm-slides.csv")
    cdr = {"bcr_patient_barcode": ["synthetic-001-a", *patients[1:]], "type": "COAD"}
    for endpoint in ("OS", "PFI"):
        cdr |= {endpoint: 1, f"{endpoint}.time": rng.integers(1, 999, 20)}
    pd.DataFrame(cdr).to_excel("TCGA-CDR.xlsx")

    (made := study.with_name("made")).mkdir()
    for name in ("survival-model", "tls-model", "tls", "features"):
        shutil.move(name, made / name)
    return made


@pytest.mark.parametrize("page", with_any(commands))
def test_commands(cli, files, page, request):
    for name, source in AT_HAND.get(page, {}).items():
        shutil.copytree(source if Path(source).exists() else files / source, name)
    if page == "docs/statistics.md":
        shutil.copy(request.getfixturevalue("data") / "outcomes/hooknet-tls-patients.csv", ".")
    for line, (name, *arguments) in commands(ROOT / page):
        parser = typer.main.get_command(app).commands[name]
        options = parser.make_context(name, arguments.copy()).params
        if RUN_ELSEWHERE.search(line):
            continue
        if "--annotations tls/" in line:  # The pathologist's corrections.
            shutil.copytree("outlines", "tls", dirs_exist_ok=True)
        alone = ["--processes", 0] * ("processes" in options)
        cli(name, *arguments, *QUICK.get(name, "").split(), *alone)


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in with_any(lambda page: blocks(page, "python"))
        if not re.search("carmil|contributing|survival", page)  # These have tests of their own.
    ],
)
def test_python(files, page, capsys):
    shutil.copy("slides/synthetic-001-a.tiff", "slide.svs")
    shutil.copy(files / "features/synthetic-001-a.h5", "slide.h5")
    shutil.copy(files / "survival-model/predictions.csv", "scores.csv")
    for example in blocks(ROOT / page, "python"):
        exec(example, {"__name__": "__main__"})
        assert bool(capsys.readouterr().out) == ("print(" in example)


def test_the_users_own_model(cli, study, monkeypatch):
    monkeypatch.syspath_prepend(study)
    Path("my_models.py").write_text(*blocks(ROOT / "docs/survival.md", "python"))
    line = "features --clinical clinical.csv --config survival.toml --mil my_models:Mine -o m"
    assert cli("train-survival", *line.split())["model"] == "CAR my_models:Mine"


def test_one_file_and_one_line_add_a_model_a_network_an_encoder_or_a_format(
    cli, study, monkeypatch
):
    page, names = ROOT / "docs/contributing.md", {}
    exec(*blocks(page, "python"), names)
    lines = re.findall(r'`(".+": .+)`', page.read_text())
    for registry, line in zip((MIL_MODELS, NETWORKS, ENCODERS, READERS), lines, strict=True):
        monkeypatch.setitem(registry, *eval(f"{{{line}}}", names).popitem())
    for path in study.glob("features/*-a.h5"):
        bag = read_bag(path)
        np.savez(bag.patient, features=bag.features, positions=bag.grid.positions)
    torch.save(timm.create_model("convnext_atto").state_dict(), "weights.pt")

    def run(line, *more):
        return cli(*line.split(), *more, "--processes", 0)

    survival = "train-survival --clinical clinical.csv --config survival.toml --mil maxpool -o s"
    assert run(survival, *study.glob("*.npz"))["model"] == "CARMaxPool"
    run("train-tls slides --annotations outlines --config tls.toml --network pixels -o t")
    assert "The network (pixels)" in Path("t/methods.txt").read_text()
    run("embed slides --encoder convnext@weights.pt --max-tiles 2 -o f")
    assert read_bag("f/synthetic-001-a.h5").features.shape == (2, 320)


def test_files(tmp_path):
    (text,) = blocks(ROOT / "docs/clusters.md", "toml")
    assert ClusterFile(**tomllib.loads(text)).arguments()["queue"] == "gpu"
    (table := tmp_path / "slides.csv").write_text(*blocks(ROOT / "docs/first-steps.md", "csv"))
    assert [own.patient for own in find_slides(table, [".svs"], name_slides)] == ["P001"] * 2


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], page
