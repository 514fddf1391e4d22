"""Log densities that are proved linear in x, up to a term that all classes have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.arrays import Floats, Matrix, is_sparse
from prspec.kernels import interface, threads
from prspec.kernels.density.passes import Passes
from prspec.kernels.samples import kernel_form, read_only
from prspec.kernels.support import borrowed, kernel, unreordered_kernel

#: Up to so many classes, inner products beat a matrix product.
_FEW, _BLOCK = 6, 256


@dataclass(frozen=True)
class Linear:
    """Each class's log density less the first's."""

    #: A row for each class but the first, and the same by columns.
    w: Floats
    by_feature: Floats
    w0: Floats

    @classmethod
    def of(cls, passes: Passes, arguments: interface.Stacked, centre: Floats) -> "Linear | None":
        """From the tangents at `centre`. Among the samples, these have no large term to cancel."""
        classes = max(map(len, arguments))
        values, slopes = passes.kernels.blank(classes), passes.kernels.blank((classes, len(centre)))
        tangents = passes.kernels.get(interface.TANGENTS)
        tangents(read_only(centre), arguments, passes.constants, values, slopes)
        with np.errstate(all="ignore"):
            w = slopes[1:] - slopes[0]
            w0 = values[1:] - values[0] - (w * centre).sum(axis=1)
        return cls(w, np.ascontiguousarray(w.T), w0) if np.isfinite(w0).all() else None

    def scores(self, X: Matrix, shift: Floats, least: float, n_jobs: int | None) -> Floats | None:
        """Plus `shift`. None if a score or a feature is not finite, or one is below `least`."""
        out, form, w0 = np.empty((X.shape[0], len(shift))), kernel_form(X), self.w0 + shift[1:]
        out[:, 0], sparse = shift[0], is_sparse(X)

        def fill(rows: slice) -> bool:
            if sparse:
                return bool(_sparse(form, rows.start, self.by_feature, w0, least, out[rows]))
            if len(w0) <= _FEW:
                return bool(_inner_products(form[rows], self.w, w0, least, out[rows]))
            with threads.one_blas_thread():
                return bool(_products(form[rows], self.by_feature, w0, least, out[rows]))

        work = (X.data if sparse else X).size / len(out) * (1 + len(w0) / _FEW)
        pieces = threads.slices(len(out), work, _BLOCK)
        count = threads.thread_count(n_jobs) if pieces[1:] else 1
        return out if all([*threads.in_order(fill, pieces, count)]) else None


@kernel
def _inner_products(X: Any, w: Any, w0: Any, least: float, out: Any) -> bool:
    sound = True
    for row in range(len(X)):
        for c in range(len(w0)):
            total = 0.0
            for i in range(X.shape[1]):
                total += w[c, i] * X[row, i]
            out[row, c + 1] = total + w0[c]
            sound &= abs(total) < 1e300
        for i in range(X.shape[1] if least > -np.inf else 0):
            sound &= X[row, i] >= least
    return sound


@kernel
def _products(X: Any, W: Any, w0: Any, least: float, out: Any) -> bool:
    sound, height = True, min(_BLOCK, len(X))
    block, sums = np.empty((height, X.shape[1])), np.empty((height, len(w0)))
    for first in range(0, len(X), height):
        count = min(height, len(X) - first)
        for row in range(count):
            for i in range(X.shape[1]):
                block[row, i] = X[first + row, i]
                sound &= (block[row, i] >= least) & (abs(block[row, i]) < np.inf)
        np.dot(block[:count], W, sums[:count])
        for row in range(count):
            for c in range(len(w0)):
                out[first + row, c + 1] = sums[row, c] + w0[c]
                sound &= abs(sums[row, c]) < 1e300
    return sound


@unreordered_kernel
def _sparse(X: Any, first: int, W: Any, w0: Any, least: float, out: Any) -> bool:
    values, columns, offsets = X
    sound, W, out = True, borrowed(W), borrowed(out)
    for row in range(len(out)):
        start, stop, sums = offsets[first + row], offsets[first + row + 1], out[row, 1:]
        for c in range(len(w0)):
            total = w0[c]
            for stored in range(start, stop if len(w0) <= _FEW else start):
                total += values[stored] * W[columns[stored], c]
            sums[c] = total
        for stored in range(start, start if len(w0) <= _FEW else stop):
            value, own = values[stored], W[columns[stored]]
            for c in range(len(w0)):
                sums[c] += value * own[c]
        for c in range(len(w0)):
            sound &= abs(sums[c]) < 1e300
    for stored in range(offsets[first], offsets[first + len(out)]):
        sound &= values[stored] >= least
    return sound
