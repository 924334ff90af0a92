"""What `benchmarks.everything` times: each family's inputs, its calls, and a peer or floor for each call.

A call takes its family's inputs as one namespace, `d`, and runs in a folder of that family and size.
"""

import inspect
import io
import pickle
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.calibration import calibration_curve
from sklearn.decomposition import NMF, FactorAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.multioutput import MultiOutputClassifier

from phenorisk import GFA, HIFM, HITF, FusedLogistic, evaluation, load, plots, simulate
from phenorisk.cli import app
from phenorisk.evaluation import drift
from phenorisk.simulate.hospital import OUTCOMES
from phenorisk.study.demo import EXTRACT
from phenorisk.tables import Schema

SEED = 90417  # no test, default or other benchmark uses it
OF_DRAWS = ("posterior_draws", "diagnostics")
SHORT_CHAINS = {"inference": "gibbs", "n_chains": 2, "n_warmup": 50, "n_draws": 100}


class Case(NamedTuple):
    name: str
    call: Callable
    peer: tuple[str, Callable]
    keeps: str | None = None
    """Later cases need this one. They find its result as `d.<keeps>`, and its peer's as `d.peer_<keeps>`."""
    command: str | None = None


class Family(NamedTuple):
    small: int
    usual: int
    inputs: Callable[[int], dict]
    cases: list[Case]


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")


def one_line(d):
    from matplotlib.figure import Figure

    figure = Figure()
    figure.subplots().plot([0, 1])
    drawn(figure)


ONE_LINE = "a plot of one line", one_line
PICKLE = "pickle the model", lambda d: pickle.loads(pickle.dumps(d.model))
READ = "pandas.read_csv", lambda d: [pd.read_csv(path) for path in d.files]
BOOSTING = "untuned boosting", lambda d: MultiOutputClassifier(HistGradientBoostingClassifier()).fit(d.plain, d.y)
ANALYSIS = "FactorAnalysis", lambda d: FactorAnalysis(10).fit(d.plain)
LOGISTIC = "one LogisticRegression", lambda d: LogisticRegression().fit(d.plain, d.y)


def method(name, d):
    """Call a model's method with those inputs that its required arguments name."""
    bound = getattr(d.model, name)
    needed = [
        key for key, parameter in inspect.signature(bound).parameters.items() if parameter.default is parameter.empty
    ]
    result = bound(**{key: getattr(d, key) for key in needed})
    return drawn(result) if name.startswith("plot_") else result


def estimator_cases(kind, fit, peer, applying):
    """The fit, then every public method: a new one is timed without being listed."""
    ours = {
        name: value for base in kind.__mro__ if "phenorisk" in base.__module__ for name, value in vars(base).items()
    }
    public = {name: value for name, value in ours.items() if not name.startswith("_")}
    attributes = [name for name, value in public.items() if isinstance(value, property)]
    apply = f"the peer's {applying}", lambda d: getattr(d.peer_model, applying)(d.plain)
    cases = [Case("fit", fit, peer, "model")]
    for name, value in public.items():
        if inspect.isfunction(value) and name not in ("fit", "check_settings", "recalibrated", "covariance", *OF_DRAWS):
            takes_rows = "X" in inspect.signature(value).parameters
            floor = ONE_LINE if name.startswith("plot_") else apply if takes_rows else PICKLE
            cases.append(Case(name, partial(method, name), floor, "saved" if name == "save" else None))
    return [
        *cases,
        Case("load", lambda d: load(d.path), PICKLE),
        Case("attributes", lambda d: [getattr(d.model, name, None) for name in attributes], PICKLE),
    ]


def sampler_cases(fit, peer):
    of_draws = [Case(name, partial(method, name), PICKLE) for name in OF_DRAWS]
    return [Case("fit", partial(fit, **SHORT_CHAINS), peer, "model"), *of_draws]


def operations(n_rows):
    hospital = simulate.simulate_hospital(n_rows, seed=SEED)
    table = hospital.operations
    X = table.drop(columns=[*OUTCOMES, "patient_id"]).select_dtypes("number").join(table[["sex", "procedure"]])
    X["population"] = np.where(table["age"] >= 75, "target", "other")
    return {
        "X": X,
        "y": table[list(OUTCOMES)],
        "plain": pd.get_dummies(X).astype(float),
        "patients": table["patient_id"],
        "risks": hospital.true_risks,
        "priority": evaluation.priority,
        "n_reasons": 3,
    }


