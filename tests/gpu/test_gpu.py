"""The GPU's row step against the CPU's. The samplers' Geweke tests run on it too."""

import sys

import numpy as np
import pytest
from scipy import stats

from phenorisk import GFA, HIFM, InputError, Runtime, cli
from phenorisk.models.latent.cells import Cells, from_tiles, make_blocks
from phenorisk.models.latent.sampled_rows import row_parameters, sample_rows, start_rows
from phenorisk.numerics.runtime import keys
from phenorisk.simulate import simulate_hospital, simulate_views
from phenorisk.study import run_study

K = 3


def test_asking_for_a_gpu_without_its_packages_is_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(InputError, match=r"needs an NVIDIA GPU.*\[cuda\]"):
        Runtime(device="cuda")


def test_the_command_line_says_so_before_it_reads_anything(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(sys, "argv", ["phenorisk", "run", "absent.toml", "--device", "cuda"])
    with pytest.raises(SystemExit, match="1"):
        cli.main()
    assert "needs an NVIDIA GPU" in capsys.readouterr().err


def test_a_study_hands_the_gpu_to_its_sampler_and_needs_one(monkeypatch, tmp_path):
    def stand_in(cells, groups, start, mapper, runtime):
        devices.add(runtime.device)
        return make_blocks(cells, groups, start, mapper)

    monkeypatch.setattr("phenorisk.numerics.runtime.require_gpu", lambda: None)
    monkeypatch.setattr("phenorisk.models.latent.chains.sampler_rows", stand_in)
    devices, study = set(), tmp_path / "study.toml"
    simulate_hospital(1500).operations.to_csv(tmp_path / "operations.csv", index=False)
    text = 'format_version = 1\ndata = {path = "operations.csv", id = "patient_id"}\nsplit = {test_share = 0.3}\n'
    text += 'outcomes = {complication_30d = "binary"}\npredictors = {age = "continuous", albumin = "continuous"}\n'
    study.write_text(text)
    with pytest.raises(InputError, match="Only a sampler uses a GPU"):
        run_study(study, tmp_path / "results", runtime=Runtime(device="cuda"))
    study.write_text(text + 'model = {inference = "gibbs", n_warmup = 10, n_draws = 10}')
    run_study(study, tmp_path / "results", runtime=Runtime(device="cuda"))
    assert devices == {"cuda"}


def test_an_unknown_device_is_refused():
    with pytest.raises(InputError, match="'gpu'"):
        Runtime(device="gpu")


@pytest.fixture
def on_gpu(gpu, monkeypatch):
    from phenorisk.models.latent import cuda_rows

    monkeypatch.setattr(cuda_rows, "BLOCKS_PER_SLAB", 2)
    return cuda_rows.CudaRows


def stacked(states):
    return np.vstack([from_tiles(np.concatenate(state, axis=1), len(state.scores) * 128) for state in states])


@pytest.mark.parametrize("laplace", [False, True])
@pytest.mark.parametrize(("n_flags", "n_numbers"), [(7, 4), (7, 0), (0, 4)])
def test_a_step_without_noise_equals_the_cpus(on_gpu, n_flags, n_numbers, laplace, rng):
    """Full overrelaxation uses no random number, but for the Laplace prior's precisions."""
    n, p = 9000, n_flags + n_numbers
    numbers = np.where(rng.random((n, n_numbers)) < 0.2, np.nan, rng.standard_normal((n, n_numbers)))
    cells, groups = Cells(rng.integers(-1, 2, (n, n_flags), np.int8), numbers), (rng.random(n) < 0.2).astype(int)
    rows = make_blocks(cells, groups, lambda b, _: start_rows(b, rng.standard_normal((len(b.real), K, 128))), map)
    shapes = [(rng.normal(0, 0.2, (K + 1, p)), rng.uniform(0.5, 1, p), np.eye(K + 1)) for _ in range(2)]
    scale, block_keys = rng.uniform(0.8, 1.2, n_flags), keys(0, count=len(rows))
    rows.run(sample_rows, [row_parameters(*shape, scale, 0.0, laplace) for shape in shapes], block_keys)

    gpu, parameters = on_gpu(rows), [row_parameters(*shape, scale, -1.0, laplace) for shape in shapes]
    found, expected = (side.run(sample_rows, parameters, block_keys) for side in (gpu, rows))
    compared = slice(p if laplace else None)
    np.testing.assert_allclose(stacked(gpu.get_states())[:, compared], stacked(rows.states)[:, compared], atol=5e-3)
    for group, sums in enumerate(found):
        values = stacked([state for state, own in zip(gpu.get_states(), rows.groups, strict=True) if own == group])
        gram = values.T.astype(float) @ values
        np.testing.assert_allclose(np.hstack([sums.cross, sums.scatter]), gram[p:], rtol=1e-5, atol=0.01)
        np.testing.assert_allclose(sums.squares, expected[group].squares, rtol=1e-4)


@pytest.mark.parametrize("mean", [-30.0, -2.0, 0.5])
def test_fresh_draws_are_exact_and_independent(on_gpu, mean):
    n, p = 4 * 2048, 6
    cells = Cells(np.ones((n, p - 2), np.int8), np.full((n, 2), np.nan))
    rows = on_gpu(make_blocks(cells, np.zeros(n), lambda b, _: start_rows(b, np.zeros((16, K, 128))), map))
    loadings = np.vstack([np.zeros((K, p)), np.full(p, mean)])
    parameters = row_parameters(loadings, np.ones(p), np.eye(K + 1), np.ones(p - 2), 0.0, False)
    rows.run(sample_rows, [parameters], keys(0, count=4))
    values = stacked(rows.get_states())[:, :-1].astype(float)
    assert stats.kstest(values[:, : p - 2].ravel(), stats.truncnorm(-mean, np.inf, mean).cdf).pvalue > 1e-4
    assert stats.kstest(values[:, p - 2 : p].ravel() - mean, "norm").pvalue > 1e-4
    assert stats.kstest(values[:, p:].ravel(), "norm").pvalue > 1e-4
    neighbours = np.hstack([values[:4096:2], values[1:4096:2], values[4096::2]])
    assert np.abs(np.corrcoef(neighbours.T) - np.eye(neighbours.shape[1])).max() < 4.5 / np.sqrt(len(neighbours))


def test_an_interrupted_fit_resumes_to_the_same_model(gpu, tmp_path):
    table = simulate_hospital(3000).operations
    x, y = table[["age", "sex", "procedure", "albumin"]], table[["complication_30d"]]
    model = HIFM(inference="gibbs", n_warmup=30, n_draws=30, random_state=0)
    whole = model.fit(x, y, runtime=gpu).predict_proba(x)

    def interrupt(stage, done, total):
        if stage == "Sampling" and done == 80:
            raise KeyboardInterrupt

    saving = {"device": "cuda", "checkpoint": tmp_path / "state", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y, runtime=Runtime(**saving, progress=interrupt))
    np.testing.assert_array_equal(model.fit(x, y, runtime=Runtime(**saving)).predict_proba(x), whole)


def test_gfa_finds_what_it_finds_on_the_cpu(gpu):
    views = simulate_views(400, (40, 30, 20)).views
    here, there = (GFA(inference="gibbs", random_state=0).fit(views, runtime=runtime) for runtime in (None, gpu))
    np.testing.assert_allclose(there.activity_, here.activity_, atol=0.1)
    predictions = [model.predict({"a": views["a"]}, view="b").to_numpy() for model in (here, there)]
    assert 0 < np.std(np.subtract(*predictions)) < 0.05 * predictions[0].std()
