"""Nearest neighbours and Parzen windows: fit and predict, beside scikit-learn."""

from functools import cache
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier

import prspec
from benchmarks.densities import messages
from benchmarks.harness import Peer, Workload, workload

SAMPLES, QUERIES, FEATURES, CLASSES = 50_000, 5_000, 32, 10
FLOPS = 2 * SAMPLES * QUERIES * FEATURES
SIZE = f"{SAMPLES:,} x {FEATURES}, {QUERIES:,} queries"


@cache
def _data() -> tuple[Any, Any, Any, Any]:
    rng = np.random.default_rng(0)
    y = rng.integers(CLASSES, size=SAMPLES + QUERIES)
    X = 0.5 * rng.standard_normal((CLASSES, FEATURES))[y] + rng.standard_normal((len(y), FEATURES))
    return X[:SAMPLES], y[:SAMPLES], X[SAMPLES:], y[SAMPLES:]


def _brier_score(probabilities: Any) -> float:
    """Unlike the error rate, it does not depend on how tied votes are broken."""
    return float(((probabilities - np.eye(CLASSES)[_data()[3]]) ** 2).sum(axis=1).mean())


@workload("knn")
def knn() -> Workload:
    X, y, queries, _ = _data()

    def run(model: Any) -> Any:
        return model.fit(X, y).predict_proba(queries)

    def intelex() -> Any:
        from sklearnex.neighbors import KNeighborsClassifier as Accelerated

        return run(Accelerated(5, algorithm="brute"))

    return Workload(
        f"5 nearest neighbours, {SIZE}",
        lambda: run(prspec.Classifier("knn", {"k": 5})),
        {
            "scikit-learn": Peer(lambda: run(KNeighborsClassifier(5, algorithm="brute")), 1.8),
            "scikit-learn-intelex": Peer(intelex, 1.3),
        },
        quality=_brier_score,
    )


def _five_nearest(
    title: str, X: Any, y: Any, queries: Any, truth: Any, tolerance: float
) -> Workload:
    def run(model: Any) -> Any:
        return model.fit(X, y).predict_proba(queries)

    return Workload(
        f"5 nearest neighbours, {title}",
        lambda: run(prspec.Classifier("knn")),
        {"scikit-learn": Peer(lambda: run(KNeighborsClassifier()), 2)},
        lambda shares: float(np.mean((shares[:, 1] - truth) ** 2)),
        tolerance,
    )


@workload("knn-tree")
def knn_tree() -> Workload:
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=250_000)
    X, title = rng.standard_normal((len(y), 3)) + y[:, None], "200,000 x 3, 50,000 queries"
    return _five_nearest(title, X[:200_000], y[:200_000], X[200_000:], y[200_000:], 1e-6)


@workload("knn-sms")
def knn_sms() -> Workload:
    """Many messages are equally far, and the peer chooses among them in another way."""
    X, y, queries, truth = messages()
    return _five_nearest("SMS", X, y, queries, truth, 0.05)


@workload("parzen")
def parzen() -> Workload:
    X, y, queries, _ = _data()
    h = 2.0

    def chunked() -> Any:
        members, parts = np.eye(CLASSES)[y], np.array_split(queries, QUERIES // 250)
        sums = np.vstack([rbf_kernel(part, X, gamma=0.5 / h**2) @ members for part in parts])
        return sums / sums.sum(axis=1, keepdims=True)

    return Workload(
        f"Gaussian Parzen windows, {SIZE}",
        lambda: prspec.Classifier("parzen", {"h": h}).fit(X, y).predict_proba(queries),
        {"chunked rbf_kernel": Peer(chunked, 5)},
        quality=_brier_score,
        flops=FLOPS,
    )
