"""GFA's variational updates in float64, by enumeration and dense algebra."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import beta, digamma, gammaln, logsumexp, softmax


def block(curvature, slope, views, prior):
    """One factor's posterior, over every setting of its switches: log evidence, activity, mean and variance."""
    precisions, mixture, n_views = prior.precisions.astype(float), prior.mixture.astype(float), views.max() + 1
    variance = 1 / (curvature[:, None] + precisions)
    log_likelihood = np.log(precisions * variance) / 2 + slope[:, None] ** 2 * variance / 2
    by_scale = logsumexp(log_likelihood[:, None, :], b=mixture, axis=2)
    totals = np.array([by_scale[views == view].sum(axis=0) for view in range(n_views)]) - np.log(len(mixture))
    bayes = logsumexp(totals, axis=1)
    switches = np.array(list(product([0, 1], repeat=n_views)))
    logs = switches @ bayes + np.log(beta(1 + switches.sum(axis=1), 1 + n_views - switches.sum(axis=1)))
    activity = softmax(logs) @ switches
    scales = softmax(totals, axis=1)[views, :, None]
    chances = (scales * mixture * np.exp(log_likelihood[:, None, :] - by_scale[..., None])).sum(axis=1)
    chances *= activity[views, None] / chances.sum(axis=1, keepdims=True)
    mean = (chances * variance).sum(axis=1) * slope
    if_on = (chances * (variance + (slope[:, None] * variance - mean[:, None]) ** 2)).sum(axis=1)
    return logsumexp(logs), activity, mean, if_on + (1 - activity[views]) * mean**2


def scores(values, mean, variance, noise_variance):
    """Each row's E[g] and E[g g'], with g = [scores, 1], given its observed numbers."""
    k, first, second = len(mean) - 1, [], []
    for row in values:
        precision = ~np.isnan(row) / noise_variance
        covariance = np.linalg.inv(np.eye(k) + (mean[:k] * precision) @ mean[:k].T + np.diag(variance[:k] @ precision))
        first.append(np.append(covariance @ mean[:k] @ (precision * np.nan_to_num(row - mean[k])), 1))
        second.append(np.outer(first[-1], first[-1]) + np.pad(covariance, (0, 1)))
    return np.array(first), np.array(second)


def sweep(values, views, mean, variance, noise_variance, prior):
    """One sweep on continuous data: the new mean, variance and noise variance, and the bound, term by term."""
    mean, variance, k, seen = mean.copy(), variance.copy(), len(mean) - 1, ~np.isnan(values)
    first, second = scores(values, mean, variance, noise_variance)
    shift, curvature = np.nan_to_num(values).T @ first, np.einsum("nd,nab->dab", seen, second)
    covariances = (second - first[:, :, None] * first[:, None, :])[:, :k, :k]
    bound = -(np.trace(second, axis1=1, axis2=2) - 1 - k - np.linalg.slogdet(covariances)[1]).sum() / 2
    for h in (k, *range(k)):
        mean[h] = 0
        bend = curvature[:, h, h] / noise_variance
        slope = (shift[:, h] - (curvature[:, h] * mean.T).sum(axis=1)) / noise_variance
        if h == k:
            variance[h] = 1 / (bend + prior.intercept_precision)
            mean[h] = slope * variance[h]
            bound += stats.norm(0, np.sqrt(variance[h])).entropy().sum()
            bound += stats.norm(0, prior.intercept_precision**-0.5).logpdf(np.sqrt(mean[h] ** 2 + variance[h])).sum()
        else:
            log_evidence, _, mean[h], variance[h] = block(bend, slope, views, prior)
            bound += log_evidence - (slope * mean[h] - bend * (mean[h] ** 2 + variance[h]) / 2).sum()
    spread = np.einsum("ad,nab,bd->nd", mean, second, mean) + np.diagonal(second, axis1=1, axis2=2) @ variance
    errors, counts = np.nansum(values**2 - 2 * values * (first @ mean) + spread, axis=0), seen.sum(axis=0)
    a, b = prior.noise_shape, prior.noise_rate
    shape, rate = a + counts / 2, b + errors / 2
    log_precision, precision = digamma(shape) - np.log(rate), shape / rate
    bound += (counts * (log_precision - np.log(2 * np.pi)) - precision * errors).sum() / 2
    bound += (a * np.log(b) - gammaln(a) + (a - 1) * log_precision - b * precision).sum()
    return mean, variance, rate / shape, bound + stats.gamma(shape, scale=1 / rate).entropy().sum()
