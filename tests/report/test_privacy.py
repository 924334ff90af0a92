"""Read the published tables as someone would who wants a small count, with subtraction and linear programming."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from phenorisk.report.privacy import publish

count = st.one_of(st.integers(0, 12), st.integers(11, 150))
populations = st.lists(st.tuples(count, count), min_size=1, max_size=6).filter(lambda cells: sum(map(sum, cells)))


def is_small(counts):
    return np.any((np.asarray(counts, dtype=float) >= 1) & (np.asarray(counts, dtype=float) <= 10))


def hidden_groups(published):
    return set(published.cohort.loc[published.cohort["status"] == "hidden", "population"])


def bounds(table, position, of_events):
    """The least and greatest value of one population's count that the visible cells of a split allow."""
    n = len(table) - 1
    sums = np.vstack([np.ones(n), np.eye(n)])
    equations = np.block([[sums, sums], [sums, 0 * sums]])
    values = np.r_[table["rows"].astype(float), table["events"].astype(float)]
    known, goal = ~np.isnan(values), np.eye(2 * n)[position + n * (not of_events)]
    if not known.any():
        return 0, np.inf
    low, high = (linprog(sign * goal, A_eq=equations[known], b_eq=values[known]) for sign in (1, -1))
    return low.fun, -high.fun if high.success else np.inf


@settings(max_examples=20)
@given(populations)
def test_no_small_count_is_shown_or_follows_from_the_visible_cells(make_study, cells):
    content = make_study({"y": dict(zip("abcdef", cells, strict=False))}, n_resamples=2)
    cohort, published = content.cohort, publish(content)
    for split, table in published.cohort.groupby("split"):
        counts = table[["rows", "events"]].astype(float).eval("others = rows - events")
        assert not is_small(counts)
        if len(cells) > 1:
            assert not is_small(counts.iloc[0] - counts.iloc[1:].sum())
            truth = cohort[cohort["split"] == split].eval("others = rows - events")[["events", "others"]].to_numpy()
            for position, column in np.argwhere((truth >= 1) & (truth <= 10)):
                low, high = bounds(table, position, column == 0)
                assert high - low >= 10
    for table in (published.metrics, published.differences):
        rows = table[table["population"].isin(hidden_groups(published))]
        assert rows[["estimate", "low", "high"]].isna().all(axis=None)
    for table in (published.curves, published.calibration, published.net_benefit):
        assert not hidden_groups(published) & set(table["population"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"a": (11, 50), "b": (0, 90), "c": (40, 300)}, ""),
        ({"a": (10, 50), "b": (20, 90), "c": (40, 300)}, "a b"),
        ({"a": (50, 1), "b": (20, 90), "c": (40, 300)}, "a b"),
        ({"a": (6, 50), "b": (7, 90), "c": (40, 300)}, "a b"),
        ({"a": (4, 50), "b": (5, 90), "c": (40, 300)}, "a b c"),
        ({"a": (4, 50), "b": (0, 90), "c": (40, 300)}, "a b c"),
        ({"a": (4, 50), "b": (0, 90)}, "a b overall"),
    ],
)
def test_no_more_is_hidden_than_must_be(make_study, cells, expected):
    assert hidden_groups(publish(make_study({"y": cells}))) == set(expected.split())


def test_one_outcome_does_not_give_away_a_size_that_another_hides(make_study):
    cells = {
        "first": {"a": (0, 4), "b": (20, 50), "c": (30, 90), "d": (40, 200)},
        "same_sizes": {"a": (15, 25), "b": (20, 50), "c": (30, 90), "d": (40, 200)},
        "other_sizes": {"a": (15, 45), "b": (20, 90), "c": (30, 90), "d": (40, 200)},
    }
    table = publish(make_study(cells)).cohort.query("split == 'test'")
    rows = table.pivot(index="population", columns="outcome", values="rows").astype(float)
    assert rows.loc["b"].isna().to_dict() == {"first": True, "same_sizes": True, "other_sizes": False}


def test_a_few_rows_that_lack_one_outcome_cannot_be_counted(make_study):
    whole, lacking = ({"a": (60, 300), "b": (90, 500 - n_unknown)} for n_unknown in (0, 3))
    published = publish(make_study({"whole": whole, "lacking": lacking}))
    for table in (published.cohort, published.curves.assign(split=published.curves["model"])):
        rows = table.pivot_table("rows", ["population", "split"], "outcome", "sum")
        assert rows["whole"].tolist() == rows["lacking"].tolist()


def test_many_rows_of_few_patients_count_as_few(make_study):
    assert hidden_groups(publish(make_study({"y": {"a": (5, 60)}}, rows_per_patient=6))) == {"overall"}
    curves = publish(make_study({"y": {"a": (60, 200)}}, rows_per_patient=6)).curves
    assert curves.groupby("model").size().between(2, 60 // 11).tolist() == [True] * 3


@settings(max_examples=20)
@example([(60, 200), (150, 400)], 0)
@example([(0, 30), (60, 200), (150, 400)], 0)
@given(st.lists(st.tuples(st.integers(0, 150), st.integers(30, 400)), min_size=1, max_size=4), st.integers(0, 99))
def test_no_step_of_a_curve_is_small_nor_what_is_left_after_subtracting_curves(make_study, cells, seed):
    content = make_study({"y": dict(zip("abcd", cells, strict=False))}, seed=seed, n_resamples=2)
    for model, curves in publish(content).curves.groupby("model"):
        steps = curves.assign(non_events=curves["rows"] - curves["events"])
        assert (steps[["events", "non_events"]] > 10).all(axis=None)
        # Grant the reader more than is published: every threshold, and so which points of two curves share one.
        fine = content.evaluation.bins[content.evaluation.bins["model"] == model].eval("rows = events + non_events")
        above = (
            fine.pivot(index="bin", columns="population", values=["rows", "events", "non_events"]).fillna(0).cumsum()
        )
        known = {
            name: above["rows", name].isin([0, *part["rows"].cumsum()]) for name, part in steps.groupby("population")
        }
        parts = sorted(set(known) - {"overall"})
        if len(parts) == len(cells):
            # Adding up the populations' curves puts more points on the overall curve.
            either = known["overall"] | pd.concat([known[name] for name in parts], axis=1).all(axis=1)
            assert not is_small(np.diff(above.loc[either, ("events", "overall")], prepend=0))
        for chosen in (names for size in range(len(parts)) for names in combinations(parts, size + 1)):
            shared = above[pd.concat([known[name] for name in ("overall", *chosen)], axis=1).all(axis=1)]
            for kind in ("events", "non_events"):
                left = shared[kind, "overall"] - shared[kind][list(chosen)].sum(axis=1)
                assert not is_small(np.diff(left, prepend=0))


def test_curves_stay_useful_and_a_thin_population_does_not_take_them_all(make_study):
    cells = {"thin": (12, 90), "small": (60, 300), "middle": (200, 900), "large": (500, 3000)}
    points = publish(make_study({"y": cells})).curves.query("model == 'HIFM'").groupby("population").size()
    assert set(points.index) == {"overall", "middle", "large"}
    assert points["overall"] >= 12
    assert points["middle"] >= 4
