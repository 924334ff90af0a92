"""Splits, rivals, metrics, referral and leak checks. Counts are raw: `phenorisk.report` hides the small ones."""

from phenorisk.evaluation.comparison import Evaluation, evaluate
from phenorisk.evaluation.inputs import OVERALL
from phenorisk.evaluation.leaks import Leak, find_leaks
from phenorisk.evaluation.ranking import priority
from phenorisk.evaluation.recalibration import recalibrate
from phenorisk.evaluation.referral import ReferralComparison, compare_referral
from phenorisk.evaluation.rivals import rival_predictions
from phenorisk.evaluation.splits import folds_by_patient, split_by_patient, split_by_time

__all__ = [
    "OVERALL",
    "Evaluation",
    "Leak",
    "ReferralComparison",
    "compare_referral",
    "evaluate",
    "find_leaks",
    "folds_by_patient",
    "priority",
    "recalibrate",
    "rival_predictions",
    "split_by_patient",
    "split_by_time",
]
