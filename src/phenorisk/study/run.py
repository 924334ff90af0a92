"""Run a study: check, fit on the training patients, compare on the held-out ones, and write the results."""

import hashlib
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from phenorisk.errors import InputWarning
from phenorisk.evaluation import Evaluation, evaluate, rival_predictions
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.numerics.runtime import Runtime
from phenorisk.report import ReportContent, write_report
from phenorisk.report.privacy import publish
from phenorisk.report.wording import METRIC_NAMES, headline, number
from phenorisk.study.check import Cohort, build_cohort, describe_leaks
from phenorisk.study.outputs import REPORT, make_folder, replacing_results
from phenorisk.study.study_file import Study, read_study

Progress = Callable[[str, int, int], None]
"""Called with the stage, and the steps done and in all."""

MODEL = "model.phenorisk"
CHECKPOINT = ".checkpoint"
_LAST_STAGE = "Evaluating and reporting"


@dataclass(frozen=True)
class StudyResult:
    """`summary` hides small counts, as the report does. `evaluation` does not: it is not for sharing."""

    model: HIFM
    evaluation: Evaluation
    summary: str
    warnings: list[str]


def run_study(
    study: str | os.PathLike[str], output: str | os.PathLike[str], *, progress: Progress | None = None
) -> StudyResult:
    """Write report.html, metrics.json, model.phenorisk and tables/*.csv in the folder `output`."""
    path, directory = Path(study), Path(output)
    settings = read_study(path)
    findings, cohort = build_cohort(settings, path)
    findings.raise_errors()
    assert cohort is not None
    make_folder(directory)
    described = _describe(settings, findings.source)

    # The rivals go first: a finished fit deletes its checkpoint, so little should remain to be killed after it.
    rivals = _predict_with_rivals(settings, cohort, progress)
    runtime = Runtime(checkpoint=directory / CHECKPOINT, progress=progress)
    model, predictions = _fit_and_predict(settings, cohort, runtime)
    runtime.report(_LAST_STAGE, 1, 3)
    evaluation = evaluate(
        cohort.outcomes.iloc[cohort.test],
        {"HIFM": predictions, **rivals},
        populations=cohort.populations.iloc[cohort.test],
        patients=cohort.patients[cohort.test],
        seed=settings.seed,
    )
    runtime.report(_LAST_STAGE, 2, 3)
    notes = list(dict.fromkeys([*findings.warnings, *model.notes_]))
    content = ReportContent(
        title=settings.title,
        cohort=_count_cohort(settings, cohort),
        evaluation=evaluation,
        coefficients=model.coefficients(),
        loadings=model.loadings(),
        factors=model.factors(),
        diagnostics=model.diagnostics(),
        verdict=model.verdict_,
        notes=notes,
        leaks=cohort.leaks,
        settings=described,
    )
    with replacing_results(directory, inputs=[path, findings.source]) as staging:
        model.save(staging / MODEL)
        write_report(staging, content)
    runtime.report(_LAST_STAGE, 3, 3)
    summary = f"{_summarise(content)}\n\nReport: {directory / REPORT}\nModel:  {directory / MODEL}"
    return StudyResult(model, evaluation, summary, notes + describe_leaks(cohort.leaks))


def _summarise(content: ReportContent) -> str:
    """The report's headline and main figures, from the same published tables."""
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
    return "\n\n".join([content.title, table, f"{headline(published, models)}\n{content.verdict}"])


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
    model.study_ = {"id": study.data.id, "target": study.populations.target}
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
    with source.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    chosen = study.model.chosen()
    described = {
        "Data": source.name,
        "Data SHA-256": digest,
        "Patients": "one row each" if study.data.id is None else f"named by {study.data.id}",
        "Target population": study.populations.target,
        "Population column": study.populations.column,
        "Kept from the model, to audit": ", ".join(study.audit.groups),
        "Share of patients held out": f"{study.split.test_share:g}",
        "Seed": str(study.seed),
        "HIFM settings": ", ".join(f"{name} = {value}" for name, value in chosen.items()) or "defaults",
        "phenorisk": version("phenorisk"),
    }
    return {name: value for name, value in described.items() if value}
