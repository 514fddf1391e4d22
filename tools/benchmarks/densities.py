"""Mixtures and naive Bayes, beside scikit-learn."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import MultinomialNB

import prspec
from benchmarks.harness import Peer, Workload, workload


def _mixture(rows: int, width: int, components: int, least: float) -> Workload:
    rng = np.random.default_rng(0)
    y, member = np.arange(rows) % 2, rng.integers(components, size=rows)
    X = 1.5 * rng.standard_normal((2, components, width))[y, member]
    for c, m in np.ndindex(2, components):
        own, shape = (
            (y == c) & (member == m),
            np.eye(width) + rng.normal(size=(width, width)) / width,
        )
        X[own] += rng.standard_normal((own.sum(), width)) @ shape

    def ours() -> float:
        model = prspec.Classifier("gaussian-mixture", {"components": components})
        return float(model.fit(X, y).criterion_)

    def theirs() -> float:
        peer = GaussianMixture(components, n_init=5, random_state=0)
        return -float(np.mean([peer.fit(X[y == c]).lower_bound_ for c in range(2)]))

    return Workload(
        f"{components} Gaussians for each of 2 classes, {rows:,} x {width}",
        ours,
        {"GaussianMixture, 5 starts": Peer(theirs, least)},
        quality=float,
    )


def _words(spec: Any, title: str, rows: int, width: int, length: int, least: float) -> Workload:
    """Counts by Zipf's law. Each class has some words of its own."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    words = (width ** rng.random((rows, length))).astype(np.int32) - 1
    words[:, :2] = rng.integers(20, size=(rows, 2)) + 100 + 20 * y[:, None]
    places = np.arange(rows, dtype=np.int32).repeat(length), words.ravel()
    X, half = sparse.csr_array((np.ones(words.size), places), (rows, width)), 3 * rows // 4
    train, queries = X[:half], X[half:]

    def run(model: Any) -> Any:
        return model.fit(train, y[:half]).predict(queries)

    return Workload(
        f"{title}, fit and predict, {rows:,} x {width:,} with {length} words a row",
        lambda: run(prspec.Classifier(spec)),
        {"MultinomialNB": Peer(lambda: run(MultinomialNB()), least)},
        quality=lambda found: float(np.mean(found != y[half:])),
    )


workload("mixture")(partial(_mixture, 200_000, 16, 8, 3))
workload("mixture-small")(partial(_mixture, 2_000, 4, 3, 3))
_SMOOTHED = {"extends": "naive-poisson", "criterion": {"log_prior": "sum(i, log(rate[i]))"}}
_POISSON = partial(_words, _SMOOTHED, "`naive-poisson` with one added to each count")
_MULTINOMIAL = partial(_words, "naive-multinomial", "`naive-multinomial`")
workload("poisson-messages")(partial(_POISSON, 5_600, 7_500, 16, 1.5))
workload("multinomial-messages")(partial(_MULTINOMIAL, 5_600, 7_500, 16, 1.5))
workload("multinomial-text")(partial(_MULTINOMIAL, 20_000, 47_000, 90, 2))
