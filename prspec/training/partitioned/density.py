"""Parametric densities, fitted to blocks: statistics and likelihoods add up."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.errors import DataError
from prspec.kernels.density.passes import Labelled, Passes
from prspec.language.density import DensitySpec
from prspec.training import density
from prspec.training.build import kernels_of
from prspec.training.partitioned.problem import combined
from prspec.training.partitioned.shipping import SpecText
from prspec.training.partitioned.survey import Survey
from prspec.training.records import Data, Fitted, Options


def fit(spec: DensitySpec, survey: Survey, options: Options) -> Fitted:
    if options.average:
        raise DataError(f"averaging does not apply to `{spec.name}`, which has no weights")
    parts, constants = survey.parts, spec.constants_with(options.constants)
    n_jobs, classes = parts.n_jobs or options.n_jobs, np.arange(len(parts.labels))
    recipe = _Recipe(SpecText.of(spec), constants, survey.class_factors, classes, n_jobs)
    rows = _ScatteredRows(Passes(kernels_of(spec), constants, n_jobs), None, survey, recipe)
    return density.fit_to(spec, rows, Data(survey.typical, None, parts.labels), options, None)


@dataclass(frozen=True)
class _Recipe:
    spec: SpecText
    constants: dict[str, float]
    class_factors: Floats | None
    classes: Any
    n_jobs: int | None

    def apply(self, function: Callable[..., Any], inputs: tuple[Any, ...], block: Batch) -> Any:
        kernels, weight = self.spec.kernels, block.class_weighted(self.class_factors).weight
        labelled = Labelled.of(block.X, block.target, weight, self.classes.max() + 1)
        if not any(map(len, labelled.rows)):
            return []
        if function is density.Rows.statistics:  # the first pass
            density.passes_for(kernels.spec, self.constants, block.X, self.n_jobs)
        passes = Passes(kernels, self.constants, self.n_jobs)
        return [function(density.Rows(passes, labelled.of_classes(self.classes)), *inputs)]


@dataclass(frozen=True)
class _ScatteredRows(density.Rows):
    labelled: Any
    survey: Survey
    recipe: _Recipe

    def _merged(
        self, function: Callable[..., Any], *inputs: Any, combine: Any = operator.add
    ) -> Any:
        on_block = partial(self.recipe.apply, function, inputs)
        return self.survey.parts.fold(on_block, partial(combined, combine))[0]

    def of_classes(self, chosen: Any) -> "_ScatteredRows":
        return replace(self, recipe=replace(self.recipe, classes=chosen))

    def statistics(self) -> Any:
        return self._merged(density.Rows.statistics)

    def likelihood(self, values: Any) -> Any:
        return self._merged(density.Rows.likelihood, values)

    def totals(self, values: Any, advice: str = density.SUPPORT) -> Any:
        return self._merged(density.Rows.totals, values, advice)

    def few(self, most: int) -> density.Rows:
        few = self._merged(_few, most, combine=partial(_joined, most))
        return density.Rows(self.passes, few)


def _few(rows: density.Rows, most: int) -> Labelled:
    return _joined(most, rows.labelled)


def _joined(most: int, *parts: Labelled) -> Labelled:
    """A dense copy of at most so many rows of each class."""
    X, weight, target = [], [], []
    for part in parts:
        for c, rows in enumerate(part.thinned(most).rows):
            X.append(part.X[rows].toarray() if hasattr(part.X, "tocsr") else part.X[rows])
            weight.append(part.weights_of(rows))
            target.append(np.full(len(rows), c))
    arrays = np.vstack(X), np.concatenate(target), np.concatenate(weight)
    return Labelled.of(*arrays, len(parts[0].rows)).thinned(most)
