"""An update rule, run line by line as the language defines it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from prspec.language import Rule
from prspec.language.syntax import Call, Expr, Name, map_children
from prspec.verify.reference.evaluator import Evaluator
from prspec.verify.reference.numbers import Undefined, Value
from prspec.verify.reference.weighted import Reference, Sample

Vector = list[Any]


@dataclass
class Step:
    """The criterion of one step, at its starting weights."""

    reference: Reference
    weights: Vector
    samples: Sequence[Sample]
    scale: Any
    share: Any
    #: Added to H's diagonal under `solve`.
    shift: float = 0.0

    @cached_property
    def _near(self) -> Any:
        return self.reference.near(self.weights, self.samples, self.scale, self.share, self.share)

    @cached_property
    def _units(self) -> list[list[int]]:
        count = len(self.weights)
        return [[int(row == column) for column in range(count)] for row in range(count)]

    def gradient(self) -> Vector:
        return [self._near.slope(unit) for unit in self._units]

    def times(self, vector: Vector) -> Vector:
        size = max(map(abs, vector))
        direction = [u / size for u in vector] if size else vector
        return [size * self._near.curvature(unit, direction) for unit in self._units]

    def solve(self, vector: Vector) -> Vector:
        mp = self.reference.arithmetic.mp
        matrix = mp.eye(len(vector)) * self.shift
        for row, first in enumerate(self._units):
            for column, second in enumerate(self._units[: row + 1]):
                matrix[row, column] += self._near.curvature(first, second)
                matrix[column, row] = matrix[row, column]
        try:
            return list(mp.lu_solve(matrix, mp.matrix(vector)))
        except ZeroDivisionError:
            raise Undefined from None


@dataclass
class RuleInterpreter:
    reference: Reference
    rule: Rule
    weights: Vector
    #: Makes a `Step`, or a kind of it that takes the derivatives from elsewhere.
    new_step: Callable[..., Step] = Step
    shift: float = 0.0
    state: dict[str, Vector] = field(init=False)
    k: int = 0
    #: For each step on which the rule ran, the largest change of a weight in float64.
    moves: list[float] = field(default_factory=list)
    #: The weights after each step.
    path: list[Vector] = field(default_factory=list)
    #: The sum of weight·loss, at the weights that each sample met.
    loss: Any = 0

    def __post_init__(self) -> None:
        arithmetic = self.reference.arithmetic
        self.weights = [arithmetic.mp.mpf(weight) for weight in self.weights]
        evaluator = self.reference.at(self.weights, None)
        self.state = {
            line.name: [arithmetic.real(evaluator.value(line.body, {}))] * len(self.weights)
            for line in self.rule.state
        }

    def _step_over(self, samples: Sequence[Sample], count: int) -> Step:
        """`count` is the number of samples in all; their weights sum to the constant `n`."""
        mpf, total = self.reference.arithmetic.mp.mpf, self.reference.constants["n"]
        if self.reference.spec.reduce == "mean":
            scale, share = mpf(count) / total / len(samples), mpf(1)
        else:
            scale, share = mpf(1), sum(mpf(sample.weight) for sample in samples) / total
        return self.new_step(self.reference, self.weights, samples, scale, share, self.shift)

    def take(self, samples: Sequence[Sample], count: int) -> None:
        """One step."""
        step = self._step_over(samples, count)
        self.loss += self.reference.near(self.weights, samples, 1, 0).value
        sample = samples[0] if self.rule.per_sample else None
        values = _Values(self.reference.at(self.weights, sample), step)
        values.own |= {"a": self.weights, "k": self.k + 1, **self.state}
        if sample and "y" in self.rule.reads:
            values.own["y"] = self._whole_y(values.outer, sample)
        if self.rule.when is None or values.holds(self.rule.when):
            self.k += 1
            if "grad" in self.rule.reads:
                values.own["grad"] = step.gradient()
            for line in self.rule.lines:
                values.own[line.name] = values.of(
                    line.body, as_vector=line.name in self.rule.vectors
                )
            moves = zip(values.own["a"], self.weights, strict=True)
            self.moves.append(max(abs(float(new) - float(old)) for new, old in moves))
            self.weights = values.own["a"]
            self.state = {name: values.own[name] for name in self.state}
        self.path.append(self.weights)

    def _whole_y(self, outer: Evaluator, sample: Sample) -> Vector:
        y = [outer.arithmetic.real(outer.element("y", (q,))) for q in range(len(outer.inputs["y"]))]
        if sample.pair is None:
            return y
        sides = {outer.inputs["label"]: 1, outer.inputs["#rival"]: -1}
        return [sides.get(c, 0) * u for c in range(outer.sizes["n_classes"]) for u in y]

    def stops(self, samples: Sequence[Sample]) -> bool:
        """Whether `stop` holds, with `samples` as all there are."""
        assert self.rule.stop is not None
        step = self._step_over(samples, len(samples))
        values = _Values(self.reference.at(self.weights, None), step)
        values.own |= {"a": self.weights, "k": self.k, "grad": step.gradient(), **self.state}
        return values.holds(self.rule.stop)


class _Values:
    """Formulas in which the rule's own names may be whole vectors."""

    def __init__(self, outer: Evaluator, step: Step) -> None:
        self.outer, self._step = outer, step
        self.own: dict[str, Any] = {}

    def of(self, node: Expr, *, as_vector: bool) -> Any:
        node = self._without_vector_calls(node)
        real = self.outer.arithmetic.real
        if not as_vector:
            return real(self._at(0).value(node, {}))
        return [real(self._at(place).value(node, {})) for place in range(len(self._step.weights))]

    def holds(self, node: Expr) -> bool:
        node = self._without_vector_calls(node)
        return self._at(0).holds(node, {})

    def _at(self, place: int) -> Evaluator:
        return _Element(self.outer, self.own, place)

    def _without_vector_calls(self, node: Expr) -> Expr:
        """Compute each `dot`, `norm`, `@` and `solve`, and put the result's name in its place."""
        if not (isinstance(node, Call) and node.function in ("dot", "norm", "@", "solve")):
            return map_children(node, self._without_vector_calls)
        last = self.of(node.arguments[-1], as_vector=True)
        mp = self.outer.arithmetic.mp
        if node.function == "dot":
            result = mp.fdot(self.of(node.arguments[0], as_vector=True), last)
        elif node.function == "norm":
            result = mp.sqrt(mp.fdot(last, last))
        else:
            result = self._step.times(last) if node.function == "@" else self._step.solve(last)
        self.own[name := f"#{len(self.own)}"] = result
        return Name(name)


class _Element(Evaluator):
    """Sees one element of each of the rule's vectors, and leaves other names to the spec."""

    def __init__(self, outer: Evaluator, own: dict[str, Any], place: int) -> None:
        super().__init__(outer.arithmetic, {}, outer.inputs, outer.sizes)
        self._outer, self._own, self._place = outer, own, place

    def element(self, name: str, position: tuple[int, ...] = ()) -> Value:
        if position or name not in self._own:
            return self._outer.element(name, position)
        value = self._own[name]
        return self.arithmetic.mp.mpf(value[self._place] if isinstance(value, list) else value)
