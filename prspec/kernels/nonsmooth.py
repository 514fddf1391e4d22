"""The part of J that has kinks at linear forms of the weights: norms, and constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Vector
from prspec.errors import DataError
from prspec.kernels.forms import Forms
from prspec.language.model import Constraint

#: A row with several terms counts as 0 within this share of them.
_ROUNDING = 1e-13


class Separable(NamedTuple):
    """Bounds, absolute values of single weights, and the norms of disjoint groups of weights."""

    lower: Floats
    upper: Floats
    l1: Floats
    #: All the weights, group by group; one that is in no norm is a group with no strength.
    members: Integers
    starts: Integers
    strength: Floats


@dataclass(frozen=True, eq=False)
class Nonsmooth:
    """With u = A·weights − `offset`: Σ `strength`·‖u‖ over blocks of rows, under constraints.

    The norms come first. Then each block is one row: the inequalities u ≤ 0, then the equalities.
    """

    size: int
    #: The entries of A, in order of their rows, which are in order of their blocks.
    row: Integers
    column: Integers
    coefficient: Floats
    offset: Floats
    block: Integers
    #: For each block. `source` counts among the `constraints`, and is -1 for a norm.
    strength: Floats
    source: Integers
    constraints: tuple[Constraint, ...]

    @classmethod
    def of(
        cls, size: int, norms: Sequence[Forms], limits: Sequence[tuple[Constraint, Forms]]
    ) -> "Nonsmooth":
        limits = sorted(limits, key=lambda limit: limit[0].is_equality)
        for constraint, part in limits:
            if not (np.isfinite(part.coefficient).all() and np.isfinite(part.offset).all()):
                raise DataError(f"the constraint `{constraint.formula.name}` is not finite")
        parts = [*norms, *(part for _, part in limits)]
        forms, sources = Forms.stacked(parts), [*[-1] * len(norms), *range(len(limits))]
        source = np.repeat(sources, [len(part.strength) for part in parts])
        order = np.argsort(forms.block, kind="stable")
        offset, block = forms.offset[order], forms.block[order]
        keys, places = np.unique(
            order.argsort()[forms.row] * size + forms.column, return_inverse=True
        )
        coefficient = 1.0 * np.bincount(places, forms.coefficient)
        (row, column), coefficient = (
            np.divmod(keys[coefficient != 0], size),
            coefficient[coefficient != 0],
        )
        # A bound has the coefficient ±1, so that it can be met exactly.
        counts, units = np.bincount(row, minlength=len(block)), np.ones(len(block))
        units[row] = np.where((counts == 1) & (source[block] >= 0), 1, 0)[row] * abs(coefficient)
        units[units == 0] = 1
        given = coefficient / units[row], offset / units, block, forms.strength, source
        whole = cls(size, row, column, *given, tuple(constraint for constraint, _ in limits))
        always = (offset == 0) | ((offset > 0) & whole.is_inequality[block])
        return whole.only((counts > 0) | ~always)

    def only(self, rows: Vector, columns: Integers | None = None) -> "Nonsmooth":
        """A mask's rows. With `columns`, which must hold all that they read, over just those."""
        kept, entries = np.zeros(len(self.strength), bool), rows[self.row]
        kept[self.block[rows]] = True
        column = self.column[entries]
        return Nonsmooth(
            self.size if columns is None else len(columns),
            (np.cumsum(rows) - 1)[self.row[entries]],
            column if columns is None else columns.searchsorted(column),
            self.coefficient[entries],
            self.offset[rows],
            (np.cumsum(kept) - 1)[self.block[rows]],
            self.strength[kept],
            self.source[kept],
            self.constraints,
        )

    # Kinds of blocks and of rows.

    @cached_property
    def is_norm(self) -> Vector:
        return self.source < 0

    @cached_property
    def is_equality(self) -> Vector:
        return np.array([*(c.is_equality for c in self.constraints), False])[self.source]

    @cached_property
    def is_inequality(self) -> Vector:
        return ~(self.is_norm | self.is_equality)

    @cached_property
    def is_group(self) -> Vector:
        return np.bincount(self.block) > 1

    @cached_property
    def starts(self) -> Integers:
        """Each row's first entry, and the end of the last."""
        return self.row.searchsorted(np.arange(len(self.offset) + 1))

    @cached_property
    def is_single(self) -> Vector:
        return np.asarray(np.diff(self.starts) == 1)

    @cached_property
    def is_tie(self) -> Vector:
        """Whether each row is 0 just if two weights are equal."""
        balanced = self.by_row(self.coefficient) == 0
        return np.asarray((np.diff(self.starts) == 2) & balanced & (self.offset == 0))

    @cached_property
    def is_general(self) -> Vector:
        return ~(self.is_single | self.is_tie)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        lower, upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        block, sign = self.block[self.row], self.coefficient
        bound, ends = self.is_single[self.row] & ~self.is_norm[block], self.offset[self.row] * sign
        for limits, tighter, side in ((lower, np.maximum, sign < 0), (upper, np.minimum, sign > 0)):
            chosen = bound & (side | self.is_equality[block])
            tighter.at(limits, self.column[chosen], ends[chosen] + 0.0)
        return lower, upper

    @cached_property
    def separable(self) -> Separable | None:
        """None unless the proximal step has a closed form."""
        block, column, (lower, upper) = self.block, self.column, self.bounds
        if not self.is_single.all() or self.offset[self.is_norm[block]].any():
            return None
        strengths, grouped = self.strength[block] * np.abs(self.coefficient), self.is_group[block]
        labels, strength = len(self.strength) + np.arange(self.size), np.zeros(self.size)
        labels[column[grouped]], strength[column[grouped]] = block[grouped], strengths[grouped]
        members = np.argsort(labels, kind="stable")
        alike = np.diff(labels[members]) == 0
        ends = np.append(lower[strength > 0], upper[strength > 0])
        if np.count_nonzero(strength) < grouped.sum() or np.diff(strength[members])[alike].any():
            return None
        if ends[np.isfinite(ends)].any():
            return None
        l1 = self.by_column(strengths * ~grouped)
        starts = np.flatnonzero(np.concatenate([[True], ~alike, [True]]))
        return Separable(lower, upper, l1, members, starts, strength[members[starts[:-1]]])

    # Products and sums.

    def by_row(self, entries: Floats) -> Floats:
        return np.bincount(self.row, entries, len(self.offset)).astype(np.float64, copy=False)

    def by_column(self, entries: Floats) -> Floats:
        return np.bincount(self.column, entries, self.size).astype(np.float64, copy=False)

    def by_block(self, rows: Floats) -> Floats:
        if len(rows) == len(self.strength):
            return rows
        return np.bincount(self.block, rows).astype(np.float64, copy=False)

    def times(self, vector: Floats) -> Floats:
        return self.by_row(self.coefficient * vector[self.column])

    def transposed(self, rows: Floats) -> Floats:
        return self.by_column(self.coefficient * rows[self.row])

    def at(self, weights: Floats) -> Floats:
        return self.times(weights) - self.offset

    def lengths(self, rows: Floats) -> Floats:
        if len(rows) == len(self.strength):
            return np.abs(rows)
        # Each constraint is one row, whose square may overflow.
        cut = len(rows) - np.count_nonzero(~self.is_norm)
        squares = np.bincount(self.block[:cut], rows[:cut] ** 2)
        return np.concatenate([np.sqrt(squares), np.abs(rows[cut:])])

    @cached_property
    def pulls(self) -> Floats:
        """The most that the norms can add to each weight's slope."""
        return self.by_column(np.abs(self.coefficient) * self.strength[self.block[self.row]])

    # At given weights.

    def value(self, weights: Floats) -> float:
        return float(self.strength @ self.lengths(self.at(weights))) if self.is_norm[0] else 0.0

    def rise(self, weights: Floats, moved: Floats) -> float:
        """From one point to another, so that no large norms cancel."""
        before, change = self.at(weights), self.times(moved - weights)
        sums = (self.lengths(before) + self.lengths(after := before + change))[self.block]
        shares = np.divide(before + after, sums, out=np.zeros(len(sums)), where=sums > 0)
        return float(self.strength[self.block] @ (shares * change))

    def _beyond_rounding(self, weights: Floats) -> Floats:
        """u, with 0 where it is no more than rounding."""
        u = self.at(weights)
        if not self.is_general.any():
            return u
        sizes = np.abs(weights[self.column])
        sizes += 1e-2 * sizes[self.is_general[self.row]].max(initial=0)
        terms = self.by_row(np.abs(self.coefficient) * sizes) + np.abs(self.offset)
        return np.where(self.is_general & (np.abs(u) <= _ROUNDING * terms), 0.0, u)

    def held(self, weights: Floats) -> Vector:
        """Whether each block is at its kink."""
        u = self._beyond_rounding(weights)
        return np.asarray(
            np.where(self.is_norm, self.lengths(u) == 0, self.is_equality | (self.by_block(u) >= 0))
        )

    def violated(self, weights: Floats) -> Vector:
        u = self.by_block(self._beyond_rounding(weights))
        return np.asarray((self.is_inequality & ~(u <= 0)) | (self.is_equality & (u != 0)))

    def slope(self, weights: Floats, step: Floats, side: int) -> float:
        """Along a step: just after the weights, or with the `side` -1, just before them."""
        u, change = self._beyond_rounding(weights), self.times(step)
        lengths = self.lengths(u)
        along = self.by_block(u * change) / np.where(lengths > 0, lengths, 1.0)
        return float(self.strength @ np.where(lengths > 0, along, side * self.lengths(change)))

    def arrivals(self, weights: Floats, step: Floats, held: Vector) -> Floats:
        """The share of a step at which each block that is not held passes its kink."""
        u, change = self.at(weights), self.times(step)
        lengths = self.lengths(u)
        closing = -self.by_block(u / lengths[self.block] * change)
        return np.where(~held & (closing > 0), lengths / closing, np.inf)

    def room(self, weights: Floats, step: Floats) -> float:
        """The share of a step at which the first inequality stops it."""
        u, change = self.by_block(self.at(weights)), self.by_block(self.times(step))
        noise = _ROUNDING * self.by_block(self.by_row(abs(self.coefficient * step[self.column])))
        stops = self.is_inequality & (change > noise)
        return max(0.0, float(np.min(-u[stops] / change[stops], initial=np.inf)))

    def allows_growth(self, weights: Floats) -> bool:
        """Whether every multiple of these weights, from 1 up, meets the constraints."""
        return not replace(self, offset=0 * self.offset).violated(weights).any()
