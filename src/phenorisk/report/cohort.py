"""The report's part on who is in the study: the flow, the events and the characteristics."""

from typing import Any

from phenorisk.evaluation import OVERALL
from phenorisk.report.characteristics import MISSING, ROWS
from phenorisk.report.content import ReportContent, Section
from phenorisk.report.privacy import Published

_MOST_CHARACTERISTICS, _MOST_LEVELS = 10, 6


def cohort_section(content: ReportContent, published: Published) -> Section:
    cohort, table = published.cohort, content.characteristics
    events = [
        (outcome, population, {row.split: row for row in rows.itertuples()})
        for (outcome, population), rows in cohort.groupby(["outcome", "population"], sort=False)
    ]
    context = {
        "design": content.design_words,
        "dates": content.dates,
        "target": content.target,
        "flow": list(published.flow.itertuples()),
        "splits": [split for split in ("train", "test") if split in set(cohort["split"])],
        "overall": [row for row in events if row[1] == OVERALL],
        "by_population": [row for row in events if row[1] != OVERALL],
        "characteristics": _characteristics(content) if len(table) else None,
    }
    tables = {"flow": published.flow, "cohort": cohort, "characteristics": table}
    return Section("cohort", "Cohort", tables=tables, context=context)


def _characteristics(content: ReportContent) -> dict[str, Any]:
    """The first few characteristics, each with its commonest levels that have anything to show."""
    table = content.characteristics.assign(characteristic=content.readable(content.characteristics["characteristic"]))
    is_size, names = table["characteristic"] == ROWS, table["characteristic"].unique()[1:]
    shown = []
    for name in names[:_MOST_CHARACTERISTICS]:
        rows = table[table["characteristic"] == name]
        sizes = rows[rows["status"] == ""].groupby("level", sort=False)["rows"].sum()
        commonest = sizes.nlargest(_MOST_LEVELS).index
        levels = [
            (level, list(rows[rows["level"] == level].itertuples())) for level in sizes.index if level in commonest
        ]
        is_flag = set(rows["level"]) - {MISSING} == {"1"}
        shown += [(name, is_flag, levels)] if levels else []
    return {"sizes": list(table[is_size].itertuples()), "shown": shown, "n_all": len(names)}
