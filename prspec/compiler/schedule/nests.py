"""Decide which loops a statement needs and in what order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy as sp

from prspec.compiler.ir.program import SAMPLE_INPUTS, Program, Statement, dependents
from prspec.compiler.ir.symbols import Clip, Index, Read, Where, indices, reads, reindex, size_of
from prspec.language.sizes import FEATURES, TERMS

#: Counts the samples of a block. It is the last axis of the block's arrays, so that element-wise
#: work is vectorised over the samples however few the classes or units are.
SAMPLE = Index("#s", "count")


class NotSparse(Exception):
    """The formulas do something for a feature that is zero, so no feature can be skipped."""


@dataclass(frozen=True)
class Nest:
    """Loops, outermost first, around some expressions."""

    loops: tuple[Index, ...]
    content: sp.Tuple

    def fix(self, index: Index, value: sp.Expr, instead: tuple[Index, ...] = ()) -> "Nest":
        place = self.loops.index(index)
        loops = (*self.loops[:place], *instead, *self.loops[place + 1 :])
        return Nest(loops, reindex(self.content, {index: value}))


def over_block(program: Program, per_sample: set[str] | None = None) -> list[Statement]:
    """The program for a block of samples at once."""
    varying = per_sample or dependents(program, SAMPLE_INPUTS)
    return [
        Statement(s.name, (*s.indices, SAMPLE), with_sample(s.body, varying), s.reduced, s.reducer)
        if s.name in varying
        else s
        for s in program
    ]


def with_sample(expression: sp.Basic, varying: set[str]) -> sp.Basic:
    def extended(read: Read) -> Read:
        subscripts = [with_sample(subscript, varying) for subscript in read.subscripts]
        return Read(read.array, *subscripts, *([SAMPLE] if read.array in varying else []))

    return expression.xreplace({read: extended(read) for read in expression.atoms(Read)})


def feature_reads(expression: sp.Basic) -> list[Read]:
    return [read for read in reads(expression) if read.array in ("x", "y")]


def peel_bias(nest: Nest) -> list[Nest]:
    """With y = [1, x], split each loop over y into the 1 and a loop over x: y is never stored."""
    for read in feature_reads(nest.content):
        index = read.subscripts[0]
        if read.array == "y" and index in nest.loops and index.size == TERMS:
            feature = Index(index.letter, FEATURES)
            halves = nest.fix(index, sp.S.Zero), nest.fix(index, feature + 1, (feature,))
            return [piece for half in halves for piece in peel_bias(half)]
    return [Nest(nest.loops, nest.content.xreplace(_augmented_reads(nest.content)))]


def _augmented_reads(content: sp.Basic) -> dict[Read, sp.Expr]:
    known = {}
    for read in feature_reads(content):
        position, *sample = read.subscripts
        if read.array == "y" and not isinstance(position, Index):
            known[read] = Read("x", position - 1, *sample) if position != 0 else sp.S.One
    return known


def pin(nest: Nest, ranges: Mapping[str, str], *, masked: bool = False) -> Nest:
    """Drop a loop whose term is zero except at one known position. The last content is the term.

    `ranges` has the size up to which each array of integers counts. With `masked`, a position
    that differs among the samples is left to its test.
    """
    *targets, term = nest.content
    if isinstance(term, Where) and term.args[2] == 0 and isinstance(term.args[0], sp.Eq):
        for index, position in (term.args[0].args, term.args[0].args[::-1]):
            if (
                index in nest.loops
                and index not in indices(position)
                and _in_range(position, index, ranges)
                and not (masked and SAMPLE in indices(position))
            ):
                inner = Nest(nest.loops, sp.Tuple(*targets, term.args[1]))
                return pin(inner.fix(index, position), ranges, masked=masked)
    return nest


def _in_range(position: sp.Expr, index: Index, ranges: Mapping[str, str]) -> bool:
    if isinstance(position, Clip):
        return size_of(position) == index.size
    if isinstance(position, Read):
        return ranges.get(position.array) == index.size
    return bool(position == 0) or (isinstance(position, Index) and position.size == index.size)


def ordered(nest: Nest, reduced: Sequence[Index] = ()) -> Nest:
    """Put innermost the loop that runs along memory."""
    along_row = [r.subscripts[0] for r in feature_reads(nest.content)]
    along_row = [index for index in along_row if index in nest.loops]
    arrays = sorted(reads(nest.content), key=lambda read: -len(indices(read) & set(nest.loops)))
    last_axes = (indices(read.subscripts[-1]) for read in arrays if read.subscripts)
    contiguous = next((axis for axis in last_axes if axis & set(nest.loops)), set())

    # Under w[i,j], a sample's features are the outer loop, and each meets a whole row of weights.
    widest = indices(arrays[0]) if arrays else set()
    if SAMPLE not in nest.loops and widest > contiguous and widest - contiguous <= set(along_row):
        along_row = []

    def depth(index: Index) -> tuple[int, bool]:
        if index == SAMPLE:
            return (-1 if along_row else 3), False
        return (2 if index in along_row else index in contiguous), index in reduced

    return Nest(tuple(sorted(nest.loops, key=depth)), nest.content)


def stored_feature(nest: Nest) -> Index | None:
    """The loop that will visit only a sparse row's stored features, if the nest reads any."""
    features = feature_reads(nest.content)
    if not features:
        return None
    if len(features) > 1 or features[0].array != "x" or features[0].subscripts[0] not in nest.loops:
        raise NotSparse
    index: Index = features[0].subscripts[0]
    return index


def at_zero_feature(expression: sp.Expr) -> sp.Expr:
    try:
        return expression.xreplace(dict.fromkeys(feature_reads(expression), sp.S.Zero))
    except TypeError:  # a comparison with 1/0
        raise NotSparse from None
