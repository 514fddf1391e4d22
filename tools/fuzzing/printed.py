"""Parse every formula of a derivation back, and compare it with high-precision differences."""

import json
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from random import Random
from typing import Any

import mpmath as mp
import numpy as np

from prspec import DataError
from prspec.compiler.explain import Document, write
from prspec.compiler.explain.weighted import explain
from prspec.compiler.explain.weighted.symbols import aim_of
from prspec.kernels.module import DENSE, Kernels
from prspec.kernels.statistics import statistics_of
from prspec.language import WeightedSpec
from prspec.language.parser import parse
from prspec.language.syntax import (
    Call,
    Expr,
    Mean,
    Name,
    Number,
    OfRow,
    OverGroup,
    Reduction,
    Size,
    formula_of,
    names_in,
    walk,
)
from prspec.verify.weighted.cases import Cases

_NAMED = "exp log log1p expm1 sqrt sign sin cos tan asin acos atan sinh cosh tanh atanh erf digamma"
_SIGNS = "+ - * / ^ < <= > >= == != not neg"
_OPERATORS = "add sub mul truediv pow lt le gt ge eq ne not_ neg"
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(mp, name) for name in _NAMED.split()},
    **dict(zip(_SIGNS.split(), operator.attrgetter(*_OPERATORS.split())(operator), strict=True)),
    "abs": abs,
    "max": max,
    "min": min,
    "Phi": mp.ncdf,
    "sigmoid": mp.sigmoid,
    "softplus": lambda u: mp.log1p(mp.exp(u)),
    "lgamma": mp.loggamma,
    "trigamma": lambda u: mp.psi(1, u),
    "tetragamma": lambda u: mp.psi(2, u),
}
_REDUCERS: dict[str, Any] = {
    "sum": mp.fsum,
    "total": mp.fsum,
    "mean": lambda terms: mp.fsum(terms) / len(terms),
    "max_over": lambda terms: max(terms, default=-mp.inf),
    "min_over": lambda terms: min(terms, default=mp.inf),
    "logsumexp": lambda terms: mp.log(sum(map(mp.exp, terms))),
}
_INTERNAL = re.compile(r"[#~!'§]|<\w|Where|Dummy|Clip|n_terms|n_classes|size_|length_")
_STEP, _MOST_ELEMENTS = mp.mpf(2) ** -60, 9
Bound = dict[str, Any]
Element = tuple[str, tuple[int, ...]]


class NoValue(Exception):
    """The spec's own formulas have none at this point."""


def _is_close(found: Any, true: Any) -> bool:
    return bool(found == true or abs(found - true) < 1e-14 * (1 + abs(true)))


