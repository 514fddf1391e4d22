"""A formula as a sum of terms, each with its sums pulled to the front.

In this form a derivative by a vector or a matrix is a scalar derivative of each term.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import count, permutations, product
from math import prod
from typing import NamedTuple

import sympy as sp

from prspec.compiler.ir.program import Program, inline
from prspec.compiler.ir.symbols import Index, Read, arrays, indices, reads, reindex
from prspec.language.sizes import FEATURES

_MOST_TERMS, _MOST_OPERATIONS, _MOST_SUMS = 64, 300, 3


class Intractable(Exception):
    """The formula lacks the form that is looked for, or is too large to look."""


class Term(NamedTuple):
    summed: tuple[Index, ...]
    body: sp.Expr


def bounded(expression: sp.Expr) -> sp.Expr:
    """The expression, if multiplying it out cannot take long."""

    def terms(node: sp.Expr) -> int:
        if node.is_Add or node.is_Mul:
            return sum(map(terms, node.args)) if node.is_Add else prod(map(terms, node.args))
        if node.is_Pow and node.exp.is_Rational:
            return int(terms(node.base) ** min(int(abs(node.exp)) or 1, 20))
        if any(terms(argument) > _MOST_TERMS for argument in node.args):
            raise Intractable
        return 1

    if sp.count_ops(expression) > _MOST_OPERATIONS or terms(expression) > 4 * _MOST_TERMS:
        raise Intractable
    return expression


def _logarithm(node: sp.Expr) -> sp.Expr:
    """log(node) as a sum. It has the same derivatives even where a factor is negative."""
    if node.is_Mul and not node.could_extract_minus_sign():
        return sp.Add(*map(_logarithm, node.args))
    base, exponent = node.as_base_exp()
    return sp.log(node) if exponent == 1 or exponent.is_even else exponent * _logarithm(base)


class Flattener:
    def __init__(
        self, program: Program, symmetric: Collection[str], unknown: Collection[str] = ()
    ) -> None:
        """Logarithms that read an `unknown` array are taken apart."""
        self._symmetric, self._unknown = symmetric, set(unknown)
        self._sums = {s.name: s for s in program if s.reduced and s.reducer == "sum"}
        self._plain = {s.name: s for s in program if not s.reduced}
        self._numbers = count()

    def opened(self, expression: sp.Expr) -> sp.Expr:
        """With the element-wise formulas written out."""
        while (wider := inline(expression, self._plain)) != expression:
            if sp.count_ops(expression := wider) > _MOST_OPERATIONS:
                raise Intractable
        return expression.replace(
            lambda part: isinstance(part, sp.log) and bool(arrays(part) & self._unknown),
            lambda part: _logarithm(*part.args),
        )

    def terms(self, expression: sp.Expr) -> list[Term]:
        """A sum under a function or a power stays there, as a read."""
        node = self.opened(expression)
        if isinstance(node, Read) and node.array in self._sums:
            total = self._sums[node.array]
            own = tuple(Index(f"#{next(self._numbers)}", index.size) for index in total.reduced)
            places = zip((*total.indices, *total.reduced), (*node.subscripts, *own), strict=True)
            inner = self.terms(reindex(total.body, dict(places)))
            return [Term((*own, *term.summed), term.body) for term in inner]
        if not (node.is_Add or node.is_Mul) or not any(r.array in self._sums for r in reads(node)):
            return [Term((), node)]
        parts = [self.terms(argument) for argument in node.args]
        if (sum if node.is_Add else prod)(map(len, parts)) > _MOST_TERMS:
            raise Intractable
        if node.is_Add:
            return [term for part in parts for term in part]
        return [
            Term(sum((t.summed for t in choice), ()), sp.Mul(*(t.body for t in choice)))
            for choice in product(*parts)
        ]

    def ordered(self, expression: sp.Expr) -> sp.Expr:
        """With the last two subscripts of each symmetric matrix in one order."""
        matrices = (r for r in expression.atoms(Read) if r.array in self._symmetric)
        return expression.xreplace(
            {
                r: Read(r.array, *r.subscripts[:-2], *sorted(r.subscripts[-2:], key=str))
                for r in matrices
            }
        )

    def collected(self, terms: Iterable[Term], free: Sequence[Index]) -> list[Term]:
        """Add up terms that differ only in the letters of their sums."""
        letters = [k for k in "ijlmqrs" if k not in {f.letter for f in free}]
        groups: dict[tuple[Index, ...], list[sp.Expr]] = defaultdict(list)
        for summed, body in terms:
            for addend in sp.Add.make_args(body):
                used = [index for index in summed if index in indices(addend)]
                if len(used) > min(_MOST_SUMS, len(letters)):
                    raise Intractable
                sizes = sorted(index.size for index in used)
                own = tuple(map(Index, letters, sizes))
                orders = (o for o in permutations(used) if [index.size for index in o] == sizes)
                renamings = (dict(zip(order, own, strict=True)) for order in orders)
                spellings = (self.ordered(reindex(addend, renaming)) for renaming in renamings)
                if any(index.size != FEATURES for index in summed if index not in used):
                    raise Intractable
                repeats = Read(FEATURES) ** (len(summed) - len(used))
                groups[own].append(repeats * min(spellings, key=str))
        totals = (Term(own, sp.Add(*addends)) for own, addends in groups.items())
        return [term for term in totals if term.body != 0]


def derivative(terms: Iterable[Term], array: str, free: Sequence[Index]) -> list[Term]:
    """By the element `array[free]`, with all other elements fixed."""
    found = []
    for summed, body in terms:
        for read in (read for read in reads(body) if read.array == array):
            if len(set(read.subscripts) & set(summed)) != len(free):
                raise Intractable  # a diagonal, or a fixed position
            slope = reindex(body.diff(read), dict(zip(read.subscripts, free, strict=True)))
            found.append(Term(tuple(i for i in summed if i not in read.subscripts), slope))
    return found
