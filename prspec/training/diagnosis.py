"""What the user should know about how one run with weights ended."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels import advice
from prspec.kernels.design.design import Design
from prspec.kernels.problem import Problem
from prspec.solvers.epochs import growth, mistakes
from prspec.solvers.outcome import Outcome, Status
from prspec.solvers.separability import Answer, decide
from prspec.wording import listed

#: A sigmoid's slope is below 1e-13 out here.
_SATURATED = 30
#: The values of Y, and its columns, up to which a linear program takes a fraction of a second;
#: and a size that does not delay a short run, or one whose `tol` of 0 asks for all its epochs.
_CHEAP_PROGRAM, _WIDEST_PROGRAM, _FREE_PROGRAM = 250_000, 200, 2000
_SHORT_RUN = 10
#: An error-correcting loss is exactly 0 this far on the right side; a logistic one is not.
_WIDE_MARGIN = 30
#: J this far below that of the first epoch is rounding, which more epochs would not remove.
_VANISHED = 1e-12


def why_stalled(problem: Problem, outcome: Outcome, has_twins: bool) -> str | None:
    """Why weights that no longer move are not at a solution, for a model that can get stuck."""
    if problem.facts.convex or (problem.spec.rule and "grad" not in problem.spec.rule.reads):
        return None
    if has_twins:
        return "stalled: identical units cannot be told apart"
    extremes, totals, far_out = problem.merged(_outline, outcome.weights, combine=_joined)
    scores, target = extremes[:-1], extremes[-1]
    if not problem.facts.linear and np.ptp(scores, axis=1).max() <= 1e-6 * np.abs(scores).max():
        return "stalled: the scores are the same for every sample" if np.ptp(target) else None
    if not problem.spec.has_classes or problem.samples.rivals > 1:
        return None
    by_guessing = totals.sum() - totals.max()
    if problem.spec.grouped:
        return None  # the signs of its scores mean nothing
    if problem.spec.coupled and problem.facts.linear:
        return None  # a ratio of means may well be best with saturated scores
    if problem.facts.linear:  # a bounded loss is meant to give up on a few outliers
        saturated = far_out > by_guessing / 2
    else:
        saturated = problem.evaluate(outcome.weights, with_gradient=False).max_score > _SATURATED
    if saturated and mistakes(problem, outcome.weights) > by_guessing / 2:
        return "stalled: the gradient has vanished in saturation, with many samples still wrong"
    return None


class _Outline(NamedTuple):
    #: The least and the greatest of each score, and of the target.
    extremes: Floats
    #: The total weight of each class, and that of the samples with a saturated score.
    totals: Floats
    far_out: float


def _outline(problem: Problem, weights: Floats) -> _Outline:
    samples, scores = problem.samples, problem.scores(weights)
    target = samples.target[samples.rows_of_X(samples.rows)]
    weight = samples.weights_of(samples.rows)
    codes = (np.maximum(target, 0) if problem.spec.has_classes else 0 * weight).astype(np.intp)
    return _Outline(
        np.array([[row.min(), row.max()] for row in (*scores, target)]),
        np.bincount(codes, weight, max(problem.score_count, 2)).astype(np.float64),
        float(weight[np.abs(scores).max(axis=0) > _SATURATED].sum()),
    )


def _joined(left: _Outline, right: _Outline) -> _Outline:
    extremes = np.sort(np.hstack([left.extremes, right.extremes]))[:, [0, -1]]
    return _Outline(extremes, left.totals + right.totals, left.far_out + right.far_out)


def runaway(problem: Problem, columns: Sequence[int], names: Sequence[str] | None) -> str:
    """The warning for a J that is as low as it gets, while some weights could grow for ever."""
    which = "some weights have"
    if columns:
        numbers = f"{', '.join(map(str, columns[:8]))} (counted from 0)"
        named = numbers if names is None else listed(names[column] for column in columns)
        many = len(columns) > 1
        which = (
            f"the weights of columns {named} have" if many else f"the weight of column {named} has"
        )
    cause = "Some samples are separable from the other class or classes. "
    return (
        f"{'' if problem.spec.task == 'regression' else cause}J is as low as it gets, but with no "
        f"penalty {which} no finite best value. Add a penalty, such as lambda/2 * sum(i, w[i]^2) "
        "with lambda > 0."
    )


def not_converged(problem: Problem, outcome: Outcome, tol: float, has_twins: bool) -> str:
    """The warning for a run that ended before it converged. `update: auto` words its own advice."""
    sentences = [f"Training did not converge: {outcome.reason}."]
    if problem.spec.rule and not has_twins:
        sentences += _remedies(problem, outcome, tol)
    return " ".join(filter(None, sentences))


def _remedies(problem: Problem, outcome: Outcome, tol: float) -> list[str]:
    rounding = _VANISHED * abs(outcome.history[0]["criterion"])
    if abs(outcome.criterion) <= rounding and mistakes(problem, outcome.weights) <= rounding:
        return []
    long = tol and len(outcome.history) >= _SHORT_RUN
    answer = _separability(problem, outcome, _CHEAP_PROGRAM if long else _FREE_PROGRAM)
    if answer and answer.vector is None:
        return [_never(problem)]
    if outcome.status is Status.DIVERGING:
        steps = "The rule's steps are too long, or point uphill, and more epochs would do harm."
        return [steps, advice.scaling(problem, steps_too_long=True)]
    if answer and outcome.status is Status.EPOCH_LIMIT and growth(outcome.history) < 2:
        longer = "The classes are separable, so the rule needs more epochs."
        return ["" if outcome.notes else longer, advice.scaling(problem)]
    return [advice.scaling(problem, steps_too_long=bool(outcome.notes))]


def _separability(problem: Problem, outcome: Outcome, most_values: int) -> Answer | None:
    """For a rule that corrects errors, and so can rest only when there are none."""
    spec, samples = problem.spec, problem.samples
    affordable = len(samples) * problem.size <= most_values and problem.size <= _WIDEST_PROGRAM
    affordable = affordable and problem.in_memory
    if not (spec.rule and spec.task == "binary" and problem.facts.one_score and affordable):
        return None
    if problem.penalty(outcome.weights).value or not (
        spec.rule.per_sample or problem.facts.loss == "kinked"
    ):
        return None
    z = samples.target[samples.rows] if samples.rivals == 1 else np.ones(len(samples))
    if problem.scores(np.zeros(problem.size)).any():
        return None  # a fixed offset in the score makes it another question
    Y = Design(problem).jacobian(slice(None), outcome.weights) * z[:, None]
    longest = int(np.abs(Y).sum(axis=1).argmax())
    if not Y[longest].any():
        return None
    well_inside = _WIDE_MARGIN * Y[longest] / (Y[longest] @ Y[longest])
    if problem.estimate(samples.rows[[longest]]).loss(well_inside, with_gradient=False).value:
        return None
    try:
        return decide(Y)
    except TrainingError:  # the weights are worth more than the explanation
        return None


def _never(problem: Problem) -> str:
    rule = problem.spec.rule
    how = "linearly separable" if problem.spec.features.augmented else "separable in these features"
    pocket = "`keep: best` (as `perceptron-pocket` does), " if rule and rule.keep == "last" else ""
    return (
        f"The classes are not {how}, so more epochs will never get every sample right. Try "
        f"{pocket}richer features, or a criterion that allows errors, such as `logistic`."
    )
