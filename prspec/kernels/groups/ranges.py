"""For each row, the rows that a link reads, as a range in a sorted order."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prspec.arrays import Floats, Rows, Vector
from prspec.kernels.groups import scans
from prspec.language.groups import Link


@dataclass(frozen=True, eq=False)
class Ranges:
    order: Rows
    #: Where each segment of that order starts, and each row's segment and end.
    segments: Rows
    segment: Rows
    ends: Rows

    @cached_property
    def starts(self) -> Rows:
        return self.segments.take(self.segment)

    @cached_property
    def last(self) -> Rows:
        """Of each range; for an empty one, the place after all."""
        return np.where(self.ends > self.starts, self.ends - 1, len(self.order)).astype(np.uint32)

    @cached_property
    def continues(self) -> Vector:
        """Whether each place is in the same segment as the one before."""
        flags = np.ones(len(self.order) + 1, bool)
        flags[self.segments] = False
        return flags[:-1]


class Sorter:
    """Sorts by each key once, however many links read it."""

    def __init__(self, group: Rows, count: int) -> None:
        self._orders: dict[str, tuple[Floats, Rows]] = {}
        self._group = group, count

    def _rising(self, name: str, key: Floats) -> Rows:
        if name not in self._orders or self._orders[name][0] is not key:
            rises = bool((key[1:] >= key[:-1]).all())
            order = np.arange(len(key)) if rises else np.argsort(key)
            self._orders[name] = key, order.astype(np.uint32)
        return self._orders[name][1]

    def ranges(self, link: Link, values: Mapping[str, Floats]) -> Ranges:
        segment, count = self._group
        for name in link.same:
            order = scans.by_segment(self._rising(name, values[name]), segment, count)[0]
            segment, count = scans.split_segments(order, segment, values[name])
        if link.order is None:
            order, starts = scans.by_segment(
                np.arange(len(segment), dtype=np.uint32), segment, count
            )
            return Ranges(order, starts, segment, starts[1:].take(segment))
        key, relation, bound = link.order
        sides = {}
        for name in (key, bound) if key != bound else (key,):
            order, signed = self._rising(name, values[name]), values[name]
            order, signed = (order[::-1].copy(), -signed) if ">" in relation else (order, signed)
            order, starts = scans.by_segment(order, segment, count)
            sides[name] = order, signed
        ends = scans.range_ends(*sides[key], *sides[bound], starts, "=" not in relation)
        return Ranges(sides[key][0], starts, segment, ends)