def predictions(n_rows):
    d = operations(n_rows)
    schema = Schema.learn(d["X"])
    return d | {
        "models": {
            "true": d["risks"],
            "blurred": d["risks"].sample(frac=1, random_state=SEED).to_numpy() / 2 + d["risks"] / 2,
        },
        "shared": {"groups": d["X"][["sex"]], "patients": d["patients"], "seed": SEED},
        "times": np.datetime64("2020-01-06") + np.random.default_rng(SEED).integers(730, size=n_rows),
        "schema": schema,
        "encoded": schema.encode(d["X"]),
        "population": pd.Categorical(d["X"]["population"]),
        "event": d["y"].iloc[:, 0],
    }


def views(n_rows):
    X = simulate.simulate_views(n_rows, (100, 50, 30), missing=0.1, prevalence=0.2, random_state=SEED).views
    return {"X": X, "plain": pd.concat(X, axis=1).fillna(0).to_numpy(float), "view": "b"}


def lists(n_patients):
    X = simulate.simulate_phenotypes(n_patients, 100, 80, 12, seed=SEED).frames()
    return {"X": X, "plain": pd.concat(X, axis=1).to_numpy(float), "view": "diagnoses"}


def subgroups(n_rows):
    planted = simulate.simulate_subgroups("three", n_rows=n_rows, seed=SEED)
    return {"X": planted.X, "y": planted.y, "plain": planted.X}


