"""From sufficient statistics to parameters, and the rule for an estimate at its domain's edge.

A variance or a rate of 0, or a singular matrix, gives no density. Such an estimate, and no other,
is made again from statistics that are moved a little towards those of all classes.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.kernels import interface
from prspec.kernels.density.matrices import (
    Factored,
    is_singular,
    less_diagonal,
    null_space,
    part_along,
    rounding_floor,
    thin_root,
)
from prspec.kernels.density.passes import Passes
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.samples import read_only
from prspec.language.density import MATRIX, SIMPLEX, Parameter, split_view
from prspec.language.sizes import FEATURES

EDGE = 1e-9
#: The share of the pooled variance that is lent. Any less would magnify rounding past 1e-9.
_LENT = 1e-6
#: Below this share of the pooled variance a direction is narrow, and a full loan would blur it.
_NARROW = 1e-4
#: A spread below this share of the mean is rounding, as between 0.3 and 0.1 + 0.2.
_ROUNDING = 1e-15


def variances(moment: Floats) -> Floats:
    return moment.diagonal(axis1=1, axis2=2) if moment.ndim == 3 else moment


def without_rounding(statistics: Statistics) -> Statistics:
    moments = dict(statistics.moments)
    for name, (left, right, outer) in statistics.pairs.items():
        if left == right:
            varies = np.sqrt(variances(moments[name])) > _ROUNDING * abs(statistics.means[left])
            if not varies.all():
                both = varies[:, None] & varies[..., None] if outer else varies
                moments[name] = moments[name] * both
    return Statistics(statistics.total_weight, statistics.means, moments, statistics.pairs)


def pooled_variance(statistics: Statistics, overall: Statistics, moment: str) -> Floats:
    """Each feature's variance within the classes; if that is 0, over them all; failing that, 1."""
    within = (
        statistics.total_weight
        @ variances(statistics.moments[moment])
        / statistics.total_weight.sum()
    )
    total = variances(overall.moments[moment])[0]
    return np.where(within > 0, within, np.where(total > 0, total, 1))


def _noise(statistics: Statistics, feature: str) -> Floats:
    """The variance that rounding to float64 can have given each class's values of a feature."""
    return (_ROUNDING * statistics.means[feature]) ** 2


def _definite(statistics: Statistics, overall: Statistics, moment: str, shared: bool) -> Floats:
    """Each class's covariance, with variance lent along its null space and nowhere else."""
    covariances, total = statistics.moments[moment], overall.moments[moment][0]
    within = np.tensordot(statistics.total_weight / statistics.total_weight.sum(), covariances, 1)
    unit = pooled_variance(statistics, overall, moment)
    noise = _noise(statistics, statistics.pairs[moment][0]).max(axis=0)
    needy = within[None] if shared else covariances
    if (root := thin_root(total)) is None:
        return covariances + _loans(needy, within, total, unit, noise)
    # With few samples, the same in their span. Outside it, no sample differs from any other.
    scale = np.sqrt(unit)[:, None]
    basis = np.linalg.qr(root / scale)[0]
    down, up, ones = basis / scale, basis * scale, np.ones(basis.shape[1])
    needy, within, total, noise = (
        *(down.T @ matrix @ down for matrix in (needy, within, total)),
        ones * ((rounding_floor(within) + noise) / unit).max(),
    )
    half = up @ ((_loans(needy, within, total, ones, noise) - np.diag(ones)) / 2) @ up.T
    np.einsum("cii->ci", half)[...] += unit / 2
    return np.asarray(covariances + (half + half.mT))


def _loans(needy: Floats, within: Floats, total: Floats, unit: Floats, noise: Floats) -> Floats:
    """What each of some covariances lacks, given that within the classes and that over them all."""

    def floor(matrix: Floats) -> Floats:
        return np.asarray(rounding_floor(matrix + np.diag(unit * (matrix.diagonal() <= 0))) + noise)

    def null(matrix: Floats) -> Floats:
        singular = is_singular(matrix - np.diag(noise))
        return null_space(matrix, floor(matrix)) if singular else matrix[:, :0]

    def lent(matrix: Floats) -> Floats:
        if not (directions := null(matrix)).size:
            return np.zeros_like(matrix)
        # Along a narrow direction the donor's share may be lost in the matrix's rounding.
        least = 2 * (floor(matrix) + rounding_floor(donor()))
        return part_along(directions, Factored(donor() + np.diag(least)).lower)

    @cache
    def donor() -> Floats:
        """A share of the pooled variances, and less along narrow directions."""
        scale = np.outer(np.sqrt(unit), np.sqrt(unit))
        sizes, directions = np.linalg.eigh((total + flat) / scale)
        loans = _LENT * (sizes / _NARROW).clip(0, 1) ** 2
        return np.asarray(scale * ((directions * loans) @ directions.T))

    # Where no sample differs from any other, all classes get the same whole unit of variance.
    # It cancels from the posterior, whereas a tiny one would magnify rounding.
    flat = np.diag(unit * (total.diagonal() <= 0))
    dependent = null_space(total + flat, floor(total), null(within + flat))
    flat = flat + part_along(dependent, np.diag(np.sqrt(unit) * (total.diagonal() > 0)))
    return np.array([flat + lent(own + flat) for own in needy])


