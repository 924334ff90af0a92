"""Calibrated risks and readable phenotypes from hospital records."""
