"""The settings that every DuckDB connection starts from."""

from typing import Any

OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
"""Otherwise a query or a path could make DuckDB download an extension."""
