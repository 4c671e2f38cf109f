"""Each long command is killed at seeded random moments, and run again."""

import multiprocessing
import random
import shutil
import time

import pytest

TLS = "slides --annotations outlines --config tls.toml"
SURVIVAL = "features --clinical clinical.csv --config survival.toml"
COMMANDS = {
    "context-awareness": "features --model survival-model",
    "train-survival": f"{SURVIVAL} --protocol paper",
    "compare-survival": f"{SURVIVAL} --mil abmil",
    "predict-survival": "slides --model survival-model",
    "train-tls": TLS,
    "compare-tls": f"{TLS} --part networks --network unet,gcunet",
    "segment-tls": "slides --model tls-model",
    "evaluate-tls": "tls --annotations outlines",
}
# The fork server has the libraries loaded, which spares each run their seconds.
SCRIPT = "from wsi_cli.app import app; app(arguments)"


def run_for(seconds, arguments, out):
    """The exit status, and how long it ran once it had its folder."""
    (lock := out / ".wsi/lock").unlink(missing_ok=True)
    names = {"arguments": [*arguments, "--processes", "0", "-o", str(out)]}
    process = multiprocessing.get_context("forkserver").Process(target=exec, args=(SCRIPT, names))
    process.start()
    while process.is_alive() and not lock.exists():
        time.sleep(0.002)
    start = time.monotonic()
    process.join(seconds)
    process.kill()
    process.join()
    return process.exitcode, time.monotonic() - start


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_killed_at_random_ends_with_the_same_files(name, study, contents):
    arguments, out, rng = [name, *COMMANDS[name].split()], study / "out", random.Random(name)
    status, seconds = run_for(300, arguments, out)
    unbroken = contents(out)
    shutil.rmtree(out)
    killed = [run_for(seconds * rng.uniform(0.05, 0.6), arguments, out)[0] for _ in range(2)]
    assert (status, run_for(300, arguments, out)[0]) == (0, 0)
    assert -9 in killed
    assert contents(out) == unbroken
