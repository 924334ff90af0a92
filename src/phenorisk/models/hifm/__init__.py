"""The hierarchical infinite factor model."""
