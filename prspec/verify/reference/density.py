"""Densities, priors and posteriors as their formulas state them, in high precision."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prspec.language.density import MATRIX, POOLED, STATISTICS, DensitySpec, Parameter, matrix_views
from prspec.language.sizes import FEATURES
from prspec.language.syntax import Call, Expr, Formula
from prspec.verify.reference.evaluator import Branches, Evaluator
from prspec.verify.reference.numbers import Undefined, Value, arithmetic

NUMBERS = arithmetic(extreme=False)
mp = NUMBERS.mp
#: Arrays by name, as numbers or nested lists of them.
Arrays = Mapping[str, Any]
#: Each sample with its weight.
Samples = Sequence[tuple[Sequence[float], float]]


@dataclass
class _WithStatistics(Evaluator):
    #: For each sample: its share of the weight, and an evaluator that has it as x.
    samples: list[tuple[Any, Evaluator]] = field(default_factory=list)

    def value(self, node: Expr, bound: Mapping[str, int]) -> Value:
        if not (isinstance(node, Call) and node.function in STATISTICS):
            return super().value(node, bound)
        shares = [share for share, _ in self.samples]
        columns = [
            [NUMBERS.real(sample.value(argument, bound)) for _, sample in self.samples]
            for argument in node.arguments
        ]
        means = [mp.fdot(shares, column) for column in columns]
        if node.function == "mean":
            return means[0]
        return mp.fdot(shares, map(mp.fmul, *columns)) - means[0] * means[1]


def _views(matrix: Any, depth: int) -> tuple[Any, ...]:
    """The inverse and the log-determinant, of matrices that are nested `depth` deep."""
    if depth:
        return tuple(zip(*(_views(each, depth - 1) for each in matrix), strict=True))
    if not (determinant := mp.det(matrix := mp.matrix(matrix))) > 0:
        raise Undefined
    return mp.inverse(matrix).tolist(), mp.log(determinant)


class Reference:
    def __init__(
        self, spec: DensitySpec, constants: Mapping[str, float], sizes: Mapping[str, int]
    ) -> None:
        self._spec, self._sizes, self._width = spec, sizes, sizes[FEATURES]
        self._fixed = {**constants, FEATURES: self._width}

    def _evaluator(self, formulas: Iterable[Formula], inputs: Arrays, **more: Any) -> Any:
        known = {formula.name: formula for formula in formulas}
        return _WithStatistics(NUMBERS, known, {**self._fixed, **inputs}, self._sizes, **more)

    def with_views(self, parameters: Iterable[Parameter], values: Arrays) -> dict[str, Any]:
        """The values, with each matrix's inverse and log-determinant."""
        found = dict(values)
        for parameter in parameters:
            if parameter.domain == MATRIX:
                views = _views(values[parameter.name], len(parameter.indices) - 2)
                found |= zip(matrix_views(parameter.name), views, strict=True)
        return found

    def value(self, formulas: Iterable[Formula], name: str, inputs: Arrays) -> Any:
        return NUMBERS.real(self._evaluator(formulas, inputs).element(name))

    def log_likelihood(
        self, parameters: Arrays, samples: Samples, branches: Branches | None = None
    ) -> Any:
        spec, total = self._spec, mp.zero
        inputs = self.with_views(spec.parameters, parameters)
        more = {"branches": branches or Branches(), "learned": inputs.keys()}
        for x, weight in samples:
            evaluator = self._evaluator(spec.density, inputs | {"x": x}, **more)
            total += weight * NUMBERS.real(evaluator.element("log_density"))
        return total

    def log_prior_beside(self, parameters: Arrays, branches: Branches) -> Any:
        """That which is maximised together with the likelihood, or 0."""
        spec = self._spec
        inputs = self.with_views(spec.parameters, parameters)
        formulas, more = (
            (*spec.density, *spec.prior),
            {"branches": branches, "learned": inputs.keys()},
        )
        return (
            NUMBERS.real(self._evaluator(formulas, inputs, **more).element("log_prior"))
            if spec.prior
            else 0
        )

    def log_prior(self, parameters: Arrays, hyperparameters: Arrays) -> Any:
        spec = self._spec
        assert spec.bayes is not None
        inputs = self.with_views(
            (*spec.parameters, *spec.learned), {**parameters, **hyperparameters}
        )
        return self.value(spec.bayes.prior, "log_prior", inputs)

    def _arrays(self, formulas: Iterable[Formula], evaluator: Evaluator) -> dict[str, Any]:
        def nested(formula: Formula, position: tuple[int, ...]) -> Any:
            if len(position) < len(formula.indices):
                size = self._sizes[formula.shape[len(position)]]
                return [nested(formula, (*position, i)) for i in range(size)]
            bound = dict(zip(formula.indices, position, strict=True))
            return NUMBERS.real(evaluator.value(formula.body, bound))

        return {formula.name: nested(formula, ()) for formula in formulas}

    def moments(self, classes: Sequence[Samples]) -> dict[str, list[Any]]:
        """Each class's mean, variances and covariances of x, flattened and side by side."""
        found: dict[str, list[Any]] = {"mean(x)": [], "var(x)": [], "cov(x)": []}
        for samples in classes:
            X, weight = (np.vectorize(mp.mpf)(part) for part in zip(*samples, strict=True))
            share = weight / weight.sum()
            covariance = (X - share @ X).T * share @ (X - share @ X)
            for name, part in zip(
                found, (share @ X, covariance.diagonal(), covariance), strict=True
            ):
                found[name] += part.ravel().tolist()
        return found

    def prior(self, classes: Sequence[Samples]) -> dict[str, Any]:
        """The hyperparameters before any update."""
        assert self._spec.bayes is not None
        totals = np.array([mp.fsum(weight for _, weight in samples) for samples in classes])
        moments, shape = self.moments(classes), (len(classes), self._width)
        pooled = (
            totals @ np.reshape(moments[k], shape) / totals.sum() for k in ("mean(x)", "var(x)")
        )
        evaluator = self._evaluator((), dict(zip(POOLED, pooled, strict=True)))
        return self._arrays(self._spec.bayes.hyperparameters, evaluator)

    def posterior(self, hyperparameters: Arrays, samples: Samples) -> dict[str, Any]:
        assert self._spec.bayes is not None
        total = mp.fsum(weight for _, weight in samples)
        each = [(weight / total, self._evaluator((), {"x": x})) for x, weight in samples]
        evaluator = self._evaluator((), {**hyperparameters, "n": total}, samples=each)
        return self._arrays(self._spec.bayes.posterior, evaluator)
