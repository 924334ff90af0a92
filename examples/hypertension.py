"""In whom are age and body mass associated differently with hypertension?

    PHENORISK_DATA=/path/to/data python examples/hypertension.py OUTPUT_FOLDER

The data are the CDC's National Health and Nutrition Examination Survey (NHANES), 2013 to 2018: the files DEMO, BMX,
BPX, BPQ, DIQ and SMQ of the cycles H, I and J, saved under PHENORISK_DATA as nhanes/DEMO_H.xpt.gz and so on.
Reading them needs the `sas` extra. This is an illustration, not a finding.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score

from phenorisk import FusedLogistic
from phenorisk.study.subgroup_rivals import logistic_rivals
from phenorisk.tables import Schema, read_table

ETHNICITY = {1: "Hispanic", 2: "Hispanic", 3: "White", 4: "Black", 6: "Asian", 7: "Other"}
PREDICTORS = ["age", "bmi", "sex", "ethnicity", "diabetes", "smoked", "education"]


def read_cycle(folder: Path, cycle: str) -> pd.DataFrame:
    """Adults with a measured pressure. Hypertension is a mean of 140/90 or more, or medication for it."""
    demographics, *others = (
        read_table(folder / f"{name}_{cycle}.xpt.gz").set_index("SEQN")
        for name in ("DEMO", "BMX", "BPX", "BPQ", "DIQ", "SMQ")
    )
    raw = demographics.join(others).query("RIDAGEYR >= 20")
    systolic, diastolic = (
        raw.filter(regex=rf"^BPX{part}\d").where(lambda v: v > 1).mean(axis=1) for part in ("SY", "DI")
    )
    table = pd.DataFrame(
        {
            "age": raw["RIDAGEYR"],
            "bmi": raw["BMXBMI"],
            "sex": raw["RIAGENDR"].map({1: "male", 2: "female"}),
            "ethnicity": raw["RIDRETH3"].map(ETHNICITY),
            "diabetes": raw["DIQ010"].map({1: "yes", 2: "no", 3: "no"}),
            "smoked": raw["SMQ020"].map({1: "yes", 2: "no"}),
            "education": raw["DMDEDUC2"].where(raw["DMDEDUC2"] <= 5),
            "hypertension": ((systolic >= 140) | (diastolic >= 90) | (raw["BPQ050A"] == 1)).astype(int),
            "weight": raw["WTMEC2YR"],
            "cycle": cycle,
        }
    )
    return table[systolic.notna()]


def compare(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Held-out log loss and AUROC, unweighted. The last column is the standard error of the gap to plain logistic."""
    X, y, new, truth = train[PREDICTORS], train["hypertension"], test[PREDICTORS], test["hypertension"]
    schema = Schema.learn(X)
    encoded, encoded_new = schema.encode(X), schema.encode(new)
    risks = {}
    for exposure in ("age", "bmi"):
        plain, interactions = logistic_rivals(schema, encoded, y.to_numpy(), encoded_new, [exposure]).values()
        risks |= {"Logistic regression": plain, f"With {exposure} interactions": interactions}
    cells, new_cells = (
        np.c_[np.where(one.flags < 0, np.nan, one.flags), one.numbers] for one in (encoded, encoded_new)
    )
    booster = HistGradientBoostingClassifier(max_depth=3, max_iter=1000, early_stopping=True, random_state=0)
    risks["Gradient boosting"] = booster.fit(cells, y).predict_proba(new_cells)[:, 1]
    for exposure in ("age", "bmi"):
        model = FusedLogistic(exposure=exposure).fit(X, y)
        risks[f"FusedLogistic on {exposure} ({model.n_subgroups_} subgroups)"] = model.predict_proba(new)[:, 1]
    losses = pd.DataFrame({name: -np.log(np.where(truth, risk, 1 - risk)) for name, risk in risks.items()})
    scores = {name: (log_loss(truth, risk), roc_auc_score(truth, risk)) for name, risk in risks.items()}
    table = pd.DataFrame(scores, ["log loss", "AUROC"]).T
    return table.assign(error=losses.sub(losses["Logistic regression"], axis=0).sem())


def main(data: Path, folder: Path) -> None:
    people = pd.concat([read_cycle(data, cycle) for cycle in "HIJ"])
    X, y = people[PREDICTORS], people["hypertension"]
    print(f"{len(people):,} adults, {y.mean():.0%} with hypertension.")
    folder.mkdir(parents=True, exist_ok=True)
    survey = {"sample_weight": people["weight"]}  # the weights alone: intervals ignore the survey's strata and clusters
    for name, exposure, design in (("age", "age", {}), ("bmi", "bmi", {}), ("weighted", None, survey)):
        model = FusedLogistic(exposure=exposure).fit(X, y, **design)
        stability = model.stability(X, y, **design)
        print(f"\n{name}\n{model.summary()}")
        print(f"Confirmed in {stability.confirmed:.0%} of new splits, with agreement {stability.agreement:.2f}.")
        print("Their rules use:", ", ".join(f"{key} {share:.0%}" for key, share in stability.modifiers.items()))
        model.plot_effects().savefig(folder / f"{name}-effects.png", dpi=150)
        model.plot_path().savefig(folder / f"{name}-path.png", dpi=150)
    print("\nFitted to 2013-2016, and tested on 2017-2018")
    print(compare(people[people["cycle"] != "J"], people[people["cycle"] == "J"]).round(4).to_string())


if __name__ == "__main__":
    if "PHENORISK_DATA" not in os.environ or len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(os.environ["PHENORISK_DATA"], "nhanes"), Path(sys.argv[1]))
