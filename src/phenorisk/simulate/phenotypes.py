"""Lists of diagnoses and drugs whose hidden links are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass(frozen=True)
class Lists:
    """`events` has a row for each hidden event: patient, diagnosis and drug, as positions. -1 is none.

    `profiles` holds any planted phenotypes as (diagnoses then drugs, phenotype).
    """

    events: pd.DataFrame
    shape: tuple[int, int, int]
    profiles: np.ndarray | None = None

    def matrices(self) -> dict[str, sparse.csr_array]:
        """What a hospital would have: who has each diagnosis, and how often each drug was given."""
        diagnoses, drugs = self._tally("patient", "diagnosis"), self._tally("patient", "drug")
        return {"diagnoses": diagnoses.sign(), "medications": drugs}

    def frames(self) -> dict[str, pd.DataFrame]:
        """The same as wide frames, with the columns dx_0... and rx_0..."""
        pairs = zip(self.matrices().items(), ("dx_", "rx_"), strict=True)
        return {name: pd.DataFrame(matrix.toarray()).add_prefix(prefix) for (name, matrix), prefix in pairs}

    def links(self) -> pd.DataFrame:
        """The true number of events for each diagnosis and drug, labelled as in `frames`."""
        return pd.DataFrame(self._tally("diagnosis", "drug").toarray()).add_prefix("dx_", axis=0).add_prefix("rx_")

    def _tally(self, row: str, column: str) -> sparse.csr_array:
        sizes = dict(zip(("patient", "diagnosis", "drug"), self.shape, strict=True))
        known = self.events[(self.events[row] >= 0) & (self.events[column] >= 0)]
        return sparse.csr_array(
            (np.ones(len(known), np.int32), (known[row], known[column])), (sizes[row], sizes[column])
        )


def simulate_phenotypes(
    n_patients: int = 7652, n_diagnoses: int = 184, n_drugs: int = 128, n_phenotypes: int = 50, *, seed: int = 0
) -> Lists:
    """Events from HITF's own model. The defaults are the paper's size.

    The items are dealt evenly among the phenotypes, and each gets one more diagnosis and five more drugs, common ones
    by preference. A patient has 1 + Poisson(2.5) phenotypes, with 16 events from each on average.
    """
    rng = np.random.default_rng(seed)
    profiles = [_dealt(n_items, n_phenotypes, extra, rng) for n_items, extra in ((n_diagnoses, 1), (n_drugs, 5))]
    # The order of exponential clocks is a weighted draw without replacement.
    clocks = rng.exponential(size=(n_patients, n_phenotypes)) / _popularity(n_phenotypes, 10)
    has = clocks.argsort(axis=1).argsort(axis=1) <= rng.poisson(2.5, (n_patients, 1))
    parts = []
    for phenotype in range(n_phenotypes):
        patients = np.flatnonzero(has[:, phenotype])
        patients = patients.repeat(rng.poisson(rng.gamma(2, 8, len(patients))))
        diagnoses, drugs = (rng.choice(len(side), len(patients), p=side[:, phenotype]) for side in profiles)
        parts.append(pd.DataFrame({"patient": patients, "diagnosis": diagnoses, "drug": drugs}))
    return Lists(pd.concat(parts, ignore_index=True), (n_patients, n_diagnoses, n_drugs), np.vstack(profiles))


def simulate_prescribing(n_patients: int = 7652, n_diagnoses: int = 184, n_drugs: int = 128, *, seed: int = 0) -> Lists:
    """Diagnoses that come in clusters, each with its own drugs, and routine drugs that belong to no diagnosis.

    A quarter of the diagnoses are untreated. The others have one to five drugs, each given to 25-90% of patients.
    """
    rng = np.random.default_rng(seed)
    clusters = np.array([rng.permutation(n_diagnoses) < 10 for _ in range(25)]) / 10
    rates = 0.6 * rng.dirichlet(np.full(25, 0.1), n_patients) @ clusters + 0.4 * _popularity(n_diagnoses, 6)
    has = rng.poisson(rates * 13.5 * n_diagnoses / 184) > 0
    patients, diagnoses = np.nonzero(has)
    parts = [pd.DataFrame({"patient": patients, "diagnosis": diagnoses, "drug": -1})]

    def prescribe(patients: np.ndarray, diagnosis: int, drug: int, chance: float) -> None:
        treated = patients[rng.random(len(patients)) < chance]
        doses = treated.repeat(1 + rng.negative_binomial(1, 0.4, len(treated)))
        parts.append(pd.DataFrame({"patient": doses, "diagnosis": diagnosis, "drug": drug}))

    for diagnosis in np.flatnonzero(rng.random(n_diagnoses) > 0.25):
        for drug in rng.choice(n_drugs, rng.integers(1, 6), replace=False, p=_popularity(n_drugs, 10)):
            prescribe(np.flatnonzero(has[:, diagnosis]), int(diagnosis), drug, rng.uniform(0.25, 0.9))
    for drug in rng.choice(n_drugs, n_drugs * 15 // 128, replace=False):
        prescribe(np.arange(n_patients), -1, drug, rng.uniform(0.1, 0.6))
    return Lists(pd.concat(parts, ignore_index=True), (n_patients, n_diagnoses, n_drugs))


def _popularity(n_items: int, offset: int) -> np.ndarray:
    weights = 1 / (np.arange(n_items) + offset)
    return weights / weights.sum()


def _dealt(n_items: int, n_phenotypes: int, n_extra: int, rng: np.random.Generator) -> np.ndarray:
    member = (rng.permutation(n_items) % n_phenotypes)[:, None] == np.arange(n_phenotypes)
    for column in member.T:
        column[rng.choice(n_items, n_extra, replace=False, p=_popularity(n_items, 10))] = True
    weights = member * rng.exponential(size=member.shape)
    return weights / weights.sum(axis=0)
