"""Which genetic markers go with drug response in chronic lymphocytic leukaemia (CLL)?

    PHENORISK_DATA=/path/to/data python examples/cll.py OUTPUT_FOLDER

The data are from the Bioconductor package BloodCancerMultiOmics2017 (LGPL-3), saved under PHENORISK_DATA as
cll/drug_viability.csv, cll/genetics.csv, cll/patients.csv and cll/drugs.csv.
"""

import os
import sys
from pathlib import Path

import pandas as pd

from phenorisk import GFA


def read(folder: Path) -> dict[str, pd.DataFrame]:
    """The CLL samples' viability under each drug at five doses, and their genetics."""
    drugs, genetics, patients, names = (
        pd.read_csv(folder / f"{name}.csv", index_col=0) for name in ("drug_viability", "genetics", "patients", "drugs")
    )
    drugs = drugs.rename(columns=lambda code: f"{names.loc[code[:-2], 'name']}, dose {code[-1]}")
    # The methylation cluster nearly repeats IGHV status.
    genetics = genetics.drop(columns="Methylation_Cluster").rename(columns={"IGHV Uppsala U/M": "IGHV mutated"})
    cll = patients.index[patients["Diagnosis"] == "CLL"]
    return {"drugs": drugs.loc[cll], "genetics": genetics.loc[cll]}


def markers(model: GFA) -> pd.DataFrame:
    """Each marker's clear loadings, on factors that are on in the drugs, with the drug that loads most clearly."""
    top = model.top_features(3)
    drugs = top[top["view"] == "drugs"].drop_duplicates("factor")[["factor", "column", "estimate"]]
    table = top[top["view"] == "genetics"].merge(drugs, on="factor", suffixes=("", " of drug"))
    table["share of drug variance"] = table["factor"].map(model.variance_explained_.loc["drugs"])
    table["recurrence"] = table["factor"].map(model.recurrence_)
    table = table.sort_values("estimate", key=abs, ascending=False)
    return table.drop(columns="view").rename(columns={"column": "marker", "column of drug": "drug"})


if __name__ == "__main__":
    if "PHENORISK_DATA" not in os.environ or len(sys.argv) != 2:
        sys.exit(__doc__)
    views, output = read(Path(os.environ["PHENORISK_DATA"], "cll")), Path(sys.argv[1])
    model = GFA(n_restarts=5, random_state=0).fit(views)
    found = markers(model)
    print(*model.summary().splitlines()[:4], "", "Markers associated with drug response:", sep="\n")
    print(found.round(2).to_string(index=False))

    output.mkdir(parents=True, exist_ok=True)
    model.plot_variance_explained().savefig(output / "variance_explained.png")
    model.plot_loadings().savefig(output / "loadings.png")
    names = ["IGHV mutated", "trisomy12"]
    best = found.drop_duplicates("marker").set_index("marker")["factor"]
    factors = tuple(model.factor_names_.get_loc(best[name]) + 1 for name in names)
    for name in names:
        # Scores from the drugs alone, so that the colours are not part of what is drawn.
        figure = model.plot_scores({"drugs": views["drugs"]}, factors=factors, colour=views["genetics"][name])
        figure.savefig(output / f"{name}.png")
