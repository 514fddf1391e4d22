"""Fit each class's density, and classify by Bayes' rule."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Matrix
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.errors import DataError, SpecError
from prspec.kernels import interface
from prspec.kernels.density.estimates import estimates
from prspec.kernels.density.linear import Linear
from prspec.kernels.density.mixtures import MixturePasses, passes_for
from prspec.kernels.density.passes import Labelled, Likelihood, Passes, Values
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.shapes import density_sizes
from prspec.language import Spec
from prspec.language.density import MATRIX, DensitySpec
from prspec.language.sizes import FEATURES
from prspec.solvers.likelihood import maximise
from prspec.solvers.likelihood.guesses import first_guess
from prspec.training import mixtures
from prspec.training.bayes_rule import defined, log_joint, normalised
from prspec.training.build import kernels_of
from prspec.training.density_sums import (
    SUPPORT,
    UNSEARCHABLE,
    Sums,
    check_features,
    first_statistics,
    own_totals,
)
from prspec.training.inputs import refuse_options, rows_for
from prspec.training.records import Fitted, Options, Report

#: A parameter of 4 GB. Fitting holds several copies, and the system would end it without a word.
_MOST_VALUES = 1 << 29


def has_probabilities(spec: Spec) -> bool:
    return True


def learns_in_pieces(spec: Spec) -> bool:
    """Whether sufficient statistics are all that training needs of the data."""
    assert isinstance(spec, DensitySpec)
    return not spec.mixture and kernels_of(spec).has(interface.ESTIMATES)


def linear_form(fitted: Fitted) -> None:
    return None


def fit(spec: DensitySpec, source: Source, options: Options, previous: Fitted | None) -> Fitted:
    refuse_options(spec, options)
    constants, width = spec.constants_with(options.constants), source.width
    _check_size(spec, len(source.labels), density_sizes(spec, constants, width))
    sums = Sums(spec, constants, options.n_jobs, np.arange(len(source.labels)), source)
    passes, closed = sums.passes, learns_in_pieces(spec)
    if options.in_pieces and not closed:
        raise SpecError(f"`{spec.name}` is fitted in steps, so it needs all the data at once")
    arrays = options.remembered(lambda: sums.of(first_statistics).arrays(), "statistics")
    statistics = Statistics.from_arrays(arrays, passes.kernels.table(interface.MOMENTS))
    if previous is not None:
        statistics = Statistics.from_arrays(previous.memory, statistics.pairs) + statistics
    _check_statistics(spec, statistics, source)
    seen = np.flatnonzero(statistics.total_weight)
    sums = sums.only(seen)
    present = statistics if statistics.total_weight.all() else statistics.of_classes(seen)
    if closed:
        values, at_edge = estimates(passes, present)
        how = "the stated posterior" if spec.bayes else "the score equations have a closed form"
        report = Report(math.nan, converged=True, stop_reason=how)
        if at_edge:
            names = " and ".join(f"`{name}`" for name in at_edge)
            report.stop_reason += f"; {names} lay at the edge of the domain"
        elif previous is None and (means := passes.mean_log_densities(present, values)) is not None:
            report.criterion = float(-means @ present.total_weight / present.total_weight.sum())
    elif spec.mixture and passes.kernels.has(interface.ESTIMATES):
        values, report = mixtures.by_em(sums, present, options)
    else:
        values, report = _maximised(sums, present, options)
    if math.isnan(report.criterion):
        total, weight = sums.of(own_totals, values, SUPPORT)
        report.criterion = float(-total / weight)
    weights = {p.name: values[p.name] for p in spec.learned}
    for name in (p.name for p in spec.learned if not p.shared and present is not statistics):
        weights[name] = np.zeros((len(source.labels), *values[name].shape[1:]))
        weights[name][seen] = values[name]
    return Fitted(
        spec, constants, width, None, weights, report, statistics.arrays() if closed else {}
    )


def _check_size(spec: DensitySpec, classes: int, sizes: Mapping[str, int]) -> None:
    for parameter in spec.learned:
        if (count := math.prod(parameter.shape(classes, sizes))) > _MOST_VALUES:
            raise DataError(
                f"with {sizes[FEATURES]:,} features, `{parameter.name}` of `{spec.name}` would "
                f"take {8 * count / 1e9:,.0f} GB. Leave out columns with many categories, or use "
                "a density with one value for each feature, such as a naive Bayes spec."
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
    sums: Sums, statistics: Statistics, options: Options
) -> tuple[dict[str, Floats], Report]:
    spec = sums.spec
    if spec.mixture:
        start = options.remembered(lambda: mixtures.searched_start(sums, options), "start")
    else:
        few = sums.few()
        weight = few.source.census.totals.sum()
        evaluate = partial(few.of, Passes.likelihood)
        start = first_guess(spec.parameters, sums.passes.sizes, statistics, evaluate, weight)
    sums.of(own_totals, start, UNSEARCHABLE)

    def likelihood(values: Values) -> Likelihood:
        fields = options.remembered(lambda: vars(sums.likelihood(values)), values)
        return Likelihood(**fields)

    values, outcome = maximise(
        spec.parameters,
        start,
        likelihood,
        statistics.total_weight,
        options.limits(spec.update),
        options.progress,
    )
    return values, replace(Report.of(outcome, outcome.notes), criterion=math.nan)


class _Model:
    """What every prediction needs of a fitted model."""

    def __init__(self, fitted: Fitted) -> None:
        self.passes = passes_for(kernels_of(fitted.spec), fitted.constants, fitted.n_features)
        values, self.seen = of_seen_classes(fitted)
        self.arguments = self.passes.stacked(values, len(self.seen))
        totals = fitted.class_totals[self.seen]
        self.log_frequencies = np.log(totals / totals.sum())
        self._totals, self._means = fitted.class_totals, fitted.memory.get("mean(x)")

    @cached_property
    def linear(self) -> Linear | None:
        degrees, centre = self.passes.kernels.table(interface.DEGREES), np.zeros(self.passes.width)
        if not degrees["linear"] or len(self.seen) < 2:
            return None
        if degrees["common_square"]:
            if self._means is None:
                return None
            centre = self._totals / self._totals.sum() @ self._means
        return Linear.of(self.passes, self.arguments, centre)

    def for_all_classes(self, logs: Floats) -> Floats:
        if len(self.seen) == len(self._totals):
            return logs
        every = np.full((len(logs), len(self._totals)), -np.inf)
        every[:, self.seen] = logs
        return every


def class_log_densities(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    model = fitted.prepared(_Model)
    check_features(model.passes.kernels, rows.X)
    # By columns, since NumPy is slow along short rows.
    logs = model.passes.log_densities(rows.X, model.arguments, n_jobs).T
    return model.for_all_classes(defined(logs, "density", SUPPORT))


def component_log_densities(fitted: Fitted, X: Matrix) -> Floats:
    """Of a mixture, with their weights. The axes count the rows, classes and components."""
    X = rows_for(fitted, X).X
    passes = MixturePasses(kernels_of(fitted.spec), fitted.constants, X.shape[1])
    values, seen = of_seen_classes(fitted)
    logs = np.full((fitted.n_classes, passes.components, X.shape[0]), -np.inf)
    every = Labelled(X, [np.arange(X.shape[0])] * len(seen), None)
    logs[seen] = passes.component_logs(every, values)
    return logs.transpose(2, 0, 1)


def of_seen_classes(fitted: Fitted) -> tuple[Values, Integers]:
    assert isinstance(fitted.spec, DensitySpec)
    seen, learned = np.flatnonzero(fitted.class_totals), fitted.spec.learned
    some = ... if len(seen) == fitted.n_classes else seen
    return {p.name: fitted.weights[p.name][... if p.shared else some] for p in learned}, seen


def relative_scores(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    """log p(x | class) + log P(class), up to a term that is the same for all classes."""
    model = fitted.prepared(_Model)
    if model.linear:
        least = 0.0 if model.passes.spec.nonnegative else -np.inf
        if (found := model.linear.scores(rows.X, model.log_frequencies, least, n_jobs)) is not None:
            return model.for_all_classes(found)
    return log_joint(fitted, class_log_densities(fitted, rows, n_jobs))


def scores(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    if fitted.n_classes == 2:  # only their difference is shown
        return relative_scores(fitted, rows, n_jobs)
    return log_joint(fitted, class_log_densities(fitted, rows, n_jobs))


def predictions(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    return normalised(relative_scores(fitted, rows, n_jobs))


def stored_shapes(fitted: Fitted) -> tuple[dict[str, Any], dict[str, Any]]:
    """The shapes that `weights` and `memory` must have. Raises DataError for an unusable matrix."""
    spec, classes, width = fitted.spec, fitted.n_classes, fitted.n_features
    assert isinstance(spec, DensitySpec)
    sizes = density_sizes(spec, fitted.constants, width)
    weights = {p.name: p.shape(classes, sizes) for p in spec.learned}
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
    means = kernels.table(interface.MEANS).items()
    shapes = {name: tuple(sizes[size] for size in own) or (1,) for name, own in means}
    memory: dict[str, tuple[int, ...]] = {"n": (classes,)}
    memory |= {f"mean({name})": (classes, *shape) for name, shape in shapes.items()}
    for name, (left, right, outer) in kernels.table(interface.MOMENTS).items():
        memory[name] = (classes, *shapes[left], *shapes[right] * outer)
    return weights, memory
