"""Whether the chains can be trusted, in numbers and in words."""

import numpy as np

_MAX_R_HAT = 1.05
_MIN_ESS = 100
_SHARE_THAT_MUST_PASS = 0.95
"""Among hundreds of quantities, a few cross any line by chance."""


def r_hat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk effective sample size of draws (chain, draw, quantity)."""
    from arviz_stats.base import array_stats  # Slow to import, and only the sampler needs it.

    if len(draws) == 1:  # ArviZ wants two chains, and the halves of one still show a drift.
        draws = draws[:, draws.shape[1] % 2 :].reshape(2, -1, draws.shape[2])
    values = np.moveaxis(draws, 2, 0).astype(float)
    return array_stats.rhat(values), array_stats.ess(values)


def judge(r_hat: np.ndarray, ess: np.ndarray) -> tuple[bool, str]:
    passed = np.mean((r_hat <= _MAX_R_HAT) & (ess >= _MIN_ESS))
    evidence = (
        f"{np.floor(100 * passed):.0f}% of the {len(ess)} quantities checked have R-hat at most {_MAX_R_HAT} and at "
        f"least {_MIN_ESS} effective draws (worst R-hat {r_hat.max():.2f}, median ESS {np.median(ess):.0f})."
    )
    if passed >= _SHARE_THAT_MUST_PASS:
        return True, f"The sampler has converged: {evidence}"
    return False, f"The sampler has not converged: only {evidence} Raise n_warmup and n_draws before relying on it."
