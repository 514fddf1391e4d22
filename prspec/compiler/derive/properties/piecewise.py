"""A formula with cases in one variable, cut into plain pieces whose joints are then examined.

This is what shows that Huber's loss is smooth and convex, however it is written.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import sympy as sp

from prspec.compiler.derive.properties.shape import (
    ALWAYS,
    Kink,
    Proof,
    Shape,
    best,
    both,
    common,
    given,
)
from prspec.compiler.ir.functions import Abs, Sign
from prspec.compiler.ir.symbols import Read, Where

#: The variable, and its distance from one end of a piece.
U, DISTANCE = Read("#u"), Read("#distance")
SWITCHES = (sp.Rel, Abs, Sign)
_MOST_CUTS = 48


class UndecidedError(Exception):
    """The pieces cannot be found, or put in order."""


@dataclass(frozen=True)
class _Piece:
    body: sp.Expr
    low: sp.Expr | None
    high: sp.Expr | None


def first_switch(body: sp.Basic, moves: Callable[[sp.Basic], object]) -> sp.Basic | None:
    """An innermost comparison, `abs` or `sign` that depends on the variables."""
    parts = sp.postorder_traversal(body)
    return next((part for part in parts if isinstance(part, SWITCHES) and moves(part)), None)


def switch_value(switch: sp.Basic) -> sp.Expr:
    """The quantity whose sign decides a switch."""
    return switch.lhs - switch.rhs if isinstance(switch, sp.Rel) else switch.args[0]


def decide(body: sp.Expr, switch: sp.Basic, sign: int) -> sp.Expr:
    if isinstance(switch, sp.Rel):
        return body.xreplace({switch: switch.func(sign, 0)})
    # An `abs` keeps its argument even at 0, so that the switches around it are still found.
    value = (sign or 1) * switch.args[0] if isinstance(switch, Abs) else sp.S(sign)
    return body.xreplace({switch: value})


class Piecewise:
    def __init__(self, shape_of: Callable[[sp.Expr], Shape]) -> None:
        self._shape_of = shape_of
        self._assumed: Proof = ALWAYS
        self._cuts = 0

    def shape(self, body: sp.Expr, variable: sp.Expr) -> tuple[Shape, Proof]:
        """The shape of `body` as a function of `U`, and what the order of its pieces assumes."""
        pieces = self._cut(body, None, None)
        parts = [self._on(piece, piece.body) for piece in pieces]
        if any(part.smooth is None for part in parts):
            raise UndecidedError
        each = common(*parts)
        slopes = common(*(self._on(piece, piece.body.diff(U)) for piece in pieces))
        continuous, jumps, kinks = each.smooth, [], []
        for left, right in pairwise(pieces):
            joint = left.high
            value = self._at(body, joint)
            gaps = [sp.expand(self._at(side.body, joint) - value) for side in (left, right)]
            jump = sp.expand(
                self._at(right.body.diff(U), joint) - self._at(left.body.diff(U), joint)
            )
            continuous = both(continuous, given(gaps == [0, 0]))
            jumps.append(self._shape_of(sp.factor_terms(jump)))
            if jump != 0 or gaps != [0, 0]:
                kinks.append(Kink(variable, joint))
        outer = Shape(
            smooth=both(continuous, given(not kinks)),
            convex=both(continuous, each.convex, *(jump.nonnegative for jump in jumps)),
            concave=both(continuous, each.concave, *(jump.nonpositive for jump in jumps)),
            lipschitz=both(continuous, parts[0].lipschitz, parts[-1].lipschitz),
            nonnegative=both(continuous, each.nonnegative),
            nonpositive=both(continuous, each.nonpositive),
            increasing=both(continuous, slopes.nonnegative),
            decreasing=both(continuous, slopes.nonpositive),
            kinks=tuple(kinks),
        )
        return outer, self._assumed

    def _cut(self, body: sp.Expr, low: sp.Expr | None, high: sp.Expr | None) -> list[_Piece]:
        switch = first_switch(body, lambda part: part.has(U))
        if switch is None:
            return [_Piece(body, low, high)]
        value = sp.expand(switch_value(switch))
        slope = value.diff(U)
        self._cuts += 1
        if slope.has(U) or self._cuts > _MOST_CUTS:
            raise UndecidedError
        if slope == 0:
            return self._cut(decide(body, switch, self._sign(value)), low, high)
        sign, root = self._sign(slope), sp.expand(-value.xreplace({U: sp.S.Zero}) / slope)
        pieces = []
        starts_before = low is None or self._sign(root - low) > 0
        ends_after = high is None or self._sign(high - root) > 0
        if starts_before:
            pieces += self._cut(decide(body, switch, -sign), low, root if ends_after else high)
        if ends_after:
            pieces += self._cut(decide(body, switch, sign), root if starts_before else low, high)
        return pieces

    def _sign(self, value: sp.Expr) -> int:
        value = sp.expand(value)
        if value == 0:
            return 0
        shape = self._shape_of(value)
        for sign, proof in ((1, shape.positive), (-1, shape.negative)):
            if proof is not None:
                self._assumed = both(self._assumed, proof)
                return sign
        raise UndecidedError

    def _at(self, body: sp.Expr, point: sp.Expr) -> sp.Expr:
        while (switch := first_switch(body, lambda part: part.has(U))) is not None:
            body = decide(body, switch, self._sign(switch_value(switch).xreplace({U: point})))
        if any(not power.exp.is_Number for power in body.atoms(sp.Pow)):
            body = sp.powsimp(body, combine="exp")  # the slope of u^p comes as p*u^p/u
        for case in body.atoms(Where):  # SymPy takes 0 times an infinite branch to be 0
            for branch in case.args[1:]:
                self._at(branch, point)
        value = body.xreplace({U: point})
        for power in value.atoms(sp.Pow):
            if sp.expand(power.base) == 0:
                value = value.xreplace({power: sp.S.Zero ** self._sign(power.exp)})
        if value.has(sp.zoo, sp.nan, sp.oo, -sp.oo, sp.I, sp.AccumBounds):
            raise UndecidedError
        return value

    def _on(self, piece: _Piece, body: sp.Expr) -> Shape:
        """The shape of `body` on a half-line that holds the piece."""
        ends = ((piece.low, DISTANCE), (piece.high, -DISTANCE))
        points = [end + step for end, step in ends if end is not None] or [U]
        try:
            shapes = [self._shape_of(body.xreplace({U: point})) for point in points]
        except TypeError:  # SymPy met a value that is not real
            raise UndecidedError from None
        return replace(best(shapes[0], shapes[-1]), kinks=())