class Point:
    """A few rows and weights, at which formulas are evaluated from their syntax trees."""

    def __init__(self, spec: WeightedSpec) -> None:
        case, more = map(Cases(spec, "loss").ordinary, (0, 6))
        samples = [*case.samples, *more.samples][:8]  # so that every class has some
        self.case = replace(
            case, samples=[replace(s, weight=1.0) for s in samples], visits=range(len(samples))
        )
        self._spec, self._sizes, self._random = spec, case.shapes.sizes, Random(0)
        self._rows = [case.reference.at([*case.weights], s).inputs for s in samples]
        stated = (*spec.statistics, *spec.discriminant, *(spec.stated_criterion or spec.criterion))
        stated += spec.predict
        self.formulas = {f.name: (f.indices, f.body) for f in stated}
        aim = aim_of(spec)
        aim = f"{'mean' if spec.reduce == 'mean' else 'total'}(loss)" if aim == "loss" else aim
        criterion = "-" * spec.maximizes + aim + " + penalty" * ("penalty" in self.formulas)
        self.criterion = "E" if "J" in {*spec.formulas, *spec.constants} else "J"
        self.formulas[self.criterion] = (), parse(criterion)
        arrays = (*spec.weights, *spec.fixed, *stated)
        self._shapes = {f.name: f.shape for f in arrays} | {"x": ("d",), "y": ("n_terms",)}
        self._letters = defaultdict[str, set[str]](set)
        for array in arrays:
            for letter, size in zip(array.indices, array.shape, strict=True):
                self._letters[letter].add(size)
            for part in walk(array.body):
                if isinstance(part, Reduction | Size):
                    self._letters[part.index].add(part.axis.size)
        self._moved: dict[Element, Any] = {}
        #: Values by row and precision: those that have moved, and those that stay as they are.
        self._known: dict[tuple[Element, int, int], Any] = {}
        self._still: dict[tuple[Element, int, int], Any] = {}
        self._moves: dict[str, bool] = {}
        #: The row whose loss is meant.
        self.row = 0

    def define(self, head: Name, body: Expr, key: Expr | None = None) -> None:
        letters = tuple(map(str, head.subscripts))
        self._shapes[head.name] = tuple(self._size_of(letter, key or body) for letter in letters)
        if head.name in self.formulas:
            self._still = {}
        self.formulas[head.name] = letters, body

    def _size_of(self, letter: str, node: Expr) -> str:
        if len(self._letters[letter]) == 1:
            return next(iter(self._letters[letter]))
        for name in (part for part in walk(node) if isinstance(part, Name)):
            # Another row's letter may stand before the array's own subscripts.
            shape = self._shapes.get(name.name, ("n_classes",))
            for subscript, size in zip(name.subscripts[::-1], shape[::-1], strict=False):
                if subscript == letter:
                    return size
        raise NoValue(f"a reader has to guess the range of {letter}")

    def element(self, name: Name, bound: Bound, row: int) -> Element:
        places = (
            bound[s] if s in bound else self.value(formula_of(s), bound, row)
            for s in name.subscripts
        )
        at = tuple(map(int, places))
        assert min(at, default=0) >= 0, f"{name.name} is read at {at}"
        return name.name, at

    def _has_moved(self, name: str) -> bool:
        if name not in self._moves:
            inputs = names_in(self.formulas[name][1]) if name in self.formulas else ()
            is_moved = any(name == moved for moved, _ in self._moved)
            self._moves[name] = is_moved or any(map(self._has_moved, inputs))
        return self._moves[name]

    def read(self, element: Element, row: int) -> Any:
        name, at = element
        letters, body = self.formulas.get(name, ((), None))
        row = 0 if isinstance(body, Mean) else row
        known = self._known if self._moved and self._has_moved(name) else self._still
        if (key := (element, row, mp.mp.prec)) not in known:
            if body is None:
                own = {"pi": +mp.pi, "k": 4, "n": len(self._rows), "row": row}
                value = (self._rows[row] | own)[name]
                for index in at:
                    value = value[index]
                value = mp.mpf(value)
            else:
                assert all(map(operator.lt, at, map(self._sizes.get, self._shapes.get(name, ()))))
                value = self.value(body, dict(zip(letters, at, strict=True)), row)
            known[key] = value + self._moved.get(element, 0)
        return known[key]

    def value(self, node: Expr, bound: Bound, row: int) -> Any:
        match node:
            case Call(function, arguments) if function in _FUNCTIONS:
                result = _FUNCTIONS[function](*[self.value(u, bound, row) for u in arguments])
                if isinstance(result, mp.mpc):
                    raise ArithmeticError
                return result
            case Number(value):
                return mp.mpf(value.numerator) / value.denominator
            case Size(letter, axis):
                return self._sizes[axis.size if axis.known else self._size_of(letter, node)]
            case OfRow(inner, letter):
                return self.value(inner, bound, bound[letter])
            case Name(name, ()) if name in bound:
                return bound[name]
            case Name(name, (first, *rest)) if f"row {first}" in bound:
                return self.value(Name(name, tuple(rest)), bound, bound[str(first)])
            case Name():
                return self.read(self.element(node, bound, row), row)
            case Call("where", (condition, yes, no)):
                return self.value(yes if self.value(condition, bound, row) else no, bound, row)
            case Call("and" | "or" as word, tests):
                return (all if word == "and" else any)(self.value(u, bound, row) for u in tests)
            case Mean():
                places = [(bound, other) for other in range(len(self._rows))]
            case OverGroup(_, letter):
                others = range(len(self._rows))
                places = [(bound | {letter: q, f"row {letter}": q}, row) for q in others]
            case Reduction(_, letter, _, _, axis):
                size = self._sizes[axis.size if axis.known else self._size_of(letter, node)]
                places = [(bound | {letter: index}, row) for index in range(size)]
        assert isinstance(node, Mean | OverGroup | Reduction), node
        kept = (p for p in places if node.condition is None or self.value(node.condition, *p))
        return _REDUCERS[node.reducer]([self.value(node.body, *place) for place in kept])

    def derivative(self, of: Element, *by: Element, aside: int = 0) -> Any:
        """NoValue at a kink, where the two sides differ. It is taken `aside` steps further on."""
        total, near, self._moves = 0, [], {}
        for signs in product((1, -1), repeat=len(by)):
            self._moved, self._known = defaultdict(int), {}
            for element, sign in zip(by, signs, strict=True):
                self._moved[element] += (sign + aside) * _STEP
            try:
                near.append(self.read(of, self.row))
            finally:
                self._moved, self._known = {}, {}
            total += mp.fprod(signs) * near[-1]
        if (
            not aside
            and not abs(mp.fsum(near) - len(near) * self.read(of, self.row)) < _STEP * 1e-9
        ):
            raise NoValue
        return total / (2 * _STEP) ** len(by)

    def check(self, key: Expr, formula: Expr, wanted: Callable[[Bound], Any]) -> int:
        """Returns how many elements were compared."""
        names = (part for part in walk(key) if isinstance(part, Name))
        letters = sorted({s for n in names for s in n.subscripts if isinstance(s, str)} - {"label"})
        ranges = (range(self._sizes[self._size_of(letter, key)]) for letter in letters)
        # J is the same for every row, and costs as much as all of them.
        is_whole = self.criterion in names_in(key)
        places, count = [*product(range(1 if is_whole else 3), *ranges)], 0
        most = min(len(places), 2 if is_whole else _MOST_ELEMENTS)
        for self.row, *values in self._random.sample(places, most):  # noqa: B020
            bound = dict(zip(letters, values, strict=True))
            with suppress(NoValue):
                # More digits settle whether the fault is in a difference such as 1 - Phi(u).
                tries = (self._agrees(formula, wanted, bound, digits) for digits in (70, 1000))
                assert any(tries), (key, bound)
                count += 1
        return count

    def _agrees(
        self, formula: Expr, wanted: Callable[[Bound], Any], bound: Bound, digits: int
    ) -> bool:
        with mp.workdps(digits):
            try:
                true = wanted(bound)
            except ArithmeticError:
                raise NoValue from None
            found = self.value(formula, bound, self.row)
            return _is_close(found, true)

    def check_derivative(self, key: Call, formula: Expr) -> int:
        def wanted(bound: Bound) -> Any:
            names = (name for name in key.arguments if isinstance(name, Name))
            elements = [self.element(name, bound, self.row) for name in names]
            true = self.derivative(*elements)
            # The slope can be continuous where the curvature jumps.
            in_doubt = len(elements) > 2 and not _is_close(
                self.value(formula, bound, self.row), true
            )
            if in_doubt and not _is_close(self.derivative(*elements, aside=2), true):
                raise NoValue
            return true

        return self.check(key, formula, wanted)

    def check_value(self, key: Name, formula: Expr) -> int:
        return self.check(key, formula, lambda bound: self.value(key, bound, self.row))

    def check_update(self, key: Name, formula: Expr) -> int:
        """The weight after a step is the rule's line for `a`, given the numerical gradient."""
        spec, rule = self._spec, self._spec.rule
        assert rule is not None

        def wanted(bound: Bound) -> Any:
            weight = self.element(key, bound, self.row)
            grad = self.derivative(("loss" if rule.per_sample else self.criterion, ()), weight)
            if rule.per_sample and "penalty" in spec.formulas:
                share = 1 if spec.reduce == "mean" else len(self._rows)
                grad += self.derivative(("penalty", ()), weight) / share
            now = self.read(weight, self.row)
            if rule.when and not self.value(rule.when, {}, self.row):
                return now
            return self.value(rule.lines[-1].body, {"a": now, "grad": grad}, self.row)

        return self.check(key, formula, wanted)


