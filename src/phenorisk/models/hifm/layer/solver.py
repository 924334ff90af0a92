"""Fitting the outcome layer: Newton steps for the likelihood, expectation propagation for the prior.

The Hessian over all outcomes and effects is never formed. Outcomes meet only through each effect's prior, so each
has a matrix of its own, and panels take turns, so no matrix is wider than a panel. Gradients are exact, and with
them the estimates; only the uncertainty treats panels as independent.
"""

import numpy as np
from scipy.linalg import lapack
from scipy.special import logit

from phenorisk.models.hifm.layer import passes
from phenorisk.models.hifm.layer.effects import INTERCEPT, Effects
from phenorisk.models.hifm.layer.shrinkage import TYPICAL_LOG_SCALE, Shrinkage
from phenorisk.numerics.runtime import Rows

_MAX_ITERATIONS = 40
_DAMPING = 0.7
_STALE_AFTER = 0.15
"""How far the linear predictors may move, as a root mean square, before the Hessians are built again."""
_INTERCEPT_PRECISION = 1e-4
_NOISE_PULL = 2.0
"""In rows."""
_JITTER = 1e-5
"""Covers the single-precision error of a Hessian whose columns are collinear."""


class Solver:
    """Effects and their prior's Gaussian stand-ins are (effect, outcome)."""

    def __init__(
        self,
        rows: Rows,
        effects: Effects,
        edges: np.ndarray,
        outcomes: np.ndarray,
        binary: np.ndarray,
        n_known: np.ndarray,
    ) -> None:
        self.rows, self.binary, self.n_known = rows, binary, n_known
        self.shrinkage = Shrinkage(np.eye(len(self.binary)))
        self.noise_variance, self.design_effect = np.ones((2, len(self.binary)))
        self.estimate, self.site_precision, self.site_shift = np.zeros((3, len(effects.kinds), len(self.binary)))
        self.site_precision[:] = np.exp(-TYPICAL_LOG_SCALE[effects.kinds, None])
        self.site_precision[effects.kinds == INTERCEPT] = _INTERCEPT_PRECISION
        self.interval_precision = self.site_precision.copy()
        self.estimate[0, self.binary] = logit(np.nanmean(outcomes[:, self.binary], axis=0))
        self._adopt(effects, edges)

    def add_effects(self, effects: Effects, edges: np.ndarray) -> None:
        """Take on a longer list of effects, whose new ones are at the end of the head panel."""
        places = np.full(len(effects.kinds) - len(self.effects.kinds), self.panels[0].stop)
        self.estimate, self.site_shift = (np.insert(a, places, 0, axis=0) for a in (self.estimate, self.site_shift))
        self.site_precision, self.interval_precision = (
            np.insert(a, places, 300, axis=0) for a in (self.site_precision, self.interval_precision)
        )
        self._adopt(effects, edges)

    def reweigh_populations(self) -> None:
        """Give each population its own noise variance, from its residuals, with a little pull towards the others'."""
        squares, counts = np.stack(self.rows.run(passes.noise_sums, [None] * len(self.maps)), axis=1)
        pooled = squares.sum(axis=0) / counts.sum(axis=0) + 1e-12
        precision = np.where(self.binary, 1, (counts + _NOISE_PULL) / (squares / pooled + _NOISE_PULL))
        self.rows.run(passes.set_precision, list(precision))
        self._adopt(self.effects, self.edges)

    def _adopt(self, effects: Effects, edges: np.ndarray) -> None:
        self.effects, self.edges = effects, edges
        starts = np.flatnonzero(effects.kinds == INTERCEPT)
        self.panels = [slice(*ends) for ends in zip(starts, [*starts[1:], len(effects.kinds)], strict=True)]
        self.maps = [effects.to_columns(population, edges[-1]) for population in range(max(self.rows.groups) + 1)]
        self._slopes = self._evaluate(self.estimate)
        self._drift = np.inf

    @property
    def dispersion(self) -> np.ndarray:
        """What divides each outcome's log-likelihood."""
        return self.noise_variance * self.design_effect

    def converge(self, tolerance: float) -> bool:
        """Alternate until an iteration moves the linear predictors by less than `tolerance`."""
        damping, last = _DAMPING, np.inf
        for iteration in range(_MAX_ITERATIONS):
            if self._drift > _STALE_AFTER:
                self.hessians, self._drift = [self._hessian(index) for index in range(len(self.panels))], 0.0
            means, variances, moves = zip(*map(self._newton, range(len(self.panels))), strict=True)
            change = np.sqrt(sum(moves) / self.noise_variance).max()
            self._drift += change * self.binary.any()
            if iteration >= 3 and change < tolerance:
                return True
            # Collinear effects under a heavy-tailed prior can pass one signal back and forth.
            damping, last = damping * (0.6 if iteration >= 3 and change > last else 1), change
            if change < 0.5 or iteration >= 3:  # Before that, the quadratic picture of the likelihood is too rough.
                self._update_prior(np.vstack(means), np.vstack(variances), damping)
            self._update_noise(np.vstack(variances))
        return False

    def _evaluate(self, estimate: np.ndarray) -> passes.Slopes:
        totals = self.rows.run(passes.slopes, [to_columns @ estimate for to_columns in self.maps])
        totals = [
            t._replace(gradient=to_columns.T @ t.gradient) for t, to_columns in zip(totals, self.maps, strict=True)
        ]
        return passes.Slopes(*(np.sum(part, axis=0) for part in zip(*totals, strict=True)))

    def _hessian(self, index: int) -> np.ndarray:
        hessians = 0
        for to_columns, total in zip(self.maps, self.rows.run(passes.gram, [index] * len(self.maps)), strict=True):
            to_effects = to_columns[self.edges[index] : self.edges[index + 1], self.panels[index]].T.astype(np.float32)
            hessians += np.array([to_effects @ (to_effects @ matrix).T for matrix in total.matrices])
        return hessians * (1 + _JITTER * np.eye(to_effects.shape[0], dtype=np.float32))

    def _inverse_root(self, index: int, outcome: int, prior: np.ndarray) -> np.ndarray:
        """R with R'R the posterior covariance of one panel's effects on one outcome."""
        precision = self.hessians[index][outcome].T / self.dispersion[outcome]
        precision[np.diag_indices_from(precision)] += prior[self.panels[index], outcome]
        root, failed = lapack.dpotrf(precision, lower=True, overwrite_a=True)
        if failed:
            raise FloatingPointError("The outcome layer's fit broke down. Look for extreme values in the outcomes.")
        return lapack.dtrtri(root, lower=True, overwrite_c=True)[0]

    def _objective(self, estimate: np.ndarray, slopes: passes.Slopes) -> np.ndarray:
        prior = (estimate * (self.site_shift - self.site_precision * estimate / 2)).sum(axis=0)
        return slopes.log_likelihood / self.dispersion + prior

    def _newton(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Step one panel. Returns its Gaussian's mean and variance, and the mean squared move of the predictors."""
        panel = self.panels[index]
        gradient = self._slopes.gradient / self.dispersion + self.site_shift - self.site_precision * self.estimate
        step, variance = np.zeros_like(gradient), np.empty_like(gradient[panel])
        for outcome in range(len(self.binary)):
            root = self._inverse_root(index, outcome, self.site_precision)
            step[panel, outcome] = root.T @ (root @ gradient[panel, outcome])
            variance[:, outcome] = np.einsum("ij,ij->j", root, root)
        mean, before = (self.estimate + step)[panel], self._objective(self.estimate, self._slopes)
        for _ in range(12):
            trial = self.estimate + step
            self._slopes = self._evaluate(trial)
            worse = ~(self._objective(trial, self._slopes) >= before - 1e-2 - 1e-6 * np.abs(before))
            if not worse.any():
                break
            step[:, worse] /= 2
        self.estimate, taken, hessians = trial, step[panel].T.astype(np.float32), self.hessians[index]
        return mean, variance, np.abs(taken[:, None] @ hessians @ taken[..., None]).ravel() / hessians[:, 0, 0]

    def _update_prior(self, mean: np.ndarray, variance: np.ndarray, damping: float) -> None:
        free = self.effects.kinds != INTERCEPT
        cavity_precision = np.maximum(1 / variance - self.site_precision, 1e-8)[free]
        cavity_shift = (mean / variance - self.site_shift)[free]
        sites = self.shrinkage.sites(
            cavity_precision, cavity_shift, self.effects.kinds[free], self.effects.groups[free]
        )
        for old, new in zip((self.site_precision, self.site_shift, self.interval_precision), sites, strict=True):
            old[free] += damping * (new - old[free])

    def _update_noise(self, variance: np.ndarray) -> None:
        used = (1 - self.site_precision * variance).sum(axis=0)
        estimate = self._slopes.squared_error / np.maximum(self.n_known - used, 1)
        self.noise_variance = np.where(self.binary, 1, np.maximum(estimate, 1e-4))

    def draw_errors(
        self, n_draws: int, repeats: tuple[np.ndarray, np.ndarray] | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws (effect, outcome, draw) of the estimate's error: the response to a perturbed gradient and prior.

        With repeated patients, `repeats` says how far a patient's rows err alike, and holds draws of the gradient
        when they wholly do.
        """
        errors = np.empty((*self.estimate.shape, n_draws), np.float32)
        for index, panel in enumerate(self.panels):
            for outcome, hessian in enumerate(self.hessians[index]):
                root = self._inverse_root(index, outcome, self.interval_precision)
                noise = rng.standard_normal((len(root), n_draws))
                if repeats is not None:
                    correlation, together = repeats
                    weight = np.sqrt(self.noise_variance[outcome]) / self.dispersion[outcome]
                    apart = (1 - correlation[outcome]) * weight**2 * hessian + np.diag(
                        self.interval_precision[panel, outcome]
                    )
                    shared = np.sqrt(correlation[outcome]) * weight * together[outcome, panel]
                    noise = root @ (np.linalg.cholesky(apart) @ noise + shared)
                draws = root.T @ noise
                if index:  # The head panel already carries the uncertainty of the overall level.
                    draws[0] -= hessian[0] @ draws / hessian[0, 0]
                errors[panel, outcome] = draws
        return errors
