"""A fitted model as labelled tables and sentences."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from phenorisk.models.fusion import tree
from phenorisk.models.fusion.candidates import Fusion, fusion_path
from phenorisk.models.fusion.discovery import LEVEL, UNASSIGNED
from phenorisk.models.fusion.fitted import Fitted
from phenorisk.models.fusion.inference import EVENTS, PATIENTS, ROWS, Estimates, holm
from phenorisk.models.fusion.inputs import Layout
from phenorisk.models.fusion.summaries import Summaries
from phenorisk.tables import Column

EVERYONE = "everyone"
_MOST_NAMES = 12


@dataclass(frozen=True)
class Stability:
    """`splits` has a row for each new split. `modifiers` is the share of confirming splits whose rules use each."""

    splits: pd.DataFrame
    modifiers: pd.Series

    @property
    def confirmed(self) -> float:
        """The share of splits that confirm subgroups."""
        return float(self.splits["confirmed"].mean())

    @property
    def agreement(self) -> float:
        """The mean adjusted Rand index between their subgroups and the model's proposal: 1 if the same, 0 by chance."""
        return float(self.splits.loc[self.splits["confirmed"], "agreement"].mean())


def group_names(groups: np.ndarray) -> np.ndarray:
    names = [f"subgroup_{group + 1}" for group in range(groups.max(initial=0) + 1)]
    return np.array([*names, "unassigned"], object)[groups]


def exposure_columns(model: Fitted) -> list[Column]:
    return [model.layout.schema.columns[j] for j in model.conclusion.exposures]


def _per(column: Column) -> float:
    """The step for which an odds ratio is given: the power of ten nearest to the standard deviation."""
    return 10.0 ** round(np.log10(column.scale))


def _change(column: Column) -> str:
    if not column.levels:
        return f"per {_per(column):g}"
    low, high = column.levels
    return "1 against 0" if column.levels == ("0", "1") else f"{high} (1) against {low} (0)"


def _rescaling(model: Fitted) -> np.ndarray:
    return np.array([_per(column) / column.scale for column in exposure_columns(model)])


def _odds_ratios(slopes: np.ndarray, errors: np.ndarray, degrees: np.ndarray) -> list[np.ndarray]:
    reach = stdtrit(degrees, 0.975) * errors
    with np.errstate(over="ignore"):
        return [np.exp(slopes), np.exp(slopes - reach), np.exp(slopes + reach)]


def effects(model: Fitted, estimates: Estimates, rules: list[str]) -> pd.DataFrame:
    columns, (n_groups, p) = exposure_columns(model), estimates.slopes.shape
    groups, which = np.divmod(np.arange(n_groups * p), p)
    rescaling = _rescaling(model)[which]
    slopes, errors = estimates.slopes.ravel() * rescaling, np.sqrt(np.diag(estimates.covariance)) * rescaling
    odds_ratio, low, high = _odds_ratios(slopes, errors, estimates.degrees[groups])
    settings = [pair * c.scale + c.mean for pair, c in zip(model.conclusion.settings, columns, strict=True)]
    exposure_low, exposure_high = np.round(settings, 10)[which].T + 0.0
    risk_at_low, risk_at_high = estimates.standardised.reshape(-1, 2).T
    return pd.DataFrame(
        {
            "subgroup": group_names(groups),
            "rule": np.array(rules)[groups],
            "exposure": [columns[a].name for a in which],
            "per": [_per(columns[a]) for a in which],
            "change": [_change(columns[a]) for a in which],
            "odds_ratio": odds_ratio,
            "low": low,
            "high": high,
            "rows": pd.array(estimates.counts[groups, ROWS], "Int64"),
            "events": pd.array(estimates.counts[groups, EVENTS], "Int64"),
            "risk": estimates.risks[groups],
            "exposure_low": exposure_low,
            "risk_at_low": risk_at_low,
            "exposure_high": exposure_high,
            "risk_at_high": risk_at_high,
        }
    )


def overall(model: Fitted) -> pd.DataFrame:
    return effects(model, model.conclusion.overall, [EVERYONE])


def proposals(model: Fitted) -> pd.DataFrame:
    found = model.conclusion
    table = overall(model).iloc[:0] if found.proposed is None else effects(model, found.proposed, rules(model))
    return table.assign(confirmed=bool(found.tests[1, 3] < LEVEL))


