"""What a study file may say, and how it is read."""

import tomllib
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import Field, ValidationError, model_validator

from phenorisk.cohort.description import Extract
from phenorisk.errors import InputError
from phenorisk.study.evaluation_settings import Audit, Referral, Split
from phenorisk.study.factor_settings import Factors
from phenorisk.study.phenotype_settings import Phenotypes
from phenorisk.study.subgroup_settings import Subgroups
from phenorisk.tables import Kind
from phenorisk.tables.dates import DateOrder
from phenorisk.tables.settings import Settings

FORMAT_VERSION = 1
MAX_BYTES = 16 * 2**20
FILL_IN = "FILL IN"


class Data(Settings):
    path: str = Field(min_length=1)
    id: str | None = None
    one_row_per_patient: bool = False
    time: str | None = None
    date_order: DateOrder | None = None

    @model_validator(mode="after")
    def _say_who_is_who(self) -> Self:
        if self.id is None and not self.one_row_per_patient:
            raise ValueError("name the patient's column with id, or state one_row_per_patient = true")
        return self


class Populations(Settings):
    column: str | None = None
    target: str | None = None

    @model_validator(mode="after")
    def _choose_one(self) -> Self:
        if self.column is not None and self.target is not None:
            raise ValueError("give a population column or a target, not both")
        return self


class ModelSettings(Settings):
    """Arguments of HIFM. The model has the defaults and the limits."""

    inference: Literal["variational", "gibbs"] | None = None
    share_loadings: bool | None = None
    direct_effects: bool | None = None
    n_components: int | None = None
    factor_scores: Literal["gaussian", "laplace"] | None = None
    n_chains: int | None = None
    n_warmup: int | None = None
    n_draws: int | None = None
    n_jobs: int | None = None

    def chosen(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class Study(Settings):
    format_version: Literal[1]
    title: str = "Study"
    seed: int = Field(default=0, ge=0, lt=2**32)
    simulated: bool = False
    data: Data | None = None
    extract: Extract | None = None
    outcomes: dict[str, Literal["binary", "continuous"]] = Field(default={})
    populations: Populations = Populations()
    predictors: dict[str, Kind] = Field(default={})
    audit: Audit = Audit()
    left_out: dict[str, str] = Field(default={})
    split: Split = Split()
    referral: Referral | None = None
    model: ModelSettings = ModelSettings()
    phenotypes: Phenotypes | None = None
    factors: Factors | None = None
    subgroups: Subgroups | None = None

    @model_validator(mode="after")
    def _read_one_kind_of_data(self) -> Self:
        if self.extract is not None and (self.data is not None or self.outcomes):
            raise ValueError("with [extract], remove [data], and define the outcomes under [extract.outcomes]")
        return self

    @property
    def table(self) -> Data:
        """[data], which only a study of optional sections alone can do without."""
        if self.data is None:
            raise InputError("The study has no [data] section. Add one, with the table's path and its id column.")
        return self.data

    def conflicts(self) -> list[str]:
        """A message for each column that has two roles. Any column may also be audited."""
        roles: dict[str | None, list[str]] = {}
        listed: dict[str, Iterable[str | None]] = {
            "the patient id": [self.table.id],
            "an outcome": list(self.outcomes),
            "the population column": [self.populations.column],
            "a predictor": list(self.predictors),
            "left out": list(self.left_out),
        }
        for role, names in listed.items():
            for name in names:
                roles.setdefault(name, []).append(role)
        return [
            f"Column {name!r} is both {' and '.join(given)} in the study. Give it one role."
            for name, given in roles.items()
            if name is not None and len(given) > 1
        ]

    def used_columns(self) -> list[str]:
        names = [self.table.id, self.table.time, *self.outcomes, self.populations.column]
        names += [*self.predictors, *self.audit.groups]
        return [name for name in dict.fromkeys(names) if name is not None]


def read_study(path: Path) -> Study:
    """Read a study file, or raise an InputError that lists every mistake in it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 2**20} MiB, too large for a study file.")
        content = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"Cannot read the study file {path}: {error.strerror}. `phenorisk init` writes one."
        ) from error
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}. `phenorisk init` writes a valid one.") from error
    if gaps := left_to_fill(text):
        raise InputError("\n  ".join([f"The study {path} is not finished. Replace each {FILL_IN}:", *gaps]))
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {version}, and this installation reads up to {FORMAT_VERSION}: "
            "upgrade phenorisk."
        )
    return validate_study(content, path)


def left_to_fill(text: str) -> list[str]:
    """The lines where `init` would not guess, each with the comment that says what belongs there."""
    lines = enumerate(text.split("\n"), 1)
    return [f"line {number}: {line.strip()}" for number, line in lines if f'"{FILL_IN}"' in line.partition("#")[0]]


def validate_study(content: dict[str, Any], path: Path) -> Study:
    try:
        return Study.model_validate(content)
    except ValidationError as error:
        mistakes = "".join(f"\n  {_place(item)}: {_explain(item)}" for item in error.errors())
        raise InputError(f"The study {path} has mistakes:{mistakes}") from None


def _place(mistake: Any) -> str:
    """Its keys, without pydantic's names for the branches of a union."""
    keys = takewhile(lambda key: "[" not in str(key) and key not in ("int", "date"), mistake["loc"])
    return ".".join(map(str, keys)) or "the study"


def _explain(mistake: Any) -> str:
    if mistake["type"] == "extra_forbidden":
        section: Any = Study
        for name in mistake["loc"][:-1]:
            section = get_args(section)[-1] if get_origin(section) else section.model_fields[name].annotation
            section = get_args(section)[0] if type(None) in get_args(section) else section
        return f"unknown key; the keys here are {', '.join(section.model_fields)}"
    if mistake["type"] == "missing":
        return "missing; add it"
    if mistake["type"] == "value_error":
        return str(mistake["ctx"]["error"])
    return f"{mistake['msg']}, not {mistake['input']!r}"
