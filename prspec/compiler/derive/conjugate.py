"""The convex conjugate of a loss of one score, ℓ*(s) = max over v of s·v − ℓ(v), for `derive`.

v is the margin z·g or the residual g − t, if the loss is a function of that alone, and otherwise g.
Joints are put in order at the constants' defaults. Training reads none of this: it takes the same
segments from the validated loss, at the constants in use.
"""

from dataclasses import dataclass
from functools import cmp_to_key
from itertools import pairwise
from typing import Literal

import sympy as sp

from prspec.compiler.derive.properties.kinks import joints_of, loss_of_score, of_class
from prspec.compiler.derive.properties.piecewise import (
    UndecidedError,
    decide,
    first_switch,
    switch_value,
)
from prspec.compiler.ir.functions import Log1p, Sigmoid, Softplus
from prspec.compiler.ir.symbols import Read
from prspec.language import WeightedSpec

V, S = Read("#v"), Read("#s")
_G, _T = Read("g"), Read("t")


@dataclass(frozen=True)
class Segment:
    """Slopes from `low` to `high`, and the v at which the loss has the slope `S`."""

    low: sp.Expr
    high: sp.Expr
    at: sp.Expr
    conjugate: sp.Expr


@dataclass(frozen=True)
class Conjugate:
    variable: Literal["margin", "residual", "score"]
    #: In rising order. Empty if no closed form was found.
    segments: tuple[Segment, ...]


def conjugate_of(spec: WeightedSpec) -> Conjugate:
    """Of a loss that is known to be convex."""
    if (loss := loss_of_score(spec)) is None:
        return Conjugate("score", ())
    loss = loss.replace(Softplus, lambda u: sp.log(1 + sp.exp(u)))
    loss = loss.replace(Log1p, lambda u: sp.log(1 + u))
    loss = loss.replace(Sigmoid, lambda u: 1 / (1 + sp.exp(-u)))
    if spec.task == "binary":
        negative, positive = (of_class(loss, z).xreplace({_G: z * V}) for z in (-1, 1))
        if not _alike(spec, negative, positive):
            return Conjugate("score", ())
        return Conjugate("margin", _segments(spec, positive))
    if not (shifted := loss.xreplace({_G: V + _T})).has(_T):
        return Conjugate("residual", _segments(spec, shifted))
    return Conjugate("score", _segments(spec, loss.xreplace({_G: V})))


def _alike(spec: WeightedSpec, first: sp.Expr, second: sp.Expr) -> bool:
    return first == second or bool(
        (found := _segments(spec, first)) and found == _segments(spec, second)
    )


def _segments(spec: WeightedSpec, loss: sp.Expr) -> tuple[Segment, ...]:
    if first_switch(loss, lambda part: part.has(V)) is None:
        return _smooth(loss)
    if not (joints := joints_of(loss, V, 2)):
        return ()

    defaults = {Read(name): sp.Rational(str(value)) for name, value in spec.constants.items()}

    def side(formula: sp.Expr) -> int:
        """Its sign, which is in doubt if it is 0 or depends on the sample."""
        if not (value := sp.expand(formula).xreplace(defaults)).is_comparable or value == 0:
            raise UndecidedError
        return int(sp.sign(value))

    def piece(inside: sp.Expr) -> sp.Expr:
        body = loss
        while (switch := first_switch(body, lambda part: part.has(V))) is not None:
            body = decide(body, switch, side(switch_value(switch).xreplace({V: inside})))
        return sp.expand(body)

    def order(first: sp.Expr, second: sp.Expr) -> int:
        return side(first - second)

    try:
        ends = [-sp.oo, *sorted(joints, key=cmp_to_key(order)), sp.oo]
        bounds = [ends[1] - 2, *ends[1:-1], ends[-2] + 2]
        pieces = [piece((start + stop) / 2) for start, stop in pairwise(bounds)]
    except UndecidedError:
        return ()
    found: list[Segment] = []
    for k, body in enumerate(pieces):
        slope, start, stop = body.diff(V), ends[k], ends[k + 1]
        if k and sp.expand((slope - (before := pieces[k - 1].diff(V))).xreplace({V: start})) != 0:
            low, high = (sp.expand(side.xreplace({V: start})) for side in (before, slope))
            found.append(Segment(low, high, start, sp.expand((S * V - body).xreplace({V: start}))))
        if slope.has(V):
            low, high = (
                u if u.is_infinite else sp.expand(slope.xreplace({V: u})) for u in (start, stop)
            )
            if k and body == pieces[k - 1]:
                low = found.pop().low
            found.append(_curved(body, low, high))
    return tuple(found)


def _curved(quadratic: sp.Expr, low: sp.Expr, high: sp.Expr) -> Segment:
    slope = quadratic.diff(V)
    at = sp.expand((S - slope.xreplace({V: sp.S.Zero})) / slope.diff(V))
    return Segment(low, high, at, sp.expand((S * V - quadratic).xreplace({V: at})))


def _smooth(loss: sp.Expr) -> tuple[Segment, ...]:
    """Where the slope is linear in v, or a ratio of lines in exp(v), it can be inverted."""
    if loss.is_polynomial(V):
        return (_curved(loss, -sp.oo, sp.oo),) if sp.degree(loss, V) == 2 else ()
    power = sp.Dummy(positive=True)
    slope = sp.cancel(sp.expand(loss.diff(V).subs(V, sp.log(power))))
    lines = sp.fraction(slope)
    if not all(line.is_polynomial(power) and sp.degree(line, power) <= 1 for line in lines):
        return ()
    (a, b), (c, d) = ((line.diff(power), line.subs(power, 0)) for line in lines)
    low, high = b / d if d != 0 else -sp.oo, a / c if c != 0 else sp.oo
    # In terms of the distances from the two ends, every logarithm is of something positive.
    above, below = sp.Dummy(positive=True), sp.Dummy(positive=True)
    if not (c == 0 or d == 0 or (d / c).is_positive):
        return ()
    root = d / a * above if c == 0 else -b / c / below if d == 0 else d / c * above / below
    width = {above + below: high - low} if c != 0 and d != 0 else {}
    value = (S * V - loss).subs(V, sp.log(root))
    value = sp.expand_log(value.replace(sp.log, lambda u: sp.log(sp.factor(u).subs(width))))
    value = sp.collect(sp.expand(value), [sp.log(above), sp.log(below)])
    distances = {above: S - low, below: high - S}
    return (Segment(low, high, sp.log(root).xreplace(distances), value.xreplace(distances)),)
