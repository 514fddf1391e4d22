"""Products with the kernel matrix, which is held whole only if it is small."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import blas

from prspec.arrays import Floats, Integers, Rows
from prspec.errors import DataError
from prspec.kernels import threads
from prspec.kernels.pairwise import Pairwise, Panel
from prspec.solvers.dual import loops

#: The panels of rows that are gathered at once, and the most tiles in one thread's task.
_PANELS, _TILES = 4, 16
#: The most values in a panel that is multiplied whole.
_PANEL_VALUES = 1 << 19
#: Writing a value to fresh memory can cost as much as this many features of a kernel value.
STORING_COST = 1200


def _even_parts(count: int, longest: int) -> list[slice]:
    parts = -(-count // longest)
    return [slice(k * count // parts, (k + 1) * count // parts) for k in range(parts)]


def _tasks(tiles: Sequence[slice]) -> list[Sequence[slice]]:
    return [tiles[part] for part in _even_parts(len(tiles), min(_TILES, len(tiles) // 12 + 1))]


class Gram:
    """K for some rows of the training matrix. Places count within those rows."""

    def __init__(
        self, pairs: Pairwise, rows: Rows, thread_count: int, pulse: Callable[[], None]
    ) -> None:
        """`pulse` is called often during a long product, and may raise."""
        self._pairs, self._rows, self.threads, self.pulse = pairs, rows, thread_count, pulse

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def patience(self) -> float:
        """How often a row is computed before it is worth storing."""
        U = self._pairs.U
        return 2 + STORING_COST / (50 + float(U.size / U.shape[0]))

    def _panel(self, places: Integers) -> Panel:
        return self._pairs.panel(self._pairs.U, self._rows[places])

    def block(self, places: Integers) -> Floats:
        """The square matrix for a few samples."""
        # Small tiles, so that little is computed twice about the diagonal and threads end together.
        side = self._pairs.side
        pieces = _even_parts(len(places), min(side, 128) if 400 < len(places) <= 512 else side)
        if len(pieces) == 1:
            return Gram.between(self, places, places)
        out = np.empty((len(places), len(places)))
        panels = [self._panel(places[piece]) for piece in pieces]

        def fill(corner: tuple[int, int]) -> bool:
            down, across = corner
            values = self._pairs.block(panels[down], panels[across])
            out[pieces[down], pieces[across]] = values
            if down != across:
                out[pieces[across], pieces[down]] = values.T
            return bool(np.isfinite(values).all())

        corners = [(down, across) for down in range(len(pieces)) for across in range(down + 1)]
        if not all(list(threads.in_order(fill, corners, self.threads))):
            self._refuse(out, places, places)
        return out

    def between(self, down: Integers, across: Integers) -> Floats:
        if (
            max(len(down), len(across)) * self._pairs.U.size
            <= _PANEL_VALUES * self._pairs.U.shape[0]
            and self._pairs.products
        ):
            left = self._panel(down)
            values = self._pairs.block(left, left if down is across else self._panel(across))
        else:
            values = self._pairs.matrix(self._pairs.U, self._rows[down], self._rows[across])
        if not np.isfinite(values).all():
            self._refuse(values, down, across)
        return values

    def _refuse(self, values: Floats, down: Integers, across: Integers) -> None:
        row, column = divmod(int(np.isfinite(values).argmin()), values.shape[1])
        first, second = sorted(self._rows[[down[row], across[column]]])
        raise DataError(
            f"the kernel has no finite value for rows {first} and {second} (counted from 0). "
            "Look for an overflow, a division by zero, or a root or a log of something negative."
        )

    def times(self, places: Integers, factors: Floats) -> Floats:
        """Σ factors[k]·K[places[k], :]. Among the places themselves, K's symmetry is used."""
        f = np.zeros((*factors.shape[:-1], len(self)))
        others = np.setdiff1d(np.arange(len(self)), places, assume_unique=True)
        f[..., others] = self.times_at(places, factors, others)
        for chunk in _even_parts(len(places), _PANELS * self._pairs.side):
            own, later, its = places[chunk], places[chunk.stop :], factors[..., chunk]
            down, across = self._product(own, its, later, mirrored=factors[..., chunk.stop :])
            f[..., later] += down
            f[..., own] += across + self.times_at(own, its, own)
        return f

    def times_all(self, factors: Floats) -> Floats:
        """Each row of `factors` times K."""
        places = np.flatnonzero(factors.any(axis=0))
        return self.times(places, factors[:, places])

    def rows_times(self, places: Integers, factors: Floats) -> Floats:
        """Each row of `factors` times K[places, :]. A place may come more than once."""
        return self.times_at(places, factors, np.arange(len(self)))

    def times_at(
        self,
        places: Integers,
        factors: Floats,
        targets: Integers,
        keep: tuple[Floats, Integers] | None = None,
    ) -> Floats:
        """Σ factors[k]·K[places[k], targets].

        With `keep`, a table and a slot for each place, rows with a slot are also stored there.
        """
        f = np.zeros((*factors.shape[:-1], len(targets)))
        for chunk in _even_parts(len(places), _PANELS * self._pairs.side):
            kept = (keep[0], keep[1][chunk]) if keep and keep[1][chunk].max() >= 0 else None
            f += self._product(places[chunk], factors[..., chunk], targets, keep=kept)[0]
        return f

    def _product(
        self,
        places: Integers,
        factors: Floats,
        targets: Integers,
        *,
        keep: tuple[Floats, Integers] | None = None,
        mirrored: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """For the block B of a few places against the targets: factors·B, and B·mirrored."""
        side, f = self._pairs.side, np.zeros((*factors.shape[:-1], len(targets)))
        panels = [(piece, self._panel(places[piece])) for piece in _even_parts(len(places), side)]

        def add(parts: Sequence[slice]) -> Floats:
            space, across = np.empty(side * side), np.zeros(factors.shape)
            for part in parts:
                right = self._panel(targets[part])
                for piece, left in panels:
                    values = self._pairs.block(left, right, space)
                    with np.errstate(all="ignore"):
                        f[..., part] += factors[..., piece] @ values
                        if mirrored is not None:
                            across[..., piece] += mirrored[..., part] @ values.T
                    if not np.isfinite(f[..., part]).all():
                        self._refuse(values, places[piece], targets[part])
                    if keep:
                        loops.keep_rows(keep[0], keep[1][piece], part.start, values)
            return across

        total, tasks = np.zeros(factors.shape), _tasks(self._pairs.pieces(len(targets)))
        for across in threads.in_order(add, tasks, self.threads):
            total += across
            self.pulse()
        return f, total


class HeldGram(Gram):
    """K for so few rows that it is computed once and kept."""

    @property
    def patience(self) -> float:
        return math.inf

    @cached_property
    def _values(self) -> Floats:
        return super().block(np.arange(len(self._rows)))

    def block(self, places: Integers) -> Floats:
        if np.array_equal(places, np.arange(len(self._rows))):
            return self._values
        out = np.empty((len(places), len(places)))
        loops.gather(self._values, places.astype(np.uint32), out)
        return out

    def times(self, places: Integers, factors: Floats) -> Floats:
        f = np.zeros(len(self._rows))
        loops.add_rows(f, self._values, places, factors, 0)
        return f

    def times_at(
        self,
        places: Integers,
        factors: Floats,
        targets: Integers,
        keep: tuple[Floats, Integers] | None = None,
    ) -> Floats:
        return self.times(places, factors)[targets]

    def between(self, down: Integers, across: Integers) -> Floats:
        return np.ascontiguousarray(self._values.take(across, axis=0).take(down, axis=1).T)

    def times_all(self, factors: Floats) -> Floats:
        self.pulse()
        if len(factors) > 1:
            return factors @ self._values
        return np.asarray(blas.dsymv(1.0, self._values.T, factors[0])[None])

    def rows_times(self, places: Integers, factors: Floats) -> Floats:
        return np.array([self.times(places, np.ascontiguousarray(row)) for row in factors])


class SharedGram(Gram):
    """K for variables of which several may belong to one sample."""

    def __init__(self, gram: Gram, owners: Integers) -> None:
        """`owners` are places in `gram`."""
        super().__init__(gram._pairs, gram._rows[owners], gram.threads, gram.pulse)
        self._gram, self._owners = gram, owners

    @property
    def patience(self) -> float:
        return self._gram.patience

    def block(self, places: Integers) -> Floats:
        distinct, where = np.unique(self._owners[places], return_inverse=True)
        if isinstance(self._gram, HeldGram) or len(distinct) > 0.8 * len(places):
            return self._gram.block(self._owners[places])
        out = np.empty((len(places), len(places)))
        loops.gather(self._gram.block(distinct), where.astype(np.uint32), out)
        return out

    def times(self, places: Integers, factors: Floats) -> Floats:
        distinct, where = np.unique(self._owners[places], return_inverse=True)
        summed = np.asarray(np.bincount(where, factors, len(distinct)), np.float64)
        return self._gram.times(distinct, summed)[self._owners]

    def times_at(
        self,
        places: Integers,
        factors: Floats,
        targets: Integers,
        keep: tuple[Floats, Integers] | None = None,
    ) -> Floats:
        if keep and keep[1].max(initial=-1) >= 0:
            return super().times_at(places, factors, targets, keep)
        distinct, where = np.unique(self._owners[targets], return_inverse=True)
        return self._gram.times_at(self._owners[places], factors, distinct)[where]


class RowCache:
    """Rows of K over the active samples, within a fixed number of bytes.

    As samples are set aside the rows get shorter, and more of them fit.
    """

    def __init__(self, gram: Gram, size: int, count: int) -> None:
        self._gram = gram
        # Pages that are never written cost nothing.
        self._space = np.empty(min(size // 8, count * count))
        self._clock = 0
        self.start(np.arange(count))

    def start(self, active: Integers) -> None:
        self._active = active
        #: For each active sample: its row of the table or -1, and when and how often it was used.
        self._slots = np.full(len(active), -1)
        self._used, self._requests = np.zeros((2, len(active)), np.int64)

    @property
    def _table(self) -> Floats:
        width = len(self._active)
        height = min(width, len(self._space) // width)
        return self._space[: height * width].reshape(height, width)

    def shrink(self, kept: Integers) -> None:
        """Keep only these places among the active samples."""
        width, slots = len(self._active), self._slots[kept]
        holders = np.flatnonzero(slots >= 0)
        holders = holders[np.argsort(slots[holders])]
        loops.compact(self._space, width, slots[holders], kept.astype(np.uint32))
        slots[holders] = np.arange(len(holders))
        self._active, self._slots = self._active[kept], slots
        self._used, self._requests = self._used[kept], self._requests[kept]

    def times(self, places: Integers, factors: Floats, likely_again: Any) -> Floats:
        """K[places, :]ᵀ·factors over the active samples. Only `likely_again` rows are stored."""
        self._clock += 1
        self._used[places] = self._clock
        self._requests[places] += 1
        likely_again = likely_again & (self._requests[places] >= self._gram.patience)
        table, held = self._table, self._slots[places] >= 0
        slots, known = self._slots[places[held]], factors[held]
        missing = places[~held]
        self._make_room(missing[likely_again[~held]], len(table))
        keep = table, self._slots[missing]
        f = self._gram.times_at(self._active[missing], factors[~held], self._active, keep)

        def add(part: slice) -> None:
            loops.add_rows(f[part], table, slots, known, part.start)

        list(threads.in_order(add, threads.slices(len(f), len(slots), 1024), self._gram.threads))
        return f

    def _make_room(self, wanted: Integers, height: int) -> None:
        """Give rows to these samples: unused ones, then those used longest ago."""
        holders = np.flatnonzero(self._slots >= 0)
        slots = np.arange(len(holders), min(height, len(holders) + len(wanted)))
        if lack := len(wanted) - len(slots):
            idle = holders[self._used[holders] < self._clock]
            evicted = idle[np.argsort(self._used[idle], kind="stable")[:lack]]
            slots = np.concatenate([slots, self._slots[evicted]])
            self._slots[evicted] = -1
        self._slots[wanted[: len(slots)]] = slots
