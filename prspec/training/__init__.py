"""Fit a spec of any family to a source of rows, and predict with it. Needs no scikit-learn."""

from prspec.training.fitting import check_streams, fit, streams
from prspec.training.inputs import in_memory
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
from prspec.training.records import Fitted, Options, Report

__all__ = [
    "Fitted",
    "Options",
    "Report",
    "check_streams",
    "class_log_densities",
    "decide",
    "discriminants",
    "fit",
    "has_densities",
    "has_probabilities",
    "in_memory",
    "learns_in_pieces",
    "linear_form",
    "log_density",
    "log_probabilities",
    "scores",
    "streams",
]
