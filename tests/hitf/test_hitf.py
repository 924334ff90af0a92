import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from benchmarks.hitf_tasks import n_found
from phenorisk import HITF, InputError, InputWarning, load
from phenorisk.models.hitf import estimator, fitting, inputs, rank, results
from phenorisk.report.phenotypes import phenotype_section
from phenorisk.simulate import simulate_phenotypes
from phenorisk.storage import read_model, write_model

pytestmark = pytest.mark.filterwarnings("ignore::phenorisk.InputWarning")
LISTS = simulate_phenotypes(400, 16, 12, 4, seed=2)


def fit(views, **settings):
    return HITF(**{"n_components": 4, "n_starts": 2, "random_state": 0} | settings).fit(views)


def long(frame):
    return frame.rename_axis(index="patient", columns="code").stack().rename("count").reset_index().query("count > 0")


@pytest.fixture
def views():
    return {name: frame.sort_index(axis=1) for name, frame in LISTS.frames().items()}


@pytest.fixture
def model(views):
    return fit(views)


def test_planted_phenotypes_and_their_number_are_found():
    lists = simulate_phenotypes(2500, 70, 50, 15, seed=4)
    model = HITF(random_state=0).fit(lists.matrices())
    assert 14 <= model.n_components_ <= 17 and n_found(lists, model) >= 14
    assert model.converged_ and model.phenotypes()["stability"].median() > 0.95
    assert model.phenotypes()["share_of_events"].is_monotonic_decreasing


def test_noise_gives_few_phenotypes_which_do_not_recur(rng):
    noise = {"a": rng.poisson(0.2, (600, 40)), "b": rng.poisson(0.2, (600, 40))}
    assert HITF(random_state=0, n_starts=1).fit(noise).n_components_ <= 2
    assert fit(noise, n_components=8).phenotypes()["stability"].max() < 0.7


def test_prevalence_and_names_follow_the_truth(rng):
    groups = rng.random((2000, 2)) < [0.6, 0.2]
    views = {name: pd.DataFrame(rng.poisson(8 * groups), columns=[f"{name}1", f"{name}2"]) for name in "ab"}
    table = fit(views, n_components=2).phenotypes()
    assert table["name"].tolist() == ["a1 | b1", "a2 | b2"]
    np.testing.assert_allclose(table["prevalence"], groups.mean(axis=0), atol=0.005)


def test_a_learned_scale_reproduces_the_totals_and_a_tied_one_does_not(views):
    views["medications"] *= 3
    errors = {}
    for scale in ("learned", "tied"):
        model = fit(views, scale=scale, kinds={"diagnoses": "count"})
        expected = model.transform(views).sum().sum() * model.scales_["medications"]
        errors[scale] = abs(expected / views["medications"].sum().sum() - 1)
    assert errors["learned"] < 0.01 < 0.3 < errors["tied"]


def test_a_large_cohort_is_searched_on_a_sample_and_then_fitted_whole(views, model, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_SEARCHED", 150)
    sampled = fit(views)
    assert sampled.objectives_[-1] == pytest.approx(model.objectives_[-1], rel=2e-4)
    np.testing.assert_allclose(sampled.weights("medications"), model.weights("medications"), atol=0.005)


def test_a_patients_rows_stay_on_one_side_of_the_rank_search(views, monkeypatch):
    sides, take = [], rank.Records.take
    monkeypatch.setattr(rank.Records, "take", lambda self, rows: sides.append(rows) or take(self, rows))
    HITF(n_starts=1, random_state=0).fit(views, groups=np.arange(400) % 100)
    assert sides[0].sum() == 80 and (sides[0].reshape(4, 100) == sides[0][:100]).all()


def test_threads_do_not_change_the_result():
    views = simulate_phenotypes(2500, 40, 70, 4).matrices()
    one, two = (fit(views, n_jobs=n_jobs) for n_jobs in (1, 2))
    pd.testing.assert_frame_equal(one.transform(views), two.transform(views), check_exact=True)
    pd.testing.assert_frame_equal(one.links(), two.links(), check_exact=True)


def test_transform_changes_nothing_and_treats_each_patient_alone(model, views):
    model.phenotypes()
    state, everyone = pickle.dumps(model), model.transform(views)
    few = model.transform({name: view.iloc[[7, 3], ::-1] for name, view in views.items()})
    pd.testing.assert_frame_equal(few, everyone.iloc[[7, 3]], check_exact=True)
    assert pickle.dumps(model) == state


def test_an_absent_view_is_unknown_not_empty(model, views):
    absent = model.transform({"medications": views["medications"]})
    unknown = model.transform(views | {"diagnoses": views["diagnoses"] * np.nan})
    empty = model.transform(views | {"diagnoses": views["diagnoses"] * 0})
    np.testing.assert_allclose(absent.sum(axis=1), unknown.sum(axis=1), atol=0.02)
    assert empty.sum().sum() < 0.6 * absent.sum().sum()


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_numpy(),
        sparse.csr_matrix,
        sparse.coo_array,
        lambda frame: pl.DataFrame(frame.to_dict("list")),
        lambda frame: frame.astype(pd.SparseDtype(int, 0)),
        lambda frame: frame.astype(str),
        lambda frame: frame.astype("Int64"),
        lambda frame: long(frame).sample(frac=1, random_state=0),
        lambda frame: pl.DataFrame(long(frame).set_axis(["mrn", "icd", "n"], axis=1).to_dict("list")),
        lambda frame: long(frame).pipe(lambda rows: rows.loc[rows.index.repeat(rows["count"]), ["code", "patient"]]),
    ],
)
def test_every_form_of_input_gives_the_same_fit(convert, views, model):
    assert views["diagnoses"].any(axis=1).all()
    converted = {name: convert(view) for name, view in views.items()}
    other = fit(converted)
    np.testing.assert_array_equal(other.transform(converted), model.transform(views))
    np.testing.assert_array_equal(other.correspondence(), model.correspondence())


