import os
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng(request):
    """A generator seeded from the test's name, so that no test depends on another."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(scope="session")
def data_dir():
    if "PHENORISK_DATA" not in os.environ:
        pytest.skip("set PHENORISK_DATA to the folder of public data sets")
    return Path(os.environ["PHENORISK_DATA"])
