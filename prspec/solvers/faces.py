"""A face: the weights at which some rows of the norms and constraints are 0."""

from typing import Any

import numpy as np
from scipy import linalg

from prspec.arrays import Floats, Integers, Vector
from prspec.kernels.nonsmooth import Nonsmooth
from prspec.kernels.support import exact_kernel

#: A pivot below this shows a row that follows from the others.
_DEPENDENT = 1e-13
#: Weights within the first ratio are equally good pivots. Beyond the second, rounding would choose.
_ALIKE, _WIDEST = 100, 1e7
_MOST_LANDINGS = 8


@exact_kernel
def _join(labels: Any, left: Any, right: Any) -> None:
    """Give each weight the least number among those that it is tied to."""
    for tie in range(len(left)):
        i, j = left[tie], right[tie]
        while labels[i] != i:
            labels[i] = labels[labels[i]]
            i = labels[i]
        while labels[j] != j:
            labels[j] = labels[labels[j]]
            j = labels[j]
        labels[max(i, j)] = min(i, j)
    for i in range(len(labels)):
        labels[i] = labels[labels[i]]


class Face:
    """Fixed weights drop out, and tied ones are one variable, so both are exact.

    Each independent row of any other kind makes one variable `basic`: a function of the rest.
    """

    def __init__(self, part: Nonsmooth, held: Vector, stiffness: Floats) -> None:
        self.part, self.held, self._stiffness = part, held, stiffness
        rows, labels = held[part.block], np.arange(part.size)
        if len(ties := part.starts[:-1][rows & part.is_tie]):
            _join(labels, part.column[ties], part.column[ties + 1])
        singles, values = part.starts[:-1][rows & part.is_single], np.full(part.size, np.nan)
        ends = part.offset[part.row[singles]] / part.coefficient[singles] + 0.0
        values[labels[part.column[singles]]] = ends
        self._fixed = values[labels]
        free = np.flatnonzero(np.isnan(self._fixed))
        #: The weights that may move, variable by variable, and where each variable starts.
        self.free = free[np.argsort(labels[free], kind="stable")]
        leads = labels[self.free] == self.free
        self._starts = np.flatnonzero(leads)
        #: The variable of each weight, or -1.
        self.variable = np.full(part.size, -1)
        self.variable[self.free] = np.cumsum(leads) - 1
        self.dimension = self.count = len(self._starts)
        self._basic: Integers | None = None
        if (general := rows & part.is_general).any() and self.count:
            self._eliminate(general)

    def _eliminate(self, general: Vector) -> None:
        self._rows = rows = self.part.only(general)
        variables = self.variable[rows.column]
        moving, shape = variables >= 0, (len(rows.offset), self.count)
        places = rows.row * self.count + variables * moving

        def factorised(units: Floats) -> tuple[Floats, Floats, Integers]:
            entries = moving * rows.coefficient / units[variables]
            sizes = np.sqrt(rows.by_row(entries**2))[:, None]
            sizes[sizes == 0] = 1
            matrix = np.bincount(places, entries, np.prod(shape)).reshape(shape) / sizes
            Q, R, order = linalg.qr(matrix, pivoting=True, mode="economic", check_finite=False)
            return Q / sizes, R, order

        # The rank shows in the rows' own units, and the best pivots are the softest weights.
        units = np.sqrt(np.bincount(variables[moving], rows.coefficient[moving] ** 2, self.count))
        Q, R, order = factorised(units := np.where(units > 0, units, 1.0))
        if not (rank := int(np.sum(np.abs(R.diagonal()) > _DEPENDENT))):
            return
        ratios = np.sqrt(self.merged(self._stiffness[self.free])) / units
        if ratios.max() > _ALIKE * ratios.min():
            ratios = np.clip(ratios / np.median(ratios), 1 / _WIDEST, _WIDEST)
            Q, R, order = factorised(units := units * ratios)
        R = R[:rank] * units[order]
        self._basic, self._rest, self.dimension = order[:rank], order[rank:], self.count - rank
        self._Q, self._R = Q[:, :rank], np.asfortranarray(R[:, :rank])
        self._links = -self._back(R[:, rank:])

    def _back(self, right: Floats) -> Floats:
        return np.asarray(linalg.lapack.dtrtrs(self._R, right)[0]) if right.size else right

    @property
    def is_mask(self) -> bool:
        return self.dimension == len(self.free)

    def merged(self, free: Floats) -> Floats:
        """Along the last axis, from the `free` weights to the sum for each variable."""
        tied = self.count < len(self.free)
        return np.add.reduceat(free, self._starts, axis=-1) if tied else free

    def eliminated(self, variables: Floats, power: int = 1) -> Floats:
        if self._basic is None:
            return variables
        return variables[..., self._rest] + variables[..., self._basic] @ self._links**power

    def reduced(self, slopes: Floats, power: int = 1) -> Floats:
        """From slopes in the weights to those on the face. Squares take the `power` 2."""
        return self.eliminated(self.merged(slopes[..., self.free]), power)

    def expanded(self, steps: Floats) -> Floats:
        """From steps on the face to those of the weights."""
        variables = np.zeros((*steps.shape[:-1], self.count + 1))
        if self._basic is None:
            variables[..., :-1] = steps
        else:
            variables[..., self._rest], variables[..., self._basic] = steps, steps @ self._links.T
        return variables.take(self.variable, axis=-1)

    def nearest(self, weights: Floats) -> Floats:
        """A point of the face, to which the stiffest weights move least."""
        values = weights[self.free[self._starts]]
        if self.count < len(self.free):
            stiffness, apart = self._stiffness[self.free], weights - values[self.variable]
            values = values + self.merged(stiffness * apart[self.free]) / self.merged(stiffness)
        moved = self._fixed.copy()
        if self._basic is not None:
            values[self._basic] = 0  # or a point that should be 0 would keep their rounding
            for _ in range(3):
                moved[self.free] = values[self.variable[self.free]]
                values[self._basic] -= self._back(self._rows.at(moved) @ self._Q)
        moved[self.free] = values[self.variable[self.free]]
        return moved

    def landing(self, weights: Floats, held: Vector) -> "tuple[Floats, Face] | None":
        """A feasible point near these weights, at which at least the `held` blocks are 0."""
        face, part = self, self.part
        for _ in range(_MOST_LANDINGS):
            if not np.array_equal(held, face.held):
                face = Face(part, held, self._stiffness)
            moved = face.nearest(weights)
            if not (violated := part.violated(moved)).any():
                return moved, face
            if not (violated & ~held).any():
                break
            held = held | violated
        return None
