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
    """Markers by the share of drug-response variance that goes with them, and the factor that carries most of it.

    The share is the mean squared correlation with the drugs, on the marker's latent scale. No rotation changes it.
    """
    loadings = model.loadings().pivot(index=["view", "column"], columns="factor", values="estimate")
    drugs, genetics = loadings.loc["drugs"], loadings.loc["genetics"]
    genetics = genetics.div((1 + (genetics**2).sum(axis=1)) ** 0.5, axis="index")
    correlations = genetics @ drugs.T
    table = pd.DataFrame({"share": (correlations**2).mean(axis=1), "closest drug": correlations.abs().idxmax(axis=1)})
    table["factor"] = (genetics**2 * model.variance_explained_.loc["drugs"]).idxmax(axis=1)
    return table.sort_values("share", ascending=False).rename_axis("marker")


if __name__ == "__main__":
    if "PHENORISK_DATA" not in os.environ or len(sys.argv) != 2:
        sys.exit(__doc__)
    views, output = read(Path(os.environ["PHENORISK_DATA"], "cll")), Path(sys.argv[1])
    model = GFA(n_restarts=5, random_state=0).fit(views)
    found = markers(model).head(6)
    found["recurrence"] = found["factor"].map(model.recurrence_)
    print(model.summary(), "", "Markers most associated with drug response:", found.round(3).to_string(), sep="\n")

    output.mkdir(parents=True, exist_ok=True)
    model.plot_variance_explained().savefig(output / "variance_explained.png")
    model.plot_loadings().savefig(output / "loadings.png")
    first, second = (model.factor_names_.get_loc(name) + 1 for name in markers(model)["factor"].unique()[:2])
    for name in found.index[:2]:
        # Scores from the drugs alone, so that the colours are not part of what is drawn.
        figure = model.plot_scores({"drugs": views["drugs"]}, factors=(first, second), colour=views["genetics"][name])
        figure.savefig(output / f"{name}.png")
