"""A fitted factor stage as labelled tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from phenorisk.models.hifm import implied
from phenorisk.models.hifm.factor_stage import FactorStage
from phenorisk.models.hifm.inputs import Layout
from phenorisk.models.latent.diagnostics import r_hat_and_ess

_MAX_DIAGNOSED = 2000


def long_table(labels: Mapping[str, Sequence[str]], values: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """One row for each combination of the labels, which name the values' axes in order."""
    index = pd.MultiIndex.from_product(list(labels.values()), names=list(labels))
    columns = {name: np.broadcast_to(array, index.levshape).ravel() for name, array in values.items()}
    return pd.DataFrame(columns, index).reset_index()


def summarise(draws: np.ndarray, level: float) -> np.ndarray:
    """The mean, low and high end of draws, stacked in place of the first axis."""
    return np.stack([draws.mean(axis=0), *np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)])


def with_intervals(summaries: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Columns for `long_table` from one summary for each population."""
    return dict(zip(("estimate", "low", "high"), np.stack(summaries, axis=1), strict=True))


def factor_names(stage: FactorStage) -> list[str]:
    return [f"factor_{h + 1}" for h in range(stage.weights.shape[1])]


def loadings(layout: Layout, stage: FactorStage, level: float) -> pd.DataFrame:
    summaries = [summarise(stage.sample(code)[0][..., :-1].mT, level) for code in range(len(layout.populations))]
    labels = {"population": layout.populations, "factor": factor_names(stage), "column": layout.names}
    return long_table(labels, with_intervals(summaries))


def factors(layout: Layout, stage: FactorStage) -> pd.DataFrame:
    values = {"weight": stage.weights, "variance_explained": stage.variance_explained(), "active": stage.active}
    return long_table({"population": layout.populations, "factor": factor_names(stage)}, values)


def column_scales(layout: Layout) -> np.ndarray:
    scales = {c.name: c.scale for c in layout.predictors.columns + layout.outcomes.columns if c.kind == "continuous"}
    return np.array([scales.get(name, 1.0) for name in layout.names])


def covariance(layout: Layout, stage: FactorStage, population: int) -> pd.DataFrame:
    draws, noise_variance = stage.sample(population)
    side_by_side = np.hstack(list(draws[..., :-1]))
    matrix = side_by_side @ side_by_side.T / len(draws) + np.diag(noise_variance.mean(axis=0))
    scales = column_scales(layout)
    return pd.DataFrame(matrix * np.outer(scales, scales), layout.names, layout.names)


def implied_coefficients(layout: Layout, stage: FactorStage, level: float, latent: bool) -> pd.DataFrame:
    """The regression that the joint model implies. With `latent`, the paper's theta."""
    predictors, is_flag = layout.predictor_columns, layout.predictor_columns < stage.n_flags
    summaries = []
    for population in range(len(layout.populations)):
        draws, noise_variance = stage.sample(population)
        theta, residual, spread = implied.regression(draws, noise_variance, predictors, layout.outcome_columns)
        if not latent:
            theta[:, is_flag] *= implied.flag_contrast(draws[:, predictors[is_flag], -1], spread[:, is_flag])[..., None]
            theta[..., layout.binary] /= np.sqrt(residual[:, None, layout.binary])
        summaries.append(summarise((theta * layout.outcome_units[1]).mT, level))
    unit = np.where(layout.binary, "latent outcome" if latent else "probit", "outcome units")
    contrast = np.where(is_flag, " per latent unit" if latent else ", present vs absent", " per SD")
    names = [layout.names[j] for j in predictors]
    labels = {"population": layout.populations, "outcome": layout.outcome_names, "predictor": names}
    return long_table(labels, with_intervals(summaries) | {"scale": np.char.add(unit[:, None], contrast)})


def invariant_draws(layout: Layout, stage: FactorStage) -> dict[str, np.ndarray]:
    """Draws (chain, draw, population, ...) of what no rotation changes."""
    draws, noise_variance = stage.draws["loadings"], stage.draws["noise_variance"]
    variance = np.einsum("...k,...k->...", draws[..., :-1], draws[..., :-1]) + noise_variance
    invariants = {"standard_mean": draws[..., -1] / np.sqrt(variance), "communality": 1 - noise_variance / variance}
    if layout.joint:
        pairs = layout.outcome_columns, layout.predictor_columns
        by_chain = [implied.correlations(*chain, *pairs) for chain in zip(draws, noise_variance, strict=True)]
        invariants["correlation"] = np.stack(by_chain)
    return invariants


def diagnostics(layout: Layout, stage: FactorStage) -> pd.DataFrame:
    """R-hat and ESS of the invariants; of an even spread of them, where there are very many."""
    if not stage.draws:
        return pd.DataFrame({"quantity": pd.Series(dtype=str), "r_hat": [], "ess": []})
    pairs = [f"{outcome}, {layout.names[j]}" for outcome in layout.outcome_names for j in layout.predictor_columns]
    invariants = invariant_draws(layout, stage)
    names = [
        f"{kind}[{population}, {item}]"
        for kind in invariants
        for population in layout.populations
        for item in (pairs if kind == "correlation" else layout.names)
    ]
    values = np.concatenate([draws.reshape(*draws.shape[:2], -1) for draws in invariants.values()], axis=2)
    stride = -(-len(names) // _MAX_DIAGNOSED)
    r_hat, ess = r_hat_and_ess(values[..., ::stride])
    return pd.DataFrame({"quantity": names[::stride], "r_hat": r_hat, "ess": ess})
