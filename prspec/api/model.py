"""A compiled spec: its criterion as a function of the weights, and its loss as an objective."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prspec.api.boosting import Curvature, Library, Objective
from prspec.api.order import check_order_of
from prspec.arrays import Floats
from prspec.data.labels import encode
from prspec.errors import DataError, SpecError, TrainingError, TrainingWarning
from prspec.kernels.columns import check_columns
from prspec.kernels.hessian import hessian
from prspec.kernels.problem import Evaluation, Problem
from prspec.kernels.samples import check_finite
from prspec.kernels.statistics import check_means, statistics_of
from prspec.language import Spec, SpecLike, WeightedSpec, load_spec
from prspec.training import build
from prspec.training.inputs import check_target, check_weights, in_memory
from prspec.training.problems import constants_for, problem_for, selection_for
from prspec.training.strategies import Subproblem


def spec_of(given: "SpecLike | CompiledSpec") -> Spec:
    return given.spec if isinstance(given, CompiledSpec) else load_spec(given)


class CompiledSpec:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        #: What validation checked, with the worst error of each check.
        self.verdicts = build.validate(spec)

    def __repr__(self) -> str:
        return f"prspec.load({self.spec.name!r})"

    @property
    def source(self) -> str:
        """The generated module's text."""
        return build.source_of(self.spec)

    def objective(
        self,
        library: Library,
        constants: Mapping[str, Any] | None = None,
        curvature: Curvature = "safe",
        *,
        columns: Mapping[str, Any] | None = None,
        groups: Any = None,
    ) -> Objective:
        """The loss as a custom objective for "xgboost" or "lightgbm". The penalty has no part.

        `curvature` is "safe" (exact where it is positive), "exact", or a number to use throughout.
        `columns` and `groups` are for the rows of one data set, whose own groups serve by default.
        """
        return Objective(self.spec, library, constants, curvature, columns, groups)

    def loss_function(self, constants: Mapping[str, object] | None = None) -> Callable[..., Any]:
        """`loss(g, y, ...)` for NumPy, JAX and PyTorch arrays, as `prspec.export` writes it."""
        from prspec.api.export.losses import array_code

        return array_code(self.spec, constants, ["numpy"])[1]

    def criterion(
        self,
        X: Any,
        y: Any,
        constants: Mapping[str, float] | None = None,
        sample_weight: Any = None,
        classes: Any = None,
        *,
        columns: Mapping[str, Any] | None = None,
        groups: Any = None,
    ) -> "Criterion":
        """J on these data, as a function of the weights. Give `classes` if `y` lacks some."""
        spec = self.spec
        if not isinstance(spec, WeightedSpec):
            raise SpecError(f"`{spec.name}` has no weights for a criterion to be a function of")
        labels: tuple[str, ...] = ()
        if spec.has_classes:
            classes, codes = encode(y, _evident_classes(spec, y) if classes is None else classes)
            for sentence in check_order_of(spec, y, classes):
                warnings.warn(sentence, TrainingWarning, stacklevel=2)
            labels, y = tuple(map(str, classes)), codes
        if len(labels) == 1 or (spec.task == "binary" and len(labels) > 2):
            raise DataError(
                f"the criterion of `{spec.name}` needs two classes, and y has {len(labels)}. "
                "If some are absent from y, name them all with `classes=`."
            )
        check_weights(source := in_memory(X, y, labels, sample_weight, columns, groups))
        data = source.batch
        check_finite(data.X)
        check_target(spec, data)
        count = data.target.shape[1] if spec.several_targets else len(labels)
        check_columns(spec.columns, count, data)
        samples = selection_for(spec, Subproblem(1) if spec.task == "binary" else None).samples(
            data
        )
        problem = problem_for(
            spec, constants_for(spec, constants, source.width, count), samples, count
        )
        check_means(problem := problem.with_constants(statistics_of(problem)))
        return Criterion(problem)


def _evident_classes(spec: Spec, y: Any) -> list[int] | None:
    """For a two-class spec, labels that are all 1, all 0 or all -1 have a plain meaning."""
    y = np.asarray(y)
    if spec.task == "binary" and y.size and y.dtype.kind in "biuf" and y.min() == y.max():
        return {1: [0, 1], 0: [0, 1], -1: [-1, 1]}.get(y.flat[0].item())
    return None


class Criterion:
    """Each method takes the weights as a mapping from their names, or as one flat vector."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._sign = -1.0 if problem.spec.maximizes else 1.0

    def _evaluate(self, flat: Floats, *, order: int) -> Evaluation:
        problem = self._problem
        result = problem.evaluate(flat, with_gradient=order == 1)
        problem.check_range(
            result.max_score, problem.limit(with_hessian=order == 2), "at these weights"
        )
        if np.isnan(result.value) or np.isnan(result.gradient).any():
            raise TrainingError("the criterion, or its gradient, has no value at these weights")
        return Evaluation(self._sign * result.value, self._sign * result.gradient, result.max_score)

    def value(self, weights: Any) -> float:
        return self._evaluate(self._problem.shapes.join(weights), order=0).value

    def gradient(self, weights: Any) -> Any:
        return self.value_and_gradient(weights)[1]

    def value_and_gradient(self, weights: Any) -> tuple[float, Any]:
        """Both from one pass over the data. The gradient has the form that `weights` has."""
        result = self._evaluate(self._problem.shapes.join(weights), order=1)
        return result.value, self._like(weights, result.gradient)

    def hessian(self, weights: Any) -> Floats:
        """A matrix, with the weights flattened in declared order."""
        return self._sign * hessian(self._problem, self._curved_at(weights))

    def hessian_times(self, weights: Any, direction: Any) -> Any:
        """H @ direction, without forming H."""
        flat = self._sign * self._problem.shapes.join(direction)
        return self._like(direction, self._problem.hessian_times(self._curved_at(weights), flat))

    def _curved_at(self, weights: Any) -> Floats:
        flat = self._problem.shapes.join(weights)
        if self._problem.limit(with_hessian=True) < np.inf:
            self._evaluate(flat, order=2)
        return flat

    def _like(self, given: Any, flat: Floats) -> Any:
        if not isinstance(given, Mapping):
            return flat
        return {name: part[()] for name, part in self._problem.shapes.split(flat).items()}
