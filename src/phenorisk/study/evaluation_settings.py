"""The sections of a study file that say how a model is judged."""

from typing import Literal, Self

from pydantic import Field, model_validator

from phenorisk.tables.settings import Settings

DEFAULT_SHARE = 0.1
EVERYONE = "everyone"


class Audit(Settings):
    groups: list[str] = Field(default=[])


class Split(Settings):
    """`folds` asks for cross-validation, and `by` or `test_share` for a hold-out. With none, the cohort decides."""

    by: Literal["patient", "time"] | None = None
    test_share: float = Field(default=0.25, gt=0, lt=1)
    folds: int | None = Field(default=None, ge=2, le=20)

    @property
    def holds_out(self) -> bool:
        return self.folds is None and (self.by is not None or "test_share" in self.model_fields_set)

    @model_validator(mode="after")
    def _choose_one(self) -> Self:
        if self.folds is not None and (self.by == "time" or "test_share" in self.model_fields_set):
            raise ValueError('folds asks for cross-validation by patient, so remove test_share and by = "time"')
        return self


class Referral(Settings):
    """`rule` and `already_referred` are conditions on a decision's row. `age` is a column, `among` a population."""

    slots_per_week: int | None = Field(default=None, ge=1, le=10**6)
    share: float | None = Field(default=None, gt=0, le=1)
    among: str = EVERYONE
    combine: str | dict[str, float] = "sum"
    rule: str | None = None
    already_referred: str | None = None
    age: str | None = None

    @property
    def stated_share(self) -> float | None:
        return None if self.slots_per_week else self.share or DEFAULT_SHARE

    @model_validator(mode="after")
    def _choose_one(self) -> Self:
        if self.slots_per_week is not None and self.share is not None:
            raise ValueError("state the capacity once: as slots_per_week, or as share")
        return self
