"""What must be known of a whole column to encode it, gathered piece by piece in bounded memory."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prspec.arrays import scrambled
from prspec.data import Table, Text
from prspec.data.cells import MISSING
from prspec.data.screening import IdEvidence, numbers_in
from prspec.data.table import Column, Indices, Numbers

_MOST_HASHES = 1 << 17


@dataclass(frozen=True, eq=False)
class CountedText(Text):
    """Each entry stands for several rows."""

    repeats: Indices = field(kw_only=True)

    def counts(self) -> Indices:
        return np.bincount(self.codes, self.repeats, len(self.values)).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Summary(Table):
    """A column with an entry for each distinct value, at the place where that first occurs."""

    rows: int = field(kw_only=True)
    address: Callable[[int, str], str] = field(kw_only=True)

    def __len__(self) -> int:
        return self.rows

    def locate(self, row: Any, name: str) -> str:
        return self.address(int(self.places[row]), name)


class TextTally:
    """Counts each value, until there are `most` of them. Later pieces are then passed over."""

    def __init__(self, most: int) -> None:
        self._most, self.complete = most, True
        #: For each value, its first place and its count.
        self.entries: dict[str, list[int]] = {}

    def add(self, column: Text, places: Indices) -> None:
        if len(self.entries) > self._most:
            self.complete = False
            return
        first = np.full(len(column.values), places[-1])
        np.minimum.at(first, column.codes, places)
        for value, place, count in zip(
            column.values, first.tolist(), column.counts().tolist(), strict=True
        ):
            self.entries.setdefault(value, [place, 0])[1] += count

    def column(self) -> tuple[CountedText, Indices]:
        values = sorted(self.entries, key=self.entries.__getitem__)
        places, counts = np.array([self.entries[value] for value in values]).T
        return CountedText(tuple(values), np.arange(len(values)), repeats=counts), places


class NumberTally:
    def __init__(self, most_kept: int, with_spread: bool) -> None:
        self.present = self.missing = 0
        self.least, self.greatest = math.inf, -math.inf
        self.first_infinite: int | None = None
        self._with_spread, self._moments = with_spread, (0, 0.0, 0.0)
        #: Whether each value so far is one more than the last.
        self.counts_up, self._last = True, math.nan
        # A sample for the median, in which each value has had the same chance.
        self._most_kept, self._chance = most_kept, 1.0
        self._kept, self._rng = np.empty(0), np.random.default_rng(0)

    def add(self, numbers: Numbers, places: Indices) -> None:
        if self.counts_up:
            earlier = [self._last] if self.present else []
            self.counts_up = bool((np.diff(np.append(earlier, numbers)) == 1).all())
            self._last = numbers[-1]
        values = numbers
        if not np.isfinite(numbers).all():
            if self.first_infinite is None and (infinite := np.isinf(numbers)).any():
                self.first_infinite = int(places[infinite.argmax()])
            values = numbers[np.isfinite(numbers)]
        self.present += len(values)
        self.missing += len(numbers) - len(values)
        if len(values):
            low, high = float(values.min()), float(values.max())
            self.least, self.greatest = min(self.least, low), max(self.greatest, high)
            self._sample(values)
            if self._with_spread:
                unit = math.ldexp(0.5, math.frexp(max(-low, high))[1])  # squares cannot overflow
                scaled = values / unit
                own = len(values), float(scaled.mean()) * unit, float(scaled.std()) * unit
                self._moments = _pooled(self._moments, own)

    def _sample(self, values: Numbers) -> None:
        if self._chance < 1:
            count = self._rng.binomial(len(values), self._chance)
            values = values[self._rng.choice(len(values), count, replace=False, shuffle=False)]
        self._kept = np.append(self._kept, values)
        while len(self._kept) > self._most_kept:
            self._kept = self._kept[self._rng.random(len(self._kept)) < 0.5]
            self._chance /= 2

    @property
    def median(self) -> float:
        return 2 * float(np.median(self._kept / 2)) if len(self._kept) else 0.0

    def standard(self, fill: float) -> tuple[float, float]:
        """The mean and the standard deviation, with `fill` for what is missing."""
        if self.least >= self.greatest:
            return fill, 1.0
        _, mean, deviation = _pooled(self._moments, (self.missing, fill, 0.0))
        return mean, deviation or 1.0


_Moments = tuple[int, float, float]


def _pooled(left: _Moments, right: _Moments) -> _Moments:
    """Of two sets of values together: the count, the mean and the standard deviation."""
    count = left[0] + right[0]
    (_, u, s), (_, v, t) = left, right
    p, q = left[0] / count, right[0] / count
    gap = 2 * math.sqrt(p * q) * (v / 2 - u / 2)
    mean = u + 2 * q * (v / 2 - u / 2) if p >= q else v - 2 * p * (v / 2 - u / 2)
    return count, mean, math.hypot(math.sqrt(p) * s, math.sqrt(q) * t, gap)


class IdTally:
    """Distinct values are counted by their smallest hashes, to within about 0.3%."""

    def __init__(self) -> None:
        self._rows = self._steps = 0
        self._whole, self._last = True, np.empty(0)
        self._least, self._greatest = math.inf, -math.inf
        self._hashes = np.empty(0, np.uint64)

    def add(self, column: Column) -> None:
        if isinstance(column, Text):
            words = (value.encode() for value in column.values if value not in MISSING)
            hashes = np.frombuffer(b"".join(hashlib.sha1(w).digest()[:8] for w in words), np.uint64)
        else:
            hashes = scrambled(np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64))
        if len(self._hashes) == _MOST_HASHES:
            hashes = hashes[hashes < self._hashes[-1]]
        self._hashes = np.union1d(self._hashes, hashes)[:_MOST_HASHES]
        self._rows += len(column.codes if isinstance(column, Text) else column)
        if len(numbers := numbers_in(column)):
            self._whole &= not (numbers % 1).any()
            self._steps += int((np.diff(np.append(self._last, numbers)) == 1).sum())
            self._least = min(self._least, numbers.min())
            self._greatest, self._last = max(self._greatest, numbers.max()), numbers[-1:].copy()

    @property
    def evidence(self) -> IdEvidence:
        distinct: float = len(self._hashes)
        if distinct == _MOST_HASHES:
            distinct *= 2.0**64 / float(self._hashes[-1])
        span = max(self._greatest - self._least, 0)
        return IdEvidence(self._rows, distinct, self._whole, self._steps, span)
