"""Evaluate formulas element by element, and differentiate them numerically."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from prspec.language.syntax import (
    Call,
    Expr,
    Formula,
    Mean,
    Name,
    Number,
    OfRow,
    OverGroup,
    Position,
    Reduction,
    Size,
    names_in,
)
from prspec.verify.reference.numbers import Arithmetic, Undefined, Value

#: An array's name, and a position in it.
Element = tuple[str, tuple[int, ...]]
_PLAIN_NUMBERS = (int, float)
_WHOLE: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "neg": operator.neg,
}
_TESTS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class NoRows(Undefined):
    """No row meets the condition of a mean, whatever the weights."""


class Branches:
    """The choices made at `max`, `abs`, `where` and their like, in the order they were met.

    Replaying them at nearby points differentiates the branch that was chosen, which is what the
    language's convention asks for at a kink.
    """

    def __init__(self, recorded: Sequence[Any] | None = None) -> None:
        self.made: list[Any] = []
        self._replay = None if recorded is None else iter(recorded)

    def choose(self, choice: Any) -> Any:
        self.made.append(choice if self._replay is None else next(self._replay))
        return self.made[-1]


@dataclass
class Evaluator:
    """The values of a set of formulas at one point."""

    arithmetic: Arithmetic
    formulas: Mapping[str, Formula]
    #: Each input, as a number or as nested sequences of numbers.
    inputs: Mapping[str, Any]
    sizes: Mapping[str, int]
    #: The names that depend on the weights; a tie goes to a branch that reads one.
    learned: Collection[str] = ()
    branches: Branches = field(default_factory=Branches)
    #: Added to these elements, to differentiate by an intermediate value.
    nudges: Mapping[Element, Any] = field(default_factory=dict)
    known: dict[Element, Value] = field(default_factory=dict)
    #: What a mean runs over: the same formulas for each row, with its weight.
    rows: Sequence[tuple["Evaluator", float]] = ()
    #: The same for a reduction over the group. Without any, the row is alone in it.
    group: Sequence[tuple["Evaluator", Any]] = ()

    def element(self, name: str, position: tuple[int, ...] = ()) -> Value:
        key = name, position
        if (value := self.known.get(key)) is None:
            if name in self.inputs:
                value = self.inputs[name]
                for index in position:
                    value = value[index]
                if isinstance(value, _PLAIN_NUMBERS):
                    value = self.arithmetic.exact(value)
            elif (
                self.rows
                and self.rows[0][0] is not self
                and isinstance(self.formulas[name].body, Mean)
            ):
                value = self.rows[0][0].element(name, position)
            else:
                formula = self.formulas[name]
                value = self.value(formula.body, dict(zip(formula.indices, position, strict=True)))
            if self.nudges and key in self.nudges:
                value = self.arithmetic.add(value, self.nudges[key])
            self.known[key] = value
        return value

    def position(self, node: Name, bound: Mapping[str, int]) -> tuple[int, ...]:
        position: tuple[int, ...] = ()
        for s in node.subscripts:
            if isinstance(s, Position):
                position += (self._whole(s.formula, bound),)
                assert position[-1] >= 0, "a condition has ruled this out"
            else:
                position += (
                    s if isinstance(s, int) else bound[s] if s in bound else self.inputs[s],
                )
        return position

    def _whole(self, node: Expr, bound: Mapping[str, int]) -> int:
        """A computed subscript, which needs no precision."""
        if isinstance(node, Call):
            return int(
                _WHOLE[node.function](*[self._whole(part, bound) for part in node.arguments])
            )
        if isinstance(node, Name):
            return int(bound[node.name] if node.name in bound else self.inputs[node.name])
        return int(node.value if isinstance(node, Number) else self.value(node, bound))

    def value(self, node: Expr, bound: Mapping[str, int]) -> Value:
        mp = self.arithmetic.mp
        if isinstance(node, Name):
            if node.subscripts or not (node.name in bound or node.name == "pi"):
                return self.element(node.name, self.position(node, bound))
            return +mp.pi if node.name == "pi" else mp.mpf(bound[node.name])
        if isinstance(node, Number):
            return self.arithmetic.exact(node.value.numerator, node.value.denominator)
        if isinstance(node, Reduction | OverGroup):
            return self._reduce(node, bound)
        if isinstance(node, Size):
            return mp.mpf(self.sizes[node.axis.size])
        if isinstance(node, OfRow):
            return self._group[bound[node.index]][0].value(node.value, {})
        if isinstance(node, Mean):
            return self._mean(node, bound)
        assert isinstance(node, Call)
        if node.function == "where":
            test, yes, no = node.arguments
            return self.value(yes if self.holds(test, bound) else no, bound)
        arguments = [self.value(argument, bound) for argument in node.arguments]
        if node.function in ("max", "min"):
            return self._extreme(node, *arguments)
        if node.function in ("abs", "sign"):
            sign = self.branches.choose(mp.sign(self.arithmetic.real(arguments[0])))
            return sign if node.function == "sign" else self.arithmetic.multiply(sign, arguments[0])
        return self.arithmetic.functions[node.function](*arguments)

    def holds(self, node: Expr, bound: Mapping[str, int]) -> bool:
        assert isinstance(node, Call)
        if node.function == "not":
            return not self.holds(node.arguments[0], bound)
        if node.function in ("and", "or"):
            tests = (self.holds(argument, bound) for argument in node.arguments)
            return all(tests) if node.function == "and" else any(tests)
        left, right = (self.value(argument, bound) for argument in node.arguments)
        return bool(self.branches.choose(_TESTS[node.function](self._gap(left, right), 0)))

    def _gap(self, u: Value, v: Value) -> Any:
        return self.arithmetic.real(self.arithmetic.subtract(u, v))

    def _extreme(self, node: Call, first: Value, second: Value) -> Value:
        lead = self._gap(first, second) * (1 if node.function == "max" else -1)
        if lead == 0:
            moves = [any(n in self.learned for n in names_in(part)) for part in node.arguments]
            lead = -1 if moves == [False, True] else 1
        return first if self.branches.choose(lead > 0) else second

    def _mean(self, node: Mean, bound: Mapping[str, int]) -> Value:
        """Over some of the rows, a `total` is an estimate of that over all."""
        arithmetic = self.arithmetic
        total, kept, whole = arithmetic.zero, arithmetic.zero, arithmetic.zero
        for row, weight in self.rows:
            whole += weight
            if node.condition is None or row.holds(node.condition, bound):
                term = arithmetic.multiply(arithmetic.mp.mpf(weight), row.value(node.body, bound))
                total, kept = arithmetic.add(total, term), kept + weight
        if node.reducer == "total":
            return arithmetic.divide(total, whole / self.inputs["n"])
        if not kept and not names_in(node.condition) & {*self.learned}:
            raise NoRows
        return arithmetic.divide(total, kept)

    @property
    def _group(self) -> Sequence[tuple["Evaluator", Any]]:
        return self.group or [(self, 1)]

    def _reduce(self, node: Reduction | OverGroup, bound: Mapping[str, int]) -> Value:
        arithmetic, functions = self.arithmetic, self.arithmetic.functions
        over_rows = isinstance(node, OverGroup)
        count = self.sizes[node.axis.size] if isinstance(node, Reduction) else len(self._group)
        points = [{**bound, node.index: index} for index in range(count)]
        points = [p for p in points if node.condition is None or self.holds(node.condition, p)]
        terms = [self.value(node.body, point) for point in points]
        if node.reducer == "sum" or (node.reducer == "logsumexp" and (terms or not over_rows)):
            total = arithmetic.zero
            for term, point in zip(terms, points, strict=True):
                term = term if node.reducer == "sum" else functions["exp"](term)
                if over_rows:
                    term = arithmetic.multiply(
                        arithmetic.mp.mpf(self._group[point[node.index]][1]), term
                    )
                total = arithmetic.add(total, term)
            return total if node.reducer == "sum" else functions["log"](total)
        sign, best = (-1 if node.reducer == "min_over" else 1), 0
        if not terms:
            return -sign * arithmetic.mp.inf
        for place, term in enumerate(terms):
            best = place if sign * self._gap(term, terms[best]) > 0 else best
        return terms[self.branches.choose(best)]


class Neighbourhood:
    """A function of a vector near one point, with its branches frozen as they are there."""

    def __init__(
        self,
        arithmetic: Arithmetic,
        function: Callable[[Sequence[Any], Branches], Value],
        point: Sequence[Any],
    ) -> None:
        self._arithmetic, self._function = arithmetic, function
        self._point = [arithmetic.mp.mpf(coordinate) for coordinate in point]
        self._step = arithmetic.step
        self._branches = Branches()
        self._value = function(self._point, self._branches)
        self.value = arithmetic.real(self._value)
        if not arithmetic.mp.isfinite(self.value):
            raise Undefined

    def _rise(self, direction: Sequence[Any], sign: int) -> Any:
        step = sign * self._step
        moved = [u + step * v if v else u for u, v in zip(self._point, direction, strict=True)]
        there = self._function(moved, Branches(self._branches.made))
        return self._arithmetic.real(self._arithmetic.subtract(there, self._value))

    def slope(self, direction: Sequence[Any]) -> Any:
        ahead, behind = self._rise(direction, 1), self._rise(direction, -1)
        if abs(ahead + behind) > self._step * 1e-8 * (1 + abs(self.value)):
            raise Undefined  # a corner that no branch accounts for, as in sqrt(w^2) at 0
        slope = (ahead - behind) / (2 * self._step)
        # What is left of an exact zero must not give sign(grad) a sign.
        return slope if abs(ahead - behind) > 1e-10 * abs(ahead + behind) else self._arithmetic.zero

    def curvature(self, first: Sequence[Any], second: Sequence[Any]) -> Any:
        """The second derivative along two directions."""
        mpf, bends = self._arithmetic.mp.mpf, []
        for sign in (1, -1):
            direction = [mpf(u) + sign * mpf(v) for u, v in zip(first, second, strict=True)]
            bends.append(self._rise(direction, 1) + self._rise(direction, -1))
            if abs(bends[-1]) > self._step * 1e-8 * (1 + abs(self.value)):
                raise Undefined
        return (bends[0] - bends[1]) / (4 * self._step**2)
