"""Fit each class's density, and classify by Bayes' rule."""

import math
from functools import partial
from typing import Any

import numpy as np

from prspec.build import kernels_of, source_of
from prspec.errors import DataError, SpecError
from prspec.runtime.arrays import Floats, Matrix
from prspec.runtime.density import search
from prspec.runtime.density.estimates import estimates
from prspec.runtime.density.passes import Labelled, Passes, Values
from prspec.runtime.density.statistics import Statistics
from prspec.runtime.samples import check_finite
from prspec.spec import Spec
from prspec.spec.density import MATRIX, DensitySpec
from prspec.training.api import normalised, refuse_options
from prspec.training.bayes_rule import defined, log_joint
from prspec.training.records import Data, Fitted, Options, Report

_ROWS_FOR_GUESSING = 200
_SUPPORT = "It holds a value that this density cannot give."
_UNSEARCHABLE = (
    "Either it holds a value that this density cannot give, or the support depends on a "
    "parameter, which a search by gradients cannot handle."
)


def has_probabilities(spec: Spec) -> bool:
    return True


def learns_in_pieces(spec: Spec) -> bool:
    """Whether sufficient statistics are all that training needs of the data."""
    return "\nESTIMATES = " in source_of(spec)


def linear_form(fitted: Fitted) -> None:
    return None


def _passes(spec: Spec, constants: dict[str, float], X: Matrix, n_jobs: int | None) -> Passes:
    least, read = spec.least_sizes.get("d", (0, ""))
    if X.shape[1] < least:
        raise DataError(f"`{spec.name}` reads `{read}`, but X has {X.shape[1]} features")
    check_finite(X)
    kernels = kernels_of(spec)
    names = filter(kernels.has, ("log_densities", "log_likelihood"))
    limit = min(map(kernels.limit, names))
    if limit < math.inf and (size := max(X.max(), -X.min())) > limit:
        raise DataError(
            f"the formulas of `{spec.name}` are accurate in float64 only for features within "
            f"±{limit:g}, and X reaches {size:g}. Scale the features."
        )
    return Passes(kernels, constants, n_jobs)


def fit(spec: DensitySpec, data: Data, options: Options, previous: Fitted | None) -> Fitted:
    refuse_options(spec, options)
    constants, width = spec.constants_with(options.constants), data.X.shape[1]
    passes = _passes(spec, constants, data.X, options.n_jobs)
    closed = learns_in_pieces(spec)
    if options.in_pieces and not closed:
        raise SpecError(f"`{spec.name}` is maximised numerically, which needs all the data at once")
    labelled = Labelled.of(data.X, data.target, data.weight, len(data.labels))
    statistics = passes.statistics(labelled)
    if previous is not None:
        statistics = Statistics.from_arrays(previous.memory, statistics.pairs) + statistics
    _check_statistics(spec, statistics, data)
    seen = np.flatnonzero(statistics.mass)
    labelled, present = labelled.of_classes(seen), statistics.of_classes(seen)
    if closed:
        values, at_edge = estimates(passes, present, width)
        how = "the stated posterior" if spec.bayes else "the score equations have a closed form"
        report = Report(math.nan, converged=True, stop_reason=how)
        if at_edge:
            report.stop_reason += f"; {_listed(at_edge)} lay at the edge of the domain"
    else:
        values, report = _maximised(passes, labelled, present, options)
    report.criterion = _criterion(passes, labelled, values)
    weights = {p.name: values[p.name] for p in spec.learned}
    for name in (p.name for p in spec.learned if not p.shared):
        weights[name] = np.zeros((len(data.labels), *values[name].shape[1:]))
        weights[name][seen] = values[name]
    return Fitted(
        spec, constants, width, None, weights, report, statistics.arrays() if closed else {}
    )


