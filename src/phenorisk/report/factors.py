"""The report's part on factors across views. It shows no count and no patient's score."""

from collections.abc import Mapping
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
from scipy.stats import pearsonr

from phenorisk.errors import SMALL_COUNT
from phenorisk.models.gfa.estimator import GFA
from phenorisk.models.gfa.results import AT_CAP, CLEARLY_ON, LONE_FACTORS
from phenorisk.plots import plot_activity, plot_top_features, plot_variance_explained
from phenorisk.report.content import Section
from phenorisk.report.rounding import HIDDEN, rounded
from phenorisk.report.wording import counted

_N_FEATURES, _N_NAMED, _N_LISTED, _N_DETAILED = 20, 3, 10, 4
_MOST_RESTARTS = 0.75


def factor_section(model: GFA, held_out: tuple[pd.DataFrame, pd.DataFrame] | None, kinds: Mapping[str, str]) -> Section:
    """`held_out` has the scores and the outcomes of held-out patients, and `kinds` each outcome's kind."""
    factors, features = model.factors(), model.top_features(_N_FEATURES)
    on = factors[factors["activity"] > CLEARLY_ON]
    tables = {
        "view_factors": factors,
        "view_loadings": model.loadings().merge(on[["factor", "view"]]),
        "view_top_features": features,
    }
    if held_out is not None:
        tables["view_factor_outcomes"] = _associations(*held_out, kinds)
    figures = {
        "variance": partial(plot_variance_explained, factors, n_factors=_N_LISTED),
        "activity": partial(plot_activity, factors, n_factors=_N_LISTED),
    }
    clearest = dict(islice(features.groupby("factor", sort=False), _N_DETAILED))
    figures |= {factor: partial(plot_top_features, rows, top=_N_LISTED) for factor, rows in clearest.items()}
    named = dict(iter(features.groupby(["factor", "view"]).head(_N_NAMED).groupby(["factor", "view"])))
    listed = model.factor_names_[:_N_LISTED]
    context = {
        "detailed": list(clearest),
        "n_factors": model.n_components_,
        "factors": [
            (factor, model.recurrence_[factor], [(row, named.get((factor, row.view))) for row in views.itertuples()])
            for factor, views in on[on["factor"].isin(listed)].groupby("factor", sort=False)
        ],
        "views": [
            (name, len(schema.columns), model.variance_explained_.loc[name].sum(), bool(schema.flag_names))
            for name, schema in model.schemas_.items()
        ],
        "verdict": f"{model.verdict_} {LONE_FACTORS}" if LONE_FACTORS in model.notes_ else model.verdict_,
        "outcomes": {} if held_out is None else _outcome_rows(tables["view_factor_outcomes"], listed),
    }
    tables = {name: rounded(table) for name, table in tables.items()}
    return Section("factors", "Factors across views", _headline(model), tables, figures if len(on) else {}, context)


def _headline(model: GFA) -> str:
    shared, views = ((model.activity_ > CLEARLY_ON).sum() > 1).sum(), ", ".join(model.schemas_)
    text = f"The views ({views}) show {counted(model.n_components_, 'factor')}, with {shared} shared between views."
    if model.recurrence_.notna().any():
        text += f" Fits from other starts find {(model.recurrence_ >= _MOST_RESTARTS).sum()} of them again."
    if AT_CAP in model.notes_:
        text += f" {AT_CAP}"
    return text if model.converged_ else f"{text} {model.verdict_}"


def _associations(scores: pd.DataFrame, outcomes: pd.DataFrame, kinds: Mapping[str, str]) -> pd.DataFrame:
    """Correlations with 95% intervals. They are hidden if they rest on a small count."""
    rows: list[tuple] = []
    for outcome, kind in kinds.items():
        known = outcomes[outcome].notna() & scores.notna().all(axis=1)
        values = outcomes.loc[known, outcome]
        fewest = min(values.sum(), (1 - values).sum()) if kind == "binary" else len(values)
        for factor, score in scores[known].items():
            if fewest <= SMALL_COUNT:
                rows.append((outcome, factor, np.nan, np.nan, np.nan, HIDDEN))
            elif score.std() > 1e-6 and values.nunique() > 1:
                result = pearsonr(score, values)
                rows.append((outcome, factor, result.statistic, *result.confidence_interval(), ""))
    return pd.DataFrame(rows, columns=["outcome", "factor", "correlation", "low", "high", "status"])


def _outcome_rows(table: pd.DataFrame, listed: pd.Index) -> dict[str, list]:
    shown = table[table["factor"].isin(listed)].dropna()
    shown = shown.sort_values("correlation", key=abs, ascending=False).groupby("outcome").head(_N_DETAILED)
    return {outcome: list(shown[shown["outcome"] == outcome].itertuples()) for outcome in table["outcome"].unique()}
