"""An extract in Parquet to a cohort: `write_cohort` beside a pandas version that must give the same table.

    python -m benchmarks.cohort_speed [--events 50000000] [--no-pandas] [--text-ids]

There are 50 events for each patient. Both make the same checks (orphan ids, events after death) and the same columns:
Elixhauser groups and their count, 100 drugs and their count, 20 latest labs, a 30-day complication and 90-day death.
"""

import argparse
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from benchmarks.common import in_fresh_process, show
from phenorisk.cohort.code_maps import MILDER, _names, public_groups

STUDY = """
format_version = 1
[extract]
folder = "."
ends = 2030-01-01
patients = { file = "patients", patient = "patient", birth = "born", death = "died" }
decisions = { file = "surgeries", patient = "patient", time = "time" }
eligible = { Adults = "age >= 18" }
[extract.events]
diagnoses = { file = "diagnoses", patient = "patient", time = "time", code = "code", system = "icd10" }
drugs = { file = "drugs", patient = "patient", time = "time", code = "code" }
labs = { file = "labs", patient = "patient", time = "time", code = "code", value = "value" }
[extract.features]
comorbidities = { source = "diagnoses", groups = "elixhauser" }
n_comorbidities = { source = "diagnoses", groups = "elixhauser", take = "count" }
drugs = { source = "drugs" }
n_drugs = { source = "drugs", take = "count" }
labs = { source = "labs", take = "latest" }
[extract.outcomes]
cardiac = { source = "diagnoses", codes = ["I21", "I46", "I50"], days = 30, if_dead = "no event" }
death = { death = true, days = 90 }
"""


