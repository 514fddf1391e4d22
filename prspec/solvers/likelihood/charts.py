"""Local coordinates for a parameter, which have no units and never leave its domain."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.density.estimates import EDGE
from prspec.kernels.density.passes import Likelihood
from prspec.kernels.density.statistics import along_classes
from prspec.language.density import MATRIX, SIMPLEX, Parameter
from prspec.language.sizes import FEATURES

#: How far a logarithm may move: in one round, and in all.
STRIDE, _RANGE = 3.0, float(-np.log(EDGE))
#: A location's information is within this factor of the precision that goes with it.
_LIKE = 30.0
EPS = float(np.finfo(float).eps)


def _logs(parameter: Parameter, value: Floats) -> Any:
    """What a parameter's range is measured in."""
    if parameter.domain == MATRIX:
        return np.log(np.linalg.cholesky(value).diagonal(axis1=-2, axis2=-1))
    return np.log(value / (1 - value) if parameter.domain == "unit" else value)


def _whitening(information: Floats, matrices: Sequence[Floats]) -> Floats | None:
    """A root of the covariance that goes with a location, if one of the matrices is or inverts it.

    A diagonal scale would hide the slope along a wide direction behind a narrow one.
    """
    best, root = np.log(_LIKE), None
    for matrix in matrices:
        if matrix.shape[:-1] != information.shape[1 - matrix.ndim :]:
            continue
        inverse = np.linalg.inv(matrix)
        for covariance, precision in ((matrix, inverse), (inverse, matrix)):
            ratio = information / precision.diagonal(axis1=-2, axis2=-1)
            # A column that is constant has no information, whatever its precision.
            misfit = abs(np.log(ratio)).clip(max=2 * np.log(_LIKE)).mean()
            if ratio.shape == information.shape and ratio.max() < _LIKE and misfit < best:
                size = ratio.max(axis=-1).clip(min=1 / _LIKE)[..., None, None]
                best, root = misfit, np.linalg.cholesky(covariance) / np.sqrt(size)
    return root


def _least_correlation(matrix: Floats) -> Floats:
    """The least eigenvalue, once the diagonal is scaled to 1."""
    spread = np.sqrt(matrix.diagonal(axis1=-2, axis2=-1))
    least = np.linalg.eigvalsh(matrix / spread[..., None] / spread[..., None, :])[..., :1]
    return np.asarray(least.clip(min=EPS))


class Chart:
    """One parameter near `centre`, as a function of a step whose curvature is about 1."""

    def __init__(
        self,
        parameter: Parameter,
        start: Floats,
        centre: Floats,
        here: Likelihood,
        totals: Floats,
        matrices: Sequence[Floats],
    ) -> None:
        self._domain, self._centre = parameter.domain, centre
        share = 1.0 if parameter.shared else along_classes(totals / totals.sum(), centre)
        #: Slopes times this are per sample of the class, however rare it is.
        self.fairness: Floats = np.ones_like(centre) / np.sqrt(share)
        self._scale, self._root = self.fairness, None
        #: The slope that can remain at the maximum once the parameter is rounded to float64.
        self.resolution: Floats | float = EPS
        low, high = np.full(centre.shape, -np.inf), np.full(centre.shape, np.inf)
        self.limits = low.copy(), high.copy()
        if self._domain == "real":
            information = here.information[parameter.name] / totals.sum() / share
            self.resolution = np.spacing(abs(centre)) * np.sqrt(information)
            if parameter.sizes[-1:] == (FEATURES,):
                self._root = _whitening(information, matrices)
            if self._root is None:
                self._scale = self._scale / np.sqrt(np.where(information > 0, information, np.inf))
            else:
                self.resolution = self.resolution.sum(axis=-1, keepdims=True)
            self.bounds = low, high
            return
        place: Any = ...
        extent: Any = _RANGE
        if self._domain == SIMPLEX:
            self._scale = self._scale / np.sqrt(centre)
        if self._domain == MATRIX:
            self._lower = np.linalg.cholesky(centre)
            place = ..., *np.diag_indices(centre.shape[-1])
            self.resolution = (4 * EPS / _least_correlation(centre))[..., None]
            # A matrix that starts out nearly singular has few digits left to lose.
            extent = (np.log(_least_correlation(start) / 1e-11) / 2).clip(2, _RANGE / 2)
        moved = _logs(parameter, centre) - _logs(parameter, start)
        low[place], high[place] = -extent - moved, extent - moved
        self.limits = low / self._scale, high / self._scale
        self.bounds = low.clip(-STRIDE, 0) / self._scale, high.clip(0, STRIDE) / self._scale

    def _factor(self, step: Floats) -> Any:
        step = step * self._scale
        return np.tril(step, -1) + np.exp(step) * np.eye(step.shape[-1])

    def value(self, step: Floats) -> Any:
        if self._root is not None:
            return self._centre + (self._root @ (step * self._scale)[..., None])[..., 0]
        if self._domain == "real":
            return np.asarray(self._centre + step * self._scale)
        if self._domain == MATRIX:
            lower = self._lower @ self._factor(step)
            return lower @ lower.mT
        grown = self._centre * np.exp(step * self._scale)
        if self._domain == SIMPLEX:
            return grown / grown.sum(axis=-1, keepdims=True)
        return np.asarray(grown / (grown + (1 - self._centre)) if self._domain == "unit" else grown)

    def slope(self, step: Floats, value: Floats, gradient: Floats) -> Any:
        if self._domain == MATRIX:
            factor = self._factor(step)
            slope = 2 * self._lower.mT @ gradient @ self._lower @ factor
            return (np.tril(slope, -1) + slope * factor * np.eye(step.shape[-1])) * self._scale
        if self._root is not None:
            gradient = (self._root.mT @ gradient[..., None])[..., 0]
        if self._domain == "real":
            return gradient * self._scale
        if self._domain == SIMPLEX:
            gradient = gradient - (gradient * value).sum(axis=-1, keepdims=True)
        return gradient * self._scale * (value * (1 - value) if self._domain == "unit" else value)
