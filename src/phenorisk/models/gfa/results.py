"""A fit as labelled tables."""

import numpy as np
import pandas as pd

from phenorisk.models.gfa.inputs import Layout
from phenorisk.models.gfa.posterior import Posterior
from phenorisk.models.latent.diagnostics import r_hat_and_ess
from phenorisk.models.results import long_table, normal_summary, summarise

CLEARLY_ON = 0.9
"""The activity from which words call a factor on. In a view of few columns, the prior alone gives about a half."""
AT_CAP = "The fit used all the factors that n_components allows, so there may be more."
LONE_FACTORS = (
    "Any factor that rests mostly on one unusual patient is counted as noise, because it would describe them."
)
_MAX_DIAGNOSED = 2000


def factor_names(posterior: Posterior) -> pd.Index:
    return pd.Index([f"factor_{h + 1}" for h in range(len(posterior.activity))], dtype=str, name="factor")


def by_view(layout: Layout, posterior: Posterior, values: np.ndarray) -> pd.DataFrame:
    """(factor, view) as a table of views by factors."""
    return pd.DataFrame(values.T, pd.Index(list(layout.schemas), name="view"), factor_names(posterior))


def columns(layout: Layout) -> pd.DataFrame:
    """The view and name of each of the model's columns."""
    names = layout.encoded["column"].to_numpy()[layout.modelled]
    return pd.DataFrame({"view": np.array(list(layout.schemas))[layout.views], "column": names})


def in_own_units(layout: Layout, view: int, values: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """One view's encoded columns as a table, in the order and the units that it came in."""
    own = layout.encoded[layout.encoded["view"] == view]
    order = np.argsort(own["position"].to_numpy(), kind="stable")
    values = values * own["scale"].to_numpy() + own["mean"].to_numpy()
    return pd.DataFrame(values[:, order], index, own["column"].to_numpy()[order])


def factors(layout: Layout, posterior: Posterior) -> pd.DataFrame:
    values = {
        "activity": posterior.activity,
        "variance_explained": posterior.variance_explained(),
        "recurrence": posterior.recurrence[:, None],
    }
    return long_table({"factor": list(factor_names(posterior)), "view": list(layout.schemas)}, values)


def loadings(layout: Layout, posterior: Posterior, level: float) -> pd.DataFrame:
    if posterior.draws:
        summary = summarise(np.concatenate(posterior.draws["loadings"][:, :, :-1]), level)
    else:
        summary = normal_summary(posterior.mean[:-1], np.sqrt(posterior.variance[:-1]), level)
    order = np.lexsort((layout.encoded["position"].to_numpy()[layout.modelled], layout.views))
    table = factor_names(posterior).to_frame(index=False).merge(columns(layout).iloc[order], how="cross")
    return table.assign(**{name: part[:, order].ravel() for name, part in zip(_SUMMARY, summary, strict=True)})


_SUMMARY = ("estimate", "low", "high")


def top_features(loadings: pd.DataFrame, n_features: int) -> pd.DataFrame:
    """For each factor and view, the columns whose interval lies farthest from zero. None that covers zero."""
    ranked = loadings.assign(
        group=loadings.groupby(["factor", "view"], sort=False).ngroup(),
        doubt=np.minimum(-loadings["low"], loadings["high"]),
    )
    ranked = ranked[ranked["doubt"] < 0].sort_values(["group", "doubt"])
    return ranked.groupby("group").head(n_features)[loadings.columns].reset_index(drop=True)


def noise(layout: Layout, posterior: Posterior) -> pd.DataFrame:
    scales = layout.encoded["scale"].to_numpy()[layout.modelled]
    return columns(layout).assign(noise_sd=np.sqrt(posterior.noise_variance) * scales).iloc[posterior.n_flags :]


def diagnostics(layout: Layout, posterior: Posterior) -> pd.DataFrame:
    """Each column's variance from the factors, and its noise (a flag's intercept), which no rotation changes."""
    if not posterior.draws:
        return pd.DataFrame(columns=["quantity", "view", "column", "r_hat", "ess"])
    n_columns = len(posterior.views)
    chosen = np.linspace(0, n_columns - 1, min(n_columns, _MAX_DIAGNOSED // 2), dtype=int)
    drawn, flags = posterior.draws["loadings"][..., chosen], chosen < posterior.n_flags
    own = np.where(flags, drawn[:, :, -1], posterior.draws["noise_variance"][..., chosen])
    values = np.concatenate([(drawn[:, :, :-1] ** 2).sum(axis=2), own], axis=2)
    table = columns(layout).iloc[np.tile(chosen, 2)]
    table.insert(
        0, "quantity", np.r_[["factor variance"] * len(chosen), np.where(flags, "intercept", "noise variance")]
    )
    # In a view where every factor is nearly always off, the factor variance is a constant with no R-hat.
    varying = (values != 0).mean(axis=(0, 1)) > 0.5
    r_hat, ess = r_hat_and_ess(values[..., varying])
    return table[varying].assign(r_hat=r_hat, ess=ess).reset_index(drop=True)