def simulate(folder, n_events, text_ids):
    """Events come in no order, over the four years round each patient's operation. Common codes are very common."""
    n_patients, random = n_events // 50, np.random.default_rng(0)
    connection = duckdb.connect(config={"memory_limit": "1GB"})
    connection.execute("SET enable_progress_bar = false")

    def uniform(salt, of="i"):
        return f"(hash({of}, {salt}) % 1000003 / 1000003)"

    def write(name, n_rows, patient, columns):
        label = "'P' || (7 * p)" if text_ids else "7 * p"
        rows = f"SELECT i, p, TIMESTAMP '2016-01-01 00:00:30' + to_minutes((1e6 * {uniform(1, 'p')})::INT) AS operated"
        rows += f" FROM (SELECT i, {patient}::BIGINT AS p FROM range({n_rows}) t(i))"
        connection.sql(f"SELECT {label} AS patient, {columns} FROM ({rows})").to_parquet(f"{folder}/{name}.parquet")

    died = f"CASE WHEN {uniform(3)} < 0.05 THEN operated + to_days((1 + 900 * {uniform(4)})::INT) END AS died"
    write("patients", n_patients, "i", f"DATE '1925-01-01' + (28000 * {uniform(2)})::INT AS born, {died}")
    write("surgeries", n_patients, "i", "operated AS time")
    patient = f"floor({n_patients} * {uniform(5)})"
    when = f"operated + to_minutes((1440 * (1460 * {uniform(6)} - 1095))::INT) AS time"
    icd = random.permutation(sorted(code for code in _names("icd10", False) if code[0] in "CDEFGIJKN"))[:8000].tolist()
    write("diagnoses", n_events * 3 // 10, patient, f"{when}, {icd}[1 + floor(8000 * {uniform(7)} ^ 3)::INT] AS code")
    write("drugs", n_events * 3 // 10, patient, f"{when}, 'drug' || floor(2000 * {uniform(8)} ^ 4)::INT AS code")
    value = f"round(100 * {uniform(10)}, 1) AS value"
    write("labs", n_events * 4 // 10, patient, f"{when}, 'lab' || floor(20 * {uniform(9)} ^ 2)::INT AS code, {value}")
    Path(folder, "study.toml").write_text(STUDY)


def with_phenorisk(folder):
    from phenorisk.study import write_cohort

    return write_cohort(Path(folder, "study.toml")).table


def with_pandas(folder):
    """Codes are categories, groups are worked out once for each code, and each table is freed after its use."""
    people = pd.read_parquet(f"{folder}/surgeries.parquet").merge(pd.read_parquet(f"{folder}/patients.parquet"))
    born, now = pd.to_datetime(people["born"]).dt, people["time"].dt
    people["age"] = now.year - born.year - (now.month * 100 + now.day < born.month * 100 + born.day)
    people = people.rename(columns={"time": "decided"}).assign(row=np.arange(len(people)), day=now.normalize())
    columns = {"patient_id": people["patient"], "age": people["age"]}

    def read(name):
        events = pd.read_parquet(f"{folder}/{name}.parquet", read_dictionary=["code"])
        events = events.merge(people[["patient", "row", "decided", "day", "died"]], on="patient", how="left")
        checks = events["row"].isna().sum(), (events["time"] > events["died"] + pd.Timedelta(days=1)).sum()
        assert checks[0] == 0
        past = (events["time"] < events["decided"]) & (events["time"] >= events["day"] - pd.Timedelta(days=365))
        return events, past

    def spread(rows, slots, names, values=1):
        block = (
            np.zeros((len(names), len(people)), np.int8)
            if np.isscalar(values)
            else np.full((len(names), len(people)), np.nan)
        )
        block[slots, rows] = values
        return dict(zip(names, block, strict=True))

    events, past = read("diagnoses")
    codes, groups = events["code"].cat.categories, public_groups("elixhauser")
    prefixes = [tuple(entry[6:] for entry in entries if entry.startswith("icd10")) for entries in groups.values()]
    links = [(code, slot) for slot, starts in enumerate(prefixes) for code in codes[codes.str.startswith(starts)]]
    links = pd.DataFrame(links, columns=["code", "slot"]).astype({"code": events["code"].dtype})
    pairs = events.loc[past, ["row", "code"]].merge(links)
    flags = spread(pairs["row"], pairs["slot"], list(groups))
    columns |= flags | {"n_comorbidities": sum(flags.values()) - sum(flags[a] & flags[b] for a, b in MILDER.items())}
    events = events[events["code"].isin(codes[codes.str.startswith(("I21", "I46", "I50"))])]
    after = (events["time"] > events["decided"]) & (events["time"] < events["day"] + pd.Timedelta(days=31))
    columns["cardiac"] = people["row"].isin(events.loc[after, "row"])
    columns["death"] = people["died"] < people["day"] + pd.Timedelta(days=91)

    events, past = read("drugs")
    pairs, adult = events.loc[past, ["row", "code"]].drop_duplicates(), (people["age"] >= 18).to_numpy()
    counts = pairs.loc[adult[pairs["row"]], "code"].value_counts()
    common = (
        counts.set_axis(counts.index.astype(str)).sort_index().sort_values(ascending=False, kind="stable").index[:100]
    )
    slots = common.get_indexer(pairs["code"].cat.categories)[pairs["code"].cat.codes]
    columns |= spread(pairs["row"], slots, [f"drugs: {code}" for code in (*common, "other")])
    columns["n_drugs"] = np.bincount(pairs["row"], minlength=len(people))

    events, past = read("labs")
    latest = events.loc[past, ["row", "code", "time", "value"]].sort_values(["time", "value"])
    latest = latest.drop_duplicates(["row", "code"], keep="last")
    names = [f"labs: {code}" for code in latest["code"].cat.categories]
    columns |= spread(latest["row"], latest["code"].cat.codes, names, latest["value"].to_numpy())
    return pd.DataFrame(columns, copy=False)[adult]


def measure(method, folder):
    """The times, and for each column a sum that depends on which patient has which value."""
    wall, processor = time.perf_counter(), time.process_time()
    table = method(folder)
    times = {"seconds": time.perf_counter() - wall, "CPU seconds": time.process_time() - processor}
    weights = table["patient_id"].astype(str).str.removeprefix("P").astype(int).to_numpy() % 1009
    numbers = (name for name in table if name not in ("patient_id", "decision_time"))
    return times, {name: float(np.nansum(table[name].to_numpy(float) * weights)) for name in numbers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000_000)
    parser.add_argument("--no-pandas", action="store_true", help="where it would not fit in memory")
    parser.add_argument("--text-ids", action="store_true")
    arguments = parser.parse_args()
    rows, sums = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(simulate, folder, arguments.events, arguments.text_ids)
        for name, method in list({"phenorisk": with_phenorisk, "pandas": with_pandas}.items())[
            : 2 - arguments.no_pandas
        ]:
            (times, sums[name]), peak = in_fresh_process(measure, method, folder)
            rows[name] = times | {"peak MB": peak}
    for name, total in sums.get("pandas", {}).items():
        np.testing.assert_allclose(sums["phenorisk"][name], total, rtol=1e-9, err_msg=name)
    show(f"{arguments.events:,} events", pd.DataFrame(rows).T, 1)


if __name__ == "__main__":
    main()
