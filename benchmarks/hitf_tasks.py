"""The data sets on which links are scored, and the scores. Real data is found through PHENORISK_DATA."""

import os
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.hitf_ward_labels import EXPECTED
from phenorisk.models.hitf.fitting import match_scores
from phenorisk.simulate import simulate_phenotypes, simulate_prescribing

COMMON = 20


class Task(NamedTuple):
    """`relevant` marks each scored diagnosis's drugs. `events` has the true patient, diagnosis and drug, if known."""

    diagnoses: pd.DataFrame
    drugs: pd.DataFrame
    relevant: pd.DataFrame
    events: pd.DataFrame | None = None

    @property
    def views(self):
        return {"diagnoses": self.diagnoses, "medications": self.drugs}


def data(*parts):
    return Path(os.environ["PHENORISK_DATA"], *parts)


def common_items(diagnoses, drugs, least=COMMON):
    """Wide frames of the common items, for the patients who have both, from two (patient, item) tables."""
    wide = [table.groupby(list(table)).size().unstack(fill_value=0) for table in (diagnoses, drugs)]
    wide = [table.loc[:, (table > 0).sum() >= least] for table in wide]
    both = wide[0].index[wide[0].any(axis=1)].intersection(wide[1].index[wide[1].any(axis=1)])
    return wide[0].loc[both].clip(upper=1), wide[1].loc[both]


def _with_truth(diagnoses, drugs, events):
    """A drug is relevant if it has 5% of a diagnosis's true events, or the most. Diagnoses need 20 events."""
    true = events.groupby(["diagnosis", "drug"]).size().unstack(fill_value=0)
    true = true.reindex(index=diagnoses.columns, columns=drugs.columns, fill_value=0)
    true = true[true.sum(axis=1) >= COMMON]
    relevant = true.ge(np.minimum(0.05 * true.sum(axis=1), true.max(axis=1)), axis=0)
    known = events.patient.isin(drugs.index) & events.drug.isin(drugs.columns)
    return Task(diagnoses, drugs, relevant, events[known & events.diagnosis.isin(diagnoses.columns)])


def simulated(lists):
    events = lists.events.query("diagnosis >= 0 and drug >= 0")
    named = events.assign(diagnosis="dx_" + events.diagnosis.astype(str), drug="rx_" + events.drug.astype(str))
    return _with_truth(*lists.frames().values(), named)


def planted():
    return simulated(simulate_phenotypes())


def prescribing():
    return simulated(simulate_prescribing())


def nhanes():
    """The diagnoses are all the reasons that a person gave for their drugs; the truth is each drug's first reason."""
    taken = duckdb.read_parquet(str(data("tasks", "prescriptions.parquet"))).df()
    reasons = taken.melt("patient", ["reason", "reason_2", "reason_3"]).dropna()
    wide = common_items(reasons[["patient", "value"]], taken[["patient", "drug"]])
    return _with_truth(*wide, taken.rename(columns={"reason": "diagnosis"}))


def synthea():
    names = {"PATIENT": "patient", "CODE": "drug", "REASONCODE": "diagnosis"}
    conditions = pd.read_csv(data("synthea", "conditions.csv"), dtype=str)
    taken = pd.read_csv(data("synthea", "medications.csv"), dtype=str).rename(columns=names)
    return _with_truth(*common_items(conditions[["PATIENT", "CODE"]], taken[["patient", "drug"]], 10), taken)


def eicu_lists(minutes=np.inf):
    """(stay, three-character ICD-9 code) and (stay, first word of the drug), up to `minutes` after admission."""
    diagnoses = pd.read_csv(data("eicu_demo", "diagnosis.csv.gz"), dtype={"icd9code": str})
    orders = pd.read_csv(data("eicu_demo", "medication.csv.gz"), low_memory=False)
    names = orders.drugname.str.lower()
    names = names.fillna(orders.drughiclseqno.map(names.groupby(orders.drughiclseqno).agg(lambda s: s.mode().min())))
    orders["item"] = names.str.replace(r"^.*: ", "", regex=True).str.extract(r"([a-z]{4,})")[0]
    diagnoses["item"] = diagnoses.icd9code.str[:3]
    early = diagnoses[diagnoses.diagnosisoffset <= minutes], orders[orders.drugorderoffset <= minutes]
    return [table[["patientunitstayid", "item"]].dropna() for table in early]


def eicu():
    diagnoses, drugs = common_items(*eicu_lists())
    relevant = {code: drugs.columns.isin(names.split()) for code, names in EXPECTED.items() if code in diagnoses}
    return Task(diagnoses, drugs, pd.DataFrame(relevant, drugs.columns).T)


TASKS = {task.__name__: task for task in (planted, prescribing, nhanes, synthea, eicu)}


def average_precisions(table, relevant):
    scores = {code: average_precision_score(row, table.loc[code, row.index]) for code, row in relevant.iterrows()}
    return pd.Series(scores)


def share_right(task, candidates):
    """The share of true events whose diagnosis is the likeliest in a table like `attribute`'s. Ties share credit."""
    keys, candidates = ["patient", "drug"], candidates.rename(columns={"source": "diagnosis", "target": "drug"})
    top = candidates[candidates.probability == candidates.groupby(keys).probability.transform("max")]
    top = top.assign(credit=1 / top.groupby(keys).probability.transform("size"))
    return task.events.merge(top, on=[*keys, "diagnosis"], how="left").credit.fillna(0).mean()


def candidates_from(task, table):
    """Each of a patient's drugs with each of their diagnoses, weighted by a table of links."""
    own = [
        frame.rename_axis(index="patient", columns=name).stack().loc[lambda count: count > 0].index.to_frame(False)
        for name, frame in (("diagnosis", task.diagnoses), ("drug", task.drugs))
    ]
    pairs = own[0].merge(own[1])
    cells = table.index.get_indexer(pairs.diagnosis), table.columns.get_indexer(pairs.drug)
    return pairs.assign(probability=table.to_numpy()[cells])


def n_found(lists, model):
    """How many planted phenotypes have a fitted one of their own, with a product of cosines over 0.9."""
    fitted, split = np.vstack([model.weights(view) for view in model.kinds_]), lists.shape[1]
    return int((match_scores(lists.profiles, fitted, (slice(split), slice(split, None))) > 0.9).sum())
