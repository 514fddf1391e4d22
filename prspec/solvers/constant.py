"""The constant score with the least loss, which may be kinked and need not be convex.

One score: a grid search, then Brent's method where the slope turns upwards, to full precision.
A score for each class: L-BFGS, then such searches along lines, until none lowers the loss.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq, minimize

from prspec.arrays import Floats
from prspec.errors import TrainingError

#: The loss and its gradient at some scores. Where it has no value, the loss is infinite.
Loss = Callable[[Floats], tuple[float, Floats]]

#: The grid has as many points as this many evaluations of one row allow, within these bounds.
_WORK, _COARSEST, _FINEST = 5e6, 33, 1025
#: A link function can put the score at any size, whatever that of the targets.
_SIZES = 2.0**-8, 2.0**60
#: The dips of the grid that are refined, best first.
_DIPS = 5
#: A relative gain below this is rounding.
_ROUNDING = 1e-13
_MOST_SWEEPS = 20


def best_score(loss: Loss, targets: Floats, weights: Floats) -> float:
    """`targets` are sorted. A bounded loss has its dips where they cluster."""
    count = int(np.clip(_WORK / len(targets), _COARSEST, _FINEST))
    if len(targets) > count:
        shares = np.cumsum(weights)
        targets = targets[np.searchsorted(shares, np.linspace(0, shares[-1], count))]
    return _line_search(loss, np.zeros(1), np.ones(1), np.union1d(_grid(count), targets))


def best_scores(loss: Loss, totals: Floats) -> Floats:
    """`totals` is each class's weight."""
    logs, settings = np.log(totals), {"ftol": 0, "gtol": 1e-12}
    found = [
        minimize(loss, start, jac=True, method="L-BFGS-B", options=settings).x
        for start in (logs - logs.mean(), np.zeros(len(totals)))
    ]
    scores: Floats = found[1] if _lower(loss(found[1])[0], loss(found[0])[0]) else found[0]
    # On a kink, classes that tie must move together, and they are ranked by their weight.
    lines = [*np.eye(len(totals)), *(1.0 * (totals >= total) for total in np.unique(totals)[1:-1])]
    for _ in range(_MOST_SWEEPS):
        before = scores
        for line in lines:
            moved = scores + line * _line_search(loss, scores, line, _grid(_COARSEST, 2.0**6))
            scores = moved if _lower(loss(moved)[0], loss(scores)[0]) else scores
        if scores is before:
            break
    return scores


def best_for_each(loss: Loss, targets: Floats, weights: Floats) -> Floats:
    """For several targets: each one's search in turn, until none lowers the loss."""
    scores = np.zeros(targets.shape[1])
    for sweep in range(_MOST_SWEEPS):
        before = loss(scores)[0]
        for place, order in enumerate(np.argsort(targets, axis=0).T):

            def along(score: Floats, place: int = place) -> tuple[float, Floats]:
                scores[place] = score[0]
                value, gradient = loss(scores)
                return value, gradient[place : place + 1]

            scores[place] = best_score(along, targets[order, place], weights[order])
        if sweep and not _lower(loss(scores)[0], before):
            break
    return scores


def _lower(new: float, old: float) -> bool:
    return new < old and not math.isclose(new, old, rel_tol=_ROUNDING)


def _grid(count: int, largest: float = _SIZES[1]) -> Floats:
    sizes = np.geomspace(_SIZES[0], largest, count)
    return np.concatenate([-sizes[::-1], [0], sizes])


def _line_search(loss: Loss, origin: Floats, line: Floats, grid: Floats) -> float:
    def at(step: float) -> tuple[float, float]:
        value, gradient = loss(origin + step * line)
        return value, float(gradient @ line)

    values, slopes = np.array([at(step) for step in grid]).T
    if not np.isfinite(values).any():
        raise TrainingError("the loss has no finite value at any constant score")
    dips = np.flatnonzero((slopes[:-1] < 0) & (slopes[1:] >= 0))
    dips = dips[np.argsort(np.minimum(values[dips], values[dips + 1]))[:_DIPS]]
    roots = [
        brentq(lambda step: at(step)[1], *grid[k : k + 2], xtol=1e-18, maxiter=500, disp=False)
        for k in dips
    ]
    # Of equal losses, a root is the most exact, and then the shortest step is the safest.
    best = np.lexsort((np.abs(grid), values))[0]
    root = min(roots, key=lambda step: at(step)[0], default=None)
    return float(grid[best] if root is None or _lower(values[best], at(root)[0]) else root)
