"""Fit a spec of any family to arrays, and predict with the result. Needs no scikit-learn."""

from prspec.training.api import (
    decide,
    fit,
    has_densities,
    has_probabilities,
    learns_in_pieces,
    linear_form,
    log_density,
    log_probabilities,
    scores,
)
from prspec.training.records import Data, Fitted, Options, Report

__all__ = [
    "Data",
    "Fitted",
    "Options",
    "Report",
    "decide",
    "fit",
    "has_densities",
    "has_probabilities",
    "learns_in_pieces",
    "linear_form",
    "log_density",
    "log_probabilities",
    "scores",
]
