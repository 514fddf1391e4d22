"""The inner loops of the solvers for duals.

The names are those of `program.QuadraticProgram`; G is the gradient.
"""

import math
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.support import exact_kernel, inline, kernel, prefetch_to_l2, unreordered_kernel

#: The low bits of a key hold a place in the working set, which bounds the size of that set.
PLACES = 4095
NOBODY = -(2**63)
#: Where steps on pairs are many, they zigzag, and over-relaxation saves about a third of them.
_OVERSHOOT = 1.45

#: A kernel matrix over two groups of samples: within the first, between them, within the second.
Blocks = tuple[Floats, Floats, Floats]


def one_block(K: Floats) -> Blocks:
    return K, K[:0], K[:0]


def held_hessian(matrix: Floats) -> Any:
    """As `hessian` gives, with all its rows."""
    count, diagonal = np.array([len(matrix)]), matrix.diagonal().copy()
    source = one_block(matrix), np.empty(0, np.uint32), diagonal, count
    return matrix, np.arange(len(matrix)), diagonal, source


@exact_kernel
def hessian(space: Any, K: Any, places: Any, ridge: Any) -> Any:
    """K at `places` plus the ridge: a table, each row's slot in it, the diagonal, and a source.

    A row is gathered only when it is first needed, which for most is never.
    """
    size, split = len(places), len(K[0])
    diagonal, slots = np.empty(size), np.empty(size, np.int64)
    for p in range(size):
        at = np.int64(places[p])
        diagonal[p] = ridge[p] + (K[0][at, at] if at < split else K[2][at - split, at - split])
        slots[p] = -1
    count = np.empty(1, np.int64)
    count[0] = 0
    return space[: size * size].reshape(size, size), slots, diagonal, (K, places, diagonal, count)


@exact_kernel
def add_row(table: Any, slots: Any, source: Any, p: int) -> None:
    (first, between, second), places, diagonal, count = source
    slots[p], count[0] = count[0], count[0] + 1
    row, at, split = table[slots[p]], np.int64(places[p]), np.uint32(len(first))
    if at < split:
        for q in range(len(row)):
            other = places[q]
            row[q] = first[at, other] if other < split else between[at, np.uint32(other - split)]
    else:
        at -= split
        for q in range(len(row)):
            other = places[q]
            row[q] = between[other, at] if other < split else second[at, np.uint32(other - split)]
    row[p] = diagonal[p]


@inline
def ordered(value: float) -> Any:
    """An integer that is ordered as the value is, since only integers' maxima are vectorised."""
    bits = np.float64(value).view(np.int64)
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@inline
def unordered(bits: int) -> Any:
    return np.int64(bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)).view(np.float64)


@inline
def key(value: float, place: int) -> Any:
    """The largest key gives an argmax."""
    return (ordered(value) & ~PLACES) | place


@inline
def moved(value: float, step: float, bound: float) -> float:
    """value + step, or the bound if only rounding would keep it from that."""
    near = abs(bound - value) - abs(step) <= 1e-15 * (abs(value) + abs(step))
    return bound if near else value + step


@exact_kernel
def pair_steps(
    H: Any, G: Any, beta: Any, lower: Any, upper: Any, goal: float, most: int, largest: float
) -> Any:
    """Sequential minimal optimisation, with the partner that promises the most gain.

    Returns the steps taken. It stops once the violation is within `goal`, or β passes `largest`.
    """
    (table, slots, diagonal, source), size, flat = H, len(G), 1e-150
    # 0 where a variable can move that way, and otherwise enough to keep it from being chosen.
    rise, fall = np.empty(size), np.empty(size)
    best = NOBODY
    for p in range(size):
        flat = max(flat, 1e-16 * abs(diagonal[p]))
        rise[p] = 0.0 if beta[p] < upper[p] else -math.inf
        fall[p] = 0.0 if beta[p] > lower[p] else math.inf
        best = max(best, key(G[p] + rise[p], p))
    for steps in range(most):
        i = best & PLACES
        if slots[i] < 0:
            add_row(table, slots, source, i)
        row, top, own = table[slots[i]], G[i] + rise[i], diagonal[i]
        best, violators = NOBODY, 0
        for p in range(size):
            gap, curvature = top - (G[p] + fall[p]), own + diagonal[p] - 2.0 * row[p]
            gap = gap if gap > 0.0 else 0.0
            best = max(best, key(gap * gap / (curvature if curvature > flat else flat), p))
            violators += gap > goal
        j = best & PLACES
        if violators == 0:
            return steps
        if slots[j] < 0:
            add_row(table, slots, source, j)
        step = (top - G[j]) / max(own + diagonal[j] - 2.0 * row[j], flat)
        step *= _OVERSHOOT if 4 * steps > size else 1.0
        step = min(step, upper[i] - beta[i], beta[j] - lower[j])
        beta[i], beta[j] = moved(beta[i], step, upper[i]), moved(beta[j], -step, lower[j])
        if not max(abs(beta[i]), abs(beta[j])) < largest:
            return steps + 1
        for p in (i, j):
            rise[p] = 0.0 if beta[p] < upper[p] else -math.inf
            fall[p] = 0.0 if beta[p] > lower[p] else math.inf
        best, other = NOBODY, table[slots[j]]
        for p in range(size):
            slope = G[p] - step * (row[p] - other[p])
            G[p] = slope
            best = max(best, key(slope + rise[p], p))
    return most


