"""The steps of one link: a scan, or a kernel over pairs of rows."""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels import threads
from prspec.kernels.groups import scans
from prspec.kernels.groups.ranges import Ranges
from prspec.kernels.interface import Phase
from prspec.language.groups import OTHER, WEIGHT, Link

#: Pairs in one call of a kernel, so that Ctrl-C is heard; and the fewest that are worth a thread.
_PIECE, _THREADED = 20_000_000, 200_000


class Scan:
    def __init__(self, link: Link, ranges: Ranges, values: Mapping[str, Floats]) -> None:
        self._reducer, self._ranges = link.reducer, ranges
        weight = values[WEIGHT] * values[link.counts] if link.counts else values[WEIGHT]
        self._weight = weight.take(ranges.order)
        self._keep, self._share = 1.0 * ranges.continues, self._weight
        #: The slopes in the results and in the terms.
        self._slopes: tuple[Floats, Floats] | None = None

    def step(self, phase: Phase, given: Floats, *more: Floats) -> Floats:
        ranges, out = self._ranges, np.empty(len(given))
        if phase in ("fixed", "value") and self._reducer != "sum":
            self._keep, self._share = np.empty((2, len(given)))
            prefix, terms = (
                np.empty(len(given) + 1),
                (ranges.order, ranges.continues, self._weight, given),
            )
            if self._reducer == "max":
                scans.scan_max(*terms, more[0], self._keep, self._share, prefix)
            else:
                scans.scan_logsumexp(*terms, self._keep, self._share, prefix)
            prefix[-1] = -math.inf
            scans.to_rows(prefix, ranges.last, out)
            return out
        P = ranges.order, ranges.last, self._keep, self._share
        if phase == "curvature" and more and self._slopes:
            scans.apply_transposed(*P, given - self._slopes[0] * more[0], out)
            out += self._slopes[1] * more[1]
        elif phase in ("slope", "curvature"):
            scans.apply_transposed(*P, given, out)
            self._slopes = (given, out) if phase == "slope" else self._slopes
        else:
            scans.apply(*P, given, out)
        return out


class Pairs:
    def __init__(self, ranges: Ranges, thread_count: int) -> None:
        self._ranges, self._threads = ranges, thread_count
        #: How many each row is in.
        self.counts: Integers = ranges.ends.astype(np.int64) - ranges.starts
        so_far = np.cumsum(self.counts)
        pieces = 2 * math.ceil(so_far[-1] / _PIECE / 2) if so_far[-1] > _THREADED else 1
        cuts = np.searchsorted(so_far, np.arange(1, pieces) * (so_far[-1] / pieces))
        self._pieces = [slice(*ends) for ends in pairwise([0, *cuts, len(so_far)])]

    def step(
        self,
        kernel: Callable[..., None],
        inputs: Mapping[str, Floats],
        outputs: tuple[str, ...],
        *fixed: Floats | Integers,
    ) -> list[Floats]:
        """The other rows' arrays go in and out in the rows' own order."""
        ranges, count = self._ranges, len(self._ranges.order)
        others = {name: a.take(ranges.order) for name, a in inputs.items() if name.endswith(OTHER)}
        results = {name: np.zeros(count) for name in outputs}

        def piece(rows: slice) -> dict[str, Floats]:
            sums = {name: np.zeros(count) for name in outputs if name.endswith(OTHER)}
            given = tuple(others[name] if name in others else a[rows] for name, a in inputs.items())
            filled = tuple(sums[name] if name in sums else a[rows] for name, a in results.items())
            kernel(given, filled, ranges.starts[rows], ranges.ends[rows], *fixed)
            return sums

        for sums in threads.in_order(piece, self._pieces, self._threads):
            for name, array in sums.items():
                results[name][ranges.order] += array
        return [*results.values()]
