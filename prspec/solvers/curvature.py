"""Linear systems in a Hessian plus the curvature that norms and constraints add to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats, Integers
from prspec.kernels import linalg
from prspec.kernels.nonsmooth import Nonsmooth
from prspec.kernels.support import exact_kernel
from prspec.solvers.faces import Face
from prspec.solvers.hessians import (
    MOST_BY_PRODUCTS,
    DenseHessian,
    Hessian,
    IterativeHessian,
    Solution,
    Tolerance,
    falls_along,
)

Operator = Callable[[Floats], Floats]

#: The share by which a diagonal is raised, so that a singular system has an answer.
_RAISED = 1e-14
#: The values that a root of the Hessian, or a basis of a face, may hold (128 MB).
_MOST_VALUES = 1 << 24
_MOST_PRODUCTS = 500
#: The condition number that is allowed for when conjugate gradients bound what is left to gain.
_CONDITION = 1e6


@exact_kernel
def _add_outer(matrix: Any, starts: Any, places: Any, entries: Any, factors: Any) -> None:
    """Add each sparse row's product with itself. An entry whose place is -1 is left out."""
    for row in range(len(factors)):
        for j in range(starts[row], starts[row + 1] if factors[row] else 0):
            if places[j] >= 0:
                for k in range(starts[row], starts[row + 1]):
                    if places[k] >= 0:
                        matrix[places[j], places[k]] += factors[row] * entries[j] * entries[k]


