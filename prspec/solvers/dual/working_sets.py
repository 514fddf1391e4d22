"""Any kernel: solve for a working set at a time, and set aside samples that have settled.

This is decomposition with shrinking (Joachims, 1999). It stops once the relative duality gap, from
a fresh gradient of all samples, is within `tol`, or the KKT violation is down to rounding.
"""

import math
from collections.abc import Callable

import numpy as np

from prspec.arrays import Floats, Integers, Rows
from prspec.kernels.pairwise import Pairwise
from prspec.solvers.dual import loops, subproblem
from prspec.solvers.dual.gram import Gram, HeldGram, RowCache
from prspec.solvers.dual.iterate import Iterate
from prspec.solvers.dual.program import KKTState, QuadraticProgram, rounding
from prspec.solvers.dual.progress import GapProgress

#: Up to this many samples are one working set.
WHOLE = 1024
_FIRST_SIZE = 512
#: With more active samples than this, a larger working set costs less than the extra passes.
_WIDE = 8000
#: A working set is left once its violation falls by this factor; by its cube, if it is everything.
_REDUCTION = 0.1
#: Samples are set aside when that leaves no more than this share of the active ones.
_WORTH_SHRINKING = 0.8
#: If this many epochs do not halve the gap, the working set doubles.
_SLOW_EPOCHS = 8
#: With so many features to a sample, storing all of K costs less than computing some of it again.
_DEAR = 200


def gram_for(
    pairs: Pairwise, rows: Rows, thread_count: int, pulse: Callable[[], None], cache_bytes: int
) -> tuple[Gram, int]:
    """K, held whole if it is small or its values are dear, and what that leaves of the cache."""
    left = cache_bytes - 8 * len(rows) ** 2
    if len(rows) <= WHOLE or (left >= 0 and pairs.U.size >= _DEAR * pairs.U.shape[0]):
        return HeldGram(pairs, rows, thread_count, pulse), cache_bytes if len(
            rows
        ) <= WHOLE else left
    return Gram(pairs, rows, thread_count, pulse), cache_bytes


def solve(
    program: QuadraticProgram, gram: Gram, progress: GapProgress, cache_bytes: int
) -> Iterate:
    point = Iterate.start(program, gram)
    solver = _Solver(program, gram, progress, cache_bytes)
    while True:
        steps = solver.steps
        point = point.moved_to(solver.work(point), gram)
        finished = progress.exhausted or solver.steps == steps or point.relative_gap <= progress.tol
        if finished or solver.within_rounding(point.kkt, point.beta):
            break
    point = point.polished(gram)
    if progress.exhausted:  # the polished point takes the place of the last epoch's
        progress.history.pop()
    progress.epoch_done(point.value, point.relative_gap, solver.steps)
    return point


