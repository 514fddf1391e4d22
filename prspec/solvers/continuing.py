"""`update: auto` on data that come in pieces.

The rows of earlier pieces are gone. In their place stands the second-order expansion of their loss,
each piece's about the weights that it led to. A quadratic loss loses nothing by this.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels import threads
from prspec.kernels.problem import Evaluation, Problem
from prspec.language import Auto
from prspec.solvers.centring import Centring, origin_for
from prspec.solvers.criterion import Criterion
from prspec.solvers.dispatch import solve_centred
from prspec.solvers.factors import in_units, units_of
from prspec.solvers.outcome import Monitor, Outcome

#: A plain fit leaves an expansion too, where that takes about a millisecond and little space.
_FREE_WORK, _FREE_WEIGHTS = 2e7, 128
_A_RULE = "state a rule, such as `update: {rule: adam}`"


@dataclass(frozen=True)
class Expansion:
    """The weighted sum of the losses of rows with a total weight of `mass`, near `centre`."""

    centre: Floats
    mass: float
    value: float
    gradient: Floats
    hessian: Floats
    #: All the above are for columns that are measured from here, as `Centring` does.
    origin: Floats

    @classmethod
    def empty(cls, centre: Floats, origin: Floats | None = None) -> "Expansion":
        zeros, hessian = np.zeros(len(centre)), np.zeros((len(centre), len(centre)))
        return cls(centre, 0.0, 0.0, zeros, hessian, zeros if origin is None else origin)

    def about(self, centre: Floats) -> "Expansion":
        step = centre - self.centre
        bend = self.hessian @ step
        value = self.value + float((self.gradient + bend / 2) @ step)
        return replace(self, centre=centre, value=value, gradient=self.gradient + bend)

    def including(self, piece: Criterion, weights: Floats) -> "Expansion":
        problem, earlier = piece.problem, self.about(weights)
        with threads.one_blas_thread(), np.errstate(all="ignore"):
            loss, hessian = problem.loss(weights), piece.loss_matrix(weights)
            if not np.isfinite(hessian).all():  # as for |r|^1.5 at r = 0
                hessian = piece.metric(weights, whole=True)
            if not piece.facts.convex and piece.facts.loss != "quadratic":
                hessian = _curving_up(hessian)
        return Expansion(
            weights,
            earlier.mass + problem.samples.mass,
            earlier.value + loss.value / problem.scale,
            earlier.gradient + loss.gradient / problem.scale,
            earlier.hessian + hessian / problem.scale,
            self.origin,
        )


def _curving_up(matrix: Floats) -> Floats:
    """A loss may be concave in places, but an expansion that is would have no minimum."""
    units = units_of(matrix)
    values, vectors = np.linalg.eigh(in_units(matrix, units))
    root = vectors * np.sqrt(np.abs(values)) * units[:, None]
    return np.asarray(root @ root.T)


class _Continued(Criterion):
    """J over this piece and the earlier ones."""

    has_triangle = False

    def __init__(self, problem: Problem, earlier: Expansion, like: Criterion) -> None:
        super().__init__(problem, like)
        self._earlier, self._matrix = earlier, problem.scale * earlier.hessian

    def evaluate(self, weights: Floats, *, with_gradient: bool) -> Evaluation:
        own = super().evaluate(weights, with_gradient=with_gradient)
        earlier, scale = self._earlier.about(weights), self.problem.scale
        return own._replace(
            value=own.value + scale * earlier.value,
            gradient=own.gradient + scale * earlier.gradient,
        )

    def loss_matrix(self, weights: Floats) -> Floats:
        return super().loss_matrix(weights) + self._matrix

    def loss_product(self, weights: Floats) -> Callable[[Floats], Floats]:
        own = super().loss_product(weights)
        return lambda direction: own(direction) + self._matrix @ direction

    def loss_diagonal(self, weights: Floats) -> Floats:
        return super().loss_diagonal(weights) + self._matrix.diagonal()

    def loss_triangle(self, weights: Floats, *, turned: bool = False) -> None:
        return None

    def thinned(self, stride: int) -> Criterion:
        return self


def after_fit(criterion: Criterion, weights: Floats) -> dict[str, Any]:
    """What lets pieces follow a plain fit. All the runs of one fit give the same names."""
    problem = criterion.problem
    work = problem.samples.X.shape[0] * problem.samples.rivals * problem.size**2
    if not (problem.in_memory and problem.facts.smooth_and_linear):
        return {}
    if problem.size > _FREE_WEIGHTS or work > _FREE_WORK:
        return {}
    centring = Centring(criterion, origin := origin_for(criterion))
    weights = centring.inward(weights)
    return vars(Expansion.empty(weights, origin).including(centring.criterion, weights))


def minimise_with_piece(
    problem: Problem,
    start: Floats,
    memory: Mapping[str, Any] | None,
    settings: Auto,
    monitor: Monitor,
) -> tuple[Outcome, dict[str, Any]]:
    """`memory` is None for the first piece, and then what the last call returned."""
    piece, name = Criterion(problem), problem.spec.name
    if not piece.facts.smooth_and_linear:
        raise TrainingError(
            f"`{name}` is not known to be smooth with linear scores, so `update: auto` needs "
            f"all the data at once. Use `fit`, or {_A_RULE}."
        )
    if not piece.forms_matrix:
        raise TrainingError(
            f"in pieces, `update: auto` carries a Hessian forward, and {problem.size:,} weights "
            f"are too many for that. Use `fit`, or {_A_RULE}."
        )
    if memory is not None and not memory:
        raise TrainingError(
            "this model has kept nothing of its earlier rows to go on from. Give those rows to "
            "`partial_fit` instead of `fit`: the weights are the same, and later pieces can follow."
        )
    if memory and memory["mass"]:
        # An estimator that 0.1.0 pickled has no origin.
        earlier = Expansion(**{"origin": np.zeros_like(start), **memory})
        mass = earlier.mass + problem.samples.mass
        scale = problem.scale * (
            problem.samples.mass / mass if problem.spec.reduce == "mean" else 1
        )
        whole = replace(problem, scale=scale, constants={**problem.constants, "n": mass})
        centring = Centring(Criterion(whole, piece), earlier.origin)
        piece = centring.criterion
        criterion: Criterion = _Continued(piece.problem, earlier, piece)
    else:
        centring = Centring(piece, origin := origin_for(piece))
        earlier = Expansion.empty(centring.inward(start), origin)
        criterion = piece = centring.criterion
    outcome = solve_centred(criterion, centring, earlier.centre, settings, monitor)
    return outcome, vars(earlier.including(piece, centring.inward(outcome.weights)))
