"""Score new patients with a saved model: each row's risks, or a ranked list for a clinic."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from phenorisk.errors import InputError, InputWarning, count_rows, some_names
from phenorisk.evaluation.drift import describe_drift
from phenorisk.evaluation.ranking import describe_priority, priority
from phenorisk.models.hitf.estimator import HITF
from phenorisk.models.loading import from_stored
from phenorisk.models.settings import require_whole
from phenorisk.numerics.runtime import Runtime
from phenorisk.report import write_csv
from phenorisk.study import scoring_words as words
from phenorisk.study.evaluation_settings import EVERYONE, Referral
from phenorisk.study.outputs import refuse_overwriting
from phenorisk.study.phenotype_settings import LongTable
from phenorisk.study.phenotypes import read_list
from phenorisk.study.populations import parse_target
from phenorisk.study.scoring_list import ALREADY, DEAD, OUTSIDE, TIED_IN, rank_rows
from phenorisk.study.scoring_model import SavedModel
from phenorisk.study.scoring_rows import Scored, require_times, score_rows
from phenorisk.tables.findings import Findings

_NOT_CSV = {".gz", ".json", ".parquet", ".phenorisk", ".toml", ".tsv", ".xls", ".xlsx", ".zip"}
_N_REASONS = 4
_DIGITS = 6
_MOST_DRIFTED = 10

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Scores:
    """`table` holds patients' data. `drift` compares the rows with those the model knows, and `summary` is in words."""

    table: pd.DataFrame
    drift: pd.DataFrame
    summary: str
    warnings: list[str]


def score_table(
    model: File,
    data: File,
    output: File | None = None,
    *,
    capacity: int | None = None,
    weekly: bool = False,
    since: date | None = None,
    until: date | None = None,
    codes: Mapping[str, File] | None = None,
    runtime: Runtime | None = None,
) -> Scores:
    """Score a table, or an extract's folder. `output` gets the result as a CSV file that only its owner can read.

    Without `capacity`: the id (or `row`, counted from 1), then each outcome's risk and interval, in the data's order.
    With it: a ranked list that refers at most that many patients in all, or in each week if `weekly`. `since` and
    `until` keep the rows of those days. `codes` names the lists that a flat study's phenotypes are read from.
    """
    _check_request([model, data, *(codes or {}).values()], output, capacity, weekly or bool(codes))
    saved = SavedModel.read(model)
    findings, scored = score_rows(saved, Path(data), (since, until), runtime)
    if output is not None:
        refuse_overwriting(Path(output), findings.inputs)
    flow = scored.source.flow
    findings.warnings += [
        f"Not scored, by the criterion {criterion!r}: {count_rows(int(lost))}."
        for criterion, lost in zip(flow["criterion"], -flow["decisions"].diff(), strict=True)
        if lost > 0
    ]
    settings = saved.study.referral or Referral()
    already = _already_referred(settings, scored, findings if capacity else Findings(findings.source))
    lines: list[str] = []
    if capacity is None:
        keys = [scored.source.keys] if scored.source.marks is not None else []
        table = pd.concat([scored.ids, scored.risks, *keys], axis="columns").reset_index(drop=True)
    else:
        ranked, lines = _rank(saved, scored, settings, already, capacity, weekly, findings)
        remarks = _remarks(saved, scored, settings, codes or {}, runtime, findings)
        table = pd.concat([ranked, remarks.loc[ranked.index]], axis="columns").reset_index(drop=True)

    drift = scored.drift(saved, ~already)  # the training rows had no one already referred either
    findings.warnings += drift_warnings(drift, saved)
    if saved.study.simulated:
        findings.warnings.append("The model was fitted on simulated patients. It must not guide anyone's care.")
    if output is not None:
        write_csv(table, output, private=True)
    lines.append(f"Rows scored: {len(table):,}." + (f" Wrote {output}." if output else ""))
    return Scores(table, drift, "\n".join(lines), findings.warnings)


def drift_warnings(drift: pd.DataFrame, saved: SavedModel) -> list[str]:
    if not (lines := describe_drift(drift)):
        return []
    others = drift["column"][_MOST_DRIFTED : len(lines)].tolist()
    basis = "data that the model was recalibrated on" if saved.study.parents else "training data"
    return [
        f"These patients have drifted from the {basis}, so their risks may be wrong. Check the units and codes of: "
        + "; ".join(lines[:_MOST_DRIFTED])
        + (f"; also {some_names(others)}." if others else ".")
    ]


def _check_request(inputs: list[File], output: File | None, capacity: int | None, needs_capacity: bool) -> None:
    if capacity is not None:
        require_whole("capacity", capacity, 1, 10**9)
    elif needs_capacity:
        raise InputError("weekly and codes concern the ranked list. Give a capacity too.")
    if output is not None:
        refuse_overwriting(Path(output), map(Path, inputs))
        if Path(output).suffix.lower() in _NOT_CSV:
            raise InputError(f"Scores are written as CSV, so {output} would be misnamed. End the name with .csv.")


def _already_referred(settings: Referral, scored: Scored, findings: Findings) -> np.ndarray:
    """Next week's table may lack the columns that say so. That can waste a slot, but denies no one theirs."""
    table, problems = scored.source.table, Findings(findings.source)
    if settings.already_referred is not None:
        with problems.collecting():
            if condition := parse_target(settings.already_referred, table, (), problems):
                return condition.evaluate(table).fillna(False).to_numpy(bool)
        findings.warnings.append(
            f"No one counts as already referred, as {settings.already_referred!r} cannot be told. {problems.errors[0]}"
        )
    return np.zeros(len(table), bool)


