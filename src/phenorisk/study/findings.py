"""Problems gathered over a whole pass, so that a user can fix them all at once."""

from phenorisk.errors import count_rows
from phenorisk.tables.findings import Findings, fingerprint

__all__ = ["Findings", "count_rows", "fingerprint"]