ROWS = st.lists(st.tuples(st.integers(0, 5), st.sampled_from("abcd"), st.integers(1, 4)), min_size=1, max_size=20)


@given(ROWS, ROWS)
def test_long_tables_are_added_up_and_matched_by_patient(first, second):
    tables = {name: pd.DataFrame([(0, "a", 1), *rows]) for name, rows in (("first", first), ("second", second))}
    cohort = inputs.read_training(tables, None, {}, 1)
    for position, table in enumerate(tables.values()):
        expected = table.groupby([0, 1])[2].sum().unstack(fill_value=0).reindex(cohort.patients, fill_value=0)
        np.testing.assert_array_equal(cohort.records.counts(position).toarray(), expected)


def test_ids_match_whatever_their_order_or_type(views, model):
    drugs = views["medications"].sample(frac=1, random_state=0)
    for other in (drugs, drugs.rename(index=str), long(drugs).astype({"patient": float})):
        mixed = views | {"medications": other}
        pd.testing.assert_frame_equal(fit(mixed).transform(mixed), model.transform(views))


def test_codes_keep_their_zeros_and_ignore_case_and_padding():
    codes = pd.DataFrame({"patient": [1, 2, 3, 4, 5], "code": ["042", "42", "Aspirin", " ASPIRIN", None]})
    with pytest.warns(InputWarning, match="no code"):
        model = fit({"a": codes, "b": codes.assign(code=[7, 7, 9, 9, 9])}, n_components=1)
    assert model.correspondence().axes[0].tolist() == ["042", "42", "ASPIRIN"]
    assert model.attribute({"a": ["aspirin"], "b": ["9"]})["target"].unique().tolist() == [9]


def test_stored_zeros_and_repeated_entries_leave_the_users_matrix_alone():
    matrix = sparse.csr_array((np.float32([1, 2, 0]), [0, 0, 1], [0, 3, 3]), (2, 2))
    cohort = inputs.read_training({"a": matrix, "b": matrix}, None, {}, 1)
    assert cohort.records.cells.data.tolist() == [3, 3] and matrix.data.tolist() == [1, 2, 0]


def test_empty_patients_and_items_stay_in_with_nothing(views):
    views["diagnoses"]["never"] = 0
    for view in views.values():
        view.iloc[0] = 0
    assert "never" not in fit(views).weights("diagnoses").index
    model = fit(views, min_patients=1)
    assert any("'never'" in note for note in model.notes_) and any("Nothing is" in note for note in model.notes_)
    assert not model.transform(views).iloc[0].any() and not model.weights("diagnoses").loc["never"].any()
    for method in ("adjusted", "correlation", "paper", "posterior"):
        table = model.correspondence(method=method)
        assert not table.loc["never"].any() and table.notna().all(axis=None)


