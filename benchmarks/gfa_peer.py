"""mofapy2, the peer of GFA, at its fastest settings: float32, its loosest convergence, and dropping weak factors."""

import contextlib
import io
import warnings

import pandas as pd
from mofapy2.run.entry_point import entry_point
from scipy.special import expit


def fit_mofa(views, n_factors=20, binary=(), drop=0.001):
    """A fitted model of {name: frame}. `binary` names the views that get a Bernoulli likelihood."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        model = entry_point()
        model.set_data_options(use_float32=True)
        likelihoods = ["bernoulli" if name in binary else "gaussian" for name in views]
        model.set_data_matrix([[frame.to_numpy(copy=True)] for frame in views.values()], likelihoods=likelihoods)
        model.set_model_options(factors=n_factors)
        model.set_train_options(convergence_mode="fast", dropR2=drop, quiet=True, seed=1)
        model.build()
        try:
            model.run()
        except SystemExit:  # What it does once it has dropped every factor.
            raise RuntimeError("mofapy2 stopped with no fit") from None
    return model.model


def fitted_values(model, views, binary=()):
    """Every cell's prediction. A Bernoulli view's offsets are kept inside its node."""
    scores, tables = model.nodes["Z"].getExpectation(), {}
    parts = zip(views.items(), model.nodes["W"].getExpectation(), model.nodes["Y"].getNodes(), strict=True)
    for (name, frame), loadings, node in parts:
        linear = scores @ loadings.T
        values = expit(linear + node.means) if name in binary else linear + frame.mean().to_numpy()
        tables[name] = pd.DataFrame(values, frame.index, frame.columns)
    return tables
