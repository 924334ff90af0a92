"""Generators with known truth, for the demo, tests and benchmarks."""

from phenorisk.simulate.hospital import Hospital, simulate_hospital

__all__ = ["Hospital", "simulate_hospital"]
