"""Move conditions outwards, so that each branch is a plain formula.

A branch can then be simplified on its own, and a zero branch stays zero when differentiated
instead of becoming 0 times infinity.
"""

from collections.abc import Callable

import sympy as sp

from prspec.compiler.ir.symbols import Where

#: Each condition doubles the formula.
_MOST_CONDITIONS = 3


def split_cases(expression: sp.Expr) -> sp.Expr:
    conditions = list(
        dict.fromkeys(
            part.args[0] for part in sp.preorder_traversal(expression) if isinstance(part, Where)
        )
    )
    if not conditions:
        return expression
    if len(conditions) <= _MOST_CONDITIONS:
        for condition in (c for c in conditions if not c.has(Where)):
            try:
                yes, no = (assume(expression, condition, truth) for truth in (True, False))
            except TypeError:  # a comparison with a value that is not real
                continue
            if not sp.Tuple(yes, no).has(sp.zoo, sp.nan, sp.oo, -sp.oo, sp.I, sp.AccumBounds):
                return Where(condition, split_cases(yes), split_cases(no))
    if isinstance(expression, Where):
        return Where(expression.args[0], *map(split_cases, expression.args[1:]))
    return expression.func(*map(split_cases, expression.args))


def assume(expression: sp.Expr, condition: sp.Basic, truth: bool) -> sp.Expr:
    return expression.xreplace({condition: sp.S(truth), ~condition: sp.S(not truth)})


def map_branches(expression: sp.Expr, change: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    if isinstance(expression, Where):
        condition, *both = expression.args
        return Where(condition, *(map_branches(branch, change) for branch in both))
    return change(expression)


def branches(expression: sp.Expr) -> list[sp.Expr]:
    if isinstance(expression, Where):
        return [*branches(expression.args[1]), *branches(expression.args[2])]
    return [expression]


def times(factor: sp.Expr, expression: sp.Expr) -> sp.Expr:
    """The product, with the factor inside the cases if one of them is zero."""
    if 0 in branches(expression):
        return map_branches(expression, lambda branch: factor * branch)
    return factor * expression
