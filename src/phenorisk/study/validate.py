"""Judge a frozen model at a later date or another hospital, and save a recalibrated copy."""

import os
import warnings
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT, InputError, InputWarning
from phenorisk.evaluation import OVERALL, Evaluation, ReferralComparison
from phenorisk.evaluation.drift import read_values
from phenorisk.evaluation.drift import summarise as summarise_baseline
from phenorisk.evaluation.recalibration import EVENTS_NEEDED, N_FOLDS, RecalibrationFit
from phenorisk.evaluation.recalibration import recalibrate as fit_lines
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.numerics.runtime import Runtime
from phenorisk.report import ReportContent, write_report
from phenorisk.report.characteristics import characteristics
from phenorisk.report.wording import METRIC_NAMES
from phenorisk.storage import attach
from phenorisk.study.columns import find_columns
from phenorisk.study.content import count_cohort, describe_dates, referral_terms, versions
from phenorisk.study.outputs import REPORT, make_folder, replacing_results
from phenorisk.study.populations import read_groups
from phenorisk.study.referral import already_referred, read_candidates
from phenorisk.study.risk import judge
from phenorisk.study.score import drift_warnings
from phenorisk.study.scoring_model import SavedModel, first_unseen
from phenorisk.study.scoring_rows import Scored, Source, score_rows, without_intervals
from phenorisk.tables import Schema
from phenorisk.tables.findings import Findings, fingerprint

FROZEN, RECALIBRATED = "HIFM", "Recalibrated"
RECALIBRATED_FILE = "recalibrated.phenorisk"
_NOT_NEW = "Not a validation, as the model learned from these rows"
_MAY_OVERLAP = (
    "Some of these decisions are no later than those that the model learned from. If they come from the same hospital, "
    "it has probably seen them, and the results flatter it."
)
_NO_REPAIR = "Recalibration does not repair a changed unit or code. Rule those out before the new version is used."
_SEED = 0


@dataclass(frozen=True)
class Validation:
    """`summary` hides small counts, as the report does. `evaluation` and `referral` do not: keep them private."""

    evaluation: Evaluation
    referral: ReferralComparison | None
    drift: pd.DataFrame
    recalibrated: HIFM | None
    summary: str
    warnings: list[str]


