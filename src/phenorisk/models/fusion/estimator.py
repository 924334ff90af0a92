"""FusedLogistic as a scikit-learn estimator."""

import copy
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import Tags

from phenorisk.errors import InputError
from phenorisk.models.estimator import Estimator, Parts
from phenorisk.models.fusion import inputs, results, tree
from phenorisk.models.fusion.candidates import Fusion
from phenorisk.models.fusion.conclusion import conclude
from phenorisk.models.fusion.fitted import Fitted
from phenorisk.models.fusion.inference import PATIENTS, ROWS
from phenorisk.models.fusion.search import Question, search
from phenorisk.models.settings import as_seed, require_choice, require_whole
from phenorisk.numerics.counts import STEP
from phenorisk.numerics.runtime import Runtime, threads
from phenorisk.tables import Kind, Schema
from phenorisk.tables.frames import loose

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SPLITS = 1_000


class FusedLogistic(ClassifierMixin, Estimator[Fitted]):
    """Logistic regression that finds the subgroups in which a risk factor's odds ratio differs, and tests them.

    Parameters
    ----------
    exposure : the risk factor's column, or several to fuse together. Without one, the predictors are ranked by how
        much their odds ratios vary, and the tests allow for the choice.
    unit : a column of hospitals, procedures or strata to fuse. Without one, subgroups are rules on the covariates.
    modifiers : the covariates that rules may mention; by default, all. The others are still adjusted for.
    penalty : "mcp" or "scad".
    graph : with several exposures, which units are pulled together: "neighbours", or all pairs ("complete").
    curves : whether each number gets a curve that all subgroups share. Without, curvature can pass for subgroups.
    confirm : False finds groups on all rows, to explore. They then have no intervals and no test.
    column_kinds : "binary", "continuous" or "categorical" for any column whose guessed kind is wrong.
    n_jobs : threads for `stability`; None uses every core. The result does not depend on it.
    random_state : the seed of the split into halves. Trying seeds until one confirms subgroups voids the test.
    """

    _kind, _from_parts = "fusion", Fitted.from_parts

    def __init__(
        self,
        *,
        exposure: str | list[str] | None = None,
        unit: str | None = None,
        modifiers: list[str] | None = None,
        penalty: Literal["mcp", "scad"] = "mcp",
        graph: Literal["neighbours", "complete"] = "neighbours",
        curves: bool = True,
        confirm: bool = True,
        column_kinds: dict[str, Kind] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
    ) -> None:
        self.exposure = exposure
        self.unit = unit
        self.modifiers = modifiers
        self.penalty = penalty
        self.graph = graph
        self.curves = curves
        self.confirm = confirm
        self.column_kinds = column_kinds
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None, runtime: Runtime | None = None
    ) -> Self:
        """Fit to predictors X and a binary outcome y. `groups` gives patient ids; `sample_weight`, survey weights."""
        data, report = self.check_data(X, y, groups=groups, sample_weight=sample_weight), (runtime or Runtime()).report
        with threads(1):
            report("Finding subgroups", 0, 2)
            found = search(data.cohort, self._question(data), np.random.default_rng(as_seed(self.random_state)))
            report("Finding subgroups", 1, 2)
            conclusion = conclude(data.cohort, found, self._fusion, data.settings(found.best.problem.exposures))
            report("Finding subgroups", 2, 2)
        fitted = Fitted(data.layout, conclusion, ())
        self._fitted = replace(fitted, notes=(*data.notes, *results.fit_notes(fitted)))
        return self

    def check_settings(self) -> None:
        """Raise an InputError for a setting that `fit` would refuse."""
        require_choice("penalty", self.penalty, ("mcp", "scad"))
        require_choice("graph", self.graph, ("neighbours", "complete"))
        for name in ("curves", "confirm"):
            require_choice(name, getattr(self, name), (True, False))
        for name in ("exposure", "modifiers"):
            value = getattr(self, name)
            listed = isinstance(value, list | tuple) and len(value) and all(isinstance(one, str) for one in value)
            if not (value is None or isinstance(value, str) or listed):
                raise InputError(f"{name} must be a column's name or a list of names, not {value!r}.")
        require_whole("The number of exposures", len(inputs.as_names(self.exposure)) or 1, 1, inputs.MAX_EXPOSURES)
        if self.unit is None:
            return
        if not isinstance(self.unit, str) or loose(self.unit) in map(loose, inputs.as_names(self.exposure)):
            raise InputError(f"unit must name one column that is not an exposure, not {self.unit!r}.")
        if self.modifiers is not None:
            raise InputError("Give unit or modifiers, not both: subgroups are made of units, or of rules.")

    def check_data(self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None) -> inputs.Training:
        """Read the data as `fit` would, and raise the same errors, without fitting."""
        self.check_settings()
        roles = {name: getattr(self, name) for name in ("exposure", "unit", "modifiers", "curves")}
        return inputs.read_training(X, y, groups, sample_weight, kinds=self.column_kinds, **roles)

    def _question(self, data: inputs.Training) -> Question:
        return Question(data.candidates, self.exposure is None, self._fusion, self.confirm)

    @property
    def _fusion(self) -> Fusion:
        return Fusion(self.penalty == "scad", self.graph == "complete")

    def assign(self, X: Any, *, proposed: bool = False) -> pd.Series:
        """Each row's subgroup, from its covariates or unit alone. With `proposed`, unconfirmed groups count too."""
        values, units, index = inputs.read_new(self._model.layout, X)
        groups = (self._model.proposed_groups if proposed else self._model.groups)(values, units)
        return pd.Series(results.group_names(groups), index, "str", "subgroup")

    def predict_proba(self, X: Any) -> np.ndarray:
        """(row, 2), in the order of `classes_`, from a fit to all rows with the subgroups held fixed."""
        risks = self._model.risks(*inputs.read_new(self._model.layout, X)[:2])
        return np.column_stack([1 - risks, risks])

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def stability(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        n_splits: int = 20,
        runtime: Runtime | None = None,
    ) -> results.Stability:
        """Repeat the whole search on new splits of the rows that were fitted, and compare its subgroups with these."""
        require_whole("n_splits", n_splits, 1, MAX_SPLITS)
        own = self._model.proposed_groups(*inputs.read_new(self._model.layout, X)[:2])
        data = self.check_data(X, y, groups=groups, sample_weight=sample_weight)
        _require_fitted_rows(self._model, data)
        question, names = replace(self._question(data), confirm=True), [c.name for c in data.layout.schema.columns]

        def repeat(rng: np.random.Generator) -> tuple[tuple, list[str]]:
            best = search(data.cohort, question, rng).best
            problem, proposal = best.problem, best.proposal
            agreement = adjusted_rand_score(own[data.used], proposal.labels[problem.in_leaves(proposal.leaves).units])
            used = []
            if best.confirmed and proposal.leaves is not None:
                used = [names[j] for j in tree.used_predictors(proposal.leaves, proposal.labels)]
            exposure = ", ".join(names[j] for j in problem.exposures)
            return (exposure, proposal.n_groups, best.confirmed, best.adjusted, agreement), used

        rows, uses = [], Counter[str]()
        with threads(self.n_jobs) as mapper:
            for row, used in mapper(repeat, np.random.default_rng(as_seed(self.random_state)).spawn(n_splits)):
                rows.append(row)
                uses.update(used)
                (runtime or Runtime()).report("Checking the subgroups' stability", len(rows), n_splits)
        splits = pd.DataFrame(rows, columns=["exposure", "n_proposed", "confirmed", "p_value", "agreement"])
        shares = pd.Series(dict(uses.most_common()), dtype=float, name="share") / splits["confirmed"].sum()
        return results.Stability(splits, shares.rename_axis("modifier"))

    def fusion_path(self) -> pd.DataFrame:
        """Each unit's log odds ratio as the penalty's strength grows, on the rows that proposed the groups."""
        return results.path(self._model, self._fusion)

    def summary(self) -> str:
        """The verdict, each subgroup's odds ratio and rule, and the notes."""
        lines = [self.verdict_]
        for (name, rule), part in self.effects_.groupby(["subgroup", "rule"], sort=False):
            lines.append(f"{name}: {rule}")
            lines += [f"  {results.describe_effect(row)}" for row in part.itertuples()]
        return "\n".join([*lines, *self.notes_])

    def plot_effects(self) -> "Figure":
        """A forest plot of the proposed subgroups, confirmed or not, beside the overall odds ratio."""
        from phenorisk.plots.subgroups import plot_forest

        return plot_forest(self.proposals_, self.overall_)

    def plot_path(self) -> "Figure":
        from phenorisk.plots.subgroups import plot_fusion_path

        return plot_fusion_path(self.fusion_path())

    def shareable(self) -> Self:
        """The model as `save` writes it: with counts rounded, and without small counts or small units."""
        model = copy.copy(self)
        model._fitted = self._model.shareable()
        return model

    def _to_parts(self) -> Parts:
        return self._model.shareable().to_parts()

    @property
    def n_subgroups_(self) -> int:
        """1 means no reliable subgroups."""
        return len(self._model.conclusion.predictor.shares)

    @property
    def effects_(self) -> pd.DataFrame:
        """Each subgroup's rule, odds ratio, 95% interval and absolute risks; with one subgroup, `overall_`."""
        return self.proposals_.drop(columns="confirmed") if self._model.conclusion.split else self.overall_

    @property
    def overall_(self) -> pd.DataFrame:
        """One odds ratio for everyone, from all rows."""
        return results.overall(self._model)

    @property
    def proposals_(self) -> pd.DataFrame:
        """The groups that the first half suggested, estimated on the second, whether `confirmed` or not."""
        return results.proposals(self._model)

    @property
    def contrasts_(self) -> pd.DataFrame:
        """The ratio of odds ratios for each pair of proposed groups, with Holm's p-values."""
        return results.contrasts(self._model)

    @property
    def tests_(self) -> pd.DataFrame:
        """The test of no heterogeneity, on all rows, and the test of the proposed groups, on the held-back rows."""
        return results.tests(self._model)

    @property
    def ranking_(self) -> pd.DataFrame:
        """Without `exposure`: the predictors by heterogeneity in the first half, and what came of the leading ones."""
        return results.ranking(self._model)

    @property
    def units_(self) -> pd.DataFrame:
        """Each unit's or leaf's proposed group, and its own slope in the first half."""
        return results.units(self._model)

    @property
    def exposures_(self) -> tuple[str, ...]:
        return tuple(column.name for column in results.exposure_columns(self._model))

    @property
    def schema_(self) -> Schema:
        return self._model.layout.schema

    @property
    def looks_continuous_(self) -> bool:
        return self._model.conclusion.continuous

    @property
    def converged_(self) -> bool:
        return self._model.conclusion.converged

    @property
    def verdict_(self) -> str:
        return results.verdict(self._model)

    @property
    def notes_(self) -> tuple[str, ...]:
        """Each treatment that the data needed."""
        return self._model.notes

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._model.layout.classes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.classifier_tags.multi_class = False
        return tags


def _require_fitted_rows(model: Fitted, data: inputs.Training) -> None:
    """Without the fit's patient ids or weights, new splits would confirm subgroups that are not there."""
    cohort, overall = data.cohort, model.conclusion.overall
    n_rows = len(cohort.outcomes)
    n_people = n_rows if cohort.people is None else cohort.people.max() + 1
    given = np.array([n_rows, n_people, np.average(cohort.outcomes, weights=cohort.weights)])
    is_rounded = not (overall.counts % STEP > 0).any()  # as in a file
    slack = STEP * np.array([1, 1, 2 / n_rows]) if is_rounded else 1e-9
    if (np.abs(given - np.r_[overall.counts[0, [ROWS, PATIENTS]], overall.risks[0]]) >= slack).any():
        raise InputError("stability needs the data that fit was given: the same rows, y, groups and sample_weight.")
