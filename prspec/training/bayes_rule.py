"""From class densities and unnormalised logarithms to posteriors."""

import numpy as np

from prspec.arrays import Floats
from prspec.errors import RowError
from prspec.training.records import Fitted


def defined(logs: Floats, what: str, advice: str = "") -> Floats:
    """`logs` has a row for each sample. Minus infinity is a value: the logarithm of 0."""
    if not logs.max(initial=0) < np.inf:
        row = int((logs < np.inf).all(axis=1).argmin())
        raise RowError(f"the spec's formulas give no {what} for row {{row}}. {advice}".strip(), row)
    return logs


def log_joint(fitted: Fitted, log_densities: Floats) -> Floats:
    """log p(x | class) + log P(class). Where no class has any density, the priors decide."""
    if log_densities.min() == -np.inf:
        nowhere = (log_densities == -np.inf).all(axis=1, keepdims=True)
        log_densities = np.where(nowhere, 0, log_densities)
    return log_densities + fitted.prepared(_log_frequencies)


def _log_frequencies(fitted: Fitted) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(fitted.class_totals / fitted.class_totals.sum()))


def normalised(logs: Floats) -> Floats:
    """Shift each row of logarithms so that their exponentials sum to 1."""
    top = logs.max(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        shifted = np.where(top == -np.inf, 0, logs - top)
    result: Floats = shifted - np.logaddexp.reduce(shifted, axis=1, keepdims=True)
    return result
