"""HITF as a scikit-learn estimator."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from phenorisk.errors import SMALL_COUNT, InputError, InputWarning
from phenorisk.models.estimator import Estimator, Parts
from phenorisk.models.hitf import fitting, inputs, links, rank, results
from phenorisk.models.hitf.em import Solver
from phenorisk.models.hitf.fitted import Fitted
from phenorisk.models.hitf.records import Factors
from phenorisk.models.settings import require_choice, require_whole, storable
from phenorisk.numerics.cluster import execute
from phenorisk.numerics.runtime import Mapper, Runtime

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COMPONENTS = 200
MAX_CANDIDATES = 50_000_000
MIN_PATIENTS_TO_CHOOSE = 30


class HITF(TransformerMixin, Estimator[Fitted]):
    """Hidden interaction tensor factorisation: phenotypes, and links between lists that nobody linked.

    Parameters
    ----------
    n_components : the number of phenotypes; None chooses it on held-out patients.
    views : {name: columns}, to pick the views out of one wide table. Without it, give a dictionary of tables.
    kinds : "binary" or "count" for any view. By default a view is binary if it has no value above 1.
    scale : "learned" gives each view its own number of events; "tied" gives all the same, as the paper does.
    n_starts : random starts. The best is kept, and the others measure its phenotypes' stability.
    min_patients : items that fewer patients have are left out. None means 11, as a model file requires, or 1 if
        that would leave a view with no item.
    n_jobs : threads; None uses every core. The result does not depend on it.
    random_state : a seed.
    """

    _kind, _from_parts = "hitf", Fitted.from_parts

    def __init__(
        self,
        *,
        n_components: int | None = None,
        views: Mapping[str, Sequence[str | int]] | None = None,
        kinds: Mapping[str, inputs.ViewKind] | None = None,
        scale: Literal["learned", "tied"] = "learned",
        n_starts: int = 5,
        min_patients: int | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
    ) -> None:
        self.n_components = n_components
        self.views = views
        self.kinds = kinds
        self.scale = scale
        self.n_starts = n_starts
        self.min_patients = min_patients
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, runtime: Runtime | None = None) -> Self:
        """Fit to {name: table}, each a wide frame, a matrix or a long (patient, code[, count]) table. y is ignored.

        `groups` gives each row's patient, where a patient has several rows.
        """
        runtime = runtime or Runtime()
        records, views, index, notes = self.check_data(X, groups=groups)
        patients, rng = inputs.read_groups(groups, index), np.random.default_rng(self.random_state)
        _warn(notes)

        def work(mapper: Mapper) -> tuple[fitting.Fit, dict[tuple[int, int], links.Links]]:
            rng.bit_generator.state = first_state  # The work starts again if a worker is lost.
            solver = Solver(self.scale == "tied", mapper)
            fit = fitting.fit_phenotypes(records, patients, self.n_components, self.n_starts, solver, rng, runtime)
            runtime.report("Linking items", 0, 1)
            return fit, links.learn_links(records, fit.descent.factors, mapper)

        first_state = rng.bit_generator.state
        fit, learned = execute(work, self.n_jobs, runtime)
        runtime.report("Linking items", 1, 1)
        factors, objectives, converged = fit.descent
        owners = inputs.owners_of(patients)
        self._fitted = Fitted(
            views=views,
            profiles=factors.profiles,
            mean_scores=factors.scores.mean(axis=0, dtype=np.float64),
            n_carriers=fitting.has_phenotype(factors.scores).sum(axis=0),
            stability=fit.stability,
            item_patients=inputs.count_patients(records.counts(), owners),
            objectives=np.array(objectives),
            numbers=np.arange(len(fit.stability)) + 1,
            personal=fitting.rests_on_few(owners @ factors.scores),
            links=learned,
            search=fit.search,
            n_rows=records.n_patients,
            converged=converged,
            notes=tuple(notes),
        )
        return self

    def check_settings(self) -> None:
        """Raise an InputError for a setting that `fit` would refuse."""
        require_choice("scale", self.scale, ("learned", "tied"))
        if not isinstance(kinds := self.kinds or {}, Mapping) or set(kinds.values()) - {"binary", "count"}:
            raise InputError(f"kinds must give 'binary' or 'count' for a view's name, not {self.kinds!r}.")
        if not isinstance(views := self.views or {}, Mapping) or not all(
            isinstance(columns, Iterable) and not isinstance(columns, str) for columns in views.values()
        ):
            raise InputError("views must give a list of columns for each view's name.")
        require_whole("n_starts", self.n_starts, 1, 100)
        for name, most in {"min_patients": 10**9, "n_components": MAX_COMPONENTS}.items():
            if (value := getattr(self, name)) is not None:
                require_whole(name, value, 1, most)

    def check_data(self, X: Any, *, groups: Any = None) -> inputs.Cohort:
        """Raise an InputError for anything that `fit` would refuse. The result's `notes` are the treatments."""
        self.check_settings()
        cohort = inputs.read_training(X, self.views, self.kinds or {}, self.min_patients, groups)
        if self.n_components is None and inputs.read_groups(groups, cohort.patients).max() < MIN_PATIENTS_TO_CHOOSE - 1:
            raise InputError(
                f"Choosing the number of phenotypes needs {MIN_PATIENTS_TO_CHOOSE} patients. Set n_components."
            )
        return cohort

    def transform(self, X: Any, *, runtime: Runtime | None = None) -> pd.DataFrame:
        """Each patient's expected events from each phenotype. A view that is not given is unknown, not empty."""
        model, cohort = self._model, self._read(X)
        given = [view.name for view in cohort.views]
        seen = cohort.records.per_item(np.array([view.name in given for view in model.views]))
        scores = execute(
            lambda mapper: Solver(mapper=mapper).project(cohort.records, model.profiles, model.mean_scores, seen),
            self.n_jobs,
            runtime,
        )
        scores[scores < fitting.ZERO_WEIGHT] = 0
        return pd.DataFrame(scores.astype(np.float64), cohort.patients, model.names, copy=False)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log likelihood, up to a constant, of each patient's items when predicted from their other items."""
        model, records = self._model, self._read(X, list(self.kinds_)).records
        factors = Factors(model.mean_scores[None], model.profiles)
        return -float(rank.held_out_loss(records, factors, np.arange(records.n_items), Solver()).mean())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return self._model.names.to_numpy(object)

    def phenotypes(self) -> pd.DataFrame:
        """Each phenotype's name, prevalence, share of all events and stability, the largest first.

        A patient has a phenotype that holds a tenth of their events. Stability is 1 if every start found the same.
        """
        return results.phenotypes(self._model)

    def phenotype_items(self, top: int | None = 10) -> pd.DataFrame:
        """Each phenotype's `top` items in each view. `lift` is the weight over the item's share among everyone."""
        if top is not None:
            require_whole("top", top, 1, inputs.MAX_ITEMS)
        return results.phenotype_items(self._model, top)

    def weights(self, view: str) -> pd.DataFrame:
        """One view's items by the phenotypes. Each column sums to 1."""
        return results.weights(self._model, self._model.position(view))

    def correspondence(
        self, source: str | None = None, target: str | None = None, *, method: results.Method = "adjusted"
    ) -> pd.DataFrame:
        """How strongly each item of `source` (rows) is associated with each of `target`; by default the first two.

        "adjusted" allows for the patient's other sources and for a background. "correlation" does not. "paper" and
        "posterior" come from the phenotypes, and their rows sum to 1.
        """
        return results.correspondence(self._model, *self._model.pair(source, target), method)

    def links(self, source: str | None = None, target: str | None = None) -> pd.DataFrame:
        """The adjusted links as a list, the strongest first, with raw counts of the patients behind each."""
        return results.ranked_links(self._model, *self._model.pair(source, target))

    def attribute(self, X: Any, source: str | None = None, target: str | None = None) -> pd.DataFrame:
        """For each patient's targets (drugs), which of their own sources (diagnoses) each goes with, or "(none)".

        X is as for `transform`, or one patient's lists of codes. The likeliest source comes first.
        """
        model = self._model
        left, right = model.pair(source, target)
        cohort = self._read(X, [model.views[left].name, model.views[right].name])
        has, given = cohort.records.counts(left), cohort.records.counts(right)
        if (np.diff(has.indptr) + 1.0) @ np.diff(given.indptr) > MAX_CANDIDATES:
            raise InputError(f"These patients have over {MAX_CANDIDATES:,} pairs of items. Give fewer at a time.")
        found = links.attribute(model.links[left, right], has, given)
        return results.attribution(model, left, right, found, cohort.patients)

    def _read(self, X: Any, needed: Sequence[str] = ()) -> inputs.Cohort:
        model = self._model
        cohort = inputs.read_new(X, self.views, model.views, [model.item_patients[span] != 0 for span in model.spans])
        if lacking := set(needed) - {view.name for view in cohort.views}:
            raise InputError(f"Give the view {min(lacking)!r} too.")
        _warn(cohort.notes)
        return cohort

    def summary(self) -> str:
        """The fit in a few lines."""
        model, table = self._model, self.phenotypes()
        views = ", ".join(f"{view.name} ({len(view.items):,} items, {self.kinds_[view.name]})" for view in model.views)
        how = "chosen on held-out patients" if model.search else "as set"
        shown = table.set_index("phenotype").rename_axis(None).head(10).round(2).to_string()
        lines = [f"HITF of {views}, on {model.n_rows:,} rows.", f"Phenotypes: {self.n_components_}, {how}.", shown]
        scores = f"Sparsity {self.sparsity_:.2f}, similarity {self.similarity_:.2f}."
        return "\n".join([*lines, scores, self.verdict_, *self.notes_])

    def plot_phenotypes(self, n_phenotypes: int = 9, top: int = 5) -> "Figure":
        from phenorisk.plots.phenotypes import plot_phenotypes

        require_whole("n_phenotypes", n_phenotypes, 1, MAX_COMPONENTS)
        return plot_phenotypes(self.phenotypes().head(n_phenotypes), self.phenotype_items(top))

    def plot_links(self, source: str | None = None, target: str | None = None, top: int = 20) -> "Figure":
        from phenorisk.plots.phenotypes import plot_links

        require_whole("top", top, 1, 200)
        return plot_links(self.links(source, target), top=top)

    def as_saved(self) -> Self:
        """The model that `save` and then `phenorisk.load` would give."""
        model = copy(self)
        model._fitted = self._model.shareable()
        if self.views is not None:
            # A rare item's column would give its name away.
            kept = {view.name: set(view.items.astype(str)) for view in model._fitted.views}
            model.views = {
                name: [column for column in columns if kept.get(name, set()) & {str(column), f"x{column}"}]
                for name, columns in self.views.items()
            }
        return model

    def _to_parts(self) -> Parts:
        """With no patient, no rare item and no small count."""
        saved = self.as_saved()
        metadata, arrays = saved._model.to_parts()
        if n_rare := int(self._model.is_rare().sum()):
            _warn([f"Items that {SMALL_COUNT} or fewer patients have are not saved ({n_rare:,} of them)."])
        if self.personal_:
            _warn([f"These rest on {SMALL_COUNT} or fewer patients, and are not saved: {', '.join(self.personal_)}."])
        settings = storable({name: _plain(value) for name, value in saved.get_params().items()})
        return metadata | {"settings": settings}, arrays

    @property
    def n_components_(self) -> int:
        return len(self._model.names)

    @property
    def personal_(self) -> list[str]:
        """The phenotypes that rest on 10 or fewer patients. No file or report has their items."""
        return self._model.names[self._model.personal].tolist()

    @property
    def n_rows_(self) -> int:
        return self._model.n_rows

    @property
    def kinds_(self) -> dict[str, inputs.ViewKind]:
        return {view.name: "binary" if view.binary else "count" for view in self._model.views}

    @property
    def scales_(self) -> pd.Series:
        """Each view's share of the hidden events."""
        return pd.Series([self._model.profiles[span].sum(axis=0).mean() for span in self._model.spans], self.kinds_)

    @property
    def rank_search_(self) -> pd.DataFrame:
        """Each number of phenotypes that was tried, with its held-out loss. Empty if n_components was set."""
        return results.rank_search(self._model)

    @property
    def sparsity_(self) -> float:
        """The share of the items' weights that are at most 1e-5."""
        return fitting.sparsity(self._model.profiles, self._model.spans)

    @property
    def similarity_(self) -> float:
        """The mean cosine between two phenotypes. Lower is more distinct."""
        return fitting.similarity(self._model.profiles, self._model.spans)

    @property
    def objectives_(self) -> np.ndarray:
        """The negative composite log likelihood before each pass of the last descent, from the best start."""
        return self._model.objectives.copy()

    @property
    def notes_(self) -> tuple[str, ...]:
        """Each treatment that the training data needed."""
        return self._model.notes

    @property
    def converged_(self) -> bool:
        return self._model.converged

    @property
    def verdict_(self) -> str:
        if self.converged_:
            return "The fit has converged."
        return "The fit has not converged: the phenotypes were still changing when it stopped."

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=3)


def _plain(value: Any) -> Any:
    """A setting as JSON can hold it."""
    if isinstance(value, Mapping):
        return {name: _plain(part) for name, part in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(part) for part in value]
    return value.item() if isinstance(value, np.generic) else value
