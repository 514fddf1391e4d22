"""Notice when J has no minimum, because scaling up a separating vector always lowers it."""

from prspec.arrays import Floats
from prspec.solvers.criterion import Criterion, Point
from prspec.solvers.run import Ending
from prspec.solvers.search import ROUNDING

_ADVICE = "Add a penalty, such as lambda/2 * sum(i, w[i]^2) with lambda > 0."


class Watch:
    def __init__(self, criterion: Criterion, first_value: float, tol: float) -> None:
        self._criterion = criterion
        self._applies = criterion.problem.spec.task != "regression" and criterion.facts.linear
        self._vanishing = min(max(tol, 1e-12), 1e-6) * first_value

    def _is_free(self, weights: Floats) -> bool:
        return self._applies and self._criterion.problem.penalty(weights).value == 0

    def ending(self, point: Point) -> Ending | None:
        """A loss that has all but vanished, and shrinks further as the weights grow."""
        if not (0 < point.value <= self._vanishing and self._is_free(point.weights)):
            return None
        further = self._criterion.at(1.5 * point.weights)
        if further.value == 0:
            return Ending(further.weights, 0.0, True, "the classes are separable, and J is 0")
        if further.value >= point.value:
            return None
        reason = (
            "the classes are separable, so with no penalty J has no minimum and the weights "
            f"would grow for ever. {_ADVICE[:-1]}"
        )
        return Ending(point.weights, point.value, False, reason)

    def notes(self, point: Point, step: Floats) -> list[str]:
        """At a true minimum, the last step is short, and going on along it raises J."""
        if not (self._criterion.facts.convex and self._is_free(point.weights + step)):
            return []
        if self._criterion.at(step).reach < 0.05:
            return []
        near, far = (self._criterion.at(point.weights + length * step) for length in (1, 8))
        falls = far.value <= point.value * (1 + ROUNDING) and near.gradient @ step < 0
        if not (falls and point.value > 0):
            return []
        return [
            "Some samples are separable from the other class or classes. J is as low as it gets, "
            f"but with no penalty some weights have no finite best value. {_ADVICE}"
        ]
