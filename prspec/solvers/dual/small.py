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
from prspec.solvers.dual.loops import Blocks, hessian, kkt_state, one_block, pair_steps
from prspec.solvers.dual.program import QuadraticProgram
from prspec.solvers.dual.progress import FINEST, GapProgress

#: The most rounds, and the steps on pairs for each variable in one.
_ROUNDS, _STEPS = 8, 5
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


def suits(program: QuadraticProgram) -> bool:
    """Whether pairs of variables can start from 0."""
    return program.total == 0 and program.lower.max() <= 0 <= program.upper.min()


def solve(
    programs: QuadraticProgram, starts: Integers, K: Blocks, places: Integers, tol: float
) -> Solutions:
    """The programs lie end to end, cut at `starts`. Each variable has its sample's place in K."""
    beta, f = np.zeros((2, len(programs)))
    results = np.zeros((3, len(starts) - 1))
    results[1] = math.inf
    terms = programs.target, programs.ridge, programs.lower, programs.upper
    limits = programs.unit, max(tol, FINEST)
    _solve_each(terms, starts, K, places.astype(np.uint32), limits, beta, f, results)
    return Solutions(beta, f, *results)


def solve_one(
    program: QuadraticProgram, K: Floats, places: Integers, progress: GapProgress
) -> Iterate | None:
    if not suits(program):
        return None
    found = solve(program, np.array([0, len(program)]), one_block(K), places, progress.tol)
    if found.relative_gap[0] == math.inf:
        return None
    point = Iterate(program, found.beta, found.f)
    progress.epoch_done(point.value, point.relative_gap, int(found.steps[0]))
    return point


@exact_kernel
def _solve_each(
    terms: Any, starts: Any, K: Any, places: Any, limits: Any, betas: Any, fs: Any, results: Any
) -> None:
    (unit, tol), longest = limits, 0
    for k in range(len(starts) - 1):
        longest = max(longest, starts[k + 1] - starts[k])
    space = np.empty(longest * longest)
    for k in range(len(starts) - 1):
        own, size = slice(starts[k], starts[k + 1]), starts[k + 1] - starts[k]
        target, ridge, lower, upper = terms[0][own], terms[1][own], terms[2][own], terms[3][own]
        beta, f, G = betas[own], fs[own], target.copy()
        H = hessian(space, K, places[own], ridge)
        goal, steps, kernel_size = _FIRST_GOAL * unit, 0, 0.0
        for p in range(size):
            kernel_size = max(kernel_size, abs(H[2][p]))
        largest = _NOISE * unit / (4e-16 * kernel_size)
        for turn in range(_ROUNDS):
            most = _STEPS * max(size, 100)
            taken = pair_steps(H, G, beta, lower, upper, goal, most, largest)
            steps, free = steps + taken, 0
            for p in range(size):
                free += lower[p] < beta[p] < upper[p]
            by_system = free <= LARGEST and free**3 <= _CUBE_COST * steps * size
            if by_system:
                maximise(H, G, beta, lower, upper, True)
            value, length, square = _refresh(H, target, ridge, beta, f, G)
            if not math.sqrt(square) < largest:
                break
            bias, highest, lowest, gap = kkt_state(G, beta, lower, upper, ridge, True, 2 * length)
            violation = max(highest - lowest, 0.0) / unit
            gap = max(gap / abs(value) if gap else 0.0, violation**2)
            exact = violation <= max(_EXACT, 4 * _NOISE * math.sqrt(square) / largest)
            if gap <= tol and (exact or free > LARGEST or turn == _ROUNDS - 1):
                results[0, k], results[1, k], results[2, k] = bias, gap, steps
                break
            if taken < most:
                finish = not by_system and free <= LARGEST
                goal = max(_EXACT * unit / 10, goal * (1e-10 if finish else 0.03))


@exact_kernel
def _refresh(H: Any, target: Any, ridge: Any, beta: Any, f: Any, G: Any) -> Any:
    """Compute f and G anew. Returns the program's value, Σ|β| and Σβ²."""
    value = length = square = 0.0
    for p in range(len(f)):
        f[p] = -ridge[p] * beta[p]
    for p in range(len(f)):
        if beta[p] != 0.0:
            row, factor = H[0][H[1][p]], beta[p]  # a variable that has moved has its row
            for q in range(len(f)):
                f[q] += factor * row[q]
    for p in range(len(f)):
        G[p] = target[p] - ridge[p] * beta[p] - f[p]
        value += beta[p] * (target[p] + G[p]) / 2
        length, square = length + abs(beta[p]), square + beta[p] ** 2
    return value, length, square
