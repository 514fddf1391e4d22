"""All that fitting a density asks of the rows, wherever they are."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from prspec.arrays import Floats, Integers, Matrix, is_sparse
from prspec.data.batch import Batch
from prspec.data.source import InMemory, Source, skipping_none
from prspec.errors import DataError, RowError
from prspec.kernels import interface
from prspec.kernels.density.mixtures import passes_for
from prspec.kernels.density.passes import Labelled, Likelihood, Passes, Values
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.module import Kernels
from prspec.kernels.samples import check_finite
from prspec.language.density import DensitySpec
from prspec.training.build import kernels_of

R = TypeVar("R")

_ROWS_FOR_GUESSING = 200
SUPPORT = "It holds a value that this density cannot give."
UNSEARCHABLE = (
    "Either it holds a value that this density cannot give, or the support depends on a "
    "parameter, which a search by gradients cannot handle."
)


def check_features(
    kernels: Kernels, X: Matrix, weight: Floats | None = None, *, finite: bool = True
) -> None:
    spec = kernels.spec
    assert isinstance(spec, DensitySpec)
    least, read = spec.least_sizes.get("d", (0, ""))
    if X.shape[1] < least:
        raise DataError(f"`{spec.name}` reads `{read}`, but X has {X.shape[1]} features")
    if finite:
        check_finite(X)
    if spec.nonnegative:
        _check_nonnegative(X, weight)
    names = filter(kernels.has, ("log_densities", "log_likelihood"))
    limit = min(map(kernels.limit, names))
    if limit < math.inf and (size := max(X.max(), -X.min())) > limit:
        raise DataError(
            f"the formulas of `{spec.name}` are accurate in float64 only for features within "
            f"±{limit:g}, and X reaches {size:g}. Scale the features."
        )


def _check_nonnegative(X: Matrix, weight: Floats | None) -> None:
    if not (X.data if is_sparse(X) else X).min(initial=0) < 0:
        return
    rows, columns = (X < 0).nonzero()
    if len(used := np.arange(len(rows)) if weight is None else np.flatnonzero(weight[rows])):
        row, column = int(rows[used[0]]), int(columns[used[0]])
        raise RowError(
            f"X holds {X[row, column]:g} in row {{row}}, column {column} (counted from 0), but the "
            "spec states that `x` is nonnegative. Do not centre or standardize counts.",
            row,
        )


@dataclass(frozen=True, eq=False)
class Sums:
    """All that fitting asks of the samples of some classes. Each answer adds up over batches."""

    spec: DensitySpec
    constants: dict[str, float]
    n_jobs: int | None
    classes: Integers
    source: Source

    @cached_property
    def passes(self) -> Passes:
        return passes_for(kernels_of(self.spec), self.constants, self.source.width, self.n_jobs)

    @cached_property
    def by_class(self) -> Labelled:
        return _by_class(self.source.whole(), self.classes)

    def of(self, function: Callable[..., R | None], *inputs: object) -> R:
        """The sum of `function(passes, rows by class, *inputs)`."""
        if isinstance(self.source, InMemory):
            total = function(self.passes, self.by_class, *inputs)
        else:
            jobs = self.source.n_jobs or self.n_jobs
            of_batch = partial(Sums, self.spec, self.constants, jobs, self.classes)
            on_batch = partial(_on_batch, of_batch, function, inputs)
            total = self.source.fold(on_batch, skipping_none(operator.add))
        assert total is not None
        return total

    def likelihood(self, values: Values) -> Likelihood:
        """With the log prior, if there is one."""
        found = self.of(type(self.passes).likelihood, values)
        return found + self.passes.prior(values, len(self.classes)) if self.spec.prior else found

    def only(self, classes: Integers) -> "Sums":
        return self if np.array_equal(classes, self.classes) else replace(self, classes=classes)

    def few(self) -> "Sums":
        few = partial(_few, self.classes)
        rows = self.source.fold(few, lambda *both: few(Batch.joined(both)))
        return replace(self, source=InMemory(rows))


def _on_batch(
    sums: Callable[[Source], Sums],
    function: Callable[..., R | None],
    inputs: Sequence[object],
    batch: Batch,
) -> R | None:
    """None if the batch has none of the samples."""
    own = sums(InMemory(batch))
    rows = own.by_class
    return function(own.passes, rows, *inputs) if any(map(len, rows.rows)) else None


def _by_class(batch: Batch, classes: Integers) -> Labelled:
    return Labelled.of(batch.X, batch.target, batch.weight, classes.max() + 1).of_classes(classes)


def _few(classes: Integers, batch: Batch) -> Batch:
    """A few rows of each class, evenly spread."""
    by_class = _by_class(batch, classes).rows
    return batch.take(np.concatenate([r[:: len(r) // _ROWS_FOR_GUESSING + 1] for r in by_class]))


def first_statistics(passes: Passes, rows: Labelled) -> Statistics:
    """This is the first pass, so it checks the features."""
    # A value that is not finite shows in the mean, which saves a pass.
    shows = "x" in passes.kernels.table(interface.MEANS)
    shows = shows and sum(map(len, rows.rows)) == rows.X.shape[0]
    check_features(passes.kernels, rows.X, rows.weight, finite=not shows)
    statistics = passes.statistics(rows)
    if shows and not np.isfinite(statistics.means["x"]).all():
        check_finite(rows.X)
    return statistics


def own_totals(passes: Passes, rows: Labelled, values: Values, advice: str) -> Floats:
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
