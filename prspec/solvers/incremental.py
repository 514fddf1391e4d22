"""`update: auto` on data that come in pieces, by an incremental quadratic approximation.

The rows of earlier pieces are gone. In their place stands the second-order expansion of their loss,
each piece's about the weights that it led to. A quadratic loss loses nothing by this.

An expansion says nothing of a class that its piece lacks: the loss is flat there. Such a piece is
kept as the mean and covariance of each class, and points with those moments stand in for its rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.errors import TrainingError
from prspec.kernels import linalg
from prspec.kernels.design.derivatives import LossSums
from prspec.kernels.design.features import FeatureMatrix
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples
from prspec.solvers.centring import Centring
from prspec.solvers.hessians import most_for_a_matrix
from prspec.solvers.objective import Objective, Point

#: A plain fit leaves an expansion too, where that takes about a millisecond and little space.
_FREE_WORK, _FREE_WEIGHTS = 2e7, 128
#: An expansion is a Gram matrix, with no rows left to measure narrower directions on.
_RESOLUTION = 3e-7
#: Until two classes have this many rows, no boundary is near its place.
_FEW_ROWS = 10
#: A class is missing by more than chance if this many of its rows were due since its last.
_OVERDUE = 7
#: The least number of pairs of points that stand in for a class.
_POINTS = 100
_A_RULE = "state a rule, such as `update: {rule: adam}`"


@dataclass(frozen=True)
class Expansion:
    """The weighted sum of the losses of rows with a total weight of `mass`, near `centre`.

    The fields' names are those of the model file.
    """

    centre: Floats
    mass: float
    value: float
    gradient: Floats
    hessian: Floats
    #: For each weight, the centre of its column. All the above are in centred weights.
    origin: Floats

    @classmethod
    def empty(cls, centre: Floats, origin: Floats) -> "Expansion":
        return cls(centre, 0.0, 0.0, np.zeros(len(centre)), np.zeros((len(centre),) * 2), origin)

    def about(self, centre: Floats) -> "Expansion":
        step = centre - self.centre
        bend = self.hessian @ step
        value = self.value + float((self.gradient + bend / 2) @ step)
        return replace(self, centre=centre, value=value, gradient=self.gradient + bend)

    def including(self, piece: Objective, weights: Floats) -> "Expansion":
        problem, earlier = piece.problem, self.about(weights)
        loss, hessian = piece.loss(weights), piece.loss_matrix(weights)
        if not np.isfinite(hessian).all():  # as for |r|^1.5 at r = 0
            hessian = piece.loss_matrix(weights, metric=True)
        if not piece.convex and problem.facts.loss != "quadratic":
            hessian = linalg.made_positive(hessian)[0]  # or the expansion would have no minimum
        return Expansion(
            weights,
            earlier.mass + problem.total_weight,
            earlier.value + loss.value / problem.scale,
            earlier.gradient + loss.gradient / problem.scale,
            earlier.hessian + hessian / problem.scale,
            self.origin,
        )


@dataclass(frozen=True, eq=False)
class _Continued(Objective):
    """J over this piece and the earlier ones."""

    earlier: Expansion = field(kw_only=True)

    @property
    def resolution(self) -> float:
        return _RESOLUTION

    @cached_property
    def _matrix(self) -> Floats:
        return self.problem.scale * self.earlier.hessian

    def loss(self, weights: Floats) -> LossSums:
        own, earlier, scale = super().loss(weights), self.earlier.about(weights), self.problem.scale
        value, gradient = own.value + scale * earlier.value, own.gradient + scale * earlier.gradient
        return own._replace(value=value, gradient=gradient)

    def loss_matrix(
        self, weights: Floats, only: Integers | None = None, *, metric: bool = False
    ) -> Floats:
        earlier = self._matrix if only is None else self._matrix[np.ix_(only, only)]
        return super().loss_matrix(weights, only, metric=metric) + earlier

    def loss_product(self, weights: Floats, directions: Floats, *, metric: bool = False) -> Floats:
        return super().loss_product(weights, directions, metric=metric) + directions @ self._matrix

    def loss_diagonal(self, weights: Floats, *, metric: bool = False) -> Floats:
        return super().loss_diagonal(weights, metric=metric) + self._matrix.diagonal()

    def gradient_noise(self, point: Point) -> Floats:
        sizes = np.abs(point.weights) + np.abs(self.earlier.centre)
        return np.asarray(
            super().gradient_noise(point) + linalg.EPSILON * abs(self._matrix) @ sizes
        )

    def thinned(self, stride: int) -> Objective:
        return self


def memory_without_rows(
    problem: Problem, start: Floats, memory: Mapping[str, Floats] | None
) -> dict[str, Floats]:
    """For a pair of classes of which a piece has no row."""
    kept = dict(memory or vars(Expansion.empty(start, np.zeros_like(start))))
    classes = _ClassMoments.of(Objective(problem), kept)
    return kept | classes.stored if classes else kept


def memory_after_fit(objective: Objective, weights: Floats) -> dict[str, Floats]:
    """What lets pieces follow a plain fit. All the runs of one fit give the same names."""
    problem = objective.problem
    work = problem.samples.X.shape[0] * problem.samples.rivals * problem.size**2
    if not (problem.in_memory and problem.facts.smooth_and_linear):
        return {}
    if problem.size > _FREE_WEIGHTS or work > _FREE_WORK:
        return {}
    objective, origin = _storable(objective)
    weights = objective.inward(weights)
    return vars(Expansion.empty(weights, origin).including(objective, weights))


def _storable(objective: Objective) -> tuple[Objective, Floats]:
    """With a centre for each weight, which needs a weight for each column."""
    origin, centring = np.zeros(objective.size), objective.centring
    if centring is None or (centring.coefficients.owners < 0).any():
        return (replace(objective, centring=None) if centring else objective), origin
    origin[centring.coefficients.owners[:, :-1]] = centring.centre
    return objective, origin


class Pieces:
    """One piece, with what is left of those before it."""

    def __init__(
        self,
        problem: Problem,
        start: Floats,
        memory: Mapping[str, Floats] | None,
        class_rows: Floats | None,
    ) -> None:
        _check(problem, memory)
        piece = Objective(problem)
        if memory and (memory["mass"] or np.any(memory.get("class_moments", 0))):
            names = (entry.name for entry in fields(Expansion))
            self._earlier = Expansion(**{name: memory[name] for name in names})  # type: ignore[arg-type]
            if self._earlier.origin.any():
                assert piece.design is not None
                centre = self._earlier.origin[piece.design.coefficients.owners[0, :-1]]
                piece = Objective(problem, Centring.of(problem, centre))
        else:
            piece, origin = _storable(replace(piece, centring=Centring.of(problem)))
            problem, self._earlier = piece.problem, Expansion.empty(piece.inward(start), origin)
        self._piece, self.start = piece, self._earlier.centre
        self._classes = _ClassMoments.of(piece, memory or {}, class_rows)
        self._class_rows = class_rows
        self.objective, samples = piece, problem.samples
        stand_ins = self._classes.points(samples.rivals) if self._classes else None
        if self._earlier.mass or stand_ins:
            joined = _joined(samples, stand_ins) if stand_ins else samples
            total = float(self._earlier.mass + joined.total_weight)
            scale = problem.scale * (
                samples.total_weight / total if problem.spec.reduce == "mean" else 1
            )
            constants = {**problem.constants, "n": total}
            whole = replace(problem, samples=joined, scale=scale, constants=constants)
            self._piece = replace(piece, problem=replace(whole, samples=samples))
            self.objective = _Continued(whole, piece.centring, earlier=self._earlier)

    def memory_at(self, weights: Floats) -> dict[str, Floats]:
        piece, weights = self._piece, self._piece.inward(weights)
        if self._classes is None:
            return vars(self._earlier.including(piece, weights))
        classes, lopsided = self._classes.after(piece.problem.samples, self._class_rows)
        expansion = (
            self._earlier.about(weights) if lopsided else self._earlier.including(piece, weights)
        )
        return vars(expansion) | classes.stored


@dataclass(frozen=True)
class _ClassMoments:
    #: For each class: its rows so far, and the rows since the last piece that had it.
    counts: Floats
    #: For each class, the weighted sum of y·yᵀ for y = [x − centre, 1], over the lopsided pieces.
    moments: Floats
    centre: Floats
    #: Each class as the kernels know it.
    targets: Floats

    @classmethod
    def of(
        cls, piece: Objective, memory: Mapping[str, Floats], class_rows: Floats | None = None
    ) -> "_ClassMoments | None":
        """None where expansions lose nothing, or a row is more than its class and features."""
        problem, width = piece.problem, piece.problem.samples.X.shape[1]
        if (
            not problem.spec.has_classes
            or problem.spec.columns
            or problem.facts.loss == "quadratic"
        ):
            return None
        count = max(problem.score_count, problem.samples.rivals + 1)
        targets = np.arange(count) if count > 2 or problem.score_count > 1 else np.array([-1, 1])
        counts = np.zeros((2, count if class_rows is None else len(class_rows)))
        counts[0] = _FEW_ROWS if memory.get("mass") else 0  # a plain fit has had every class
        moments = memory.get("class_moments", np.zeros((count, width + 1, width + 1)))
        centre = piece.centring.centre if piece.centring else np.zeros(width)
        return cls(memory.get("class_counts", counts), moments, centre, targets.astype(np.float64))

    @property
    def stored(self) -> dict[str, Floats]:
        return {"class_counts": self.counts, "class_moments": self.moments}

    def after(self, samples: Samples, class_rows: Floats | None) -> tuple["_ClassMoments", bool]:
        """With one more piece, and whether that is so lopsided that it went into the moments."""
        rows = samples.rows_of_X(samples.rows[:: samples.rivals])
        members = samples.target[rows] == self.targets[:, None]
        new = members.sum(axis=1) if class_rows is None else class_rows
        seen = self.counts[0] + new
        since = np.where(new > 0, 0, self.counts[1] + len(rows))
        overdue = (since * seen / seen.sum()).max() > _OVERDUE
        lopsided = bool(overdue or seen.min() == 0 or np.sort(seen)[-2] < _FEW_ROWS)
        moments = self.moments
        if lopsided:
            factors = members * samples.weights_of(samples.rows[:: samples.rivals])
            moments = moments + FeatureMatrix(samples.X, self.centre).gram(rows, factors)
        return replace(self, counts=np.array([seen, since]), moments=moments), lopsided

    def points(self, rivals: int) -> Samples | None:
        """Weighted points that have the moments exactly, and are otherwise as a Gaussian's."""
        X, target, weight = [], [], []
        for label, moments in zip(self.targets, self.moments, strict=True):
            if total := moments[-1, -1]:
                mean = moments[-1, :-1] / total
                covariance = moments[:-1, :-1] / total - np.outer(mean, mean)
                root = linalg.cholesky(covariance, np.sqrt(moments.diagonal()[:-1] / total)).root
                pairs = max(_POINTS, 2 * len(root))
                draws = np.random.default_rng(0).normal(size=(pairs, len(root)))
                spread = np.linalg.qr(draws)[0] * np.sqrt(pairs) @ root
                X += [self.centre + mean + spread, self.centre + mean - spread]
                target += [label] * 2 * pairs
                weight += [total / pairs / 2] * 2 * pairs
        return Samples.of(np.vstack(X), target, np.array(weight), rivals) if X else None


