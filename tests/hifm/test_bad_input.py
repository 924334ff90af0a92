import numpy as np
import pytest

from phenorisk import HIFM, InputError, InputWarning


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x, y.assign(died=0)), "died"),
        (lambda x, y: (x.assign(site=["c"] * 3 + ["a"] * 997), y), "'c' has 10 rows or fewer"),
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
    "settings", [{"inference": "exact"}, {"n_components": 0}, {"n_draws": 2.5}, {"factor_scores": "laplace"}]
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
    x, y = training
    spoilt = HIFM(population="site", random_state=0).fit(x.assign(age=x["age"].mask(x.index == 0, 7000)), y)
    assert np.abs(spoilt.predict_proba(new[0]) - default.predict_proba(new[0])).mean() < 0.01
