"""The search for factors: add candidates, climb, and delete what the bound does not pay for."""

from dataclasses import dataclass, field

import numpy as np

from phenorisk.models.gfa.ascent import Approximation, Ascent
from phenorisk.models.gfa.proposals import propose
from phenorisk.numerics.runtime import Runtime

MAX_SWEEPS = 1000
"""In one climb."""
_ROUGH, _FINE = 1e-4, 1e-6
"""A climb ends once the bound changes by less than this many nats a cell, three times running."""
_FLAG_NOISE = 0.1
"""With flags that copy each other, quadrature keeps the bound moving by nearly this many nats for ever."""
_SWEEPS_TO_CATCH_UP = 10
"""A factor of negative worth is kept while this many more rises like its last would save it."""
_STAGE = "Finding factors"


@dataclass
class Climb:
    fit: Approximation
    bounds: list[float] = field(default_factory=list)
    """The bound after each accepted step."""
    settled: bool = False

    def accept(self, fit: Approximation) -> None:
        self.fit = fit
        self.bounds.append(fit.bound)


def search(
    ascent: Ascent, start: Approximation, max_factors: int, resample: bool, rng: np.random.Generator, runtime: Runtime
) -> Climb:
    """Grow from the start's factors. Each batch of candidates stays only if it raises the bound."""
    best = _climb(ascent, start, _ROUGH, runtime) if ascent.n_flags or len(start.worth) else Climb(start, [start.bound])
    for by_view in (False, True)[: 1 + (ascent.views.max() > 0)]:
        while (k := len(best.fit.worth)) < max_factors:
            loadings, noise_variance = propose(ascent, best.fit, max_factors - k, by_view, resample and not k, rng)
            if not len(loadings):
                break
            trial = _climb(ascent, ascent.extended(best.fit, loadings, noise_variance), _ROUGH, runtime)
            if trial.fit.bound > best.fit.bound:
                # The sweeps in which the newcomers had not yet paid for themselves were a trial.
                paid = np.argmax(np.array(trial.bounds) > best.fit.bound)
                best = Climb(trial.fit, best.bounds + trial.bounds[paid:])
            if len(best.fit.worth) <= k:
                break
    last = _climb(ascent, best.fit, _FINE, runtime)
    runtime.report(_STAGE, MAX_SWEEPS, MAX_SWEEPS)
    return Climb(last.fit, best.bounds + last.bounds[1:], last.settled)


def _climb(ascent: Ascent, fit: Approximation, tolerance: float, runtime: Runtime) -> Climb:
    """Sweeps with Nesterov's momentum, since plain ones turn factors into place only slowly on tall tables."""
    climb, small = Climb(fit, [fit.bound]), max(tolerance * ascent.counts.sum(), _FLAG_NOISE * (ascent.n_flags > 0))
    earlier, calm, run = fit.mean, 0, 0
    for done in range(MAX_SWEEPS):
        runtime.report(_STAGE, done, MAX_SWEEPS)
        last = climb.fit
        fit = ascent.sweep(last, (run - 1) / (run + 2) * (last.mean - earlier) if run > 1 else 0.0)
        if run > 1 and fit.bound < last.bound:
            run, fit = 0, ascent.sweep(last)
        climb.accept(fit)
        # Without flags, a fall is rounding error, and so says that nothing is left to gain.
        change = abs(fit.bound - last.bound) if ascent.n_flags else fit.bound - last.bound
        earlier, run, calm = last.mean, run + 1, calm + 1 if change < small else 0
        hopeless = np.flatnonzero(fit.worth + _SWEEPS_TO_CATCH_UP * np.maximum(fit.worth - last.worth, 0) <= 0)
        if done >= 2 and len(hopeless) and _drop(ascent, climb, hopeless, 0):
            calm, run = 0, 0
        elif calm >= 3:
            if not (len(fit.worth) and _drop(ascent, climb, fit.worth.argsort()[:1], 2)):
                climb.settled = True
                break
            calm, run = 2, 0
    return climb


def _drop(ascent: Ascent, climb: Climb, factors: np.ndarray, n_sweeps: int) -> bool:
    """Delete these factors if that raises the bound, at once or within a few sweeps."""
    trial = ascent.without(climb.fit, factors)
    for _ in range(n_sweeps):
        if trial.bound <= climb.fit.bound:
            trial = ascent.sweep(trial)
    if better := trial.bound > climb.fit.bound:
        climb.accept(trial)
    return better
