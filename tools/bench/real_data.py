"""Where the public files are that some benchmarks need."""

import os
from pathlib import Path


class MissingDataError(Exception):
    pass


def real_data() -> Path:
    if "WSI_TEST_DATA" not in os.environ:
        raise MissingDataError("WSI_TEST_DATA does not name a folder of real test files")
    return Path(os.environ["WSI_TEST_DATA"])
