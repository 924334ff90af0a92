"""Try to recover a small count from all of a report's tables at once, knowing everything but who had the event."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.report_speed import make_content, make_rows
from phenorisk.evaluation import compare_referral
from phenorisk.numerics.counts import with_counts_rounded
from phenorisk.report.characteristics import characteristics
from phenorisk.report.population_map import population_map
from phenorisk.report.privacy import _safe_flow, publish
from phenorisk.report.safe_referral import safe_referral
from phenorisk.tables import Schema

N_ROWS = 1000


def top(risk, count):
    return risk.rank(ascending=False).to_numpy() <= round(count)


def read_off(published, rows):
    """(rows, least events, most events) for each count that the tables state or imply, as docs/report.md defines it."""
    risk, everyone, facts = rows.predictions["HIFM"]["y"], np.ones(N_ROWS, dtype=bool), []
    members = {"overall": everyone} | {name: (rows.populations == name).to_numpy() for name in set(rows.populations)}
    for row in published.cohort.dropna(subset="events").itertuples():
        facts.append((members[row.population], row.events, row.events))
    for name, curve in published.curves.query("model == 'HIFM'").groupby("population"):
        for size, events in curve[["rows", "events"]].cumsum().to_numpy():
            facts.append((top(risk.where(members[name]), size), events, events))
    total = published.referral.totals["events"].iloc[0]
    for row in published.referral.metrics.query("metric == 'events'").itertuples():
        if row.strategy == "HIFM" and row.scenario != "rule":
            chosen = top(risk, row.capacity * N_ROWS)
        elif row.strategy == "Hand rule" and row.scenario == "rule":
            chosen = rows.rule
        else:
            continue
        ends = {"": (row.estimate - 2, row.estimate + 2), "a few": (0, 12), "all but a few": (total - 12, N_ROWS)}
        facts.append((chosen, *ends.get(row.status, (0, N_ROWS))))
    for name, levels in published.groups.dropna(subset="events").groupby("grouping"):
        for count, events in enumerate(levels["events"].cumsum(), 1):
            facts.append((rows.groups[name].isin(levels["population"].head(count)).to_numpy(), events - 2, events + 2))
    return facts


def pinned(facts, is_event):
    """The small counts, in any of these sets or between two of them, that only one value would fit."""
    sets = np.array([chosen for chosen, _, _ in facts])
    atoms, first, atom, sizes = np.unique(sets, axis=1, return_index=True, return_inverse=True, return_counts=True)
    truth = np.bincount(atom.ravel(), is_event, len(first))
    known = LinearConstraint(atoms.astype(float), *np.array([ends for _, *ends in facts], dtype=float).T)
    assert (known.residual(truth)[0] >= 0).all() and (known.residual(truth)[1] >= 0).all()
    nested = [(a, b) for pair in combinations(atoms, 2) for a, b in (pair, pair[::-1]) if (a >= b).all()]
    targets = [goal for goal in np.unique([*atoms, *(a & ~b for a, b in nested)], axis=0) if 1 <= goal @ truth <= 10]
    assert len(targets) >= 5

    def extreme(goal):
        return goal @ milp(goal, constraints=known, integrality=1, bounds=Bounds(0, sizes)).x.round()

    return [goal @ truth for goal in targets if extreme(goal * 1.0) == -extreme(goal * -1.0)]


@pytest.mark.parametrize(("rate", "seed"), [(0.03, 0), (0.08, 1), (0.12, 2)])
def test_no_small_count_follows_from_the_tables_together(rate, seed):
    rows = make_rows(N_ROWS, {"y": rate}, codes=["a"], seed=seed)
    age, is_event = rows.table["age"], rows.outcomes["y"].to_numpy()
    # Each differs from the target population, 75 and over, by a handful of patients.
    rows.groups["band"], rows.rule = np.where(age >= 74, "old", "young"), (age >= 77).to_numpy()
    rows.patients = np.arange(N_ROWS)
    facts = read_off(publish(make_content(rows, n_resamples=2)), rows)
    assert pinned(facts, is_event) == []
    assert pinned([(chosen, chosen @ is_event, chosen @ is_event) for chosen, _, _ in facts], is_event)


def test_lists_drawn_by_lot_do_not_give_back_the_counts_behind_them():
    """Within one rounding of the rule's events and of all events, no capacity tells one pair from another."""
    seen = set()
    for on_list, in_all in [(3, 198), (7, 202), (4, 201), (6, 199)]:
        outcome, rule = np.zeros(2000), np.arange(2000) < 130
        outcome[:on_list] = outcome[on_list - in_all :] = 1
        comparison = compare_referral(outcome, np.linspace(0, 1, 2000), share=0.1, rule=rule, n_resamples=2)
        by_lot = safe_referral(comparison).metrics.query("strategy in ['Hand rule', 'At random']")
        assert by_lot["estimate"].count() > 30
        seen.add(by_lot[["referred", "estimate", "status"]].to_csv())
    assert len(seen) == 1


