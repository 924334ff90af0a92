"""A simulated surgical hospital's raw tables, with the truth behind them.

Five hidden phenotypes give rise to each patient's conditions, laboratory values, operations and outcomes, and each
condition has its drug. In older patients frailty counts for more. The tables hold what makes real ones hard:
two ICD versions, records made after the decision that give the outcome away, a clinic that lowers its patients'
risks, and follow-up that the end of the extract cuts short.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from phenorisk.errors import InputError
from phenorisk.simulate import extract_truth as planted

FIRST_SURGERY, ICD10_FROM, LAST_DAY = (np.datetime64(day) for day in ("2014-01-01", "2015-10-01", "2016-12-31"))
_DAYS = int((LAST_DAY - FIRST_SURGERY).astype(int))
_SHORTEST_GAP = 130  # so that no operation falls in another's outcome window
_PHENOTYPE, _ICD9, _ICD10, _DRUG = (np.array(part) for part in zip(*planted.CONDITIONS.values(), strict=True))


@dataclass(frozen=True)
class SurgicalExtract:
    """`tables` is what the hospital would export. The rest is the truth, by surgery's encounter_id or by patient_id.

    `true_risks` are those without the clinic's care. `outcomes` includes what happens after the extract ends.
    """

    tables: dict[str, pd.DataFrame]
    true_risks: pd.DataFrame
    outcomes: pd.DataFrame
    phenotypes: pd.DataFrame


def simulate_extract(n_patients: int = 10_000, *, seed: int = 0) -> SurgicalExtract:
    """Simulate three years of planned operations, and the year of visits before each. Some patients come back."""
    if n_patients < 1:
        raise InputError(f"n_patients must be at least 1, not {n_patients}.")
    rng = np.random.default_rng(seed)
    age = 12 + 86 * rng.beta(3.6, 2.8, n_patients)
    at_60, per_decade = np.array(list(planted.PHENOTYPES.values())).T
    phenotypes = _toss(expit(at_60 + np.outer((age - 60) / 10, per_decade)), rng)
    conditions = _toss(np.where(phenotypes[:, pd.Index(planted.PHENOTYPES).get_indexer(_PHENOTYPE)], 0.5, 0.01), rng)
    born = -(age * 365.25).astype(int)

    surgeries, risks, events = _draw_surgeries(born, phenotypes, rng)
    visits = _draw_visits(surgeries, rng)
    coded = _toss(0.7 * conditions[visits["patient"]], rng)
    patients = pd.DataFrame(
        {
            "patient": np.arange(n_patients),
            "birth_date": born,
            "sex": rng.choice(["female", "male"], n_patients, p=[0.54, 0.46]),
            "ethnicity": rng.choice(["White", "Black", "Hispanic", "Asian"], n_patients, p=[0.6, 0.22, 0.11, 0.07]),
        }
    )
    stays = surgeries.drop(columns="death_date").assign(type="surgery")
    tables = {
        "patients": patients,
        "encounters": pd.concat([visits.assign(type="outpatient", discharged=visits["admitted"]), stays]),
        "diagnoses": _draw_diagnoses(visits, coded, surgeries, conditions, events, rng),
        "procedures": _records(surgeries, "admitted", procedure=surgeries["planned_procedure"]),
        "drugs": _draw_drugs(visits, coded, surgeries, phenotypes, events, rng),
        "labs": _draw_labs(visits, surgeries, phenotypes, events, rng),
        "deaths": surgeries[["patient", "death_date"]].dropna(),
    }
    index = pd.Index(_ids("E", surgeries["encounter"]), name="encounter_id")
    return SurgicalExtract(
        {name: _as_exported(table) for name, table in tables.items()},
        pd.DataFrame(risks, index, list(planted.RISKS)),
        pd.DataFrame(events, index, list(planted.RISKS)),
        pd.DataFrame(phenotypes, pd.Index(_ids("P", patients["patient"]), name="patient_id"), list(planted.PHENOTYPES)),
    )


def _toss(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.random(chances.shape) < chances


def _draw_surgeries(
    born: np.ndarray, phenotypes: np.ndarray, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The operations, with days counted from FIRST_SURGERY, and their risks and events (operations, outcomes)."""
    who = np.repeat(np.arange(len(born)), rng.geometric(0.72, len(born)))
    is_first = np.diff(who, prepend=-1) > 0
    gaps = np.where(is_first, rng.integers(_DAYS, size=len(who)), _SHORTEST_GAP + rng.integers(300, size=len(who)))
    day, traits = pd.Series(gaps).groupby(who).cumsum().to_numpy(), phenotypes[who]
    clinic_day = day - rng.integers(7, 29, len(who))
    older = (clinic_day - born[who] >= planted.OLDER_FROM * 365.25)[:, None]

    severity, popularity, weights = (np.array(part) for part in zip(*planted.PROCEDURES.values(), strict=True))
    procedure = (popularity + traits @ weights.T + rng.gumbel(size=(len(who), len(severity)))).argmax(axis=1)
    intercept, below, above = (np.array(part) for part in zip(*planted.RISKS.values(), strict=True))
    risks = expit(intercept + severity[procedure, None] + np.where(older, traits @ above.T, traits @ below.T))
    referred = _toss(older[:, 0] * (0.01 + 0.1 * traits[:, list(planted.PHENOTYPES).index("frail")]), rng)
    events = _toss(risks * np.where(referred, planted.CLINIC_RISK_RATIO, 1)[:, None], rng)

    died = events[:, -1]
    death_day = np.where(died, day + rng.integers(2, 90, len(who)), np.nan)
    surgeries = pd.DataFrame(
        {
            "patient": who,
            "admitted": day,
            "discharged": np.fmin(day + rng.integers(1, 6, len(who)) + 5 * events[:, :-1].any(axis=1), death_day),
            "preop_visit": clinic_day,
            "planned_procedure": np.array(list(planted.PROCEDURES))[procedure],
            "referred": np.where(referred, "yes", "no"),
            "death_date": death_day,
        }
    )
    kept = (pd.Series(died).groupby(who).cumsum().to_numpy() == died) & (day <= _DAYS)
    return surgeries[kept].reset_index(drop=True).reset_index(names="encounter"), risks[kept], events[kept]