def contrasts(model: Fitted) -> pd.DataFrame:
    estimates, columns = model.conclusion.proposed or model.conclusion.overall, exposure_columns(model)
    n_groups, p = estimates.slopes.shape
    pairs = [(high, low, a) for low, high in combinations(range(n_groups), 2) for a in range(p)]
    high, low, which = np.array(pairs, int).reshape(-1, 3).T
    weights = np.eye(n_groups * p)[high * p + which] - np.eye(n_groups * p)[low * p + which]
    gaps = estimates.slopes[high, which] - estimates.slopes[low, which]
    errors = np.sqrt(np.einsum("ia,ab,ib->i", weights, estimates.covariance, weights))
    degrees, rescaling = np.minimum(estimates.degrees[high], estimates.degrees[low]), _rescaling(model)[which]
    ratios = _odds_ratios(gaps * rescaling, errors * rescaling, degrees)
    return pd.DataFrame(
        {
            "subgroup": group_names(high),
            "against": group_names(low),
            "exposure": [columns[a].name for a in which],
            **dict(zip(("ratio", "low", "high"), ratios, strict=True)),
            "adjusted_p_value": holm(2 * stdtr(degrees, -np.abs(gaps / errors))),
        }
    )


def tests(model: Fitted) -> pd.DataFrame:
    names = pd.Index(["heterogeneity", "confirmation"], name="test")
    return pd.DataFrame(model.conclusion.tests, names, ["statistic", "degrees", "p_value", "adjusted_p_value"])


def ranking(model: Fitted) -> pd.DataFrame:
    table = model.conclusion.ranking
    frame = pd.DataFrame(table[:, 1:], columns=["statistic", "degrees", "p_value", "n_proposed", "confirmation"])
    frame.insert(0, "exposure", [model.layout.schema.columns[int(j)].name for j in table[:, 0]])
    return frame.astype({"degrees": int, "n_proposed": "Int64"})


def unit_names(model: Fitted) -> np.ndarray:
    leaves = model.conclusion.leaves
    return np.array(model.layout.unit_names if leaves is None else [_rule(model.layout, box) for box in leaves], object)


def units(model: Fitted) -> pd.DataFrame:
    found, names = model.conclusion, [column.name for column in exposure_columns(model)]
    known, rescaling = Summaries(found.estimates, found.precisions).informative, _rescaling(model)
    errors = np.full(found.estimates.shape, np.nan)
    errors[known] = np.sqrt(np.linalg.inv(found.precisions[known]).diagonal(axis1=1, axis2=2))
    return pd.DataFrame(
        {
            "unit": unit_names(model).repeat(len(names)),
            "proposed": group_names(found.labels).repeat(len(names)),
            "exposure": names * len(known),
            "log_odds_ratio": (np.where(known[:, None], found.estimates, np.nan) * rescaling).ravel(),
            "standard_error": (errors * rescaling).ravel(),
        }
    )


def path(model: Fitted, fusion: Fusion) -> pd.DataFrame:
    summaries = Summaries(model.conclusion.estimates, model.conclusion.precisions)
    points = fusion_path(summaries.take(summaries.informative), fusion)
    table = units(model).dropna().drop(columns="standard_error")
    steps = [
        table.assign(
            log_odds_ratio=(point.values * _rescaling(model)).ravel(),
            strength=point.strength,
            n_groups=point.labels.max(initial=0) + 1,
            converged=point.converged,
        )
        for point in points
    ]
    return pd.concat(steps, ignore_index=True)


def rules(model: Fitted) -> list[str]:
    """Who is in each proposed group."""
    layout, found = model.layout, model.conclusion
    assert found.proposed is not None
    if found.leaves is None:
        members = (unit_names(model)[found.labels == group] for group in range(len(found.proposed.slopes)))
        return [f"{layout.unit} {_listed(list(names))}" for names in members]
    parts = ([_rule(layout, box) for box in boxes] for boxes in tree.group_boxes(found.leaves, found.labels))
    return [texts[0] if len(texts) == 1 else " or ".join(f"({text})" for text in sorted(texts)) for texts in parts]


def _listed(names: list[str]) -> str:
    if not names:
        return "withheld"
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return f"is {names[0]}" if len(names) == 1 else f"in [{', '.join(names[:_MOST_NAMES])}{more}]"


