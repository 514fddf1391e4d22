"""A copy of a spec with its kinks rounded off, over a radius that is one more constant."""

from collections.abc import Collection
from dataclasses import replace

from prspec.language.model import COUPLED, Auto, WeightedSpec
from prspec.language.syntax import (
    Call,
    Expr,
    Formula,
    Name,
    Number,
    Reduction,
    call,
    map_children,
    names_in,
    number,
)

#: Proofs quote it in the spec language, so it must be a name that an author could write.
RADIUS = "ρ_of_rounded_kinks"
_RADIUS, _ONE, _TWO = Name(RADIUS), number(1), number(2)


def rounded(spec: WeightedSpec, parts: Collection[str]) -> WeightedSpec | None:
    """Round what the formulas named in `parts` depend on. None if that has no kinks."""
    concerned = {name for part in parts for name in spec.needed_for(part)}
    concerned |= spec.needed_for(COUPLED) if "loss" in parts else set()

    def change(node: Expr) -> Expr:
        if not names_in(node) & spec.learned:
            return node
        return _rounded(map_children(_guarded(node, spec.learned), change), spec.learned)

    def changed(formulas: tuple[Formula, ...]) -> tuple[Formula, ...]:
        return tuple(
            replace(f, body=change(f.body)) if f.name in concerned else f for f in formulas
        )

    discriminant, criterion = changed(spec.discriminant), changed(spec.criterion)
    if RADIUS not in names_in(*(f.body for f in (*discriminant, *criterion))):
        return None
    return replace(
        spec,
        variant=spec.variant_after(f"rounded {' '.join(sorted(parts))}"),
        constants={**spec.constants, RADIUS: 1.0},
        discriminant=discriminant,
        criterion=criterion,
        update=Auto(),
        predict=(),
        expect=(),
    )


def _guarded(node: Expr, learned: frozenset[str]) -> Expr:
    """Rounding computes both branches of a `where` on both sides of its test.

    So under a log, a root or a quotient, what the test bounds is held on the branch's own side.
    """
    match node:
        case Call("where", (Call(">" | ">=" | "<" | "<=" as test, (left, right)), yes, no)):
            moving, bound = (left, right) if names_in(left) & learned else (right, left)
            is_above = test.startswith(">") == (moving is left)
        case _:
            return node
    if names_in(bound) & learned or not names_in(moving) & learned:
        return node

    def held(part: Expr, side: str, at_risk: bool = False) -> Expr:
        if at_risk and part == moving:
            return call(side, moving, bound)
        return map_children(part, lambda child: held(child, side, at_risk or _is_partial(part)))

    sides = ("max", "min") if is_above else ("min", "max")
    return replace(node, arguments=(node.arguments[0], *map(held, (yes, no), sides)))


def _is_partial(node: Expr) -> bool:
    """Whether this function lacks a value for some arguments."""
    match node:
        case Call("^", (_, Number(power))):
            return power.denominator != 1
        case Call("/", (_, Number())):
            return False
    return isinstance(node, Call) and node.function in ("log", "log1p", "sqrt", "/", "^")


def _lifted(square: Expr) -> Expr:
    return call("+", square, call("^", _RADIUS, _TWO))


def _abs(node: Expr) -> Expr:
    return call("sqrt", _lifted(call("^", node, _TWO)))


def _sign(node: Expr) -> Expr:
    return call("/", node, _abs(node))


def _rounded(node: Expr, learned: frozenset[str]) -> Expr:
    match node:
        case Call("abs", (u,)):
            return _abs(u)
        case Call("sign", (u,)):
            return _sign(u)
        case Call("sqrt", (u,)):
            return call("sqrt", _lifted(u))
        case Call("^", (u, power)) if _is_root(power):
            return call("^", _lifted(u), power)
        case Call("max" | "min" as function, (u, v)):
            spread = _abs(call("-", u, v))
            return call("/", call("+" if function == "max" else "-", call("+", u, v), spread), _TWO)
        case Reduction("max_over" | "min_over" as reducer, _, _, body):
            unit = _RADIUS if reducer == "max_over" else call("neg", _RADIUS)
            return call("*", unit, replace(node, reducer="logsumexp", body=call("/", body, unit)))
        case Call("where", (condition, yes, no)) if names_in(condition) & learned:
            return call("+", no, call("*", _truth(condition, learned), call("-", yes, no)))
    return node


def _is_root(power: Expr) -> bool:
    match power:
        case Number(value):
            return 0 < value < 1
        case Call("/", (Number(above), Number(below))):
            return 0 < above < below
    return False


def _truth(condition: Expr, learned: frozenset[str]) -> Expr:
    """A condition as a number that passes smoothly from 0 to 1."""
    match condition if names_in(condition) & learned else None:
        case Call(">" | ">=", (above, below)) | Call("<" | "<=", (below, above)):
            return call("/", call("+", _ONE, _sign(call("-", above, below))), _TWO)
        case Call("not", (inner,)):
            return call("-", _ONE, _truth(inner, learned))
        case Call("and" | "or" as function, (left, right)):
            u, v = _truth(left, learned), _truth(right, learned)
            both = call("*", u, v)
            return both if function == "and" else call("-", call("+", u, v), both)
    return call("where", condition, _ONE, number(0))
