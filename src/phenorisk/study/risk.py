"""Fit the risk model and its rivals, and compare them on patients whom they have not seen."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phenorisk.errors import InputWarning
from phenorisk.evaluation import Evaluation, evaluate, rival_predictions
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.numerics.runtime import Runtime
from phenorisk.study.check import Cohort
from phenorisk.study.study_file import Study

LAST_STAGE = "Evaluating and reporting"


@dataclass(frozen=True)
class RiskResult:
    model: HIFM
    evaluation: Evaluation


def study_risk(study: Study, cohort: Cohort, runtime: Runtime) -> RiskResult:
    rivals = _predict_with_rivals(study, cohort, runtime)
    model, predictions = _fit_and_predict(study, cohort, runtime)
    runtime.report(LAST_STAGE, 1, 3)
    evaluation = evaluate(
        cohort.outcomes.iloc[cohort.test],
        {"HIFM": predictions, **rivals},
        populations=cohort.populations.iloc[cohort.test],
        patients=cohort.patients[cohort.test],
        seed=study.seed,
    )
    return RiskResult(model, evaluation)


def _fit_and_predict(study: Study, cohort: Cohort, runtime: Runtime) -> tuple[HIFM, pd.DataFrame]:
    """The model of the training rows, and its risk or mean of each outcome for the held-out rows."""
    inputs, column = cohort.table[list(study.predictors)], study.populations.column
    if study.populations.target is not None:
        column = "population"
        while column in {name.casefold().strip(" _") for name in study.used_columns()}:
            column = f"target_{column}"
    if column is not None:
        inputs[column] = cohort.populations
    model = HIFM(
        population=column,
        column_kinds={**study.predictors, **study.outcomes},
        random_state=study.seed,
        **study.model.chosen(),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # the check has already reported each treatment
        train = cohort.train
        model.fit(inputs.iloc[train], cohort.outcomes.iloc[train], groups=cohort.patients[train], runtime=runtime)
        runtime.report(LAST_STAGE, 0, 3)
        scores = model.predict_risk(inputs.iloc[cohort.test])
    model.study_ = {"id": study.table.id, "target": study.populations.target}
    estimates = [f"{'risk' if kind == 'binary' else 'mean'}_{name}" for name, kind in study.outcomes.items()]
    return model, scores[estimates].set_axis(list(study.outcomes), axis="columns")


def _predict_with_rivals(study: Study, cohort: Cohort, runtime: Runtime) -> dict[str, pd.DataFrame]:
    population = pd.factorize(cohort.populations, sort=True)[0]
    predictions = rival_predictions(
        cohort.encoded_train,
        cohort.outcomes.to_numpy()[cohort.train],
        np.array([kind == "binary" for kind in study.outcomes.values()]),
        population[cohort.train],
        cohort.encoded_test,
        population[cohort.test],
        groups=cohort.patients[cohort.train],
        seed=study.seed,
        progress=runtime.progress,
    )
    index, columns = cohort.outcomes.index[cohort.test], cohort.outcomes.columns
    return {name: pd.DataFrame(values, index, columns) for name, values in predictions.items()}
