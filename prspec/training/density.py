"""Fit each class's density, and classify by Bayes' rule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.arrays import Floats, Matrix
from prspec.errors import DataError, SpecError
from prspec.kernels.density.estimates import estimates
from prspec.kernels.density.passes import Labelled, Likelihood, Passes, Values
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.samples import check_finite
from prspec.language import Spec
from prspec.language.density import MATRIX, DensitySpec
from prspec.solvers import likelihood as search
from prspec.solvers.outcome import Status
from prspec.training.bayes_rule import defined, log_joint, normalised
from prspec.training.build import kernels_of
from prspec.training.inputs import refuse_options
from prspec.training.records import Data, Fitted, Options, Report

_ROWS_FOR_GUESSING = 200
SUPPORT = "It holds a value that this density cannot give."
_UNSEARCHABLE = (
    "Either it holds a value that this density cannot give, or the support depends on a "
    "parameter, which a search by gradients cannot handle."
)


def has_probabilities(spec: Spec) -> bool:
    return True


def learns_in_pieces(spec: Spec) -> bool:
    """Whether sufficient statistics are all that training needs of the data."""
    return kernels_of(spec).has("ESTIMATES")


def linear_form(fitted: Fitted) -> None:
    return None


def passes_for(spec: Spec, constants: dict[str, float], X: Matrix, n_jobs: int | None) -> Passes:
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


@dataclass(frozen=True)
class Rows:
    """All that fitting asks of the samples. Each answer adds up over parts of them."""

    passes: Passes
    labelled: Labelled

    def of_classes(self, chosen: Any) -> "Rows":
        return Rows(self.passes, self.labelled.of_classes(chosen))

    def few(self, most: int) -> "Rows":
        return Rows(self.passes, self.labelled.thinned(most))

    def statistics(self) -> Statistics:
        return self.passes.statistics(self.labelled)

    def likelihood(self, values: Values) -> Likelihood:
        return self.passes.likelihood(self.labelled, values)

    def totals(self, values: Values, advice: str = SUPPORT) -> Floats:
        """The weighted sum of the samples' log densities in their own classes, and their mass."""
        totals = np.zeros(2)
        for rows, logs in self.passes.own_log_densities(self.labelled, values):
            if not (finite := np.isfinite(logs)).all():
                raise DataError(
                    f"`{self.passes.spec.name}` gives row {rows[finite.argmin()]} (counted from 0) "
                    f"no finite log density in its own class. {advice}"
                )
            weight = self.labelled.weights_of(rows)
            totals += weight @ logs, weight.sum()
        return totals


def fit(spec: DensitySpec, data: Data, options: Options, previous: Fitted | None) -> Fitted:
    passes = passes_for(spec, spec.constants_with(options.constants), data.X, options.n_jobs)
    labelled = Labelled.of(data.X, data.target, data.weight, len(data.labels))
    return fit_to(spec, Rows(passes, labelled), data, options, previous)


def fit_to(
    spec: DensitySpec, rows: Rows, data: Data, options: Options, previous: Fitted | None
) -> Fitted:
    """`data` gives only the width and the labels."""
    refuse_options(spec, options)
    constants, width = spec.constants_with(options.constants), data.X.shape[1]
    passes, closed = rows.passes, learns_in_pieces(spec)
    if options.in_pieces and not closed:
        raise SpecError(f"`{spec.name}` is maximised numerically, which needs all the data at once")
    arrays = _remembered(options, lambda: rows.statistics().arrays(), "statistics")
    statistics = Statistics.from_arrays(arrays, passes.kernels.table("MOMENTS"))
    if previous is not None:
        statistics = Statistics.from_arrays(previous.memory, statistics.pairs) + statistics
    _check_statistics(spec, statistics, data)
    seen = np.flatnonzero(statistics.mass)
    rows, present = rows.of_classes(seen), statistics.of_classes(seen)
    if closed:
        values, at_edge = estimates(passes, present, width)
        how = "the stated posterior" if spec.bayes else "the score equations have a closed form"
        report = Report(math.nan, converged=True, stop_reason=how)
        if at_edge:
            report.stop_reason += f"; {_listed(at_edge)} lay at the edge of the domain"
    else:
        values, report = _maximised(rows, present, options)
    total, mass = rows.totals(values)
    report.criterion = float(-total / mass)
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
    rows: Rows, statistics: Statistics, options: Options
) -> tuple[dict[str, Floats], Report]:
    spec, few = rows.passes.spec, rows.few(_ROWS_FOR_GUESSING)
    weight = sum(few.labelled.weights_of(own).sum() for own in few.labelled.rows)
    start = search.first_guess(spec.parameters, statistics, few.likelihood, weight)
    rows.totals(start, _UNSEARCHABLE)

    def likelihood(values: Values) -> Likelihood:
        return Likelihood(**_remembered(options, lambda: vars(rows.likelihood(values)), values))

    found = search.maximise(
        spec.parameters,
        start,
        likelihood,
        statistics.mass,
        epochs=options.epochs or spec.update.epochs,
        tol=spec.update.tol if options.tol is None else options.tol,
        progress=options.progress,
    )
    converged, history = found.status is Status.CONVERGED, found.history
    report = Report(math.nan, converged, found.reason, history, len(history), found.notes)
    return found.values, report


def _remembered(options: Options, compute: Callable[[], Any], *inputs: Any) -> Any:
    return options.checkpoint.remembered(compute, *inputs) if options.checkpoint else compute()


def class_log_densities(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats:
    passes = passes_for(fitted.spec, fitted.constants, X, n_jobs)
    seen, logs = (
        np.flatnonzero(fitted.class_totals),
        np.full((X.shape[0], fitted.n_classes), -np.inf),
    )
    values = {
        p.name: fitted.weights[p.name][... if p.shared else seen] for p in passes.spec.learned
    }
    logs[:, seen] = passes.log_densities(X, passes.arguments(values, len(seen))).T
    return defined(logs, "density", SUPPORT)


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
                    fitted.weights[p.name][... if p.shared else fitted.class_totals > 0]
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
