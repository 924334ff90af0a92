"""The [phenotypes] section of a study: long tables in; phenotypes, links and a part of the report out."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from phenorisk.errors import InputError, InputWarning
from phenorisk.models.hitf.estimator import HITF
from phenorisk.models.hitf.fitting import has_phenotype
from phenorisk.models.hitf.inputs import some_patients
from phenorisk.numerics.runtime import Runtime
from phenorisk.report.phenotypes import OUTCOME_COLUMNS, phenotype_section
from phenorisk.study.analysis import Analysis, Plan
from phenorisk.study.check import Cohort
from phenorisk.study.columns import find_columns
from phenorisk.study.phenotype_settings import LongTable
from phenorisk.study.settings import locate_data
from phenorisk.study.splitting import MIN_TRAINING_PATIENTS
from phenorisk.study.study_file import Study
from phenorisk.tables import read_table, to_labels, to_numbers
from phenorisk.tables.findings import Findings, fingerprint

Lists = dict[str, pd.DataFrame]


def plan_phenotypes(study: Study, path: Path, cohort: Cohort | None, findings: Findings) -> Plan | None:
    settings, lists, described = study.phenotypes, {}, {}
    assert settings is not None
    kinds = {name: table.kind for name, table in settings.tables.items() if table.kind}
    model = HITF(kinds=kinds, random_state=study.seed, **settings.chosen())
    n_errors = len(findings.errors)
    with findings.collecting(f"Under [phenotypes] in {path}: "):
        model.check_settings()
    for name, table in settings.tables.items():
        with findings.collecting(f"{name}: "):
            findings.inputs.append(source := locate_data(table.path, path.parent))
            lists[name] = read_list(source, table)
            described[f"Table of {name}"] = f"{source.name}, SHA-256 {fingerprint(source)}"
    if study.extract is not None and settings.tables:
        raise InputError("With [extract], list features under [phenotypes], not tables, which no decision dates.")
    if len(findings.errors) > n_errors:
        return None
    outcomes = None
    if settings.features:
        lists, held_out, outcomes = _from_features(settings.features, cohort)
    elif cohort is not None:
        lists, held_out, outcomes = _split(lists, study, cohort, findings)
    checked = model.check_data(lists)
    if len(checked.patients) < MIN_TRAINING_PATIENTS:
        raise InputError(f"Too little data for phenotypes: they need at least {MIN_TRAINING_PATIENTS} patients.")
    findings.warnings += checked.notes
    findings.warnings += [
        f"{view.name}: some patients have a code more than once, so codes are counted. If only their presence matters, "
        'set kind = "binary".'
        for view in checked.views[:1]
        if not view.binary and view.name not in kinds
    ]
    described["HITF settings"] = ", ".join(f"{name} = {value}" for name, value in settings.chosen().items())

    def run(runtime: Runtime) -> Analysis:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # the check has already reported each treatment
            model.fit(lists, runtime=runtime)
            by_outcome = None if outcomes is None else _by_outcome(model.as_saved(), held_out, outcomes, study)
        return Analysis(model, phenotype_section(model, settings.pairs(), by_outcome), described)

    return run


def read_list(source: Path, settings: LongTable) -> pd.DataFrame:
    table, findings = read_table(source, verbatim=True), Findings(source)
    spelled = find_columns(table, filter(None, [settings.id, settings.code, settings.count]), findings)
    if findings.errors:
        raise InputError("\n".join(f"in {source.name}: {error}" for error in findings.errors))
    patients = to_labels(table[spelled[settings.id]])
    if patients.isna().any():
        raise InputError(f"{source.name} has rows with no {settings.id!r}. Fill them in, or remove them.")
    counts = {} if settings.count is None else {"count": to_numbers(table[spelled[settings.count]])}
    return pd.DataFrame({"patient": patients, "code": table[spelled[settings.code]], **counts})


def _from_features(names: list[str], cohort: Cohort | None) -> tuple[Lists, Lists, pd.DataFrame]:
    """The flags at each training patient's first decision; and at each held-out patient's, with its outcomes."""
    flags = {} if cohort is None else cohort.predictors.lists
    if cohort is None or set(names) - set(flags):
        raise InputError(f"[phenotypes] features must be flags under [extract.features]: {', '.join(flags) or 'none'}.")
    if rare := [name for name in names if flags[name].columns.empty]:
        raise InputError(f"Too little data for phenotypes: no group of {rare[0]!r} is common enough.")
    sides = [rows[np.unique(cohort.patients[rows], return_index=True)[1]] for rows in (cohort.train, cohort.test)]
    train, held_out = ({name: flags[name].iloc[rows] for name in names} for rows in sides)
    return train, held_out, cohort.outcomes.iloc[sides[1]]


def _split(lists: Lists, study: Study, cohort: Cohort, findings: Findings) -> tuple[Lists, Lists, pd.DataFrame]:
    """The training patients' lists, the held-out patients' lists, and an outcome for each held-out patient."""
    if study.table.id is None:
        raise InputError("With outcomes, [phenotypes] needs id under [data], to keep held-out patients out of its fit.")
    ids = to_labels(cohort.table[study.table.id])
    sides: tuple[Lists, Lists] = ({}, {})
    for name, table in lists.items():
        if not (known := table["patient"].isin(ids)).any():
            raise InputError(f"{name} shares no patient id with {findings.source.name}. Check the leading zeros.")
        if n_others := table.loc[~known, "patient"].nunique():
            findings.warnings.append(f"{name}: {some_patients(n_others)} whom the study's table lacks are left out.")
        for side, rows in zip(sides, (cohort.train, cohort.test), strict=True):
            side[name] = table[table["patient"].isin(ids.iloc[rows])]
    if n_unlisted := len(set(ids).difference(*(table["patient"].unique() for table in lists.values()))):
        findings.warnings.append(
            f"No list has a row for {some_patients(n_unlisted)} of the study's table. They are not in the phenotypes' "
            "fit or prevalences, and in the outcome rates they have no phenotype."
        )
    summaries = {name: "max" if kind == "binary" else "mean" for name, kind in study.outcomes.items()}
    return *sides, cohort.outcomes.iloc[cohort.test].groupby(ids.iloc[cohort.test].to_numpy()).agg(summaries)


def _by_outcome(model: HITF, lists: Lists, outcomes: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Among the held-out patients with and without each phenotype: how many, and the sum of each outcome."""
    if all(table.empty for table in lists.values()):
        return pd.DataFrame(columns=OUTCOME_COLUMNS)
    scores = model.transform(lists).reindex(outcomes.index, fill_value=0)
    has, rows = has_phenotype(scores.to_numpy()), []
    for name, kind in study.outcomes.items():
        known, values = outcomes[name].notna().to_numpy(float), np.nan_to_num(outcomes[name].to_numpy())
        sums = [total @ side for side in (has, ~has) for total in (known, values)]
        rows += [(name, kind == "binary", *row) for row in zip(scores.columns, *sums, strict=True)]
    return pd.DataFrame(rows, columns=OUTCOME_COLUMNS)
