"""Small two-class problems in batches that share their kernel values.

Classes are packed into bands. The problems between two bands read the kernel's values within
each band, which are computed once for all batches, and between the two, which only they need.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Rows
from prspec.kernels import threads
from prspec.solvers.dual import loops
from prspec.solvers.dual.gram import Gram
from prspec.training.strategies import Subproblem

#: The rows of a band of several classes.
_BAND = 512


class Variables(NamedTuple):
    """The samples of several problems, end to end."""

    starts: Integers
    #: In the batch's kernel matrix, and in X.
    places: Integers
    rows: Rows
    z: Floats


class Bands:
    def __init__(
        self, gram: Gram, rows: Rows, labels: Integers, classes: int, longest: int, cache: int
    ) -> None:
        """`gram` is over `rows`. A problem may have `longest` rows, and K take `cache` bytes."""
        self._gram, self._rows, self._longest, self._cache = gram, rows, longest, cache
        self._sizes: list[int] = np.bincount(labels, minlength=classes).tolist()
        order, room = np.argsort(labels, kind="stable"), _BAND if len(rows) > longest else longest
        #: For each class: its band, and its first place there.
        self._band, self._first, lengths = [], [], [0]
        for size in self._sizes:
            if lengths[-1] and lengths[-1] + size > room:
                lengths.append(0)
            self._band.append(len(lengths) - 1)
            self._first.append(lengths[-1])
            lengths[-1] += size
        self._members = np.split(order, np.cumsum(lengths[:-1])) if lengths[1:] else [order]
        self._held: dict[int, Floats] = {}

    def batches(self, problems: Sequence[Subproblem]) -> dict[tuple[int, int], list[int]]:
        """The places of the problems that are small, by their bands."""
        sizes, band, whole = self._sizes, self._band, len(self._rows)
        found: dict[tuple[int, int], list[int]] = {}
        for place, (one, other) in enumerate(problems):
            rivals = whole - sizes[one] if other is None else sizes[other]
            if sizes[one] and rivals and sizes[one] + rivals <= self._longest:
                found.setdefault((0 if other is None else band[other], band[one]), []).append(place)
        return found

    def hold(self, wanted: set[int], thread_count: int) -> None:
        """Compute the values within these bands, for as many as fit in the cache."""
        bands, size = [], 0
        for band in sorted(wanted):
            if (size := size + 8 * len(self._members[band]) ** 2) <= self._cache:
                bands.append(band)
        self._held = dict(
            zip(bands, threads.in_order(self._within, bands, thread_count), strict=True)
        )

    def _within(self, band: int) -> Floats:
        held = self._held.get(band)
        return self._gram.block(self._members[band]) if held is None else held

    def kernel(self, first: int, second: int) -> loops.Blocks:
        if first == second:
            return loops.one_block(self._within(first))
        between = self._gram.between(self._members[first], self._members[second])
        return self._within(first), between, self._within(second)

    def variables(self, first: int, second: int, problems: Sequence[Subproblem]) -> Variables:
        """A problem has three runs of places: negative, positive, and for the rest, negative."""
        members, sizes, begins = self._members[first], self._sizes, self._first
        shift = 0 if first == second else len(members)
        runs = [
            (
                0,
                begins[one],
                begins[one],
                sizes[one],
                end := begins[one] + sizes[one],
                len(members) - end,
            )
            if other is None
            else (begins[other], sizes[other], shift + begins[one], sizes[one], 0, 0)
            for one, other in problems
        ]
        begin, length = np.array(runs).reshape(-1, 2).T
        ends = length.cumsum()
        places = np.arange(ends[-1]) + (begin + length - ends).repeat(length)
        z = np.array([-1.0, 1.0, -1.0] * len(problems)).repeat(length)
        members = np.concatenate([members, self._members[second]]) if shift else members
        return Variables(np.concatenate([[0], ends[2::3]]), places, self._rows[members[places]], z)