@kernel
def kkt_state(
    G: Any, beta: Any, lower: Any, upper: Any, ridge: Any, biased: bool, far: float
) -> Any:
    """The bias, the highest G that can rise, the lowest that can fall, and the duality gap.

    No move is taken to be longer than `far` in all, which gives a gap where there are no bounds.
    """
    top, bottom, total, free = ordered(-math.inf), ordered(math.inf), 0.0, 0
    for p in range(len(G)):
        rises, falls, slope = beta[p] < upper[p], beta[p] > lower[p], G[p]
        top = max(top, ordered(slope if rises else -math.inf))
        bottom = min(bottom, ordered(slope if falls else math.inf))
        total += slope if rises & falls else 0.0
        free += rises & falls
    highest, lowest = unordered(top), unordered(bottom)
    if not biased:
        bias, highest, lowest = 0.0, max(highest, 0.0), min(lowest, 0.0)
    elif free:
        bias = total / free
    elif highest == -math.inf or lowest == math.inf:
        bias = lowest if lowest < math.inf else (highest if highest > -math.inf else 0.0)
    else:
        bias = (highest + lowest) / 2
    gap, steepest = 0.0, 0
    for p in range(len(G)):
        slope, up, down = abs(G[p] - bias), upper[p] - beta[p], beta[p] - lower[p]
        room, stop = up if G[p] > bias else down, slope / ridge[p] / 2
        room = stop if (ridge[p] > 0.0) & (stop < room) else room
        gap += slope * room if room <= far else 0.0
        steepest = max(steepest, ordered(0.0 if room <= far else slope))
    return bias, highest, lowest, gap + unordered(steepest) * far


@kernel
def add_rows(f: Any, table: Any, rows: Any, factors: Any, start: int) -> None:
    """f += Σ factors[k]·table[rows[k], start:]."""
    for k in range(len(rows)):
        row, factor = table[rows[k], start:], factors[k]
        for column in range(len(f)):
            f[column] += factor * row[column]


@kernel
def keep_rows(table: Any, slots: Any, start: int, block: Any) -> None:
    """Copy each row of the block whose slot is not negative."""
    for k in range(len(slots)):
        if slots[k] >= 0:
            into, row = table[slots[k], start:], block[k]
            for column in range(len(row)):
                into[column] = row[column]


@kernel
def gather(K: Any, places: Any, out: Any) -> None:
    """The rows and columns of K at these places."""
    for down in range(len(places)):
        into, row = out[down], K[places[down]]
        for across in range(len(places)):
            into[across] = row[places[across]]


@kernel
def compact(space: Any, width: int, rows: Any, columns: Any) -> None:
    """Keep some rows and columns, both in rising order, of the flat table at the start."""
    for k in range(len(rows)):
        into, row = space[k * len(columns) :], space[rows[k] * width :]
        for place in range(len(columns)):
            into[place] = row[columns[place]]


@inline
def coordinate_step(p: int, product: float, square: float, terms: Any, state: Any) -> Any:
    """Maximise over one variable, given w·x and x·x. Returns the factor of x to add to w.

    `b` is what a `constant` in the kernel adds to a score. `misses` keeps how far the variable
    was from its condition, which is negative if a bound held it.
    """
    (target, ridge, lower, upper, slope, constant), (beta, _, b, misses) = terms, state
    curvature = max(slope * square + constant + ridge[p], 1e-100)
    gradient = target[p] - ridge[p] * beta[p] - product - b[0]
    new = min(max(beta[p] + gradient / curvature, lower[p]), upper[p])
    step, beta[p] = new - beta[p], new
    misses[p] = abs(gradient) if step != 0.0 else -abs(gradient)
    b[0] += constant * step
    return slope * step


