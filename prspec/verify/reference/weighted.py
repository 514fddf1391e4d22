"""A spec with weights, evaluated as the language defines it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from prspec.language import WeightedSpec
from prspec.language.model import COUPLED
from prspec.language.model import Value as Constant
from prspec.language.predictions import prediction_outputs
from prspec.language.syntax import ROW
from prspec.verify.reference.evaluator import Branches, Element, Evaluator, Neighbourhood, NoRows
from prspec.verify.reference.numbers import Arithmetic, Value


@dataclass(frozen=True)
class Sample:
    x: Sequence[float]
    #: z, t or the class's index; or z or t for each of several targets.
    target: float | tuple[float, ...]
    weight: float = 1.0
    #: In Kesler's construction, which of the other classes it is compared with, from 0.
    pair: int | None = None
    columns: Mapping[str, float | tuple[float, ...]] = field(default_factory=dict)
    #: Its position, and its group, if there are several.
    row: int = 0
    group: int | None = None


@dataclass(frozen=True)
class Reference:
    spec: WeightedSpec
    arithmetic: Arithmetic
    #: With `n`.
    constants: Mapping[str, Constant]
    sizes: Mapping[str, int]

    @cached_property
    def _formulas(self) -> dict[str, Any]:
        return self.spec.formulas | {f.name: f for f in prediction_outputs(self.spec)}

    @cached_property
    def _sample_inputs(self) -> dict[int, tuple[Sample, dict[str, Any]]]:
        return {}

    def positions(self, name: str) -> list[tuple[int, ...]]:
        formula = (self._formulas | {weight.name: weight for weight in self.spec.weights})[name]
        return list(itertools.product(*(range(self.sizes[size]) for size in formula.shape)))

    def at(
        self, weights: Sequence[Any], sample: Sample | None, branches: Branches | None = None
    ) -> Evaluator:
        """The formulas at a flat vector of weights, for one sample or none."""
        inputs = self._fixed_inputs() | (self._inputs_of(sample) if sample else {})
        start = 0
        for weight in self.spec.weights:
            shape = [self.sizes[size] for size in weight.shape]
            values = weights[start : (start := start + math.prod(shape))]
            for length in reversed(shape):
                values = [values[first : first + length] for first in range(0, len(values), length)]
            inputs[weight.name] = values[0]
        learned, branches = self.spec.learned, branches or Branches()
        return Evaluator(self.arithmetic, self._formulas, inputs, self.sizes, learned, branches)

    def _fixed_inputs(self) -> dict[str, Any]:
        return {**self._listed, "d": self.sizes["d"]}

    @cached_property
    def _listed(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in self.constants.items()}

    def _inputs_of(self, sample: Sample) -> dict[str, Any]:
        if id(sample) not in self._sample_inputs:
            inputs = {
                "x": sample.x,
                "y": self._mapped(sample.x),
                **self._targets(sample),
                **sample.columns,
            }
            inputs |= {ROW: sample.row} if self.spec.reads_row else {}
            self._sample_inputs[id(sample)] = sample, inputs
        return self._sample_inputs[id(sample)][1]

    def _targets(self, sample: Sample) -> dict[str, Any]:
        if isinstance(target := sample.target, tuple):
            regression = self.spec.task == "regression"
            return {"t": target} if regression else {"z": target, "t": [int(z > 0) for z in target]}
        label = int(target)
        if sample.pair is not None:
            others = [c for c in range(self.sizes["n_classes"]) if c != label]
            return {"z": 1, "t": 1, "label": label, "#rival": others[sample.pair]}
        if self.spec.task == "binary":
            return {"z": target, "t": int(target > 0)}
        if self.spec.task == "regression":
            return {"t": target}
        return {"label": label, "t": [int(c == label) for c in range(self.sizes["n_classes"])]}

    def _mapped(self, x: Sequence[float]) -> list[Value]:
        features, mp = self.spec.features, self.arithmetic.mp
        if features.formulas:
            evaluator = Evaluator(self.arithmetic, {}, self._fixed_inputs() | {"x": x}, self.sizes)
            return [evaluator.value(formula, {}) for formula in features.formulas]
        if features.degree is None:
            return [1, *x]
        degrees = (itertools.combinations_with_replacement(x, m) for m in itertools.count())
        monomials = itertools.chain.from_iterable(degrees)
        return [mp.fprod(factors) for factors in itertools.islice(monomials, self.sizes["n_terms"])]

    def together(
        self, weights: Sequence[Any], samples: Sequence[Sample], branches: Branches | None = None
    ) -> list[Evaluator]:
        """Rows that see their groups. With no groups, they stand for all the rows."""
        rows = [self.at(weights, sample, branches) for sample in samples]
        if self.spec.grouped and samples:
            mp, ungrouped = self.arithmetic.mp, samples[0].group is None
            factor = (
                mp.mpf(self.constants["n"]) / sum(s.weight for s in samples) if ungrouped else 1
            )
            ordered = sorted(zip(samples, rows, strict=True), key=lambda pair: pair[0].row)
            for sample, row in ordered:
                row.group = [(r, factor * s.weight) for s, r in ordered if s.group == sample.group]
        return rows

    def near(
        self,
        weights: Sequence[Any],
        samples: Sequence[Sample],
        scale: Any,
        share: Any,
        of_means: Any = 0,
    ) -> Neighbourhood:
        """scale·Σ weight·loss + share·penalty + `of_means`·F, as a function of the weights."""
        arithmetic = self.arithmetic

        def criterion(point: Sequence[Any], branches: Branches) -> Value:
            total = arithmetic.zero
            if share and "penalty" in self.spec.formulas:
                total = self.at(point, None, branches).element("penalty")
                total = arithmetic.multiply(arithmetic.mp.mpf(share), total)
            if of_means and self.spec.coupled:
                rows = [(self.at(point, sample, branches), sample.weight) for sample in samples]
                for row, _ in rows:  # the means, and all that is made of them, are shared
                    row.rows = rows
                with suppress(NoRows):
                    term = arithmetic.multiply(
                        arithmetic.mp.mpf(of_means), rows[0][0].element(COUPLED)
                    )
                    total = arithmetic.add(total, term)
            for sample, row in zip(samples, self.together(point, samples, branches), strict=True):
                loss = row.element("loss")
                factor = arithmetic.mp.mpf(scale) * sample.weight
                total = arithmetic.add(total, arithmetic.multiply(factor, loss))
            return total

        return Neighbourhood(arithmetic, criterion, weights)

    def near_elements(
        self, weights: Sequence[Any], sample: Sample, of: Element, by: Sequence[Element]
    ) -> Neighbourhood:
        """One element as a function of what is added to the distinct elements `by`."""
        names = {name for name, _ in by}
        apart = not any(self.spec.needed_for(name) & (names - {name}) for name in names)
        base = self.at(weights, sample)

        def nudged(offsets: Sequence[Any], branches: Branches) -> Value:
            nudges = dict(zip(by, offsets, strict=True))
            # An element that no other nudge moves is computed once, however long its sums.
            given = {e: self.arithmetic.add(base.element(*e), nudges[e]) for e in by if apart}
            return replace(base, branches=branches, nudges=nudges, known=given).element(*of)

        return Neighbourhood(self.arithmetic, nudged, [0] * len(by))
