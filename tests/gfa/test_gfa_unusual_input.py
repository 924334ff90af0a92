"""Mistyped values, unusual patients, and tables that do not line up."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from phenorisk import GFA, InputError, InputWarning, load
from phenorisk.models.gfa.results import AT_CAP, LONE_FACTORS
from phenorisk.report.factors import factor_section
from phenorisk.simulate import simulate_views
from phenorisk.storage import read_model


@pytest.fixture
def views():
    return simulate_views(400, (30, 20, 20), random_state=1).views


def with_cell(views, value):
    changed = views["c"].copy()
    changed.iloc[3, 0] = value
    return views | {"c": changed}


@pytest.mark.parametrize("value", [99, -9999, 1e60])
def test_a_mistyped_value_counts_as_a_gap(views, value):
    model, clean = GFA().fit(with_cell(views, value)), GFA().fit(with_cell(views, np.nan))
    assert model.notes_ == ("c: c0: values far beyond the usual range count as missing. Check them.",)
    assert model.schemas_["c"].columns[0].scale == pytest.approx(views["c"]["c0"].std(), rel=0.1)
    np.testing.assert_allclose(model.predict(views, view="c"), clean.predict(views, view="c"), atol=0.15)
    with pytest.warns(InputWarning, match="c0: values far beyond"):
        predicted = clean.predict(with_cell(views, value), view="a")
    assert_frame_equal(predicted, clean.predict(with_cell(views, np.nan), view="a"))


def test_a_long_tail_that_many_rows_share_is_kept(rng, tmp_path):
    table = pd.DataFrame(rng.standard_normal((8000, 3))).add_prefix("lab")
    table["dose"] = np.where(np.arange(8000) < 12, rng.uniform(90, 110, 8000), 0)
    GFA().fit({"labs": table}).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert not model.notes_
    assert_frame_equal(model.impute({"labs": table})["labs"], table)


@pytest.mark.parametrize("options", [{}, {"inference": "gibbs", "n_warmup": 40, "n_draws": 40, "random_state": 0}])
@pytest.mark.parametrize("n_visits", [1, 4])
def test_an_unusual_patients_row_is_not_stored(rng, tmp_path, options, n_visits):
    views, row = simulate_views(200, (300, 50, 50), random_state=1).views, 4 * rng.standard_normal(300)
    views["a"].iloc[:n_visits] += row
    views["b"] = views["b"] + views["a"].to_numpy()[:, :50]
    model = GFA(**options).fit(views, groups=np.arange(200) // n_visits)
    assert LONE_FACTORS in model.notes_ and LONE_FACTORS in factor_section(model, None, {}).context["verdict"]
    model.save(tmp_path / "m")
    standard = row / [column.scale for column in model.schemas_["a"].columns]
    for name, values in read_model(tmp_path / "m").arrays.items():
        if values.ndim > 1 and max(values.shape) >= 300 and name != "factors.variance":
            lines = np.moveaxis(values, np.argmax(values.shape), -1).reshape(-1, max(values.shape))[:, :300]
            assert max(abs(np.corrcoef(line, standard)[0, 1]) for line in lines if line.std()) < 0.5, name
    assert "a" in model.direct_views_ and abs(np.corrcoef(model._model.effects[0].offset, standard)[0, 1]) < 0.5
    assert_frame_equal(load(tmp_path / "m").transform(views), model.transform(views))


def test_counting_a_factor_as_noise_keeps_each_columns_distribution():
    views = simulate_views(300, (30, 20, 20), prevalence=0.2, random_state=1).views
    model = GFA().fit(views)
    whole, blank = model._model.posterior, model.check_data(views).cells.take(slice(1))
    blank.flags[:], blank.numbers[:] = -1, np.nan
    part, columns = whole.without(np.arange(model.n_components_) < 3), np.arange(70)
    before, after = whole.read(blank, columns), part.read(blank, columns)
    np.testing.assert_allclose(after.estimate, before.estimate, atol=0.01)
    totals = (after.variance + part.noise_variance)[0, 20:], (before.variance + whole.noise_variance)[0, 20:]
    np.testing.assert_allclose(*totals, rtol=0.02)
    assert (part.noise_variance[:20] == 1).all()


def test_a_fit_at_its_cap_says_so(views):
    assert AT_CAP in factor_section(GFA(n_components=2).fit(views), None, {}).headline


def test_unnamed_columns_of_another_width_are_refused(views, tmp_path):
    arrays = {name: table.to_numpy() for name, table in views.items()}
    GFA().fit(arrays).save(tmp_path / "m")
    for wrong in (arrays["a"], pd.DataFrame(arrays["a"])):
        with pytest.raises(InputError, match="'b' has 30 unnamed columns, but the model was fitted on 20"):
            load(tmp_path / "m").transform({"b": wrong})
    table = np.hstack(list(arrays.values()))
    model = GFA(views={"a": range(30), "b": range(30, 70)}).fit(table)
    assert model.transform(table).shape[0] == 400
    with pytest.raises(InputError, match="X has 71 unnamed columns"):
        model.transform(np.c_[np.arange(400), table])


def test_row_numbers_are_not_matched_with_ids(views):
    with pytest.raises(InputError, match="'b' cannot be matched without row labels"):
        GFA().fit({"a": views["a"].set_axis(pd.Index(range(1, 401), name="id")), "b": views["b"]})


def test_groups_match_by_label(views):
    labs = views["a"].assign(ward=np.where(np.arange(400) < 20, "private suite", np.tile(["east", "west"], 200)))
    groups = pd.Series(np.arange(400) // 5).sample(frac=1, random_state=0)
    assert "ward=private suite" not in set(GFA().fit({"labs": labs}, groups=groups).columns_["column"])
