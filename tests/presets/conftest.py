import pytest

from phenorisk.simulate import simulate_extract


@pytest.fixture(scope="session")
def hospital():
    """Small simulated tables, with the surgeries apart, to be written out in each layout."""
    tables = simulate_extract(300, seed=1).tables
    return tables | {"surgeries": tables["encounters"].query("type == 'surgery'").dropna(subset="discharged")}
