"""Check everything that a study asks for: its risk model, if it has outcomes, and each optional section."""

import os
from collections.abc import Callable
from pathlib import Path

from phenorisk.study.analysis import Plan
from phenorisk.study.check import Cohort, build_cohort, describe_eventless, describe_leaks
from phenorisk.study.factors import plan_factors
from phenorisk.study.phenotypes import plan_phenotypes
from phenorisk.study.study_file import Study, read_study
from phenorisk.study.subgroups import plan_subgroups
from phenorisk.tables.findings import Findings

_PLANNERS: dict[str, Callable[[Study, Path, Cohort | None, Findings], Plan | None]] = {
    "phenotypes": plan_phenotypes,
    "factors": plan_factors,
    "subgroups": plan_subgroups,
}
"""By the section's name. A planner gets the study, its path, the split cohort if there are outcomes, and `findings`
for its errors, warnings and input files. It fits on the cohort's training patients only."""


def check_study(study: str | os.PathLike[str]) -> Findings:
    """Every error and warning that a run would meet in the data. A study or table that cannot be read is raised."""
    settings = read_study(Path(study))
    findings, cohort, _ = plan_study(settings, Path(study))
    if cohort is not None:
        findings.warnings += describe_eventless(cohort) + describe_leaks(cohort.leaks)
    return findings


def plan_study(study: Study, path: Path) -> tuple[Findings, Cohort | None, list[Plan]]:
    planners = [planner for name, planner in _PLANNERS.items() if getattr(study, name) is not None]
    has_cohort = study.outcomes or study.extract or not planners
    findings, cohort = build_cohort(study, path) if has_cohort else (Findings(path), None)
    if cohort is None and study.extract is not None:
        return findings, None, []
    plans = []
    for planner in planners:
        with findings.collecting():
            if plan := planner(cohort.study if cohort else study, path, cohort, findings):
                plans.append(plan)
    return findings, cohort, plans
