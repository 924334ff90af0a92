"""Cohorts with one true slope, each with a feature that could pass for subgroups."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from phenorisk import FusedLogistic
from phenorisk.simulate import Planted, simulate_subgroups, simulate_units


@dataclass(frozen=True)
class Case:
    data: Planted
    settings: dict = field(default_factory=dict)
    arguments: dict = field(default_factory=dict)

    @property
    def in_units(self):
        return "hospital" in self.data.X

    def fit(self, **settings):
        defaults = {"exposure": "x", "unit": "hospital" if self.in_units else None}
        return FusedLogistic(**defaults | self.settings | settings).fit(self.data.X, self.data.y, **self.arguments)


def plus(data, term, rng):
    return Case(data.redrawn(data.log_odds + data.X.eval(term).to_numpy(), rng))


def repeated(data, rng):
    """A quarter of the patients, with 1 to 7 rows each. Their outcomes are correlated, and their risks unchanged."""
    chosen = np.flatnonzero(rng.random(len(data.y)) < 0.25)
    patients = np.repeat(chosen, rng.integers(1, 8, len(chosen)))
    latent = np.sqrt(0.8) * rng.standard_normal(len(data.y))[patients] + rng.normal(0, np.sqrt(0.2), len(patients))
    data = data.take(patients)
    return Case(replace(data, y=(ndtr(latent) < expit(data.log_odds)).astype(int)), arguments={"groups": patients})


def surveyed(data, rng):
    """In half of the cohort, exposed cases are oversampled. Without the weights, that half is a subgroup."""
    half = data.X["hospital"] % 4 < 2 if "hospital" in data.X else data.X["w7"] == 1
    favoured = (half & (data.X["x"] > 0) & (data.y == 1)).to_numpy()
    chances = np.where(favoured, 1, 0.5) * rng.uniform(0.3, 1, len(data.y))
    kept = np.flatnonzero(rng.random(len(chances)) < chances)
    return Case(data.take(kept), arguments={"sample_weight": 1 / chances[kept]})


def with_gaps(data, rng):
    """The confounder is missing in 60% of half of the cohort and 5% of the rest, and the exposure in 5% of all."""
    X, n = data.X.copy(), len(data.y)
    confounder, half = ("z1", X["hospital"] % 2 == 1) if "hospital" in X else ("w0", X["w7"] == 1)
    X[confounder] = X[confounder].mask(rng.random(n) < np.where(half, 0.6, 0.05))
    X["x"] = X["x"].mask(rng.random(n) < 0.05)
    X["region"] = pd.Series(rng.choice(list("ABCDEF"), n)).mask(rng.random(n) < 0.1)
    return Case(replace(data, X=X))


def rare_flag(data, rng):
    """One row in twenty is exposed, so that many units and leaves are separated."""
    flag = (data.X["x"] > 1.7).astype(int)
    log_odds = data.log_odds + (flag - 0.5 * data.X["x"]).to_numpy()
    return Case(replace(data, X=data.X.assign(x=flag)).redrawn(log_odds, rng))


def units(rng, **options):
    return simulate_units([0.5], seed=rng, **options)


def rules(rng, **options):
    return simulate_subgroups("none", seed=rng, **options)


NULLS = {
    ("units", "plain"): lambda rng: Case(units(rng)),
    ("units", "300 units of 20 rows"): lambda rng: Case(units(rng, n_units=300, size=20)),
    ("units", "rare outcome"): lambda rng: Case(units(rng, baseline=-3.8)),
    ("units", "curvature"): lambda rng: plus(units(rng), "0.25 * x**2", rng),
    ("units", "repeated patients"): lambda rng: repeated(units(rng), rng),
    ("units", "survey weights"): lambda rng: surveyed(units(rng, size=500), rng),
    ("units", "exposure chosen"): lambda rng: Case(units(rng), {"exposure": None}),
    ("units", "three exposures"): lambda rng: Case(units(rng), {"exposure": ["x", "z1", "z2"]}),
    ("units", "missing values"): lambda rng: with_gaps(units(rng), rng),
    ("units", "rare flag, rare outcome"): lambda rng: rare_flag(units(rng, baseline=-3.8), rng),
    ("rules", "plain"): lambda rng: Case(rules(rng)),
    ("rules", "unmodelled interaction"): lambda rng: plus(rules(rng), "0.6 * w0 * w1", rng),
    ("rules", "rare outcome"): lambda rng: Case(rules(rng, baseline=-3.9)),
    ("rules", "curvature"): lambda rng: plus(rules(rng), "0.2 * x**2 + 0.3 * (w0**2 - 1)", rng),
    ("rules", "repeated patients"): lambda rng: repeated(rules(rng), rng),
    ("rules", "survey weights"): lambda rng: surveyed(rules(rng, n_rows=20_000), rng),
    ("rules", "exposure chosen"): lambda rng: Case(rules(rng), {"exposure": None}),
    ("rules", "three exposures"): lambda rng: Case(rules(rng), {"exposure": ["x", "w1", "w2"]}),
    ("rules", "missing values"): lambda rng: with_gaps(rules(rng), rng),
    ("rules", "rare flag, rare outcome"): lambda rng: rare_flag(rules(rng, baseline=-3.9), rng),
}
