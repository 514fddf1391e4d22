"""A sum over the features as its value at x = 0, plus what the stored features change."""

import sympy as sp

from prspec.compiler.ir.functions import Abs, LogGamma
from prspec.compiler.ir.program import Builder, Program, Statement, inline
from prspec.compiler.ir.symbols import Read, Where, equal
from prspec.compiler.schedule.nests import NotSparse, at_zero_feature, feature_reads

#: How much larger than a sum the terms that cancel in it may be.
_CANCELLING = 1000


def _at_zero(body: sp.Expr) -> sp.Expr:
    zero = at_zero_feature(body).xreplace({LogGamma(1): sp.S.Zero})
    if zero.has(sp.zoo, sp.nan, sp.oo, -sp.oo, sp.I):
        raise NotSparse
    return zero


def from_zero(program: Program) -> tuple[Program, sp.Basic]:
    """The same values, and the condition under which a row's are accurate."""
    builder, accurate = Builder(s.name for s in program), sp.true
    helpers: dict[str, Statement] = {}
    for statement in program:
        name, body, reduced = statement.name, inline(statement.body, helpers), statement.reduced
        if not (features := feature_reads(body)):
            builder.add(statement.with_body(body))
            continue
        if not reduced and statement.indices:
            helpers[name] = statement.with_body(body)
            continue
        x = features[0]
        if (
            features[1:]
            or x.subscripts != reduced
            or statement.indices
            or statement.reducer != "sum"
        ):
            raise NotSparse
        fixed, change = body.as_independent(x, as_Add=True)
        if cancels := _at_zero(change) != 0:
            fixed = builder.lift(name, "zero", reduced, _at_zero(body))
            change = body - fixed
        if at_zero_feature(change) != 0:  # as far as the loops can tell
            change = Where(equal(x, 0), 0, change)
        base = builder.lift(name, "base", (), fixed, reduced) if fixed != 0 else 0
        stored = builder.lift(name, "stored", (), change, reduced)
        total = builder.add(Statement(name, (), base + stored))
        if cancels:
            lost = builder.lift(name, "lost", (), Where(equal(x, 0), 0, Abs(fixed)), reduced)
            accurate &= lost <= _CANCELLING * Abs(total)
    return builder.statements, accurate


def zero_and_stored(feature: Statement) -> tuple[sp.Expr, sp.Expr]:
    """A function of x[i] alone: its value at 0, and its formula."""
    body = feature.body
    if len(feature.indices) != 1 or feature_reads(body) != [Read("x", *feature.indices)]:
        raise NotSparse
    if body.has(*feature.indices):
        raise NotSparse
    return _at_zero(body), body
