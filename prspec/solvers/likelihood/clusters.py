"""Rough clusters for a mixture to start from, by k-means++ (Arthur and Vassilvitskii, 2007)."""

from collections.abc import Sequence

import numpy as np

from prspec.arrays import Floats, Integers, Matrix, is_sparse
from prspec.kernels.density.passes import Labelled

#: Starts weigh the features at random, and so differ more. In turn, the spread of the log weights.
_SPREADS = (0, 2)


def _standardised(X: Matrix, share: Floats) -> Matrix:
    """So that no unit matters. A sparse matrix is not centred, which changes no distance."""
    X = X.astype(np.float64)
    mean = share @ X
    if is_sparse(X):
        variance = share @ X.multiply(X) - mean**2
        return X.multiply(np.where(variance > 1e-12 * mean**2, variance, np.inf) ** -0.5).tocsr()
    X -= mean
    spread = np.sqrt(share @ X**2)
    return X / np.where(spread > 1e-12 * abs(mean), spread, np.inf)


def _metrics(rng: np.random.Generator, starts: int, width: int) -> Floats:
    return np.exp(rng.normal(0, np.resize(_SPREADS, starts)[:, None], (starts, width)))


def _seeded(X: Matrix, weight: Floats, count: int, starts: int, seed: int) -> Integers:
    """A cluster for each start and row."""
    rng, Z = np.random.default_rng(seed), _standardised(X, weight / weight.sum())
    metrics = _metrics(rng, starts, Z.shape[1])
    squares = metrics @ (Z.multiply(Z) if is_sparse(Z) else Z**2).T
    # Draws run along this order, so they depend neither on that of the rows nor on repeats.
    order = np.argsort(Z @ rng.normal(size=Z.shape[1]), kind="stable")

    def distances(centres: Floats) -> Floats:
        """From the same number of centres for each start."""
        centres = centres.reshape(starts, -1, Z.shape[1])
        weighed = centres * metrics[:, None]
        products = np.ascontiguousarray(-2 * weighed.reshape(-1, Z.shape[1]) @ Z.T)
        found: Floats = products.reshape(starts, -1, len(weight))
        found += squares[:, None]
        found += (weighed * centres).sum(axis=2, keepdims=True)
        return found

    labels, nearest = np.zeros((starts, len(weight)), np.int64), np.ones((starts, len(weight)))
    for m in range(count):
        # Of a few rows drawn, the one that brings the others nearest is the next seed.
        trials = 2 + int(np.log(count)) if m else 1
        masses = (nearest * weight)[:, order].cumsum(axis=1)
        drawn = [mass.searchsorted(mass[-1] * rng.random(trials)) for mass in masses]
        seeds = Z[order[np.concatenate(drawn)]]
        own = distances(seeds.toarray() if is_sparse(Z) else seeds)
        own = own.clip(0, nearest[:, None] if m else None, out=own)
        own = own[np.arange(starts), (own @ weight).argmin(axis=1)]
        labels[own < nearest * (1 - 1e-9)] = m
        nearest = own
    return labels


def _regrouped(X: Matrix, weight: Floats, logs: Floats, starts: int, seed: int) -> Integers:
    """Each start gives up one component, and cuts another in two across a random direction."""
    rng, count, Z = np.random.default_rng(seed), len(logs), _standardised(X, weight / weight.sum())
    heights = (rng.normal(size=(starts, Z.shape[1])) * _metrics(rng, starts, Z.shape[1])) @ Z.T
    second, first = logs.argsort(axis=0)[-2:]
    # What the others would lose by taking over each component's samples.
    lead = np.diff(np.sort(logs, axis=0)[-2:], axis=0)[0].clip(max=50)
    spare = np.bincount(first, weight * lead, count).argsort()
    found = []
    for height in heights:
        dropped = spare[int(count * rng.random() ** 3)]
        labels = np.where(first == dropped, second, first)
        masses = np.bincount(labels, weight, count).cumsum()
        own = labels == masses.searchsorted(masses[-1] * rng.random())
        labels[own & (height > height[own] @ weight[own] / weight[own].sum())] = dropped
        found.append(labels)
    return np.array(found)


def clusters(
    data: Labelled, count: int, starts: int, seed: int, logs: Sequence[Floats] | None = None
) -> Labelled:
    """With a class for each cluster of each start of each class. Some may be empty.

    They are variations of a fitted mixture if `logs` holds, for each class, its components' log
    densities. That frees one that has two components in one cluster and one in two others.
    """
    found = []
    for c, rows in enumerate(data.rows):
        X, weight = data.X[rows], data.weights_of(rows)
        each = (
            _regrouped(X, weight, logs[c], starts, seed)
            if logs
            else _seeded(X, weight, count, starts, seed)
        )
        found += [rows[labels == m] for labels in each for m in range(count)]
    return Labelled(data.X, found, data.weight)
