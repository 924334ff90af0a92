"""The [factors] section of a study: files or groups of columns in; shared factors and a part of the report out."""

import warnings
from pathlib import Path

import pandas as pd

from phenorisk.errors import InputError, InputWarning
from phenorisk.models.gfa.estimator import GFA
from phenorisk.models.gfa.inputs import Layout, read_new
from phenorisk.models.hitf.inputs import some_patients
from phenorisk.numerics.runtime import Runtime
from phenorisk.report.factors import factor_section
from phenorisk.study.analysis import Analysis, Plan
from phenorisk.study.check import Cohort
from phenorisk.study.columns import find_columns
from phenorisk.study.factor_settings import View
from phenorisk.study.settings import locate_data
from phenorisk.study.splitting import MIN_TRAINING_PATIENTS
from phenorisk.study.study_file import Study
from phenorisk.tables import match_columns, read_table, to_labels
from phenorisk.tables.findings import Findings, fingerprint
from phenorisk.tables.frames import loose

Views = dict[str, pd.DataFrame]

_MOST_NOTES = 20


def plan_factors(study: Study, path: Path, cohort: Cohort | None, findings: Findings) -> Plan | None:
    settings, n_errors = study.factors, len(findings.errors)
    assert settings is not None
    with findings.collecting(f"Under [factors] in {path}: "):
        GFA(**settings.chosen()).check_settings()
    if study.extract is not None and cohort is not None:
        views, row_ids, described = _extract_views(settings.views, cohort), pd.Series(cohort.patients), dict[str, str]()
    else:
        views, row_ids, described = _read_views(study, path.parent, findings)
    if len(findings.errors) > n_errors:
        return None
    if len(views) < 2:
        raise InputError("[factors] needs at least 2 views, or an extract whose predictors come from 2 sources.")
    by_id = any(view.path for view in settings.views.values())
    kinds = study.predictors if cohort is None else cohort.predictors.kinds
    listed = {name: kind for name, kind in kinds.items() if any(name in table for table in views.values())}
    model = GFA(column_kinds=listed | settings.column_kinds, random_state=study.seed, **settings.chosen())
    train, keys = views, None
    if cohort is not None:
        keys = _row_keys(study, cohort, by_id, views, findings)
        train = {name: table[table.index.isin(keys.iloc[cohort.train])] for name, table in views.items()}
    groups = None if row_ids is None else row_ids.loc[next(iter(train.values())).index]
    checked = model.check_data(train, groups=groups)
    if len(checked.cells.flags) < MIN_TRAINING_PATIENTS:
        raise InputError(f"Too little data for factors: they need at least {MIN_TRAINING_PATIENTS} patients.")
    held_out, later_notes = ({}, []) if cohort is None else _held_out(views, keys, cohort, checked.layout)
    findings.warnings += checked.notes[:_MOST_NOTES]
    findings.warnings += [note for note in later_notes if note not in checked.notes][:_MOST_NOTES]
    if (more := len(checked.notes) - _MOST_NOTES) > 0:
        findings.warnings.append(f"There are {more:,} more notes on the views, in the factor model's notes_.")
    described["GFA settings"] = ", ".join(f"{name} = {value}" for name, value in settings.chosen().items())

    def run(runtime: Runtime) -> Analysis:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # the check has already reported each treatment
            model.fit(train, groups=groups, runtime=runtime)
            patients = None if cohort is None else _by_patient(model, held_out, keys, cohort, study)
        return Analysis(model, factor_section(model, patients, study.outcomes), described)

    return run


def _extract_views(chosen: dict[str, View], cohort: Cohort) -> Views:
    """A view for each source, unless the study groups the predictors itself."""
    table, sources = cohort.predictors.table, cohort.predictors.views
    if not chosen:
        return {
            view: table[[name for name in table if sources[name] == view]] for view in dict.fromkeys(sources.values())
        }
    if any(view.path for view in chosen.values()):
        raise InputError(
            "With [extract], a view under [factors] lists predictors, not a file, which no decision dates."
        )
    return {name: match_columns(table, view.columns or []) for name, view in chosen.items()}


