"""What the user should know about how one run with weights ended."""

import numpy as np

from prspec.runtime import advice
from prspec.runtime.epochs import mistakes
from prspec.runtime.outcome import Outcome
from prspec.runtime.problem import Problem

#: A sigmoid's slope is below 1e-13 out here.
_SATURATED = 30


def why_stalled(problem: Problem, outcome: Outcome, has_twins: bool) -> str | None:
    """Why weights that no longer move are not at a solution, for a model that can get stuck."""
    if problem.facts.convex or (problem.spec.rule and "grad" not in problem.spec.rule.reads):
        return None
    if has_twins:
        return "stalled: identical units cannot be told apart"
    target = problem.samples.target[problem.samples.rows_of_X(problem.samples.rows)]
    scores = problem.scores(outcome.weights)
    if not problem.facts.linear and np.ptp(scores, axis=1).max() <= 1e-6 * np.abs(scores).max():
        return "stalled: the scores are the same for every sample" if np.ptp(target) else None
    if problem.spec.task == "regression" or problem.samples.rivals > 1:
        return None
    weights = problem.samples.weights_of(problem.samples.rows)
    by_guessing = weights.sum() - max(weights[target == value].sum() for value in np.unique(target))
    saturated = problem.evaluate(outcome.weights, with_gradient=False).reach > _SATURATED
    if saturated and mistakes(problem, outcome.weights) > by_guessing / 2:
        return "stalled: the gradient has vanished in saturation, with many samples still wrong"
    return None


def not_converged(problem: Problem, outcome: Outcome) -> list[str]:
    """Sentences for a run that ended before it converged."""
    sentences = [f"Training did not converge: {outcome.reason}."]
    if problem.spec.rule or "saturation" in outcome.reason:
        sentences.append(advice.scaling(problem.samples))
    return [" ".join(filter(None, sentences))]
