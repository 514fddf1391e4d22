"""Plots of specs, fitted models and traces. Each takes `ax=`, and returns the axes it drew on.

A model is a fitted `prspec.Classifier` or `Regressor`, or a pipeline that ends in one.
"""

from prspec.extras import import_extra

import_extra("matplotlib", extra="plot", purpose="Plotting")

from prspec.plot.curves import calibration, precision_recall, roc  # noqa: E402
from prspec.plot.losses import loss  # noqa: E402
from prspec.plot.paths import coefficient_path, cv_curve  # noqa: E402
from prspec.plot.regions import (  # noqa: E402
    boundaries,
    decision_regions,
    densities,
    margins,
    pairwise_boundaries,
)
from prspec.plot.results import (  # noqa: E402
    coefficients,
    confusion,
    filters,
    learning_curve,
    regression,
    weights,
)
from prspec.plot.weight_paths import weight_space  # noqa: E402

__all__ = [
    "boundaries",
    "calibration",
    "coefficient_path",
    "coefficients",
    "confusion",
    "cv_curve",
    "decision_regions",
    "densities",
    "filters",
    "learning_curve",
    "loss",
    "margins",
    "pairwise_boundaries",
    "precision_recall",
    "regression",
    "roc",
    "weight_space",
    "weights",
]
