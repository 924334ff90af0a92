"""Gather what a study's report shows."""

import platform
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from phenorisk.errors import InputWarning
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.report import ReportContent
from phenorisk.report.characteristics import characteristics
from phenorisk.report.population_map import PopulationMap, population_map
from phenorisk.study.check import Cohort
from phenorisk.study.evaluation_settings import EVERYONE, Referral
from phenorisk.study.risk import RiskResult
from phenorisk.study.study_file import Study
from phenorisk.tables import Schema
from phenorisk.tables.findings import fingerprint
from phenorisk.tables.frames import loose

_LIBRARIES = ("phenorisk", "numpy", "scipy", "numba", "pandas", "scikit-learn", "duckdb")
_MOST_MAPPED = 3000  # rows of each population


def risk_content(cohort: Cohort, risk: RiskResult) -> ReportContent:
    study, model, split = cohort.study, risk.model, cohort.split
    splits = {"train": cohort.train, "test": cohort.test} if len(split.folds) == 1 else {"test": split.evaluated}
    used, coefficients = np.concatenate(list(splits.values())), model.coefficients()
    return ReportContent(
        title=study.title,
        cohort=count_cohort(cohort.outcomes, study.outcomes, cohort.populations, splits),
        design=split.kind,
        design_words=split.words,
        dates="" if cohort.times is None else describe_dates(cohort.times.iloc[used]),
        target=study.populations.target,
        flow=cohort.flow,
        characteristics=_characteristics(cohort, model.schema_, coefficients, used),
        referral=risk.referral,
        referral_terms=referral_terms(study.referral),
        evaluation=risk.evaluation,
        labels=cohort.predictors.labels,
        coefficients=coefficients,
        loadings=model.loadings(),
        factors=model.factors(),
        map=_map(cohort, model),
        diagnostics=model.diagnostics(),
        verdict=model.verdict_,
        converged=model.converged_,
        notes=list(model.notes_),
        leaks=cohort.leaks,
        definitions=cohort.described.outcomes | cohort.described.predictors,
    )


def count_cohort(
    outcomes: pd.DataFrame, kinds: Mapping[str, str], populations: pd.Series, splits: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """`ReportContent.cohort`. `splits` has the positions of the "test" rows, and of the "train" rows if any."""
    records = []
    for split, rows in splits.items():
        for population in sorted(set(populations)):
            part = outcomes.iloc[rows[populations.to_numpy()[rows] == population]]
            for name, kind in kinds.items():
                events = part[name].sum() if kind == "binary" else np.nan
                records.append((split, population, name, part[name].count(), events))
    return pd.DataFrame(records, columns=["split", "population", "outcome", "rows", "events"])


def describe_dates(times: pd.Series) -> str:
    """To the month, as the first and last days are each one patient's."""
    return f"The decisions run from {times.min():%B %Y} to {times.max():%B %Y}."


def referral_terms(settings: Referral | None) -> dict[str, str]:
    if settings is None:
        return {}
    terms = {"Hand rule": settings.rule, "Among": None if settings.among == EVERYONE else settings.among}
    return {name: text for name, text in terms.items() if text}


def describe(study: Study, path: Path, cohort: Cohort | None) -> dict[str, str]:
    """What a reader needs to repeat the study. Folders stay out, as the report will travel."""
    files = {path.name: fingerprint(path)} | (cohort.described.files if cohort else {})
    described: dict[str, str | None] = {name: f"SHA-256 {digest}" for name, digest in files.items()}
    if cohort:
        study, chosen = cohort.study, study.model.chosen()
        described |= {
            "Patients": "one row each" if study.table.id is None else f"named by {study.table.id}",
            "Target population": study.populations.target,
            "Population column": study.populations.column,
            "Groups audited": ", ".join(study.audit.groups),
            "Already referred": study.referral.already_referred if study.referral else None,
            "HIFM settings": ", ".join(f"{name} = {value}" for name, value in chosen.items()) or "defaults",
        }
    return {name: value for name, value in described.items() if value} | {"Seed": str(study.seed)}


def versions() -> dict[str, str]:
    listed = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return {"Versions": f"{listed}, Python {platform.python_version()}"}


def _characteristics(cohort: Cohort, schema: Schema, coefficients: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Age and the audited groups, then the predictors, those with the clearest associations first."""
    sureness = np.maximum(coefficients["low"], -coefficients["high"]).groupby(coefficients["predictor"]).max()
    groups = (
        Schema.learn(cohort.groups.iloc[rows], kinds=dict.fromkeys(cohort.groups, "categorical")).columns
        if cohort.groups.size
        else ()
    )
    predictors = sorted(
        (column for column in schema.columns if column.name not in cohort.groups),
        key=lambda column: -max(sureness.get(name, -np.inf) for name in (column.name, *column.flag_names)),
    )
    columns = sorted([*groups, *predictors], key=lambda column: loose(column.name) != "age")
    table = cohort.predictors.table.assign(**cohort.groups).iloc[rows]
    return characteristics(table, Schema(tuple(columns)), cohort.populations.iloc[rows], cohort.patients[rows])


def _map(cohort: Cohort, model: HIFM) -> PopulationMap | None:
    """Every row is scored as if in the largest population: each population's own scores are centred on itself."""
    if model.population is None:
        return None
    rows = pd.Series(np.random.default_rng(cohort.study.seed).permutation(cohort.train))
    rows = rows.groupby(cohort.populations.to_numpy()[rows]).head(_MOST_MAPPED).to_numpy()
    largest = cohort.populations.iloc[cohort.train].mode()[0]
    table, schema = cohort.predictors.table.iloc[rows], model.schema_
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # the check has already reported each treatment
        scores = model.transform(table.assign(**{model.population: largest}))
    encoded = schema.encode(table)
    values = np.hstack([np.where(encoded.flags < 0, np.nan, encoded.flags), encoded.numbers])
    columns = pd.DataFrame(values, columns=[*schema.flag_names, *schema.number_names])
    return population_map(scores, columns, cohort.populations.to_numpy()[rows], cohort.patients[rows])
