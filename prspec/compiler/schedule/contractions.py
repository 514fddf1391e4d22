"""Find the matrix product, or a more general contraction, in a sum over a block of samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from prspec.compiler.ir.symbols import Index, Read, Where, has_computed, indices, reads
from prspec.compiler.schedule.nests import SAMPLE, Nest, feature_reads


@dataclass(frozen=True)
class MatrixProduct:
    """A term's sum over `depth`, as rest · Σ left[down, depth] · right[depth, across]."""

    down: Index
    across: Index
    depth: Index
    left: sp.Expr
    right: sp.Expr
    rest: sp.Expr


def as_matrix_product(
    free: Sequence[Index], reduced: Sequence[Index], term: sp.Expr
) -> MatrixProduct | None:
    """Either side may be any formula of its two indices, such as softplus(w[j,i]) or x[i]²."""
    loops, factors = (*free, *reduced), sp.Mul.make_args(term)
    if len(loops) != 3 or SAMPLE not in loops or any(len(indices(u)) > 2 for u in factors):
        return None
    for depth in sorted(reduced, key=lambda index: index != SAMPLE):
        rest = sp.Mul(*(u for u in factors if depth not in indices(u)))
        down, across = _in_memory_order([index for index in loops if index != depth], rest, free)
        sides = [[u for u in factors if indices(u) == {index, depth}] for index in (down, across)]
        if all(sides):
            # Factors of `depth` alone join a side that must be stored anyway, or else not X's.
            host = min(sides, key=lambda s: (is_stored(sp.Mul(*s)), bool(feature_reads(s[0]))))
            host += [u for u in factors if indices(u) == {depth}]
            return MatrixProduct(down, across, depth, sp.Mul(*sides[0]), sp.Mul(*sides[1]), rest)
    return None


def is_stored(side: sp.Expr) -> bool:
    """Whether one side of a product is a matrix as it stands."""
    return isinstance(side, Read) and [isinstance(s, Index) for s in side.subscripts] == [True] * 2


def _in_memory_order(pair: list[Index], rest: sp.Expr, free: Sequence[Index]) -> Sequence[Index]:
    """The product's axes: as in the target, or in the matrix that will multiply it."""
    known = [free, *(r.subscripts for r in reads(rest) if not feature_reads(r))]
    matching = (axes for axes in known if len(axes) == 2 and set(axes) == set(pair))
    return next(matching, sorted(pair, key=lambda index: index == SAMPLE))


@dataclass(frozen=True)
class Side:
    """An array with a row of samples for each element, as a table over two groups of letters."""

    read: Read
    down: tuple[Index, ...]
    across: tuple[Index, ...]
    #: Where the term is not 0.
    condition: sp.Basic


@dataclass(frozen=True)
class Contraction:
    """A sum of products of two arrays, with any subscripts.

    If the result has samples, so has one operand, and `rest` is a formula of the letters that are
    `down` each side. If not, both have, and `rest` multiplies their dot products.
    """

    first: Side
    second: Side
    rest: sp.Expr


def as_contraction(nest: Nest) -> Contraction | None:
    """Each letter must stand in just two of the target and the two operands."""
    target, term = nest.content
    factors, tests = _factors(term)
    sampled = [factor for factor in factors if SAMPLE in indices(factor)]
    rest = sp.Mul(*(factor for factor in factors if factor not in sampled))
    sides = [target, *sampled] if SAMPLE in indices(target) else sampled
    if (
        SAMPLE not in nest.loops
        or len(nest.loops) < 4
        or len(sides) != 2
        or not all(map(_is_plain, sides))
    ):
        return None
    letters = [index for index in nest.loops if index != SAMPLE]
    third = indices(rest if sides[0] == target else target)
    first, second = map(indices, sides)
    if any((index in first) + (index in second) + (index in third) != 2 for index in letters):
        return None
    shared, own, other = (
        tuple(index for index in letters if index in u and index in v)
        for u, v in ((first, second), (first, third), (second, third))
    )
    conditions = [sp.true, sp.true]
    for test in tests:
        if indices(test) <= third:
            rest = Where(test, rest, 0)
        elif (host := 1 if indices(test) <= second else 0) or indices(test) <= first:
            conditions[host] &= test
        else:
            return None
    if sides[0] == target:
        groups = (own, shared), (other, shared)
    elif indices(rest) <= third:
        groups = (shared, own), (shared, other)
    else:
        return None
    found = (
        Side(side, *pair, test) for side, pair, test in zip(sides, groups, conditions, strict=True)
    )
    one, two = found
    return Contraction(one, two, rest) if own else None


def _factors(term: sp.Expr) -> tuple[list[sp.Expr], list[sp.Basic]]:
    """Its factors, and the tests, the same for all samples, that make it 0 if they fail."""
    if isinstance(term, Where) and 0 in term.args[1:] and SAMPLE not in indices(term.args[0]):
        test, yes, no = term.args
        factors, tests = _factors(yes if no == 0 else no)
        return factors, [*tests, *sp.And.make_args(test if no == 0 else sp.to_nnf(~test, False))]
    if not term.is_Mul:
        return [term], []
    parts = [_factors(factor) for factor in term.args]
    return [u for part in parts for u in part[0]], [test for part in parts for test in part[1]]


def _is_plain(side: sp.Expr) -> bool:
    """Whether it is an element for each sample, at the same place for all."""
    return (
        isinstance(side, Read)
        and side.array != "y"
        and side.subscripts[-1] == SAMPLE
        and not any(SAMPLE in indices(subscript) for subscript in side.subscripts[:-1])
    )


def terms_of(body: sp.Expr) -> list[sp.Expr]:
    """A sum's terms, also under a condition on computed subscripts."""
    if isinstance(body, Where) and body.args[2] == 0 and has_computed(body):
        return [Where(body.args[0], term, 0) for term in terms_of(body.args[1])]
    return [term for part in body.args for term in terms_of(part)] if body.is_Add else [body]
