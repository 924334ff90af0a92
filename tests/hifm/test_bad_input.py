import numpy as np
import pytest

from phenorisk import HIFM, InputError, InputWarning


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x, y.assign(died=0)), "died"),
        (lambda x, y: (x.assign(site=["c"] * 3 + ["a"] * 997), y), "'c' has 10 patients or fewer"),
        (lambda x, y: (x.assign(site=x["site"].mask(x.index == 4)), y), "missing in some rows"),
        (lambda x, y: (x.assign(age=x["age"].mask(x.index == 4, np.inf)), y), "age"),
        (lambda x, y: (x.join(y), y), "holds the outcome"),
        (lambda x, y: (x, y.iloc[1:]), "row for row"),
        (lambda x, y: (x, y.iloc[::-1]), "another order"),
        (lambda x, y: (x.drop(columns="site"), y), "site"),
        (lambda x, y: (x[["site"]].assign(constant=1), y), "neither constant nor empty"),
    ],
)
def test_a_fit_is_refused_with_its_cause(new, spoil, message):
    with pytest.raises(InputError, match=message):
        HIFM(population="site").fit(*spoil(*new))


@pytest.mark.parametrize(
    "settings",
    [{"inference": "exact"}, {"n_components": 0}, {"n_draws": 2.5}, {"random_state": -1}, {"factor_scores": "laplace"}],
)
def test_a_bad_setting_is_named(new, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        HIFM(**settings).fit(*new)


def test_treatments_are_stated(new):
    x, y = new[0].assign(constant=1, empty=np.nan), new[1].assign(died=new[1]["died"] * (new[0]["site"] == "a"))
    model = HIFM(population="site", random_state=0).fit(x, y)
    assert all(word in " ".join(model.notes_) for word in ("is constant", "is empty", "no 'died' events"))
    assert 0 < model.predict_risk(x.query("site == 'b'"))["risk_died"].mean() < 0.05


def test_scoring_refuses_a_missing_column_and_an_unknown_population(default, new):
    with pytest.raises(InputError, match="albumin"):
        default.predict_risk(new[0].drop(columns="albumin"))
    with pytest.raises(InputError, match="does not know the population 'c'"):
        default.predict_risk(new[0].assign(site="c"))


def test_a_new_category_is_a_stated_gap(default, new):
    with pytest.warns(InputWarning, match="ward"):
        risks = default.predict_proba(new[0].assign(ward="south"))
    np.testing.assert_allclose(risks, default.predict_proba(new[0].assign(ward=None)))


def test_a_populations_letter_case_does_not_matter(default, new):
    x, y = new
    typed = x.assign(site=x["site"].mask(x.index % 3 == 0, x["site"].str.upper() + " "))
    np.testing.assert_array_equal(default.predict_proba(typed), default.predict_proba(x))
    assert HIFM(population="site").fit(typed, y).populations_ == ("a", "b")


def test_one_mistyped_value_barely_moves_the_fit(default, training, new):
    x, y = (table.copy() for table in training)
    x.loc[0, "age"] = y.loc[1, "stay"] = 99_999
    spoilt = HIFM(population="site", random_state=0).fit(x, y)
    assert "stay: values over 100 standard deviations" in " ".join(spoilt.notes_)
    assert (spoilt.predict_risk(new[0]) - default.predict_risk(new[0])).abs().mean().max() < 0.02
    np.testing.assert_allclose(spoilt.coefficients()["estimate"], default.coefficients()["estimate"], atol=0.05)


def test_unnamed_columns_must_be_as_many_as_in_the_fit(rng):
    x = rng.standard_normal((200, 5))
    model = HIFM().fit(x[:, 1:], x[:, 1] > 0)
    with pytest.raises(InputError, match="5 unnamed columns"):
        model.predict(x)


def test_a_model_file_does_not_describe_one_patient(new, tmp_path):
    """Patient 0 has 12 rows, a rare diagnosis, a drug that nobody else takes, and a great age."""
    x, y = new
    theirs = x.index < 12
    x = x.assign(
        dose=137.25 * theirs + (x.index == 20), age=x["age"].mask(theirs, 150), ward=x["ward"].mask(theirs, "kuru")
    )
    model = HIFM(population="site", random_state=0).fit(x, y, groups=x.index * ~theirs)
    model.save(tmp_path / "model")
    assert b"kuru" not in (tmp_path / "model").read_bytes()
    assert "dose: left out, because it varies in 10 patients or fewer." in model.notes_
    age = model.schema_.columns[0]
    assert age.mean + age.scale * model._fitted.layer.terms.limits.max() < 120
