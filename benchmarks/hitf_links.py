"""How well each method links drugs to diagnoses: python -m benchmarks.hitf_links"""

import warnings

import numpy as np
import pandas as pd

from benchmarks.common import show
from benchmarks.hitf_cp import cp_links
from benchmarks.hitf_tasks import TASKS, average_precisions, candidates_from, share_right
from benchmarks.hitf_ward_labels import DEVELOPMENT
from phenorisk import HITF, InputWarning

RANK = 50


def main():
    warnings.simplefilter("ignore", InputWarning)
    precisions, shares = {}, {}
    for name, build in TASKS.items():
        task = build()
        model = HITF(random_state=0).fit(task.views)
        published = HITF(n_components=RANK, scale="tied", min_patients=1, random_state=0).fit(task.views)
        everything = {"index": task.diagnoses.columns, "columns": task.drugs.columns, "fill_value": 0}
        tables = {
            method: model.correspondence(method=method).reindex(**everything) for method in ("adjusted", "correlation")
        }
        tables |= {method: published.correspondence(method=method) for method in ("posterior", "paper")}
        cp = cp_links(task.diagnoses.to_numpy(), task.drugs.to_numpy(), RANK)
        tables["cp"] = pd.DataFrame(cp, task.diagnoses.columns, task.drugs.columns)
        scores = pd.DataFrame({method: average_precisions(table, task.relevant) for method, table in tables.items()})
        for label, part in {
            name: scores,
            **({"eicu, unseen": scores.drop(DEVELOPMENT)} if name == "eicu" else {}),
        }.items():
            error = (part["adjusted"] - part["correlation"]).sem()
            precisions[label] = {**part.mean(), "s.e. of adjusted - correlation": error, "diagnoses": len(part)}
        if task.events is not None:
            shares[name] = {method: share_right(task, candidates_from(task, table)) for method, table in tables.items()}
            found = model.attribute(task.views)
            likeliest = found.drop_duplicates(["patient", "target"])
            shares[name] |= {"attribute": share_right(task, found), "its mean probability": _claimed(task, likeliest)}
        print(f"{name}: {task.diagnoses.shape} and {task.drugs.shape}, rank chosen {model.n_components_}", flush=True)
    show("Mean average precision", pd.DataFrame(precisions))
    show("Share of events given their true diagnosis", pd.DataFrame(shares))


def _claimed(task, likeliest):
    return np.mean(task.events.merge(likeliest.rename(columns={"target": "drug"}))["probability"])


if __name__ == "__main__":
    main()
