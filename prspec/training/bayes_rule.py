"""From class densities to scores, for the families that estimate p(x | class)."""

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.training.records import Fitted


def defined(logs: Floats, what: str, advice: str = "") -> Floats:
    """`logs` has a row for each sample. Minus infinity is a value: the logarithm of 0."""
    if (undefined := ~(logs < np.inf)).any():
        row = int(undefined.any(axis=1).argmax())
        raise DataError(
            f"the spec's formulas give no {what} for row {row} (counted from 0). {advice}".strip()
        )
    return logs


def log_joint(fitted: Fitted, log_densities: Floats) -> Floats:
    """log p(x | class) + log P(class). Where no class has any density, the priors decide."""
    seen = fitted.class_mass > 0
    nowhere = (log_densities == -np.inf).all(axis=1, keepdims=True)
    log_frequencies = np.full(len(seen), -np.inf)
    log_frequencies[seen] = np.log(fitted.class_mass[seen] / fitted.class_mass.sum())
    joint: Floats = np.where(nowhere, 0, log_densities) + log_frequencies
    return joint
