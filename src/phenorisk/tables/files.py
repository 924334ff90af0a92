"""A file on disk as a frame."""

import glob
from pathlib import Path

import duckdb
import pandas as pd


def read_table(path: str | Path) -> pd.DataFrame:
    """Read a CSV, TSV or Parquet file. Cells of a text file stay text."""
    path = Path(path).resolve()
    source = "read_parquet(?)" if path.suffix == ".parquet" else "read_csv(?, all_varchar=true, header=true, skip=0)"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        return connection.execute(f"FROM {source}", [glob.escape(str(path))]).df()
