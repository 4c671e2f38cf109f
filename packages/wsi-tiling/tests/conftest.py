import os
import subprocess
import sys

import pytest

_SCRIPT = """
import resource, sys
from wsi_core import InputError
from wsi_tiling import *
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
for path in sys.argv[2:]:
    try:
        print(eval(sys.argv[1]))
    except InputError as error:
        print(error)
"""


@pytest.fixture
def refusals():
    """What `call` says of each `path`, in a process that has 2 GB."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a memory cap")

    def run(call, paths):
        # Each thread reserves memory, and there would be one for each CPU.
        env = os.environ | {"OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
        command = [sys.executable, "-c", _SCRIPT, call, *paths]
        return subprocess.check_output(command, env=env, text=True, timeout=300).splitlines()

    return run