@dataclass(frozen=True)
class Bend:
    """AᵀMA, where M is the diagonal `stiffness`, less each group's outer product of `relief`."""

    part: Nonsmooth
    stiffness: Floats
    relief: Floats | None = None

    def of_rows(self, rows: Floats) -> Floats:
        if self.relief is None:
            return self.stiffness * rows
        along = self.part.by_block(self.relief * rows)[self.part.block]
        return self.stiffness * rows - self.relief * along

    def times(self, vector: Floats) -> Floats:
        return self.part.transposed(self.of_rows(self.part.times(vector)))

    @cached_property
    def diagonal(self) -> Floats:
        """Without the relief."""
        return self.part.by_column(self.part.coefficient**2 * self.stiffness[self.part.row])

    def add_to(self, matrix: Floats, places: Integers) -> None:
        part = self.part
        _add_outer(matrix, part.starts, places, part.coefficient, self.stiffness)
        if self.relief is not None:
            starts = part.starts[part.block.searchsorted(np.arange(len(part.strength) + 1))]
            factors = -np.sign(part.by_block(np.abs(self.relief)))
            _add_outer(matrix, starts, places, part.coefficient * self.relief[part.row], factors)

    def root(self) -> Floats:
        """A dense matrix whose transpose, times itself, is this."""
        part, rows = self.part, np.zeros((len(self.stiffness), self.part.size))
        rows[part.row, part.column] = part.coefficient * np.sqrt(self.stiffness)[part.row]
        if self.relief is not None:
            along = self.relief / np.sqrt(np.where(self.stiffness > 0, self.stiffness, 1))
            shares = 1 / (1 + np.sqrt(np.maximum(1 - part.by_block(along**2), 0)))
            firsts = part.block.searchsorted(np.arange(len(shares)))
            sums = np.add.reduceat(along[:, None] * rows, firsts) * shares[:, None]
            rows -= along[:, None] * sums[part.block]
        return rows

    def inverse(self, base: Floats, floor: Floats) -> Operator:
        """Of this plus a matrix or a diagonal, whose own diagonal is about `floor`."""
        part, raised = self.part, _RAISED * (floor + self.diagonal)
        if base.ndim == 1 and part.size > MOST_BY_PRODUCTS:
            return self._sparse_inverse(base + raised)
        self.add_to(matrix := np.diag(base) if base.ndim == 1 else base.copy(), part.column)
        return _dense_inverse(matrix, raised)

    def _sparse_inverse(self, base: Floats) -> Operator:
        """Long rows and groups get variables of their own, so that they fill nothing in."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        part, units = self.part, np.sqrt(base + self.diagonal)
        entries = part.coefficient / units[part.column]
        A = sparse.csr_array((entries, part.column, part.starts), (len(part.offset), part.size))
        B, long = sparse.csr_array(A * np.sqrt(self.stiffness)[:, None]), np.diff(part.starts) > 8
        own, apart = B[~long], [B[long & (self.stiffness > 0)]]
        if self.relief is not None:
            groups = sparse.csr_array((self.relief, (part.block, np.arange(len(part.block)))))
            apart.append((groups @ A)[part.by_block(np.abs(self.relief)) > 0])
        signs = np.repeat([-1.0, 1.0][: len(apart)], [rows.shape[0] for rows in apart])
        matrix = own.T @ own + sparse.diags(base / units**2)
        if len(signs):
            rows = sparse.vstack(apart)
            matrix = sparse.bmat([[matrix, rows.T], [rows, sparse.diags(signs)]])
        factor = splu(
            sparse.csc_matrix(matrix), diag_pivot_thresh=0, options={"SymmetricMode": True}
        )

        def solve(right: Floats) -> Floats:
            padded = np.concatenate([right / units, np.zeros((*right.shape[:-1], len(signs)))], -1)
            return np.asarray(factor.solve(padded.T).T[..., : part.size] / units)

        return solve


def _dense_inverse(matrix: Floats, raised: Floats) -> Operator:
    for _ in range(8):
        matrix.flat[:: len(matrix) + 1] += raised
        factor, failed = lapack.dpotrf(matrix.T, clean=0)
        if not failed:
            break
        raised = 100 * raised
    return lambda right: np.asarray(lapack.dpotrs(factor, right.T)[0].T)


def positive(diagonal: Floats) -> Floats:
    """A weight with no curvature is given a typical one."""
    known = diagonal > 0
    return (
        diagonal
        if known.all()
        else np.where(known, diagonal, np.median(diagonal[known]) if known.any() else 1.0)
    )


class Curvature:
    """A Hessian of any kind, or a diagonal."""

    def __init__(self, hessian: Hessian | Floats) -> None:
        self.hessian = hessian
        self.diagonal = hessian if isinstance(hessian, np.ndarray) else hessian.diagonal
        self.stiffness = positive(self.diagonal)
        self.matrix = hessian.matrix if isinstance(hessian, DenseHessian) else None

    def times(self, vector: Floats) -> Floats:
        hessian = self.hessian
        return hessian * vector if isinstance(hessian, np.ndarray) else hessian.times(vector)

    def _products(self, directions: Floats) -> Floats:
        """With all the digits that the rows have."""
        if isinstance(hessian := self.hessian, DenseHessian):
            return directions @ hessian.factor.root.T @ hessian.factor.root
        return (
            hessian * directions
            if isinstance(hessian, np.ndarray)
            else hessian.products(directions)
        )

    @cached_property
    def _root(self) -> tuple[Floats, Floats] | None:
        """With few samples, the Hessian is about a diagonal plus UᵀU, found by Nyström's sketch."""
        if not (isinstance(hessian := self.hessian, IterativeHessian) and hessian.objective.linear):
            return None
        objective, size = hessian.objective, len(self.diagonal)
        rank = objective.count * objective.problem.score_count + 10
        if 2 * rank > size or rank * size > _MOST_VALUES:
            return None
        probes = np.random.default_rng(0).normal(size=(rank, size)) / np.sqrt(self.stiffness)
        images = hessian.products(probes) - objective.penalty.times(hessian.weights, probes)
        factor = linalg.cholesky(probes @ images.T)
        root = factor.whitened(images)
        return np.abs(objective.penalty.diagonal(hessian.weights)), root

    def inverse(self, bend: Bend, noise: Callable[[], Floats]) -> Operator:
        if isinstance(hessian := self.hessian, DenseHessian):
            bend.add_to(matrix := hessian.matrix.copy(), bend.part.column)
            factor = linalg.cholesky(matrix, hessian.sizes)
            if factor.rank < len(matrix) and len(bend.stiffness) * len(matrix) > _MOST_VALUES:
                return bend.inverse(hessian.matrix, self.stiffness)
            if factor.rank < len(matrix):  # stiff rows drown the rest in a sum, but not in a QR
                rows = np.vstack([bend.root(), hessian.factor.root])
                order = np.argsort(-np.abs(rows / factor.units).max(axis=1))
                factor = linalg.of_root(rows[order], hessian.sizes, hessian.objective.resolution)
            return lambda right: factor.solve(right, noise)
        if not isinstance(self.hessian, IterativeHessian):
            return bend.inverse(self.diagonal, self.stiffness)
        if self._root is None:
            near = bend.inverse(self.stiffness, self.stiffness)
        else:  # Woodbury's identity, which needs a floor to keep some digits
            ridge, root = self._root
            plain = bend.inverse(ridge + 1e-9 * self.stiffness, self.stiffness)
            images = plain(root)
            inner = _dense_inverse(root @ images.T, np.ones(len(root))) if len(root) else plain

            def near(right: Floats) -> Floats:
                return plain(right) - (inner(images @ right) @ images if len(root) else 0)

        def solve(right: Floats) -> Floats:
            def enough(size: float, first: float, gain: float) -> bool:
                return size <= 1e-10 * first

            return _conjugate_gradients(
                lambda v: self.times(v) + bend.times(v), near, right, enough
            ).vector

        return solve

    def on_face(
        self,
        face: Face,
        bend: Bend | None,
        right: Floats,
        noise: Callable[[], Floats],
        tolerance: Tolerance,
    ) -> Solution:
        """The Newton step on a face. If it has rays, it is one of them."""
        hessian, size = self.hessian, len(right)
        if not face.dimension:
            return Solution(np.zeros(size))
        errors = cache(lambda: np.sqrt(face.reduced(noise() ** 2, 2)))

        def times(steps: Floats) -> Floats:
            whole = face.expanded(steps)
            bent = np.array([bend.times(row) for row in whole]) if bend else 0
            return face.reduced(self._products(whole) + bent)

        if self.matrix is not None:
            matrix = face.merged(face.merged(self.matrix[face.free][:, face.free]).T)
            if bend:
                bend.add_to(matrix := np.ascontiguousarray(matrix), face.variable[face.part.column])
            matrix = face.eliminated(face.eliminated(matrix).T)
        elif face.dimension * size <= _MOST_VALUES and face.dimension <= self._most_formed:
            matrix = times(np.eye(face.dimension))
        elif isinstance(hessian, IterativeHessian) and face.is_mask and not bend:
            found = hessian.solve(right, noise, tolerance, face.variable >= 0)
            return found if found.rays is None else found._replace(vector=found.rays[0])
        else:
            diagonal = face.reduced(self.stiffness + (bend.diagonal if bend else 0), 2)

            def enough(size: float, first: float, gain: float) -> bool:
                if gain > tolerance.allowed:
                    return size <= 1e-4 * first
                return _CONDITION * size <= tolerance.goal or size <= errors() ** 2 @ (
                    100 / diagonal
                )

            given = face.reduced(right), enough
            found = _conjugate_gradients(
                lambda v: times(v[None])[0], lambda v: v / diagonal, *given
            )
            return found._replace(vector=face.expanded(found.vector))
        sizes = hessian.sizes if isinstance(hessian, DenseHessian) else np.sqrt(self.diagonal)
        resolution = (
            linalg.RESOLUTION if isinstance(hessian, np.ndarray) else hessian.objective.resolution
        )
        if (
            self.matrix is None
            and isinstance(hessian, IterativeHessian)
            and not hessian.objective.convex
        ):
            matrix = linalg.made_positive(matrix)[0]
        factor = linalg.factorise(matrix, times, np.sqrt(face.reduced(sizes**2, 2)), resolution)
        right = face.reduced(right)
        if (
            factor.rank < face.dimension
            and (along := falls_along(factor.null, right, errors())).any()
        ):
            ray = face.expanded(
                along / np.square(factor.null * factor.units).sum(axis=1) @ factor.null
            )
            return Solution(ray, math.inf, ray[None])
        return Solution(face.expanded(factor.solve(right, errors)))

    @property
    def _most_formed(self) -> int:
        """The dimension up to which a face's matrix is formed from products."""
        root = self._root if self.__dict__.get("_root") else None
        return max(50, 2 * len(root[1]) if root else 0)


def _conjugate_gradients(
    times: Operator, near: Operator, right: Floats, enough: Callable[[float, float, float], bool]
) -> Solution:
    """`enough` hears the residual's size, the first one's, and the gain."""
    solution, residual, direction = np.zeros(len(right)), right.copy(), near(right)
    size = first = float(residual @ direction)
    gain = 0.0
    for _ in range(_MOST_PRODUCTS):
        if size <= 0 or enough(size, first, gain):
            break
        product = times(direction)
        if not (curvature := float(direction @ product)) > 0:
            return Solution(
                solution if gain else direction, math.inf, None if gain else direction[None]
            )
        solution += size / curvature * direction
        residual -= size / curvature * product
        gain += size**2 / curvature / 2
        size, before = float(residual @ (preconditioned := near(residual))), size
        direction = preconditioned + size / before * direction
    return Solution(solution, _CONDITION * abs(size))