class _Solver:
    def __init__(
        self, program: QuadraticProgram, gram: Gram, progress: GapProgress, cache_bytes: int
    ) -> None:
        self._program, self._gram, self._progress = program, gram, progress
        self._cache = RowCache(gram, cache_bytes, len(program))
        self._size = WHOLE if len(program) <= WHOLE else _FIRST_SIZE
        self._largest = program.largest(1.0)
        self._kernel_size = 0.0
        self._block: tuple[Integers, Floats] = np.empty(0, np.int64), np.empty((0, 0))
        self._visited, self._resized = 0, 0
        self._cache_bytes = cache_bytes
        #: The most active samples whose whole matrix may take the cache's place.
        self._most_at_once = min(loops.PLACES, math.isqrt(cache_bytes // 8))
        self.steps = 0

    def within_rounding(self, kkt: KKTState, beta: Floats) -> bool:
        return kkt.violation <= rounding(beta, self._kernel_size, self._program.unit)

    def work(self, point: Iterate) -> Floats:
        """Go on until the samples that have not been set aside are within the tolerance."""
        progress, whole, value = self._progress, point.beta.copy(), point.value
        active, part, G = np.arange(len(whole)), self._program, point.G.copy()
        beta, aside, chosen = whole.copy(), 0.0, active[:0]
        self._cache.start(active)
        at_once = False
        while not progress.exhausted:
            kkt = part.kkt_state(beta, G, aside + float(np.abs(beta).sum()))
            gap = self._program.relative_gap(kkt, value)
            # A little is left for what the samples set aside may add.
            if gap <= 0.8 * progress.tol or self.within_rounding(kkt, beta):
                break
            if self._visited >= len(whole):
                self._end_epoch(value, gap)
                continue
            progress.pulse(gap)
            stays = part.unsettled(beta, G, kkt)
            if not at_once and len(active) > self._size and stays.mean() <= _WORTH_SHRINKING:
                kept, whole[active] = np.flatnonzero(stays), beta
                aside += float(np.abs(beta[~stays]).sum())
                chosen = (np.cumsum(stays) - 1)[chosen[stays[chosen]]]
                active, part, beta, G = active[kept], part.only(kept), beta[kept], G[kept]
                self._cache.shrink(kept)
            size = max(self._size, WHOLE) if len(active) > _WIDE else self._size
            was_at_once, at_once = at_once, self._suits_one_set(part, beta, at_once)
            if at_once != was_at_once:
                self._cache = RowCache(self._gram, self._cache_bytes, len(self._program))
                self._cache.start(active)
            chosen = _working_set(part, beta, G, chosen, len(active) if at_once else size)
            gain = self._step(part, active, chosen, beta, G, kkt)
            if gain is None:
                break
            value += gain
        whole[active] = beta
        if at_once:
            self._block = self._block[0][:0], np.empty((0, 0))
        return whole

    def _suits_one_set(self, part: QuadraticProgram, beta: Floats, already: bool) -> bool:
        """Free variables that do not fit in a working set would settle only after many rounds."""
        if part.total is None or not self._size < len(part) <= self._most_at_once:
            return False
        return already or part.free(beta).sum() > max(self._size / 2, len(part) / 3)

    def _end_epoch(self, value: float, gap: float) -> None:
        self._progress.epoch_done(value, gap, self.steps)
        self._visited = 0
        recent = self._progress.history[self._resized :][-_SLOW_EPOCHS:]
        if len(recent) == _SLOW_EPOCHS and recent[-1]["gap"] > recent[0]["gap"] / 2:
            self._size, self._resized = (
                min(2 * self._size, subproblem.LARGEST),
                len(self._progress.history),
            )

    def _step(
        self,
        part: QuadraticProgram,
        active: Integers,
        chosen: Integers,
        beta: Floats,
        G: Floats,
        kkt: KKTState,
    ) -> float | None:
        """Solve for the chosen places, and update β and G. Returns the gain, if anything moved."""
        if not np.array_equal(active[chosen], self._block[0]):
            self._block = active[chosen], self._gram.block(active[chosen])
            own_size = float(np.abs(self._block[1][:: len(chosen) // 16 + 1]).max())
            self._kernel_size = max(self._kernel_size, own_size, self._block[1].diagonal().max())
        K, few, before = self._block[1], part.only(chosen), G[chosen]
        goal = kkt.violation * _REDUCTION ** (3 if len(self._program) <= WHOLE else 1)
        largest = self._largest / (self._kernel_size or 1)
        new, steps = subproblem.improve(few, K, beta[chosen], before, goal, largest)
        change = new - beta[chosen]
        if steps >= subproblem.patience(len(chosen)):
            self._most_at_once = 0  # Newton's method is needed, which takes smaller sets
        self._visited += max(len(chosen), self._size)
        if not len(moved := np.flatnonzero(change)):
            return None
        self.steps += steps
        if len(chosen) == len(active):
            loops.add_rows(G, K, moved, -change[moved], 0)
        else:
            G -= self._cache.times(chosen[moved], change[moved], few.free(new)[moved])
        G[chosen] -= few.ridge * change
        beta[chosen] = new
        return float(change @ (before + G[chosen])) / 2


def _working_set(
    part: QuadraticProgram, beta: Floats, G: Floats, last: Integers, size: int
) -> Integers:
    """The last set's newest free variables, up to half, and then the worst violators."""
    if len(beta) <= size:
        return np.arange(len(beta))
    can_rise, can_fall = beta < part.upper, beta > part.lower
    kept = last[can_rise[last] & can_fall[last]][: size // 2]
    taken = np.zeros(len(beta), bool)
    taken[kept] = True
    sides, count = [], (size - len(kept)) // 2
    for can_move, cost in ((can_rise, -G), (can_fall, G)):
        places = np.flatnonzero(can_move & ~taken)
        if len(places) > count:
            places = places[np.argpartition(cost[places], count)[:count]]
        taken[places] = True
        sides.append(places)
    new = np.concatenate(sides)
    # The two sides alternate, so that cutting the list later keeps some of each.
    order = np.argsort(np.concatenate([np.arange(len(side)) for side in sides]), kind="stable")
    return np.concatenate([new[order], kept])
