"""Prove that a loss is the same when one number is added to the scores of all the classes, or to
those of all the rows in a group."""

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from prspec.language.model import Spec, WeightedSpec
from prspec.language.structure import structure_of
from prspec.language.syntax import (
    COMPARISONS,
    Call,
    Expr,
    Name,
    Number,
    OfRow,
    OverGroup,
    Reduction,
    children,
)


class _Response(NamedTuple):
    """As the scores rise by s, a value rises by `rate`·s, or is multiplied by exp(`power`·s)."""

    rate: Fraction = Fraction(0)
    power: Fraction = Fraction(0)


_FIXED = _Response()


@lru_cache(256)
def ignores_common_shift(spec: WeightedSpec) -> bool:
    known: dict[str, _Response | None] = {"g": _Response(rate=Fraction(1))}
    for formula in spec.criterion:
        known[formula.name] = _response(formula.body, known)
    of_scores = not spec.loss_reads_weights and structure_of(spec).link != "other"
    return (spec.task == "multiclass" or spec.grouped) and of_scores and known["loss"] == _FIXED


def scores_are_relative(spec: Spec) -> bool:
    """Scores that a loss only compares have no origin, unless a statistic gives them one."""
    if not (isinstance(spec, WeightedSpec) and spec.grouped):
        return False
    anchored = spec.needed_for("g") & {formula.name for formula in spec.statistics}
    return ignores_common_shift(spec) and not anchored


def _response(node: Expr, known: dict[str, _Response | None]) -> _Response | None:
    if isinstance(node, Name):
        return known.get(node.name, _FIXED)
    found = [_response(child, known) for child in children(node)]
    match node:
        case Reduction(
            "sum", index, None, Call("*", (Name("t", at), term) | (term, Name("t", at)))
        ):
            if at == (index,):  # one term alone counts
                return _response(term, known)
    parts = [part for part in found if part is not None]
    if len(parts) < len(found) or set(parts) <= {_FIXED}:
        return None if len(parts) < len(found) else _FIXED
    first, last = parts[0], parts[-1]
    adds, scales = not any(p.power for p in parts), not any(p.rate for p in parts)
    match node:
        case OfRow():
            return last
        case Reduction(reducer) | OverGroup(reducer) if set(parts[:-1]) <= {_FIXED}:
            kept = {"sum": scales, "logsumexp": adds}.get(reducer, True)
            return last if kept else None
        case Call("+" | "-" as sign) if adds:
            return _Response(rate=first.rate + (last.rate if sign == "+" else -last.rate))
        case Call("*" | "/" as sign) if scales:
            return _Response(power=first.power + (last.power if sign == "*" else -last.power))
        case Call("*", (Number(factor), _) | (_, Number(factor))):
            return _Response(rate=factor * (first.rate + last.rate))
        case Call("neg"):
            return first._replace(rate=-first.rate)
        case Call("exp") if adds:
            return _Response(power=first.rate)
        case Call("log") if scales:
            return _Response(rate=first.power)
        case Call("+" | "-" | "max" | "min") if first == last:
            return first
        case Call(function) if function in COMPARISONS and first == last:
            return _FIXED
    return None
