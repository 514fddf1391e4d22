"""The derivatives of a loss of predictors η = Y·c, such as Yᵀ·slope and YᵀDY.

Where the predictors read X in place, the only kernel of the spec's own is the element-wise
`loss_terms`. Otherwise Y is the score's gradient, made a block of rows at a time.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache, partial, reduce
from typing import TypeVar

import numpy as np

from prspec.arrays import Floats, Integers, Rows
from prspec.kernels import interface, threads
from prspec.kernels.design.coefficients import Coefficients
from prspec.kernels.design.derivatives import Derivatives, LossSums
from prspec.kernels.design.features import FeatureMatrix, every_row, gram_work
from prspec.kernels.design.hinges import Hinges
from prspec.kernels.problem import LossTerms, Problem
from prspec.language.structure import structure_of

R = TypeVar("R")

#: The values in a block of rows: it is read twice, the second time from the cache.
_BLOCK_VALUES = 1 << 18
#: The values in a block of a Y that is made, or of the curvatures between predictors.
_MADE_VALUES = 1 << 20
#: A piece's own result costs about this many multiply-adds for each value, in fresh memory.
_RESULT_COST = 100
#: For rows with so many values, the predictors take little room, and are dear to find again.
_WIDE = 16
#: Up to this many predictors, the diagonal of D is exact. Beyond, two vectors of signs estimate it.
_EXACT_DIAGONAL, _SIGN_PATTERNS = 3, 61


def has_design(problem: Problem) -> bool:
    return structure_of(problem.spec).in_place or problem.kernels.has(interface.DESIGN)


class Design(Derivatives):
    """For a score that is not linear in the weights, YᵀDY is Gauss and Newton's approximation."""

    def __init__(
        self, problem: Problem, centre: Floats | None = None, radius: float | None = None
    ) -> None:
        """Features are measured from `centre`. With `radius`, the loss's hinges are smoothed."""
        super().__init__(problem)
        self.centre, self.radius, self._rows = centre, radius, problem.samples.rows
        self.in_place = structure_of(problem.spec).in_place
        self.coefficients = Coefficients.of(problem.shapes, problem.constants)
        self._count = self.coefficients.linear + self.coefficients.bare
        self._features = FeatureMatrix(problem.samples.X, centre) if self.in_place else None
        #: The predictors of all the samples at the weights of the last product, and their D.
        self._kept: tuple[Floats, Floats, Floats | None] | None = None
        #: The coefficients of the last pass for the loss, and the predictors that it found.
        self._seen: tuple[Floats, Floats] | None = None
        self._kept_diagonal: tuple[Floats, Floats] | None = None
        self._kept_coefficients: tuple[Floats, Floats, Floats] | None = None

    @cached_property
    def hinges(self) -> Hinges:
        return Hinges.of(self.problem, self._rows)

    # Blocks of rows.

    def _over(
        self, function: Callable[[slice], R], work: float = 0, result: int = 0
    ) -> Iterator[R]:
        """Call `function`, in threads, on pieces that are each worth a `result` of that size."""
        work = work or self.problem.row_work / self.problem.pace
        least = (result or self.problem.size) / work
        least = math.ceil(max(8 * least, min(_RESULT_COST * least, len(self._rows) / 2)))
        pieces = threads.slices(len(self._rows), work, least)
        if len(pieces) > 1 and not self.problem.spec.grouped:
            self.problem.limit_of_terms()  # validated now, not by several threads at once

        def quietly(piece: slice) -> R:
            with np.errstate(all="ignore"):
                return function(piece)

        return threads.in_order(quietly, pieces, self.problem.threads)

    def _parts(self, piece: slice, values: float = 0) -> list[slice]:
        """Blocks of an even length, for rows that each need so many `values` besides Y's."""
        width, features = self.coefficients.width, self._features
        if features and not features.sparse and not values:
            length = max(_BLOCK_VALUES / (width + 4 * self._count), 8 * self._count, 32)
        else:
            length = _MADE_VALUES / max(values, 4 * self._count if features else width)
        step = 2 * math.ceil(length / 2)
        return [
            slice(at, min(at + step, piece.stop)) for at in range(piece.start, piece.stop, step)
        ]

    def matrix(self, part: slice | Integers, weights: Floats) -> tuple[FeatureMatrix, Rows]:
        """A matrix that holds some samples' rows of Y, and where it does."""
        if self._features:
            return self._features, self._rows[part]
        Y = self.problem.design(self._rows[part], weights)
        return FeatureMatrix(Y), every_row(Y)

    def jacobian(self, part: slice | Integers, weights: Floats) -> Floats:
        """For one score: its gradient in the weights, in a row for each sample."""
        if self._features is None:
            return self.problem.design(self._rows[part], weights)
        return self.coefficients.pull_back_rows(self._features.dense(self._rows[part]))

    def _with_bare(self, linear: Floats, bare: Floats) -> Floats:
        if not len(bare):
            return linear
        return np.vstack([linear, np.repeat(bare[:, None], linear.shape[1], axis=1)])

    def _coefficients_at(self, weights: Floats) -> tuple[Floats, Floats]:
        """Kept, since every block of rows asks for them."""
        kept = self._kept_coefficients
        if kept is None or not np.array_equal(kept[0], weights):
            W, bare = self.coefficients(weights)
            kept = self._kept_coefficients = weights.copy(), np.asfortranarray(W), bare
        return kept[1:]

    def _zeros(self, count: int) -> Floats:
        features = self._features
        return features.zeros(count) if features else np.zeros((count, self.coefficients.width))

    def predictors(self, part: slice, weights: Floats) -> Floats:
        """A row for each predictor, and a column for each sample."""
        rows, (W, bare) = self._rows[part], self._coefficients_at(weights)
        if self._seen and self._seen[0] is W:
            return np.ascontiguousarray(self._seen[1][:, part])
        if self._features:
            return self._with_bare(self._features.times(rows, W), bare)
        problem = replace(self.problem, samples=self.problem.samples.only(rows))
        return self._with_bare(problem.outputs(interface.SCORES, weights, len(W))[0], bare)

    def terms(self, part: slice, predictors: Floats, direction: Floats | None = None) -> LossTerms:
        if self.radius is None:
            return super().terms(part, predictors, direction)
        found = self.hinges.smoothed(part, predictors[0], self.radius)
        return LossTerms(found[0], found[1:2], found[2:3])

    def all_predictors(self, weights: Floats) -> Floats:
        W = self._coefficients_at(weights)[0]
        if self._seen and self._seen[0] is W:
            return self._seen[1]
        return np.hstack([*self._over(lambda piece: self.predictors(piece, weights))])

    # Sums over the samples.

    def loss(self, weights: Floats) -> LossSums:
        if not self.in_place and self.radius is None and self.problem.facts.linear:
            return super().loss(weights)  # the spec's own kernel need not store Y
        W, self._seen = self._coefficients_at(weights)[0], None  # before the threads ask for them
        is_wide = self._features and self._features.stored > _WIDE * self._count**0.5
        seen = np.empty((self._count, len(self._rows))) if is_wide else None
        pieces = self._over(partial(self._loss, weights, seen))
        sums, by_row, by_bare, max_score = next(pieces)
        for more in pieces:
            sums, by_row, by_bare = _added([sums, by_row, by_bare], more[:3])
            max_score = np.maximum(max_score, more[3])
        gradient = self.coefficients.pull_back(by_row, by_bare)
        self._seen = None if seen is None else (W, seen)
        if not self.problem.facts.linear:
            # Only that kernel sees inside the score, but it rounds the gradient out of Y's span.
            return LossSums(
                float(sums[0]),
                gradient,
                self.problem.loss(weights, with_gradient=False).max_score,
                sums[1:],
            )
        return LossSums(float(sums[0]), gradient, float(max_score), sums[1:])

    def _loss(self, weights: Floats, seen: Floats | None, piece: slice) -> list[Floats]:
        (W, bare), parts = self._coefficients_at(weights), self._parts(piece)
        by_row, by_bare, sums = self._zeros(len(W)), np.zeros(len(bare)), np.zeros(4)
        found, max_score = self.predictors(parts[0], weights), np.zeros(())
        for part, ahead in zip(parts, [*parts[1:], None], strict=True):
            slope, more = self._slopes_and_sums(part, found)
            sums += more
            if seen is not None:
                seen[:, part] = found
            max_score = np.maximum(max_score, np.abs(found).max())
            if len(bare):
                by_bare += slope[len(W) :].sum(axis=1)
            Y, rows = self.matrix(part, weights)
            if self._features and ahead:
                found = Y.combine_and_times(rows, slope[: len(W)], by_row, self._rows[ahead], W)
                found = self._with_bare(found, bare)
            else:
                Y.combine(rows, slope[: len(W)], by_row)
                found = self.predictors(ahead, weights) if ahead else found
        return [sums, by_row, by_bare, max_score]

    def precise_gradient(self, weights: Floats) -> Floats:
        """In extended precision, free of the cancellation that nearly dependent columns cause."""
        W, bare = self.coefficients(weights)
        by_row, by_bare = np.zeros(W.shape, np.longdouble), np.zeros_like(bare)
        for part in self._parts(slice(0, len(self._rows)), 4 * W.shape[1]):
            matrix, rows = self.matrix(part, weights)
            Y = FeatureMatrix(matrix.X).dense(rows) - np.append(matrix.centre, np.longdouble(0))
            found = self.predictors(part, np.zeros_like(weights)) if not self.in_place else 0
            found = self._with_bare((W @ Y.T).astype(np.float64), bare) + found
            slope = self.terms(part, found).slope * self.shares(part)
            by_row, by_bare = by_row + slope[: len(W)] @ Y, by_bare + slope[len(W) :].sum(axis=1)
        return self.coefficients.pull_back(by_row.astype(np.float64), by_bare)

    def moments(self, weights: Floats) -> Floats:
        return self._slopes_and_sums(slice(0, len(self._rows)), self._at(weights)[0])[1][1:]

    def combination(self, factors: Floats, weights: Floats) -> Floats:
        """For one score: the sum of its gradients, each times its sample's factor."""

        def over(piece: slice) -> Floats:
            total = np.zeros((1, self.coefficients.width))
            for part in self._parts(piece):
                if len(used := part.start + np.flatnonzero(factors[part])):
                    Y, rows = self.matrix(used, weights)
                    Y.combine(rows, factors[None, used], total)
            return total

        return self.coefficients.pull_back(reduce(np.add, self._over(over)), np.zeros(0))

    def _at(self, weights: Floats) -> tuple[Floats, Floats | None]:
        """All the predictors, and if there is one, each sample's weighted curvature in it."""
        if self._kept is None or self._kept[0] is not weights:
            found, whole = self.all_predictors(weights), slice(0, len(self._rows))
            D = self.terms(whole, found).curvature * self.shares(whole) if len(found) == 1 else None
            self._kept = weights, found, D
        return self._kept[1:]

    def product(self, weights: Floats, directions: Floats, metric: bool = False) -> Floats:
        if not (self.in_place or metric or self.radius) and self.problem.facts.linear:
            return super().product(weights, directions)
        changes = [self.coefficients(direction, change=True) for direction in directions]
        rows_of_W, bare = zip(*changes, strict=True)
        found, D = (None, None) if metric else self._at(weights)
        count, linear = len(directions), self.coefficients.linear
        W = np.asfortranarray(np.vstack(rows_of_W) if count > 1 else rows_of_W[0])

        def over(piece: slice) -> list[Floats]:
            by_row, by_bare = self._zeros(len(W)), np.zeros((count, self.coefficients.bare))
            for part in self._parts(piece, 4 * len(W) if count > 1 else 0):
                Y, rows = self.matrix(part, weights)
                Y, rows = Y.for_products(rows) if len(W) > 1 else (Y, rows)
                moved = Y.times(rows, W)
                if D is not None:
                    moved *= D[:, part]
                    Y.combine(rows, moved, by_row)
                    continue
                pairs = zip(moved.reshape(count, linear, -1), bare, strict=True)
                bent = [self._with_bare(*change) for change in pairs]
                if found is not None:
                    bent = [self.terms(part, found[:, part], change).curvature for change in bent]
                moved = (np.array(bent) if count > 1 else bent[0][None]) * self.shares(part)
                Y.combine(rows, moved[:, :linear].reshape(len(W), -1), by_row)
                by_bare += moved[:, linear:].sum(axis=2)
            return [by_row, by_bare]

        work = count * self.problem.row_work / self.problem.pace
        by_row, by_bare = reduce(_added, self._over(over, work, directions.size))
        products = [*map(self.coefficients.pull_back, by_row.reshape(count, linear, -1), by_bare)]
        return np.array(products) if count > 1 else products[0][None]

    def _curved_at(self, part: slice, weights: Floats) -> Floats:
        """Predictors at which the curvature is that at `weights`."""
        if self.problem.facts.loss == "quadratic" and self.problem.facts.linear:
            return np.zeros((self._count, part.stop - part.start))
        if self._kept and self._kept[0] is weights:
            return np.ascontiguousarray(self._kept[1][:, part])
        return self.predictors(part, weights)

    def _curvatures(self, part: slice, weights: Floats, metric: bool) -> Floats:
        """D: each sample's weighted Hessian in its predictors, with the samples last."""
        units = np.eye(self._count)
        if metric:
            return units[:, :, None] * self.shares(part)
        found = self._curved_at(part, weights)
        return np.multiply(
            [self._along(part, found, u).curvature for u in units], self.shares(part)
        )

    def hessian(
        self, weights: Floats, only: Integers | None = None, metric: bool = False
    ) -> Floats:
        columns, c = (None, self.coefficients) if only is None else self.coefficients.only(only)
        down, across = np.nonzero((np.eye if metric else np.tri)(c.linear))

        def over(piece: slice) -> list[Floats]:
            sums: list[Floats] = []
            for part in self._parts(piece, self._count**2 + (0 if only is None else c.width)):
                (Y, rows), D = self.matrix(part, weights), self._curvatures(part, weights, metric)
                new = [Y.gram(rows, D[down, across], columns)]
                if c.bare:
                    mixed = Y.combine(rows, D[c.linear :, : c.linear].reshape(-1, len(rows)))
                    mixed = mixed if columns is None else mixed[:, [*columns, -1]]
                    new += [mixed.reshape(c.bare, -1), D[c.linear :, c.linear :].sum(axis=2)]
                sums = _added(sums, new)
            return sums

        work, result = self.gram_work(c.width), len(down) * c.width**2
        blocks, *edge = reduce(_added, self._over(over, work, result))
        matrix = blocks[0]
        if c.linear > 1:
            matrix = np.zeros((c.linear, c.width, c.linear, c.width))
            matrix[down, :, across] = matrix[across, :, down] = blocks
            matrix = matrix.reshape(c.linear * c.width, -1)
        if edge:
            matrix = np.block([[matrix, edge[0].T], edge])
        return c.pull_back_matrix(matrix)

    def gram_work(self, width: int) -> float:
        """What a row adds to the cost of the Hessian over so many columns."""
        c, features = self.coefficients, self._features
        stored = min(features.stored, width) if features else width
        return c.linear * (c.linear + 1) / 2 * gram_work(width, stored) + 4 * self._count**2

    def own_curvatures(self, part: slice, weights: Floats, damping: float = 0) -> Floats:
        """The size of D's diagonal, at a cost that grows only as the number of predictors."""
        if (kept := self._kept_diagonal) and kept[0] is weights and not damping:
            return kept[1][:, part]
        found = self._curved_at(part, weights)
        if self._count <= _EXACT_DIAGONAL:
            units = np.eye(self._count)
            total = np.array(
                [self._along(part, found, u).curvature[k] for k, u in enumerate(units)]
            )
        else:  # the signs differ among the samples, so that their errors cancel in a sum
            signs = _signs(self._count).take(np.arange(part.start, part.stop) % _SIGN_PATTERNS, 2)
            total = signs[0] * self.terms(part, found, signs[0]).curvature
            total += signs[1] * self.terms(part, found, signs[1]).curvature
        return np.asarray((np.abs(total) + damping) * self.shares(part))

    def diagonal(self, weights: Floats, metric: bool = False) -> Floats:
        if not self.is_cheap:
            return super().diagonal(weights)
        return self.column_sums(weights, metric, power=2)

    def column_sums(self, weights: Floats, metric: bool = False, power: int = 1) -> Floats:
        """Of a power of Y's entries, each times its predictor's own curvature."""
        c = self.coefficients
        shape = self._count, len(self._rows)  # a preconditioner will ask for D again
        own = np.empty(shape) if math.prod(shape) <= 4 * _MADE_VALUES and not metric else None

        def over(piece: slice) -> list[Floats]:
            by_row, by_bare = self._zeros(c.linear), np.zeros(c.bare)
            for part in self._parts(piece):
                Y, rows = self.matrix(part, weights)
                if metric:
                    D = np.tile(self.shares(part), (self._count, 1))
                else:
                    D = self.own_curvatures(part, weights)
                    if own is not None:
                        own[:, part] = D
                Y.combine(rows, D[: c.linear], by_row, squared=power == 2)
                by_bare += D[c.linear :].sum(axis=1)
            return [by_row, by_bare]

        by_row, by_bare = reduce(_added, self._over(over))
        if own is not None:
            self._kept_diagonal = weights, own
        return c.pull_back(by_row, by_bare, power)

    def diagonal_blocks(self, weights: Floats, columns: Integers | None, damping: float) -> Floats:
        """YᵀDY for each linear predictor by itself, over some columns and the constant."""
        linear = self.coefficients.linear
        width = self.coefficients.width if columns is None else len(columns) + 1

        def block(part: slice) -> Floats:
            Y, rows = self.matrix(part, weights)
            return Y.gram(rows, self.own_curvatures(part, weights, damping)[:linear], columns)

        def over(piece: slice) -> Floats:
            return reduce(np.add, map(block, self._parts(piece, width + 4 * self._count)))

        return reduce(np.add, self._over(over, linear * gram_work(width, width), linear * width**2))

    @property
    def is_cheap(self) -> bool:
        """Whether making Y costs about as much as a pass of the spec's own kernels."""
        return self.in_place or self.coefficients.width <= max(2000, 4 * self.problem.row_work)


@lru_cache(4)
def _signs(count: int) -> Floats:
    """The squares of each pair add up to 1."""
    return np.random.default_rng(0).choice([-(0.5**0.5), 0.5**0.5], (2, count, _SIGN_PATTERNS))


def _added(left: list[Floats], right: list[Floats]) -> list[Floats]:
    return [np.add(u, v, out=u) for u, v in zip(left, right, strict=True)] if left else right
