"""The training samples that a window or a neighbour spec keeps, as a model's `memory`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Matrix
from prspec.errors import DataError
from prspec.kernels.pairwise import Pairwise
from prspec.kernels.samples import as_matrix, check_finite, is_sparse
from prspec.training.records import Data, Fitted

#: A feature with this share of the variance decides Euclidean distances alone.
_DOMINANT, _LEAST_ROWS, _ROWS_LOOKED_AT = 0.99, 32, 200


@dataclass(frozen=True)
class Prototypes:
    X: Matrix
    target: Integers
    #: None of them is 0.
    weight: Floats

    @classmethod
    def after(cls, data: Data, previous: Fitted | None) -> "Prototypes":
        """X is copied, since the caller may change it or reuse its buffer."""
        check_finite(data.X)
        X, target = data.X, data.target.astype(np.int64)
        weight = np.ones(len(target)) if data.weight is None else np.array(data.weight)
        if not weight.all():
            kept = np.flatnonzero(weight)
            X, target, weight = X[kept], target[kept], weight[kept]
        elif previous is None:
            X = X.copy()
        if previous is None:
            return cls(X, target, weight)
        old = cls.of(previous)
        if is_sparse(X) or is_sparse(old.X):
            from scipy.sparse import csr_array, vstack

            X = vstack([csr_array(old.X), csr_array(X)], "csr")
        else:
            X = np.vstack([old.X, X])
        return cls(X, np.append(old.target, target), np.append(old.weight, weight))

    @classmethod
    def of(cls, fitted: Fitted) -> "Prototypes":
        memory = fitted.memory
        if (X := memory.get("samples")) is None:
            from scipy.sparse import csr_array

            shape = len(memory["target"]), fitted.n_features
            X = csr_array((memory["values"], memory["columns"], memory["offsets"]), shape)
        return cls(X, memory["target"], memory["weight"])

    def scaling_advice(self, pairs: Pairwise) -> list[str]:
        """A warning if the features' units leave only one of them a say."""
        if is_sparse(self.X) or len(self.target) < _LEAST_ROWS or not pairs.is_euclidean:
            return []
        some = self.X[:: -(-len(self.target) // _ROWS_LOOKED_AT)]
        with np.errstate(all="ignore"):
            variances = some.var(axis=0, dtype=np.float64)
            share = variances.max() / variances.sum()
        if not (share > _DOMINANT and np.count_nonzero(np.ptp(some, axis=0)) > 1):
            return []
        return [
            f"Column {variances.argmax()} (counted from 0) has {share:.1%} of the variance, so "
            "distances all but ignore the others. Unless that is meant, this spec needs "
            "--standardize, or a StandardScaler in Python."
        ]

    def arrays(self) -> dict[str, Any]:
        X, common = self.X, {"target": self.target, "weight": self.weight}
        if is_sparse(X):
            return common | {"values": X.data, "columns": X.indices, "offsets": X.indptr}
        return common | {"samples": X}


def check_stored(fitted: Fitted) -> None:
    """Whether samples from a file are safe to hand to kernels, which check no bounds."""
    try:
        kept = Prototypes.of(fitted)
        X, count = kept.X, len(kept.target)
        sound = (
            not fitted.weights
            and (X.shape, kept.target.shape) == ((count, fitted.n_features), (count,))
            and kept.target.dtype == np.int64
            and kept.weight.dtype == np.float64
            and X.dtype in (np.float32, np.float64)
            and 0 <= kept.target.min() <= kept.target.max() < fitted.n_classes
            and (kept.weight > 0).all()
            and np.allclose(
                np.bincount(kept.target, kept.weight, fitted.n_classes), fitted.class_totals
            )
        )
    except (KeyError, TypeError, ValueError):
        sound = False
    if not sound:
        raise DataError("its samples do not fit its features and classes.")
    check_finite(as_matrix(X))
