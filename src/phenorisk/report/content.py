"""What a report is made from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd
from matplotlib.figure import Figure

from phenorisk.evaluation import Evaluation, Leak
from phenorisk.evaluation.referral import ReferralComparison
from phenorisk.report.population_map import PopulationMap


@dataclass(frozen=True)
class Section:
    """A part of a report. It is shown as given, so its small counts must already be hidden.

    The page includes templates/<name>.html, which gets `context` as `part`, and the drawn `figures` by their keys.
    Each of `tables` is written as tables/<key>.csv.
    """

    name: str
    title: str
    headline: str = ""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    figures: Mapping[Any, Callable[[], Figure]] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ReportContent:
    """A study's results, with raw counts. Without an `evaluation` there is no risk model, and only `sections` show.

    Whatever is left empty is left off the page. Texts, `characteristics`, `drift` and `recalibration` are shown as
    given, so they must hold no small count.

    Attributes
    ----------
    cautions : sentences for the first screen.
    cohort : split ("train" or "test"), population, outcome, rows (with the outcome known) and events (NaN for a
        continuous outcome).
    design, design_words : how the test rows were chosen. "frozen" is the validation of a saved model.
    dates, target : a sentence on when the decisions fell, and the condition that defines the target population.
    flow : criterion, and the decisions and patients left after it.
    characteristics : what the function of that name returns, the most important first.
    referral_terms, definitions, settings : words by their label, such as today's rule or an outcome's definition.
    coefficients, loadings, factors, diagnostics : what a fitted model's methods of the same names return.
    labels : a readable name for any predictor. The page shows these, and the tables keep the columns' own.
    drift, recalibration : a validation's tables.
    """

    title: str
    simulated: bool = False
    cautions: list[str] = field(default_factory=list)
    cohort: pd.DataFrame = field(default_factory=pd.DataFrame)
    design: Literal["patient", "time", "cross-validation", "frozen"] = "frozen"
    design_words: str = "A saved model was applied, unchanged, to these rows."
    dates: str = ""
    target: str | None = None
    flow: pd.DataFrame = field(default_factory=pd.DataFrame)
    characteristics: pd.DataFrame = field(default_factory=pd.DataFrame)
    referral: ReferralComparison | None = None
    referral_terms: dict[str, str] = field(default_factory=dict)
    evaluation: Evaluation | None = None
    drift: pd.DataFrame = field(default_factory=pd.DataFrame)
    recalibration: pd.DataFrame = field(default_factory=pd.DataFrame)
    labels: dict[str, str] = field(default_factory=dict)
    coefficients: pd.DataFrame = field(default_factory=pd.DataFrame)
    loadings: pd.DataFrame = field(default_factory=pd.DataFrame)
    factors: pd.DataFrame = field(default_factory=pd.DataFrame)
    sections: list[Section] = field(default_factory=list)
    map: PopulationMap | None = None
    diagnostics: pd.DataFrame = field(default_factory=pd.DataFrame)
    verdict: str = ""
    converged: bool = True
    leaks: list[Leak] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    definitions: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)

    def readable(self, names: pd.Series) -> pd.Series:
        """Predictors, or their levels as "name=level", by their labels. Those that would clash keep their names."""

        def label(name: str) -> str:
            column, sign, level = name.partition("=")
            return self.labels.get(name) or self.labels.get(column, column) + sign + level

        labels = pd.Series({name: label(name) for name in names.unique()})
        return names.map(labels.mask(labels.duplicated(keep=False), labels.index))

    @property
    def models(self) -> tuple[str, ...]:
        return () if self.evaluation is None else self.evaluation.models
