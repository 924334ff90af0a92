"""Splits, rivals, metrics and leak checks. Results hold raw counts: `phenorisk.report` hides the small ones."""

from phenorisk.evaluation.comparison import OVERALL, Evaluation, evaluate
from phenorisk.evaluation.leaks import Leak, find_leaks
from phenorisk.evaluation.recalibration import recalibrate
from phenorisk.evaluation.rivals import rival_predictions
from phenorisk.evaluation.splits import split_by_patient

__all__ = [
    "OVERALL",
    "Evaluation",
    "Leak",
    "evaluate",
    "find_leaks",
    "recalibrate",
    "rival_predictions",
    "split_by_patient",
]
