"""Fit each class's density, and classify by Bayes' rule."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import Floats, Integers, Matrix
from prspec.data.batch import Batch
from prspec.data.source import InMemory, Source, skipping_none
from prspec.errors import DataError, RowError, SpecError
from prspec.kernels import interface
from prspec.kernels.density.estimates import estimates
from prspec.kernels.density.passes import Labelled, Likelihood, Passes, Values
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.module import Kernels
from prspec.kernels.samples import check_finite
from prspec.language import Spec
from prspec.language.density import MATRIX, DensitySpec
from prspec.solvers.likelihood import maximise
from prspec.solvers.likelihood.guesses import first_guess
from prspec.training.bayes_rule import defined, log_joint, normalised
from prspec.training.build import kernels_of
from prspec.training.inputs import refuse_options
from prspec.training.records import Fitted, Options, Report

R = TypeVar("R")

_ROWS_FOR_GUESSING = 200
#: A parameter of 4 GB. Fitting holds several copies, and the system would end it without a word.
_MOST_VALUES = 1 << 29
SUPPORT = "It holds a value that this density cannot give."
_UNSEARCHABLE = (
    "Either it holds a value that this density cannot give, or the support depends on a "
    "parameter, which a search by gradients cannot handle."
)


def has_probabilities(spec: Spec) -> bool:
    return True


def learns_in_pieces(spec: Spec) -> bool:
    """Whether sufficient statistics are all that training needs of the data."""
    return kernels_of(spec).has(interface.ESTIMATES)


def linear_form(fitted: Fitted) -> None:
    return None


def _check_features(kernels: Kernels, X: Matrix) -> None:
    spec = kernels.spec
    least, read = spec.least_sizes.get("d", (0, ""))
    if X.shape[1] < least:
        raise DataError(f"`{spec.name}` reads `{read}`, but X has {X.shape[1]} features")
    check_finite(X)
    names = filter(kernels.has, ("log_densities", "log_likelihood"))
    limit = min(map(kernels.limit, names))
    if limit < math.inf and (size := max(X.max(), -X.min())) > limit:
        raise DataError(
            f"the formulas of `{spec.name}` are accurate in float64 only for features within "
            f"±{limit:g}, and X reaches {size:g}. Scale the features."
        )


@dataclass(frozen=True, eq=False)
class _Sums:
    """All that fitting asks of the samples of some classes. Each answer adds up over batches."""

    spec: DensitySpec
    constants: dict[str, float]
    n_jobs: int | None
    classes: Integers
    source: Source

    @cached_property
    def passes(self) -> Passes:
        return Passes(kernels_of(self.spec), self.constants, self.n_jobs)

    @cached_property
    def _by_class(self) -> Labelled:
        return _by_class(self.source.whole(), self.classes)

    def of(self, function: Callable[..., R], *inputs: object) -> R:
        """The sum of `function(passes, rows by class, *inputs)`."""
        if isinstance(self.source, InMemory):
            return function(self.passes, self._by_class, *inputs)
        jobs = self.source.n_jobs or self.n_jobs
        of_batch = partial(_Sums, self.spec, self.constants, jobs, self.classes)
        on_batch = partial(_on_batch, of_batch, function, inputs)
        total: R | None = self.source.fold(on_batch, skipping_none(operator.add))
        assert total is not None
        return total

    def only(self, classes: Integers) -> "_Sums":
        return self if np.array_equal(classes, self.classes) else replace(self, classes=classes)

    def few(self) -> "_Sums":
        few = partial(_few, self.classes)
        rows = self.source.fold(few, lambda *both: few(Batch.joined(both)))
        return replace(self, source=InMemory(rows))


def _on_batch(
    sums: Callable[[Source], _Sums],
    function: Callable[..., R],
    inputs: Sequence[object],
    batch: Batch,
) -> R | None:
    """None if the batch has none of the samples."""
    own = sums(InMemory(batch))
    return own.of(function, *inputs) if any(map(len, own._by_class.rows)) else None


def _by_class(batch: Batch, classes: Integers) -> Labelled:
    return Labelled.of(batch.X, batch.target, batch.weight, classes.max() + 1).of_classes(classes)


def _few(classes: Integers, batch: Batch) -> Batch:
    """A few rows of each class, evenly spread."""
    by_class = _by_class(batch, classes).rows
    return batch.take(np.concatenate([r[:: len(r) // _ROWS_FOR_GUESSING + 1] for r in by_class]))


def _statistics(passes: Passes, rows: Labelled) -> Statistics:
    """This is the first pass, so it checks the features."""
    _check_features(passes.kernels, rows.X)
    return passes.statistics(rows)


def _totals(passes: Passes, rows: Labelled, values: Values, advice: str) -> Floats:
    """The weighted sum of the samples' log densities in their own classes, and their weight."""
    totals = np.zeros(2)
    for some, logs in passes.own_log_densities(rows, values):
        if not (finite := np.isfinite(logs)).all():
            raise RowError(
                f"`{passes.spec.name}` gives row {{row}} (counted from 0) no finite log density "
                f"in its own class. {advice}",
                some[finite.argmin()],
            )
        weight = rows.weights_of(some)
        totals += weight @ logs, weight.sum()
    return totals


