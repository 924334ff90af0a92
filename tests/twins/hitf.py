"""HITF in dense float64, as the paper has it: D is binary, M holds counts, and A, B, C are their three factors."""

import numpy as np
from scipy.special import xlogy


def means(A, B, C):
    """Of D's hidden counts and of M: the hidden tensor, summed over drugs and over diagnoses."""
    return A * C.sum(axis=0) @ B.T, A * B.sum(axis=0) @ C.T


def objective(D, M, A, B, C):
    d, m = means(A, B, C)
    present = d[D > 0]
    return (m - xlogy(M, m)).sum() + d.sum() - (present + np.log(-np.expm1(-present))).sum()


def gradient(D, M, factors, block):
    A, B, C = factors
    (d, m), (a, b, c) = means(*factors), (factor.sum(axis=0) for factor in factors)
    P, S = M / m, D / -np.expm1(-d)
    if block == 0:
        return 2 * b * c - P @ C * b - S @ B * c
    if block == 1:
        return 2 * a * c - S.T @ A * c - (A * (P @ C)).sum(axis=0)
    return 2 * a * b - P.T @ A * b - (A * (S @ B)).sum(axis=0)


def random_start(D, M, rank, rng):
    factors = [rng.random((size, rank)) for size in (*D.shape, M.shape[1])]
    return [factor / factor.sum(axis=0) for factor in factors]


def with_scale_in(factors, block):
    scale = np.prod([factor.sum(axis=0) for factor in factors], axis=0)
    return [factor / factor.sum(axis=0) * (scale if n == block else 1) for n, factor in enumerate(factors)]


def projected_gradient(D, M, factors, tolerance=1e-4):
    """The paper's optimiser, with its authors' stopping rules. Yields the objective and factors after each step."""
    value = objective(D, M, *factors)
    for _ in range(200):
        before_cycle = value
        for block in range(3):
            factors = with_scale_in(factors, block)
            for _ in range(100):
                before = value
                value, factors = _armijo_step(D, M, factors, block, value)
                yield value, factors
                if abs(before - value) <= tolerance / 10 * abs(before):
                    break
        if abs(before_cycle - value) <= tolerance * abs(before_cycle):
            return


def _armijo_step(D, M, factors, block, value):
    slope = gradient(D, M, factors, block)
    for halvings in range(60):
        tried = list(factors)
        tried[block] = np.maximum(factors[block] - slope / 2**halvings, 1e-5)
        new = objective(D, M, *tried)
        if new - value <= 1e-4 * ((tried[block] - factors[block]) * slope).sum():
            return new, tried
    return value, factors


def em_pass(views, binary, scores, profiles, scales, learn_scales):
    """One EM step for any modalities, with NaN for unknown. Returns the objective before it, and the new point.

    Each of `profiles` has columns that sum to 1. Learned scales are returned with a sum of 1.
    """
    value, pulls, events = 0.0, 0.0, []
    for view, is_binary, profile, scale in zip(views, binary, profiles, scales, strict=True):
        mean = scale * scores @ profile.T
        loss = mean - view * (mean + np.log(-np.expm1(-mean))) if is_binary else mean - view * np.log(mean)
        ratio = np.where(np.isnan(view), 1, view / (-np.expm1(-mean) if is_binary else mean))
        value, pulls = value + np.nansum(loss), pulls + scale * ratio @ profile
        events.append(scale * profile * (ratio.T @ scores))
    if learn_scales:
        scales = np.array([part.sum() for part in events]) / sum(part.sum() for part in events)
    return value, (scores * pulls / sum(scales), [part / part.sum(axis=0) for part in events], scales)


def posterior_links(D, M, A, B, C):
    own = np.einsum("ij,ir,jr,kr->ijk", D, A, B, C)
    return (own / np.maximum(own.sum(axis=1, keepdims=True), 1e-300) * M[:, None]).sum(axis=0)
