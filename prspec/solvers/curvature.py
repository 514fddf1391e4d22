"""Linear systems in a Hessian plus the curvature that norms and constraints add to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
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
from prspec.solvers.preconditioners import Jacobi

Operator = Callable[[Floats], Floats]
Noise = Callable[[], Floats]

#: The share by which a diagonal is raised, so that a singular system has an answer.
_RAISED = 1e-14
#: The values that a root of the Hessian, or a basis of a face, may hold (128 MB).
_MOST_VALUES = 1 << 24
_MOST_PRODUCTS = 500
#: A face with so few has its matrix formed from products.
_FEW_VARIABLES = 50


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


@dataclass(frozen=True)
class OnFace:
    """The system for a Newton step on a face. A solution that has rays is one of them."""

    face: Face
    bend: Bend | None
    right: Floats
    noise: Noise

    def errors(self) -> Floats:
        return np.sqrt(self.face.reduced(self.noise() ** 2, 2))

    def times(self, products: Operator, steps: Floats) -> Floats:
        whole = self.face.expanded(steps)
        bent = np.array([self.bend.times(row) for row in whole]) if self.bend else 0
        return self.face.reduced(products(whole) + bent)

    def factorised(
        self, matrix: Floats, products: Operator, sizes: Floats, resolution: float
    ) -> Solution:
        face, right = self.face, self.face.reduced(self.right)
        sizes = np.sqrt(face.reduced(sizes**2, 2))
        factor = linalg.factorise(matrix, partial(self.times, products), sizes, resolution)
        if factor.rank < face.dimension:
            along = falls_along(factor.null, right, self.errors())
            if along.any():
                lengths = np.square(factor.null * factor.units).sum(axis=1)
                ray = face.expanded(along / lengths @ factor.null)
                return Solution(ray, math.inf, ray[None])
        return Solution(face.expanded(factor.solve(right, self.errors)))


class Curvature:
    """A diagonal matrix, and what the other kinds share."""

    matrix: Floats | None = None

    def __init__(self, diagonal: Floats) -> None:
        self.stiffness = positive(diagonal)

    def times(self, vector: Floats) -> Floats:
        return self.stiffness * vector

    def inverse(self, bend: Bend, noise: Noise) -> Operator:
        """Of the sum of the two. `noise` gives the rounding errors of a right side."""
        return bend.inverse(self.stiffness, self.stiffness)


class _OfDense(Curvature):
    def __init__(self, hessian: DenseHessian) -> None:
        super().__init__(hessian.diagonal)
        self._hessian, self.matrix = hessian, hessian.matrix

    def times(self, vector: Floats) -> Floats:
        return self._hessian.times(vector)

    def inverse(self, bend: Bend, noise: Noise) -> Operator:
        hessian = self._hessian
        bend.add_to(matrix := hessian.matrix.copy(), bend.part.column)
        factor = linalg.cholesky(matrix, hessian.sizes)
        if factor.rank < len(matrix):  # stiff rows drown the rest in a sum, but not in a QR
            if len(bend.stiffness) * len(matrix) > _MOST_VALUES:
                return bend.inverse(hessian.matrix, self.stiffness)
            rows = np.vstack([bend.root(), hessian.factor.root])
            order = np.argsort(-np.abs(rows / factor.units).max(axis=1))
            factor = linalg.of_root(rows[order], hessian.sizes, hessian.objective.resolution)
        return lambda right: factor.solve(right, noise)

    def on_face(self, system: OnFace, tolerance: Tolerance) -> Solution:
        face, hessian = system.face, self._hessian
        matrix = hessian.matrix.take(face.free, axis=0).take(face.free, axis=1)
        matrix = face.merged(face.merged(matrix).T).T
        if system.bend:
            matrix = np.ascontiguousarray(matrix)
            system.bend.add_to(matrix, face.variable[face.part.column])

        def products(directions: Floats) -> Floats:
            """With all the digits that the rows have."""
            return directions @ hessian.factor.root.T @ hessian.factor.root

        matrix = face.eliminated(face.eliminated(matrix).T)
        return system.factorised(matrix, products, hessian.sizes, hessian.objective.resolution)


class _OfProducts(Curvature):
    def __init__(self, hessian: IterativeHessian) -> None:
        super().__init__(hessian.diagonal)
        self._hessian, self._most_formed = hessian, _FEW_VARIABLES

    def times(self, vector: Floats) -> Floats:
        return self._hessian.times(vector)

    @cached_property
    def _root(self) -> Floats | None:
        """With few samples, the loss's Hessian is about UᵀU, by Nyström's sketch."""
        hessian, objective, size = self._hessian, self._hessian.objective, len(self.stiffness)
        rank = objective.count * objective.problem.score_count + 10
        if not objective.linear or 2 * rank > size or rank * size > _MOST_VALUES:
            return None
        probes = np.random.default_rng(0).normal(size=(rank, size)) / np.sqrt(self.stiffness)
        images = hessian.products(probes) - objective.penalty.times(hessian.weights, probes)
        root = linalg.cholesky(probes @ images.T).whitened(images)
        self._most_formed = min(max(2 * rank, _FEW_VARIABLES), _MOST_VALUES // size)
        return root if len(root) else None

    def _near_inverse(self, bend: Bend) -> Operator:
        if (root := self._root) is None:
            return bend.inverse(self.stiffness, self.stiffness)
        # Woodbury's identity, which needs a floor to keep some digits.
        ridge = np.abs(self._hessian.objective.penalty.diagonal(self._hessian.weights))
        plain = bend.inverse(ridge + 1e-9 * self.stiffness, self.stiffness)
        inner = _dense_inverse(root @ (images := plain(root)).T, np.ones(len(root)))
        return lambda right: plain(right) - inner(images @ right) @ images

    def inverse(self, bend: Bend, noise: Noise) -> Operator:
        near = self._near_inverse(bend)
        return partial(_conjugate_gradients, lambda v: self.times(v) + bend.times(v), near)

    def on_face(self, system: OnFace, tolerance: Tolerance) -> Solution:
        face, bend, hessian = system.face, system.bend, self._hessian
        objective = hessian.objective
        if face.dimension <= self._most_formed:
            matrix = system.times(hessian.products, np.eye(face.dimension))
            matrix = matrix if objective.convex else linalg.made_positive(matrix)[0]
            sizes = objective.column_sizes(hessian.diagonal)
            return system.factorised(matrix, hessian.products, sizes, objective.resolution)
        if face.is_mask and not bend:
            found = hessian.solve(system.right, system.noise, tolerance, face.variable >= 0)
            return found if found.rays is None else found._replace(vector=found.rays[0])
        diagonal = self.stiffness + (bend.diagonal if bend else 0)
        inverse = Jacobi(objective, hessian.weights, diagonal).on(partial(face.reduced, power=2))
        found = hessian.conjugate_gradients(
            lambda step: system.times(hessian.products, step[None])[0],
            inverse,
            face.reduced(diagonal, 2),
            face.reduced(system.right),
            system.errors,
            tolerance,
        )
        return found._replace(
            vector=face.expanded(found.vector if found.rays is None else found.rays[0])
        )


OfHessian = _OfDense | _OfProducts


def curvature_of(hessian: Hessian) -> OfHessian:
    return _OfDense(hessian) if isinstance(hessian, DenseHessian) else _OfProducts(hessian)


def _conjugate_gradients(times: Operator, near: Operator, right: Floats) -> Floats:
    """To a fixed share of the residual, since the right side may be no slope of J."""
    solution, residual, direction = np.zeros(len(right)), right.copy(), near(right)
    size = first = float(residual @ direction)
    for _ in range(_MOST_PRODUCTS):
        if not (
            size > 1e-10 * first and (curvature := direction @ (product := times(direction))) > 0
        ):
            break
        solution += size / curvature * direction
        residual -= size / curvature * product
        size, before = float(residual @ (preconditioned := near(residual))), size
        direction = preconditioned + size / before * direction
    return solution
