"""The calibration line and the smooth calibration curve, from events and non-events at each log-odds."""

import numpy as np
from scipy.special import expit, logit

CURVE_RISKS = expit(np.arange(-45, 46) / 5)
"""Where a smooth curve may have a point. The grid is fixed, so that no point is a patient's risk."""

_NEWTON_STEPS = 200
_MANY_EVENTS = 100  # of the rarer class: from here on the spline has four knots, not three


def calibration_line(log_odds: np.ndarray, events: np.ndarray, others: np.ndarray, start: np.ndarray) -> np.ndarray:
    """For each column of counts: the intercept and slope of outcome ~ log_odds, then the intercept at a slope of 1."""
    has_events, has_others, x = events > 0, others > 0, log_odds[:, None]
    # The slope is finite only when neither class lies wholly above the other.
    overlap = (np.where(has_events, x, np.inf).min(0) < np.where(has_others, x, -np.inf).max(0)) & (
        np.where(has_others, x, np.inf).min(0) < np.where(has_events, x, -np.inf).max(0)
    )
    has_both = has_events.any(0) & has_others.any(0)
    design = np.column_stack([np.ones_like(log_odds), log_odds])
    fitted = np.full((3, events.shape[1]), np.nan)
    fitted[:2, overlap] = logistic_fits(design, 0.0, events[:, overlap], others[:, overlap], start[:2])
    fitted[2:, has_both] = logistic_fits(design[:, :1], x, events[:, has_both], others[:, has_both], start[2:])
    return fitted


def smooth_curve(log_odds: np.ndarray, events: np.ndarray, others: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """The event rate at each of `risks`, (risk, draw), by logistic regression on a natural cubic spline.

    Counts are (bin, draw). The sample is fitted to convergence, and each resample takes one Newton step from there.
    The knots are quantiles of both classes weighted equally, so that a rare outcome has events between them.
    """
    sample, sample_others = events[:, 0], others[:, 0]
    shares = [0.05, 0.35, 0.65, 0.95] if min(sample.sum(), sample_others.sum()) >= _MANY_EVENTS else [0.1, 0.5, 0.9]
    weights = sample / sample.sum() + sample_others / sample_others.sum()
    knots = np.unique(np.quantile(log_odds, shares, weights=weights, method="inverted_cdf"))
    design, rows = _spline(log_odds, knots), events + others
    fitted = logistic_fits(design, 0.0, events[:, :1], others[:, :1], np.zeros(design.shape[1]))
    if np.isnan(fitted).any():
        return np.full((len(risks), events.shape[1]), np.nan)
    rate = expit(design @ fitted)
    curvature = design.T @ (rows[:, :1] * rate * (1 - rate) * design)
    steps = np.linalg.pinv(curvature, hermitian=True) @ design.T @ (events - rows * rate)
    return expit(_spline(logit(risks), knots) @ (fitted + steps))


def _spline(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """A basis of the cubic splines that are straight beyond the outer knots."""
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    scaled = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([np.ones_like(x), x, scaled[:, :-1] - scaled[:, -1:]])


def logistic_fits(
    design: np.ndarray, offset: np.ndarray | float, events: np.ndarray, others: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """One logistic regression for each column of `events` and `others`, by damped Newton steps. NaN if unconverged."""
    n_terms = design.shape[1]
    products = np.einsum("li,lj->lij", design, design).reshape(len(design), -1)
    fitted = np.repeat(start[:, None], events.shape[1], axis=1)
    active, rows = np.arange(events.shape[1]), events + others
    for _ in range(_NEWTON_STEPS):
        risk = expit(offset + design @ fitted[:, active])
        expected = rows[:, active] * risk
        gradient = (events[:, active] - expected).T @ design
        curvature = ((expected * (1 - risk)).T @ products).reshape(-1, n_terms, n_terms) + 1e-10 * np.eye(n_terms)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0].T
        # The logistic curvature changes by at most exp(reach) along a step, so this length never lowers the likelihood.
        reach = np.abs(design @ step).max(0) + 1e-300
        fitted[:, active] += step * np.log1p(reach) / reach
        active = active[reach > 1e-4]
        if not active.size:
            break
    fitted[:, active] = np.nan
    return fitted
