"""Run a study: check, fit on the training patients, compare on the held-out ones, and write the results."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import InputWarning
from phenorisk.evaluation import Evaluation, evaluate, rival_predictions
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.numerics.runtime import Runtime
from phenorisk.report import ReportContent, write_report
from phenorisk.report.privacy import publish
from phenorisk.report.wording import METRIC_NAMES, headline, number
from phenorisk.study.analysis import fingerprint
from phenorisk.study.check import Cohort, describe_leaks
from phenorisk.study.outputs import REPORT, make_folder, replacing_results
from phenorisk.study.plan import plan_study
from phenorisk.study.study_file import Study, read_study

Progress = Callable[[str, int, int], None]
"""Called with the stage, and the steps done and in all."""

MODEL = "model.phenorisk"
CHECKPOINT = ".checkpoint"
_LAST_STAGE = "Evaluating and reporting"


@dataclass(frozen=True)
class StudyResult:
    """`summary` hides small counts, as the report does. `evaluation` does not: it is not for sharing.

    A study with no outcome has no `model` and no `evaluation`. `sections` has each optional section's fitted model.
    """

    model: HIFM | None
    evaluation: Evaluation | None
    summary: str
    warnings: list[str]
    sections: dict[str, Any]


def run_study(
    study: str | os.PathLike[str], output: str | os.PathLike[str], *, progress: Progress | None = None
) -> StudyResult:
    """Write report.html, metrics.json, the models and tables/*.csv in the folder `output`."""
    path, directory = Path(study), Path(output)
    settings = read_study(path)
    findings, cohort, plans = plan_study(settings, path)
    findings.raise_errors()
    make_folder(directory)
    described = _describe(settings, findings.source) if cohort else {"Seed": str(settings.seed)}

    # The risk model goes last: a finished fit deletes its checkpoint, so little should remain to be killed after it.
    analyses = [plan(Runtime(progress=progress)) for plan in plans]
    runtime = Runtime(checkpoint=directory / CHECKPOINT, progress=progress)
    model, content = _study_risk(settings, cohort, runtime) if cohort else (None, ReportContent(settings.title))
    runtime.report(_LAST_STAGE, 2, 3)
    for analysis in analyses:
        described |= analysis.settings
    content = replace(
        content,
        notes=list(dict.fromkeys([*findings.warnings, *content.notes])),
        settings=described | {"phenorisk": version("phenorisk")},
        sections=[analysis.section for analysis in analyses],
    )
    sections = {analysis.section.name: analysis.model for analysis in analyses}
    models = ({MODEL: model} if model else {}) | {f"{name}.phenorisk": fitted for name, fitted in sections.items()}
    with replacing_results(directory, inputs=[path, findings.source, *findings.inputs]) as staging:
        for name, fitted in models.items():
            fitted.save(staging / name)
        write_report(staging, content)
    runtime.report(_LAST_STAGE, 3, 3)
    files = "\n".join([f"Report: {directory / REPORT}", *(f"Model:  {directory / name}" for name in models)])
    summary = "\n\n".join([content.title, *_summarise(content), *(part.headline for part in content.sections), files])
    return StudyResult(model, content.evaluation, summary, content.notes + describe_leaks(content.leaks), sections)


def _study_risk(study: Study, cohort: Cohort, runtime: Runtime) -> tuple[HIFM, ReportContent]:
    rivals = _predict_with_rivals(study, cohort, runtime.progress)
    model, predictions = _fit_and_predict(study, cohort, runtime)
    runtime.report(_LAST_STAGE, 1, 3)
    evaluation = evaluate(
        cohort.outcomes.iloc[cohort.test],
        {"HIFM": predictions, **rivals},
        populations=cohort.populations.iloc[cohort.test],
        patients=cohort.patients[cohort.test],
        seed=study.seed,
    )
    return model, ReportContent(
        title=study.title,
        cohort=_count_cohort(study, cohort),
        evaluation=evaluation,
        coefficients=model.coefficients(),
        loadings=model.loadings(),
        factors=model.factors(),
        diagnostics=model.diagnostics(),
        verdict=model.verdict_,
        notes=list(model.notes_),
        leaks=cohort.leaks,
    )


def _summarise(content: ReportContent) -> list[str]:
    """The report's headline and main figures, from the same published tables."""
    if content.evaluation is None:
        return []
    published, models = publish(content.cohort, content.evaluation), content.evaluation.models
    main = published.metrics[published.metrics["metric"].isin(["auroc", "r2"])]
    rows = [
        (
            outcome,
            population,
            METRIC_NAMES[metric],
            *(r.status or number(r.estimate, metric) for r in part.itertuples()),
        )
        for (outcome, population, metric), part in main.groupby(["outcome", "population", "metric"], sort=False)
    ]
    table = pd.DataFrame(rows, columns=["Outcome", "Population", "Metric", *models]).to_string(index=False)
    return [table, f"{headline(published, models)}\n{content.verdict}"]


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
        runtime.report(_LAST_STAGE, 0, 3)
        scores = model.predict_risk(inputs.iloc[cohort.test])
    model.study_ = {"id": study.table.id, "target": study.populations.target}
    estimates = [f"{'risk' if kind == 'binary' else 'mean'}_{name}" for name, kind in study.outcomes.items()]
    return model, scores[estimates].set_axis(list(study.outcomes), axis="columns")


def _predict_with_rivals(study: Study, cohort: Cohort, progress: Progress | None) -> dict[str, pd.DataFrame]:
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
        progress=progress,
    )
    index, columns = cohort.outcomes.index[cohort.test], cohort.outcomes.columns
    return {name: pd.DataFrame(values, index, columns) for name, values in predictions.items()}


def _count_cohort(study: Study, cohort: Cohort) -> pd.DataFrame:
    records = []
    for split, rows in (("train", cohort.train), ("test", cohort.test)):
        for population in sorted(set(cohort.populations)):
            outcomes = cohort.outcomes.iloc[rows][cohort.populations.iloc[rows] == population]
            for name, kind in study.outcomes.items():
                events = outcomes[name].sum() if kind == "binary" else np.nan
                records.append((split, population, name, outcomes[name].count(), events))
    return pd.DataFrame(records, columns=["split", "population", "outcome", "rows", "events"])


def _describe(study: Study, source: Path) -> dict[str, str]:
    """What a reader needs to repeat the study. The data's folder stays out, as the report will travel."""
    chosen = study.model.chosen()
    described = {
        "Data": source.name,
        "Data SHA-256": fingerprint(source),
        "Patients": "one row each" if study.table.id is None else f"named by {study.table.id}",
        "Target population": study.populations.target,
        "Population column": study.populations.column,
        "Kept from the model, to audit": ", ".join(study.audit.groups),
        "Share of patients held out": f"{study.split.test_share:g}",
        "Seed": str(study.seed),
        "HIFM settings": ", ".join(f"{name} = {value}" for name, value in chosen.items()) or "defaults",
    }
    return {name: value for name, value in described.items() if value}
