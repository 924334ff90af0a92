"""One factor's switches, scales, precisions and loadings as one block, given everything else.

The data reach a loading w only as exp(slope w - curvature w^2 / 2). Summing out w and its precision gives each view's
evidence for the factor. The variational fit averages over the block, and the sampler draws from it.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.random import Generator

from phenorisk.models.gfa.prior import Prior
from phenorisk.models.latent.cells import TILE
from phenorisk.numerics import special
from phenorisk.numerics.compiled import kernel
from phenorisk.numerics.thin_products import multiply

_NEGLIGIBLE = 1e-12


class Evidence(NamedTuple):
    by_precision: np.ndarray
    """(run, precision, column): a column's likelihood under each precision, up to a factor of its own."""
    by_scale: np.ndarray
    """(run, scale, column): the same under each scale."""
    scales: np.ndarray
    """(view, scale): the posterior of the scale, given that the factor is on."""
    on: np.ndarray
    """(share, view): the chance that the factor is on, given its share."""
    shares: np.ndarray
    """(share,): the posterior of the share."""
    log_total: float
    """The log Bayes factor against having no such factor."""


@kernel
def _normalise(logs: np.ndarray) -> float:
    """Turn log weights into probabilities in place, and return the log of their sum."""
    top = logs.max()
    logs[:] = np.exp(logs - top)
    total = logs.sum()
    logs /= total
    return top + np.log(total)


@kernel
def weigh(curvature: np.ndarray, slope: np.ndarray, runs: np.ndarray, prior: Prior) -> Evidence:
    n_views, (n_scales, n_precisions) = runs[:, 2].max() + 1, prior.mixture.shape
    by_precision = np.empty((len(runs), n_precisions, TILE), float32)
    by_scale, scales = np.empty((len(runs), n_scales, TILE), float32), np.zeros((n_views, n_scales))
    bend, gain, loosest = np.empty(TILE, float32), np.empty(TILE, float32), prior.precisions[0]
    for run in range(len(runs)):
        start, stop, view = runs[run]
        # The loosest precision has the largest exponent. It is taken out in float64, so that nothing cancels.
        bend[:], gain[:], common = 0, 0, 0.0
        for i in range(stop - start):
            exponent = slope[start + i] ** 2 / (2 * (curvature[start + i] + loosest))
            bend[i], gain[i] = curvature[start + i], exponent
            common += exponent
        for g in range(n_precisions):
            precision = prior.precisions[g]
            for i in range(TILE):
                variance = float32(1) / (precision + bend[i])
                loss = special.exp(gain[i] * (loosest - precision) * variance)
                by_precision[run, g, i] = np.sqrt(precision * variance) * loss
        multiply(prior.mixture, by_precision[run], by_scale[run], False)
        for s in range(n_scales):
            total = float32(0)
            for i in range(TILE):
                total += special.log(by_scale[run, s, i])
            scales[view, s] += common + total

    on, shares = np.empty((len(prior.shares), n_views)), np.log(prior.share_weights)
    for view in range(n_views):
        log_bayes_factor = _normalise(scales[view]) - np.log(n_scales)
        for node, share in enumerate(prior.shares):
            log_on = np.log(share) + log_bayes_factor
            log_either = np.logaddexp(log_on, np.log1p(-share))
            on[node, view] = np.exp(log_on - log_either)
            shares[node] += log_either
    log_total = _normalise(shares)
    return Evidence(by_precision, by_scale, scales, on, shares, log_total)


@kernel
def average(
    evidence: Evidence,
    curvature: np.ndarray,
    slope: np.ndarray,
    runs: np.ndarray,
    prior: Prior,
    mean: np.ndarray,
    variance: np.ndarray,
) -> np.ndarray:
    """Fill in each loading's posterior mean and variance. Returns the chance that the factor is on in each view."""
    activity = np.dot(evidence.shares, evidence.on)
    (n_scales, n_precisions), to_precisions = prior.mixture.shape, prior.mixture.T.copy()
    ratios, chances = np.empty((n_scales, TILE), float32), np.empty((n_precisions, TILE), float32)
    bend, first, spread = np.zeros(TILE, float32), np.empty(TILE, float32), np.empty(TILE, float32)
    for run in range(len(runs)):
        start, stop, view = runs[run]
        if activity[view] < _NEGLIGIBLE:
            mean[start:stop], variance[start:stop] = 0, 0
            continue
        for s in range(n_scales):
            chance = float32(evidence.scales[view, s] if evidence.scales[view, s] > _NEGLIGIBLE else 0)
            for i in range(TILE):
                ratios[s, i] = chance / evidence.by_scale[run, s, i]
        multiply(to_precisions, ratios, chances, False)
        for i in range(stop - start):
            bend[i] = curvature[start + i]
        # Given its precision, a loading has variance v and mean slope * v. These are v's mean and variance.
        first[:], spread[:] = 0, 0
        for g in range(n_precisions):
            precision = prior.precisions[g]
            for i in range(TILE):
                chances[g, i] = max(chances[g, i], float32(1e-18)) * evidence.by_precision[run, g, i] + float32(1e-18)
                first[i] += chances[g, i] / (precision + bend[i])
        for g in range(n_precisions):
            precision = prior.precisions[g]
            for i in range(TILE):
                spread[i] += chances[g, i] * (float32(1) / ((precision + bend[i]) * first[i]) - float32(1)) ** 2
        on = min(activity[view], 1.0)
        for i in range(stop - start):
            if_on = slope[start + i] * first[i]
            mean[start + i] = on * if_on
            variance[start + i] = on * (first[i] + if_on**2 * (spread[i] + 1 - on))
    return activity


@kernel
def _choose(weights: np.ndarray, rng: Generator) -> int:
    left = rng.random() * weights.sum()
    for index in range(len(weights) - 1):
        left -= weights[index]
        if left < 0:
            return index
    return len(weights) - 1


@kernel
def draw(
    evidence: Evidence,
    curvature: np.ndarray,
    slope: np.ndarray,
    runs: np.ndarray,
    prior: Prior,
    loadings: np.ndarray,
    precisions: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Fill in a draw of the loadings and their precisions, both zero where the factor is off. Returns the switches."""
    on = rng.random(len(evidence.scales)) < evidence.on[_choose(evidence.shares, rng)]
    scales = np.array([_choose(chances, rng) for chances in evidence.scales])
    weights = np.empty(len(prior.precisions))
    loadings[:], precisions[:] = 0, 0
    for run in range(len(runs)):
        start, stop, view = runs[run]
        for j in range(start, stop if on[view] else start):
            for g in range(len(weights)):
                weights[g] = prior.mixture[scales[view], g] * evidence.by_precision[run, g, j - start]
            precisions[j] = prior.precisions[_choose(weights, rng)]
            variance = 1 / (precisions[j] + curvature[j])
            loadings[j] = slope[j] * variance + np.sqrt(variance) * rng.standard_normal()
    return on
