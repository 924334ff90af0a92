"""A cluster changes where the work is done, and nothing else."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from cluster.cases import FITS, ROWS_SHARED, SIDE_BY_SIDE, assert_same, gfa, gfa_model, lists, ward
from hypothesis import given
from hypothesis import strategies as st

from phenorisk import HIFM, HITF
from phenorisk.numerics import cluster
from phenorisk.numerics.runtime import slices
from phenorisk.numerics.workers import Host, Workers


@pytest.fixture
def held(monkeypatch):
    """For each table that goes to the workers: how many of them hold a part, and the type of its first array."""
    found, original = [], cluster.ClusterRows.__init__

    def note(self, workers, make, tables, *rest):
        original(self, workers, make, tables, *rest)
        found.append((len(self._shares), getattr(tables[0], "dtype", None)))

    monkeypatch.setattr(cluster.ClusterRows, "__init__", note)
    return found


@pytest.mark.parametrize("name", FITS)
def test_a_fit_on_a_cluster_equals_the_local_fit(name, runtime, held):
    assert_same(FITS[name](9000, runtime), FITS[name](9000, None))
    assert ((2, np.dtype(object)) in held) == (name in SIDE_BY_SIDE)
    assert (2, None) in held or name not in ROWS_SHARED


def test_a_tall_gfa_warms_up_side_by_side_and_then_shares_its_rows(runtime, held, monkeypatch):
    monkeypatch.setattr("phenorisk.models.gfa.fitting._WARM_UP_ROWS", 1500)
    assert_same(gfa(n_restarts=2)(7000, runtime), gfa(n_restarts=2)(7000, None))
    assert held == [(2, None), (2, np.dtype(object))]


def test_scores_from_a_cluster_equal_local_scores(runtime, held):
    x, y = ward(5000)
    risk, factors = HIFM(population="site", random_state=0).fit(x[:1500], y[:1500]), gfa_model().fit(x[:1500])
    calls = [
        *(lambda call=call, **k: call(x, **k) for call in (risk.predict_risk, risk.predict_proba, risk.predict)),
        *(lambda call=call, **k: call(x, **k) for call in (risk.transform, risk.explain, factors.transform)),
        lambda **k: factors.transform_sd(x, **k),
        lambda **k: factors.predict(x, view="labs", **k),
        lambda **k: factors.predict_interval(x, view="labs", **k).low,
        lambda **k: factors.impute(x, **k)["codes"],
    ]
    phenotypes = HITF(n_components=3, n_starts=1).fit(lists(500))
    for done, call in enumerate([*calls, lambda **k: phenotypes.transform(lists(3000), **k)], start=1):
        pd.testing.assert_frame_equal(pd.DataFrame(call(runtime=runtime)), pd.DataFrame(call()), check_exact=True)
        assert held == [(2, None)] * done


class InThisProcess(Workers):
    """Any number of workers, with the same messages and no network."""

    def __init__(self, count):
        self.later, self.hosts = [[] for _ in range(count)], [Host(1) for _ in range(count)]
        self._hosts = [SimpleNamespace(obey=lambda *m, own=own: self._answered(own.obey(*m))) for own in self.hosts]
        self._numbers = [itertools.count(1) for _ in self.hosts]

    def _answered(self, reply):
        return SimpleNamespace(result=lambda _: reply)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(1, 12))
def test_totals_do_not_depend_on_the_number_of_workers(sizes, n_workers):
    groups = np.repeat(range(len(sizes)), sizes).tolist()
    values = np.random.default_rng(0).lognormal(0, 4, (len(groups), 50)).astype(np.float32)

    def totals(mapper):
        rows = cluster.hold(mapper, lambda _, own: (own[0], 0), (values,), slices(len(groups), 1), groups)
        sums = rows.run(lambda block, _, scale, key: (key, (scale * block,)), range(1, 5), np.arange(len(groups)))
        assert rows.get_states() == list(range(len(groups)))
        return np.array(sums)[:, 0]

    shared = totals(cluster.Cluster(map, InThisProcess(n_workers)))
    np.testing.assert_array_equal(shared, totals(map))
    expected = [(1 + group) * values[np.equal(groups, group)].sum(axis=0, dtype=float) for group in range(len(sizes))]
    np.testing.assert_allclose(shared, expected, rtol=1e-5)


def test_a_fork_has_its_own_states_and_workers_forget_what_is_no_longer_used(monkeypatch):
    monkeypatch.setattr(cluster, "_MESSAGE_BYTES", 1)  # A message for each block.
    workers = InThisProcess(2)
    rows = cluster.hold(
        cluster.Cluster(map, workers), lambda _, own: (0, own[0]), (np.arange(5),), slices(5, 1), [0] * 5
    )
    fork = rows.fork()
    fork.run(lambda _, state, more, key: (state + more, ()), [10])
    assert (rows.get_states(), fork.get_states()) == ([0, 1, 2, 3, 4], [10, 11, 12, 13, 14])
    before = len(workers.hosts[0]._held)
    del rows
    fork.set_states([4, 3, 2, 1, 0])
    assert fork.get_states() == [4, 3, 2, 1, 0]
    assert len(workers.hosts[0]._held) == before - 1


@pytest.mark.parametrize("name", ROWS_SHARED)
def test_a_pass_sends_no_more_when_blocks_have_eight_times_the_rows(name, runtime, monkeypatch):
    sizes, message, patiently, run = [], Workers._message, Workers._patiently, cluster.ClusterRows.run

    def counted(payload):
        sizes.append(len(payload or b""))
        return payload

    def largest_passes(block):
        largest = {}

        def metered(self, step, *arguments):
            sizes.clear()
            totals = run(self, step, *arguments)
            largest[step.__qualname__] = max(largest.get(step.__qualname__, 0), sum(sizes))
            return totals

        monkeypatch.setattr(cluster.ClusterRows, "run", metered)
        for home in ("latent.cells.BLOCK", "gfa.proposals.BLOCK", "hitf.records._MIN_BLOCK_ROWS"):
            monkeypatch.setattr(f"phenorisk.models.{home}", block)
        ROWS_SHARED[name](4 * block, runtime)
        return largest

    monkeypatch.setattr(Workers, "_message", lambda *arguments: counted(message(*arguments)))
    monkeypatch.setattr(Workers, "_patiently", lambda *arguments: counted(patiently(*arguments)))
    small, large = largest_passes(1024), largest_passes(8192)
    assert small.keys() == large.keys() != set()
    # The fits differ a little in what they keep. One more byte for each row would be 28,000.
    assert {step: size for step, size in large.items() if size > 1.25 * small[step] + 2000} == {}
