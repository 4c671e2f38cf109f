import json
import re
import shutil
import socket
from pathlib import Path

import pytest
from typer.testing import CliRunner

from wsi_cli.app import app
from wsi_cli.workers.local import warm_up


@pytest.fixture(scope="session", autouse=True)
def _quick_workers():
    """The commands share this process, so the first would otherwise choose what all preload."""
    jobs = "awareness", "demonstration", "inspection", "tls_comparison"
    warm_up([f"wsi_cli.workflows.{name}" for name in jobs])


@pytest.fixture(scope="session")
def cli():
    """Run a command with --json, check its exit status and its report, and return its object."""

    def run(*arguments, status=0):
        done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        assert "Traceback" not in done.stderr
        result = json.loads(done.stdout)
        if result.get("report"):
            links = re.findall(r'(?:src|href)="(.{5})', Path(result["report"]).read_text())
            assert set(links) <= {"data:"}
        return result

    return run


@pytest.fixture(scope="session")
def demo(cli, tmp_path_factory):
    """The whole demo, run once with the network cut off: its folder and its results."""
    out = tmp_path_factory.mktemp("demo") / "wsi demo é"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the demo went online"))
        return out, cli("demo", "-o", out)


@pytest.fixture
def study(demo, tmp_path, monkeypatch):
    """The current folder, with a few of the demo's files and settings for a moment's training."""
    out, folder = demo[0], tmp_path / "study"
    for name, pattern, count in (
        ("slides", "inputs/slides/*", 4),
        ("features", "features/*.h5", 24),
        ("outlines", "inputs/annotations/*", None),
    ):
        (folder / name).mkdir(parents=True)
        for path in sorted(out.glob(pattern))[:count]:
            shutil.copy(path, folder / name)
    for name in ("survival-model", "tls-model", "tls"):
        shutil.copytree(out / name, folder / name)
    shutil.copy(out / "inputs/clinical.csv", folder)
    (folder / "survival.toml").write_text(
        "folds = 2\nepochs = 2\nrepeats = 1\nlearning_rate = 0.01\ntiles = 30\nwidth = 16"
    )
    (folder / "tls.toml").write_text(
        "steps = 8\nmpp = 8\ntile_px = 32\nmargin_px = 0\ncontext_warm_up = 2\nbatch_size = 4"
    )
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def contents():
    """A folder's results, without the records of how they came about."""
    return lambda out: {
        path.relative_to(out): path.read_bytes()
        for path in out.rglob("*")
        if path.is_file() and ".wsi" not in path.parts
    }
