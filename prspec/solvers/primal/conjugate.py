"""A convex loss of linear and quadratic pieces, by its dual, which is a quadratic program.

At the minimum, beta[p] = −cost[p]·slope[p]/ridge. Each segment of a sample's slope is a variable of
the program, and beta[p] is their sum. The hinge has one, and the ε-insensitive loss two.
"""

from collections.abc import Sequence

import numpy as np

from prspec.errors import TrainingError
from prspec.kernels.expansion import Expansion
from prspec.kernels.segments import Segments
from prspec.language import Auto
from prspec.solvers.dual import small, working_sets
from prspec.solvers.dual.gram import SharedGram
from prspec.solvers.dual.program import QuadraticProgram
from prspec.solvers.dual.progress import GapProgress
from prspec.solvers.outcome import Outcome
from prspec.solvers.primal.criterion import Criterion


def solve(criterion: Criterion, joints: Sequence[str], limits: Auto) -> tuple[Expansion, Outcome]:
    criterion.problem.kernels.verdict("segments")
    segments, count = Segments.of(criterion.problem, joints), len(criterion)
    reach = criterion.cost[segments.sample] / criterion.ridge
    lower, upper = -reach * segments.high, -reach * segments.low
    if not (len(reach) and lower.sum() <= 0 <= upper.sum()):
        raise TrainingError(
            "J has no single minimum: the loss is flat, or falls without end as w0 moves one way"
        )
    # The bias takes what all targets have in common, which would otherwise cost digits.
    target = segments.score - (centre := float(np.median(segments.score)))
    # An outlier must not loosen the test of the KKT conditions.
    spread = float(np.median(np.abs(target[target != 0]))) if target.any() else 0.0
    program = QuadraticProgram(target, segments.compliance / reach, lower, upper, 0.0, spread)
    progress = GapProgress(limits.epochs, limits.tol, criterion.tick)
    given = criterion.problem.samples.rows, criterion.problem.threads, progress.pulse
    whole, cache = working_sets.gram_for(criterion.pairs, *given, criterion.cache)
    K = whole.block(np.arange(count)) if count <= working_sets.WHOLE else None
    if K is not None and (solved := small.solve_one(program, K, segments.sample, limits.tol)):
        found, steps = solved
        progress.epoch_done(found.value, found.relative_gap, steps)
    else:
        own = np.array_equal(segments.sample, np.arange(count))
        gram = whole if own else SharedGram(whole, segments.sample)
        found = working_sets.solve(program, gram, progress, cache)

    beta, sums = np.bincount(segments.sample, found.beta, count), np.empty(count)
    sums[segments.sample] = found.f
    if len(idle := np.flatnonzero(np.bincount(segments.sample, minlength=count) == 0)):
        sums[idle] = whole.times_at(np.flatnonzero(beta), beta[beta != 0], idle)
    point = Expansion(np.array([beta]), sums[None], np.array([[found.kkt.bias + centre]]))
    criterion.check_range(point)
    outcome, losses = progress.outcome(found), criterion.terms(point.scores).loss
    offset = float((losses - criterion.cost * segments.losses(point.scores[0])).sum())
    for record in outcome.history:
        record["criterion"] = offset + criterion.ridge * record["criterion"]
    outcome.criterion = criterion.value(point)
    return point, outcome
