"""Run the study in surgery.toml, and print the tables of docs/case-study.md.

    PHENORISK_DATA=/path/to/data python examples/surgery.py OUTPUT_FOLDER

The data are the Surgery Timing set of the TSHS Resources Portal (https://www.causeweb.org/tshs/surgery-timing/),
saved as surgery_timing/surgery_timing.csv under PHENORISK_DATA. The report hides small counts; these tables do not.
"""

import os
import sys
from pathlib import Path

from phenorisk.study import run_study

STUDY = Path(__file__).with_suffix(".toml")
SHARES = [0.05, 0.1, 0.25]


def with_intervals(table, rows, columns, form):
    cell = f"{{estimate:{form}}} ({{low:{form}}} to {{high:{form}}})"
    cells = [cell.format(**row) for row in table.to_dict("records")]
    return table.assign(cell=cells).pivot_table("cell", rows, columns, aggfunc="first", sort=False)


def referral_tables(referral):
    def chosen(table, metric):
        is_shown = table["capacity"].isin(SHARES) | (table["scenario"] == "rule")
        return table[is_shown & (table["metric"] == metric)].round({"capacity": 3})

    layout = ["outcome", "strategy"], "capacity"
    reached, gaps = chosen(referral.metrics, "events"), chosen(referral.differences, "events")
    yield "Events", referral.totals
    yield "Events among those referred, by share referred", with_intervals(reached, *layout, ".0f")
    yield "The model minus each other strategy", with_intervals(gaps, *layout, "+.0f")
    for metric in ("sensitivity", "specificity", "ppv"):
        yield metric, with_intervals(chosen(referral.metrics, metric), *layout, ".1%")
    yield "Who gains or loses a referral", referral.shifts.iloc[:, :8].round()


def evaluation_tables(evaluation):
    shown = "metric in ['auroc', 'auprc', 'calibration_slope', 'calibration_intercept']"
    rows = ["outcome", "population", "model"]
    yield "Discrimination and calibration", with_intervals(evaluation.metrics.query(shown), rows, "metric", ".3f")
    yield "Clear differences", evaluation.differences.query("better != 'neither'").round(4)
    for name, audit in evaluation.audits.items():
        own = audit.metrics.query(f"{shown} and model == 'HIFM' and outcome == 'complication'")
        yield f"Complications by {name}", with_intervals(own, "population", "metric", ".3f")


if __name__ == "__main__":
    if "PHENORISK_DATA" not in os.environ or len(sys.argv) != 2:
        sys.exit(__doc__)
    result = run_study(STUDY, sys.argv[1])
    print(result.summary, *result.warnings, sep="\n")
    for title, table in (*referral_tables(result.referral), *evaluation_tables(result.evaluation)):
        print(f"\n{title}\n{table.to_string()}")
