"""What must be known of a whole column to judge and encode it, gathered piece by piece."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, filterfalse
from typing import NamedTuple

import numpy as np

from prspec.arrays import scrambled
from prspec.data.cells import MISSING, any_number
from prspec.data.screening import ID_NAME
from prspec.data.table import Column, Indices, Numbers, Text

_MOST_HASHES = 1 << 17
_NONE = np.empty(0)


@dataclass(frozen=True, eq=False)
class CountedText(Text):
    """Each entry stands for several rows."""

    repeats: Indices = field(kw_only=True)

    def counts(self) -> Indices:
        return np.bincount(self.codes, self.repeats, len(self.values)).astype(np.intp)


class TextTally:
    """Counts each value, until it is given up as not `complete`."""

    def __init__(self) -> None:
        self.complete, self._categorical = True, False
        self._positions: dict[str, int] = {}
        self.first_places = self._counts = np.empty(0, np.intp)

    @property
    def size(self) -> int:
        return len(self._positions)

    def add(self, column: Text, places: Indices) -> None:
        if not self.complete:
            return
        known, self._categorical = self.size, column.categorical
        fresh = [*filterfalse(self._positions.__contains__, column.values)]
        self._positions.update(zip(fresh, count(known)))
        positions, first = self.positions(column.values), np.full(len(column.values), places[-1])
        np.minimum.at(first, column.codes, places)
        new = first[positions >= known]
        self.first_places = np.append(self.first_places, new)
        self._counts = np.append(self._counts, np.zeros_like(new))
        self._counts[positions] += column.counts()

    def positions(self, values: Sequence[str]) -> Indices:
        """Where these are in `column`."""
        return np.fromiter(map(self._positions.__getitem__, values), np.intp, len(values))

    def column(self) -> CountedText:
        return CountedText(
            tuple(self._positions), np.arange(self.size), self._categorical, repeats=self._counts
        )


def median(values: Numbers) -> float:
    """Adds halves, whose sum cannot overflow."""
    if not len(values):
        return 0.0
    middle = len(values) // 2
    parted = np.partition(values, middle)  # np.median takes ten times as long on a short column
    return float(
        parted[middle] if len(values) % 2 else parted[:middle].max() / 2 + parted[middle] / 2
    )


class Moments(NamedTuple):
    rows: int
    mean: float
    deviation: float

    @classmethod
    def of(cls, values: Numbers, largest: float) -> "Moments":
        # Dividing by a power of two is exact, and keeps the squares from overflowing.
        unit = math.ldexp(0.5, math.frexp(largest)[1])
        scaled = values / unit
        return cls(len(values), float(scaled.mean()) * unit, float(scaled.std()) * unit)

    def pooled(self, other: "Moments") -> "Moments":
        rows, (_, u, s), (_, v, t) = self.rows + other.rows, self, other
        p, q = self.rows / rows, other.rows / rows
        gap = 2 * math.sqrt(p * q) * (v / 2 - u / 2)
        mean = u + 2 * q * (v / 2 - u / 2) if p >= q else v - 2 * p * (v / 2 - u / 2)
        return Moments(rows, mean, math.hypot(math.sqrt(p) * s, math.sqrt(q) * t, gap))


class NumberTally:
    def __init__(self, most_kept: int, with_spread: bool) -> None:
        self.present = self.missing = 0
        self.least, self.greatest = math.inf, -math.inf
        self.first_infinite: int | None = None
        self._with_spread, self._moments = with_spread, Moments(0, 0.0, 0.0)
        #: Whether each value so far is one more than the last.
        self.counts_up, self._last = True, math.nan
        # A sample for the median, in which each value has had the same chance.
        self._most_kept, self._chance = most_kept, 1.0
        self._kept = _NONE

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def add(self, numbers: Numbers, places: Indices) -> None:
        if self.counts_up:
            joins = not self.present or numbers[0] == self._last + 1
            spans = float(numbers[-1]) - float(numbers[0]) == len(numbers) - 1  # saves a pass
            self.counts_up = bool(joins and spans and (np.diff(numbers) == 1).all())
            self._last = numbers[-1]
        # Either finds a NaN, and on a short column they take half as long as min and max.
        values, low, high = (
            numbers,
            float(numbers[numbers.argmin()]),
            float(numbers[numbers.argmax()]),
        )
        if not (math.isfinite(low) and math.isfinite(high)):
            if self.first_infinite is None and (infinite := np.isinf(numbers)).any():
                self.first_infinite = int(places[infinite.argmax()])
            values = numbers[np.isfinite(numbers)]
            low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        self.present += len(values)
        self.missing += len(numbers) - len(values)
        if len(values):
            self.least, self.greatest = min(self.least, low), max(self.greatest, high)
            if self._most_kept:
                self._sample(values)
            if self._with_spread:
                self._moments = self._moments.pooled(Moments.of(values, max(-low, high)))

    def _sample(self, values: Numbers) -> None:
        if self._chance < 1:
            size = self._rng.binomial(len(values), self._chance)
            values = values[self._rng.choice(len(values), size, replace=False, shuffle=False)]
        self._kept = np.append(self._kept, values)
        while len(self._kept) > self._most_kept:
            self._kept = self._kept[self._rng.random(len(self._kept)) < 0.5]
            self._chance /= 2

    @property
    def median(self) -> float:
        return median(self._kept)

    def standard(self, fill: float) -> tuple[float, float]:
        """The mean and the standard deviation, with `fill` for what is missing."""
        if not self._with_spread:
            return 0.0, 1.0
        if min(self.least, fill) == max(self.greatest, fill):
            return fill, 1.0
        _, mean, deviation = self._moments.pooled(Moments(self.missing, fill, 0.0))
        return mean, deviation or 1.0


class IdTally:
    """Distinct values are counted by their smallest hashes, to within about 0.3%."""

    def __init__(self) -> None:
        self._rows = self._steps = 0
        self._whole, self._last = True, np.empty(0)
        self._least, self._greatest = math.inf, -math.inf
        self._hashes = np.empty(0, np.uint64)

    def add(self, column: Column) -> None:
        if isinstance(column, Text):
            words = [*map(str.encode, filterfalse(MISSING.__contains__, column.values))]
            high, low = (np.fromiter(map(f, words), np.uint64) for f in (zlib.adler32, zlib.crc32))
            keys = high << np.uint64(32) | low
            numbers = np.array([any_number(value) for value in column.values], float)[column.codes]
        else:
            keys, numbers = np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64), column
        hashes = scrambled(keys)
        if len(self._hashes) == _MOST_HASHES:
            hashes = hashes[hashes < self._hashes[-1]]
        hashes = np.sort(np.append(self._hashes, hashes))  # several times faster than np.unique
        self._hashes = np.append(hashes[:1], hashes[1:][np.diff(hashes) > 0])[:_MOST_HASHES]
        self._rows += len(numbers)
        if len(numbers := numbers[np.isfinite(numbers)]):
            self._whole &= not (numbers % 1).any()
            self._steps += int((np.diff(np.append(self._last, numbers)) == 1).sum())
            self._least = min(self._least, numbers.min())
            self._greatest, self._last = max(self._greatest, numbers.max()), numbers[-1:].copy()

    def names_rows(self, name: str) -> bool:
        """Whether the column is a row id, by the evidence of both its name and its values."""
        if not self._whole:
            return False
        if self._steps > 0.9 * self._rows:
            return True  # The count may start again where two files were joined.
        distinct: float = len(self._hashes)
        if distinct == _MOST_HASHES:
            distinct *= 2.0**64 / float(self._hashes[-1])
        # Real files repeat a few ids. A key that repeats often, such as a shop's, is a feature.
        if distinct < 0.9 * self._rows:
            return False
        return bool(ID_NAME.fullmatch(name) or self._greatest - self._least < 1.1 * self._rows)
