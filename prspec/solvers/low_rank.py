"""A preconditioner for many weights on nearly dependent columns, where the diagonal fails.

H = P + YᵀDY, with a diagonal P from the penalty. The samples that add most to it are few enough
to be factorised, and H without the others is inverted exactly.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from prspec.arrays import Floats
from prspec.solvers.criterion import Criterion

#: The values of Y that may be held at once (128 MB), and in a block that is only measured.
_MOST_VALUES, _BLOCK_VALUES = 1 << 24, 1 << 20
#: Weights without a penalty, such as a bias, are given this share of the loss's curvature as one.
_SLIGHT, _MOST_FREE = 1e-6, 10
#: Rows of Y are read as dense, which on sparse data must not cost more than so many passes.
_MOST_PASSES = 50


def applies(criterion: Criterion) -> bool:
    """With more samples than weights, the rows that can be held are too small a part of H."""
    if not criterion.problem.in_memory:
        return False
    facts = criterion.facts
    plain = facts.one_score and facts.separable_penalty and criterion.l1 is None
    dense_enough = criterion.count * criterion.size <= _MOST_PASSES * criterion.pass_work
    return bool(plain and dense_enough and criterion.design and criterion.count < criterion.size)


def worth_in_products(criterion: Criterion) -> int:
    """About what a step with this preconditioner costs: so long may the diagonal be tried."""
    held = min(criterion.count, _MOST_VALUES // criterion.size)
    return 20 + int(held**2 * criterion.size / criterion.pass_work / 16)


def inverse(
    criterion: Criterion, weights: Floats, diagonal: Floats
) -> Callable[[Floats], Floats] | None:
    """Multiplication by about H⁻¹, if there is a penalty to build it on. `diagonal` is H's."""
    design, problem = criterion.design, criterion.problem
    assert design is not None
    of_penalty = criterion.penalty_diagonal(weights)
    held = of_penalty > 0
    if not held.any() or np.sum(~held) > _MOST_FREE:
        return None
    units = np.sqrt(np.where(held, of_penalty, np.where(diagonal > 0, _SLIGHT * diagonal, 1.0)))
    rows = problem.samples.rows
    roots = np.sqrt(np.abs(design.curvatures(rows, weights)[0, 0]))

    def scaled(places: slice | np.ndarray) -> Floats:
        Y = problem.design(rows[places])
        Y *= roots[places, None]
        Y /= units
        return Y

    length = max(1, _BLOCK_VALUES // criterion.size)
    blocks = (scaled(slice(start, start + length)) for start in range(0, len(rows), length))
    sizes = np.concatenate([np.square(block, out=block) @ held for block in blocks])
    # A sample that adds less than the penalty does is no trouble to conjugate gradients.
    chosen = np.argsort(-sizes, kind="stable")[: _MOST_VALUES // criterion.size]
    chosen = chosen[sizes[chosen] > 1]
    if not (len(chosen) and np.isfinite(sizes).all()):
        return None
    # Woodbury's formula would subtract numbers that agree in all their digits. QR does not.
    basis, R = linalg.qr(scaled(chosen).T, mode="economic", overwrite_a=True, check_finite=False)
    triangle = np.linalg.qr(np.vstack([R.T, np.eye(len(R))]), mode="r")

    def apply(vector: Floats) -> Floats:
        inside = vector / units @ basis
        outside = vector / units - basis @ inside
        outside -= basis @ (outside @ basis)  # H would magnify what rounding left inside
        inside = linalg.cho_solve((triangle, False), inside, check_finite=False)
        return np.asarray((outside + basis @ inside) / units)

    return apply
