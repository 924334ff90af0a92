"""The study of cohort_speed on a throwaway PostgreSQL with default settings and no index, beside the Parquet files.

    python -m benchmarks.warehouse_speed [--events 200000 2000000] [--text-ids]

The server's CPU time is read from /proc, so this needs Linux.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.cohort_speed import STUDY, measure, simulate, with_phenorisk
from benchmarks.common import in_fresh_process, show
from tests.warehouse.servers import read_file, start_postgres


def server_seconds(server):
    """Of the server's processes that have ended."""
    time.sleep(1)
    process = (server.folder / "data" / "postmaster.pid").read_text().split()[0]
    return sum(map(int, Path("/proc", process, "stat").read_text().split()[15:17])) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--text-ids", action="store_true")
    arguments, rows = parser.parse_args(), {}
    with start_postgres() as server:
        for n_events in arguments.events:
            with tempfile.TemporaryDirectory() as folder:
                in_fresh_process(simulate, folder, n_events, arguments.text_ids)
                (times, expected), peak = in_fresh_process(measure, with_phenorisk, folder)
                rows[n_events, "Parquet"] = times | {"peak MB": peak}
                place = server.load({path.stem: read_file(path) for path in Path(folder).glob("*.parquet")})
                server.owner.execute("VACUUM ANALYZE")
                Path(folder, "study.toml").write_text(STUDY.replace('folder = "."', f'folder = "{place}"'))
                before = server_seconds(server)
                (times, sums), peak = in_fresh_process(measure, with_phenorisk, folder)
                assert sums == expected
                rows[n_events, "PostgreSQL"] = times | {"peak MB": peak, "server CPU": server_seconds(server) - before}
    show("Events to a cohort", pd.DataFrame(rows).T, 1)


if __name__ == "__main__":
    main()
