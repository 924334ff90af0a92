"""How a study file or a command names a warehouse, where it would name a folder."""

import re
from dataclasses import dataclass
from pathlib import PurePath

from phenorisk.errors import InputError

_KINDS = {"postgresql": ("PostgreSQL", "postgres"), "spark": ("Spark", "spark")}
_PLACE = re.compile(r"(postgres(?:ql)?|spark|jdbc):(.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Place:
    """`extra` names both the optional install and the module that uses it."""

    name: str
    extra: str
    schemas: list[str]


def find_place(folder: str | PurePath) -> Place | None:
    """The warehouse that "postgresql:SCHEMA" or "spark:SCHEMA" means; None for a path."""
    if not (match := _PLACE.fullmatch(str(folder))):
        return None
    schemas = [schema.strip() for schema in match[2].split(",")]
    if match[1].lower() not in _KINDS or not all(schemas) or re.search("[/@=:]", match[2]):
        # The text is not repeated, as it may hold a password.
        raise InputError(
            'Name a warehouse as "postgresql:SCHEMA" or "spark:SCHEMA", with no address or password. Those come from '
            "the environment: PGHOST, PGDATABASE, PGUSER and PGPASSWORD, or Spark's own configuration."
        )
    return Place(*_KINDS[match[1].lower()], list(dict.fromkeys(schemas)))
