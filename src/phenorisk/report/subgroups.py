"""The report's part on subgroups, with small counts hidden."""

from functools import partial

import numpy as np
import pandas as pd

from phenorisk.models.fusion.estimator import FusedLogistic
from phenorisk.models.fusion.results import Stability
from phenorisk.plots.subgroups import plot_forest, plot_fusion_path
from phenorisk.report.content import Section
from phenorisk.report.rounding import HIDDEN, rounded

COMPARISON_COLUMNS = ["model", "log_loss", "difference", "standard_error"]

_N_RANKED = 8
_STABLE = 0.7


def subgroup_section(
    model: FusedLogistic, outcome: str, stability: Stability | None, comparison: pd.DataFrame, notes: list[str]
) -> Section:
    """`model` comes from `shareable()`, so its counts are rounded, and it has no small count or small unit."""
    proposals, overall, path = model.proposals_, model.overall_, model.fusion_path()
    effects = pd.concat([proposals, overall.assign(subgroup="overall")], ignore_index=True)
    tables = {
        "subgroups": effects.assign(status=np.where(effects["risk"].isna(), HIDDEN, "")),
        "subgroup_tests": model.tests_.reset_index(),
        "subgroup_contrasts": model.contrasts_,
        "subgroup_units": model.units_,
        "subgroup_ranking": model.ranking_,
        "subgroup_comparison": comparison,
    }
    if stability is not None:
        tables |= {"subgroup_stability": stability.splits, "subgroup_modifiers": stability.modifiers.reset_index()}
    figures = {}
    for exposure, rows in overall.groupby("exposure", sort=False):
        forest = partial(plot_forest, proposals[proposals["exposure"] == exposure], rows)
        figures[f"Odds ratios of {exposure}, with 95% intervals"] = forest
        if (lines := path[path["exposure"] == exposure])["unit"].nunique() > 1:
            caption = f"The fusion path of {exposure} in the first half: each line is one {model.unit or 'rule'}"
            figures[f"{caption}, and lines join as the penalty grows"] = partial(plot_fusion_path, lines)
    context = {
        "outcome": outcome,
        "unit": model.unit,
        "confirmed": model.n_subgroups_ > 1,
        "effects": list(effects.itertuples()),
        "contrasts": list(model.contrasts_.itertuples()),
        "ranking": list(model.ranking_.head(_N_RANKED).itertuples()),
        "stability": stability,
        "comparison": list(comparison.itertuples()),
        "notes": notes,
    }
    headline = model.verdict_
    if stability is not None and model.n_subgroups_ > 1 and not stability.agreement >= _STABLE:
        headline += " Who belongs to which subgroup changes from one split of the rows to another."
    tables = {name: rounded(table) for name, table in tables.items() if len(table)}
    return Section("subgroups", "Subgroups", headline, tables, figures, context)
