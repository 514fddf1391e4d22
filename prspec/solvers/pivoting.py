"""Minimise one L1-penalised quadratic model after another, over a working set.

Neighbouring models have almost the same weights that are not zero, the face. So its Cholesky factor
is kept, and gains or loses a few columns. It serves only while the face is well conditioned;
`proximal` deals with the rest.
"""

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats, Integers, Vector
from prspec.kernels.design.loops import delete_columns, dots_of_rows
from prspec.kernels.design.working_set import WorkingSet, enlarged

#: Pivots, as shares of the diagonal: the least that a solution may rest on, and rounding.
_FIRM, _ROUNDING = 1e-7, 1e-13
#: A slope that exceeds its L1 factor by this share can hide no greater share of the penalty.
LEEWAY = 1e-9
#: Rounds that may zero several weights at once, which is fast but need not descend; and all.
_BOLD_ROUNDS, _MOST_ROUNDS = 6, 200


class Pivoting:
    """All vectors are over the members."""

    def __init__(self, working: WorkingSet) -> None:
        self._working, self._R, self._ridge = working, np.zeros((0, 0)), np.zeros(0)
        #: The places among the members, in the factor's order.
        self.face: Integers = np.zeros(0, np.int64)

    def forget(self) -> None:
        """For when the matrix has changed."""
        self.face = self.face[:0]

    def minimum(
        self, centre: Floats, gradient: Floats, l1: Floats, ridge: Floats, expected: Floats | None
    ) -> tuple[Floats, Floats] | None:
        """The weights, and the model's slopes in those that have moved; or None.

        `gradient` includes the ridge's. `expected` slopes, if given, guess the new face.
        """
        if len(self.face) and not np.array_equal(ridge[self.face], self._ridge[self.face]):
            self.forget()
        self._ridge, matrix = ridge, self._working.matrix
        weights, slopes = centre.copy(), gradient.copy()
        if not self._fit_face(weights, slopes, l1):
            return None
        signs, unmoved = np.sign(weights) * (l1 > 0), np.array_equal(weights, centre)
        if expected is not None:
            pulled = (np.abs(expected) > l1) & (centre == 0) & (l1 > 0)
            called = np.flatnonzero(pulled)[: self._most_called]
            signs[called] = -np.sign(expected[called])
            self._add(called)
        for rounds in range(_MOST_ROUNDS):
            pull, size = slopes + l1 * signs, len(self.face)
            self._on_face(weights, pull, signs, bold=rounds < _BOLD_ROUNDS)
            outside, step = np.ones(len(l1), bool), weights - centre
            outside[self.face] = False
            if unmoved and not rounds and size == len(self.face):
                # By Cauchy and Schwarz, a short step leaves most slopes well inside their bounds.
                reach = np.sqrt(abs(pull @ step) * self._working.diagonal)
                outside &= ~(np.abs(gradient) + reach < l1)
            slopes, rest = -l1 * signs, np.flatnonzero(outside)
            slopes[rest] = (gradient + ridge * step)[rest] + dots_of_rows(matrix, rest, step)
            excess = np.abs(slopes[rest]) / l1[rest] - 1
            if not len(called := np.flatnonzero(~(excess <= LEEWAY))):
                pivots = self._R.diagonal()[: len(self.face)] ** 2
                firm = (pivots > _FIRM * self._sizes(self.face)).all()
                return (weights, slopes) if firm else None
            called = rest[called[np.argsort(-excess[called], kind="stable")]][: self._most_called]
            signs[called] = -np.sign(slopes[called])
            if len(self._add(called)) == len(called) and not self._force(called[:1]):
                break
        return None

    def _fit_face(self, weights: Floats, slopes: Floats, l1: Floats) -> bool:
        """Make it that of the weights. Any that depend on the others become zero, if they may."""
        wanted = (weights != 0) | (l1 == 0)
        self._drop(~wanted[self.face])
        wanted[self.face] = False
        if wanted.any():
            if len(self._add(np.flatnonzero(wanted & (l1 == 0)))):
                return False
            left = self._add(np.flatnonzero(wanted & (l1 > 0)))
            slopes -= weights[left] @ self._working.matrix[left, : len(l1)]
            weights[left] = 0
        return True

    def _on_face(self, weights: Floats, pull: Floats, signs: Floats, *, bold: bool) -> None:
        """Move to the minimum over weights that keep their signs or become zero."""
        residual = pull[self.face]
        while len(face := self.face):
            step, here = -self._back(self._back(residual, forward=True)), weights[face]
            if not (gone := (here + step) * signs[face] < 0).any():
                weights[face] += step
                return
            if bold:
                residual -= (here[gone] @ self._working.matrix[face[gone], : len(pull)])[face]
            else:
                arrivals = np.where(gone, -here / step, np.inf)
                gone, share = arrivals == arrivals.min(), arrivals.min()
                weights[face] += share * step
                residual *= 1 - share
            weights[face[gone]] = 0
            self._drop(gone)
            residual = residual[~gone]

    @property
    def _most_called(self) -> int:
        return 20 + len(self.face) // 4

    def _sizes(self, places: Integers) -> Floats:
        return np.asarray(self._working.diagonal[places] + self._ridge[places])

    def _back(self, right: Floats, *, forward: bool = False) -> Floats:
        if not len(self.face):
            return right
        lower = self._R[: len(self.face)].T  # LAPACK takes the top left corner where it lies
        return np.asarray(lapack.dtrtrs(lower, right, lower=1, trans=int(not forward))[0])

    def _drop(self, gone: Vector) -> None:
        if gone.any():
            delete_columns(self._R, ~gone)
            self.face = self.face[~gone]

    def _complement(self, places: Integers) -> tuple[Floats, Floats]:
        """The new columns of the factor, above what is left of their own block."""
        rows = self._working.matrix[places, : len(self._ridge)]
        above = self._back(rows.take(self.face, axis=1).T, forward=True)
        block = rows.take(places, axis=1)
        block.flat[:: len(places) + 1] += self._ridge[places]
        return above, block - above.T @ above if len(above) else block

    def _add(self, places: Integers) -> Integers:
        """Returns those that depend on the face, and so were left out."""
        if not len(places):
            return places
        (above, block), sizes = self._complement(places), self._sizes(places)
        corner, failed = lapack.dpotrf(block.T, lower=1, clean=0)
        if not failed and (corner.diagonal() ** 2 > _FIRM * sizes).all():
            self._extend(places, above, corner.T)
            return places[:0]
        units = np.sqrt(np.where(sizes > 0, sizes, np.inf))
        block = block / units / units[:, None]
        if not block.diagonal().max() > _FIRM:  # LAPACK takes any first pivot
            return places
        corner, order, rank, _ = lapack.dpstrf(block, _FIRM)
        taken = order[:rank] - 1
        self._extend(places[taken], above[:, taken], corner[:rank, :rank] * units[taken])
        return np.asarray(places[order[rank:] - 1])

    def _force(self, place: Integers) -> bool:
        """With hardly any pivot, the next step goes on until some other weight gives way."""
        above, block = self._complement(place)
        self._extend(place, above, np.sqrt(np.maximum(block, _ROUNDING * self._sizes(place))))
        return bool(self._sizes(place) > 0)

    def _extend(self, places: Integers, above: Floats, corner: Floats) -> None:
        old, size = len(self.face), len(self.face) + len(places)
        if size > len(self._R):
            room = len(self._working.matrix) | 1  # a stride of a power of two would be slow
            self._R = enlarged(self._R[:old, :old], room, room)
        self._R[:old, old:size], self._R[old:size, old:size] = above, corner
        self.face = np.append(self.face, places)
