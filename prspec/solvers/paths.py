"""The minima of J as a constant of its penalty changes, and the values that are worth a look."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Problem
from prspec.language import Auto, WeightedSpec
from prspec.language.syntax import names_in
from prspec.solvers import conclusion, continuation
from prspec.solvers.coupled import objective_of
from prspec.solvers.objective import Objective
from prspec.solvers.outcome import Monitor, Outcome
from prspec.solvers.progress import Progress

#: No slope holds out against an L1 term of this size, and no rounding gets past this margin.
VAST, _MARGIN = 1e30, 1e-10
#: The L2 penalties on a path, as multiples of the loss's largest and of its typical curvature.
_RIDGE_RANGE = 100, 1e-5


def only_in_penalty(spec: WeightedSpec, name: str) -> bool:
    others = *spec.weights, *spec.fixed
    read = spec.needed_for("loss") | spec.needed_for("g") | spec.sizing
    read |= names_in(*(formula.body for formula in others), *spec.features.formulas)
    return name in spec.constants and name not in read and not spec.coupled


def least(holds: Callable[[float], bool], guess: float, accuracy: float) -> float | None:
    """The least positive number from which on something holds, by bisection."""
    there = holds(guess)
    for _ in range(30):
        if holds(other := guess * (0.1 if there else 10)) != there:
            break
        guess = other
    else:
        return None
    low, high = sorted((guess, other))
    while high > (1 + accuracy) * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


class PenaltyPath:
    """One problem, under any value of a constant that only its penalty reads."""

    def __init__(
        self, problem: Problem, over: str, start: Floats, tick: Callable[[], None]
    ) -> None:
        self._base, self._over = objective_of(problem.with_constants({over: 1.0})), over
        self._start, self._tick = self._base.inward(start), tick

    def at(self, value: float) -> Objective:
        return self._base.with_penalty({self._over: value})

    @cached_property
    def _run(self) -> continuation.Continuation | None:
        if not continuation.applies(self._base):
            return None
        return continuation.Continuation(self._base, self._start, self._tick)

    def outcomes(self, values: Sequence[float], settings: Auto) -> Iterator[Outcome | None]:
        """Each has converged with nothing to remark. None stands for one that needs a full fit."""
        if self._run is None:
            yield from [None] * len(values)
            return
        tol = Progress(settings, Monitor(), self._base.outward).tol
        for objective, check in self._run.follow(map(self.at, values), tol):
            progress = Progress(settings, Monitor(), objective.outward)
            found = conclusion.conclude(objective, check, progress) if check else None
            plain = found and found.converged and found.runaway is None and not found.notes
            yield found if plain else None

    def go_on_from(self, weights: Floats) -> None:
        """After a full fit."""
        if self._run:
            self._run.restart(self._base.inward(weights))

    # A strength is the value, or its reciprocal if the penalty falls as the value rises.

    @cached_property
    def _probe(self) -> Floats:
        return np.random.default_rng(0).standard_normal(self._base.size)

    @cached_property
    def power(self) -> int:
        weak, strong = (self.at(value).penalty.at(self._probe)[0] for value in (1, 2))
        return -1 if strong < weak else 1

    def _penalty(self, strength: float) -> Penalty:
        return self.at(strength**self.power).penalty

    def _kinks(self, weights: Floats) -> float:
        """How much the absolute values and the norms grow with the strength."""
        return self._penalty(2).absolute(weights) - self._penalty(1).absolute(weights)

    @cached_property
    def _is_a_strength(self) -> bool:
        """Unlike a share between two terms, it may grow without limit."""
        strong = self.at(VAST**self.power)
        sound = strong.convex == self._base.convex and (strong.penalty.ridge >= 0).all()
        return bool(sound) and not strong.penalty.kinked

    @property
    def makes_zeros(self) -> bool:
        return self._is_a_strength and self._kinks(self._probe) > 0

    @property
    def has_known_end(self) -> bool:
        """Whether the loss's gradient tells when all that the penalty reads is zero."""
        part = self._base.nonsmooth
        return self._base.problem.facts.loss != "kinked" and bool(not part or part.separable)

    def is_at_end(self, weights: Floats) -> bool:
        return self._kinks(weights) <= _MARGIN * abs(self._base.value(self._base.inward(weights)))

    def end(self, null: Floats) -> float | None:
        """The least strength at which `null`, the minimum under a vast penalty, is the minimum."""
        null = self._base.inward(null)
        gradient = self._run.gradient_at(null) if self._run else self._base.loss(null).gradient
        varies = _pulls(self._penalty(2)) > _pulls(self._penalty(1))

        def excess(strength: float) -> float:
            penalty = self._penalty(strength)
            return _excess(penalty, gradient + penalty.at(null)[1], varies)

        guess = excess(1)  # right if the penalty is proportional to the strength
        if not (0 < guess < math.inf and math.isclose(excess(guess), 1, rel_tol=_MARGIN / 2)):
            guess = least(lambda strength: excess(strength) <= 1, guess or 1, _MARGIN) or 0
        return guess * (1 + _MARGIN) if 0 < guess < math.inf else None

    def ridge_range(self) -> tuple[float, float] | None:
        """Strengths from one that leaves little of the weights, to one that changes little."""
        base, ridge = self._base, self._penalty(1).ridge
        varies = np.isclose(self._penalty(2).ridge, 2 * ridge, atol=0) & (ridge > 0)
        if not (self._is_a_strength and varies.any() and base.linear and base.has_metric):
            return None
        for metric in (base.problem.facts.loss == "kinked", True):
            ratios = base.loss_diagonal(self._start, metric=metric)[varies] / ridge[varies]
            if len(ratios := ratios[(ratios > 0) & (ratios < math.inf)]):
                top = max(ratios.max(), ratios.sum() / base.count)
                return _RIDGE_RANGE[0] * top, _RIDGE_RANGE[1] * float(np.median(ratios))
        return None


def _pulls(penalty: Penalty) -> Floats:
    if penalty.nonsmooth:
        return penalty.nonsmooth.pulls
    return np.zeros_like(penalty.ridge) if penalty.l1 is None else penalty.l1


def _excess(penalty: Penalty, gradient: Floats, chosen: np.ndarray) -> float:
    """Over 1 if the gradient would move any of the `chosen` weights from zero."""
    if not (part := penalty.nonsmooth and penalty.nonsmooth.separable):
        return float(np.max(np.abs(gradient[chosen]) / _pulls(penalty)[chosen]))
    barred = np.where(gradient > 0, part.lower >= 0, part.upper <= 0)
    slopes = np.where(chosen & ~barred, np.abs(gradient), 0.0)[part.members]
    l1, first = part.l1[part.members], part.starts[:-1]
    lengths = np.sqrt(np.add.reduceat(np.maximum(slopes - l1, 0) ** 2, first))
    ratios = np.where(part.strength > 0, lengths / part.strength, slopes[first] / l1[first])
    return float(np.nanmax(ratios, initial=0))
