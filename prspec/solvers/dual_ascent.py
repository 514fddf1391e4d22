"""A piecewise linear loss with a ridge penalty, by the solvers for linear duals.

Such a loss is a sum of hinges, so its dual is the program of a linear support vector machine with
a variable for each hinge. It stops on the duality gap between the weights and those variables.
"""

import math

import numpy as np

from prspec.arrays import Floats
from prspec.solvers import optimality
from prspec.solvers.dual import linear, small
from prspec.solvers.dual.features import Features
from prspec.solvers.dual.program import QuadraticProgram
from prspec.solvers.dual.progress import FINEST
from prspec.solvers.hessians import MOST_WITH_DESIGN
from prspec.solvers.objective import Objective
from prspec.solvers.optimality import Check
from prspec.solvers.progress import Progress

#: If this many epochs do not halve the gap, the next method takes over.
_PATIENCE = 12
#: Where passes are cheap, so many more rounds may bring the gap to this share of the tolerance.
_EXTRA_ROUNDS, _POLISH = 3, 1e-6
_MOST_HINGES = 2000
#: The final check is tried once the dual's own gap is within so many tolerances.
_WORTH_CHECKING = 10
#: The dual solvers measure all by the farthest kink, so it may be only this many typical ones away.
_FARTHEST_KINK = 1e3


def solve(objective: Objective, progress: Progress) -> Check | None:
    """None unless each column of X has one weight, and the penalty draws them alike towards 0."""
    problem, design, penalty = objective.problem, objective.design, objective.penalty
    if not (design and design.in_place and problem.in_memory) or penalty.general:
        return None
    c, ridge = design.coefficients, penalty.ridge
    owners, has_bias = c.owners[0], c.owners[0, -1] >= 0
    plain = (
        c.one_to_one and (owners[:-1] >= 0).all() and (c.factor == 1).all() and not c.fixed.any()
    )
    if not (
        plain and not objective.proximal and np.ptp(ridge[owners[:-1]]) == 0 < ridge[owners[0]]
    ):
        return None
    strength, of_bias = float(ridge[owners[0]]), float(ridge[owners[-1]]) if has_bias else math.inf
    (kinks, slopes, base), whole = design.hinges, slice(0, objective.count)
    if not np.isfinite(base.sum() + slopes.sum()):
        return None
    shares = design.shares(whole) / strength
    low = np.vstack([slopes[:1], np.zeros_like(kinks[1:])])
    lower, upper = (np.ravel(-shares * ends) for ends in (low + np.diff(slopes, axis=0), low))
    if of_bias == 0 and not lower.sum() < 0 < upper.sum():
        return None
    # A free bias takes up a target's distance from zero.
    level = float(np.median(kinks)) if of_bias == 0 and problem.spec.task == "regression" else 0.0
    kinks = kinks - level
    typical = np.median(np.abs(kinks[0, :: objective.count // 2000 + 1]))
    if np.abs(kinks).max() > _FARTHEST_KINK * typical:
        return None
    program = QuadraticProgram(
        kinks.ravel(), np.zeros(len(lower)), lower, upper, None if of_bias else 0.0
    )
    rows = np.tile(problem.samples.rows, len(kinks))
    intercept = strength / of_bias if of_bias else 0.0
    features = Features(problem.samples.X, rows, problem.threads, 1.0, intercept, design.centre)
    if not np.isfinite(features.size):
        return None

    def flattened(w: Floats, bias: float) -> Floats:
        flat = np.empty(objective.size)
        flat[c.weight] = np.append(w, bias + level)[c.place]
        return flat

    def criterion(weights: Floats, residuals: Floats) -> float:
        """From the scores that the solver has at hand."""
        scores = kinks[:1] + level - residuals[: objective.count]
        loss = strength * float(design.terms(whole, scores).loss @ shares)
        return loss + objective.penalty.at(weights)[0]

    def checked(weights: tuple[Floats, float], beta: Floats) -> Check:
        flat = flattened(*weights)
        shares_of_jumps = np.divide(
            upper - beta, upper - lower, np.zeros(len(beta)), where=upper > lower
        )
        given = (
            flat,
            shares_of_jumps.reshape(kinks.shape),
            -strength * beta.reshape(kinks.shape).sum(axis=0),
        )
        return optimality.by_duality_gap(objective, *given, progress.tol)

    if objective.count <= small.most_samples(features.stored, linear=True) and small.suits(program):
        own = np.arange(objective.count)
        found = small.solve_one(
            program, features.block(own), np.tile(own, len(kinks)), progress.tol, features.width
        )
        if (
            found
            and (check := checked(linear.weights_of(found[0], features), found[0].beta)).passed
        ):
            return check

    methods: list[type[linear.Method]] = [linear.NewtonRounds]
    if objective.size > MOST_WITH_DESIGN:  # Newton's system is then over the hinges, if few
        methods = [linear.CoordinateAscent, *methods[: len(features) <= _MOST_HINGES]]
    for kind in methods:
        method, best, extra = kind(program, features, progress.tol), None, 0
        gaps: list[float] = []

        def one_epoch(method: linear.Method = method) -> tuple[float, dict[str, object]]:
            return method.epoch(progress.tick)[1], method.state()

        while not method.is_spent:
            journal, key = objective.journal, ("dual epoch", kind.__name__, len(gaps))
            gap, state = journal.remembered(one_epoch, *key) if journal else one_epoch()
            method.restore(state)
            gaps.append(gap)
            value = criterion(weights := flattened(*method.weights), method.residuals)
            point = method.point
            near = min(point.relative_gap, strength * point.kkt.gap / (abs(value) or 1))
            # Newton's weights may be far better than those of the last point that was verified.
            ahead = kind is linear.NewtonRounds and point.beta.any()
            if (
                best
                or ahead
                or method.is_spent
                or near <= _WORTH_CHECKING * max(progress.tol, FINEST)
            ):
                check = checked(method.weights, method.point.beta)
                if method.point.relative_gap <= progress.tol:
                    dual = method.point.polished(features)
                    if dual is not method.point or not check.passed:
                        other = checked(linear.weights_of(dual, features), dual.beta)
                        check = min(check, other, key=lambda check: check.distance)
                if best or check.passed:
                    best, extra = min(best or check, check, key=lambda c: c.distance), extra + 1
                    cheap = objective.is_cheap and objective.size <= MOST_WITH_DESIGN
                    if (
                        not cheap
                        or extra > _EXTRA_ROUNDS
                        or best.distance <= _POLISH * best.allowed
                    ):
                        break
                    continue
                weights, value = check.point.weights, check.point.value
            progress.epoch(weights, value)
            if len(gaps) > _PATIENCE and not gap < gaps[-1 - _PATIENCE] / 2:
                break
        if best:
            return best
    return None
