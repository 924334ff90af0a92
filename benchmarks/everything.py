"""Time every public call and every command, at three sizes, beside a peer or a floor.

python -m benchmarks.everything [--only PATTERN] [--sizes small usual tenfold] [--cpu]

Each line has a process of its own, which goes up through the sizes. `cold` is its first call, at the first size; for
a command, it is a whole new `phenorisk`. The rest are warm. MB is the process's peak, inputs and imports included.
"""

import argparse
import os
import pickle
import re
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from functools import partial
from multiprocessing import set_forkserver_preload
from pathlib import Path
from types import SimpleNamespace

from benchmarks.common import in_fresh_process, peak_megabytes
from benchmarks.everything_cases import FAMILIES, SEED

SIZES = ("small", "usual", "tenfold")
MOST_GROWTH = 12
ENOUGH_SECONDS, MOST_REPEATS = 0.05, 5
FIRST_FITS = """
from types import SimpleNamespace
from benchmarks.everything_cases import FAMILIES
for family in map(FAMILIES.get, ["HIFM", "GFA", "HITF", "FusedLogistic"]):
    family.cases[0].call(SimpleNamespace(**family.inputs(family.small)))
"""
# It joins every pair of rows, so it has one size.
PER_PATIENT = f"""
from phenorisk import reproduce_per_patient_fusion, simulate
planted = simulate.simulate_subgroups(n_rows=100, seed={SEED})
reproduce_per_patient_fusion(planted.X[["x", "w0"]], planted.y, exposure="x")
"""
ONCE = {
    "start python, import pandas (the floor)": ["-c", "import pandas"],
    "start import all four estimators": ["-c", "from phenorisk import GFA, HIFM, HITF, FusedLogistic"],
    "start --help": ["-m", "phenorisk", "--help"],
    "start demo": ["-m", "phenorisk", "demo"],
    "start per-patient fusion, 100 rows": ["-c", PER_PATIENT],
    "compile four small fits, empty Numba cache": ["-c", FIRST_FITS],
}
LINE = "{:<42}{:>8}{:>8}{:>8}{:>8}{:>7}{:>7}{:>7}{:>7}{:>9}  {}"


def processor_time():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed(clock, call, most_repeats=1):
    """The best time, and the result. Only quick calls are repeated."""
    times = []
    while len(times) < most_repeats and sum(times) < ENOUGH_SECONDS:
        start = clock()
        result = call()
        times.append(clock() - start)
    return min(times), result


def python(arguments, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)


def make_inputs(name, folders):
    family = FAMILIES[name]
    for size, folder in folders.items():
        folder.mkdir()
        with chdir(folder):
            inputs = family.inputs(10 * family.usual if size == "tenfold" else getattr(family, size))
            Path("inputs").write_bytes(pickle.dumps(SimpleNamespace(path="model.phenorisk", **inputs)))


def measure(name, position, folders, clock):
    warnings.simplefilter("ignore")
    case, row = FAMILIES[name].cases[position], {}
    for size, folder in folders.items():
        with chdir(folder):
            d = pickle.loads(Path("inputs").read_bytes())
            if not row:
                row["cold"] = timed(clock, partial(case.call, d))[0]
                if case.command:
                    row["cold"] = timed(clock, partial(python, ["-m", "phenorisk", *case.command.split()]))[0]
            row[size], result = timed(clock, partial(case.call, d), MOST_REPEATS)
            row[f"{size} MB"] = peak_megabytes()
            if case.keeps:
                Path("inputs").write_bytes(pickle.dumps(SimpleNamespace(**vars(d), **{case.keeps: result})))
    # The peer goes last, so that its memory is not counted.
    with chdir(folders.get("usual", folder)):
        d = pickle.loads(Path("inputs").read_bytes())
        row["peer"], result = min((timed(clock, partial(case.peer[1], d)) for _ in range(2)), key=lambda run: run[0])
        if case.keeps:
            Path("inputs").write_bytes(pickle.dumps(SimpleNamespace(**vars(d), **{f"peer_{case.keeps}": result})))
    return row


def line(label, row, peer=""):
    times = [f"{row[key]:.3f}" if key in row else "" for key in ("cold", *SIZES, "peer")]
    memory = [f"{row[f'{size} MB']:.0f}" if size in row else "" for size in SIZES[1:]]
    growth = ["", ""]
    if "usual" in row and "tenfold" in row:
        ratios = row["tenfold"] / row["usual"], row["tenfold MB"] / row["usual MB"]
        growth = [f"{ratio:.1f}{'!' * (ratio > MOST_GROWTH)}" for ratio in ratios]
    print(LINE.format(label, *times[:-1], growth[0], *memory, growth[1], times[-1], peer).rstrip(), flush=True)


def main(only, sizes, clock, root):
    set_forkserver_preload(["benchmarks.everything_cases"])
    print(f"Seconds and MB. Growth is from usual to tenfold, with ! if over {MOST_GROWTH}. The peer is at usual.")
    print(LINE.format("", "cold", *SIZES, "growth", "MB", "10x MB", "growth", "peer", ""))
    for name, family in FAMILIES.items():
        asked = [j for j, case in enumerate(family.cases) if re.search(only, f"{name} {case.name}")]
        if not asked:
            continue
        print(f"{name}: {family.small:,}, {family.usual:,} and {10 * family.usual:,} rows")
        folders = {size: root / f"{name} {size}" for size in SIZES if size in sizes}
        in_fresh_process(make_inputs, name, folders)
        for position, case in enumerate(family.cases[: asked[-1] + 1]):
            if position in asked or case.keeps:
                line(f"  {case.name}", in_fresh_process(measure, name, position, folders, clock)[0], case.peer[0])
    for label, arguments in ONCE.items():
        if re.search(only, label):
            cache = {"NUMBA_CACHE_DIR": str(root / "cache")} if label.startswith("compile") else {}
            with chdir(root):
                line(label, {"cold": timed(clock, partial(python, arguments, **cache))[0]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="PATTERN", help='such as "GFA", "extract run" or "plot_"')
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(options.only, options.sizes, processor_time if options.cpu else time.perf_counter, Path(folder))
