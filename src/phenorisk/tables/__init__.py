"""Files and frames in, typed and named columns out."""

from phenorisk.tables.cells import to_labels, to_numbers
from phenorisk.tables.columns import Column, Kind
from phenorisk.tables.files import read_table
from phenorisk.tables.frames import as_frame, match_columns
from phenorisk.tables.kinds import guess_kind
from phenorisk.tables.partitions import Partitions
from phenorisk.tables.schema import Encoded, Schema

__all__ = [
    "Column",
    "Encoded",
    "Kind",
    "Partitions",
    "Schema",
    "as_frame",
    "guess_kind",
    "match_columns",
    "read_table",
    "to_labels",
    "to_numbers",
]