def test_unseen_items_are_ignored_with_a_warning(views):
    views["diagnoses"]["never"] = 0
    model = fit(views)
    with pytest.warns(InputWarning, match=r"has not learned are ignored \(2 of them"):
        found = model.transform(views | {"diagnoses": views["diagnoses"].assign(new=1, never=1)})
    pd.testing.assert_frame_equal(found, model.transform(views))


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda frame: frame.iloc[30:], {}, "no row for 30 patients"),
        (lambda frame: frame, {"kinds": {"medications": "binary"}}, "counts once"),
        (lambda frame: frame.mask(frame == 2), {}, "unknown, not zero"),
        (lambda frame: pd.concat([long(frame)] * 2), {}, "added up"),
        (lambda frame: long(frame).rename(columns={"count": "n"}), {}, "not 'n'"),
        (lambda frame: long(frame).set_axis(["id", "drug", "n"], axis=1), {}, "'n', is read as the count"),
        (lambda frame: frame.assign(rare=frame.index < 3), {"min_patients": 5}, "fewer than 5 patients have"),
    ],
)
def test_treatments_are_stated(change, settings, message, views):
    with pytest.warns(InputWarning, match=message):
        fit(views | {"medications": change(views["medications"])}, **settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame - 1, "negative"),
        (lambda frame: sparse.csr_array(-frame), "negative"),
        (lambda frame: pd.concat([long(frame), long(frame).head(1).assign(count=-1)]), "negative"),
        (lambda frame: frame / 2, "fractional"),
        (lambda frame: frame.replace(1, np.inf), "over 1,000,000"),
        (lambda frame: frame.assign(note="lots"), "should hold numbers"),
        (lambda frame: long(frame)[:0], "has no rows"),
        (lambda frame: frame * 0, "no item is recorded"),
        (lambda frame: frame.iloc[:-1], "different numbers of rows"),
        (lambda frame: frame.to_numpy()[1:], "different numbers of rows"),
        (lambda frame: frame.rename(index="P{}".format), "shares no patient id"),
        (lambda frame: pd.concat([frame, frame.head(1)]), "missing or repeated"),
        (lambda frame: frame.rename_axis("subject_id").reset_index(), "looks like an id"),
        (lambda frame: frame.where(frame > 0), "as a pivot does"),
        (lambda frame: long(frame.set_axis(range(1, 13), axis=1)).set_axis(["who", "ndc", "n"], axis=1), "ids and"),
        (lambda frame: long(frame).replace({"patient": {0: None}}), "lacks the patient"),
    ],
)
def test_bad_tables_are_refused(change, message, views):
    with pytest.raises(InputError, match=message):
        fit(views | {"medications": change(views["medications"])})


@pytest.mark.parametrize(
    "settings",
    [{"n_components": 0}, {"n_components": 201}, {"scale": "free"}, {"n_starts": 1.5}, {"kinds": {"labs": "count"}}],
)
def test_bad_settings_are_refused(settings, views):
    with pytest.raises(InputError, match=next(iter(settings))):
        fit(views, **settings)


