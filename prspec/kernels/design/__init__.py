"""Sums over the rows of Y, for scores that are linear in the weights: H = YᵀDY and its kin.

Y is never whole. Where its columns are just those of X and a constant, X is read in place.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import Floats, Integers, Rows
from prspec.kernels import cache, threads
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples, read_only

R = TypeVar("R")
#: Some of the rows that were asked for: their place, an array that holds them, and where it does.
Block = tuple[slice, Any, Rows]

#: A block of Y stays in the second-level cache, unless it would be too flat for BLAS.
_BLOCK_VALUES, _LEAST_ROWS, _MOST_VALUES = 60_000, 256, 1 << 20
#: How many multiply-adds BLAS does in the time that a pass over X takes for one.
_BLAS_GAIN = 16
#: Rows with more of their entries stored than this go faster as dense blocks.
_SPARSE_SHARE = 0.25
#: Beyond this width, BLAS is faster than `tiles`.
_WIDEST_TILED = 200


class Design:
    """Needs the kernel `design`. Vectors and matrices come in the order of the weights."""

    def __init__(self, problem: Problem, like: "Design | None" = None) -> None:
        """`like` is a design of the same model and X, whose findings are reused."""
        self.problem = problem
        #: For each score and each column of Y, the place of its weight.
        self.positions: Integers = like.positions if like else problem.class_positions
        #: For each column of Y, the column of [x, 1] that it repeats; None if Y is anything else.
        self.sources: Integers | None = like.sources if like else _sources(problem)
        self._classes, self._width = self.positions.shape
        #: The pairs of scores on and below the diagonal.
        self._pairs = _lower_pairs(self._classes)
        X = problem.samples.X
        self._stored = X.nnz / X.shape[0] if problem.samples.sparse else X.shape[1]
        self._sparse = problem.samples.sparse and self.sources is not None
        self._sparse_products = self._sparse and self._stored < _SPARSE_SHARE * X.shape[1]
        #: The columns that the sums are taken over, the constant included.
        self._inner = 1 + (self._width if self.sources is None else X.shape[1])
        self._columns = np.arange(self._width) if self.sources is None else self.sources

    @property
    def is_cheap(self) -> bool:
        """Whether a sum over the rows of Y costs about as much as a pass of the kernels."""
        return self._sparse or self._width <= 2000 or self._width <= 4 * self._stored

    @property
    def gram_work(self) -> float:
        """What a row adds to the cost of YᵀDY, in the units of `Problem.row_work`."""
        pairs = len(self._pairs[0])
        if self._sparse_products:
            return float(pairs * (20 + 2 * self._stored**2))
        return float(pairs * self._inner * (1 + self._inner / 2 / _BLAS_GAIN))

    @property
    def _native(self) -> Any:
        return cache.native("prspec.kernels.design.native")

    @property
    def _tiles(self) -> Any:
        return cache.native("prspec.kernels.design.tiles")

    def _blocks(self, rows: Rows, *, dense: bool, short: bool = False) -> Iterator[Block]:
        """Unless they must be `short`, blocks that can be read in place are whole."""
        length = max(_LEAST_ROWS, _BLOCK_VALUES // self._inner)
        length = max(1, min(length, _MOST_VALUES // self._inner, len(rows)))
        if self.sources is None:
            buffer = np.empty((length, self._width))
        elif not short:
            length = max(1, len(rows))
        for start in range(0, len(rows), length):
            some = rows[start : start + length]
            if self.sources is None:
                Y, own = self.problem.design(some, buffer), np.arange(len(some), dtype=np.uint32)
                yield slice(start, start + length), read_only(Y), own
                continue
            for place, (X, _, _, own) in self.problem.samples.arguments(some, dense=dense):
                yield slice(start + place.start, start + place.stop), X, own

    def combination(self, rows: Rows, factors: Floats, *, squared: bool = False) -> Floats:
        """Σ factor·y, or with each entry of y squared. `factors` has a row for each score."""
        totals = np.zeros((self._classes, self._inner))
        add = self._native.add_sparse_rows if self._sparse else self._native.add_rows
        for place, Y, some in self._blocks(rows, dense=False):
            for line, total in zip(factors, totals, strict=True):
                add(Y, some, line[place], squared, total)
        result = np.empty(self.problem.size)
        result[self.positions] = totals[:, self._columns]
        return result

    def gram(self, rows: Rows, factors: Floats) -> Floats:
        """Σ y·D·yᵀ, where `factors[c, k]` holds each row's entry (c, k) of D."""

        def piece(part: slice) -> Floats:
            return self._products(rows[part], factors[..., part])

        return self._arranged(self.over_pieces(piece, len(rows)))

    def over_pieces(self, function: Callable[[slice], R], count: int) -> Iterator[R]:
        """Call `function`, in threads, on slices long enough to be worth a matrix each."""
        least = int(max(_LEAST_ROWS, 8 * self.problem.size**2 / self.gram_work))
        pieces = threads.slices(count, self.gram_work, least)
        with threads.one_blas_thread():
            yield from threads.in_order(function, pieces, self.problem.threads)

    def _products(self, rows: Rows, factors: Floats) -> Floats:
        """A block for each of `_pairs`, of which only the lower triangle counts."""
        lines = np.ascontiguousarray(factors[self._pairs])
        if self._inner <= _WIDEST_TILED and not self._sparse_products:
            space = self._tiles.workspace(len(lines), self._inner)
            for place, Y, some in self._blocks(rows, dense=True, short=self._sparse):
                self._tiles.add_products(Y, some, np.ascontiguousarray(lines[:, place]), *space)
            return np.asarray(space[0])
        totals, scaled = np.zeros((len(lines), self._inner, self._inner)), None
        if self._sparse_products:
            for place, Y, some in self._blocks(rows, dense=False):
                for line, half in zip(lines, totals, strict=True):
                    self._native.add_sparse_products(Y, some, line[place], half)
            return totals + totals.swapaxes(1, 2)
        for place, Y, some in self._blocks(rows, dense=True, short=True):
            scaled = np.empty((len(some), self._inner)) if scaled is None else scaled
            for line, total in zip(lines, totals, strict=True):
                top, bottom = self._native.scale_by_sign(Y, some, line[place], scaled)
                # NumPy sees that AᵀA is symmetric, and does half the work.
                if top:
                    total += scaled[:top].T @ scaled[:top]
                if bottom < len(scaled):
                    total -= scaled[bottom:].T @ scaled[bottom:]
        return totals

    def _arranged(self, parts: Iterator[Floats]) -> Floats:
        matrix, total = np.zeros((self.problem.size,) * 2), next(parts, None)
        if total is not None:
            for part in parts:
                total += part
            self._native.arrange(total, *self._pairs, self.positions, self._columns, matrix)
        return matrix

    def masses(self, rows: Rows) -> Floats:
        """What each sample's loss is multiplied by in J."""
        return self.problem.scale * self.problem.samples.weights_of(rows)

    def scores(self, rows: Rows, weights: Floats) -> Floats:
        problem = self.problem
        if rows is not problem.samples.rows:
            problem = replace(problem, samples=problem.samples.only(rows))
        return problem.outputs("scores", weights, self._classes)[0]

    def curvatures(self, rows: Rows, weights: Floats | None) -> Floats:
        """D for `gram`: each sample's weighted Hessian in its scores. The identity for None."""
        masses, identity = self.masses(rows), np.eye(self._classes)
        if weights is None:
            return identity[:, :, None] * masses
        constant = self.problem.facts.loss == "quadratic"
        scores = np.zeros((self._classes, len(rows))) if constant else self.scores(rows, weights)
        units = (np.repeat(unit[:, None], len(rows), axis=1) for unit in identity)
        return np.multiply([self.problem.loss_terms(rows, scores, u)[2] for u in units], masses)

    def _validate(self, weights: Floats | None) -> None:
        """Have the kernels validated now, not by several threads at once."""
        if weights is not None:
            self.problem.kernel("scores")
            self.problem.kernels.get("loss_terms")

    def hessian(self, weights: Floats | None) -> Floats:
        """The Hessian of J without the penalty. For None, the weighted YᵀY."""
        rows = self.problem.samples.rows

        def piece(part: slice) -> Floats:
            some = rows if part == slice(0, len(rows)) else rows[part]
            return self._products(some, self.curvatures(some, weights))

        self._validate(weights)
        return self._arranged(self.over_pieces(piece, len(rows)))

    def diagonal(self, weights: Floats | None) -> Floats:
        """The diagonal of `hessian`, with each sample's curvature taken as positive."""
        rows = self.problem.samples.rows

        def piece(part: slice) -> Floats:
            own = np.einsum("ccs->cs", self.curvatures(rows[part], weights))
            return self.combination(rows[part], np.abs(own), squared=True)

        self._validate(weights)
        return sum(self.problem.over_pieces(piece, 2), np.zeros(self.problem.size))

    def precise_gradient(self, weights: Floats) -> Floats:
        """The loss's gradient, free of the cancellation that nearly dependent columns cause."""
        rows, gradient = self.problem.samples.rows, np.zeros(self.problem.size)
        length = max(1, _MOST_VALUES // self._width)

        def product(A: Floats, vector: Floats) -> Floats:
            out = np.empty(len(A))
            self._native.precise_product(np.ascontiguousarray(A), vector, out)
            return out

        for start in range(0, len(rows), length):
            some = rows[start : start + length]
            Y, scores = self.problem.design(some), self.scores(some, np.zeros_like(weights))
            scores += [product(Y, own) for own in weights[self.positions]]
            slopes = self.masses(some) * self.problem.loss_terms(some, scores).slope
            gradient[self.positions] += [product(Y.T, own) for own in slopes]
        return gradient

    def triangle(self, weights: Floats | None, turned: bool = False) -> Floats | None:
        """R with RᵀR = `hessian`, by QR, so that its condition is not squared.

        None if some sample's curvature is negative, unless that may be `turned` round.
        """
        rows = self.problem.samples.rows
        self._validate(weights)
        return self.root(rows, lambda part: self.curvatures(rows[part], weights), turned)

    def root(
        self, rows: Rows, factors: Callable[[slice], Floats], turned: bool = False
    ) -> Floats | None:
        """The same for `gram`, whose `factors` are asked for a few of the rows at a time."""
        size = self.problem.size
        length = max(2 * size, _BLOCK_VALUES * 2 // size) // self._classes + 1

        def piece(part: slice) -> Floats | None:
            R = np.empty((0, size))
            for start in range(part.start, part.stop, length):
                some = slice(start, min(start + length, part.stop))
                values, vectors = np.linalg.eigh(factors(some).transpose(2, 0, 1))
                values = np.abs(values) if turned else values
                noise = 1e-14 * np.abs(values).max(axis=1, keepdims=True)
                if (values < -noise).any():
                    return None
                roots = vectors * np.sqrt(np.where(values > noise, values, 0))[:, None, :]
                block = np.empty((len(values), self._classes, size))
                Y = self.problem.design(rows[some])
                block[:, :, self.positions] = np.einsum("sck,sj->skcj", roots, Y)
                R = stacked(R, block.reshape(-1, size))
            return R

        total = np.empty((0, size))
        for part in self.over_pieces(piece, len(rows)):
            if part is None:
                return None
            total = stacked(total, part) if len(total) else part
        return total


def stacked(upper: Floats, lower: Floats) -> Floats:
    """The triangle of the QR factorisation of one matrix on top of another."""
    return np.asarray(np.linalg.qr(np.vstack([upper, lower]), mode="r"))


def _lower_pairs(count: int) -> tuple[Integers, Integers]:
    pairs = [(c, k) for c in range(count) for k in range(c + 1)]
    return np.array([c for c, _ in pairs]), np.array([k for _, k in pairs])


def _sources(problem: Problem) -> Integers | None:
    spec, d = problem.spec, problem.samples.X.shape[1]
    if not (spec.plainly_linear and spec.features.augmented):
        problem.kernel("design")
        return None
    marked = Samples.of(np.arange(2.0, d + 2)[None], [0.0])
    marks = replace(problem, samples=marked).design(marked.rows)[0].astype(np.int64)
    return np.where(marks == 1, d, marks - 2) if marks.all() else None
