"""A few weighted rows that stand for all, whichever batches they come in."""

from functools import partial

import numpy as np

from prspec.arrays import Floats, Matrix, Vector, is_sparse
from prspec.data.batch import Batch
from prspec.data.source import Source

_PIECE_VALUES = 1 << 18


def representative(source: Source, rows: int, seed: int) -> Batch:
    """About so many rows of each class, with the class's total weight.

    A row far from its class's mean is the likelier to be drawn, and weighs the less, so that a
    small cluster is not missed (Bachem, Lucic and Krause, 2018).
    """
    census, classes = source.census, len(source.labels)
    if census.rows <= rows:
        return source.whole()
    totals = np.where(census.totals > 0, census.totals, 1)
    mean, square = source.fold(partial(_power_sums, classes)) / totals[:, None]
    variance = square - mean**2
    precision = 1 / np.where(variance > 1e-12 * square, variance, np.inf)
    precision /= np.count_nonzero(precision, axis=1).clip(min=1)[:, None]
    drawn = Batch.joined(source.fold(partial(_drawn, mean, precision, rows / totals, seed)))
    return drawn.class_weighted(totals / drawn.totals(classes).clip(min=1e-300))


def _pieces(batch: Batch) -> list[Batch]:
    values = batch.X.nnz if is_sparse(batch.X) else batch.X.size
    return [*batch.slices(max(_PIECE_VALUES, batch.X.shape[1]) * len(batch) // (values + 1) + 1)]


def _powers(X: Matrix) -> tuple[Matrix, Matrix]:
    X = X.astype(np.float64, copy=False)
    return X, X.multiply(X) if is_sparse(X) else X * X


def _weights(batch: Batch) -> Floats:
    return np.ones(len(batch)) if batch.weight is None else batch.weight


def _power_sums(classes: int, batch: Batch) -> Floats:
    sums = np.zeros((2, classes, batch.X.shape[1]))
    for piece in _pieces(batch):
        members = (piece.target == np.arange(classes)[:, None]) * _weights(piece)
        sums += [members @ power for power in _powers(piece.X)]
    return sums


def _uniform(places: Vector, seed: int) -> Floats:
    """A random number for each place, by SplitMix64."""
    bits = (places.astype(np.uint64) + np.uint64((seed << 40) % 2**63 + 1)) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    return np.asarray(((bits ^ (bits >> 27)) * 0x94D049BB133111EB) / 2.0**64)


def _drawn(mean: Floats, precision: Floats, rates: Floats, seed: int, batch: Batch) -> list[Batch]:
    found, slope, offset = [], 2 * mean * precision, (mean**2 * precision).sum(axis=1)
    for piece in _pieces(batch):
        (X, squares), weight, c = _powers(piece.X), _weights(piece), piece.target
        distance = (squares @ precision.T - X @ slope.T)[np.arange(len(c)), c] + offset[c]
        chance = (rates[c] * weight * (1 + distance.clip(min=0)) / 2).clip(max=1)
        rows = np.flatnonzero(_uniform(piece.place_array, seed) < chance)
        own = piece.take(rows)
        found.append(
            Batch(own.X, {"target": own.target, "weight": weight[rows] / chance[rows]}, own.places)
        )
    return found
