"""The [subgroups] section of a study: the study's table in; subgroups and a part of the report out."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import xlogy

from phenorisk.errors import SMALL_COUNT, InputError, InputWarning
from phenorisk.models.fusion.estimator import FusedLogistic
from phenorisk.models.fusion.inputs import as_names, read_weights
from phenorisk.numerics.runtime import Runtime
from phenorisk.report.subgroups import COMPARISON_COLUMNS, subgroup_section
from phenorisk.study.analysis import Analysis, Plan
from phenorisk.study.check import Cohort
from phenorisk.study.columns import find_columns
from phenorisk.study.study_file import Study
from phenorisk.study.subgroup_rivals import logistic_rivals
from phenorisk.tables import Kind
from phenorisk.tables.cells import to_levels
from phenorisk.tables.findings import Findings
from phenorisk.tables.frames import match_columns


def plan_subgroups(study: Study, path: Path, cohort: Cohort | None, findings: Findings) -> Plan | None:
    settings = study.subgroups
    assert settings is not None
    with findings.collecting(f"Under [subgroups] in {path}: "):
        FusedLogistic(**settings.chosen()).check_settings()
        study = study if cohort is None else cohort.study
        outcome = _outcome(study)
        if cohort is not None and not findings.errors:
            return _plan(study, cohort, outcome, findings)
    return None


def _outcome(study: Study) -> str:
    assert study.subgroups is not None
    named, binary = study.subgroups.outcome, [name for name, kind in study.outcomes.items() if kind == "binary"]
    if named in binary or (named is None and len(binary) == 1):
        return named or binary[0]
    choices = f"one of {', '.join(map(repr, binary))}" if binary else "a binary one, and list it under [outcomes]"
    raise InputError(f"set outcome to {choices}.")


def _columns(study: Study, cohort: Cohort, findings: Findings) -> tuple[pd.DataFrame, np.ndarray]:
    """The predictors with the unit, and the weights. A column that only this section names may be any in the table."""
    settings = study.subgroups
    assert settings is not None
    predictors = cohort.predictors.table
    table = cohort.table.drop(columns=predictors.columns, errors="ignore").join(predictors)
    covariates = list(predictors) if settings.covariates is None else settings.covariates
    if settings.covariates is None and study.populations.column is not None:
        covariates.append(study.populations.column)
    names = [*covariates, *as_names(settings.exposure), *as_names(settings.modifiers), *as_names(settings.unit)]
    own, spelled = Findings(findings.source), dict[str, str]()
    for name in (*names, *as_names(settings.weight)):
        spelled |= find_columns(table, [name], own)
    if own.errors:
        raise InputError(" ".join(own.errors))
    weight = None if settings.weight is None else spelled[settings.weight]
    used = list(dict.fromkeys(spelled[name] for name in names if spelled[name] != weight))
    if barred := [name for name in used if name in study.outcomes or name == study.table.id]:
        raise InputError(f"{barred[0]!r} is an outcome or the patient id, so it cannot define or adjust subgroups.")
    return table[used], read_weights(None, None if weight is None else table[weight], len(table))


def _plan(study: Study, cohort: Cohort, outcome: str, findings: Findings) -> Plan:
    settings, train = study.subgroups, cohort.train
    assert settings is not None
    (X, weights), y = _columns(study, cohort, findings), cohort.outcomes[outcome]
    listed: dict[str, Kind] = dict.fromkeys(as_names(study.populations.column), "categorical")
    kinds = {name: kind for name, kind in (listed | cohort.predictors.kinds).items() if name in X}
    model = FusedLogistic(column_kinds=kinds, random_state=study.seed, **settings.chosen())
    data, design = (X.iloc[train], y.iloc[train]), {"groups": cohort.patients[train], "sample_weight": weights[train]}
    checked = model.check_data(*data, **design)
    checked.layout.schema.encode(X.iloc[cohort.test])  # a bad cell stops the run before any fit
    findings.warnings += [f"Subgroups: {note}" for note in checked.notes if note not in findings.warnings]
    described = ", ".join(f"{name} = {value}" for name, value in settings.model_dump(exclude_none=True).items())

    def run(runtime: Runtime) -> Analysis:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # the check has already reported each treatment
            model.fit(*data, **design, runtime=runtime)
            count = settings.n_splits
            stability = model.stability(*data, **design, n_splits=count, runtime=runtime) if count else None
            shared = model.shareable()
            comparison = _compare(shared, X, y, weights, cohort)
        notes = [note for note in model.notes_ if note not in checked.notes]
        section = subgroup_section(shared, outcome, stability, comparison, notes)
        return Analysis(shared, section, {"Subgroup settings": described})

    return run


def _compare(model: FusedLogistic, X: pd.DataFrame, y: pd.Series, weights: np.ndarray, cohort: Cohort) -> pd.DataFrame:
    """Held-out log loss, and each rival's gap to the subgroups' with a standard error. Empty if a count is small."""
    train, test = (rows[y.iloc[rows].notna() & (weights[rows] > 0)] for rows in (cohort.train, cohort.test))
    truth, patients = y.to_numpy()[test], cohort.patients[test]
    if min(len(np.unique(patients[truth == value])) for value in (0, 1)) <= SMALL_COUNT:
        return pd.DataFrame(columns=COMPARISON_COLUMNS)
    schema, units = model.schema_, None
    if model.unit is not None:
        codes = pd.factorize(to_levels(match_columns(X, [model.unit])[model.unit]))[0]
        units = codes[train], codes[test]
    fitting, new = (schema.encode(X.iloc[rows]) for rows in (train, test))
    risks = {"Subgroups": model.predict_proba(X.iloc[test])[:, 1]}
    risks |= logistic_rivals(schema, fitting, y.to_numpy()[train], new, model.exposures_, weights[train], units)
    clipped, shares = np.clip(list(risks.values()), 1e-12, 1 - 1e-12), weights[test] / weights[test].sum()
    losses = -xlogy(truth, clipped) - xlogy(1 - truth, 1 - clipped)
    gaps = losses - losses[0]
    errors = [np.linalg.norm(np.bincount(patients, shares * (gap - gap @ shares))) for gap in gaps]
    return pd.DataFrame(zip(risks, losses @ shares, gaps @ shares, errors, strict=True), columns=COMPARISON_COLUMNS)
