"""Rewrites of a log density that make its kernel accurate and cheap."""

from collections.abc import Collection

import sympy as sp

from prspec.compiler.derive.density.terms import Flattener, Intractable
from prspec.compiler.ir.functions import LogGamma
from prspec.compiler.ir.program import Builder, Program, Statement, dependents, needed_for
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


def without_common(program: Program, output: str, own: Collection[str]) -> Program:
    """Less terms of the output that read none of the arrays `own`, nor anything made from them."""
    own, needed, kept = dependents(program, own), set[str](), []
    for statement in reversed(program):
        plain: set[str] = set()
        # What is only ever added to the output can lose terms too.
        if statement.name not in needed and (statement.reducer == "sum" or not statement.reduced):
            terms = [term for term in sp.Add.make_args(statement.body) if arrays(term) & own]
            statement = statement.with_body(sp.Add(*terms))
            plain = {term.array for term in terms if isinstance(term, Read)}
            plain -= arrays(*(term for term in terms if not isinstance(term, Read)))
        needed |= statement.inputs - plain
        kept.append(statement)
    return needed_for(kept[::-1], [output])


def is_finite(node: sp.Expr, of_sample: Collection[str], nonnegative: bool) -> bool:
    """Whether a formula provably has a value at every x, or at every x that is not negative."""
    if not arrays(node) & {*of_sample}:
        return True
    if isinstance(node, Read):
        return node.array == "x"
    if isinstance(node, LogGamma | sp.log):
        x = sp.Dummy(nonnegative=True) if nonnegative else sp.Dummy(real=True)
        features = {read: x for read in node.atoms(Read) if read.array == "x"}
        if len(features) > 1 or not node.args[0].xreplace(features).is_positive:
            return False
    elif not (node.is_Add or node.is_Mul or (node.is_Pow and node.exp.is_Integer and node.exp > 0)):
        return False
    return all(is_finite(part, of_sample, nonnegative) for part in node.args)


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
