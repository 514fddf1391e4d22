"""A line search for the strong Wolfe conditions, in Hager and Zhang's approximate form.

It goes by slopes wherever the values of J are too large to show the change.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.nonsmooth import Nonsmooth
from prspec.solvers.objective import Point

_MOST_TRIALS = 50
#: The relative error of a sum of many losses.
ROUNDING = 1e-14


class Function(Protocol):
    @property
    def l1(self) -> Floats | None: ...
    @property
    def nonsmooth(self) -> Nonsmooth | None: ...
    @property
    def convex(self) -> bool: ...
    @property
    def limit(self) -> float: ...
    def at(self, weights: Floats) -> Point: ...


class Found(NamedTuple):
    point: Point
    #: In units of the step. 0 if no point is better than the first.
    length: float
    #: The largest score at a trial point that lay beyond the validated range, or 0.
    barred: float


def search(
    function: Function,
    start: Point,
    step: Floats,
    tick: Callable[[], None],
    *,
    flatness: float,
    end: Floats | None = None,
) -> Found:
    """A lower point, where the slope is at most `flatness` times the first.

    It goes no further than `step` if that ends on a kink or a constraint, at exactly its `end`.
    """
    l1, part = function.l1, function.nonsmooth

    def along(length: float) -> Floats:
        if end is not None and length == 1:
            return end
        moved = start.weights + length * step
        return np.clip(moved, *part.bounds) if part else moved

    def slope(point: Point, side: int) -> float:
        if part:
            return float(point.gradient @ step) + part.slope(point.weights, step, side)
        if l1 is None:
            return float(point.gradient @ step)
        signs = np.where(point.weights == 0, side * np.sign(step), np.sign(point.weights))
        return float((point.gradient + l1 * signs) @ step)

    first, noise = slope(start, 1), ROUNDING * abs(start.value)
    lands = l1 is not None and bool(np.any((start.weights + step == 0) & (step != 0)))
    longest, length, shrink, barred = 1.0 if lands else math.inf, 1.0, 0.1, 0.0
    if part:
        held = part.held(along(1))
        lands = bool((held & ~part.held(start.weights)).any())
        # Further out, rounding in the step would carry the weights off the rows that are held.
        most = 10 if (held[part.block] & part.is_general).any() else math.inf
        longest = 1.0 if lands else max(1.0, min(0.9 * part.room(start.weights, step), most))
    best, low, low_slope = start, 0.0, first
    high, high_value, high_slope = math.inf, math.inf, math.nan
    for _ in range(_MOST_TRIALS if first < 0 else 0):
        tick()
        trial = function.at(along(length))
        here = slope(trial, -1) if trial.value < math.inf else math.nan
        if trial.value == math.inf and function.limit < trial.max_score < math.inf:
            barred = trial.max_score
        rise = trial.value - best.value
        if -first * length > 100 * noise and not function.convex:
            lower = trial.value < min(best.value, start.value + 1e-4 * length * first)
        else:  # a convex function falls for as long as its slope is negative
            level = rise <= noise or (function.convex and here <= 0)
            lower = level and (here <= -flatness * first or rise < -noise)
        if not lower:
            high, high_value, high_slope = length, trial.value, here
        elif abs(here) <= -flatness * first or (length == longest and here < 0):
            return Found(trial, length, barred)
        else:
            if here * (high - low) > 0:
                high, high_value, high_slope = low, best.value, low_slope
            best, low, low_slope = trial, length, here
        if high == math.inf:
            growth = first / (first - here) if here > first else math.inf
            length = min(low * min(max(growth, 1.5), 10), longest)
        elif abs(high - low) < 1e-3 * low:
            break
        else:
            width = high - low
            place = _dip(high_value - best.value, low_slope * width, high_slope * width, noise)
            # A step that is too long by orders of magnitude is cut ever harder.
            shrink = max(shrink**2, 1e-8) if place is None and not low and length < 1 else 0.1
            if place is None:
                place = (
                    (math.sqrt(low * high) - low) / width
                    if low and high
                    else 0.5
                    if low
                    else shrink
                )
            length = low + width * place
        if np.array_equal(along(length), best.weights):
            break
    return Found(best, low, barred)


def _dip(rise: float, first: float, last: float, noise: float) -> float | None:
    """Where, between 0 and 1, a function with this rise and these end slopes is about lowest."""
    if not math.isfinite(rise + last) or last > -1e6 * first:
        return None
    if -first < 1e3 * noise:
        return (
            None if abs(last + first) < -first / 2 or last <= 0 else _inside(first / (first - last))
        )
    if (
        last > 0
        and first < rise < last
        and not 0.35 < (meet := (last - rise) / (last - first)) < 0.65
    ):
        # The tangents meet at a kink, or past the minimum of what grows as exp does.
        return (
            max(meet, 1e-4) if meet < 0.5 else _inside(meet if rise < 0 else first / (first - last))
        )
    middle = first + last - 3 * rise
    root = math.sqrt(max(middle * middle - first * last, 0.0))
    place = 1 - (last + root - middle) / divisor if (divisor := last - first + 2 * root) else 0.5
    return _inside(place) if 0 < place < 1 else 0.3


def _inside(place: float) -> float:
    return min(max(place, 0.05), 0.9)
