"""What a report is made from."""

from dataclasses import dataclass

import pandas as pd

from phenorisk.evaluation import Evaluation, Leak


@dataclass(frozen=True)
class ReportContent:
    """A study's results, with raw counts.

    `cohort` has the columns split ("train" or "test"), population, outcome, rows (with the outcome known) and events
    (NaN for a continuous outcome). The four model tables are those that a fitted model's methods of the same names
    return, and any of them may be empty. The texts are shown as given, so they must hold no small count.
    """

    title: str
    cohort: pd.DataFrame
    evaluation: Evaluation
    coefficients: pd.DataFrame
    loadings: pd.DataFrame
    factors: pd.DataFrame
    diagnostics: pd.DataFrame
    verdict: str
    notes: list[str]
    leaks: list[Leak]
    settings: dict[str, str]
