"""What a report is made from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from phenorisk.evaluation import Evaluation, Leak


@dataclass(frozen=True)
class Section:
    """An optional part of a report. It is shown as given, so its small counts must already be hidden.

    The page includes templates/<name>.html, which gets `context` as `part`, and the drawn `figures` by their keys.
    Each of `tables` is written as tables/<key>.csv.
    """

    name: str
    title: str
    headline: str
    tables: Mapping[str, pd.DataFrame]
    figures: Mapping[str, Callable[[], Figure]]
    context: Mapping[str, Any]


@dataclass(frozen=True)
class ReportContent:
    """A study's results, with raw counts. Without an `evaluation` there is no risk model, and only `sections` show.

    `cohort` has the columns split ("train" or "test"), population, outcome, rows (with the outcome known) and events
    (NaN for a continuous outcome). The four model tables are those that a fitted model's methods of the same names
    return, and any of them may be empty. The texts are shown as given, so they must hold no small count.
    So is `drift`, which compares the rows with a frozen model's training rows: a cohort with no "train" rows makes the
    report that of a validation.
    """

    title: str
    cohort: pd.DataFrame = field(default_factory=pd.DataFrame)
    evaluation: Evaluation | None = None
    coefficients: pd.DataFrame = field(default_factory=pd.DataFrame)
    loadings: pd.DataFrame = field(default_factory=pd.DataFrame)
    factors: pd.DataFrame = field(default_factory=pd.DataFrame)
    diagnostics: pd.DataFrame = field(default_factory=pd.DataFrame)
    verdict: str = ""
    notes: list[str] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    drift: pd.DataFrame = field(default_factory=pd.DataFrame)
    recalibration: pd.DataFrame = field(default_factory=pd.DataFrame)
    simulated: bool = False

    @property
    def models(self) -> tuple[str, ...]:
        return () if self.evaluation is None else self.evaluation.models