def validate_model(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    recalibrate: bool = False,
    since: date | None = None,
    until: date | None = None,
    ends: date | None = None,
    runtime: Runtime | None = None,
) -> Validation:
    """Write report.html, metrics.json and tables/*.csv in the folder `output`, from a table or extract with outcomes.

    With `recalibrate`, also recalibrated.phenorisk, whose gain the report measures by cross-fitting. `since` and
    `until` keep the decisions of those days. An extract's records end on `ends`, or else with its last event.
    """
    saved, directory = SavedModel.read(model), Path(output)
    if kept := next(directory.glob("*.phenorisk"), None):
        raise InputError(f"{directory} holds the model {kept.name}, which may be in use. Choose a new folder.")
    findings, scored = score_rows(saved, Path(data), (since, until), runtime, with_outcomes=True, ends=ends)
    study, table, kinds = saved.study, scored.source.table, saved.model.outcome_kinds_
    outcomes = _read_outcomes(saved, table, findings)
    groups = _read_groups(study.audit, table, findings)
    treated = already_referred(study.referral, table, kinds, findings)
    rows, patients, times = np.flatnonzero(~treated), pd.factorize(scored.patients)[0], scored.source.times
    candidates = read_candidates(study.referral, table, kinds, scored.populations, patients, times, findings)
    findings.raise_errors()
    if len(np.unique(patients[~treated & outcomes.notna().any(axis="columns")])) <= SMALL_COUNT:
        raise InputError(f"{data} has outcomes for {SMALL_COUNT} patients or fewer. Wait for more follow-up.")
    flattered, cautions = _find_overlap(saved, scored.source, rows)
    findings.warnings += cautions
    if flattered and recalibrate:
        raise InputError(f"The model has already learned from {data}. Recalibrate on other data. {cautions[0]}")

    predictions = {FROZEN: scored.estimates.iloc[rows]}
    fit = _recalibrate(saved, scored, outcomes, rows, patients) if recalibrate else None
    predictions |= {RECALIBRATED: fit.cross_fitted} if fit else {}
    evaluation, referral = judge(
        predictions,
        rows,
        outcomes=outcomes,
        populations=scored.populations,
        groups=groups,
        patients=patients,
        candidates=candidates,
        seed=_SEED,
    )
    drift = scored.drift(saved, ~treated)
    findings.warnings += drift_warnings(drift, saved)
    if fit and drift["drifted"].any():
        cautions.append(_NO_REPAIR)
    source = scored.source.take(~treated, "Not already referred", scored.patients) if treated.any() else scored.source
    content = ReportContent(
        title=f"{_NOT_NEW if flattered else 'Validation'}: {study.title}",
        simulated=study.simulated,
        cohort=count_cohort(outcomes, kinds, scored.populations, {"test": rows}),
        cautions=cautions,
        dates="" if source.times is None else describe_dates(source.times),
        target=study.target,
        flow=source.flow,
        characteristics=_characteristics(saved, scored, drift, rows),
        referral=referral,
        referral_terms=referral_terms(study.referral),
        evaluation=evaluation,
        labels=study.labels,
        drift=drift,
        definitions=source.described.outcomes | source.described.predictors,
        recalibration=fit.table if fit else pd.DataFrame(),
        notes=findings.warnings,
        settings=_describe(saved, source.described.files, fit is not None),
    )
    copy = _new_version(saved, scored, fit, rows) if fit else None
    make_folder(directory)
    with replacing_results(directory, inputs=[saved.path, findings.source, *findings.inputs]) as staging:
        if copy is not None:
            copy.save(staging / RECALIBRATED_FILE)
            attach(staging / RECALIBRATED_FILE, saved.attached)
        paragraphs = write_report(staging, content)
    files = f"Report: {directory / REPORT}" + (f"\nModel:  {directory / RECALIBRATED_FILE}" if fit else "")
    summary = "\n\n".join([*paragraphs, *([_describe_gain(evaluation, fit)] if fit else []), files])
    return Validation(evaluation, referral, drift, copy, summary, findings.warnings)


