"""What holds for every form of the model."""

import stat

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from phenorisk import HIFM, Runtime, load


def test_it_predicts_both_kinds_of_outcome(model, new):
    x, y = new
    table = model.predict_risk(x).join(y).dropna()
    assert roc_auc_score(table["died"], table["risk_died"]) > 0.65
    assert r2_score(table["stay"], table["mean_stay"]) > 0.5
    for name in ("risk_died", "mean_stay"):
        assert table[name].between(table[f"{name}_low"], table[f"{name}_high"], "neither").all()


def test_a_seed_gives_one_answer_on_one_thread_or_two(model, training, new):
    again = clone(model).set_params(n_jobs=2).fit(*training)
    pd.testing.assert_frame_equal(again.predict_risk(new[0]), model.predict_risk(new[0]), check_exact=True)


def test_a_risk_is_the_same_alone_reordered_and_beside_any_outcome(model, new):
    x, y = new
    together = model.predict_risk(x)
    alone = pd.concat([model.predict_risk(x.iloc[[row]]) for row in range(12)])
    pd.testing.assert_frame_equal(alone, together.iloc[:12], rtol=1e-6, atol=0)
    pd.testing.assert_frame_equal(model.predict_risk(x.iloc[::-1, ::-1]).iloc[::-1], together, rtol=1e-6, atol=0)
    for outcomes in (y, 1 - y):
        pd.testing.assert_frame_equal(model.predict_risk(x.join(outcomes)), together, check_exact=True)


def test_a_saved_model_gives_the_same_answers(model, new, tmp_path):
    model.save(tmp_path / "model.phenorisk")
    loaded = load(tmp_path / "model.phenorisk")
    for method in ("predict_risk", "transform"):
        pd.testing.assert_frame_equal(getattr(loaded, method)(new[0]), getattr(model, method)(new[0]), check_exact=True)
    for method in ("coefficients", "loadings", "factors", "diagnostics"):
        pd.testing.assert_frame_equal(getattr(loaded, method)(), getattr(model, method)())
    assert loaded.summary() == model.summary()


def test_a_model_file_does_not_grow_with_the_patients(default, training, tmp_path):
    doubled = clone(default).fit(*(pd.concat([table] * 3, ignore_index=True) for table in training))
    default.save(tmp_path / "small"), doubled.save(tmp_path / "large")
    assert (tmp_path / "large").stat().st_size < 2 * (tmp_path / "small").stat().st_size


def test_the_covariance_is_in_the_columns_own_units(model, training):
    x = training[0].query("site == 'a'")[["age", "albumin"]]
    np.testing.assert_allclose(model.covariance("a").loc[x.columns, x.columns], x.cov(), rtol=0.15)


def test_polars_and_sparse_input_give_what_pandas_gives(default, training, new):
    x = new[0]
    polars = pl.DataFrame({name: [None if pd.isna(v) else v for v in column] for name, column in x.items()})
    np.testing.assert_allclose(default.predict_proba(polars), default.predict_proba(x))
    codes, died, site = training[0].filter(like="dx").fillna(0).to_numpy(), training[1]["died"], training[0]["site"]
    dense, packed = (
        HIFM(random_state=0).fit(table, died, population=site).predict_proba(table, population=site)
        for table in (codes, sparse.csr_matrix(codes))
    )
    np.testing.assert_allclose(packed, dense)


def test_it_works_in_scikit_learns_tools(rng):
    x = rng.standard_normal((600, 4))
    y = np.where(x[:, 0] + rng.standard_normal(600) > 0.5, "yes", "no")
    pipeline = make_pipeline(StandardScaler(), HIFM(random_state=0))
    assert cross_val_score(pipeline, x, y, cv=2, scoring="roc_auc").min() > 0.75
    assert pipeline.fit(x, y).predict_proba(x).shape == (600, 2)
    assert np.mean(pipeline.predict(x) == y) > 0.7
    assert cross_val_score(pipeline, x, 3 * x[:, 0] + rng.standard_normal(600), cv=2).min() > 0.85


class Killed(Exception):
    pass


@pytest.mark.parametrize("stop", [30, 125])
def test_a_killed_fit_resumes_to_the_same_answer(stop, new, tmp_path):
    model = HIFM(population="site", inference="gibbs", direct_effects=False, n_warmup=40, n_draws=60, random_state=0)
    checkpoint, sweeps = tmp_path / "fit.checkpoint", []

    def progress(stage, done, total):
        if stage == "Sampling":
            sweeps.append(done)
            if done == stop:
                raise Killed

    runtime = Runtime(checkpoint=checkpoint, checkpoint_seconds=0, progress=progress)
    with pytest.raises(Killed):
        model.fit(*new, runtime=runtime)
    assert stat.S_IMODE(checkpoint.stat().st_mode) == 0o600
    resumed = model.fit(*new, runtime=runtime).posterior_draws()
    assert sweeps == list(range(1, 201))
    assert not checkpoint.exists()
    np.testing.assert_equal(resumed, model.fit(*new).posterior_draws())


def test_the_verdict_tells_a_short_run_from_a_long_one(new):
    from arviz_stats.base import array_stats

    model = HIFM(inference="gibbs", direct_effects=False, n_components=2, n_warmup=0, n_draws=20, random_state=0)
    x, y = new[0].filter(regex="age|albumin|dx"), new[1]["died"]
    assert not model.fit(x, y).converged_
    assert "not converged" in model.verdict_
    assert model.set_params(n_warmup=300, n_draws=1500).fit(x, y).converged_
    draws = model.posterior_draws()["correlation"]
    assert array_stats.rhat(draws, chain_axis=0, draw_axis=1).max() < 1.05


@pytest.mark.parametrize("plot", ["plot_coefficients", "plot_loadings", "plot_factor_weights"])
def test_plots_are_figures_with_something_drawn(default, plot):
    assert any(axes.has_data() for axes in getattr(default, plot)().axes)
