"""What every test suite shares: seeded property tests, the real files, and the GPU."""

import os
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


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch sees no CUDA device")
