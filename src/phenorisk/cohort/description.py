"""What [extract] in a study file may say. It is pure data, so presets and model files hold it too."""

from datetime import date
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from phenorisk.errors import SMALL_COUNT
from phenorisk.tables.dates import DateOrder
from phenorisk.tables.settings import Settings

DECISIONS = "decisions"
"""The source of a feature that describes the decision's own row, such as the planned procedure."""


def _as_list(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError('write each in quotes, as in "250.10": a bare number loses its zeros')
    return items


def _as_mapping(value: Any) -> Any:
    return value if isinstance(value, dict) else {name: name for name in _as_list(value)}


Texts = Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1)]
"""One text or several. As a time: columns, of which the first that is filled counts."""
Names = Annotated[dict[str, str], BeforeValidator(_as_mapping)]
"""Columns, or {our name = the file's column}."""
Days = Annotated[int, Field(ge=0, le=100_000)]
System = Literal["text", "number", "icd", "icd9", "icd10", "icd-procedure", "ndc"]


class Rows(Settings):
    """The rows of a file, or of a folder of shards, that match every `where` and no `unless`."""

    file: str = Field(min_length=1)
    where: dict[str, Texts] = Field(default={})
    unless: dict[str, Texts] = Field(default={})

    @field_validator("file")
    @classmethod
    def _stay_inside(cls, file: str) -> str:
        if PurePath(file).anchor or ".." in PurePath(file).parts:
            raise ValueError("name a file inside the extract's folder")
        return file


class Join(Rows):
    """A table with one row for each key. Its columns can be named plainly, or as `name`.column."""

    on: Names = Field(min_length=1)
    name: str | None = None


class Source(Rows):
    patient: str
    join: list[Join] = Field(default=[])


class Coded(Source):
    code: Texts | None = None
    system: System = "text"
    version: str | None = None
    icd10_from: date | None = Field(default=None, strict=False)
    layout: str | None = None
    separator: str | None = Field(default=None, min_length=1)
    label: str | None = None

    @model_validator(mode="after")
    def _be_consistent(self) -> Self:
        if self.layout is not None and self.layout.count("{code}") != 1:
            raise ValueError('layout needs {code} once, as in "DIAGNOSIS//ICD//{version}//{code}"')
        if (self.version or self.icd10_from) and self.system not in ("icd", "icd-procedure"):
            raise ValueError('version and icd10_from go with system = "icd" or "icd-procedure"')
        return self


class Patients(Source):
    """`person` joins timelines that belong to one person, where `patient` is a stay."""

    person: str | None = None
    birth: Texts | None = None
    birth_year: str | None = None
    age: str | None = None
    age_year: str | None = None
    top_age: int | None = Field(default=None, ge=1, le=120)
    death: Texts | None = None
    columns: Names = Field(default={})


class DecisionRows(Coded):
    """Predictors end at `time` plus the delay, and outcomes start there or at `follow_up_from`."""

    time: int | Texts
    delay_hours: int = Field(default=0, ge=-100_000, le=100_000)
    follow_up_from: int | Texts | None = None
    id: str | None = None
    age: str | None = None
    columns: Names = Field(default={})
    keep: Literal["all", "first"] = "all"


class Deaths(Source):
    time: Texts


class Observation(Source):
    """The periods in which a patient's events would have been recorded."""

    start: Texts | None = None
    end: Texts


class Events(Coded):
    """`time` is when a row was recorded: for billing codes, the discharge, with the admission as `since`."""

    time: Texts
    not_before: Texts | None = None
    since: Texts | None = None
    until: Texts | None = None
    value: str | None = None
    unit: str | None = None


class Feature(Settings):
    source: str
    take: Literal["flags", "count", "latest"] = "flags"
    groups: Literal["codes", "elixhauser", "ccs", "ccsr"] | dict[str, Texts] = "codes"
    groups_file: str | None = None
    codes: Texts | None = None
    prefix: int | None = Field(default=None, ge=1)
    days: Days | None = None
    active: bool = False
    min_patients: int = Field(default=SMALL_COUNT + 1, gt=SMALL_COUNT)
    most: int = Field(default=100, ge=1, le=5_000)

    @model_validator(mode="after")
    def _group_one_way(self) -> Self:
        listed = self.groups_file and isinstance(self.groups, dict)  # as in a model file, which holds the file's lists
        if sum(map(bool, (self.groups != "codes" and not listed, self.groups_file, self.codes, self.prefix))) > 1:
            raise ValueError("give only one of groups, groups_file, codes and prefix")
        return self