def test_bad_sets_of_views_are_refused(views, model):
    has, given = views.values()
    for call, message in (
        (lambda: fit({"diagnoses": has}), "from 2 to 8 views"),
        (lambda: fit(has), "dictionary of views"),
        (lambda: fit({"a": has.to_numpy(), "b": long(given)}), "with and without patient ids"),
        (lambda: fit({"a": has[:20], "b": given[:20]}, n_components=None), "Set n_components"),
        (lambda: model.transform({"labs": has}), "model's views are"),
        (lambda: model.transform({"diagnoses": given}), "none of the model's columns"),
        (lambda: model.transform({"diagnoses": given.to_numpy()}), "12 columns, but the model had 16"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_it_works_in_a_pipeline(views):
    table, outcome = pd.concat(views.values(), axis=1), views["diagnoses"]["dx_0"]
    for data, columns in ((table, table.columns), (sparse.csr_array(table), range(28))):
        model = HITF(n_components=4, n_starts=1, views={"dx": columns[:16], "rx": columns[16:]}, random_state=0)
        assert cross_val_score(make_pipeline(model, LogisticRegression()), data, outcome, scoring="roc_auc").min() > 0.8
    with pytest.raises(NotFittedError):
        clone(model.fit(data)).transform(data)


def test_cross_validation_prefers_the_planted_rank(views):
    table, columns = pd.concat(views.values(), axis=1), {name: view.columns for name, view in views.items()}
    models = (HITF(n_components=rank, n_starts=1, views=columns, random_state=0) for rank in (2, 4, 12))
    assert np.argmax([cross_val_score(model, table, cv=3).mean() for model in models]) == 1


def test_a_narrow_table_of_counts_as_text_is_still_wide(views):
    narrow = views | {"medications": views["medications"].iloc[:, :3]}
    as_text = narrow | {"medications": narrow["medications"].astype(str)}
    pd.testing.assert_frame_equal(fit(as_text).correspondence(), fit(narrow).correspondence())


def test_results_too_large_for_memory_are_refused(model, views, monkeypatch):
    monkeypatch.setattr(estimator, "MAX_CANDIDATES", 1000)
    monkeypatch.setattr(results, "MAX_CELLS", 100)
    with pytest.raises(InputError, match="fewer at a time"):
        model.attribute(views)
    with pytest.raises(InputError, match="Call links"):
        model.correspondence()


def test_a_saved_model_gives_the_same_answers(views, tmp_path):
    views = {name: view.assign(rare=view.index < 3, edge=view.index < 10) for name, view in views.items()}
    model = fit(views, n_components=None, kinds={"diagnoses": "binary"})
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    for read in (
        lambda m: m.transform(views),
        lambda m: m.phenotypes().drop(columns="prevalence"),
        lambda m: m.rank_search_,
        lambda m: m.correspondence(method="paper"),
    ):
        pd.testing.assert_frame_equal(read(loaded), read(model))
    np.testing.assert_allclose(loaded.phenotypes()["prevalence"], model.phenotypes()["prevalence"], atol=2 / 400)
    both = model.links().merge(loaded.links(), "left", ["source", "target"], suffixes=("", "_saved"))
    large = ~both[["both", "source_only", "target_only", "neither"]].isin(range(1, 11)).any(axis=1)
    assert 0 < large.mean() < 1
    np.testing.assert_allclose(both["strength_saved"][large], both["strength"][large], rtol=0.05)
    likeliest = [m.attribute(views).groupby(["patient", "target"])["source"].first() for m in (loaded, model)]
    assert (likeliest[0] == likeliest[1]).mean() > 0.8  # Few patients lack some of these drugs, so their links go.


def test_a_model_file_has_no_patient_rare_item_or_small_count(views, tmp_path):
    views["diagnoses"] = views["diagnoses"].assign(very_rare=np.arange(400) < 3, uncommon=np.arange(400) < 15)
    model = fit({name: view.rename(index="PAT{}".format) for name, view in views.items()}, min_patients=1)
    with pytest.warns(InputWarning, match="not saved"):
        model.save(tmp_path / "model")
    content, stored = (tmp_path / "model").read_bytes(), read_model(tmp_path / "model")
    assert b"very_rare" not in content and b"PAT1" not in content and b"uncommon" in content
    assert not [name for name, array in stored.arrays.items() if 400 in array.shape]
    cells = ["both", "source_only", "target_only", "neither"]
    assert model.links().query("source == 'uncommon'")[cells].isin(range(1, 11)).any(axis=None)
    assert not load(tmp_path / "model").links()[cells].isin(range(1, 11)).any(axis=None)


@pytest.mark.parametrize("shared", [(6, 7), (54, 55)])
def test_a_small_count_cannot_be_worked_out_from_a_saved_models_links(shared):
    """With one diagnosis each, a drug's total less its other pairs is the hidden pair."""
    rows, found = np.arange(900), []
    for both in shared:
        diagnoses = pd.DataFrame({"a": rows < 60, "b": (rows >= 60) & (rows < 500), "c": rows >= 500})
        drugs = pd.DataFrame({"x": (rows < both) | (rows >= 870 - 1), "y": (rows >= 60) & (rows < 400)})
        drugs["x"] |= (rows == 868) & (both == shared[0])
        model = HITF(n_components=2, n_starts=1, n_jobs=1, random_state=0).fit({"dx": diagnoses, "rx": drugs})
        assert model.correspondence().loc["a", "x"] > 0
        saved = model.as_saved()
        found.append(saved.correspondence().loc["a", "x"])
        assert not (saved.links()[["both", "source_only", "target_only", "neither"]] % 5 > 0).any(axis=None)
    assert found[0] == found[1] and (found[0] > 0) == (shared[0] > 10)


def test_rare_items_are_counted_in_patients_not_rows(views):
    views["diagnoses"]["rare"] = np.arange(400) < 15
    model = HITF(n_components=2, n_starts=1)
    assert "rare" in model.fit(views).weights("diagnoses").index
    assert "rare" not in model.fit(views, groups=np.arange(400) // 2).weights("diagnoses").index


def test_data_too_small_to_save_keeps_every_item(views):
    model = fit({name: view[:8] for name, view in views.items()}, n_components=2)
    assert model.correspondence().shape == (16, 12)
    with pytest.raises(InputError, match="saved only if"):
        model.as_saved()


def test_the_views_setting_does_not_save_a_rare_items_name(views, tmp_path):
    views["diagnoses"]["very_rare"] = np.arange(400) < 3
    table = pd.concat(views.values(), axis=1)
    for data, names in ((table, table.columns), (table.to_numpy(float), range(29))):
        model = HITF(n_components=4, n_starts=1, views={"dx": names[:17], "rx": names[17:]}).fit(data)
        model.save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        assert loaded.views["dx"] == list(names[:16]) and len(model.views["dx"]) == 17
        pd.testing.assert_frame_equal(loaded.transform(data), model.transform(data))


def test_a_model_file_has_no_patients_own_count_among_its_links(views, tmp_path):
    for view, count in zip(views.values(), (1, 7), strict=True):
        view.iloc[:30] = 0
        view["apart"] = count * (view.index < 15)
    views["medications"].loc[0, "rx_0"] = 3
    fit(views).save(tmp_path / "model")
    assert read_model(tmp_path / "model").arrays["links_0_1_posterior_data"].max() <= 1


def test_a_blank_count_does_not_erase_the_patients_other_rows():
    rows = pd.DataFrame({"patient": [1, 1, 2, 2], "code": list("aaab"), "count": [4, np.nan, np.nan, 2]})
    records = inputs.read_training({"first": rows, "second": rows}, None, {}, 1).records
    np.testing.assert_array_equal(records.cells.toarray()[:, :2], [[4, 0], [np.nan, 2]])


def test_groups_match_ids_whatever_their_type():
    groups = pd.Series(["a", "a", "b"], [1, 2, 10])
    assert inputs.read_groups(groups, pd.Index(["1", "10", "2"])).tolist() == [0, 1, 0]


def test_one_patients_codes_in_any_container(model, views):
    codes = {"diagnoses": ["dx_0", "dx_7"], "medications": ["rx_1"]}
    for container in (np.array, pd.array, pd.Index):
        found = model.attribute({name: container(items) for name, items in codes.items()})
        pd.testing.assert_frame_equal(found, model.attribute(codes))
    assert model.transform(codes | {"medications": views["medications"].loc[[7]]}).index.tolist() == [7]
    with pytest.raises(InputError, match="with and without patient ids"):
        model.transform(codes | {"medications": long(views["medications"].loc[[7]])})


def test_a_phenotype_of_one_patient_is_neither_saved_nor_reported(views, tmp_path):
    views["medications"].iloc[0, [0, 5, 9]] = 3000
    model = fit(views, n_components=5)
    [own] = model.personal_
    assert model.transform(views)[own].idxmax() == 0
    with pytest.warns(InputWarning, match=f"not saved: {own}"):
        model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert list(loaded.transform(views)) == list(model.transform(views).drop(columns=own))
    assert loaded.correspondence(method="paper").notna().all(axis=None)
    tables = phenotype_section(model, [], None).tables
    assert own not in set(tables["phenotype_items"]["phenotype"])
    assert tables["phenotypes"].set_index("phenotype").loc[own, "name"] == "hidden"


def test_a_file_whose_parts_disagree_is_refused(model, tmp_path):
    model.save(tmp_path / "model")
    stored = read_model(tmp_path / "model")
    stored.arrays["profiles"] = stored.arrays["profiles"][1:]
    write_model(tmp_path / "model", stored)
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path / "model")


def test_plots_and_summary_show_the_leading_items(model):
    items, strongest = model.phenotype_items(1), model.links().iloc[0]
    figure, heat_map = model.plot_phenotypes(), model.plot_links().axes[0]
    assert [axes.get_yticklabels()[0].get_text() for axes in figure.axes] == items["item"][::2].tolist()
    corner = [labels[0].get_text() for labels in (heat_map.get_yticklabels(), heat_map.get_xticklabels())]
    assert corner == [strongest["source"], strongest["target"]]
    assert model.phenotypes().loc[0, "name"] in model.summary()
