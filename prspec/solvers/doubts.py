"""Withdraw a claim of convergence that a column far from 0 may have caused.

Such a column is nearly a multiple of the constant one, or of another such. Only QR sees how far J
can fall along their difference; to the other methods, J looks level there.
"""

import numpy as np

from prspec.language.methods import choose
from prspec.solvers import direct
from prspec.solvers.criterion import Criterion
from prspec.solvers.factors import Factors
from prspec.solvers.run import Ending, Run

#: Expanded features with less curvature than this have lost too many digits as they were made.
_LEAST_CURVATURE = 1e-22


def reviewed(criterion: Criterion, ending: Ending, run: Run) -> Ending:
    medians, columns = criterion.offsets
    if ending.proved or not len(columns) or (ending.converged and _resolves(criterion, ending)):
        return ending
    if not (ending.converged or "stalled" in ending.reason or run.epochs_left <= 0):
        return ending
    column = columns[np.abs(medians[columns]).argmax()]
    cause = (
        f"column {column} (counted from 0) lies near {medians[column]:.3g}, too far from 0 for "
        "its spread, so centre or standardise it"
    )
    reason = "stalled: J may be above its minimum" if ending.converged else ending.reason
    return ending._replace(converged=False, reason=f"{reason}; {cause}")


def _resolves(criterion: Criterion, ending: Ending) -> bool:
    """Whether the run had a triangle to go by, with a digit to spare for every column of Y."""
    design = criterion.design
    by_qr = choose(criterion.facts).method == "direct" and direct.factorises(criterion)
    if not (design and (by_qr or criterion.forms_matrix)):
        return False
    if not criterion.has_triangle:
        return not Factors(criterion.metric(ending.weights, whole=True), convex=True).doubtful
    if design.sources is not None:
        return True
    root = design.triangle(None)
    assert root is not None
    factors = Factors(root.T @ root, convex=True, root=root)
    most = min(criterion.count * criterion.problem.score_count, int(root.any(axis=0).sum()))
    return factors.rank >= most and factors.least > _LEAST_CURVATURE
