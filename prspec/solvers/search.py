"""The line search."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.solvers.criterion import Criterion, Point

_MOST_TRIALS = 40
#: The relative error of a sum of many losses.
ROUNDING = 1e-14


class Found(NamedTuple):
    point: Point
    #: In units of the step. 0 if no point is better than the first.
    length: float
    #: The reach of a trial point that lay beyond the validated range, or 0.
    barred: float


def search(
    criterion: Criterion,
    start: Point,
    step: Floats,
    tick: Callable[[], None],
    *,
    flatness: float,
    length: float = 1.0,
) -> Found:
    """A lower point, where the slope is at most `flatness` times the first (strong Wolfe).

    With absolute values in J it goes no further than `step`, whose end has the exact zeros.
    """
    l1 = criterion.l1

    def slope(point: Point, side: int) -> float:
        if l1 is None:
            return float(point.gradient @ step)
        signs = np.where(point.weights == 0, side * np.sign(step), np.sign(point.weights))
        return float((point.gradient + l1 * signs) @ step)

    first, noise = slope(start, 1), ROUNDING * abs(start.value)
    best, low, low_slope = start, 0.0, first
    high, high_value, high_slope, barred = math.inf, math.inf, math.nan, 0.0
    for _ in range(_MOST_TRIALS if first < 0 else 0):
        tick()
        trial = criterion.at(start.weights + length * step)
        here = slope(trial, -1)
        if trial.value == math.inf and criterion.problem.limit() < trial.reach < math.inf:
            barred = trial.reach
        lower = trial.value < min(best.value, start.value + 1e-4 * length * first)
        # Near the minimum, slopes still tell what values no longer can.
        level = trial.value <= best.value + noise and abs(here) < 0.9 * abs(low_slope)
        if not (lower or level):
            high, high_value, high_slope = length, trial.value, here
            if -first * length < noise / 100:
                break
        elif abs(here) <= -flatness * first or (l1 is not None and length == 1 and here < 0):
            return Found(trial, length, barred)
        else:
            if here * (high - low) > 0:
                high, high_value, high_slope = low, best.value, low_slope
            best, low, low_slope = trial, length, here
        if high == math.inf:
            reach = first / (first - here) if here > first else math.inf
            length = min(low * min(max(reach, 1.5), 8), math.inf if l1 is None else 1)
        elif abs(high - low) < 1e-3 * low:
            break
        else:
            width = high - low
            length = low + width * _dip(
                high_value - best.value, low_slope * width, high_slope * width
            )
    return Found(best, low, barred)


def _dip(rise: float, first: float, last: float) -> float:
    """Where, between 0 and 1, the cubic with this rise and these end slopes is lowest."""
    if not math.isfinite(rise + last):
        return 0.1
    middle = first + last - 3 * rise
    root = math.sqrt(max(middle * middle - first * last, 0.0))
    divisor = last - first + 2 * root
    place = 1 - (last + root - middle) / divisor if divisor else 0.5
    if not 0 < place < 1:
        return 0.3
    # Where J grows much faster than a cubic, as with exp, the parabola is the better guide.
    if rise > 0:
        place = math.sqrt(place * -first / (2 * (rise - first)))
    return min(max(place, 0.02), 0.9)
