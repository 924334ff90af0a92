"""Run a study: check, fit on the training patients, compare on the held-out ones, and write the results."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from phenorisk.errors import InputError, InputWarning
from phenorisk.evaluation import Evaluation, ReferralComparison
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.numerics.runtime import Runtime
from phenorisk.report import ReportContent, write_report
from phenorisk.storage import attach, read_model
from phenorisk.study.check import describe_leaks
from phenorisk.study.content import describe, risk_content, versions
from phenorisk.study.outputs import REPORT, make_folder, replacing_results
from phenorisk.study.plan import plan_study
from phenorisk.study.risk import LAST_STAGE, study_risk
from phenorisk.study.study_file import read_study

Progress = Callable[[str, int, int], None]
"""Called with the stage, and the steps done and in all."""

MODEL = "model.phenorisk"
CHECKPOINT = ".checkpoint"


@dataclass(frozen=True)
class StudyResult:
    """`summary` hides small counts, as the report does. `evaluation` and `referral` do not: do not share them.

    A study with no outcome has no `model` and no `evaluation`. `sections` has each optional section's fitted model.
    """

    model: HIFM | None
    evaluation: Evaluation | None
    referral: ReferralComparison | None
    summary: str
    warnings: list[str]
    sections: dict[str, Any]


def run_study(
    study: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    runtime: Runtime | None = None,
    progress: Progress | None = None,
) -> StudyResult:
    """Write report.html, metrics.json, the models and tables/*.csv in the folder `output`.

    Every fit gets `runtime`, with `progress` if that is given. The run chooses the checkpoint.
    """
    path, directory = Path(study), Path(output)
    settings, runtime = read_study(path), runtime or Runtime()
    if runtime.device == "cuda" and all(
        part.inference != "gibbs" for part in (settings.model, settings.factors) if part
    ):
        raise InputError(f'Only a sampler uses a GPU, and {path} has none. Use the CPU, or set inference = "gibbs".')
    findings, cohort, plans = plan_study(settings, path)
    findings.raise_errors()
    make_folder(directory)
    described = describe(settings, path, cohort)

    # The risk model goes last: a finished fit deletes its checkpoint, so little should remain to be killed after it.
    runtime = replace(runtime, checkpoint=None, progress=progress or runtime.progress)
    analyses = [plan(runtime) for plan in plans]
    risk = study_risk(settings, cohort, replace(runtime, checkpoint=directory / CHECKPOINT)) if cohort else None
    model = risk.model if risk else None
    content = risk_content(cohort, risk) if cohort and risk else ReportContent(settings.title)
    runtime.report(LAST_STAGE, 2, 3)
    for analysis in analyses:
        described |= analysis.settings
    content = replace(
        content,
        notes=list(dict.fromkeys([*findings.warnings, *content.notes])),
        settings=described | versions(),
        simulated=settings.simulated,
        sections=[analysis.section for analysis in analyses],
    )
    sections = {analysis.section.name: analysis.model for analysis in analyses}
    models = ({MODEL: model} if model else {}) | {f"{name}.phenorisk": fitted for name, fitted in sections.items()}
    with replacing_results(directory, inputs=[path, findings.source, *findings.inputs]) as staging:
        with warnings.catch_warnings(record=True, action="always", category=InputWarning) as unsaved:
            for name, fitted in models.items():
                fitted.save(staging / name)
        notes = [str(warning.message) for warning in unsaved or () if warning.category is InputWarning]
        content = replace(content, notes=content.notes + notes)
        if model and "phenotypes" in sections:
            attach(staging / MODEL, {"phenotypes": read_model(staging / "phenotypes.phenorisk")})
        paragraphs = write_report(staging, content)
    runtime.report(LAST_STAGE, 3, 3)
    files = "\n".join([f"Report: {directory / REPORT}", *(f"Model:  {directory / name}" for name in models)])
    summary = "\n\n".join([*paragraphs, files])
    return StudyResult(
        model, content.evaluation, content.referral, summary, content.notes + describe_leaks(content.leaks), sections
    )