def softened(statistics: Statistics, *, shared: bool = False) -> Statistics:
    """`shared` says that covariances need be definite only once they are pooled."""
    overall = without_rounding(statistics.overall())
    means = {k: mean + EDGE * (overall.means[k] - mean) for k, mean in statistics.means.items()}
    moments = dict(statistics.moments)
    for name, (left, right, outer) in statistics.pairs.items():
        if left == right and outer:
            moments[name] = _definite(statistics, overall, name, shared)
        elif left == right:
            share = np.where(overall.moments[name][0] > 0, _LENT, 1)
            moments[name] = moments[name] + share * pooled_variance(statistics, overall, name)
    return replace(statistics, means=means, moments=moments)


def _less_noise(statistics: Statistics) -> Statistics | None:
    """Far from the origin, a column that is a sum of others differs from it by its rounding.

    None if that is far less than the rounding of the moments themselves.
    """
    changed = {}
    for name, (left, right, outer) in statistics.pairs.items():
        if left == right and outer:
            moment, noise = statistics.moments[name], _noise(statistics, left)
            if (noise > 1e-18 * variances(moment)).any():
                changed[name] = less_diagonal(moment, noise)
    return replace(statistics, moments=statistics.moments | changed) if changed else None


def at_edge(parameter: Parameter, value: Floats) -> Any:
    """A mask that broadcasts against the value."""
    if parameter.domain == MATRIX:
        # For all classes or none, since what they are lent in common must cancel.
        return np.array(is_singular(value))
    lowest = -np.inf if parameter.domain == "real" else 0
    return ~((value > lowest) & (value < (1 if parameter.domain == "unit" else np.inf)))


def inside(parameter: Parameter, value: Floats) -> Floats:
    """For what is still at the edge because no class has anything to lend."""
    if parameter.domain in ("real", MATRIX):
        return value
    if value.min() > 0 and value.max() < 1:
        return value
    highest, high = (1, 1 - EDGE) if parameter.domain == "unit" else (np.inf, 1 / EDGE)
    return np.where(value <= 0, EDGE, np.where(value >= highest, high, value))


def computed(passes: Passes, statistics: Statistics) -> dict[str, Floats]:
    """What the kernel makes of the statistics: each learned array, or what leads to it."""
    pooled: list[Floats] = []
    width = passes.width
    if passes.spec.bayes:
        pooled = [np.zeros(width), np.ones(width)]
        if "var(x)" in statistics.moments:
            overall = without_rounding(statistics.overall())
            pooled = [overall.means["x"][0], pooled_variance(statistics, overall, "var(x)")]
    kernel = passes.kernels.get(interface.POSTERIOR if passes.spec.bayes else interface.ESTIMATE)
    arrays = map(read_only, (*statistics.arrays().values(), *pooled))
    results = kernel(tuple(arrays), width, passes.constants)
    values: dict[str, Floats] = {}
    for parameter, result in zip(passes.spec.learned, results, strict=True):
        shape = parameter.shape(len(statistics.total_weight), passes.sizes)
        own = np.shape(result) == shape and not any(result is v for v in values.values())
        values[parameter.name] = np.asarray(result) if own else np.full(shape, result)
    return values


def as_parameter(passes: Passes, parameter: Parameter, value: Floats) -> Floats:
    """The parameter itself, from what `computed` gives. Raises LinAlgError if there is none."""
    if not np.isfinite(value).all():
        raise np.linalg.LinAlgError
    if parameter.domain == SIMPLEX:
        return np.asarray(value / value.sum(axis=-1, keepdims=True))
    view = passes.kernels.table(interface.ESTIMATES)[passes.spec.learned.index(parameter)]
    return Factored(value).view(split_view(view)[0]) if parameter.domain == MATRIX else value


def estimates(passes: Passes, statistics: Statistics) -> tuple[dict[str, Floats], list[str]]:
    """The learned arrays for classes that all have samples, and the names of those at an edge."""
    statistics = without_rounding(statistics)
    values = computed(passes, statistics)
    moved, again = [], None
    shared = all(p.shared for p in passes.spec.learned if p.domain == MATRIX)
    for parameter in passes.spec.learned:
        name, value = parameter.name, values[parameter.name]
        check_domain(parameter, value)
        edge = np.False_ if passes.spec.bayes else at_edge(parameter, value)
        if parameter.domain == MATRIX and not passes.spec.bayes and not edge:
            less = _less_noise(statistics)
            edge = at_edge(parameter, computed(passes, less)[name]) if less else edge
        if edge.any():
            again = again or computed(passes, softened(statistics, shared=shared))
            value = np.where(edge, inside(parameter, again[name]), value)
            moved.append(name)
        try:
            values[name] = as_parameter(passes, parameter, value)
        except np.linalg.LinAlgError:
            wanted = "positive definite" if parameter.domain == MATRIX else "finite"
            raise DataError(
                f"with these data and constants, `{name}` does not come out {wanted}"
            ) from None
    return values, moved


def check_domain(parameter: Parameter, value: Floats) -> None:
    if parameter.domain not in ("real", MATRIX) and (
        parameter.domain == "unit" or not value.min() >= 0
    ):
        outside = (value < -1e-14) | (value > (1 + 1e-14 if parameter.domain == "unit" else np.inf))
        if outside.any():
            place = np.unravel_index(outside.argmax(), value.shape)
            column = (
                f" for column {place[-1]} (counted from 0)"
                if parameter.sizes[-1:] == (FEATURES,)
                else ""
            )
            raise DataError(
                f"the estimate of `{parameter.name}`{column} is {value[place]:g}, outside its "
                f"domain, `{parameter.domain}`. The data hold values that this density cannot give."
            )
