"""GFA as its users call it."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from examples import cll
from phenorisk import GFA, InputError, InputWarning, Runtime, load
from phenorisk.models.gfa import ascent, fitting
from phenorisk.simulate import simulate_views
from phenorisk.storage import read_model, write_model

SHORT = {"inference": "gibbs", "n_warmup": 60, "n_draws": 120, "random_state": 0}


def rows(views, part):
    return {name: table.iloc[part] for name, table in views.items()}


def pattern(data, model):
    return data.pattern(model.transform(data.views).to_numpy(), model.activity_.to_numpy() > 0.5)


@pytest.fixture(scope="module")
def clinic():
    """Labelled views in their own units, with flags, a category and gaps. One factor runs through all three."""
    rng, n = np.random.default_rng(1), 400
    frail, ids = rng.standard_normal(n), pd.Index([f"P{i:04}" for i in range(n)], name="id")
    labs = pd.DataFrame(140 + 5 * rng.normal(frail[:, None], 0.7, (n, 6)), ids).add_prefix("lab")
    codes = pd.DataFrame(rng.normal(frail[:, None], 1, (n, 8)) > 0.5, ids).add_prefix("code").astype(float)
    grade = pd.cut(rng.normal(frail, 0.6), [-9, 0.2, 1.1, 9], labels=["mild", "moderate", "severe"]).astype(str)
    bedside = pd.DataFrame({"age": rng.normal(70 + 6 * frail, 5), "grade": grade, "male": rng.integers(2, size=n)}, ids)
    views = {"labs": labs, "codes": codes, "bedside": bedside}
    return {name: table.mask(rng.random(table.shape) < 0.1) for name, table in views.items()}


@pytest.fixture(scope="module", params=[{}, SHORT], ids=["variational", "gibbs"])
def model(request, clinic):
    return GFA(**request.param).fit(clinic)


@pytest.mark.parametrize(
    "design",
    [{}, {"n_rows": 20_000, "widths": (100, 100, 100)}, {"missing": 0.2}, {"prevalence": 0.05, "missing": 0.2}],
    ids=["wide", "tall", "gaps", "rare flags"],
)
def test_it_finds_the_planted_pattern(design):
    data = simulate_views(**design, random_state=11)
    model = GFA().fit(data.views)
    assert pattern(data, model) == (24, 0)
    assert model.converged_ and not model.direct_views_
    assert "prevalence" in design or np.diff(model.bounds_).min() > -1e-7 * abs(model.bounds_[-1])


def test_a_very_tall_table_starts_from_a_sample_and_ends_on_every_row(monkeypatch):
    monkeypatch.setattr(fitting, "_WARM_UP_ROWS", 1500)
    data = simulate_views(6000, (60, 50, 60), prevalence=0.3, missing=0.1, random_state=4)
    model = GFA().fit(data.views)
    monkeypatch.undo()
    assert pattern(data, model) == (24, 0)
    assert model.bounds_[-1] == pytest.approx(GFA().fit(data.views).bounds_[-1], abs=30)


def test_the_sampler_keeps_the_pattern_and_converges():
    data = simulate_views(300, (80, 60, 50), missing=0.1, random_state=3)
    model = GFA(inference="gibbs", n_warmup=100, n_draws=500, random_state=0).fit(data.views)
    assert pattern(data, model) == (24, 0)
    assert model.converged_, model.verdict_
    assert model.posterior_draws()["loadings"].shape == (2, 500, 8, 190)


def test_a_narrow_views_own_factor_is_not_lost_beside_a_wide_view(rng):
    narrow = rng.normal(rng.standard_normal((150, 1)), 1, (150, 6))
    model = GFA().fit({"wide": rng.standard_normal((150, 4000)), "narrow": narrow})
    assert (model.activity_ > 0.5).to_numpy().tolist() == [[False], [True]]


@pytest.mark.parametrize("options", [{"n_restarts": 3}, SHORT], ids=["variational", "gibbs"])
def test_pure_noise_has_no_factor_and_everything_still_works(options, tmp_path):
    views = simulate_views(200, (60, 30, 20), density=0, missing=0.1, prevalence=0.3, random_state=5).views
    GFA(**options).fit(views).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.activity_.shape == (3, 0) and model.transform(views).shape == (200, 0)
    assert model.top_features().empty and model.factors().empty and "factors found: 0" in model.summary()
    for view in "bc":
        np.testing.assert_allclose(model.predict(views, view=view).iloc[0], views[view].mean(), atol=0.04)
    for figure in (model.plot_activity(), model.plot_variance_explained(), model.plot_loadings()):
        assert figure.axes[0].texts[0].get_text() == "Nothing to show"


@pytest.mark.parametrize("options", [{}, SHORT], ids=["variational", "gibbs"])
def test_intervals_cover_new_rows_when_training_rows_lack_views(options):
    views = simulate_views(700, (150, 100, 80), random_state=7).views
    train, new = rows(views, np.s_[:400]), rows(views, np.s_[400:])
    model = GFA(**options).fit(train | {"c": train["c"].iloc[120:]})
    for given_views in (["a", "b"], ["b"]):
        inputs = {name: new[name] for name in given_views}
        low, high = model.predict_interval(inputs, view="c", level=0.9)
        assert 0.88 < ((low <= new["c"]) & (new["c"] <= high)).mean(axis=None) < 0.92
        assert ((model.predict(inputs, view="c") - new["c"]) ** 2).mean(axis=None) < 0.85 * new["c"].var().mean()


def test_shares_of_variance_and_noise_match_the_truth():
    data = simulate_views(3000, (60, 50, 40), random_state=2)
    model = GFA().fit(data.views)
    for name, loadings in data.loadings.items():
        signal, noise = (loadings**2).sum(axis=1), data.noise_variance[name]
        assert model.variance_explained_.loc[name].sum() == pytest.approx((signal / (signal + noise)).mean(), abs=0.015)
        np.testing.assert_allclose(model.noise().query("view == @name")["noise_sd"], np.sqrt(noise), rtol=0.1)
    private = model.activity_.columns[(model.activity_.T > 0.5).eq([False, False, True]).all(axis=1)].item()
    assert model.transform_sd({"a": data.views["a"]})[private].min() > 0.99
    assert model.transform_sd(data.views)[private].max() < 0.6
    top = model.top_features(3).query("factor == @private")
    assert set(top["view"]) == {"c"} and (np.abs(data.loadings["c"][top["column"].str[1:].astype(int), 7]) > 0.4).all()


def test_direct_effects_catch_links_that_are_too_small_for_factors(rng, tmp_path):
    shared = rng.standard_normal((1500, 1))
    genes = rng.normal(shared, 1, (1500, 120))
    proteins = rng.normal(0.3 * genes + 0.5 * shared, 1)
    views = {"genes": pd.DataFrame(genes), "proteins": pd.DataFrame(proteins).mask(rng.random(genes.shape) < 0.1)}
    train, new = rows(views, np.s_[:1000]), rows(views, np.s_[1000:])
    model, plain = (GFA(direct_effects=choice, n_components=3).fit(train) for choice in (True, False))
    errors = [np.mean((fit.predict(new, view="proteins").to_numpy() - proteins[1000:]) ** 2) for fit in (model, plain)]
    assert "proteins" in model.direct_views_ and errors[0] < errors[1] - 0.015
    low, high = (end.to_numpy() for end in model.predict_interval(new, view="proteins", level=0.9))
    assert 0.88 < np.mean((low <= proteins[1000:]) & (proteins[1000:] <= high)) < 0.92
    model.save(tmp_path / "m")
    assert_frame_equal(load(tmp_path / "m").predict(new, view="proteins"), model.predict(new, view="proteins"))


def test_restarts_find_clear_factors_again():
    views = simulate_views(300, (80, 60, 50), random_state=3).views
    single, several = GFA().fit(views), GFA(n_restarts=4).fit(views)
    assert single.recurrence_.isna().all() and (several.recurrence_ == 1).all()
    assert several.bounds_[-1] >= single.bounds_[-1]


def test_flags_and_categories_are_predicted_as_probabilities(model, clinic):
    assert model.n_components_ == 1  # A category's levels exclude each other, which must not become a factor.
    predicted, (low, high) = model.predict(clinic, view="bedside"), model.predict_interval(clinic, view="bedside")
    assert list(predicted) == ["age", "grade=mild", "grade=moderate", "grade=severe", "male"]
    assert ((low < predicted) & (predicted < high)).all(axis=None) and high.iloc[:, 1:].max(axis=None) <= 1
    levels = predicted.filter(like="grade")
    np.testing.assert_allclose(levels.sum(axis=1), 1)
    np.testing.assert_allclose(
        levels.mean(), clinic["bedside"]["grade"].value_counts(normalize=True).sort_index(), 0, 0.03
    )
    assert predicted["age"].corr(clinic["bedside"]["age"]) > 0.6 and abs(predicted["age"].mean() - 70) < 1


def test_predict_never_reads_its_own_view(model, clinic):
    others = {name: clinic[name] for name in ("codes", "bedside")}
    assert_frame_equal(model.predict(clinic, view="labs"), model.predict(others, view="labs"))


def test_imputing_keeps_what_was_observed(model, clinic):
    filled = model.impute(clinic)
    for name in ("labs", "codes"):
        assert filled[name].notna().all(axis=None)
        assert_frame_equal(filled[name].where(clinic[name].notna()), clinic[name], rtol=1e-12)
    gaps = clinic["labs"]["lab0"].isna()
    assert filled["labs"]["lab0"][gaps].corr(clinic["labs"].mean(axis=1)[gaps]) > 0.9


def test_a_rows_result_does_not_depend_on_the_others(model, clinic):
    assert_frame_equal(model.transform(rows(clinic, [250])), model.transform(clinic).iloc[[250]])


def test_a_saved_model_gives_the_same_answers_and_holds_no_patient(model, clinic, tmp_path):
    model.save(tmp_path / "m")
    again, stored = load(tmp_path / "m"), read_model(tmp_path / "m")
    assert_frame_equal(again.predict(clinic, view="bedside"), model.predict(clinic, view="bedside"))
    assert_frame_equal(again.loadings(), model.loadings())
    assert again.summary() == model.summary() and again.get_params() == model.get_params()
    assert b"P0001" not in (tmp_path / "m").read_bytes() and all(400 not in a.shape for a in stored.arrays.values())
    cut = stored.arrays | {"factors.variance": stored.arrays["factors.variance"][:, :3]}
    write_model(tmp_path / "m", dataclasses.replace(stored, arrays=cut))
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "m")


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_row_order_units_and_label_types_do_not_matter(clinic, seed):
    views = {name: table.set_axis(range(1, 401)) for name, table in clinic.items()}
    changed = views | {"codes": views["codes"].sample(frac=1, random_state=seed).rename(index=str)}
    changed["labs"] = views["labs"] * (seed + 0.01) - 7
    scores = [GFA().fit(tables).transform(tables).to_numpy() for tables in (views, changed)]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_arrays_polars_sparse_and_one_table_agree(clinic):
    views = {"labs": clinic["labs"], "codes": clinic["codes"].fillna(0)}
    expected = GFA().fit(views).variance_explained_
    for other in (pl.DataFrame(views["codes"].to_dict("list")), sparse.csr_array(views["codes"])):
        assert_frame_equal(GFA().fit({"labs": views["labs"].to_numpy(), "codes": other}).variance_explained_, expected)
    table = pd.concat(views.values(), axis=1)
    by_name = GFA(views={name: part.columns for name, part in views.items()}).fit(table)
    by_place = GFA(views={"labs": range(6), "codes": range(6, 14)}).fit(table.to_numpy())
    assert_frame_equal(by_name.variance_explained_, expected)
    assert_frame_equal(by_place.variance_explained_, expected)
    assert_frame_equal(by_name.transform(views["labs"].rename(columns=str.upper)), by_name.transform({"labs": table}))


def test_it_works_inside_scikit_learn(clinic):
    table, old = pd.concat([clinic["labs"], clinic["codes"]], axis=1), clinic["bedside"]["age"] > 70
    model = GFA(views={name: list(clinic[name]) for name in ("labs", "codes")})
    assert cross_val_score(make_pipeline(clone(model), LogisticRegression()), table, old, scoring="roc_auc").min() > 0.7
    assert 0.2 < cross_val_score(model, table, cv=3).mean() < 0.6
    with pytest.raises(NotFittedError):
        model.transform(table)


@pytest.mark.parametrize("options", [{}, SHORT | {"n_warmup": 25, "n_draws": 8}], ids=["variational", "gibbs"])
def test_threads_do_not_change_the_answer(options):
    views = simulate_views(4500, (12, 10, 8), missing=0.1, prevalence=0.3, random_state=0).views
    assert_frame_equal(*(GFA(n_jobs=n, **options).fit(views).loadings() for n in (1, 2)), check_exact=True)


def test_an_interrupted_sampler_resumes_to_the_same_answer(clinic, tmp_path):
    def interrupt(stage, done, total):
        if stage == "Sampling" and done == 250:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        GFA(**SHORT).fit(clinic, runtime=Runtime(checkpoint=tmp_path / "c", checkpoint_seconds=0, progress=interrupt))
    steps = []
    runtime = Runtime(checkpoint=tmp_path / "c", progress=lambda *step: steps.append(step))
    assert_frame_equal(GFA(**SHORT).fit(clinic, runtime=runtime).loadings(), GFA(**SHORT).fit(clinic).loadings())
    assert next(step for step in steps if step[0] == "Sampling")[1] == 251 and not (tmp_path / "c").exists()


def test_plots_draw(model, clinic):
    colours = (None, clinic["bedside"]["grade"], clinic["bedside"]["age"].iloc[::-2])
    figures = [model.plot_scores(clinic, factors=(1, 1), colour=colour) for colour in colours]
    for figure in (*figures, model.plot_activity(), model.plot_variance_explained(), model.plot_loadings()):
        figure.draw_without_rendering()
    assert sum(len(points.get_offsets()) for points in figures[1].axes[0].collections) == 400
    assert [text.get_text() for text in model.plot_activity().axes[0].texts] == ["100"] * 3


def test_useless_columns_are_left_out_with_a_note(clinic):
    labs = clinic["labs"].assign(flat=1.5, blank=np.nan, never=0, always="yes")
    model = GFA().fit(clinic | {"labs": labs}, groups=np.arange(400) // 2)
    assert_frame_equal(model.loadings(), GFA().fit(clinic).loadings())
    for name, reason in {"flat": "constant", "blank": "empty", "never": "constant", "always": "constant"}.items():
        assert f"labs: {name}: left out, because it is {reason}." in model.notes_
    assert "Patients repeat" in model.summary()


def test_what_describes_a_few_patients_is_not_stored(clinic):
    row = np.arange(400)
    labs = clinic["labs"].assign(dose=np.where(row > 396, row / 7, 0), late=np.where(row > 380, row / 7, 0))
    labs["ward"] = np.where(row < 20, "private suite", np.where(row % 2, "east", "west"))
    model = GFA().fit({"labs": labs})
    assert "labs: dose: left out, because it varies in 10 patients or fewer." in model.notes_
    assert {"late", "ward=private suite"} <= set(model.columns_["column"])
    assert not {"late", "ward=private suite"} & set(GFA().fit({"labs": labs}, groups=row // 5).columns_["column"])


def test_views_linked_only_through_a_third_get_a_note(clinic):
    model = GFA().fit(clinic | {"labs": clinic["labs"].iloc[:200], "codes": clinic["codes"].iloc[200:]})
    assert any("'labs' and 'codes' share" in note for note in model.notes_)
    assert (model.activity_["factor_1"] > 0.5).all()


def test_awkward_tables_stay_finite(clinic, rng):
    labs, codes = clinic["labs"], clinic["codes"]
    cases = [
        {"labs": labs, "copy": labs * 2},
        {"codes": codes, "copy": codes, "opposite": 1 - codes},
        {"one": labs[["lab0"]]},
        {"one": labs[["lab0"]], "flag": codes[["code0"]]},
        {"few": rng.standard_normal((12, 300)), "rows": rng.standard_normal((12, 1))},
    ]
    for views in cases:
        model = GFA().fit(views)
        assert model.converged_ and model.n_components_ < 15
        assert all(np.isfinite(table).all(axis=None) for table in model.impute(views).values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labs: labs.rename(index=str.lower), "'labs' and 'codes', 'bedside' share no rows"),
        (lambda labs: labs.iloc[:8], "10 rows or fewer"),
        (lambda labs: labs.iloc[:0], "no rows or no columns"),
        (lambda labs: labs * 0, "Every column of the view 'labs'"),
        (lambda labs: labs.assign(lab2=np.inf), "view 'labs': Column 'lab2' holds an infinite"),
        (lambda labs: pd.concat([labs, labs.iloc[:1]]), "repeated or empty row labels"),
        (lambda labs: labs.to_numpy()[1:], "cannot be matched without row labels"),
        (lambda labs: labs.assign(mrn=range(400)), "looks like an id"),
    ],
)
def test_a_bad_view_gets_a_clear_error(clinic, change, message):
    with pytest.raises(InputError, match=message):
        GFA().fit(clinic | {"labs": change(clinic["labs"])})


def test_other_mistakes_get_a_clear_error(clinic, model):
    labs = clinic["labs"]
    unlabelled = {"a": labs.reset_index(drop=True), "b": labs.iloc[5:].reset_index(drop=True)}
    mistakes = {
        "without row labels": lambda: GFA().fit(unlabelled),
        "dict of tables": lambda: GFA().fit(labs),
        "twice": lambda: GFA(views={"a": ["lab0", "lab1"], "b": ["lab1"]}).fit(labs),
        "list of columns": lambda: GFA(views={"a": "lab0"}).fit(labs),
        "no column named 'lab9'": lambda: GFA(views={"a": ["lab9"]}).fit(labs),
        "at most 50": lambda: GFA().fit({str(i): labs for i in range(51)}),
        "which no view has": lambda: GFA(column_kinds={"nope": "binary"}).fit(clinic),
        "n_components must": lambda: GFA(n_components=0).fit(clinic),
        "inference must": lambda: GFA(inference="em").fit(clinic),
        "no view named 'lab'": lambda: model.predict(clinic, view="lab"),
        "no view named 'notes'": lambda: model.transform({"notes": labs}),
        "at least one other view": lambda: model.predict({"labs": labs}, view="labs"),
        "view 'labs': The table has no column named 'lab0'": lambda: model.transform({"labs": labs.iloc[:, 1:]}),
        "level must": lambda: model.predict_interval(clinic, view="labs", level=90),
        "factors must name": lambda: model.plot_scores(clinic),
    }
    for message, call in mistakes.items():
        with pytest.raises(InputError, match=message):
            call()
    with pytest.warns(InputWarning, match="new or rare categories"):
        model.transform({"bedside": clinic["bedside"].assign(grade="unheard of")})


def test_a_bound_that_turns_nan_stops_the_fit(clinic, monkeypatch):
    right, calls = ascent._update_loadings, []

    def poisoned(mean, *rest):
        calls.append(right(mean, *rest))
        mean[0, -1] = np.nan if len(calls) > 6 else mean[0, -1]
        return calls[-1]

    monkeypatch.setattr(ascent, "_update_loadings", poisoned)
    with pytest.raises(FloatingPointError, match="diverged"):
        GFA().fit(clinic)
    assert len(calls) == 7


def test_the_cll_example_finds_ighv_and_trisomy_12(data_dir):
    found = cll.markers(GFA().fit(cll.read(data_dir / "cll")))
    assert found.index[0] == "IGHV mutated" and "trisomy12" in found.index[:3]
