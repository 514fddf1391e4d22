"""Parzen windows: keep the samples, and classify by Bayes' rule."""

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.kernels import threads, windows
from prspec.kernels.pairwise import Pairwise
from prspec.kernels.samples import check_finite
from prspec.language import Spec
from prspec.language.neighbours import WindowSpec
from prspec.training import prototypes
from prspec.training.bayes_rule import defined, log_joint, normalised
from prspec.training.build import kernels_of
from prspec.training.records import Fitted, Options

_ADVICE = "A window must be finite, and cannot be negative."


def has_probabilities(spec: Spec) -> bool:
    return True


def learns_in_pieces(spec: Spec) -> bool:
    return True


def linear_form(fitted: Fitted) -> None:
    return None


def fit(spec: WindowSpec, source: Source, options: Options, previous: Fitted | None) -> Fitted:
    fitted, pairs = prototypes.fit(spec, source, options, previous)
    defined(pairs.matrix(pairs.U, np.arange(1), pairs.rows[:1]), "window", _ADVICE)
    integral = windows.integral(
        kernels_of(spec), fitted.constants, fitted.total_weight, source.width
    )
    if integral and (fault := windows.integral_in_words(*integral)):
        fitted.report.warnings.append(
            f"The window {fault}, so the estimates are not densities. Posteriors do not depend "
            "on a constant factor."
        )
    return fitted


def _samples(fitted: Fitted) -> tuple[Pairwise, list[Rows], Floats]:
    kernels, kept = kernels_of(fitted.spec), prototypes.kept_by(fitted)
    pairs = Pairwise(kernels, windows.FUNCTION, fitted.constants, fitted.total_weight, kept.X)
    groups = [pairs.rows[kept.target == c] for c in range(fitted.n_classes)]
    return pairs, groups, kept.columns["weight"] / fitted.class_totals[kept.target]


def class_log_densities(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    check_finite(X := rows.X)
    kernels, (pairs, groups, shares) = kernels_of(fitted.spec), fitted.prepared(_samples)
    logs = windows.log_window_sums(kernels, pairs, X, groups, shares, threads.thread_count(n_jobs))
    return defined(logs, "density", _ADVICE)


def scores(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    return log_joint(fitted, class_log_densities(fitted, rows, n_jobs))


def predictions(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    return normalised(scores(fitted, rows, n_jobs))
