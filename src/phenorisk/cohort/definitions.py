"""Everything that turns an extract into predictors, in a form that a model file can hold."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from phenorisk.cohort.code_maps import MILDER, public_groups
from phenorisk.cohort.description import DECISIONS, Extract, Feature
from phenorisk.errors import InputError
from phenorisk.tables import Kind, read_table
from phenorisk.tables.files import format_of
from phenorisk.tables.frames import find_column
from phenorisk.tables.settings import Settings


class Definitions(Settings):
    """`maps` are copies of the public groupings. `vocabularies` hold only groups that many training patients have.

    `kinds` lists the predictors, in order. `units` has the unit in which each named value was learned.
    """

    version: Literal[1] = 1
    extract: Extract
    maps: dict[str, dict[str, list[str]]]
    vocabularies: dict[str, dict[str, str]] = Field(default={})
    kinds: dict[str, Kind] = Field(default={})
    units: dict[str, str] = Field(default={})

    @model_validator(mode="after")
    def _be_whole(self) -> Self:
        if set(_public(self.extract)) - set(self.maps) or set(self.vocabularies) - set(self.extract.features):
            raise ValueError("a grouping or a feature is missing")
        if "elixhauser" in self.maps and {*MILDER, *MILDER.values()} - set(self.maps["elixhauser"]):
            raise ValueError("an Elixhauser group is missing")
        return self


def define(extract: Extract, files: dict[str, Path]) -> Definitions:
    """With the code lists of `files`, by feature, written into their features."""
    features = {
        name: _with_lists(feature, files[name]) if name in files else feature
        for name, feature in extract.features.items()
    }
    maps = {name: public_groups(name) for name in _public(extract)}
    return Definitions(extract=extract.model_copy(update={"features": features}), maps=maps)


def without_outcomes(extract: Extract) -> Extract:
    """Next week's list needs no file that only an outcome reads, and includes patients who come back."""
    used = {feature.source for feature in extract.features.values()} - {DECISIONS}
    events = {name: source for name, source in extract.events.items() if name in used}
    decisions = extract.decisions.model_copy(update={"keep": "all"})
    return extract.model_copy(update={"outcomes": {}, "events": events, "observation": None, "decisions": decisions})


def _public(extract: Extract) -> list[str]:
    groups = (feature.groups for feature in extract.features.values())
    return sorted({name for name in groups if isinstance(name, str) and name != "codes"})


def _with_lists(feature: Feature, path: Path) -> Feature:
    table = read_table(path, verbatim=True)
    try:
        codes, groups = (table[find_column(list(table), name)] for name in ("code", "group"))
    except InputError as error:
        raise InputError(f"{path} needs the columns code and group. {error}") from None
    if codes.isna().any() or groups.isna().any():
        raise InputError(f"{path} has a row with no code or no group. Fill it in, or remove it.")
    if format_of(path) != "text" and not all(isinstance(code, str) for code in codes):
        raise InputError(f"{path} stores codes as numbers, which have lost any leading zeros. Store them as text.")
    lists = {str(group): list(members) for group, members in codes.groupby(groups.astype(str))}
    return feature.model_copy(update={"groups": lists})
