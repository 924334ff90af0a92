import os
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from phenorisk import InputError, Runtime
from phenorisk.numerics.runtime import RowBlocks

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


@pytest.fixture(scope="session")
def gpu():
    try:
        return Runtime(device="cuda")
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["cpu", "cuda"])
def each_device(request, monkeypatch):
    """Runs a sampler's test twice. The second time, each pass copies the rows to the GPU and back."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
        from phenorisk.models.latent.cuda_rows import CudaRows

        def run(rows, *arguments):
            copy = CudaRows(rows)
            sums = copy.run(*arguments)
            rows.set_states(copy.get_states())
            return sums

        monkeypatch.setattr(RowBlocks, "run", run)
