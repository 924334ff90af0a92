"""Sparse group factor analysis: factors that are shared between tables, or private to one."""
