"""GFA against known truth: the pattern of activity, pure noise, and the coverage of prediction intervals.

    python -m benchmarks.gfa_recovery [--first-seed 400] [--seeds 10] [--jobs 1]

Intervals are for view "c" of 200 new rows, given the other two views.
"""

import argparse

from benchmarks.common import gather, show
from phenorisk import GFA
from phenorisk.simulate import simulate_views

SHAPES = {"wide": (500, (1000, 500, 200)), "tall": (20_000, (100, 100, 100))}
DESIGNS = {
    "wide": ("wide", {}),
    "tall": ("tall", {}),
    "wide, 20% missing": ("wide", {"missing": 0.2}),
    "tall, 20% missing": ("tall", {"missing": 0.2}),
    "wide, weak, 20% missing": ("wide", {"density": 0.1, "loading_sd": 0.3, "missing": 0.2}),
    "wide, 5% flags, 20% missing": ("wide", {"prevalence": 0.05, "missing": 0.2}),
    "wide, pure noise": ("wide", {"density": 0}),
    "tall, pure noise": ("tall", {"density": 0}),
}
NEW_ROWS = 200


def recover(design, seed):
    shape, options = DESIGNS[design]
    n_rows, widths = SHAPES[shape]
    data = simulate_views(n_rows + NEW_ROWS, widths, **options, random_state=seed)
    model = GFA(n_jobs=1).fit({name: table[:n_rows] for name, table in data.views.items()})
    right, extra = data.pattern(model.transform(data.views).to_numpy(), model.activity_.to_numpy() > 0.5)
    row = {"design": design, "factors": model.n_components_, "exact": right == 24 and not extra}
    if "prevalence" not in options:
        truth = data.complete["c"][n_rows:]
        low, high = model.predict_interval({name: data.views[name][n_rows:] for name in "ab"}, view="c", level=0.9)
        row["covered"] = ((low <= truth) & (truth <= high)).mean(axis=None)
    return [row | {"direct": bool(model.direct_views_)}]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=400, help="seeds below 300 were used in development")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    table = gather(recover, [(design, seed) for design in DESIGNS for seed in seeds], options.jobs)
    summary = table.groupby("design", sort=False).agg(
        all_24_and_no_extra=("exact", "sum"),
        fewest_factors=("factors", "min"),
        most_factors=("factors", "max"),
        least_covered=("covered", "min"),
        most_covered=("covered", "max"),
        direct_effects=("direct", "sum"),
    )
    show(f"Of {options.seeds} seeds", summary)
