"""The report's part on phenotypes and links, with small counts hidden."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from phenorisk.errors import SMALL_COUNT
from phenorisk.evaluation.resampling import ratio
from phenorisk.models.hitf.estimator import HITF
from phenorisk.numerics.counts import to_step
from phenorisk.plots.phenotypes import plot_links, plot_phenotypes
from phenorisk.report.content import Section
from phenorisk.report.rounding import HIDDEN, MOST_FEW, parts_to_step, rounded
from phenorisk.report.wording import counted

OUTCOME_COLUMNS = ["outcome", "binary", "phenotype", "n_with", "sum_with", "n_without", "sum_without"]

_STABLE = 0.9
_N_ITEMS, _N_DRAWN_ITEMS, _N_DRAWN, _N_LISTED_LINKS = 20, 4, 8, 10
_CELLS = ["both", "source_only", "target_only", "neither"]


def phenotype_section(model: HITF, pairs: Sequence[Sequence[str]], by_outcome: pd.DataFrame | None) -> Section:
    """`model` has no rare item. `by_outcome` has `OUTCOME_COLUMNS`, in raw counts of held-out patients."""
    phenotypes, items = model.phenotypes(), model.phenotype_items(_N_ITEMS)
    personal, items = phenotypes["phenotype"].isin(model.personal_), items[~items["phenotype"].isin(model.personal_)]
    phenotypes.loc[personal, ["name", "share_of_events"]] = HIDDEN, np.nan
    carriers = (phenotypes["prevalence"] * model.n_rows_).round()
    hidden = personal | _is_few(carriers) | _is_few(model.n_rows_ - carriers)
    phenotypes = phenotypes.assign(
        prevalence=(to_step(carriers) / to_step(model.n_rows_)).mask(hidden), status=np.where(hidden, HIDDEN, "")
    )
    links = {(source, target): _published_links(model.links(source, target)) for source, target in pairs}
    tables = {"phenotypes": phenotypes, "phenotype_items": items, "phenotype_ranks": model.rank_search_}
    if links:
        tables["links"] = pd.concat(links, names=["source_table", "target_table"]).droplevel(-1).reset_index()
    if by_outcome is not None:
        tables["phenotype_outcomes"] = _published_outcomes(by_outcome)
    tables = {name: rounded(table) for name, table in tables.items()}
    drawn = phenotypes[~personal].head(_N_DRAWN)
    leading = items[items["rank"] <= _N_DRAWN_ITEMS]
    figures = {name: partial(plot_phenotypes, row, leading) for name, row in drawn.groupby("phenotype", sort=False)}
    for number, table in enumerate(links.values()):
        figures[f"links-{number}"] = partial(plot_links, table, top=_N_DRAWN)
    context = {
        "phenotypes": list(phenotypes.itertuples()),
        "personal": bool(model.personal_),
        "drawn": list(drawn["phenotype"]),
        "chosen": len(model.rank_search_) > 0,
        "sparsity": model.sparsity_,
        "similarity": model.similarity_,
        "verdict": model.verdict_,
        "links": [(*pair, len(table), list(table.head(_N_LISTED_LINKS).itertuples())) for pair, table in links.items()],
        "outcomes": {} if by_outcome is None else _outcome_rows(tables["phenotype_outcomes"], phenotypes),
    }
    return Section("phenotypes", "Phenotypes", _headline(phenotypes, model), tables, figures, context)


def _headline(phenotypes: pd.DataFrame, model: HITF) -> str:
    # The exact total, beside the cohort's, would tell how few patients have no list.
    about = max(50, 50 * round(model.n_rows_ / 50))
    found = counted(len(phenotypes), "phenotype")
    text = f"The records of about {about:,} patients ({', '.join(model.kinds_)}) show {found}."
    if phenotypes["stability"].notna().all():
        text += f" Fits from other random starts find {(phenotypes['stability'] >= _STABLE).sum()} of them again."
    return text if model.converged_ else f"{text} {model.verdict_}"


def _is_few(counts: Any) -> np.ndarray:
    return np.asarray((counts > 0) & (counts <= MOST_FEW))


def _published_links(links: pd.DataFrame) -> pd.DataFrame:
    """Pairs that over 10 patients share. Counts are rounded, and rates go if they would give a small count away."""
    links = links[links["both"] > SMALL_COUNT].reset_index(drop=True)
    hidden = _is_few(links[_CELLS]).any(axis=1)
    margins = ("both", "both + source_only", "both + target_only", " + ".join(_CELLS))
    both, source, target, everyone = (to_step(links.eval(margin).astype(float)) for margin in margins)
    return links[["source", "target"]].assign(
        # A strength can depend on the four counts alone, so its later digits would tell which they are.
        strength=links["strength"].round(2),
        patients=both.mask(hidden).astype("Int64"),
        rate_with=(both / source).mask(hidden),
        rate_without=((target - both) / (everyone - source)).clip(upper=1).mask(hidden),
        status=np.where(hidden, HIDDEN, ""),
    )


def _published_outcomes(table: pd.DataFrame) -> pd.DataFrame:
    sizes, sums = (table[[f"{start}_with", f"{start}_without"]].to_numpy(float) for start in ("n", "sum"))
    binary = table[["binary"]].to_numpy(bool)
    hidden = _is_few(sizes).any(axis=1) | (_is_few(np.hstack([sums, sizes - sums])) & binary).any(axis=1)
    patients, events = (parts_to_step(counts, counts.cumsum(axis=1)) for counts in (sizes, sums))
    means = np.where(binary, ratio(events, patients), ratio(sums, sizes))
    means[hidden] = np.nan
    return table[["outcome", "binary", "phenotype"]].assign(
        patients=pd.Series(patients[:, 0], table.index).mask(hidden).astype("Int64"),
        mean_with=means[:, 0],
        mean_without=means[:, 1],
        status=np.where(hidden, HIDDEN, ""),
    )


def _outcome_rows(table: pd.DataFrame, phenotypes: pd.DataFrame) -> dict[str, list]:
    shown = table.merge(phenotypes[["phenotype", "name"]]).dropna(subset="mean_with")
    shown = shown.sort_values("mean_with", ascending=False, kind="stable")
    return {outcome: list(shown[shown["outcome"] == outcome].itertuples()) for outcome in table["outcome"].unique()}
