"""The report's first screen and main figures, as paragraphs of plain text."""

import pandas as pd

from phenorisk.report.content import ReportContent
from phenorisk.report.opening import Opening
from phenorisk.report.privacy import Published
from phenorisk.report.wording import METRIC_NAMES, number


def summarise(content: ReportContent, published: Published | None, opening: Opening) -> list[str]:
    title = content.title + " (simulated data)" * content.simulated
    if published is None:
        return [title, *opening.answer]
    main = published.metrics[published.metrics["metric"].isin(["auroc", "r2"])]
    rows = [
        (
            outcome,
            population,
            METRIC_NAMES[metric],
            *(row.status or number(row.estimate, metric) for row in part.itertuples()),
        )
        for (outcome, population, metric), part in main.groupby(["outcome", "population", "metric"], sort=False)
    ]
    table = pd.DataFrame(rows, columns=["Outcome", "Population", "Metric", *content.models]).to_string(index=False)
    lines = dict.fromkeys(filter(None, [*opening.answer, *opening.findings, *opening.cautions, content.verdict]))
    return [title, table, "\n".join(lines), *(section.headline for section in content.sections)]
