"""Rewrites of a log density that make its kernel accurate and cheap."""

from collections.abc import Collection

import sympy as sp

from prspec.compiler.derive.density.terms import Flattener, Intractable
from prspec.compiler.ir.program import Builder, Program, Statement, dependents
from prspec.compiler.ir.symbols import Index, Read, Where, arrays, indices, reindex
from prspec.language.density import split_view


def with_cholesky(program: Program, matrices: Collection[str]) -> Program:
    """Write each vᵀMv as ‖Rv‖², where RᵀR = M is a matrix parameter or its inverse.

    A sum of squares cannot cancel, and a block of samples needs one matrix product.
    """
    flattener, builder = Flattener(program, ()), Builder(s.name for s in program)
    for statement in program:
        form = _quadratic_form(statement, flattener, matrices)
        if form is None:
            builder.add(statement)
            continue
        factor, matrix, along, element = form
        (across,) = set(matrix.subscripts) - {along}
        i, j = Index("i", along.size), Index("j", across.size)
        function, name = split_view(matrix.array)
        root = Read(f"{'inverse_root' if function else 'root'}({name})", j, i)
        vector = builder.lift(statement.name, "vector", [i], reindex(element, {along: i}))
        white = builder.lift(statement.name, "white", [j], root * vector, (i,))
        builder.add(Statement(statement.name, (), factor * white**2, (j,)))
    return builder.statements


def _quadratic_form(
    statement: Statement, flattener: Flattener, matrices: Collection[str]
) -> tuple[sp.Expr, Read, Index, sp.Expr] | None:
    """The statement as factor·Σᵢⱼ v[i]·M[i,j]·v[j]: the factor, M[i,j], i and v[i]."""
    if statement.indices or not statement.reduced:
        return None
    try:
        terms = flattener.terms(statement.target)
    except Intractable:
        return None
    if len(terms) != 1 or len(terms[0].summed) != 2:
        return None
    (i, j), body = terms[0]
    factors = sp.Mul.make_args(body)
    scalar, left, right, matrix = (
        sp.Mul(*(factor for factor in factors if indices(factor) == wanted))
        for wanted in (set(), {i}, {j}, {i, j})
    )
    if not isinstance(matrix, Read) or matrix.array not in matrices or matrix.subscripts[2:]:
        return None
    for sign in (1, -1):  # SymPy may have moved a minus sign into one of the brackets
        if reindex(right, {j: i}) == sign * left:
            return sign * scalar, matrix, i, left
    return None


def with_constants_lifted(program: Program) -> Program:
    """Name each costly part that does not depend on x, so that it is computed once."""
    varying, builder = dependents(program, ["x"]), Builder(s.name for s in program)

    def lifted(node: sp.Expr, statement: Statement) -> sp.Expr:
        if isinstance(node, Where) or not node.args:
            return node
        if not arrays(node) & varying:
            costly = node.has(sp.Function, sp.Pow) and node.has(Read)
            scope = (*statement.indices, *statement.reduced)
            return builder.lift(statement.name, "fixed", scope, node) if costly else node
        parts = node.args
        if node.is_Add or node.is_Mul:
            fixed = node.func(*(part for part in parts if not arrays(part) & varying))
            parts = (fixed, *(part for part in parts if arrays(part) & varying))
        return node.func(*(lifted(part, statement) for part in parts))

    for s in program:
        builder.add(s.with_body(lifted(s.body, s)) if s.name in varying else s)
    return builder.statements
