"""What [phenotypes] in a study file may say."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from phenorisk.errors import SMALL_COUNT
from phenorisk.tables.settings import Settings

EXAMPLE = """\
# To find phenotypes and links in lists of codes, name two or more long tables, with a row for each patient and code.
# [phenotypes.tables]
# diagnoses = { path = "diagnoses.csv", id = "patient_id", code = "icd10", kind = "binary" }
# medications = { path = "orders.csv", id = "patient_id", code = "drug" }
"""


class LongTable(Settings):
    path: str = Field(min_length=1)
    id: str
    code: str
    count: str | None = None
    kind: Literal["binary", "count"] | None = None

    @model_validator(mode="after")
    def _name_different_columns(self) -> Self:
        if len({self.id, self.code, self.count}) < 3:
            raise ValueError("id, code and count must be different columns")
        return self


class Phenotypes(Settings):
    """The tables, or an extract's features; which of them to link; and arguments of HITF."""

    tables: dict[str, LongTable] = Field(default={})
    features: list[str] = Field(default=[])
    links: list[list[str]] | None = None
    min_patients: int = Field(default=SMALL_COUNT + 1, gt=SMALL_COUNT)
    n_components: int | None = None
    scale: Literal["learned", "tied"] | None = None
    n_starts: int | None = None
    n_jobs: int | None = None

    @model_validator(mode="after")
    def _link_known_tables(self) -> Self:
        names = set(self.tables or self.features)
        if len(names) < 2 or (self.tables and self.features):
            raise ValueError("name at least 2 tables, or at least 2 features of the extract")
        if any(len(pair) != 2 or len(set(pair) & names) != 2 for pair in self.pairs()):
            raise ValueError(
                f"each of links must name two different tables among {', '.join(self.tables or self.features)}"
            )
        return self

    def pairs(self) -> list[list[str]]:
        """By default, the first table with each of the others."""
        first, *others = self.tables or self.features
        return [[first, other] for other in others] if self.links is None else self.links

    def chosen(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude={"tables", "features", "links"})
