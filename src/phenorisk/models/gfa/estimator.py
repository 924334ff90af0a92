"""GFA as a scikit-learn estimator."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from phenorisk.errors import InputError
from phenorisk.models.estimator import Estimator, Parts
from phenorisk.models.gfa import fitting, inputs, results
from phenorisk.models.gfa.direct import fit_direct_effects
from phenorisk.models.gfa.fitted import Fitted
from phenorisk.models.latent.cells import BLOCK, TILE, Cells
from phenorisk.models.latent.chains import Schedule
from phenorisk.models.latent.diagnostics import judge
from phenorisk.models.settings import as_seed, require_choice, require_level, require_whole, storable
from phenorisk.numerics.cluster import execute, map_rows
from phenorisk.numerics.runtime import Mapper, Runtime, slices
from phenorisk.tables import Kind, Schema

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RANGES = {
    "n_components": (1, 100),
    "n_restarts": (1, 100),
    "n_chains": (1, 64),
    "n_warmup": (0, 10**7),
    "n_draws": (8, 10**7),
}
_CELLS_AT_ONCE = 1 << 22
_NOTES_IN_SUMMARY = 10


class Interval(NamedTuple):
    low: pd.DataFrame
    high: pd.DataFrame


class GFA(TransformerMixin, Estimator[Fitted]):
    """Group factor analysis: which patterns span several tables of the same patients, and which live in one.

    Every method takes X as {name: table}, or as one table that `views` cuts up. NaN is a gap.

    Parameters
    ----------
    views : the columns of each view, when X is one table.
    inference : "variational" is fast. "gibbs" starts from it, keeps its number of factors, and is exact.
    n_components : the most factors to consider. The data choose how many are used, which may be none.
    direct_effects : whether `predict` may also use links between single columns, where the data show any.
    n_restarts : variational fits from different starts. The best is kept, and the others give `recurrence_`.
    n_chains, n_warmup, n_draws : the sampler's chains, and each one's discarded and counted sweeps.
    column_kinds : "binary", "continuous" or "categorical" for any column whose guessed kind is wrong.
    n_jobs : threads; None uses every core. The result does not depend on it.
    random_state : a seed.
    """

    _kind, _from_parts = "gfa", Fitted.from_parts

    def __init__(
        self,
        *,
        views: inputs.ViewColumns | None = None,
        inference: Literal["variational", "gibbs"] = "variational",
        n_components: int = 50,
        direct_effects: bool = True,
        n_restarts: int = 1,
        n_chains: int = 2,
        n_warmup: int = 300,
        n_draws: int = 1000,
        column_kinds: dict[str, Kind] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
    ) -> None:
        self.views = views
        self.inference = inference
        self.n_components = n_components
        self.direct_effects = direct_effects
        self.n_restarts = n_restarts
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.column_kinds = column_kinds
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, runtime: Runtime | None = None) -> Self:
        """Fit to views whose rows match by label. A patient may lack a view. `y` is not read."""
        data = self.check_data(X, groups=groups)
        fit = partial(self._fit, data, as_seed(self.random_state), runtime or Runtime())
        self._fitted = execute(fit, self.n_jobs, runtime)
        return self

    def _fit(self, data: inputs.Training, seed: int | None, runtime: Runtime, mapper: Mapper) -> Fitted:
        cells, notes = data.cells, data.notes
        most = min(self.n_components, len(cells.flags) - 1, cells.n_columns - 1)
        posterior, scores = fitting.approximate(
            cells, data.layout.views, most, self.n_restarts, seed or 0, mapper, runtime
        )
        if len(posterior.activity) == self.n_components:
            notes = (results.AT_CAP, *notes)
        if (owners := fitting.owners(scores, data.patients)).any():
            posterior, notes = posterior.without(owners.sum(axis=0) > 0), (results.LONE_FACTORS, *notes)
            cells = fitting.without_rows(cells, owners.sum(axis=1)[data.patients] > 0)
        if self.inference == "gibbs":
            schedule = Schedule(n_chains=self.n_chains, n_warmup=self.n_warmup, n_draws=self.n_draws)
            posterior = fitting.sample_posterior(cells, posterior, schedule, seed, mapper, runtime)
        direct = self.direct_effects and len(data.layout.schemas) > 1
        return Fitted(data.layout, posterior, fit_direct_effects(posterior, cells, seed or 0) if direct else {}, notes)

    def check_settings(self) -> None:
        """Raise an InputError for a setting that `fit` would refuse."""
        require_choice("inference", self.inference, ("variational", "gibbs"))
        require_choice("direct_effects", self.direct_effects, (True, False))
        for name, (least, most) in _RANGES.items():
            require_whole(name, getattr(self, name), least, most)
        if not isinstance(views := self.views or {}, Mapping) or not all(map(is_list_like, views.values())):
            raise InputError("views must give a list of columns for each view's name.")

    def check_data(self, X: Any, *, groups: Any = None) -> inputs.Training:
        """The data as `fit` would read them, with a note on each treatment; or the InputError that it would raise."""
        self.check_settings()
        return inputs.read_training(X, self.views, self.column_kinds, groups)

    def transform(self, X: Any, *, runtime: Runtime | None = None) -> pd.DataFrame:
        """Each row's expected factor scores, from whichever views and cells it has."""
        scores, index = self._map_rows(X, self._model.scores, runtime)
        return pd.DataFrame(scores[:, 0], index, self.factor_names_)

    def transform_sd(self, X: Any, *, runtime: Runtime | None = None) -> pd.DataFrame:
        """The standard deviation of each score: near 1 where the row's views say nothing of the factor."""
        scores, index = self._map_rows(X, self._model.scores, runtime)
        return pd.DataFrame(scores[:, 1], index, self.factor_names_)

    def predict(self, X: Any, *, view: str, runtime: Runtime | None = None) -> pd.DataFrame:
        """One view from the others: a number's mean in its own units, and a flag's or a level's probability."""
        return self._predict(X, view, None, runtime)[0]

    def predict_interval(self, X: Any, *, view: str, level: float = 0.95, runtime: Runtime | None = None) -> Interval:
        """The `low` and `high` ends for each new number, noise included, and for each probability."""
        return Interval(*self._predict(X, view, require_level(level), runtime))

    def _predict(self, X: Any, view: str, level: float | None, runtime: Runtime | None) -> list[pd.DataFrame]:
        number = self._model.layout.view_number(view)
        values, index = self._map_rows(X, partial(self._model.predict, view=number, level=level), runtime, view)
        return [results.in_own_units(self._model.layout, number, part, index) for part in values.swapaxes(0, 1)]

    def impute(self, X: Any, *, runtime: Runtime | None = None) -> dict[str, pd.DataFrame]:
        """Every view for every row, with the columns that `predict` gives. Gaps are filled from the observed cells."""
        layout = self._model.layout
        encoded, index = inputs.read_new(layout, X, self.views, dtype=float)
        values, views = self._map_blocks(encoded, self._model.impute, runtime), layout.encoded["view"].to_numpy()
        return {
            name: results.in_own_units(layout, view, values[:, views == view], index)
            for view, name in enumerate(layout.schemas)
        }

    def score(self, X: Any, y: Any = None) -> float:
        """The share of each view's variance that the other views predict, averaged over the views."""
        layout, shares = self._model.layout, []
        encoded = inputs.read_new(layout, X, self.views)[0]
        truth = np.hstack([np.where(encoded.flags < 0, np.nan, encoded.flags), encoded.numbers])
        for view in range(len(layout.schemas)):
            own = pd.DataFrame(truth[:, layout.encoded["view"] == view])
            if total := ((own - own.mean()) ** 2).sum().sum():
                predicted = self._map_blocks(encoded, partial(self._model.predict, view=view, level=None), None)[:, 0]
                shares.append(1 - ((own - predicted) ** 2).sum().sum() / total)
        if len(shares) < 2:
            raise InputError("A score needs at least two views that vary.")
        return float(np.mean(shares))

    def _map_rows(
        self, X: Any, read: Callable[[Cells], np.ndarray], runtime: Runtime | None, ignored: str | None = None
    ) -> tuple[np.ndarray, pd.Index]:
        encoded, index = inputs.read_new(self._model.layout, X, self.views, ignored)
        return self._map_blocks(encoded, read, runtime), index

    def _map_blocks(self, encoded: Cells, read: Callable[[Cells], np.ndarray], runtime: Runtime | None) -> np.ndarray:
        step = min(BLOCK, max(1, _CELLS_AT_ONCE // (TILE * encoded.n_columns)) * TILE)
        parts = slices(len(encoded.flags), step)
        return np.concatenate(
            map_rows(lambda rows, _: read(rows), encoded, parts, [0] * len(parts), self.n_jobs, runtime)
        )

    def factors(self) -> pd.DataFrame:
        """Each factor in each view: its activity, the share of variance that it explains, and its recurrence."""
        return results.factors(self._model.layout, self._model.posterior)

    def loadings(self, *, level: float = 0.95) -> pd.DataFrame:
        """Loadings with intervals, in standard deviations or on a binary column's latent scale."""
        return results.loadings(self._model.layout, self._model.posterior, require_level(level))

    def top_features(self, n_features: int = 10, *, level: float = 0.95) -> pd.DataFrame:
        """For each factor and view, the loadings whose interval lies farthest from zero."""
        require_whole("n_features", n_features, 1, inputs.MAX_COLUMNS)
        return results.top_features(self.loadings(level=level), n_features)

    def noise(self) -> pd.DataFrame:
        """The standard deviation that the factors leave in each continuous column, in its own units."""
        return results.noise(self._model.layout, self._model.posterior).reset_index(drop=True)

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and effective sample size of quantities that no rotation changes. Empty for a variational fit."""
        return self._model.diagnostics.copy()

    def posterior_draws(self) -> dict[str, np.ndarray]:
        """The sampler's aligned draws as (chain, draw, ...), for `arviz.from_dict`. Columns follow `columns_`."""
        if not (draws := self._model.posterior.draws):
            raise InputError('Only a fit with inference="gibbs" has draws.')
        draws = draws | {"loadings": draws["loadings"][:, :, :-1], "intercept": draws["loadings"][:, :, -1]}
        return {name: values.copy() for name, values in draws.items()}

    def summary(self) -> str:
        """The fit in a few lines."""
        on, explained = self.activity_ > results.CLEARLY_ON, self.variance_explained_
        shared = on.sum() > 1
        lines = [f"GFA: factors found: {self.n_components_}. Shared between views: {shared.sum()}."]
        for name, schema in self.schemas_.items():
            scale = " (on the latent scale for binary columns)" if schema.flag_names else ""
            lines.append(
                f"View {name!r}, {len(schema.columns):,} columns: {(on.loc[name] & shared).sum()} shared and "
                f"{(on.loc[name] & ~shared).sum()} private factors explain {explained.loc[name].sum():.0%} of its "
                f"variance{scale}."
            )
        notes, more = self.notes_[:_NOTES_IN_SUMMARY], len(self.notes_) - _NOTES_IN_SUMMARY
        return "\n".join([*lines, self.verdict_, *notes, *[f"There are {more:,} more in notes_."] * (more > 0)])

    def plot_activity(self) -> "Figure":
        from phenorisk.plots import plot_activity

        return plot_activity(self.factors())

    def plot_variance_explained(self) -> "Figure":
        from phenorisk.plots import plot_variance_explained

        return plot_variance_explained(self.factors())

    def plot_loadings(self) -> "Figure":
        from phenorisk.plots import plot_top_features

        return plot_top_features(self.top_features())

    def plot_scores(self, X: Any, *, factors: tuple[int, int] = (1, 2), colour: pd.Series | None = None) -> "Figure":
        """A point for each row of X, on two factors counted from 1. `colour` labels rows by their index."""
        from phenorisk.plots import plot_scores

        if len(factors) != 2 or not all(factor in range(1, self.n_components_ + 1) for factor in factors):
            raise InputError(f"factors must name two of the fit's {self.n_components_} factors, counted from 1.")
        return plot_scores(self.transform(X).iloc[:, [factor - 1 for factor in factors]], colour)

    def _to_parts(self) -> Parts:
        metadata, arrays = self._model.to_parts()
        views = self.views and {name: pd.Index(columns).tolist() for name, columns in self.views.items()}
        return metadata | {"settings": storable(self.get_params()) | {"views": views}}, arrays

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return self.factor_names_.to_numpy(object)

    @property
    def n_components_(self) -> int:
        return len(self._model.posterior.activity)

    @property
    def factor_names_(self) -> pd.Index:
        return results.factor_names(self._model.posterior)

    @property
    def activity_(self) -> pd.DataFrame:
        """Views by factors: the probability that each is on."""
        return results.by_view(self._model.layout, self._model.posterior, self._model.posterior.activity)

    @property
    def variance_explained_(self) -> pd.DataFrame:
        """Views by factors: the share of a column's variance, averaged over the view. A row adds up to its total."""
        return results.by_view(self._model.layout, self._model.posterior, self._model.posterior.variance_explained())

    @property
    def recurrence_(self) -> pd.Series:
        """The share of the other restarts that found each factor; NaN with n_restarts=1."""
        return pd.Series(self._model.posterior.recurrence, self.factor_names_, name="recurrence")

    @property
    def bounds_(self) -> np.ndarray:
        """The variational bound after each accepted step, for standardised numbers."""
        return self._model.posterior.bounds.copy()

    @property
    def direct_views_(self) -> tuple[str, ...]:
        """The views whose prediction uses direct effects."""
        return tuple(list(self.schemas_)[view] for view in self._model.effects)

    @property
    def schemas_(self) -> dict[str, Schema]:
        return dict(self._model.layout.schemas)

    @property
    def columns_(self) -> pd.DataFrame:
        """The view and name of each modelled column, binary ones first."""
        return results.columns(self._model.layout)

    @property
    def notes_(self) -> tuple[str, ...]:
        """Each treatment that the training data needed."""
        return self._model.notes

    @property
    def converged_(self) -> bool:
        return self._judge()[0]

    @property
    def verdict_(self) -> str:
        return self._judge()[1]

    def _judge(self) -> tuple[bool, str]:
        if self._model.posterior.draws:
            return judge(self._model.diagnostics["r_hat"].to_numpy(), self._model.diagnostics["ess"].to_numpy())
        if self._model.posterior.settled:
            return True, "The fit has converged."
        return False, "The fit has not converged: the factors were still changing when it stopped."

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
