"""Write a spec's norms and constraints out as sparse linear forms of the weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.shapes import Shapes
from prspec.language.evaluation import evaluate
from prspec.language.model import Constraint, Value
from prspec.language.structure import Norm, Term, linear_terms
from prspec.language.syntax import Call, Expr, call, formula_of, letters_in, number


class Forms(NamedTuple):
    """Row r is Σ `coefficient`·weights[`column`] over its entries, less `offset`[r]."""

    row: Integers
    column: Integers
    coefficient: Floats
    offset: Floats
    #: For each row, its block; and for each block, the factor of its norm.
    block: Integers
    strength: Floats

    @classmethod
    def singles(cls, strengths: Floats) -> "Forms":
        columns = np.flatnonzero(strengths)
        rows = np.arange(count := len(columns))
        return cls(rows, columns, np.ones(count), np.zeros(count), rows, strengths[columns])

    @classmethod
    def stacked(cls, parts: Sequence["Forms"], *, same_blocks: bool = False) -> "Forms":
        rows, blocks, moved = 0, 0, []
        for part in parts:
            moved.append(part._replace(row=part.row + rows, block=part.block + blocks))
            rows, blocks = (
                rows + len(part.offset),
                0 if same_blocks else blocks + len(part.strength),
            )
        whole = cls(*map(np.concatenate, zip(*moved, strict=True)))
        return whole._replace(strength=parts[0].strength) if same_blocks else whole


@dataclass(frozen=True)
class _Cases:
    """A list of values of some index letters. Unlike a grid, it leaves out terms that are 0."""

    shapes: Shapes
    constants: Mapping[str, Value]
    letters: Mapping[str, Integers]
    #: For each case: the one that it was extended from, and the factor there.
    parent: Integers
    factor: Floats

    @classmethod
    def one(cls, shapes: Shapes, constants: Mapping[str, Value]) -> "_Cases":
        return cls(shapes, constants, {}, np.zeros(1, np.int64), np.ones(1))

    def _value(self, node: Expr, letters: Mapping[str, Integers], count: int) -> Floats:
        return np.broadcast_to(evaluate(node, self.constants, self.shapes.sizes, letters), count)

    def extended(self, summed: Sequence[tuple[str, str]], factor: Expr) -> "_Cases":
        letters, parent, every = self.letters, np.arange(len(self.parent)), {*dict(summed)}
        for letter, size in summed:
            values, every = np.arange(self.shapes.sizes[size]), every - {letter}
            labels, wanted = np.zeros(len(values)), np.zeros(len(parent))
            # Under `group[i] == k`, each k is joined with its own i alone.
            for own, other in _equalities(factor):
                if letters_in(own) & {letter, *letters, *every} == {letter} and not (
                    letters_in(other) & {letter, *every}
                ):
                    labels = self._value(own, {letter: values}, len(values))
                    wanted = self._value(other, letters, len(parent))
            order = np.argsort(labels, kind="stable")
            first, last = (labels[order].searchsorted(wanted, side) for side in ("left", "right"))
            old = np.repeat(np.arange(len(parent)), last - first)
            new = order[np.arange(len(old)) + (last - np.cumsum(last - first))[old]]
            letters, parent = {k: v[old] for k, v in letters.items()} | {letter: new}, parent[old]
        kept = np.flatnonzero(found := self._value(factor, letters, len(parent)))
        letters = {letter: values[kept] for letter, values in letters.items()}
        return _Cases(self.shapes, self.constants, letters, parent[kept], found[kept])

    def forms(
        self, terms: Sequence[Term], scale: Floats, block: Integers, strength: Floats
    ) -> Forms:
        """A row for each case: the sum of the terms, times `scale`."""
        offset, entries = np.zeros(len(scale)), [(block[:0], block[:0], scale[:0])]
        for term in terms:
            own = self.extended(term.summed, term.factor)
            if term.weight is None:
                offset -= np.bincount(own.parent, own.factor, len(scale))
                continue
            places, count = self.shapes.places[term.weight.name], len(own.parent)
            at = [self._value(formula_of(s), own.letters, count) for s in term.weight.subscripts]
            flat = sum(k * np.prod(places.shape[axis + 1 :]) for axis, k in enumerate(at))
            columns = places.flat[0] + np.broadcast_to(flat, count).astype(np.int64)
            entries.append((own.parent, columns, own.factor * scale[own.parent]))
        row, column, coefficient = map(np.concatenate, zip(*entries, strict=True))
        return Forms(row, column, coefficient, offset * scale, block, strength)


def _equalities(factor: Expr) -> Iterator[tuple[Expr, Expr]]:
    """The sides of tests without which a factor is 0, both ways round."""
    match factor:
        case Call("==", (left, right)):
            yield from ((left, right), (right, left))
        case Call("where", (test, yes, no)) if no == number(0):
            yield from (*_equalities(test), *_equalities(yes))
        case Call("*" | "and" | "neg" | "/" as function, parts):
            for part in parts[: 1 if function == "/" else 2]:
                yield from _equalities(part)


def of_norm(norm: Norm, shapes: Shapes, constants: Mapping[str, Value]) -> Forms:
    """A square with a negative factor has NaN for its coefficients."""
    blocks, parts = _Cases.one(shapes, constants).extended(norm.summed, norm.factor), []
    for square in norm.squares:
        rows = blocks.extended(square.summed, square.factor)
        with np.errstate(invalid="ignore"):
            parts.append(rows.forms(square.terms, np.sqrt(rows.factor), rows.parent, blocks.factor))
    return Forms.stacked(parts, same_blocks=True)


def of_constraint(constraint: Constraint, shapes: Shapes, constants: Mapping[str, Value]) -> Forms:
    """Each row is a block of its own, with no strength."""
    formula, holds = constraint.formula, constraint.condition
    exists = call("where", holds, number(1), number(0)) if holds else number(1)
    axes = [*zip(formula.indices, formula.shape, strict=True)]
    rows = _Cases.one(shapes, constants).extended(axes, exists)
    terms, count = linear_terms(shapes.spec, constraint.linear), len(rows.parent)
    assert terms is not None
    return rows.forms(terms, rows.factor, np.arange(count), np.zeros(count))