def fit(spec: DensitySpec, source: Source, options: Options, previous: Fitted | None) -> Fitted:
    refuse_options(spec, options)
    constants, width = spec.constants_with(options.constants), source.width
    _check_size(spec, len(source.labels), width)
    sums = _Sums(spec, constants, options.n_jobs, np.arange(len(source.labels)), source)
    passes, closed = sums.passes, learns_in_pieces(spec)
    if options.in_pieces and not closed:
        raise SpecError(f"`{spec.name}` is maximised numerically, which needs all the data at once")
    arrays = options.remembered(lambda: sums.of(_statistics).arrays(), "statistics")
    statistics = Statistics.from_arrays(arrays, passes.kernels.table(interface.MOMENTS))
    if previous is not None:
        statistics = Statistics.from_arrays(previous.memory, statistics.pairs) + statistics
    _check_statistics(spec, statistics, source)
    seen = np.flatnonzero(statistics.total_weight)
    sums, present = sums.only(seen), statistics.of_classes(seen)
    if closed:
        values, at_edge = estimates(passes, present, width)
        how = "the stated posterior" if spec.bayes else "the score equations have a closed form"
        report = Report(math.nan, converged=True, stop_reason=how)
        if at_edge:
            names = " and ".join(f"`{name}`" for name in at_edge)
            report.stop_reason += f"; {names} lay at the edge of the domain"
    else:
        values, report = _maximised(sums, present, options)
    total, weight = sums.of(_totals, values, SUPPORT)
    report.criterion = float(-total / weight)
    weights = {p.name: values[p.name] for p in spec.learned}
    for name in (p.name for p in spec.learned if not p.shared):
        weights[name] = np.zeros((len(source.labels), *values[name].shape[1:]))
        weights[name][seen] = values[name]
    return Fitted(
        spec, constants, width, None, weights, report, statistics.arrays() if closed else {}
    )


def _check_size(spec: DensitySpec, classes: int, width: int) -> None:
    for parameter in spec.learned:
        if (count := math.prod(parameter.shape(classes, width))) > _MOST_VALUES:
            raise DataError(
                f"with {width:,} features, `{parameter.name}` of `{spec.name}` would take "
                f"{8 * count / 1e9:,.0f} GB. Leave out columns with many categories, or use a "
                "density with one value for each feature, such as a naive Bayes spec."
            )


def _check_statistics(spec: Spec, statistics: Statistics, source: Source) -> None:
    for array in statistics.arrays().values():
        if not (finite := np.isfinite(array)).all():
            c, *_ = place = np.unravel_index(finite.argmin(), array.shape)
            by_feature = array.shape[-1] == source.width
            column = f", column {place[-1]} (counted from 0)" if by_feature else ""
            raise DataError(
                f"the sufficient statistics of `{spec.name}` are not finite for the class "
                f"{source.labels[c]}{column}. A value is too large, or one that the density "
                "cannot give."
            )


def _maximised(
    sums: _Sums, statistics: Statistics, options: Options
) -> tuple[dict[str, Floats], Report]:
    spec, few = sums.spec, sums.few()
    weight = few.source.census.totals.sum()
    start = first_guess(spec.parameters, statistics, partial(few.of, Passes.likelihood), weight)
    sums.of(_totals, start, _UNSEARCHABLE)

    def likelihood(values: Values) -> Likelihood:
        fields = options.remembered(lambda: vars(sums.of(Passes.likelihood, values)), values)
        return Likelihood(**fields)

    values, outcome = maximise(
        spec.parameters,
        start,
        likelihood,
        statistics.total_weight,
        options.limits(spec.update),
        options.progress,
    )
    return values, Report.of(outcome, outcome.notes)


def class_log_densities(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    X = rows.X
    passes = Passes(kernels_of(fitted.spec), fitted.constants, n_jobs)
    _check_features(passes.kernels, X)
    seen = np.flatnonzero(fitted.class_totals)
    logs = np.full((X.shape[0], fitted.n_classes), -np.inf)
    values = {
        p.name: fitted.weights[p.name][... if p.shared else seen] for p in passes.spec.learned
    }
    logs[:, seen] = passes.log_densities(X, passes.arguments(values, len(seen))).T
    return defined(logs, "density", SUPPORT)


def scores(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    return log_joint(fitted, class_log_densities(fitted, rows, n_jobs))


def predictions(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    return normalised(scores(fitted, rows, n_jobs))


def stored_shapes(fitted: Fitted) -> tuple[dict[str, Any], dict[str, Any]]:
    """The shapes that `weights` and `memory` must have. Raises DataError for an unusable matrix."""
    spec, classes, width = fitted.spec, fitted.n_classes, fitted.n_features
    assert isinstance(spec, DensitySpec)
    weights = {p.name: p.shape(classes, width) for p in spec.learned}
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
    sizes = {name: width if wide else 1 for name, wide in kernels.table(interface.MEANS).items()}
    memory: dict[str, tuple[int, ...]] = {"n": (classes,)}
    memory |= {f"mean({k})": (classes, size) for k, size in sizes.items()}
    for name, (left, right, outer) in kernels.table(interface.MOMENTS).items():
        memory[name] = (classes, sizes[left]) + (sizes[right],) * outer
    return weights, memory