def _rule(layout: Layout, box: np.ndarray) -> str:
    return " and ".join(_condition(layout, j, box[j]) for j in np.flatnonzero(~box.all(axis=1)).tolist()) or EVERYONE


def _condition(layout: Layout, j: int, admitted: np.ndarray) -> str:
    column = layout.schema.columns[j]
    if column.levels:
        texts = [
            f"{column.name} {_listed([level for level, yes in zip(column.levels, admitted, strict=False) if yes])}"
        ]
    else:
        bounds = np.r_[-np.inf, layout.edges[j], np.inf]
        changes = np.flatnonzero(np.diff(np.r_[False, admitted[: tree.N_BINS], False]))
        texts = [_range(column.name, low, high) for low, high in bounds[changes].reshape(-1, 2)]
    if admitted[-1] and layout.design.has_gaps[j]:
        texts.append(f"{column.name} is missing")
    return texts[0] if len(texts) == 1 else f"({' or '.join(texts)})"


def _range(name: str, low: float, high: float) -> str:
    if np.isinf(high):
        return f"{name} > {low + 0:.12g}"
    return f"{name} <= {high + 0:.12g}" if np.isinf(low) else f"{low + 0:.12g} < {name} <= {high + 0:.12g}"


def verdict(model: Fitted) -> str:
    found, names = model.conclusion, " and ".join(column.name for column in exposure_columns(model))
    association = f"association of {names} with {model.layout.outcome}"
    varies, confirmation = found.tests[:, 3]
    count = 0 if found.proposed is None else len(found.proposed.slopes)
    if found.split and np.isnan(confirmation):
        text = f"The {association} may differ between {count} subgroups. They were not tested on other rows."
    elif found.split:
        text = f"The {association} differs between {count} subgroups, confirmed on held-back rows ({_p(confirmation)})."
        pairs = contrasts(model).groupby(["subgroup", "against"])["adjusted_p_value"].min()
        if count > 2 and (pairs >= LEVEL).any():
            text += " Those rows do not tell every pair apart, so there may be fewer."
    else:
        text = f"No reliable subgroups in the {association}."
        if count:
            text += f" Half of the rows suggested {count}, which the other half did not confirm ({_p(confirmation)})."
        text += f" {'There is some' if varies < LEVEL else 'There is no'} evidence that it varies ({_p(varies)})."
    if len(found.ranking):
        text += f" The exposure was chosen among {len(found.ranking)}, and the p-values allow for that."
    if found.continuous:
        text += " The variation looks continuous" + (", so read the subgroups as bands." if found.split else ".")
    return text


def describe_effect(row: Any) -> str:
    """One row of `effects`."""
    text = f"{row.exposure}, {row.change}: odds ratio "
    text += "hidden" if np.isnan(row.odds_ratio) else f"{row.odds_ratio:.3g}"
    if not np.isnan(row.low):
        text += f" (95% interval {row.low:.3g} to {row.high:.3g})"
    if not np.isnan(row.risk_at_low):
        text += f"; risk {row.risk_at_low:.1%} at {row.exposure_low:g} and {row.risk_at_high:.1%} at "
        text += f"{row.exposure_high:g}"
    return text


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def fit_notes(model: Fitted) -> list[str]:
    found = model.conclusion
    holds = {
        "The fit has not converged: its coefficients were still changing when it stopped.": not found.converged,
        "An odds ratio is hardly determined, through separation, few events or a covariate that mirrors the exposure. "
        "A weak prior keeps it finite, and its interval is widened.": any(
            estimates.vague.any() for estimates in (found.overall, found.proposed) if estimates
        ),
        "Units with too few rows, or too little variation in the exposure, to show a slope are unassigned.": (
            (found.labels == UNASSIGNED).any()
        ),
        f"Half of the rows are too few to cut: each side of a rule needs {tree.MIN_ROWS} rows, {tree.MIN_PATIENTS} "
        "patients' worth of them, and some events.": found.leaves is not None
        and (found.overall.counts[0, [ROWS, PATIENTS]] < [4 * tree.MIN_ROWS, 4 * tree.MIN_PATIENTS]).any(),
    }
    return [note for note, true in holds.items() if true]
