"""Maximise over a few variables whose kernel matrix is at hand, with the others held fixed.

Sequential minimal optimisation with second-order selection (Fan, Chen and Lin, 2005) runs until
the KKT violation is within a goal. If it crawls on an ill-conditioned K, `Proximal` goes on.
"""

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.design.features import every_row
from prspec.kernels.linalg import square_root
from prspec.solvers.dual import loops
from prspec.solvers.dual.features import Features
from prspec.solvers.dual.program import QuadraticProgram, Unbounded, rounding
from prspec.solvers.dual.proximal import Proximal

#: Steps on pairs for each variable, beyond which Newton's method is the cheaper.
_PATIENCE = 100
_MOST_ROUNDS = 40
#: The most variables for Newton's method, which holds several matrices of their size.
LARGEST = 2048


def patience(size: int) -> int:
    return _PATIENCE * max(size, 100) if size <= LARGEST else _PATIENCE * size // 5


def improve(
    part: QuadraticProgram, K: Floats, beta: Floats, G: Floats, goal: float, largest: float
) -> tuple[Floats, int]:
    """A β whose violation is within `goal`, or at least a better one, and the steps taken."""
    size, most = len(beta), patience(len(beta))
    hessian, diagonal = K, K.diagonal().copy()
    np.fill_diagonal(K, diagonal + part.ridge)  # for a moment, since a copy may be large
    G, beta, lower, upper = G.copy(), beta.copy(), part.lower, part.upper
    if part.total is None:
        # A partner that costs nothing to move turns steps on pairs into steps on one variable.
        hessian, G, beta = (np.pad(array, (0, 1)) for array in (hessian, G, beta))
        lower, upper = np.append(lower, -np.inf), np.append(upper, np.inf)
    steps = loops.pair_steps(
        loops.held_hessian(hessian), G, beta, lower, upper, goal, most, largest
    )
    np.fill_diagonal(K, diagonal)
    if not np.abs(beta).max() < largest:
        raise Unbounded
    G, beta = G[:size], beta[:size]
    if steps < most or size > LARGEST:
        return beta, steps
    return _by_newton(part, K, beta, G, goal, largest), steps


def _by_newton(
    part: QuadraticProgram, K: Floats, beta: Floats, G: Floats, goal: float, largest: float
) -> Floats:
    """Factorise K into features, and solve for the change in β."""
    size, X = float(K.diagonal().max()), square_root(K)
    if np.abs(K - X @ X.T).max() > 1e-9 * size:
        return beta  # K is indefinite
    total = None if part.total is None else 0.0
    shifted = QuadraticProgram(G, part.ridge, part.lower - beta, part.upper - beta, total)
    features = Features(X, every_row(X), centred=total is not None)
    solver, best, most = Proximal(shifted, features, np.zeros(len(X)), largest), beta, 0.0
    for _ in range(_MOST_ROUNDS):
        solver.advance(exact=True)
        change = shifted.feasible(solver.beta)
        gradient = shifted.gradient(change, K @ change)
        if (gain := shifted.value(change, gradient)) > most:
            bounds = [change <= shifted.lower, change >= shifted.upper]
            best, most = np.select(bounds, [part.lower, part.upper], beta + change), gain
        violation = shifted.kkt_state(change, gradient).violation
        if violation <= max(1e-3 * goal, rounding(change, size, part.unit)):
            break
    return np.clip(best, part.lower, part.upper)
