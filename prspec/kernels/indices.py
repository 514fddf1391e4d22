"""Loops that draw row numbers, and that check a CSR matrix's indices."""

from typing import Any

import numpy as np

from prspec.kernels.support import exact_kernel


@exact_kernel
def draw(rows: Any, seed: int, replace: bool, out: Any) -> None:
    """Fill `out` with a permutation of `rows`, or with draws from them. NumPy's is 4x slower."""
    state, half, chosen = np.uint64(seed), np.uint64(32), np.empty(256, np.uint64)
    for first in range(0, len(rows), len(chosen)):
        count = min(len(chosen), len(rows) - first)
        # Choosing first leaves a loop so short that many of its loads are under way at once.
        for place in range(count):
            state += np.uint64(0x9E3779B97F4A7C15)  # SplitMix64
            bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            bound = np.uint64(len(rows) if replace else first + place + 1)
            low = ((bits & np.uint64(0xFFFFFFFF)) * bound) >> half
            chosen[place] = ((bits >> half) * bound + low) >> half
        for place in range(count):
            position = np.uint64(first + place)
            if replace:
                out[position] = rows[chosen[place]]
            else:
                out[position] = out[chosen[place]]
                out[chosen[place]] = rows[position]


@exact_kernel
def inspect_rows(columns: Any, offsets: Any, first: int, last: int, width: int) -> int:
    """0 if these CSR rows have rising columns, 1 if not, 2 if an index is out of range."""
    worst = 0
    for row in range(first, last):
        start, stop = np.int64(offsets[row]), np.int64(offsets[row + 1])
        if not 0 <= start <= stop <= len(columns):
            return 2
        stored = columns[start:stop]
        faults = 0
        for place in range(len(stored) - 1):
            faults += stored[place] >= stored[place + 1]
        for place in range(0 if faults else max(len(stored) - 1, 0), len(stored)):
            if stored[place] >= width:
                return 2
        worst = max(worst, min(faults, 1))
    return worst


@exact_kernel
def repeats_a_column(columns: Any, offsets: Any, width: int) -> bool:
    last_seen = np.full(width, -1)
    for row in range(len(offsets) - 1):
        for place in range(offsets[row], offsets[row + 1]):
            if last_seen[columns[place]] == row:
                return True
            last_seen[columns[place]] = row
    return False