def _listed(names: list[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)


def _check_statistics(spec: Spec, statistics: Statistics, data: Data) -> None:
    for array in statistics.arrays().values():
        if not (finite := np.isfinite(array)).all():
            c, *_ = place = np.unravel_index(finite.argmin(), array.shape)
            column = f", column {place[-1]} (counted from 0)" * (array.shape[-1] == data.X.shape[1])
            raise DataError(
                f"the sufficient statistics of `{spec.name}` are not finite for the class "
                f"{data.labels[c]}{column}. A value is too large, or one that the density "
                "cannot give."
            )


def _maximised(
    passes: Passes, labelled: Labelled, statistics: Statistics, options: Options
) -> tuple[dict[str, Floats], Report]:
    spec, few = passes.spec, labelled.thinned(_ROWS_FOR_GUESSING)
    start = search.first_guess(spec.parameters, statistics, partial(passes.likelihood, few))
    _criterion(passes, labelled, start, _UNSEARCHABLE)
    found = search.maximise(
        spec.parameters,
        start,
        partial(passes.likelihood, labelled),
        statistics.mass,
        epochs=options.epochs or spec.update.epochs,
        tol=spec.update.tol if options.tol is None else options.tol,
        progress=options.progress,
    )
    report = Report(math.nan, found.converged, found.reason, found.history, len(found.history))
    if not found.converged:
        cause = " A feature that is constant in a class, or nearly so, has this effect."
        report.warnings.append(
            f"No maximum was reached: {found.reason}." + cause * bool(found.at_edge)
        )
    return found.values, report


def _criterion(passes: Passes, labelled: Labelled, values: Values, advice: str = _SUPPORT) -> float:
    """Minus the mean log density of the samples in their own classes."""
    total = mass = 0.0
    for rows, logs in passes.own_log_densities(labelled, values):
        if not (finite := np.isfinite(logs)).all():
            raise DataError(
                f"`{passes.spec.name}` gives row {rows[finite.argmin()]} (counted from 0) no "
                f"finite log density in its own class. {advice}"
            )
        weight = labelled.weights_of(rows)
        total, mass = total + float(weight @ logs), mass + float(weight.sum())
    return -total / mass


def class_log_densities(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    passes = _passes(fitted.spec, fitted.constants, X, n_jobs)
    seen, logs = np.flatnonzero(fitted.class_mass), np.full((X.shape[0], fitted.n_classes), -np.inf)
    values = {
        p.name: fitted.weights[p.name][... if p.shared else seen] for p in passes.spec.learned
    }
    logs[:, seen] = passes.log_densities(X, passes.arguments(values, len(seen))).T
    return defined(logs, "density", _SUPPORT)


def scores(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    return log_joint(fitted, class_log_densities(fitted, X, n_jobs))


def predictions(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    return normalised(scores(fitted, X, n_jobs))


def stored_shapes(fitted: Fitted) -> tuple[dict[str, Any], dict[str, Any]]:
    """The shapes that `weights` and `memory` must have. Raises DataError for an unusable matrix."""
    spec, classes, width = fitted.spec, fitted.n_classes, fitted.n_features
    assert isinstance(spec, DensitySpec)
    weights = {
        p.name: (classes,) * (not p.shared) + (width,) * len(p.indices) for p in spec.learned
    }
    for p in spec.learned:
        if p.domain == MATRIX and np.shape(fitted.weights.get(p.name, 0)) == weights[p.name]:
            try:
                np.linalg.cholesky(
                    fitted.weights[p.name][... if p.shared else fitted.class_mass > 0]
                )
            except np.linalg.LinAlgError:
                raise DataError(f"`{p.name}` is not positive definite.") from None
    if not learns_in_pieces(spec):
        return weights, {}
    kernels = kernels_of(spec)
    sizes = {name: width if wide else 1 for name, wide in kernels.table("MEANS").items()}
    memory = {"n": (classes,)} | {f"mean({k})": (classes, size) for k, size in sizes.items()}
    for name, (left, right, outer) in kernels.table("MOMENTS").items():
        memory[name] = (classes, sizes[left]) + (sizes[right],) * outer
    return weights, memory
