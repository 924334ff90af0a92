"""A risk model's file, with what it remembers of its study."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, ValidationError

from phenorisk.errors import InputError
from phenorisk.models.hifm.estimator import HIFM
from phenorisk.models.loading import from_stored
from phenorisk.storage import ModelFile, read_model
from phenorisk.study.evaluation_settings import Referral
from phenorisk.tables.dates import DateOrder


class Remembered(BaseModel):
    """A model's `study_`, which is empty if it was fitted from Python.

    `lists` has the columns of a flat study's tables of codes. `data` has the SHA-256 of each file that it was fitted
    or recalibrated on, and `parents` that of each earlier version of the model, the oldest first. `unseen_from`
    has, for each of those files with real dates, a day from which the model learned from none of its decisions.
    """

    title: str = "Risk model"
    simulated: bool = False
    id: str | None = None
    time: str | None = None
    date_order: DateOrder | None = None
    target: str | None = None
    referral: Referral | None = None
    audit: list[str] = Field(default=[])
    extract: dict[str, Any] | None = None
    labels: dict[str, str] = Field(default={})
    lists: dict[str, dict[str, Any]] = Field(default={})
    baseline: dict[str, Any] | None = None
    data: list[str] = Field(default=[])
    unseen_from: dict[str, date] = Field(default={})
    parents: list[str] = Field(default=[])


def first_unseen(digests: Iterable[str], times: pd.Series | None, rows: np.ndarray) -> dict[str, str]:
    """`Remembered.unseen_from` after learning from `rows`. To the month, as the last day is one patient's."""
    if times is None or pd.isna(last := times.iloc[rows].max()):
        return {}
    return dict.fromkeys(digests, f"{last.to_period('M') + 1}-01")


@dataclass(frozen=True)
class SavedModel:
    path: Path
    model: HIFM
    study: Remembered
    attached: dict[str, ModelFile]

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        stored = read_model(path)
        if not isinstance(model := from_stored(stored, path), HIFM):
            raise InputError(f"{path} is not a risk model. Give a model.phenorisk, or use this one from Python.")
        try:
            return cls(Path(path), model, Remembered.model_validate(model.study_), stored.attached)
        except ValidationError as error:
            part = ".".join(map(str, ("study", *error.errors()[0]["loc"])))
            raise InputError(f"The model file {path} is damaged at {part}. Run the study again.") from None

    @property
    def binary(self) -> list[str]:
        return [name for name, kind in self.model.outcome_kinds_.items() if kind == "binary"]
