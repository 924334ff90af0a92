"""Which population each row belongs to, the same way when fitting and when scoring."""

from collections.abc import Collection, Iterable

import pandas as pd

from phenorisk.errors import InputError, count_rows
from phenorisk.study.columns import find_columns
from phenorisk.tables.cells import to_levels
from phenorisk.tables.expression import Condition
from phenorisk.tables.findings import Findings

TARGET, OTHER, ALL = "target", "other", "all"


def parse_target(
    text: str, table: pd.DataFrame, outcomes: Collection[str], findings: Findings, role: str = "target"
) -> Condition | None:
    """A condition on what is known at the decision, or None with the errors in `findings`."""
    with findings.collecting():
        target = Condition.parse(text)
        found = find_columns(table, target.columns, findings)
        if used := [name for name in found.values() if name in outcomes]:
            raise InputError(
                f"The {role} {text!r} uses the outcome {used[0]!r}, which is unknown when a patient is scored. "
                f"Define the {role} by what is known beforehand."
            )
        if len(found) == len(target.columns):
            return target
    return None


def populations_by_target(target: Condition, table: pd.DataFrame, findings: Findings) -> pd.Series:
    """A row is in the target only if it is known to meet the condition."""
    meets = target.evaluate(table)
    if n_unknown := int(meets.isna().sum()):
        findings.warnings.append(
            f"The target {target.text!r} is unknown in {count_rows(n_unknown)}, where a value is missing: "
            f"they are put in the population {OTHER!r}."
        )
    return meets.fillna(False).astype(bool).map({True: TARGET, False: OTHER})


def populations_by_column(cells: pd.Series) -> pd.Series:
    labels = to_levels(cells)
    if n_missing := int(labels.isna().sum()):
        raise InputError(
            f"The population column {cells.name!r} is missing in {count_rows(n_missing)}. Fill them in, "
            "with a label such as 'unknown' if need be."
        )
    return labels


def read_groups(names: Iterable[str], table: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    """Each row's level, as text, of each group to audit that the table has."""
    from phenorisk.evaluation.inputs import group_labels  # here, so that init loads neither scikit-learn nor Numba

    groups = pd.DataFrame(index=table.index)
    for name in filter(table.__contains__, names):
        with findings.collecting("Under [audit]: "):
            groups[name] = group_labels(to_levels(table[name]), name)
    return groups
