"""A fitted model as labelled tables."""

from typing import Literal, get_args

import numpy as np
import pandas as pd

from phenorisk.errors import InputError
from phenorisk.models.hitf import links
from phenorisk.models.hitf.fitted import Fitted
from phenorisk.models.hitf.fitting import ZERO_WEIGHT

Method = Literal["adjusted", "correlation", "paper", "posterior"]

NO_SOURCE = "(none)"
MAX_CELLS = 250_000_000
_NAMED_ITEMS, _NAMED_WEIGHT = 2, 0.1
_CHUNK_CELLS = 1 << 20


def weights(model: Fitted, view: int) -> pd.DataFrame:
    profiles = model.profiles[model.spans[view]].astype(np.float64)
    profiles[model.item_patients[model.spans[view]] == 0] = 0
    return pd.DataFrame(profiles / profiles.sum(axis=0), model.views[view].items, model.names)


def phenotype_items(model: Fitted, top: int | None) -> pd.DataFrame:
    parts = []
    for position, view in enumerate(model.views):
        table = weights(model, position).to_numpy()
        usual = table @ model.mean_scores / model.mean_scores.sum()
        order = np.argsort(-table, axis=0, kind="stable")[:top]
        ranks, phenotypes = np.nonzero(np.take_along_axis(table, order, axis=0) > ZERO_WEIGHT)
        items = order[ranks, phenotypes]
        columns = {
            "phenotype": phenotypes,
            "view": view.name,
            "rank": ranks + 1,
            "item": view.items[items].astype(object),
            "weight": table[items, phenotypes],
            "lift": table[items, phenotypes] / usual[items],
        }
        parts.append(pd.DataFrame(columns))
    ranked = pd.concat(parts).sort_values("phenotype", kind="stable", ignore_index=True)
    return ranked.assign(phenotype=model.names[ranked["phenotype"]])


def phenotypes(model: Fitted) -> pd.DataFrame:
    """A phenotype is named for the items that set it apart, since the heaviest are often those that everyone has."""
    items = phenotype_items(model, 20)
    items["telling"] = items["weight"] * np.log(items["lift"]) + 1e-6 * items["weight"]
    by_view = items.sort_values("telling", ascending=False, kind="stable").groupby(["phenotype", "view"])
    leading = by_view.head(_NAMED_ITEMS).assign(best=by_view["telling"].transform("max"))
    leading = leading[(leading["telling"] >= _NAMED_WEIGHT * leading["best"]) | (leading["telling"] == leading["best"])]
    names = leading["item"].astype(str).groupby([leading["phenotype"], leading["view"]]).agg(", ".join).unstack()
    names = names.reindex(index=model.names, columns=[view.name for view in model.views])
    columns = {
        "phenotype": model.names,
        "name": [" | ".join(row.dropna()) for _, row in names.iterrows()],
        "prevalence": model.n_carriers / model.n_rows,
        "share_of_events": model.mean_scores / model.mean_scores.sum(),
        "stability": model.stability,
    }
    return pd.DataFrame(columns)


def correspondence(model: Fitted, source: int, target: int, method: Method) -> pd.DataFrame:
    link, left, right = model.links[source, target], model.views[source], model.views[target]
    if len(left.items) * len(right.items) > MAX_CELLS:
        raise InputError(f"The table would have over {MAX_CELLS:,} cells. Call links() for a list, or group the codes.")
    match method:
        case "adjusted":
            table = link.strength.toarray().astype(np.float64)
        case "posterior":
            table = links.row_shares(link.posterior.toarray())
        case "paper":
            table = links.paper_scores(link, *(weights(model, view).to_numpy() for view in (source, target)))
        case "correlation":
            table = np.empty(link.strength.shape)
            for first in range(0, table.size, _CHUNK_CELLS):
                cells = np.arange(first, min(first + _CHUNK_CELLS, table.size))
                table.flat[cells] = link.overlap.correlation(*np.divmod(cells, table.shape[1]))
        case _:
            raise InputError(f"method must be one of {', '.join(map(repr, get_args(Method)))}, not {method!r}.")
    return pd.DataFrame(table, left.items.rename(left.name), right.items.rename(right.name))


def ranked_links(model: Fitted, source: int, target: int) -> pd.DataFrame:
    link = model.links[source, target]
    cells = link.strength.tocoo()
    counts = link.overlap.two_by_two(cells.row, cells.col)
    columns = {
        "source": model.views[source].items[cells.row],
        "target": model.views[target].items[cells.col],
        "strength": cells.data.astype(np.float64),
        **dict(zip(("both", "source_only", "target_only", "neither"), counts, strict=True)),
    }
    return pd.DataFrame(columns).sort_values("strength", ascending=False, kind="stable", ignore_index=True)


def attribution(model: Fitted, source: int, target: int, found: links.Attribution, patients: pd.Index) -> pd.DataFrame:
    sources = pd.Series([*model.views[source].items, NO_SOURCE]).array
    columns = {
        "patient": patients.to_flat_index()[found.patients],
        "target": model.views[target].items[found.targets],
        "source": sources[found.sources],
        "probability": found.probabilities,
    }
    return pd.DataFrame(columns)


def rank_search(model: Fitted) -> pd.DataFrame:
    _, *columns = model.search or (0, [], [], [])
    return pd.DataFrame(dict(zip(("n_components", "loss", "standard_error"), columns, strict=True)))
