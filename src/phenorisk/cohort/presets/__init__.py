"""Studies of public layouts, in the form that users write. A `file` is a table's name, less folder and extension."""

from importlib.resources import files

PRESETS = {
    "mimic4": "MIMIC-IV",
    "mimic3": "MIMIC-III",
    "eicu": "eICU",
    "omop": "OMOP CDM",
    "meds": "MEDS",
    "synthea": "Synthea",
    "synthea_2018": "Synthea, with no table of admissions",
}
"""In the order in which they are tried."""


def preset_text(name: str) -> str:
    return (files(__name__) / f"{name}.toml").read_text(encoding="utf-8")