def _joined(*parts: Samples) -> Samples:
    """As one dense matrix."""
    taken = [(part, part.rows[:: part.rivals]) for part in parts]
    blocks = [(part.X[part.rows_of_X(rows)], part.sparse) for part, rows in taken]
    X = np.vstack([block.toarray() if sparse else block for block, sparse in blocks])
    target = np.concatenate([part.target[part.rows_of_X(rows)] for part, rows in taken])
    weight = np.concatenate([part.weights_of(rows) for part, rows in taken])
    return Samples.of(X, target, weight, parts[0].rivals)


def _check(problem: Problem, memory: Mapping[str, Floats] | None) -> None:
    if not problem.facts.smooth_and_linear:
        raise TrainingError(
            f"`{problem.spec.name}` is not known to be smooth with linear scores, so "
            f"`update: auto` needs all the data at once. Use `fit`, or {_A_RULE}."
        )
    if problem.size > most_for_a_matrix(Objective(problem)):
        raise TrainingError(
            f"in pieces, `update: auto` carries a Hessian forward, and {problem.size:,} weights "
            f"are too many for that. Use `fit`, or {_A_RULE}."
        )
    if memory is not None and not memory:
        raise TrainingError(
            "this model has kept nothing of its earlier rows to go on from. Give those rows to "
            "`partial_fit` instead of `fit`: the weights are the same, and later pieces can follow."
        )