def hospitals(n_rows):
    planted = simulate.simulate_units(n_units=n_rows // 200, seed=SEED)
    return {"X": planted.X, "y": planted.y, "plain": planted.X.drop(columns="hospital")}


def flat_table(n_rows):
    for seed, name in enumerate(["past.csv", "later.csv"], SEED):
        simulate.simulate_hospital(n_rows, seed=seed).operations.to_csv(name, index=False)
    return {"files": ["later.csv"]}


def raw_extract(n_patients):
    """The demo's study on other patients, without the optional sections: their models have their own families."""
    for seed, folder in enumerate([Path(EXTRACT), Path("later")], SEED):
        folder.mkdir()
        for name, table in simulate.simulate_extract(n_patients, seed=seed).tables.items():
            table.to_csv(folder / f"{name}.csv", index=False)
    Path("study.toml").write_text((files("phenorisk.study") / "demo.toml").read_text().partition("[phenotypes]")[0])
    return {"files": list(Path("later").iterdir())}


def in_this_process(line, d):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        if app(line.split(), standalone_mode=False):
            raise RuntimeError(f"phenorisk {line} failed")


def commands(data, init):
    lines = {
        "init": f"init {init} --force",
        "check": "check study.toml",
        "cohort": "cohort study.toml",
        "run": "run study.toml",
        "score": f"score results/model.phenorisk {data}",
        "score --capacity": f"score results/model.phenorisk {data} --capacity 20",
        "validate": f"validate results/model.phenorisk {data}",
    }
    return [
        Case(name, partial(in_this_process, line), READ, name if name in ("init", "run") else None, line)
        for name, line in lines.items()
        if name != "cohort" or not data.endswith(".csv")
    ]


def refer(d, **capacity):
    return evaluation.compare_referral(d.y, d.models, rule=d.X["age"] >= 80, age=d.X["age"], **d.shared, **capacity)


def rivals(d):
    codes = d.population.codes
    return evaluation.rival_predictions(d.encoded, d.y.to_numpy(float), [True] * 3, codes, d.encoded, codes, seed=SEED)


def plot(name, table):
    return Case(f"plot_{name}", lambda d: drawn(getattr(plots, f"plot_{name}")(*table(d))), ONE_LINE)


AUROC = "AUROCs, no intervals", lambda d: [roc_auc_score(d.y, risks) for risks in d.models.values()]
SORT = "sort the risks", lambda d: d.risks.sum(axis=1).sort_values()
FOLDS = "StratifiedGroupKFold", lambda d: next(StratifiedGroupKFold().split(d.X, d.event, d.patients))
DESCRIBE = "DataFrame.describe", lambda d: d.X.describe(include="all")
SENSITIVITY = "scenario == 'curve' and metric == 'sensitivity' and outcome == 'death_90d'"
EVALUATION = [
    Case(
        "evaluate", lambda d: evaluation.evaluate(d.y, d.models, populations=d.population, **d.shared), AUROC, "result"
    ),
    Case(
        "curves",
        lambda d: d.result.curves(),
        ("calibration_curve", lambda d: calibration_curve(d.event, d.risks.iloc[:, 0])),
        "curves",
    ),
    Case("compare_referral", lambda d: refer(d, share=0.1), SORT, "referral"),
    Case("compare_referral, weekly", lambda d: refer(d, slots_per_week=len(d.y) / 1000, times=d.times), SORT),
    Case("priority", lambda d: evaluation.priority(d.risks), SORT),
    Case("rival_predictions", rivals, BOOSTING),
    Case("recalibrate", lambda d: evaluation.recalibrate(d.y, d.risks, [True] * 3, d.population, d.patients), AUROC),
    Case(
        "find_leaks",
        lambda d: evaluation.find_leaks(d.encoded, d.schema, d.y),
        ("DataFrame.corr", lambda d: d.plain.corr()),
    ),
    Case("split_by_patient", lambda d: evaluation.split_by_patient(d.patients, d.event, 0.3, SEED), FOLDS),
    Case("folds_by_patient", lambda d: evaluation.folds_by_patient(d.patients, d.event, 5, SEED), FOLDS),
    Case("split_by_time", lambda d: evaluation.split_by_time(d.patients, d.times, 0.3), SORT),
    Case("summarise", lambda d: drift.summarise(d.X, d.risks, d.schema), DESCRIBE, "baseline"),
    Case("find_drift", lambda d: drift.find_drift(d.baseline, d.X, d.risks, d.schema), DESCRIBE),
    *(plot(name, lambda d: [d.curves]) for name in ("roc", "precision_recall", "calibration")),
    plot("smooth_calibration", lambda d: [d.result.calibration]),
    plot("net_benefit", lambda d: [d.result.net_benefit]),
    plot("capacity", lambda d: [d.referral.metrics.query(SENSITIVITY), 0.1]),
]


def fit_hifm(d, **settings):
    return HIFM(population="population", random_state=SEED, **settings).fit(d.X, d.y, groups=d.patients)


def fit_gfa(d, **settings):
    return GFA(random_state=SEED, **settings).fit(d.X)


def fit_hitf(d):
    return HITF(random_state=SEED).fit(d.X)


def fit_fusion(d, **settings):
    return FusedLogistic(exposure="x", **settings).fit(d.X, d.y)


def recalibrated(d):
    fit = evaluation.recalibrate(d.y, d.risks, [True] * 3, pd.Categorical(d.X["population"]))
    return d.model.recalibrated(fit.recalibration)


HIFM_MORE = [
    Case("covariance", lambda d: d.model.covariance("target"), PICKLE),
    Case("recalibrated, with its fit", recalibrated, PICKLE),
]
FACTORISING = "NMF, rank given", lambda d: NMF(12, solver="mu", beta_loss="kullback-leibler").fit(d.plain)
FLAT_INIT = "past.csv --id patient_id --target age>=75 " + " ".join(f"--outcome {name}" for name in OUTCOMES)
FAMILIES = {
    "HIFM": Family(1000, 10_000, operations, estimator_cases(HIFM, fit_hifm, BOOSTING, "predict_proba") + HIFM_MORE),
    "HIFM-gibbs": Family(1000, 3000, operations, sampler_cases(fit_hifm, BOOSTING)),
    "GFA": Family(200, 3000, views, estimator_cases(GFA, fit_gfa, ANALYSIS, "transform")),
    "GFA-gibbs": Family(200, 1000, views, sampler_cases(fit_gfa, ANALYSIS)),
    "HITF": Family(500, 2000, lists, estimator_cases(HITF, fit_hitf, FACTORISING, "transform")),
    "FusedLogistic": Family(
        2000, 8000, subgroups, estimator_cases(FusedLogistic, fit_fusion, LOGISTIC, "predict_proba")
    ),
    "FusedLogistic-units": Family(2000, 8000, hospitals, [Case("fit", partial(fit_fusion, unit="hospital"), LOGISTIC)]),
    "evaluation": Family(1000, 5000, predictions, EVALUATION),
    "flat": Family(1500, 5000, flat_table, commands("later.csv", FLAT_INIT)),
    "extract": Family(1500, 3000, raw_extract, commands("later", f"{EXTRACT} -o guessed.toml")),
}
