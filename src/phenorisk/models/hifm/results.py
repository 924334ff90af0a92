"""A fit as labelled tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from phenorisk.models.hifm import implied
from phenorisk.models.hifm.factor_stage import FactorStage
from phenorisk.models.hifm.inputs import Layout
from phenorisk.models.hifm.layer.layer import PopulationLayer
from phenorisk.models.latent.cells import Cells
from phenorisk.models.latent.diagnostics import r_hat_and_ess
from phenorisk.models.results import long_table, normal_summary, summarise

_MAX_DIAGNOSED = 2000


def risk_summary(log_odds: np.ndarray, sd: np.ndarray, level: float) -> np.ndarray:
    """The fitted risk is a mean over the doubt, so the true log-odds centre a little further from zero than its own."""
    centre = log_odds + sd**2 / 2 * np.tanh(log_odds / (2 + sd**2 / 3))
    _, low, high = normal_summary(centre, sd, level)
    return expit([log_odds, np.minimum(low, log_odds), np.maximum(high, log_odds)])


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


def layer_coefficients(
    layout: Layout, layers: Sequence[PopulationLayer], level: float, slopes: np.ndarray
) -> pd.DataFrame:
    """Each predictor's whole effect on the reference patient: directly, through the factors and in interactions.

    `slopes` (population, outcome) are a recalibration's.
    """
    pairs = zip(layers, slopes * layout.outcome_units[1], strict=True)
    summaries = [normal_summary(*layer.effects(), level).mT * units[:, None] for layer, units in pairs]
    names = [*layout.predictors.flag_names, *layout.predictors.number_names]
    table = long_table(
        {"population": layout.populations, "outcome": layout.outcome_names, "predictor": names},
        with_intervals(summaries) | {"scale": np.array([_scales(layout, layer) for layer in layers])},
    )
    return table[table["scale"] != ""].reset_index(drop=True)


def _scales(layout: Layout, layer: PopulationLayer) -> np.ndarray:
    """(outcome, plain column): what each coefficient measures; empty for a category's reference level."""
    contrasts = []
    for j, source in enumerate(layout.sources):
        column = layout.predictors.columns[source]
        if column.kind == "categorical":
            base = layer.reference[0, layout.sources == source].argmax()
            contrasts.append("" if layer.reference[0, j] else f", vs {column.levels[base]}")
        else:
            contrasts.append(" per SD" if column.kind == "continuous" else ", present vs absent")
    units = np.where(layout.binary, "log-odds", "outcome units")
    return np.array([[contrast and unit + contrast for contrast in contrasts] for unit in units])


def reasons(layout: Layout, layer: PopulationLayer, cells: Cells, n_reasons: int) -> np.ndarray:
    """(row, outcome, term, 3): each term's predictor, contribution and whether it was filled in.

    The terms are the baseline, the largest contributions, and the rest together.
    """
    baseline, by_outcome, filled = layer.reasons(cells)
    table = np.zeros((len(filled), len(baseline), n_reasons + 2, 3))
    for terms, start, contributions, centre, scale in zip(
        table.swapaxes(0, 1), baseline, by_outcome, *layout.outcome_units, strict=True
    ):
        largest = np.argsort(-np.abs(contributions), axis=1, kind="stable")[:, :n_reasons]
        shown = np.take_along_axis(contributions, largest, axis=1)
        terms[:, 1:-1] = np.stack([largest, scale * shown, np.take_along_axis(filled, largest, axis=1)], axis=2)
        terms[:, 0, 1], terms[:, -1, 1] = (
            centre + scale * start,
            scale * (contributions.sum(axis=1) - shown.sum(axis=1)),
        )
    return table


def reasons_table(layout: Layout, table: np.ndarray, index: pd.Index) -> pd.DataFrame:
    names = pd.Index([*(column.name for column in layout.predictors.columns), "(baseline)", "(other predictors)"])
    terms = table[..., 0].astype(int)
    terms[..., 0], terms[..., -1] = len(names) - 2, len(names) - 1
    n_outcomes, n_terms = terms.shape[1:]
    return pd.DataFrame(
        {
            "row": index.to_flat_index().repeat(n_outcomes * n_terms),
            "outcome": pd.Index(layout.outcome_names)[np.tile(np.arange(n_outcomes).repeat(n_terms), len(index))],
            "term": names[terms.ravel()],
            "contribution": table[..., 1].ravel(),
            "filled": table[..., 2].ravel() > 0,
        },
        copy=False,
    )


def invariant_draws(layout: Layout, stage: FactorStage) -> dict[str, np.ndarray]:
    """Draws (chain, draw, population, ...) of what no rotation changes."""
    draws, noise_variance = stage.draws["loadings"], stage.draws["noise_variance"]
    variance = np.einsum("...k,...k->...", draws[..., :-1], draws[..., :-1]) + noise_variance
    invariants = {"standard_mean": draws[..., -1] / np.sqrt(variance)}
    # Not the communality: a factor that only one flag loads on changes that, and nothing that can be observed.
    invariants["squared_correlations"] = np.stack(list(map(implied.squared_correlations, draws, noise_variance)))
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
