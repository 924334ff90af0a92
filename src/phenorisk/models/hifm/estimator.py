"""HIFM as a scikit-learn estimator."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from phenorisk.errors import InputError
from phenorisk.models.estimator import Estimator, Parts
from phenorisk.models.hifm import factor_stage, inputs, results
from phenorisk.models.hifm.bridge import Bridge
from phenorisk.models.hifm.fitted import Fitted
from phenorisk.models.hifm.gibbs import Sampler
from phenorisk.models.hifm.layer.fitting import Cohort, fit_layer
from phenorisk.models.hifm.layer.layer import OutcomeLayer
from phenorisk.models.hifm.layer.terms import learn_terms
from phenorisk.models.hifm.prior import default_components
from phenorisk.models.hifm.recalibration import Recalibration
from phenorisk.models.latent.cells import Cells, block_groups
from phenorisk.models.latent.chains import Schedule
from phenorisk.models.latent.diagnostics import judge
from phenorisk.models.latent.stored import Table
from phenorisk.models.settings import as_seed, require_choice, require_level, require_whole
from phenorisk.numerics.cluster import execute, map_rows
from phenorisk.numerics.runtime import Mapper, Runtime
from phenorisk.storage import ModelFile
from phenorisk.tables import Kind, Schema

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COMPONENTS = 100


class HIFM(Estimator[Fitted]):
    """Hierarchical infinite factor model: each patient's risks, in populations that borrow from each other.

    Parameters
    ----------
    population : the column of X that names each row's population. Without one, all rows are one population.
    inference : how the factors are fitted: "variational" is fast, and "gibbs" is exact.
    share_loadings : whether populations borrow each other's loadings, by a learned amount.
    direct_effects : whether predictors act on outcomes directly as well as through the factors.
    n_components : the most factors to consider; by default ceil(5 log(columns)). The data choose how many are used.
    factor_scores : "gaussian", or "laplace" for heavier tails (with "gibbs").
    n_chains, n_warmup, n_draws : the sampler's chains, and each one's discarded and counted sweeps.
    column_kinds : "binary", "continuous" or "categorical" for any column of X or Y whose guessed kind is wrong.
    n_jobs : threads; None uses every core. The result does not depend on it.
    random_state : a seed.
    """

    _kind, _from_parts = "hifm", Fitted.from_parts

    def __init__(
        self,
        *,
        population: str | None = None,
        inference: Literal["variational", "gibbs"] = "variational",
        share_loadings: bool = True,
        direct_effects: bool = True,
        n_components: int | None = None,
        factor_scores: Literal["gaussian", "laplace"] = "gaussian",
        n_chains: int = 2,
        n_warmup: int = 500,
        n_draws: int = 1500,
        column_kinds: dict[str, Kind] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
    ) -> None:
        self.population = population
        self.inference = inference
        self.share_loadings = share_loadings
        self.direct_effects = direct_effects
        self.n_components = n_components
        self.factor_scores = factor_scores
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.column_kinds = column_kinds
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, *, population: Any = None, groups: Any = None, runtime: Runtime | None = None
    ) -> Self:
        """Fit to predictors X and one or more outcomes y. NaN is a gap in either.

        `population` gives each row's population where X has no such column. `groups` gives patient ids.
        X may be `Partitions`, whose rows a cluster's workers then read for themselves.
        """
        self.check_settings()
        seed = as_seed(self.random_state)

        def work(mapper: Mapper) -> Fitted:
            settings = self.column_kinds, not self.direct_effects
            data = inputs.read_training(X, y, self.population, population, groups, *settings, mapper)
            stage, layer = self._fit_stages(data, seed, mapper, runtime or Runtime())
            return Fitted(data.layout, stage, layer, data.notes, inputs.class_labels(data.layout, y))

        self._fitted = execute(work, self.n_jobs, runtime)
        self.study_: dict[str, Any] = {}
        return self

    def _fit_stages(
        self, data: inputs.Training, seed: int | None, mapper: Mapper, runtime: Runtime
    ) -> tuple[factor_stage.FactorStage, OutcomeLayer | None]:
        layout, cells, populations = data.layout, data.predictors, data.populations
        if layout.joint:
            return self._fit_factors(
                cells.derive(layout.cells, data.outcomes), populations, seed, mapper, runtime
            ), None
        terms = learn_terms(
            cells, len(populations), layout.sources, layout.predictors.flag_names, data.patients, mapper
        )
        stage = self._fit_factors(cells.derive(terms.clip).derive(layout.cells), populations, seed, mapper, runtime)
        stage = stage.without_small_counts(np.bincount(populations))
        terms = replace(terms, n_scores=stage.weights.shape[1])
        cohort = Cohort(cells, layout.sources, populations, data.outcomes, layout.binary, data.patients)
        return stage, fit_layer(terms, Bridge(stage, layout.sequences, terms), cohort, seed or 0, mapper, runtime)

    def _fit_factors(
        self, cells: Table, populations: np.ndarray, seed: int | None, mapper: Mapper, runtime: Runtime
    ) -> factor_stage.FactorStage:
        k = min(self.n_components or default_components(cells.n_columns), max(1, cells.n_columns - 1))
        if self.inference == "variational":
            return factor_stage.approximate(
                cells,
                populations,
                k,
                self.share_loadings,
                seed or 0,
                mapper,
                runtime,
                keep_weak=not self.direct_effects,
            )
        sampler = Sampler(share_loadings=self.share_loadings, laplace=self.factor_scores == "laplace")
        schedule = Schedule(n_chains=self.n_chains, n_warmup=self.n_warmup, n_draws=self.n_draws)
        return factor_stage.sample_posterior(cells, populations, k, sampler, schedule, seed, mapper, runtime)

    def check_settings(self) -> None:
        """Raise an InputError for a setting that `fit` would refuse."""
        require_choice("inference", self.inference, ("variational", "gibbs"))
        require_choice("factor_scores", self.factor_scores, ("gaussian", "laplace"))
        for name in ("share_loadings", "direct_effects"):
            require_choice(name, getattr(self, name), (True, False))
        for name, least, most in (("n_chains", 1, 64), ("n_warmup", 0, 10**7), ("n_draws", 8, 10**7)):
            require_whole(name, getattr(self, name), least, most)
        if self.n_components is not None:
            require_whole("n_components", self.n_components, 1, MAX_COMPONENTS)
        if self.factor_scores == "laplace" and self.inference != "gibbs":
            raise InputError('factor_scores="laplace" needs inference="gibbs".')

    def predict_risk(
        self, X: Any, *, population: Any = None, level: float = 0.95, runtime: Runtime | None = None
    ) -> pd.DataFrame:
        """risk_<outcome>, _low and _high for each row; mean_<outcome> for a continuous outcome, in its own units."""
        layout = self._model.layout
        summary, index = self._predict(X, population, require_level(level), runtime)
        prefixes = np.where(layout.binary, "risk", "mean")
        names = [f"{p}_{o}{end}" for p, o in zip(prefixes, layout.outcome_names, strict=True) for end in _ENDS]
        return pd.DataFrame(summary.reshape(len(index), -1), index, names)

    def predict_proba(self, X: Any, *, population: Any = None, runtime: Runtime | None = None) -> np.ndarray:
        """Risks as (row, binary outcome); as (row, 2), in the order of `classes_`, after fitting a 1-D y."""
        if not self._model.layout.binary.any():
            raise InputError("No outcome is binary. Call predict or predict_risk.")
        risks = self._predict(X, population, None, runtime)[0][:, self._model.layout.binary, 0]
        return np.hstack([1 - risks, risks]) if self._model.classes else risks

    def predict(self, X: Any, *, population: Any = None, runtime: Runtime | None = None) -> np.ndarray:
        """The likelier class of each binary outcome, and the mean of each continuous one."""
        values, classes = self._predict(X, population, None, runtime)[0][..., 0], self._model.classes
        if classes:
            return self.classes_[(values[:, 0] > 0.5).astype(int)]
        values = np.where(self._model.layout.binary, values > 0.5, values)
        return values if classes is None else values[:, 0]

    def score(self, X: Any, y: Any, *, population: Any = None) -> float:
        """The share of variance explained, averaged over outcomes. For a risk, that is the scaled Brier score."""
        centre, scale = self._model.layout.outcome_units
        predicted = (self._predict(X, population, None, None)[0][..., 0] - centre) / scale
        pairs = zip(inputs.read_truth(self._model.layout, X, y, len(predicted)).T, predicted.T, strict=True)
        return float(np.mean([r2_score(truth[~np.isnan(truth)], guess[~np.isnan(truth)]) for truth, guess in pairs]))

    def transform(self, X: Any, *, population: Any = None, runtime: Runtime | None = None) -> pd.DataFrame:
        """Each row's expected factor scores, from its predictors alone."""
        scores, index = self._map_rows(X, population, self._model.scores, runtime)
        return pd.DataFrame(scores.astype(float), index, results.factor_names(self._model.stage))

    def explain(
        self, X: Any, *, population: Any = None, n_reasons: int = 5, runtime: Runtime | None = None
    ) -> pd.DataFrame:
        """Each row's main reasons: contributions that sum to its log-odds, or to a continuous outcome's mean.

        "(baseline)" is the population's reference patient, with its mean of each number and its most common value of
        each flag. `filled` marks a predictor whose value was missing.
        """
        layout, layers = self._model.layout, self._model.layers
        if not layers:
            raise InputError("Only a model with direct_effects=True has reasons.")
        require_whole("n_reasons", n_reasons, 1, inputs.MAX_COLUMNS)
        count = min(n_reasons, len(layout.predictors.columns))
        table, index = self._map_rows(X, population, partial(self._model.reasons, n_reasons=count), runtime)
        return results.reasons_table(layout, table, index)

    def leading_predictors(
        self, X: Any, priority: Callable[[pd.DataFrame], np.ndarray], n_reasons: int, runtime: Runtime | None = None
    ) -> np.ndarray:
        """(row, place): which of `schema_.columns` add most to `priority(risks)`; -1 where no other adds much."""
        read = partial(self._model.leading_predictors, priority=priority, n_reasons=n_reasons)
        return self._map_rows(X, None, read, runtime)[0]

    def _predict(
        self, X: Any, population: Any, level: float | None, runtime: Runtime | None
    ) -> tuple[np.ndarray, pd.Index]:
        return self._map_rows(X, population, partial(self._model.predict, level=level), runtime)

    def _map_rows(
        self, X: Any, population: Any, read: Callable[[Cells, int], np.ndarray], runtime: Runtime | None
    ) -> tuple[np.ndarray, pd.Index]:
        cells, codes, index = inputs.read_new(self._model.layout, X, self.population, population)
        parts, groups = block_groups(codes)
        values = np.concatenate(map_rows(read, cells, parts, groups, self.n_jobs, runtime))
        return values[np.argsort(np.concatenate(parts))], index

    def coefficients(self, *, level: float = 0.95, latent: bool = False) -> pd.DataFrame:
        """Each population's effect of each predictor on each outcome, with an interval and the scale it is on.

        `latent=True` gives the paper's coefficients, per unit of a binary column's latent value.
        """
        if self._model.layers:
            if latent:
                raise InputError("Only a model with direct_effects=False has latent coefficients.")
            return self._model.layer_coefficients(require_level(level))
        return results.implied_coefficients(self._model.layout, self._model.stage, require_level(level), latent)

    def covariance(self, population: str | None = None) -> pd.DataFrame:
        """A population's covariance: in their own units for continuous columns, on the latent scale for binary."""
        if str(population) not in self.populations_ and (population is not None or len(self.populations_) > 1):
            raise InputError(f"Name one of the populations: {', '.join(map(repr, self.populations_))}.")
        code = 0 if population is None else self.populations_.index(str(population))
        return results.covariance(self._model.layout, self._model.stage, code)

    def loadings(self, *, level: float = 0.95) -> pd.DataFrame:
        """Aligned loadings with intervals, in standard deviations or on a binary column's latent scale."""
        return results.loadings(self._model.layout, self._model.stage, require_level(level))

    def factors(self) -> pd.DataFrame:
        """Each population's factors: their weight, the share of variance explained, and whether data support them."""
        return results.factors(self._model.layout, self._model.stage)

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and effective sample size of quantities that no rotation changes. Empty for a variational fit."""
        return self._model.diagnostics.copy()

    def posterior_draws(self) -> dict[str, np.ndarray]:
        """The sampler's draws as (chain, draw, ...), for `arviz.from_dict`."""
        layout, stage = self._model.layout, self._model.stage
        if not stage.draws:
            raise InputError('Only a fit with inference="gibbs" has draws.')
        draws = stage.draws | {
            "loadings": stage.draws["loadings"][..., :-1],
            "intercept": stage.draws["loadings"][..., -1],
        }
        return {name: values.copy() for name, values in draws.items()} | results.invariant_draws(layout, stage)

    def summary(self) -> str:
        """The fit in a few lines."""
        stage, counts = self._model.stage, self.n_active_factors_
        explained = (stage.variance_explained() * stage.active).sum(axis=1)
        lines = [f"HIFM of {', '.join(self.outcomes_)} from {len(self.schema_.columns)} predictors."]
        for (name, count), share in zip(counts.items(), explained, strict=True):
            lines.append(f"Population {name!r}: {count} active factors explain {share:.0%} of the columns' variance.")
        if stage.similarity > 0:
            lines.append(
                f"Where populations have a factor in common, its loadings correlate at {stage.similarity:.2f}."
            )
        return "\n".join([*lines, self.verdict_, *self.notes_])

    def plot_coefficients(self) -> "Figure":
        from phenorisk.plots import plot_coefficients

        return plot_coefficients(self.coefficients())

    def plot_loadings(self) -> "Figure":
        from phenorisk.plots import plot_loadings

        return plot_loadings(self.loadings().merge(self.factors().query("active")[["population", "factor"]]))

    def plot_factor_weights(self) -> "Figure":
        from phenorisk.plots import plot_factor_weights

        return plot_factor_weights(self.factors())

    def recalibrated(self, recalibration: Recalibration) -> Self:
        """A copy whose risks, intervals and reasons follow the lines that `evaluation.recalibrate` fitted to them."""
        model = copy(self)
        model._fitted, model.study_ = self._model.recalibrated(recalibration), deepcopy(self.study_)
        return model

    def _to_parts(self) -> Parts:
        metadata, arrays = self._model.to_parts()
        return metadata | {"study": self.study_}, arrays

    @classmethod
    def _from_file(cls, stored: ModelFile) -> Self:
        model = super()._from_file(stored)
        model.study_ = stored.metadata["study"]
        return model

    @property
    def outcomes_(self) -> tuple[str, ...]:
        return self._model.layout.outcome_names

    @property
    def outcome_kinds_(self) -> dict[str, Kind]:
        return {column.name: column.kind for column in self.outcome_schema_.columns}

    @property
    def populations_(self) -> tuple[str, ...]:
        return self._model.layout.populations

    @property
    def n_features_in_(self) -> int:
        return self._model.layout.width

    @property
    def schema_(self) -> Schema:
        return self._model.layout.predictors

    @property
    def outcome_schema_(self) -> Schema:
        return self._model.layout.outcomes

    @property
    def notes_(self) -> tuple[str, ...]:
        """Each treatment that the training data needed."""
        return self._model.notes

    @property
    def classes_(self) -> np.ndarray:
        """After fitting a binary 1-D y: its labels for no event and for an event."""
        if not self._model.classes:
            raise AttributeError("Only a model of one binary outcome has classes_.")
        return np.array(self._model.classes)

    @property
    def n_active_factors_(self) -> pd.Series:
        return pd.Series(self._model.stage.active.sum(axis=1), pd.Index(self.populations_, name="population"))

    @property
    def similarity_(self) -> float:
        """The learned correlation of loadings on the factors that populations have in common; 0 if not shared."""
        return self._model.stage.similarity

    @property
    def converged_(self) -> bool:
        return self._judge()[0]

    @property
    def verdict_(self) -> str:
        return self._judge()[1]

    def _judge(self) -> tuple[bool, str]:
        if self._model.layer is not None and not self._model.layer.settled:
            return False, "The fit has not converged: the outcome layer was still changing when it stopped."
        if self._model.stage.draws:
            return judge(self._model.diagnostics["r_hat"].to_numpy(), self._model.diagnostics["ess"].to_numpy())
        if self._model.stage.settled:
            return True, "The fit has converged."
        return False, "The fit has not converged: the factors were still changing when it stopped."

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        if hasattr(self, "_fitted") and not self._fitted.layout.binary.all():
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        return tags


_ENDS = ("", "_low", "_high")
