"""Programs whose kernel values are all at hand, many of them to one compiled call.

Steps on pairs find the free variables, and a linear system gives their digits. A program on which
that is slow is left to `working_sets` or `linear`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.support import exact_kernel
from prspec.solvers.dual.faces import LARGEST, maximise
from prspec.solvers.dual.iterate import Iterate
from prspec.solvers.dual.loops import (
    PLACES,
    Blocks,
    add_row,
    hessian,
    kkt_state,
    one_block,
    pair_steps,
)
from prspec.solvers.dual.program import QuadraticProgram
from prspec.solvers.dual.progress import FINEST

#: The most samples: where kernel values are cheap, and where they cost so many features or more.
_FEW, _MOST, _DEAR = 1024, 2040, 100
#: An inner product is better served by its features beyond so many samples, and so many for each.
_LINEAR_ROWS, _ROWS_PER_FEATURE = 400, 8
#: The steps on pairs for each variable in a round, and the most rounds that reach their goal.
_STEPS, _GOALS = 5, 8
#: Steps may visit so many variables, and so many for each sample times K's rank: beyond that,
#: Newton's method is the cheaper. A step costs some visits of its own.
_PATIENCE, _PATIENCE_EACH, _STEP_COST = 2e6, 150, 100
#: Violations, beside the size of the scores: one that is down to rounding, and the first goal.
_EXACT, _FIRST_GOAL = 1e-11, 3e-3
#: Where rounding in K may move the scores by this share of their size, no gap is to be trusted.
_NOISE = 1e-8
#: A linear system of size n costs as much as steps that visit n³ variables, divided by this.
_CUBE_COST = 100


class Solutions(NamedTuple):
    #: For each variable; f = Kβ is computed afresh from the kernel's values.
    beta: Floats
    f: Floats
    #: For each program. One that was not solved has an infinite gap.
    bias: Floats
    relative_gap: Floats
    steps: Floats


def most_samples(stored: float, *, linear: bool = False) -> int:
    """Up to which it pays to compute all of K, for samples with so many `stored` features."""
    most = _MOST if stored >= _DEAR else _FEW
    return min(most, _LINEAR_ROWS + int(_ROWS_PER_FEATURE * stored)) if linear else most


def suits(program: QuadraticProgram) -> bool:
    """Whether pairs of variables can start from 0."""
    return program.total == 0 and program.lower.max() <= 0 <= program.upper.min()


def solve(
    programs: QuadraticProgram,
    starts: Integers,
    K: Blocks,
    places: Integers,
    tol: float,
    rank: float,
) -> Solutions:
    """The programs lie end to end, cut at `starts`. Each variable has its sample's place in K.

    `rank` is a bound on that of K.
    """
    beta, f = np.zeros((2, len(programs)))
    results = np.zeros((3, len(starts) - 1))
    results[1] = math.inf
    terms = programs.target, programs.ridge, programs.lower, programs.upper
    limits = programs.unit, max(tol, FINEST), float(rank)
    _solve_each(terms, starts, K, places.astype(np.uint32), limits, beta, f, results)
    return Solutions(beta, f, *results)


def solve_one(
    program: QuadraticProgram, K: Floats, places: Integers, tol: float, rank: float = math.inf
) -> tuple[Iterate, int] | None:
    """The maximum, and the steps taken."""
    if not suits(program) or len(program) > PLACES:
        return None
    found = solve(program, np.array([0, len(program)]), one_block(K), places, tol, rank)
    if found.relative_gap[0] == math.inf:
        return None
    return Iterate(program, found.beta, found.f), int(found.steps[0])


@exact_kernel
def _solve_each(
    terms: Any, starts: Any, K: Any, places: Any, limits: Any, betas: Any, fs: Any, results: Any
) -> None:
    (unit, tol, rank), longest = limits, 0
    for k in range(len(starts) - 1):
        longest = max(longest, starts[k + 1] - starts[k])
    space = np.empty(longest * longest)
    for k in range(len(starts) - 1):
        own, size = slice(starts[k], starts[k + 1]), starts[k + 1] - starts[k]
        target, ridge, lower, upper = terms[0][own], terms[1][own], terms[2][own], terms[3][own]
        beta, f, G = betas[own], fs[own], target.copy()
        H = hessian(space, K, places[own], ridge)
        goal, goals, steps, work, kernel_size = _FIRST_GOAL * unit, 0, 0, 0, 0.0
        for p in range(size):
            kernel_size = max(kernel_size, abs(H[2][p]))
        largest, highest, lowest = _NOISE * unit / (4e-16 * kernel_size), math.inf, -math.inf
        while work < _PATIENCE + _PATIENCE_EACH * size * min(size, rank) and goals < _GOALS:
            most, given = _STEPS * max(size, 100), (G, beta, lower, upper, ridge)
            taken, visited = _steps(H, given, (highest, lowest), goal, most, largest)
            steps, work, free = steps + taken, work + taken * (visited + _STEP_COST), 0
            for p in range(size):
                free += (is_free := lower[p] < beta[p] < upper[p])
                if H[1][p] < 0 and (is_free or beta[p] != 0.0):
                    add_row(H[0], H[1], H[3], p)
            by_system = free <= min(LARGEST, rank + 5) and free**3 <= _CUBE_COST * work
            if by_system:
                maximise(H, G, beta, lower, upper, True)
            value, length, square = _refresh(H, target, ridge, beta, f, G)
            if not math.sqrt(square) < largest:
                results[1, k] = math.inf
                break
            bias, highest, lowest, gap = kkt_state(G, beta, lower, upper, ridge, True, 2 * length)
            violation = max(highest - lowest, 0.0) / unit
            gap = max(gap / abs(value) if gap else 0.0, violation**2)
            results[0, k], results[1, k], results[2, k] = (
                bias,
                gap if gap <= tol else math.inf,
                steps,
            )
            exact = violation <= max(_EXACT, 4 * _NOISE * math.sqrt(square) / largest)
            if gap <= tol and (exact or free > LARGEST):
                break
            if taken < most and (visited == size or by_system or violation * unit <= 2 * goal):
                finish = not by_system and free <= LARGEST and taken < size
                goal, goals = max(_EXACT * unit / 10, goal * (1e-10 if finish else 0.03)), goals + 1
            work += _STEP_COST * size


@exact_kernel
def _steps(H: Any, given: Any, band: Any, goal: float, most: int, largest: float) -> Any:
    """Steps on pairs, without the variables that have settled if those are many.

    Returns the steps, and the variables in each. G is then right only for those.
    """
    (G, beta, lower, upper, ridge), (highest, lowest), source = given, band, H[3]
    active, count = np.empty(len(G), np.int64), 0
    for p in range(len(G)):
        if (beta[p] < upper[p] and G[p] >= lowest) or (beta[p] > lower[p] and G[p] <= highest):
            active[count], count = p, count + 1
    if not 0 < count < 0.7 * len(G):
        return pair_steps(H, G, beta, lower, upper, goal, most, largest), len(G)
    own, places = np.empty((5, count)), np.empty(count, np.uint32)
    for k in range(count):
        p = active[k]
        places[k] = source[1][p]
        own[0, k], own[1, k], own[2, k], own[3, k], own[4, k] = (
            G[p],
            beta[p],
            lower[p],
            upper[p],
            ridge[p],
        )
    part = hessian(np.empty(count * count), source[0], places, own[4])
    taken = pair_steps(part, own[0], own[1], own[2], own[3], goal, most, largest)
    for k in range(count):
        p = active[k]
        G[p], beta[p] = own[0, k], own[1, k]
    return taken, count


@exact_kernel
def _refresh(H: Any, target: Any, ridge: Any, beta: Any, f: Any, G: Any) -> Any:
    """Compute f and G anew. Returns the program's value, Σ|β| and Σβ²."""
    value = length = square = 0.0
    for p in range(len(f)):
        f[p] = -ridge[p] * beta[p]
    for p in range(len(f)):
        if beta[p] != 0.0:
            row, factor = H[0][H[1][p]], beta[p]
            for q in range(len(f)):
                f[q] += factor * row[q]
    for p in range(len(f)):
        G[p] = target[p] - ridge[p] * beta[p] - f[p]
        value += beta[p] * (target[p] + G[p]) / 2
        length, square = length + abs(beta[p]), square + beta[p] ** 2
    return value, length, square
