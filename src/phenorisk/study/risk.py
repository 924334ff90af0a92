"""Fit the risk model and its rivals, and compare them on patients whom they have not seen."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import InputWarning
from phenorisk.evaluation import Evaluation, ReferralComparison, evaluate, rival_predictions
from phenorisk.evaluation.drift import summarise
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.numerics.runtime import Runtime
from phenorisk.study.check import Cohort
from phenorisk.study.decisions import Predictors
from phenorisk.study.referral import Candidates
from phenorisk.study.scoring_model import first_unseen
from phenorisk.study.study_file import Study
from phenorisk.tables import Schema
from phenorisk.tables.frames import loose

LAST_STAGE = "Evaluating and reporting"
POPULATION = "population"
"""The grouping under which `referral.shifts` has the populations."""


@dataclass(frozen=True)
class RiskResult:
    """Both comparisons are on the rows `cohort.split.evaluated`. Without [referral] there is no `referral`."""

    model: HIFM
    evaluation: Evaluation
    referral: ReferralComparison | None


def study_risk(study: Study, cohort: Cohort, runtime: Runtime) -> RiskResult:
    (saved, *others), parts = cohort.split.folds, []
    for number, (train, test) in enumerate(others):
        runtime.report("Cross-validating", number, len(others))
        parts.append(
            _fit(cohort, cohort.learn(train), train, test, replace(runtime, checkpoint=None, progress=None))[1]
        )
        runtime.report("Cross-validating", number + 1, len(others))
    model, last = _fit(cohort, cohort.predictors, *saved, runtime)
    model.study_ = _remember(cohort, model, runtime)
    runtime.report(LAST_STAGE, 1, 3)

    rows = cohort.split.evaluated
    labels = cohort.outcomes.index[rows]
    predictions = {name: pd.concat([part[name] for part in (last, *parts)]).loc[labels] for name in last}
    evaluation, referral = judge(
        predictions,
        rows,
        outcomes=cohort.outcomes,
        populations=cohort.populations,
        groups=dict(cohort.groups.items()),
        patients=cohort.patients,
        candidates=cohort.candidates,
        seed=study.seed,
    )
    return RiskResult(model, evaluation, referral)


def judge(
    predictions: dict[str, pd.DataFrame],
    rows: np.ndarray,
    *,
    outcomes: pd.DataFrame,
    populations: pd.Series,
    groups: dict[str, pd.Series],
    patients: np.ndarray,
    candidates: Candidates | None,
    seed: int,
) -> tuple[Evaluation, ReferralComparison | None]:
    """`predictions` are for the positions `rows`, and the rest covers all rows. A study and a validation share this."""
    evaluation = evaluate(
        outcomes.iloc[rows],
        predictions,
        populations=populations.iloc[rows],
        groups={name: levels.iloc[rows] for name, levels in groups.items()},
        patients=patients[rows],
        seed=seed,
    )
    if candidates is None:
        return evaluation, None
    if populations.nunique() > 1:
        groups = {POPULATION: populations} | groups
    return evaluation, candidates.compare(rows, outcomes, predictions, groups, patients, seed)


def _fit(
    cohort: Cohort, predictors: Predictors, train: np.ndarray, test: np.ndarray, runtime: Runtime
) -> tuple[HIFM, dict[str, pd.DataFrame]]:
    """The model of the training rows, and its and each rival's risk or mean of each outcome for the test rows."""
    study = cohort.study
    inputs, column = _with_population(cohort, predictors)
    model = HIFM(
        population=column,
        column_kinds={name: kind for name, kind in predictors.kinds.items() if name != column} | study.outcomes,
        random_state=study.seed,
        **study.model.chosen(),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # the check has already reported each treatment
        rivals = _predict_with_rivals(cohort, predictors, train, test, runtime)
        model.fit(inputs.iloc[train], cohort.outcomes.iloc[train], groups=cohort.patients[train], runtime=runtime)
    runtime.report(LAST_STAGE, 0, 3)
    return model, {"HIFM": _predict(model, inputs.iloc[test], study, runtime), **rivals}


def _with_population(cohort: Cohort, predictors: Predictors) -> tuple[pd.DataFrame, str | None]:
    """The model's inputs, and which of their columns holds the population."""
    column = cohort.study.populations.column
    if cohort.study.populations.target is not None:
        column, taken = POPULATION, set(map(loose, [*cohort.study.used_columns(), *predictors.table]))
        while loose(column) in taken:
            column = f"target_{column}"
    return predictors.table.assign(**{} if column is None else {column: cohort.populations}), column


def _predict(model: HIFM, inputs: pd.DataFrame, study: Study, runtime: Runtime) -> pd.DataFrame:
    binary = np.array([kind == "binary" for kind in study.outcomes.values()])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        values = np.empty((len(inputs), len(binary))) if binary.all() else model.predict(inputs, runtime=runtime)
        if binary.any():
            values[:, binary] = model.predict_proba(inputs, runtime=runtime)
    return pd.DataFrame(values, inputs.index, list(study.outcomes))


def _predict_with_rivals(
    cohort: Cohort, predictors: Predictors, train: np.ndarray, test: np.ndarray, runtime: Runtime
) -> dict[str, pd.DataFrame]:
    population = pd.factorize(cohort.populations, sort=True)[0]
    schema = Schema.learn(predictors.table.iloc[train], kinds=predictors.kinds)
    predictions = rival_predictions(
        schema.encode(predictors.table.iloc[train]),
        cohort.outcomes.to_numpy()[train],
        np.array([kind == "binary" for kind in cohort.study.outcomes.values()]),
        population[train],
        schema.encode(predictors.table.iloc[test]),
        population[test],
        groups=cohort.patients[train],
        seed=cohort.study.seed,
        n_jobs=cohort.study.model.n_jobs,
        progress=runtime.progress,
    )
    index, columns = cohort.outcomes.index[test], cohort.outcomes.columns
    return {name: pd.DataFrame(values, index, columns) for name, values in predictions.items()}


def _remember(cohort: Cohort, model: HIFM, runtime: Runtime) -> dict[str, Any]:
    """What scoring and validation need of the study. It describes no patient."""
    study, predictors = cohort.study, cohort.predictors
    inputs = _with_population(cohort, predictors)[0].iloc[cohort.train]
    risks = _predict(model, inputs, study, runtime)
    lists = {} if study.phenotypes is None else study.phenotypes.tables
    return {
        "title": study.title,
        "simulated": study.simulated,
        "id": study.table.id,
        "time": study.table.time,
        "date_order": study.table.date_order,
        "target": study.populations.target,
        "referral": None if study.referral is None else study.referral.model_dump(mode="json"),
        "audit": study.audit.groups,
        "extract": predictors.definitions,
        "data": list(cohort.described.files.values()),
        "unseen_from": first_unseen(cohort.described.files.values(), cohort.times, cohort.train),
        "lists": {name: table.model_dump(exclude={"path"}) for name, table in lists.items()},
        "labels": {column.name: predictors.labels.get(column.name, column.name) for column in model.schema_.columns},
        "baseline": summarise(inputs, risks, model.schema_, cohort.patients[cohort.train]),
    }
