"""The sections of a study file that say how a model is judged."""

from pydantic import Field

from phenorisk.study.settings import Settings


class Audit(Settings):
    groups: list[str] = Field(default=[])


class Split(Settings):
    test_share: float = Field(default=0.25, gt=0, lt=1)


class Referral(Settings):
    """`rule` and `already_referred` are conditions on a decision's row."""

    rule: str | None = None
    already_referred: str | None = None
