"""Generators with known truth, for the demo, tests and benchmarks."""

from phenorisk.simulate.extract import SurgicalExtract, simulate_extract
from phenorisk.simulate.hospital import Hospital, simulate_hospital
from phenorisk.simulate.phenotypes import Lists, simulate_phenotypes, simulate_prescribing
from phenorisk.simulate.subgroups import Planted, simulate_subgroups, simulate_units
from phenorisk.simulate.views import Views, simulate_views

__all__ = [
    "Hospital",
    "Lists",
    "Planted",
    "SurgicalExtract",
    "Views",
    "simulate_extract",
    "simulate_hospital",
    "simulate_phenotypes",
    "simulate_prescribing",
    "simulate_subgroups",
    "simulate_units",
    "simulate_views",
]
