"""Matplotlib figures from plain tables. None touches pyplot's state."""

from phenorisk.plots.curves import (
    plot_calibration,
    plot_capacity,
    plot_net_benefit,
    plot_precision_recall,
    plot_roc,
    plot_smooth_calibration,
)
from phenorisk.plots.parameters import plot_coefficients, plot_factor_weights, plot_loadings
from phenorisk.plots.phenotypes import plot_links, plot_phenotypes
from phenorisk.plots.populations import plot_population_map
from phenorisk.plots.subgroups import plot_forest, plot_fusion_path
from phenorisk.plots.views import plot_activity, plot_scores, plot_top_features, plot_variance_explained

__all__ = [
    "plot_activity",
    "plot_calibration",
    "plot_capacity",
    "plot_coefficients",
    "plot_factor_weights",
    "plot_forest",
    "plot_fusion_path",
    "plot_links",
    "plot_loadings",
    "plot_net_benefit",
    "plot_phenotypes",
    "plot_population_map",
    "plot_precision_recall",
    "plot_roc",
    "plot_scores",
    "plot_smooth_calibration",
    "plot_top_features",
    "plot_variance_explained",
]