def _rank(
    saved: SavedModel,
    scored: Scored,
    settings: Referral,
    already: np.ndarray,
    capacity: int,
    weekly: bool,
    findings: Findings,
) -> tuple[pd.DataFrame, list[str]]:
    """The list's columns up to the risks, in its order and under the rows' labels, and what it did in words."""
    times, index = scored.source.times, scored.ids.index
    # Rounded, so that patients who are alike tie, whatever the last bits of their risks.
    priorities = priority(scored.estimates[saved.binary], settings.combine).round(_DIGITS)
    week = pd.Series(0, index)
    if weekly:
        week = require_times(scored.source, saved, findings, "A weekly capacity").dt.to_period("W").dt.start_time
    elif times is not None and times.max() - times.min() > pd.Timedelta(days=7):
        findings.warnings.append(
            f"The rows run from {times.min():%Y-%m-%d} to {times.max():%Y-%m-%d}, and all compete for the same slots. "
            "Give --since to leave out past decisions, or --weekly for that many slots in each week."
        )
    outside = (scored.populations != settings.among).to_numpy() & (settings.among != EVERYONE)
    dead = False if scored.source.marks is None else scored.source.marks["dead"].to_numpy()
    barred = np.select([dead, already, outside], [DEAD, ALREADY, OUTSIDE], "")
    ranks = rank_rows(priorities, scored.patients, pd.factorize(week, sort=True)[0], barred, capacity)
    parts = [scored.ids, scored.source.keys, *([week.rename("week")] if weekly else [])]
    parts += [scored.populations.rename("population")] if len(saved.model.populations_) > 1 else []
    parts += [pd.Series(priorities, index, name="priority"), scored.risks.round(_DIGITS)]
    ranks.index = index[ranks.index]

    n_referred, counts = (ranks["refer"] == "yes").sum(), ranks.loc[ranks["refer"] == "no", "status"].value_counts()
    lines = [
        f"Referred: {n_referred:,}, at a capacity of {capacity:,}{' a week' if weekly else ''}.",
        f"Patients are ranked by {describe_priority(saved.binary, settings.combine)}.",
        *(f"Not referred ({status}): {count:,}." for status, count in counts.items()),
    ]
    if (ranks["status"] == TIED_IN).any():
        findings.warnings.append("Patients with equal priority tied for the last slots. The status column marks them.")
    return pd.concat([ranks, pd.concat(parts, axis="columns").loc[ranks.index]], axis="columns"), lines


def _remarks(
    saved: SavedModel,
    scored: Scored,
    settings: Referral,
    codes: Mapping[str, File],
    runtime: Runtime | None,
    findings: Findings,
) -> pd.DataFrame:
    model, study, marks, n_rows = saved.model, saved.study, scored.source.marks, len(scored.ids)
    reasons = ""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # scoring has reported each treatment
        if model.direct_effects:
            rank_by = partial(priority, combine=settings.combine)
            leading = model.leading_predictors(scored.inputs, rank_by, n_reasons=_N_REASONS, runtime=runtime)
            reasons = words.describe_reasons(leading, scored.inputs, model.schema_, study.labels)
        else:
            findings.warnings.append("The list has no reasons: only a model with direct_effects = true gives them.")
        phenotypes = _phenotypes(saved, scored, codes, runtime, findings)

    flags = {
        "No id": scored.patients.str.startswith(" ") & (study.id is not None),
        "This patient has other rows": scored.patients.duplicated(keep=False),
        "The decision's own code is new or rare": None if marks is None else marks["unseen"],
    }
    remarks = [
        *words.describe_values(scored.inputs, model.schema_, study.labels, study.baseline),
        *((np.flatnonzero(rows), text) for text, rows in flags.items() if rows is not None),
    ]
    columns = {"reasons": reasons} | ({} if phenotypes is None else {"phenotypes": phenotypes})
    columns["warnings"] = words.join_remarks(remarks, n_rows, gap=". ")
    if study.id is not None and marks is None:
        columns["row"] = scored.ids.index + 1
    return pd.DataFrame(columns, scored.ids.index)


def _phenotypes(
    saved: SavedModel, scored: Scored, codes: Mapping[str, File], runtime: Runtime | None, findings: Findings
) -> np.ndarray | None:
    """From an extract's own flags, or from a flat study's long tables. None if there are neither."""
    known = saved.study.lists if "phenotypes" in saved.attached else {}
    if unknown := [name for name in codes if name not in known]:
        raise InputError(f"The model has no list {unknown[0]!r}. Its lists are: {some_names([*known]) or 'none'}.")
    if "phenotypes" not in saved.attached:
        return None
    if not isinstance(hitf := from_stored(saved.attached["phenotypes"], saved.path), HITF):
        raise InputError(f"The model file {saved.path} is damaged at its phenotypes. Run the study again.")
    lists = {name: read_list(Path(file), LongTable(path=str(file), **known[name])) for name, file in codes.items()}
    for name, table in lists.items():
        if n_absent := int((~scored.patients.isin(table["patient"])).sum()):
            findings.warnings.append(f"{name}: no code is listed for the patients of {count_rows(n_absent)}.")
    lists |= {name: flags for name, flags in scored.source.lists.items() if name in hitf.kinds_}
    if not lists:
        needed = f"--codes NAME=FILE for any of {some_names([*known])}" if known else "the extract's folder"
        findings.warnings.append(f"For phenotypes, give {needed}.")
        return None
    scores = hitf.transform(lists, runtime=runtime)
    return words.describe_phenotypes(
        hitf, (scores.reindex(scored.patients, fill_value=0) if codes else scores).to_numpy()
    )