def _read_outcomes(saved: SavedModel, table: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """As 0/1 or in their own units, coded as in training, with NaN where unknown."""
    outcomes, spelled = pd.DataFrame(index=table.index), find_columns(table, saved.model.outcomes_, findings)
    for column in (column for column in saved.model.outcome_schema_.columns if column.name in spelled):
        with findings.collecting():
            outcomes[column.name] = read_values(column, table[spelled[column.name]])
            if outcomes[column.name].isna().any():
                findings.warnings.append(f"{column.name}: where this outcome is missing, it is unknown, not zero.")
    return outcomes


def _read_groups(names: list[str], table: pd.DataFrame, findings: Findings) -> dict[str, pd.Series]:
    spelled = find_columns(table, names, Findings(findings.source))
    findings.warnings += [
        f"{name}: not audited, as the data lack this column." for name in names if name not in spelled
    ]
    return dict(read_groups(spelled, table[list(spelled.values())].set_axis(list(spelled), axis=1), findings).items())


def _find_overlap(saved: SavedModel, source: Source, rows: np.ndarray) -> tuple[bool, list[str]]:
    """Whether the rows surely include some that the model learned from, and a caution if they do or may."""
    digests, days = set(source.described.files.values()), saved.study.unseen_from
    is_same = bool(digests) and digests <= set(saved.study.data)
    # A file of code lists can be part of several data sets, and then has the latest one's day.
    day = min((days[digest] for digest in digests & days.keys()), default=None) if is_same else None
    day = day or max(days.values(), default=None)
    if day is None or source.times is None:
        return is_same, [f"{_NOT_NEW}: the results flatter it."] * is_same
    if (source.times.iloc[rows] >= pd.Timestamp(day)).all():
        return False, []
    doubt = f"{_NOT_NEW}: the results flatter it." if is_same else _MAY_OVERLAP
    return is_same, [f"{doubt} For later decisions only, give --since {day}."]


def _characteristics(saved: SavedModel, scored: Scored, drift: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """The predictors, those that changed most first."""
    places = {name: place for place, name in enumerate(drift["column"])}
    schema = Schema(tuple(sorted(saved.model.schema_.columns, key=lambda column: places.get(column.name, 0))))
    return characteristics(
        scored.inputs.iloc[rows], schema, scored.populations.iloc[rows], scored.patients.to_numpy()[rows]
    )


def _recalibrate(
    saved: SavedModel, scored: Scored, outcomes: pd.DataFrame, rows: np.ndarray, patients: np.ndarray
) -> RecalibrationFit:
    populations = pd.Categorical(scored.populations.iloc[rows], saved.model.populations_)
    binary = [name in saved.binary for name in outcomes]
    fit = fit_lines(outcomes.iloc[rows], scored.estimates.iloc[rows], binary, populations, patients[rows], _SEED)
    if not fit.recalibration.covariance.any():
        raise InputError(
            f"Too little data to recalibrate: an outcome needs {EVENTS_NEEDED[0]} patients with the event and as many "
            "without. Add patients, or validate without recalibrating."
        )
    return fit


def _describe_gain(evaluation: Evaluation, fit: RecalibrationFit) -> str:
    """Only of the outcomes that were refitted, whose counts are not small."""
    refitted = fit.cross_fitted.columns[fit.recalibration.covariance.any(axis=(0, 2, 3))]
    table = evaluation.differences
    table = table[table["outcome"].isin(refitted) & (table["population"] == OVERALL)]
    verdicts = {"rival": "better", "model": "worse", "neither": "not clearly different"}
    lines = [
        f"{row.outcome}: {verdicts[row.better]} ({METRIC_NAMES[row.metric]} changes by {-row.estimate:+.2g})."
        for row in table[table["metric"].isin(["log_loss", "rmse"])].itertuples()
    ]
    return "\n".join(["Recalibrated against frozen, on patients whom each line was not fitted to:", *lines])


def _new_version(saved: SavedModel, scored: Scored, fit: RecalibrationFit, rows: np.ndarray) -> HIFM:
    """Drift is measured from these patients from now on. The ranges stay those that the coefficients were fitted on."""
    model, inputs = saved.model.recalibrated(fit.recalibration), scored.inputs.iloc[rows]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # scoring has reported each treatment
        estimates = without_intervals(model.predict_risk(inputs), model)
    baseline = summarise_baseline(inputs, estimates, model.schema_, scored.patients.to_numpy()[rows])
    for name, stored in (saved.study.baseline or {"columns": {}})["columns"].items():
        baseline["columns"][name]["range"] = stored.get("range")
    digests = scored.source.described.files.values()
    model.study_ |= {
        "baseline": baseline,
        "data": [*saved.study.data, *digests],
        "unseen_from": model.study_.get("unseen_from", {}) | first_unseen(digests, scored.source.times, rows),
        "parents": [*saved.study.parents, fingerprint(saved.path)],
    }
    return model


def _describe(saved: SavedModel, files: dict[str, str], recalibrated: bool) -> dict[str, str]:
    parents = saved.study.parents
    described = {
        "Model": f"{saved.path.name}, version {len(parents) + 1}",
        "Model SHA-256": fingerprint(saved.path),
        "Its parent's SHA-256": parents[-1] if parents else None,
        **{f"SHA-256 of {name}": digest for name, digest in files.items()},
        "Target population": saved.study.target,
        RECALIBRATED: f"each patient is judged by lines fitted without them, in {N_FOLDS} folds" * recalibrated,
    }
    return {name: value for name, value in described.items() if value} | versions()
