"""Find the matrix product in a sum over a block of samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from prspec.compiler.ir.symbols import Index, Read, indices, reads
from prspec.compiler.schedule.nests import SAMPLE, feature_reads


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
