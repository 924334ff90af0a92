import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from phenorisk import HIFM

SHORT = {"inference": "gibbs", "n_warmup": 40, "n_draws": 60}
FORMS = {
    "default": {},
    "published": SHORT | {"share_loadings": False, "direct_effects": False},
    "laplace": SHORT | {"factor_scores": "laplace", "direct_effects": False},
    "sampled factors and direct effects": SHORT,
    "variational joint model": {"direct_effects": False},
}


def ward(n_rows, rng):
    """Every kind of column, with gaps, and a binary and a continuous outcome."""
    frailty = rng.standard_normal(n_rows)

    def sign():
        return frailty + rng.standard_normal(n_rows)

    x = pd.DataFrame({"age": 70 + 8 * sign(), "albumin": 4 - 0.3 * sign(), "pulse": rng.normal(75, 10, n_rows)})
    x = x.assign(**{f"dx_{code}": (sign() > 0.8).astype(float) for code in (410, 414, 428, 585)})
    x["ward"], x["site"] = rng.choice(["east", "north", "west"], n_rows), rng.choice(["a", "b"], n_rows, p=[0.7, 0.3])
    risk = expit(-2 + 0.05 * (x["age"] - 70) + x["dx_428"] + 0.7 * (x["ward"] == "north"))
    stay = 5 + 0.1 * (x["age"] - 70) + 2 * x["dx_585"] + rng.standard_normal(n_rows)
    y = pd.DataFrame({"died": (rng.random(n_rows) < risk).astype(float), "stay": stay})
    for table, column in ((x, "albumin"), (x, "dx_410"), (x, "ward"), (y, "died"), (y, "stay")):
        table[column] = table[column].mask(rng.random(n_rows) < 0.1)
    return x, y


@pytest.fixture(scope="session")
def training():
    """Large enough for several blocks, so that threads have work to share."""
    return ward(4500, np.random.default_rng(0))


@pytest.fixture(scope="session")
def new():
    return ward(1000, np.random.default_rng(1))


@pytest.fixture(scope="session", params=FORMS)
def model(request, training):
    return HIFM(population="site", random_state=0, n_jobs=1, **FORMS[request.param]).fit(*training)


@pytest.fixture(scope="session")
def default(training):
    return HIFM(population="site", random_state=0).fit(*training)
