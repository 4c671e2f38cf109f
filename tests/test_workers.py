"""Work that is spread over processes, shards, Dask workers and a training team."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import dask_jobqueue
import pandas as pd
import psutil
import pytest

from wsi_cli import workers, workflows
from wsi_cli.workers import local
from wsi_cli.workers.cluster_file import ClusterFile
from wsi_cohort import Shard, ShardDone
from wsi_core import InputError
from wsi_tiling.pyramid import write_pyramid
from wsi_tiling.synthetic import synthetic_slide

# For every new Python process: crash.tif is a segmentation fault, and hang.tif never returns.
FAULTY_LIBRARY = """
import ctypes
import wsi_tiling.slide as slide

def faulty(path, real=slide.open_reader, **options):
    if path.stem == "crash":
        ctypes.string_at(0)
    if path.stem == "hang":
        ctypes.pythonapi.sleep(999)
    return real(path, **options)

slide.open_reader = faulty
"""


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    for seed in range(8):
        made = synthetic_slide(seed, side_um=600 + 100 * seed, tls=())
        write_pyramid(folder / f"{seed}.tif", made.pixels, 1.0)
    return folder


@pytest.fixture(scope="module")
def serial(slides, tmp_path_factory):
    workflows.tile(slides, out := tmp_path_factory.mktemp("serial"))
    return contents(out)


def contents(out):
    return {p.name: p.read_bytes() for p in out.iterdir() if p.is_file()}


def start(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(condition, seconds=90):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.005)
    return found


def command_of(process):
    """Empty once it has ended."""
    with suppress(psutil.Error):
        return process.cmdline()
    return []


def test_two_processes_equal_a_serial_run_and_start_on_the_largest(cli, slides, serial, tmp_path):
    cli("tile", slides, "-o", tmp_path, "--processes", 2)
    assert contents(tmp_path) == serial
    order = sorted(tmp_path.glob(".wsi/records/slides/*"), key=lambda path: path.stat().st_mtime_ns)
    assert order[0].stem in "67"


def test_a_slide_that_crashes_or_hangs_its_process_stops_nothing(slides, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_LIBRARY)
    for name in ("crash", "hang"):
        (tmp_path / f"{name}.tif").write_bytes((slides / "0.tif").read_bytes())
    command = (
        "-m",
        "wsi_cli",
        "tile",
        slides,
        *tmp_path.glob("*.tif"),
        "-o",
        tmp_path / "out",
        "--json",
    )
    process = start(
        *command, "--stall-minutes", 0.04, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    printed, told = process.communicate()
    assert (process.returncode, "Traceback" in told) == (1, False)
    result = json.loads(printed)
    assert (result["slides_ok"], [own["slide"] for own in result["problems"]]) == (
        8,
        ["crash", "hang"],
    )


def test_each_worker_gets_one_of_the_jobs_gpus_and_its_share_of_cpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-7f")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert local.visible_gpus() == ["5", "GPU-7f"]
    with workers.LocalWorkers() as pool:
        found = list(
            pool.map(subprocess.getoutput, ["sleep 0.3; echo $CUDA_VISIBLE_DEVICES $WSI_CPUS"] * 2)
        )
    assert sorted(found) == ["5 1", "GPU-7f 1"]
    monkeypatch.setenv("WSI_CPUS", "1")
    with workers.LocalWorkers(1, "cpu") as pool:
        assert pool.submit(eval, "__import__('torch').get_num_threads()").result() == 1


def test_shards_run_at_once_and_a_plain_run_joins_them(cli, slides, serial, tmp_path):
    def shard(index):
        with pytest.raises(ShardDone) as done:
            workflows.tile(slides, tmp_path, run=workflows.Run(shard=Shard(index, 3)))
        return len(done.value.results)

    assert list(ThreadPoolExecutor(2).map(shard, (1, 2))) == [3, 2]
    assert cli("tile", slides, "-o", tmp_path, "--shard", "3/3")["shard_items_ok"] == 3
    assert not (tmp_path / "slides.csv").exists()
    written = [path.stat().st_mtime_ns for path in sorted(tmp_path.glob("*.h5"))]
    cli("tile", slides, "-o", tmp_path)
    assert contents(tmp_path) == serial
    assert [path.stat().st_mtime_ns for path in sorted(tmp_path.glob("*.h5"))] == written


def test_fits_spread_over_shards_and_processes_equal_serial_ones(cli, demo, tmp_path):
    given = (
        demo[0] / "features",
        "--clinical",
        demo[0] / "inputs/clinical.csv",
        "--folds",
        3,
        "--epochs",
        1,
    )
    command = "compare-survival", *given, "--mil", "meanpool"
    cli(*command, "-o", tmp_path / "one")
    assert cli(*command, "-o", tmp_path / "many", "--shard", "1/3")["shard_items"] == 3
    cli(*command, "-o", tmp_path / "many", "--processes", 2)
    one, many = (pd.read_csv(tmp_path / name / "predictions.csv") for name in ("one", "many"))
    pd.testing.assert_frame_equal(one, many, atol=1e-4)


def test_a_dask_cluster_outlives_a_killed_worker(slides, serial, tmp_path):
    file, loopback = (
        tmp_path / "scheduler.json",
        ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    daemons = [
        start(
            "-m",
            "dask",
            "scheduler",
            "--port",
            0,
            "--scheduler-file",
            file,
            *loopback,
            cwd=tmp_path,
        )
    ]
    try:
        worker = (
            "-m",
            "dask",
            "worker",
            "--scheduler-file",
            file,
            "--nthreads",
            1,
            "--no-nanny",
            *loopback,
        )
        daemons += [start(*worker, cwd=tmp_path)]
        address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]
        # Paths are relative to the driver's folder, which is not the workers'.
        driver = start(
            "-m", "wsi_cli", "tile", ".", "-o", tmp_path / "out", "--scheduler", address, cwd=slides
        )
        wait_for(lambda: list(tmp_path.glob("out/.wsi/staging/*/*.h5")))
        daemons[1].kill()
        daemons += [start(*worker, cwd=tmp_path)]
        assert "Slides done: 8 of 8" in driver.communicate(timeout=90)[0]
    finally:
        for daemon in daemons:
            daemon.kill()
            daemon.communicate()
    assert contents(tmp_path / "out") == serial


def test_a_started_cluster_is_private_replaces_old_workers_and_stops_with_ctrl_c(slides, tmp_path):
    (tmp_path / "c.toml").write_text(
        'kind = "local"\njobs = 1\ncores = 1\nmemory = "2GB"\nwalltime = "00:00:09"'
    )
    # More slides than one worker does in its lifetime.
    (tmp_path / "many").mkdir()
    for number in range(3000):
        (tmp_path / f"many/{number}.tif").symlink_to(slides / "0.tif")
    driver = start(
        "-m",
        "wsi_cli",
        "tile",
        tmp_path / "many",
        "-o",
        tmp_path / "out",
        "--cluster",
        tmp_path / "c.toml",
    )
    family = psutil.Process(driver.pid)

    def jobs():
        return {p for p in family.children() if "distributed.cli.dask_worker" in command_of(p)}

    try:
        wait_for(lambda: list(tmp_path.glob("out/*.h5")))
        (first,) = jobs()
        assert any(part.startswith("tls://127.0.0.1:") for part in first.cmdline())
        everyone = [family, *family.children(recursive=True)]
        listening = [
            c for p in everyone for c in p.net_connections() if c.status == psutil.CONN_LISTEN
        ]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
        wait_for(lambda: jobs() - {first})
        done = len(list(tmp_path.glob("out/*.h5")))
        wait_for(lambda: len(list(tmp_path.glob("out/*.h5"))) > done + 1)
        everyone = family.children(recursive=True)
    finally:
        driver.send_signal(signal.SIGINT)
    told = driver.communicate(timeout=60)[1]
    assert (driver.returncode, "Traceback" in told) == (130, False), told
    wait_for(lambda: not any(map(command_of, everyone)), 20)


@pytest.mark.parametrize(
    ("kind", "directives"),
    [
        (
            "slurm",
            [
                "#SBATCH --cpus-per-task=8",
                "#SBATCH -t 26:00:00",
                "#SBATCH --gres=gpu:1",
                "#SBATCH -p long",
            ],
        ),
        ("pbs", ["ncpus=8", "#PBS -l walltime=26:00:00"]),
        ("lsf", ["#BSUB -n 8", "#BSUB -W 26:00\n"]),
        ("sge", ["#$ -l h_rt=26:00:00"]),
    ],
)
def test_job_scripts(kind, directives, tmp_path):
    more = {"use_stdin": True} if kind == "lsf" else {}
    file = ClusterFile(
        kind=kind.upper(),
        jobs=2,
        cores=8,
        memory="32GB",
        walltime="1-02:00:00",
        gpu=True,
        queue="long",
        shared_temp_directory=str(tmp_path),
        scheduler_options={"host": "127.0.0.1"},
        **more,
    )
    with getattr(dask_jobqueue, f"{kind.upper()}Cluster")(**file.arguments()) as cluster:
        script = cluster.job_script()
        assert all(key.stat().st_mode & 0o077 == 0 for key in tmp_path.iterdir())
    assert all(line in script for line in [*directives, "tls://", "--tls-key", "--lifetime 87048s"])
    assert re.findall(r"--nthreads (\d+)", script)[-1] == "1"


def test_paths_in_job_scripts_stay_paths(tmp_path, monkeypatch):
    (home := tmp_path / "my home; ls").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "executable", str(home / "$(python)"))
    monkeypatch.chdir(tmp_path)
    file = ClusterFile(kind="slurm", jobs=1, cores=1, memory="1GB")
    assert shlex.split(file.arguments()["python"]) == [sys.executable]
    assert file.arguments()["shared_temp_directory"] == str(tmp_path)
    monkeypatch.chdir(home)
    with pytest.raises(InputError, match="shared_temp_directory"):
        file.arguments()


def test_clusters_that_cannot_be_had_are_one_message(cli, slides, tmp_path, monkeypatch):
    command = "tile", slides, "-o", tmp_path / "out"
    for text, message in (
        ('kind = "slurm"', "sbatch"),
        ('kind = "local"\nqueu = "a"', "queu"),
        ('kind = "local"\nwalltime = "4h"', "walltime"),
    ):
        (tmp_path / "c.toml").write_text(f'{text}\njobs = 1\ncores = 1\nmemory = "1GB"')
        assert message in cli(*command, "--cluster", tmp_path / "c.toml", status=2)["error"]
    monkeypatch.setattr("wsi_cli.workers.cluster._CONNECT_S", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "no Dask scheduler" in cli(*command, "--scheduler", address, status=2)["error"]


def test_train_tls_under_torchrun(demo, tmp_path):
    """Each process first checks the team's gradients against its own on the joined batch."""
    (tmp_path / "tiny.toml").write_text("mpp = 8\ntile_px = 32\nmargin_px = 0\ncontext_warm_up = 2")
    slides = sorted(demo[0].glob("inputs/slides/*"))[:4]
    command = (
        "train-tls",
        *slides,
        "--annotations",
        demo[0] / "inputs/annotations",
        "--config",
        tmp_path / "tiny.toml",
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    )
    process = start(
        *launch,
        Path(__file__).with_name("team_member.py"),
        *command,
        "--steps",
        3,
        "-o",
        tmp_path / "m",
        "--json",
        "--processes",
        0,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    printed, told = process.communicate(timeout=240)
    assert process.returncode == 0, told
    assert told.count("the gradients agree") == 2
    assert "Trained on 2 × cpu" in told
    assert [point["step"] for point in json.loads(printed)["history"]] == [1, 2, 3]
