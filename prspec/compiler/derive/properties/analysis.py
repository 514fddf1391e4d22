"""The shape of each statement of a program, from the shapes of its parts."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from math import inf

import sympy as sp

from prspec.compiler.derive.properties import shape as shapes
from prspec.compiler.derive.properties.piecewise import (
    DISTANCE,
    Piecewise,
    U,
    UndecidedError,
    first_switch,
    switch_value,
)
from prspec.compiler.derive.properties.shape import (
    AFFINE,
    Kink,
    Proof,
    Shape,
    both,
    either,
    given,
    known,
)
from prspec.compiler.ir import functions as f
from prspec.compiler.ir.program import Program, Statement, inline
from prspec.compiler.ir.symbols import (
    LABEL,
    Index,
    Read,
    Where,
    Z,
    equal,
    reads,
    reindex,
    size_of,
    size_read,
)
from prspec.language import WeightedSpec
from prspec.language.sizes import CLASSES

_LOG_SIGMOID = known("smooth concave increasing lipschitz negative")
_LOG_PHI = known("smooth concave increasing negative")
_LOG_SOFTPLUS = known("smooth concave increasing lipschitz")
_LOG_COSH = known("smooth convex lipschitz nonnegative")
_S_CURVE = known("smooth increasing lipschitz")
#: Functions that are defined on the whole line.
_FUNCTIONS = {
    sp.exp: known("smooth convex increasing positive"),
    f.Expm1: known("smooth convex increasing"),
    f.Softplus: known("smooth convex increasing lipschitz positive", log=_LOG_SOFTPLUS),
    f.LogSoftplus: _LOG_SOFTPLUS,
    f.Sigmoid: known("smooth increasing lipschitz positive below_one", log=_LOG_SIGMOID),
    f.Phi: known("smooth increasing lipschitz positive below_one", log=_LOG_PHI),
    f.LogPhi: _LOG_PHI,
    f.LogGumbel: _LOG_PHI,
    f.LogCosh: _LOG_COSH,
    f.Sech2: known("smooth lipschitz positive"),
    f.Abs: known("convex lipschitz nonnegative"),
    f.Sign: Shape(),
    sp.cosh: known("smooth convex positive", log=_LOG_COSH),
    sp.sinh: known("smooth increasing"),
    sp.atan: _S_CURVE,
    **dict.fromkeys((sp.tanh, f.Tanh, sp.erf), known("smooth increasing lipschitz below_one")),
    **dict.fromkeys((sp.sin, sp.cos), known("smooth lipschitz")),
}
#: Functions of a positive argument.
_ON_POSITIVES = {
    sp.log: known("smooth concave increasing"),
    f.Log1mExp: known("smooth concave increasing negative"),
    f.LogGamma: known("smooth convex"),
}
#: Inlining stops at this many operations, or a chain of formulas could double at every link.
_LARGEST_INLINED = 60


class Analysis:
    """Shapes as functions of the `variables`. A statement of such a name is taken as given."""

    def __init__(self, spec: WeightedSpec, program: Program, variables: Iterable[str]) -> None:
        self._spec = spec
        self._variables = set(variables)
        positive = known("positive")
        self._arrays = dict.fromkeys((*self._variables, U.array), AFFINE)
        self._arrays[DISTANCE.array] = shapes.best(AFFINE, positive)
        self._arrays |= dict.fromkeys("nd", shapes.fixed(positive))
        if spec.task != "regression":
            self._arrays["t"] = shapes.fixed(known("nonnegative"))
        for column in (column for column in spec.columns if column.domain != "real"):
            sign = positive if column.domain == "positive" else known("nonnegative")
            self._arrays[column.name] = shapes.fixed(sign)
        # Their values come with the data, so a proof assumes what is usual, and a fit checks it.
        for formula in spec.fixed:
            strict, weak = (frozenset([f"{formula.name} {relation} 0"]) for relation in (">", ">="))
            self._arrays[formula.name] = shapes.fixed(Shape(positive=strict, nonnegative=weak))
        self._arrays |= {size_read(size).array: shapes.fixed(positive) for size in spec.size_names}
        self._statements: dict[str, Statement] = {}
        self._inlined: dict[str, Statement] = {}
        self._found: dict[sp.Expr, Shape] = {}
        for statement in program:
            if statement.name not in self._variables:
                self._add(statement.with_body(inline(statement.body, self._inlined)))

    def __getitem__(self, name: str) -> Shape:
        shape = self._arrays[name]
        return shapes.best(shape, Shape(smooth=shape.barrier))

    def _add(self, statement: Statement) -> None:
        name, body = statement.name, statement.body
        self._statements[name] = statement
        self._arrays[name] = self._reduction(statement) if statement.reduced else self._of(body)
        is_link = not statement.reduced and name != "g" and len(self._moving(body)) <= 1
        if is_link and sp.count_ops(body) <= _LARGEST_INLINED:
            self._inlined[name] = statement

    def _moving(self, node: sp.Basic) -> list[Read]:
        arrays = self._arrays
        return [r for r in reads(node) if r.array in arrays and arrays[r.array].degree > 0]

    def _reduction(self, statement: Statement) -> Shape:
        body = statement.body
        if statement.reducer == "argmax":
            return Shape() if self._moving(body) else shapes.fixed(Shape())
        if isinstance(body, Where) and body.args[2] == 0 and len(statement.reduced) == 1:
            (index,), (condition, term, _) = statement.reduced, body.args
            if condition in (~equal(index, LABEL), ~equal(LABEL, index)):
                body = term  # there is always another class
            for top in reads(condition):
                ranking = self._statements.get(top.array)
                if ranking and condition == equal(index, top) and _ranks(ranking, term):
                    return self._largest(term)
        return shapes.total(self._of(body))

    def _largest(self, term: sp.Expr) -> Shape:
        each = self._of(term)
        if each.degree == 0:
            return shapes.fixed(Shape())
        # With no term to choose from, the sum that picks the largest is 0.
        return replace(shapes.largest(each, Kink(term)), positive=None, negative=None)

    def _of(self, node: sp.Expr) -> Shape:
        if node not in self._found:
            shape, moving = self._by_parts(node), self._moving(node)
            if not moving:
                shape = shapes.fixed(shapes.best(shape, self._signs(node)))
            elif shape.smooth is None:
                shape = self._with_pieces(node, shape)
            alone = given(len(moving) == 1 and moving[0].array in self._variables)
            self._found[node] = replace(
                shape,
                barrier=either(shape.barrier, shape.smooth),
                l1=either(shape.l1, shape.smooth),
                separable=either(shape.separable, alone),
            )
        return self._found[node]

    def _by_parts(self, node: sp.Expr) -> Shape:
        match node:
            case Read():
                return self._arrays.get(node.array, Shape())
            case Index():
                return known("nonnegative")
            case Where():
                return self._cases(*node.args)
            case sp.Add():
                shape = shapes.total(*map(self._of, node.args))
                constant, rest = node.as_coeff_Add()
                above = self._of(-rest).below_one if constant >= 1 and not rest.is_Add else None
                return shapes.best(shape, shapes.merge(known("positive"), above))
            case sp.Mul():
                factors = sorted(map(self._of, node.args), key=lambda shape: -shape.degree)
                shape = reduce(shapes.product, factors)
                barrier = either(shape.barrier, both(*map(self._smooth_or_pole, node.args)))
                return replace(shape, below_one=self._is_share(node), barrier=barrier)
            case sp.Pow():
                return replace(self._power(*node.args), barrier=self._pole(node))
            case f.Log1p():
                return self._function(sp.log, 1 + node.args[0])
            case f.LogAddExp():
                return shapes.total(*(self._function(sp.exp, u) for u in node.args)).log or Shape()
            case sp.Function():
                return self._function(node.func, node.args[0])
        return Shape()

    def _pole(self, node: sp.Expr) -> Proof:
        """Whether this divides by something like a variance, which is 0 only at its edge."""
        divides = node.is_Pow and node.exp.is_Integer and node.exp < 0
        return (
            both(self._of(node.base).smooth, self._of(node.base).nonnegative) if divides else None
        )

    def _smooth_or_pole(self, node: sp.Expr) -> Proof:
        return either(self._of(node).smooth, self._pole(node))

    def _function(self, function: sp.FunctionClass, argument: sp.Expr) -> Shape:
        inner, edge = self._of(argument), Kink(argument, sp.S.Zero)
        if function in (sp.asin, sp.acos, sp.atanh):
            edge = Kink(f.Abs(argument), sp.S.One)
        elif function is sp.tan:
            edge = Kink(sp.cos(argument), sp.S.Zero)
        if function in _FUNCTIONS:
            outer = _FUNCTIONS[function]
        else:
            outer = shapes.merge(_ON_POSITIVES.get(function, Shape()), inner.positive)
        if outer.smooth is None and inner.degree > 0:
            outer = replace(outer, kinks=(edge,))
        shape = shapes.compose(outer, inner)
        if function in (sp.log, f.LogGamma, f.Digamma, sp.tan, sp.atanh):
            shape = replace(shape, barrier=inner.smooth)
        if function is sp.log:
            shape = shapes.best(shape, shapes.merge(known("negative"), _is_fraction(inner)))
            return shapes.best(shape, inner.log) if inner.log else shape
        if function is f.Abs:
            weight = argument.as_coeff_Mul()[1]
            return replace(shape, l1=given(getattr(weight, "array", None) in self._variables))
        return replace(shape, log=inner) if function is sp.exp else shape

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Shape:
        inner, power = self._of(base), self._of(exponent)
        if power.degree > 0:
            shape = shapes.merge(self._function(sp.exp, exponent * sp.log(base)), inner.positive)
            zero = (Kink(base, sp.S.Zero),) if inner.positive is None else ()
            return replace(shape, kinks=(*shapes.kinks_of(inner, power), *zero))
        excess, whole = self._of(exponent - 1), exponent.is_Integer and exponent > 0
        even = given(exponent.is_Integer and exponent.is_even)
        smooth = either(given(whole), inner.positive, both(inner.nonnegative, excess.positive))
        # x^p for p <= 0 is convex only on x > 0.
        falling = both(inner.positive, power.nonpositive)
        rising = both(inner.nonnegative, either(excess.positive, power.positive))
        outer = Shape(
            smooth=smooth,
            convex=either(both(given(whole), even), both(rising, excess.nonnegative), falling),
            concave=both(rising, excess.nonpositive),
            positive=inner.positive,
            nonnegative=either(even, inner.nonnegative),
            squares=given(exponent == 2),
            increasing=rising,
            decreasing=falling,
            kinks=(Kink(base, sp.S.Zero),) if smooth is None and inner.degree > 0 else (),
        )
        shape = shapes.compose(outer, inner)
        is_norm = both(inner.squares, given(exponent == sp.S.Half))
        return replace(
            shape,
            degree=inner.degree * int(exponent) if whole else inf,
            convex=either(shape.convex, is_norm),
            lipschitz=is_norm,
            log=inner.log and shapes.product(power, inner.log),
        )

    def _cases(self, condition: sp.Basic, yes: sp.Expr, no: sp.Expr) -> Shape:
        first, second = self._of(yes), self._of(no)
        each = shapes.common(first, second)
        if not self._moving(condition):
            return each
        tests = sorted(condition.atoms(sp.Rel), key=str)
        inside = shapes.kinks_of(each, *(self._of(switch_value(test)) for test in tests))
        kinks = (*inside, *(Kink(test.lhs, test.rhs) for test in tests if self._moving(test)))
        signs = Shape(positive=each.positive, nonnegative=each.nonnegative, kinks=kinks)
        if not isinstance(condition, sp.Ge | sp.Gt | sp.Le | sp.Lt):
            return signs
        lead = condition.gts - condition.lts
        if yes - no == lead:
            shape = shapes.largest(each, kinks[-1])
            return replace(shape, nonnegative=either(first.nonnegative, second.nonnegative))
        return -shapes.largest(-each, kinks[-1]) if no - yes == lead else signs

    def _with_pieces(self, node: sp.Expr, by_parts: Shape) -> Shape:
        """Add what follows if `node` is a formula with cases in one combination of its reads."""
        switch = first_switch(node, self._moving)
        if switch is None or node.has(U, DISTANCE):
            return by_parts
        value = sp.expand(switch_value(switch))
        moving = self._moving(value)
        slopes = [value.diff(read) for read in moving]
        if not moving or any(map(self._moving, slopes)):
            return by_parts
        ratios = [slope / slopes[0] for slope in slopes]
        rest = sp.Add(*(ratio * read for ratio, read in zip(ratios[1:], moving[1:], strict=True)))
        sign = Z if slopes[0].has(Z) else sp.S.One
        body = node.xreplace({moving[0]: sign * U - rest})
        if self._moving(body) != [U] or not all(ratio.is_Number for ratio in ratios):
            return by_parts
        variable = sign * (moving[0] + rest)
        try:
            outer, assumed = Piecewise(self._of).shape(body, variable)
        except UndecidedError:
            return by_parts
        outer = replace(shapes.merge(outer, assumed), kinks=outer.kinks)
        return shapes.best(shapes.compose(outer, self._of(variable)), by_parts)

    def _is_share(self, node: sp.Expr) -> Proof:
        """Whether this is one term of a sum over the classes, divided by that sum."""
        for factor in node.args:
            whole = self._statements.get(getattr(1 / factor, "array", ""))
            if whole and whole.reducer == "sum" and not whole.indices and len(whole.reduced) == 1:
                (index,), part = whole.reduced, node / factor
                places = {s for r in reads(part) for s in r.subscripts if size_of(s) == CLASSES}
                if any(reindex(whole.body, {index: place}) == part for place in places):
                    return both(given(index.size == CLASSES), self._of(whole.body).positive)
        return None

    def _signs(self, node: sp.Expr) -> Shape:
        """The sign of a number, or that which a formula of constants has at their defaults."""
        names, constants = reads(node), self._spec.constants
        domains = {column.name: column.domain for column in self._spec.columns}
        domains |= {"t": "flag", "z": "flag"} if self._spec.task != "regression" else {}
        for read in names if node.is_Add else ():
            domain = domains.get(read.array)
            if domain == "flag" or (
                domain == "unit" and not node.has(Where) and not node.diff(read).has(read)
            ):
                ends = (sp.S.One, sp.S.NegativeOne if read.array == "z" else sp.S.Zero)
                return shapes.common(*(self._of(node.xreplace({read: end})) for end in ends))
        plain = not node.has(sp.Function, Where, sp.E) and (node.is_Add or node.is_Symbol)
        if names and not (plain and all(read.name in constants for read in names)):
            return Shape()
        value = node.xreplace({read: sp.Rational(str(constants[read.name])) for read in names})
        if not value.is_comparable:
            return Shape()
        offset, rest = node.as_coeff_Add()
        flipped = rest.could_extract_minus_sign()

        def claim(relation: str, holds: object) -> Proof:
            if not holds or not names:
                return given(holds)
            if flipped:
                return frozenset([f"{-rest} {relation.translate(_FLIP)} {offset}"])
            return frozenset([f"{rest} {relation} {-offset}"])

        return Shape(
            positive=claim(">", value > 0),
            negative=claim("<", value < 0),
            nonnegative=claim(">=", value >= 0),
            nonpositive=claim("<=", value <= 0),
        )


_FLIP = str.maketrans("<>", "><")


def _is_fraction(shape: Shape) -> Proof:
    return both(shape.positive, shape.below_one)


def _ranks(ranking: Statement, term: sp.Expr) -> bool:
    """Whether `ranking` finds the largest `term` among some that a test of indices admits."""
    body = ranking.body
    if body != term and isinstance(body, Where) and body.args[2] == -sp.oo:
        body = body.args[1] if set(reads(body.args[0])) <= {LABEL} else None
    return ranking.reducer == "argmax" and body == term
