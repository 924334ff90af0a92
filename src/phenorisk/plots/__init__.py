"""Matplotlib figures from plain tables. None touches pyplot's state."""

from phenorisk.plots.curves import plot_calibration, plot_precision_recall, plot_roc
from phenorisk.plots.parameters import plot_coefficients, plot_factor_weights, plot_loadings
from phenorisk.plots.phenotypes import plot_links, plot_phenotypes
from phenorisk.plots.subgroups import plot_forest, plot_fusion_path
from phenorisk.plots.views import plot_activity, plot_scores, plot_top_features, plot_variance_explained

__all__ = [
    "plot_activity",
    "plot_calibration",
    "plot_coefficients",
    "plot_factor_weights",
    "plot_forest",
    "plot_fusion_path",
    "plot_links",
    "plot_loadings",
    "plot_phenotypes",
    "plot_precision_recall",
    "plot_roc",
    "plot_scores",
    "plot_top_features",
    "plot_variance_explained",
]
