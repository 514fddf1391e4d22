"""From sufficient statistics to parameters, and the rule for an estimate at its domain's edge.

A variance or a rate of 0, or a singular matrix, gives no density. Such an estimate, and no other,
is made again from statistics that are moved a little towards those of all classes.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.kernels.density.matrices import Factored
from prspec.kernels.density.passes import Passes
from prspec.kernels.density.statistics import Statistics
from prspec.language.density import MATRIX, Parameter, split_view

EDGE = 1e-9
#: The share of the pooled variance that is lent. Any less would magnify rounding past 1e-9.
_LENT = 1e-6
#: A spread below this share of the mean is rounding, as between 0.3 and 0.1 + 0.2.
_ROUNDING = 1e-15
_NO_VARIANCE = 1e-12


def _variances(moment: Floats) -> Floats:
    return moment.diagonal(axis1=1, axis2=2) if moment.ndim == 3 else moment


def without_rounding(statistics: Statistics) -> Statistics:
    moments = dict(statistics.moments)
    for name, (left, right, outer) in statistics.pairs.items():
        if left == right:
            varies = np.sqrt(_variances(moments[name])) > _ROUNDING * abs(statistics.means[left])
            moments[name] = moments[name] * (
                varies[:, None] & varies[..., None] if outer else varies
            )
    return replace(statistics, moments=moments)


def pooled_variance(statistics: Statistics, overall: Statistics, moment: str) -> Floats:
    """Each feature's variance within the classes; if that is 0, over them all; failing that, 1."""
    within = statistics.mass @ _variances(statistics.moments[moment]) / statistics.mass.sum()
    total = _variances(overall.moments[moment])[0]
    return np.where(within > 0, within, np.where(total > 0, total, 1))


def softened(statistics: Statistics) -> Statistics:
    overall = without_rounding(statistics.overall())
    means = {k: mean + EDGE * (overall.means[k] - mean) for k, mean in statistics.means.items()}
    moments = dict(statistics.moments)
    for name, (left, right, outer) in statistics.pairs.items():
        if left != right:
            continue
        unit, total = pooled_variance(statistics, overall, name), overall.moments[name][0]
        # Where no sample differs from any other, all classes get the same whole unit of variance.
        # It cancels from the posterior, whereas a tiny one would magnify rounding.
        if outer:
            scale = np.outer(np.sqrt(unit), np.sqrt(unit))
            sizes, directions = np.linalg.eigh(total / scale)
            flat = directions[:, sizes < _NO_VARIANCE]
            moments[name] = moments[name] + scale * (_LENT * np.eye(len(unit)) + flat @ flat.T)
        else:
            moments[name] = moments[name] + unit * np.where(total > 0, _LENT, 1)
    return replace(statistics, means=means, moments=moments)


def _is_singular(matrix: Floats) -> bool:
    """Whether the matrix, scaled to a unit diagonal, has an eigenvalue below EDGE."""
    if not (np.isfinite(matrix).all() and (matrix.diagonal() > 0).all()):
        return True
    try:
        np.linalg.cholesky(matrix - np.diag(EDGE * matrix.diagonal()))
    except np.linalg.LinAlgError:
        return True
    return False


def at_edge(parameter: Parameter, value: Floats) -> Any:
    """A mask that broadcasts against the value."""
    if parameter.domain == MATRIX:
        singular = [*map(_is_singular, value.reshape(-1, *value.shape[-2:]))]
        return np.reshape(singular, (*value.shape[:-2], 1, 1))
    lowest = -np.inf if parameter.domain == "real" else 0
    return ~((value > lowest) & (value < (1 if parameter.domain == "unit" else np.inf)))


def _inside(parameter: Parameter, value: Floats) -> Floats:
    """For what is still at the edge because no class has anything to lend."""
    if parameter.domain not in ("positive", "unit"):
        return value
    highest, high = (1, 1 - EDGE) if parameter.domain == "unit" else (np.inf, 1 / EDGE)
    return np.where(value <= 0, EDGE, np.where(value >= highest, high, value))


def computed(passes: Passes, statistics: Statistics, width: int) -> dict[str, Floats]:
    """What the kernel makes of the statistics: each learned array, or a matrix's inverse."""
    pooled: list[Floats] = []
    if passes.spec.bayes:
        pooled = [np.zeros(width), np.ones(width)]
        if "var(x)" in statistics.moments:
            overall = without_rounding(statistics.overall())
            pooled = [overall.means["x"][0], pooled_variance(statistics, overall, "var(x)")]
    kernel = passes.kernels.get("posterior" if passes.spec.bayes else "estimate")
    arrays = (np.array(array, order="C") for array in (*statistics.arrays().values(), *pooled))
    results = kernel(*arrays, width, passes.constants)
    values = {}
    for parameter, result in zip(passes.spec.learned, results, strict=True):
        shape = [len(statistics.mass)] * (not parameter.shared) + [width] * len(parameter.indices)
        values[parameter.name] = np.array(np.broadcast_to(result, shape))
    return values


def estimates(
    passes: Passes, statistics: Statistics, width: int
) -> tuple[dict[str, Floats], list[str]]:
    """The learned arrays for classes that all have samples, and the names of those at an edge."""
    statistics = without_rounding(statistics)
    values = computed(passes, statistics, width)
    moved, again = [], None
    for parameter, view in zip(passes.spec.learned, passes.kernels.table("ESTIMATES"), strict=True):
        name, value = parameter.name, values[parameter.name]
        _check_domain(parameter, value)
        if not passes.spec.bayes and (edge := at_edge(parameter, value)).any():
            again = again or computed(passes, softened(statistics), width)
            value = np.where(edge, _inside(parameter, again[name]), value)
            moved.append(name)
        try:
            if not np.isfinite(value).all():
                raise np.linalg.LinAlgError
            for place in np.ndindex(value.shape[:-2]) if parameter.domain == MATRIX else ():
                value[place] = Factored(value[place]).view(split_view(view)[0])
        except np.linalg.LinAlgError:
            wanted = "positive definite" if parameter.domain == MATRIX else "finite"
            raise DataError(
                f"with these data and constants, `{name}` does not come out {wanted}"
            ) from None
        values[name] = value
    return values, moved


def _check_domain(parameter: Parameter, value: Floats) -> None:
    if parameter.domain in ("positive", "unit"):
        outside = (value < -1e-14) | (value > (1 + 1e-14 if parameter.domain == "unit" else np.inf))
        if outside.any():
            place = np.unravel_index(outside.argmax(), value.shape)
            column = f" for column {place[-1]} (counted from 0)" if parameter.indices else ""
            raise DataError(
                f"the estimate of `{parameter.name}`{column} is {value[place]:g}, outside its "
                f"domain, `{parameter.domain}`. The data hold values that this density cannot give."
            )