def check_statistics(kernels: Kernels, spec: WeightedSpec) -> None:
    point = Point(spec)
    with suppress(DataError):  # no row meets a condition
        for name, values in statistics_of(point.case.problem(kernels, DENSE)).items():
            for at, value in np.ndenumerate(values):
                assert np.isclose(value, float(point.read((name, at), 0)), 1e-9, 1e-12), name


def _equations(document: Document) -> Iterator[tuple[str, Any, Expr, Any]]:
    for section in json.loads(write(document, "json"))["sections"]:
        for block in (block for block in section["blocks"] if "formula" in block):
            name = block.get("name") and parse(block["name"])
            yield section["title"], parse(block["key"]), parse(block["formula"]), name


def internal_names(text: str) -> list[str]:
    return _INTERNAL.findall(re.sub(r"'s\b|s'", " ", text))


def check_derivation(spec: WeightedSpec) -> set[str]:
    """As `check_document`, and that no name of the compiler's shows."""
    document = explain(spec)
    assert not internal_names(write(document, "text")), "it shows an internal name"
    with suppress(NoValue):
        if not spec.noisy_formulas:  # the reference has only the draws' means
            return check_document(spec, document)
    return set()


def check_document(spec: WeightedSpec, document: Document) -> set[str]:
    """Returns the weights by which a derivative was found to be true."""
    point, checked = Point(spec), set()
    weights, tied = {weight.name for weight in spec.weights}, spec.coupled or spec.grouped
    for title, key, formula, name in _equations(document):
        if isinstance(key, Call):
            by = key.arguments[1].name  # type: ignore[attr-defined]
            # A derivative that holds other reductions fixed is checked by those that use it.
            if not (tied and name and by not in weights) and point.check_derivative(key, formula):
                checked.add(by)
            if name:
                point.define(name, formula, key)
        elif title != "Update" and key.name not in point.formulas:  # a net input, delta or part
            point.define(key, formula)
        elif title != "Update":
            point.check_value(key, formula)
        elif key.name in weights and (key.subscripts or key.name != "a"):
            point.check_update(key, formula)
        elif key.name not in weights:
            point.formulas.setdefault(key.name, ((), formula))
    return checked & weights
