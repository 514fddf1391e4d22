"""What a rule does to the samples' coefficients, where w = Σ β_p φ(x_p)."""

from typing import NamedTuple

import sympy as sp

from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.ir.rule import GRAD, A
from prspec.compiler.ir.symbols import Read, Where


class LinearRule(NamedTuple):
    """a ← keep·a + rate·grad, if `when` holds. None of the three reads a vector."""

    keep: sp.Expr
    rate: sp.Expr
    when: sp.Basic


def linear_rule(derivation: Derivation) -> LinearRule:
    program, rule = derivation.rule, derivation.spec.rule
    assert program is not None and rule is not None
    values: dict[Read, sp.Expr] = {}
    for step in program.steps:
        values[step.target] = step.body.xreplace(values)
    new = values[A]
    keep, rate = new.diff(A), new.diff(GRAD)
    # A switch on a vector can leave both slopes constant, as in a - sign(grad).
    switches = (part.args[0] for part in sp.preorder_traversal(new) if _is_switch(part))
    at_zero = new.xreplace({A: sp.S.Zero, GRAD: sp.S.Zero})
    if any(part.has(A, GRAD) for part in (keep, rate, *switches)) or sp.expand(at_zero) != 0:
        raise rule.lines[-1].body.at.error(
            "this rule is not supported with a kernel: it is not linear in `a` and `grad`",
            "Only then does w stay a sum over the samples, as under `a: a - eta*grad`.",
        )
    return LinearRule(keep, rate, program.when.condition if program.when else sp.true)


def _is_switch(part: sp.Basic) -> bool:
    return isinstance(part, sp.Function | Where)
