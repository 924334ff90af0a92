"""What [subgroups] in a study file may say."""

from typing import Any, Literal

from pydantic import Field

from phenorisk.tables.settings import Settings

EXAMPLE = """\
# To find the patients in whom a risk factor's odds ratio differs, name it. With a unit, hospitals are grouped instead.
# [subgroups]
# exposure = "age"
# unit = "hospital"
"""


class Subgroups(Settings):
    """The columns' roles, and arguments of FusedLogistic. The model has the other defaults and the limits."""

    outcome: str | None = None
    exposure: str | list[str] | None = None
    unit: str | None = None
    weight: str | None = None
    covariates: list[str] | None = None
    modifiers: list[str] | None = None
    n_splits: int = Field(default=20, ge=0, le=1000)
    penalty: Literal["mcp", "scad"] | None = None
    graph: Literal["neighbours", "complete"] | None = None
    n_jobs: int | None = None

    def chosen(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude={"outcome", "weight", "covariates", "n_splits"})
