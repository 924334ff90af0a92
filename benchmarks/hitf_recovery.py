"""Planted phenotypes at the paper's size, on fresh seeds: python -m benchmarks.hitf_recovery"""

import warnings

import pandas as pd

from benchmarks.common import show
from benchmarks.hitf_tasks import n_found
from phenorisk import HITF, InputWarning
from phenorisk.simulate import simulate_phenotypes


def main():
    warnings.simplefilter("ignore", InputWarning)
    rows = {}
    for seed in range(100, 108):
        lists = simulate_phenotypes(seed=seed)
        models = (HITF(n_components=rank, min_patients=1, random_state=seed) for rank in (50, None))
        given, chosen = (model.fit(lists.matrices()) for model in models)
        rows[seed] = {
            "found at rank 50": n_found(lists, given),
            "rank chosen": chosen.n_components_,
            "found at that rank": n_found(lists, chosen),
        }
    show("Of 50 phenotypes in 7,652 patients, 184 diagnoses and 128 drugs", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
