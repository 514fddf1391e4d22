"""Parzen windows: keep the samples, and classify by Bayes' rule."""

import math

import numpy as np

from prspec.arrays import Floats, Matrix
from prspec.data.source import Source
from prspec.kernels import threads, windows
from prspec.kernels.pairwise import Pairwise
from prspec.kernels.samples import check_finite
from prspec.language import Spec
from prspec.training import prototypes
from prspec.training.bayes_rule import defined, log_joint, normalised
from prspec.training.build import kernels_of
from prspec.training.inputs import refuse_options
from prspec.training.records import Fitted, Options, Report

_ADVICE = "A window must be finite, and cannot be negative."


def has_probabilities(spec: Spec) -> bool:
    return True


def learns_in_pieces(spec: Spec) -> bool:
    return True


def linear_form(fitted: Fitted) -> None:
    return None


def fit(spec: Spec, source: Source, options: Options, previous: Fitted | None) -> Fitted:
    refuse_options(spec, options)
    constants, width = spec.constants_with(options.constants), source.width
    kernels, kept = kernels_of(spec), prototypes.kept_from(source.whole(), previous)
    n = float(kept.columns["weight"].sum())
    pairs = Pairwise(kernels, windows.FUNCTION, constants, n, kept.X)
    defined(pairs.matrix(kept.X, np.arange(1), pairs.rows[:1]), "window", _ADVICE)
    report = Report(math.nan, converged=True, stop_reason="the samples are the model")
    report.warnings += [] if options.in_pieces else prototypes.scaling_advice(kept.X, pairs)
    integral = windows.integral(kernels, constants, n, width)
    if integral and (fault := windows.integral_in_words(*integral)):
        report.warnings.append(
            f"The window {fault}, so the estimates are not densities. Posteriors do not depend "
            "on a constant factor."
        )
    return Fitted(spec, constants, width, None, {}, report, prototypes.as_memory(kept))


def class_log_densities(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    check_finite(X)
    kernels, kept = kernels_of(fitted.spec), prototypes.kept_by(fitted)
    pairs = Pairwise(kernels, windows.FUNCTION, fitted.constants, fitted.total_weight, kept.X)
    groups = [pairs.rows[kept.target == c] for c in range(fitted.n_classes)]
    shares = kept.columns["weight"] / fitted.class_totals[kept.target]
    logs = windows.log_window_sums(kernels, pairs, X, groups, shares, threads.thread_count(n_jobs))
    return defined(logs, "density", _ADVICE)


def scores(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    return log_joint(fitted, class_log_densities(fitted, X, n_jobs))


def predictions(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    return normalised(scores(fitted, X, n_jobs))
