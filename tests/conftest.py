import json
import re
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