def _draw_visits(surgeries: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    before = surgeries.iloc[np.repeat(surgeries.index, 2 + rng.poisson(0.7, len(surgeries)))]
    return pd.DataFrame(
        {
            "encounter": len(surgeries) + np.arange(len(before)),
            "patient": before["patient"].to_numpy(),
            "admitted": before["preop_visit"].to_numpy() - rng.integers(1, 340, len(before)),
        }
    )


def _records(encounters: pd.DataFrame, day: str, **columns: object) -> pd.DataFrame:
    return encounters[["patient", "encounter", day]].rename(columns={day: "date"}).assign(**columns)


def _draw_diagnoses(
    visits: pd.DataFrame,
    coded: np.ndarray,
    surgeries: pd.DataFrame,
    conditions: np.ndarray,
    events: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A stay's conditions and complications are coded at its discharge."""
    chronic, acute = np.array([_ICD9, _ICD10]), np.array(list(planted.COMPLICATIONS.values())).T
    parts = []
    for encounters, present, (icd9, icd10) in [
        (visits.assign(discharged=visits["admitted"]), coded, chronic),
        (surgeries, _toss(0.9 * conditions[surgeries["patient"]], rng), chronic),
        (surgeries, events[:, :-1], acute),
    ]:
        rows, which = present.nonzero()
        part = _records(encounters.iloc[rows], "discharged")
        late = part["date"] >= (ICD10_FROM - FIRST_SURGERY).astype(int)
        parts.append(part.assign(code=np.where(late, icd10[which], icd9[which]), icd_version=np.where(late, 10, 9)))
    return pd.concat(parts)


def _draw_drugs(
    visits: pd.DataFrame,
    coded: np.ndarray,
    surgeries: pd.DataFrame,
    phenotypes: np.ndarray,
    events: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A condition's drug is not always given, and is sometimes given without it."""
    typical = np.repeat(phenotypes[visits["patient"]], len(planted.UNLINKED_DRUGS[0]), axis=1)
    rows, which = _toss(0.003 + np.hstack([0.35 * coded, 0.2 * typical]), rng).nonzero()
    names = np.append(_DRUG, planted.UNLINKED_DRUGS)
    pneumonia = surgeries[events[:, list(planted.RISKS).index("pulmonary")]]
    return pd.concat(
        [
            _records(visits.iloc[rows], "admitted", drug=names[which]),
            _records(pneumonia, "discharged", drug="piperacillin"),
        ]
    )


def _draw_labs(
    visits: pd.DataFrame, surgeries: pd.DataFrame, phenotypes: np.ndarray, events: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """After an operation, the values also show its complications."""
    median, spread, weights = (np.array(part) for part in zip(*planted.LABS.values(), strict=True))
    parts = []
    fall = 2 * events.max(axis=1, keepdims=True)
    for encounters, day, shift in [(visits, "admitted", 0), (surgeries, "discharged", -fall)]:
        levels = phenotypes[encounters["patient"]] @ weights.T + shift
        values = median * np.exp(spread * (levels + rng.standard_normal(levels.shape)))
        rows, which = _toss(np.full(values.shape, 0.5), rng).nonzero()
        tests = np.array(list(planted.LABS))[which]
        parts.append(_records(encounters.iloc[rows], day, test=tests, value=values[rows, which].round(2)))
    return pd.concat(parts)


def _as_exported(table: pd.DataFrame) -> pd.DataFrame:
    """With text ids and calendar dates, in date order, and nothing from after the extract's last day."""
    days = [name for name in table if name.endswith("date") or name in ("admitted", "discharged", "preop_visit")]
    table = table[table[days[0]] <= _DAYS].sort_values(days[0], kind="stable").reset_index(drop=True)
    for name in days:
        table[name] = FIRST_SURGERY + pd.to_timedelta(table[name].where(table[name] <= _DAYS), unit="D")
    for name in {"patient", "encounter"} & set(table):
        table[name] = _ids(name[0].upper(), table[name])
    return table.rename(columns={"patient": "patient_id", "encounter": "encounter_id"})


def _ids(letter: str, numbers: pd.Series) -> pd.Series:
    return letter + (numbers + 1).astype(str).str.zfill(7)
