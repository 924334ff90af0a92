"""Tables 1 to 3 of the HIFM paper, rerun with its three rivals, and the default model's count of factors."""

import argparse
import warnings

import numpy as np
from sklearn.linear_model import ElasticNetCV, LogisticRegression, LogisticRegressionCV
from sklearn.metrics import mean_squared_error, roc_auc_score

from benchmarks.common import PUBLISHED, gather, show
from phenorisk import HIFM
from phenorisk.simulate.factors import paper_truth

POPULATIONS = np.repeat([0, 1], [400, 600])
ACTIVE_WEIGHT = 0.05


def penalised(x, y, binary, mixes):
    """Ten-fold cross-validation on standardised columns. Returns the coefficients in the columns' own units."""
    scale = x.std(axis=0)
    x = (x - x.mean(axis=0)) / scale
    if not binary:
        return ElasticNetCV(l1_ratio=mixes, alphas=30, cv=10, tol=1e-3).fit(x, y).coef_ / scale
    solver = "liblinear" if mixes == [1.0] else "saga"
    settings = {"solver": solver, "tol": 1e-2, "random_state": 0}
    search = LogisticRegressionCV(
        Cs=np.geomspace(0.005, 1, 8),
        l1_ratios=mixes,
        cv=10,
        scoring="neg_log_loss",
        use_legacy_attributes=False,
        **settings,
    ).fit(x, y)
    return (
        LogisticRegression(C=search.C_, l1_ratio=search.l1_ratio_, **settings | {"tol": 1e-4}).fit(x, y).coef_[0]
        / scale
    )


def rivals(x, y, binary):
    """Each rival's coefficients (population, predictor)."""
    both = np.hstack([x, x * (POPULATIONS[:, None] == 0)])
    shared, extra = penalised(both, y, binary, [1.0]).reshape(2, -1)
    return {
        "elastic net": np.tile(penalised(x, y, binary, [0.1, 0.5, 0.9]), (2, 1)),
        "lasso": np.tile(penalised(x, y, binary, [1.0]), (2, 1)),
        "hierarchical lasso": np.array([shared + extra, shared]),
    }


def one_data_set(p, binary, seed):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([p, binary, seed])
    truth = paper_truth(p, 25 * binary, rng)
    table, new = truth.sample(POPULATIONS, rng), truth.sample(POPULATIONS, rng)
    x, y, is_flag = table[:, 1:], table[:, 0], np.arange(1, p) < truth.n_binary
    model = HIFM(**PUBLISHED, n_warmup=1000, n_draws=1000, n_jobs=1, random_state=0).fit(x, y, population=POPULATIONS)
    estimates = model.coefficients(latent=True)["estimate"].to_numpy().reshape(2, -1)
    coefficients = {"HIFM": estimates / np.where(is_flag, 1, x.std(axis=0))} | rivals(x, y, binary)
    predictions = {
        name: ((new[:, 1:] - x.mean(axis=0)) * slopes[POPULATIONS]).sum(axis=1) + y.mean()
        for name, slopes in coefficients.items()
    }
    predictions["HIFM"] = model.predict_risk(new[:, 1:], population=POPULATIONS).iloc[:, 0]
    case, score = (
        {"p": p, "outcome": "binary" if binary else "continuous"},
        roc_auc_score if binary else mean_squared_error,
    )
    rows = []
    for name, slopes in coefficients.items():
        errors = 1e3 * ((slopes - truth.coefficients()) ** 2).mean(axis=1)
        rows.append(
            case | {"method": name, "score": score(new[:, 0], predictions[name])} | by_population("error", errors)
        )
    if p == 50:
        rescaled = np.where(is_flag, x, x * 10 ** rng.uniform(-3, 3, p - 1) + 100)
        default = HIFM(n_jobs=1, random_state=0)
        counts = {
            "true weight above 0.05": (truth.weights > ACTIVE_WEIGHT).sum(axis=1),
            "published, weight above 0.05": (model.factors()["weight"] > ACTIVE_WEIGHT)
            .to_numpy()
            .reshape(2, -1)
            .sum(1),
            "published, by evidence": model.n_active_factors_,
            "default": default.fit(x, y, population=POPULATIONS).n_active_factors_,
            "default, other units": default.fit(rescaled, y, population=POPULATIONS).n_active_factors_,
        }
        rows += [case | {"count": name} | by_population("factors", count) for name, count in counts.items()]
    return rows


def by_population(name, values):
    return {f"{name}, population {code + 1}": value for code, value in enumerate(values)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    cases = [(p, binary, seed) for p in (50, 100) for binary in (False, True) for seed in range(arguments.data_sets)]
    results = gather(one_data_set, cases, arguments.jobs)
    scores = results.groupby(["outcome", "p", "method"], sort=False)["score"]
    show("Table 1: MSE, or AUC for a binary outcome", scores.agg(["mean", "median", "min", "max"]))
    errors = results.query("p == 100").groupby(["outcome", "method"], sort=False)[list(results.filter(like="error"))]
    show("Table 2: 1,000 times the coefficients' MSE, at p = 100", errors.agg(["median", "min", "max"]), 2)
    counts = results.groupby(["outcome", "count"], sort=False)[list(results.filter(like="factors"))]
    show("Table 3: factors, at p = 50", counts.mean(), 2)