def _read_views(study: Study, folder: Path, findings: Findings) -> tuple[Views, pd.Series | None, dict[str, str]]:
    """Indexed by patient id; or if every view is a group of columns, by row, with any ids. Also the files' details."""
    assert study.factors is not None
    views, described, tables, taken = {}, {}, dict[Path, pd.DataFrame](), set[tuple[Path, str]]()
    by_id = any(view.path for view in study.factors.views.values())
    row_ids = None
    for name, view in study.factors.views.items():
        with findings.collecting(f"{name}: "):
            findings.inputs.append(source := locate_data(view.path or study.table.path, folder))
            if source not in tables:
                tables[source] = read_table(source)
            id_column = view.id if view.path else study.table.id
            if by_id and id_column is None:
                raise InputError("To match its rows with another view's file, set id under [data].")
            views[name], ids = _pick(tables[source], source, view, id_column)
            described[f"View {name}"] = f"{source.name}, SHA-256 {fingerprint(source)}"
            if outcomes := [column for column in study.outcomes if loose(column) in map(loose, views[name])]:
                raise InputError(f"The view holds the outcome {outcomes[0]!r}. Leave it out of the view.")
            if twice := [column for column in views[name] if (source, column) in taken]:
                raise InputError(f"The column {twice[0]!r} is in another view too. Give it one view.")
            taken |= {(source, column) for column in views[name]}
            if by_id:
                if ids.isna().any() or ids.duplicated().any():
                    raise InputError(f"{source.name} has empty or repeated values of {id_column!r}. Keep one row each.")
                views[name] = views[name].set_axis(pd.Index(ids, name="patient"))
            elif id_column is not None:
                row_ids = ids
    return views, row_ids, described


def _pick(table: pd.DataFrame, source: Path, view: View, id_column: str | None) -> tuple[pd.DataFrame, pd.Series]:
    """The view's columns, and the rows' ids."""
    findings = Findings(source)
    spelled = find_columns(table, filter(None, [id_column, *(view.columns or view.drop)]), findings)
    if findings.errors:
        raise InputError("\n".join(f"in {source.name}: {error}" for error in findings.errors))
    ids = to_labels(table[spelled[id_column]]) if id_column else pd.Series([], dtype=str)
    if view.columns is None:
        return table.drop(columns=list(spelled.values())), ids
    if id_column in view.columns:
        raise InputError(f"{id_column!r} is the patient id. Leave it out of the view's columns.")
    return table[[spelled[name] for name in view.columns]].set_axis(view.columns, axis="columns"), ids


def _row_keys(study: Study, cohort: Cohort, by_id: bool, views: Views, findings: Findings) -> pd.Series:
    """The label that each of the cohort's rows has in the views."""
    if not by_id:
        return cohort.table.index.to_series()
    if study.table.id is None:
        raise InputError("With outcomes, [factors] needs id under [data], to keep held-out patients out of its fit.")
    ids = to_labels(cohort.table[study.table.id])
    for name, table in views.items():
        if not (known := table.index.isin(ids)).any():
            raise InputError(f"{name} shares no patient id with {findings.source.name}. Check the leading zeros.")
        if n_others := int((~known).sum()):
            findings.warnings.append(f"{name}: {some_patients(n_others)} whom the study's table lacks are left out.")
    return ids


def _held_out(views: Views, keys: pd.Series, cohort: Cohort, layout: Layout) -> tuple[Views, list[str]]:
    """The held-out rows and their treatments. They are read now, so that a bad cell stops the run before the fit."""
    parts = {name: table[table.index.isin(keys.iloc[cohort.test])] for name, table in views.items()}
    parts = {name: part for name, part in parts.items() if len(part)}
    with warnings.catch_warnings(record=True, action="always") as caught:
        if parts:
            read_new(layout, parts, None)
    return parts, [str(warning.message) for warning in caught if warning.category is InputWarning]


def _by_patient(
    model: GFA, held_out: Views, keys: pd.Series, cohort: Cohort, study: Study
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each held-out patient's scores and outcomes. A patient whom no view holds has no scores."""
    scores = model.transform(held_out) if held_out else pd.DataFrame(columns=model.factor_names_, dtype=float)
    patients = cohort.patients[cohort.test]
    summaries = {name: "max" if kind == "binary" else "mean" for name, kind in study.outcomes.items()}
    return (
        scores.reindex(keys.iloc[cohort.test]).groupby(patients).mean(),
        cohort.outcomes.iloc[cohort.test].groupby(patients).agg(summaries),
    )
