"""Thirty-day death and complications after elective surgery, with patients of 75 and over as the target.

    PHENORISK_DATA=/path/to/data python examples/surgery.py OUTPUT_FOLDER

The data are the Surgery Timing set of the TSHS Resources Portal (https://www.causeweb.org/tshs/surgery-timing/),
saved as surgery_timing/surgery_timing.csv under PHENORISK_DATA.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

LEFT_OUT = [
    *("ccsMort30Rate", "ccsComplicationRate"),  # each procedure's outcome rates in these very rows: a leak
    *("mortality_rsi", "complication_rsi"),  # another model's scores
    *("hour", "dow", "month", "moonphase"),  # about the schedule, not the patient
]


def commands(data: Path, folder: Path) -> list[list[str]]:
    study = str(folder / "study.toml")
    roles = ["--outcome", "mort30", "--outcome", "complication", "--target", "age >= 75"]
    drops = [word for name in LEFT_OUT for word in ("--drop", name)]
    return [
        ["init", str(data), "-o", study, *roles, *drops],
        ["run", study, "-o", str(folder)],
        ["score", str(folder / "model.phenorisk"), str(data), "-o", str(folder / "scores.csv")],
    ]


if __name__ == "__main__":
    if "PHENORISK_DATA" not in os.environ or len(sys.argv) != 2:
        sys.exit(__doc__)
    data = Path(os.environ["PHENORISK_DATA"], "surgery_timing", "surgery_timing.csv")
    for arguments in commands(data, Path(sys.argv[1])):
        print("$ phenorisk", shlex.join(arguments), flush=True)
        if status := subprocess.call([sys.executable, "-m", "phenorisk", *arguments]):
            sys.exit(status)
