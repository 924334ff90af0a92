"""Gather what a study's report shows."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from phenorisk.report import ReportContent
from phenorisk.report.privacy import publish
from phenorisk.report.wording import METRIC_NAMES, headline, number
from phenorisk.study.analysis import fingerprint
from phenorisk.study.check import Cohort
from phenorisk.study.risk import RiskResult
from phenorisk.study.study_file import Study


def risk_content(study: Study, cohort: Cohort, risk: RiskResult) -> ReportContent:
    model, splits = risk.model, {"train": cohort.train, "test": cohort.test}
    return ReportContent(
        title=study.title,
        cohort=count_cohort(cohort.outcomes, study.outcomes, cohort.populations, splits),
        evaluation=risk.evaluation,
        coefficients=model.coefficients(),
        loadings=model.loadings(),
        factors=model.factors(),
        diagnostics=model.diagnostics(),
        verdict=model.verdict_,
        notes=list(model.notes_),
        leaks=cohort.leaks,
    )


def summarise(content: ReportContent) -> list[str]:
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


def describe(study: Study, source: Path) -> dict[str, str]:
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
