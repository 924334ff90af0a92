"""What [factors] in a study file may say."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from phenorisk.tables import Kind
from phenorisk.tables.settings import Settings

EXAMPLE = """\
# To find the patterns that two or more views share, name each: columns of [data], or a file with a row a patient.
# [factors.views]
# labs = { columns = ["sodium", "creatinine", "albumin"] }
# genes = { path = "genes.csv", id = "patient_id" }
"""


class View(Settings):
    path: str | None = Field(default=None, min_length=1)
    id: str | None = None
    columns: list[str] | None = Field(default=None, min_length=1)
    drop: list[str] = Field(default=[])

    @model_validator(mode="after")
    def _name_one_source(self) -> Self:
        if (self.path is None) != (self.id is None) or (self.path is None and self.columns is None):
            raise ValueError("give a file's path and id, or columns of the table under [data]")
        if self.columns and self.drop:
            raise ValueError("give columns or drop, not both")
        return self


class Factors(Settings):
    """The views, and arguments of GFA. An extract needs no views: each source of its predictors is one."""

    views: dict[str, View] = Field(default={})
    column_kinds: dict[str, Kind] = Field(default={})
    inference: Literal["variational", "gibbs"] | None = None
    n_components: int | None = None
    direct_effects: bool | None = None
    n_restarts: int = 5
    n_chains: int | None = None
    n_warmup: int | None = None
    n_draws: int | None = None
    n_jobs: int | None = None

    def chosen(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude={"views", "column_kinds"})