class Outcome(Settings):
    """Events of a `source`, or `death`, within `days`; or a `column` of the decisions' file."""

    source: str | None = None
    death: bool = False
    column: str | None = None
    codes: Texts | None = None
    days: Days | None = None
    from_day: Days = 0
    if_dead: Literal["unknown", "no event", "event"] = "unknown"
    if_existing: Literal["count", "unknown"] = "count"
    kind: Literal["binary", "continuous"] = "binary"

    @model_validator(mode="after")
    def _define_one_way(self) -> Self:
        if sum(map(bool, (self.source, self.death, self.column))) != 1:
            raise ValueError("give one of source, death = true and column")
        if (self.days is None) != bool(self.column):
            raise ValueError("a source or death needs days, the length of its window; a column takes none")
        if self.days is not None and self.from_day > self.days:
            raise ValueError("from_day is after days, so the window is empty")
        if self.kind == "continuous" and (self.codes or not self.column):
            raise ValueError("only a column, with no codes, can be continuous")
        if self.death and self.codes:
            raise ValueError("death takes no codes")
        return self


class Extract(Settings):
    folder: str = Field(min_length=1)
    dates: Literal["real", "shifted", "minutes"] = "real"
    date_order: DateOrder | None = None
    time_zone: str = "UTC"
    ends: Annotated[date, Field(strict=False)] | Literal["last record", "complete"] = "last record"
    look_back_days: Days = 365
    known_at_decision: list[str] = Field(default=[])
    memory_mb: int = Field(default=1_000, ge=100)
    patients: Patients
    decisions: DecisionRows
    deaths: Deaths | None = None
    observation: Observation | None = None
    events: dict[str, Events] = Field(default={})
    eligible: dict[str, str] = Field(default={})
    features: dict[str, Feature] = Field(default={})
    outcomes: dict[str, Outcome] = Field(default={})

    @property
    def has_age(self) -> bool:
        return any((self.patients.birth, self.patients.birth_year, self.patients.age, self.decisions.age))

    def days_of(self, feature: Feature) -> int | None:
        """How far a feature looks back. What is still active counts however long ago it began."""
        return self.look_back_days if feature.days is None and not feature.active else feature.days

    def coded(self, source: str) -> Coded:
        return self.decisions if source == DECISIONS else self.events[source]

    @model_validator(mode="after")
    def _be_consistent(self) -> Self:
        if mistakes := [*self._time_mistakes(), *self._source_mistakes()]:
            raise ValueError("; ".join(mistakes))
        return self

    def _time_mistakes(self) -> list[str]:
        patients, decisions, dated = self.patients, self.decisions, self.dates != "minutes"
        windows = any(outcome.days is not None for outcome in self.outcomes.values())
        deaths = bool(patients.death or self.deaths)
        mistakes = {
            "patients.age would be reused for later decisions: add age_year, the column with the year in which it "
            "held, or move age to the decisions": dated and patients.age and not patients.age_year,
            "patients.age_year needs patients.age": patients.age_year and not patients.age,
            "where times are minutes, give an age, with no birth or year": not dated
            and (patients.birth or patients.birth_year or patients.age_year),
            'a number as a time needs dates = "minutes"': dated
            and any(isinstance(time, int) for time in (decisions.time, decisions.follow_up_from)),
            f'with dates = "{self.dates}", no one day ends the records: describe [extract.observation], or state '
            'ends = "complete" if every outcome window is covered': self.dates != "real"
            and windows
            and self.ends != "complete"
            and not (self.observation and self.ends == "last record"),
            "give patients.death or [extract.deaths], not both": patients.death and self.deaths,
            "an outcome is death, so give patients.death or [extract.deaths]": not deaths
            and any(outcome.death for outcome in self.outcomes.values()),
        }
        return [mistake for mistake, made in mistakes.items() if made]

    def _source_mistakes(self) -> list[str]:
        mistakes = [f"an events table cannot be named {DECISIONS}"] if DECISIONS in self.events else []
        known = ", ".join(self.events) or "none"
        for name, outcome in self.outcomes.items():
            if outcome.source and outcome.source not in self.events:
                mistakes.append(f"the source of {name} is not among the events ({known})")
            elif outcome.source and outcome.codes and not self.events[outcome.source].code:
                mistakes.append(f"{name} lists codes, but its source has no code column")
        for name, feature in self.features.items():
            if feature.source not in (*self.events, DECISIONS):
                mistakes.append(f"the source of {name} is not {DECISIONS} or among the events ({known})")
                continue
            source = self.coded(feature.source)
            needs = {
                "a code column": not source.code,
                "a value column": feature.take == "latest" and not getattr(source, "value", None),
                "an until column": feature.active and not getattr(source, "until", None),
                'system = "icd", "icd9" or "icd10"': feature.groups in ("elixhauser", "ccs", "ccsr")
                and source.system not in ("icd", "icd9", "icd10"),
            }
            mistakes += [f"{name} needs {need} in {feature.source}" for need, lacks in needs.items() if lacks]
        return mistakes