@exact_kernel
def reshuffle(order: Any, misses: Any, lower: Any, upper: Any, seed: int) -> Any:
    """After a sweep: in a new order, the variables that are not held firmly at a bound.

    Also about the duality gap that the sweep met, if there are bounds, and its worst miss.
    """
    gap = worst = 0.0
    for p in order:
        worst = max(worst, misses[p])
        gap += misses[p] * (upper[p] - lower[p]) / 2 if misses[p] > 0 else 0.0
    kept, count, state = np.empty_like(order), 0, np.uint64(seed)
    for p in order:
        if misses[p] >= -worst:
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = np.int64(((state >> np.uint64(32)) * np.uint64(count + 1)) >> np.uint64(32))
            kept[count], kept[other], count = kept[other], p, count + 1
    return kept[:count], gap, worst


@kernel
def sweep(X: Any, rows: Any, centre: Any, order: Any, terms: Any, state: Any) -> int:
    """Maximise over each variable in `order`, one at a time. Returns how many moved."""
    w, changes = state[1], 0
    for p in order:
        x, product, square = X[rows[p]], 0.0, 0.0
        for i in range(len(w)):
            value = x[i] - centre[i]
            product, square = product + value * w[i], square + value * value
        factor = coordinate_step(p, product, square, terms, state)
        if factor != 0.0:
            changes += 1
            for i in range(len(w)):
                w[i] += factor * (x[i] - centre[i])
    return changes


@unreordered_kernel
def sweep_sparse(X: Any, rows: Any, centre: Any, order: Any, terms: Any, state: Any) -> int:
    (values, columns, offsets), w, changes = X, state[1], 0
    for place, p in enumerate(order):
        ahead = rows[order[min(place + 3, len(order) - 1)]]
        for entry in range(np.intp(offsets[ahead]), np.intp(offsets[ahead + 1]), 8):
            prefetch_to_l2(values, entry)
            prefetch_to_l2(columns, entry)
        row, sums, squares = rows[p], (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
        for stored in range(offsets[row], offsets[row + 1]):  # they take turns, so that none waits
            value = np.float64(values[stored])
            sums = sums[1], sums[2], sums[0] + value * w[columns[stored]]
            squares = squares[1], squares[2], squares[0] + value * value
        product, square = sums[0] + sums[1] + sums[2], squares[0] + squares[1] + squares[2]
        factor = coordinate_step(p, product, square, terms, state)
        if factor != 0.0:
            changes += 1
            for stored in range(offsets[row], offsets[row + 1]):
                w[columns[stored]] += factor * values[stored]
    return changes


@exact_kernel
def clip(wish: Any, lower: Any, upper: Any, centre: Any, beta: Any) -> Any:
    """Set β. Returns where it changed and by how much, the free places, Σβ and ‖β − centre‖²."""
    size = len(wish)
    changed, by, free = np.empty(size, np.int64), np.empty(size), np.empty(size, np.int64)
    changes = frees = 0
    total = lost = move = 0.0
    for p in range(size):
        new = min(max(wish[p], lower[p]), upper[p])
        changed[changes], by[changes], free[frees] = p, new - beta[p], p
        changes, frees = changes + (new != beta[p]), frees + ((lower[p] < new) & (new < upper[p]))
        # The terms cancel, so what each addition loses is kept.
        later = total + new
        lost += (total - (later - (later - total))) + (new - (later - total))
        beta[p], total, move = new, later, move + (new - centre[p]) ** 2
    return changed[:changes], by[:changes], free[:frees], total + lost, move


@kernel
def take_step(t: float, change: Any, stiffness: Any, wish: Any, drift: Any) -> None:
    for p in range(len(wish)):
        wish[p] -= t * stiffness[p] * change[p]
        drift[p] += t * change[p]


@kernel
def along_line(t: float, wish: Any, stiffness: Any, change: Any, lower: Any, upper: Any) -> Any:
    """What the samples add to a proximal round's slope and curvature, after a step t."""
    slope, curvature = 0.0, 0.0
    for p in range(len(wish)):
        speed = stiffness[p] * change[p]
        later = wish[p] - t * speed
        before, after = min(max(wish[p], lower[p]), upper[p]), min(max(later, lower[p]), upper[p])
        slope += (before - after) * change[p]
        curvature += speed * change[p] if after == later else 0.0
    return slope, curvature


@exact_kernel
def step_length(
    descent: float, own: float, wish: Any, stiffness: Any, change: Any, lower: Any, upper: Any
) -> float:
    """Where the slope along the line, which is piecewise linear and rises, is 0."""
    low, high, t = 0.0, math.inf, 1.0
    for _ in range(60):
        slope, curvature = along_line(t, wish, stiffness, change, lower, upper)
        slope, curvature = slope + t * own - descent, curvature + own
        if abs(slope) <= 1e-3 * descent:
            return t
        low, high = (t, high) if slope < 0 else (low, t)
        t -= slope / curvature
        if not low < t < high:
            t = 4 * low if high == math.inf else max(math.sqrt(low * high), high / 16)
    return low
