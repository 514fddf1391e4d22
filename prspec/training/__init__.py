"""Fit a spec of any family to arrays, and predict with the result. Needs no scikit-learn."""

from prspec.training.fitting import fit
from prspec.training.predicting import (
    class_log_densities,
    decide,
    discriminants,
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
    "class_log_densities",
    "decide",
    "discriminants",
    "fit",
    "has_densities",
    "has_probabilities",
    "learns_in_pieces",
    "linear_form",
    "log_density",
    "log_probabilities",
    "scores",
]