def test_net_benefit_does_not_move_by_single_patients():
    rows = make_rows(N_ROWS, {"y": 0.1}, codes=["a"])
    published = publish(make_content(rows, n_resamples=2))
    table = published.net_benefit.query("population == 'overall' and model == 'HIFM'")
    risk, is_event = rows.predictions["HIFM"]["y"], rows.outcomes["y"] == 1
    for threshold, estimate in table[["threshold", "estimate"]].to_numpy():
        missed = (5 * round((risk[chosen] < threshold).sum() / 5) for chosen in (is_event, ~is_event))
        events, others = np.array([is_event.sum(), (~is_event).sum()]) - list(missed)
        assert estimate == pytest.approx((events - others * threshold / (1 - threshold)) / N_ROWS, rel=1e-3)
    assert len(table) > 10


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6), st.integers(1, 60))
def test_no_step_of_the_flow_is_small(removed, last):
    left = last + np.cumsum([0, *removed])[::-1]
    shown = _safe_flow(pd.DataFrame({"criterion": "", "decisions": left, "patients": left}))["decisions"]
    steps = -shown.diff().dropna()
    assert ((steps == 0) | (steps > 10)).all()
    assert (shown.dropna() > 10).all()
    assert ((shown - left).abs().dropna() <= 14).all()


@given(st.lists(st.integers(0, 14) | st.integers(15, 200), min_size=2, max_size=5), st.integers(0, 14))
def test_no_level_is_small_nor_what_the_levels_leave_of_the_total(counts, n_missing):
    cells = [*np.repeat(list("abcde")[: len(counts)], counts), *[None] * n_missing]
    table = pd.DataFrame({"level": cells + ["a", "b", "c", "d", "e"] * 30})
    populations = pd.Series(["first"] * len(cells) + ["second"] * 150)
    shown = characteristics(table, Schema.learn(table), populations, np.arange(len(table)))
    rows = shown.query("population == 'first' and characteristic == 'level' and status == ''").set_index("level")[
        "rows"
    ]
    truth = pd.Series(cells).fillna("(missing)").value_counts()
    assert (truth[rows.index] > 10).all()
    assert ((rows - truth[rows.index]).abs() <= 4).all()
    assert not len(rows) or not 1 <= len(cells) - truth[rows.index].sum() <= 10
    assert min(counts) < 20 or len(counts) < 5 or n_missing or len(rows) == 5


def test_two_notes_do_not_differ_by_a_small_count():
    note = "Missing in 2016: bmi (3,291 rows), weight (3,289 rows), age (10 or fewer rows), sex (11 patients)."
    assert re.findall(r"\d[\d,]*", with_counts_rounded(note)) == ["2016", "3,290", "3,290", "10", "15"]


def test_characteristics_hold_nothing_of_one_patient(rng):
    patients = np.r_[np.zeros(30), np.arange(1, 401)]
    table = pd.DataFrame({"age": rng.normal(60, 10, 430), "disease": np.r_[["rare"] * 30, ["a", "b"] * 200]})
    table["flag"], table.loc[429, "age"] = (patients == 0).astype(int), 117
    shown = characteristics(table, Schema.learn(table), pd.Series(["all"] * 430), patients).set_index("characteristic")
    assert "rare" not in set(shown["level"])
    assert shown.loc["flag", "status"] == "a few"
    assert (
        shown.loc["age", ["low", "median", "high"]].tolist()
        == table["age"].quantile([0.25, 0.5, 0.75]).round().tolist()
    )


def test_the_map_finds_the_populations_and_outlines_no_small_cluster(rng):
    populations = np.repeat(["large", "small", "tiny"], [900, 64, 30])
    scores = pd.DataFrame(rng.normal(size=(994, 3)) * [1, 1, 0.1], columns=list("abc"))
    scores.loc[900:, "a"] += 4
    scores.loc[900:909, ["a", "b"]] = -4  # ten patients, dense enough for an outline of their own
    drawn = population_map(scores, scores.set_axis(list("xyz"), axis="columns"), populations, np.arange(994))
    assert [axis.index[0] for axis in drawn.follows] == ["x", "y"]
    assert set(drawn.outlines["population"]) == {"large", "small"}
    centred = (scores - scores.mean()).to_numpy()
    _, spread, directions = np.linalg.svd(centred, full_matrices=False)
    signs = np.sign(np.diag(directions)[:2]) * [1 if axis.iloc[0] else -1 for axis in drawn.follows]
    points = centred @ directions[:2].T * signs / spread[0] * np.sqrt(994)
    held = {
        key: Path(line[["x", "y"]]).contains_points(points[populations == key[0]]).sum()
        for key, line in drawn.outlines.groupby(["population", "outline"])
    }
    assert min(held.values()) > 10
    assert [held["large", 0] / 900, held["large", 1] / 900] == pytest.approx([0.8, 0.5], abs=0.04)
