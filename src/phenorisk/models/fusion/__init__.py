"""Subgroups in which a risk factor acts differently, by concave pairwise fusion."""
