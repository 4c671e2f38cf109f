"""What every test suite shares: seeded property tests, the real files, and the GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """Public files that other people made. They are not part of the project."""
    folder = os.environ.get("WSI_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("WSI_TEST_DATA does not name a folder of real test files")
    return Path(folder)


_IN_2_GB = """
import resource, sys
from wsi_core import InputError
from {package} import *
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
for path in sys.argv[1:]:
    try:
        print({call})
    except InputError as error:
        print(error)
"""


@pytest.fixture
def refusals():
    """What a package's `call` says of each `path`, in a process that has 2 GB."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a memory cap")

    def run(package, call, paths):
        # Each thread reserves memory, and there would be one for each CPU.
        env = os.environ | {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
        command = [sys.executable, "-c", _IN_2_GB.format(package=package, call=call), *paths]
        return subprocess.check_output(command, env=env, text=True, timeout=300).splitlines()

    return run


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch sees no CUDA device")
