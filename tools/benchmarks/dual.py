"""Kernel machines, beside LIBSVM (through scikit-learn) and Intel's solver."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_digits, load_svmlight_file
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.svm import SVC

import prspec
from benchmarks.harness import Peer, Workload, reference_file, workload

#: Megabytes, for the peers: enough for all the kernel values that they ask for.
PEER_CACHE = 2000
SQUARED_DISTANCE = "sum(i, (x[i] - u[i])^2)"


@cache
def _data(rows: int, columns: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    return X, (X[:, 0] + X[:, 1] * X[:, 2] / 2 + 0.3 * rng.standard_normal(rows) > 0).astype(int)


def _negated_dual(X: Any, y: Any, gram: Callable[[Any, Any], Any]) -> Callable[[Any], float]:
    """Computed here for every contestant alike, from its support vectors and multipliers."""

    def negated(beta: Any, vectors: Any) -> float:
        beta, vectors = beta[beta != 0], vectors[beta != 0]
        parts = (slice(start, start + 1000) for start in range(0, len(beta), 1000))
        norm = sum(beta[part] @ gram(vectors[part], vectors) @ beta for part in parts)
        return float(norm / 2 - np.abs(beta).sum())

    def quality(model: Any) -> float:
        beta, vectors = model.dual_coef_, X[model.support_]
        beta = beta.toarray() if sparse.issparse(beta) else beta
        if len(beta) == 1:
            return negated(beta[0], vectors)
        # Of many classes, the first two. Every contestant has their pair in its first row.
        own = np.isin(y[model.support_], model.classes_[:2])
        return negated(beta[0, own], vectors[own])

    return quality


def _intel(X: Any, y: Any, **settings: Any) -> Any:
    from sklearnex.svm import SVC as IntelSVC

    return IntelSVC(cache_size=PEER_CACHE, **settings).fit(X, y)


def gaussian(title: str, X: Any, y: Any, gamma: float, targets: Any = (None, None)) -> Workload:
    return Workload(
        f"Gaussian SVM, {title}",
        lambda: prspec.Classifier("svm-gaussian", {"sigma": (2 * gamma) ** -0.5}).fit(X, y),
        {
            "scikit-learn": Peer(
                lambda: SVC(gamma=gamma, cache_size=PEER_CACHE).fit(X, y), targets[0]
            ),
            "scikit-learn-intelex": Peer(partial(_intel, X, y, gamma=gamma), targets[1]),
        },
        quality=_negated_dual(X, y, partial(rbf_kernel, gamma=gamma)),
    )


def own_kernel(title: str, formula: str, gram: Callable[[Any, Any], Any]) -> Workload:
    """LIBSVM has no such kernel, so it needs the whole Gram matrix, which is timed too."""
    X, y = _data(10_000, 50)
    spec = {"extends": "svm-gaussian", "discriminant": {"kernel": formula}}
    return Workload(
        f"SVM with a {title} kernel, which is not shipped, 10,000 x 50",
        lambda: prspec.Classifier(spec, {"sigma": 5}).fit(X, y),
        {"scikit-learn, precomputed": Peer(lambda: SVC(kernel="precomputed").fit(gram(X, X), y))},
        quality=_negated_dual(X, y, gram),
    )


def _cauchy(X: Any, U: Any) -> Any:
    gram = X @ (-2 / 50 * U.T)
    gram += 1 + np.square(X).sum(axis=1)[:, None] / 50
    gram += np.square(U).sum(axis=1) / 50
    return np.reciprocal(gram, out=gram)


@workload("svm-gaussian")
def _table_row() -> Workload:
    return gaussian("20,000 x 50", *_data(20_000, 50), 1 / 50, (5, 2))


@workload("svm-10k")
def _beside_own_kernels() -> Workload:
    return gaussian("10,000 x 50", *_data(10_000, 50), 1 / 50)


@workload("svm-cauchy")
def _by_products() -> Workload:
    return own_kernel("Cauchy", f"1/(1 + {SQUARED_DISTANCE}/(2*sigma^2))", _cauchy)


@workload("svm-laplacian")
def _by_loops() -> Workload:
    formula = "exp(-sum(i, abs(x[i] - u[i]))/(2*sigma^2))"
    return own_kernel("Laplacian", formula, partial(laplacian_kernel, gamma=1 / 50))


@workload("svm-a1a")
def _sparse() -> Workload:
    X, y = load_svmlight_file(reference_file("libsvm/a1a.t"))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return gaussian("the first 8,000 rows of a1a.t, sparse", X[:8000], y[:8000], 1 / 123)


@workload("svm-digits")
def _many_classes() -> Workload:
    return gaussian("digits, one-vs-one", *load_digits(return_X_y=True), 0.001, (2, 2))


@workload("svm-mnist")
def _wide_classes() -> Workload:
    table = pd.read_csv(reference_file("workloads/mnist_5k.csv.xz"), header=None).to_numpy()
    X, y = np.ascontiguousarray(table[:, :-1] / 255), table[:, -1]
    return gaussian("mnist_5k, one-vs-one", X, y, float(1 / X.shape[1] / X.var()), (2, 2))


@workload("svm-100-classes")
def _many_pairs() -> Workload:
    y = np.arange(2000) % 100
    return gaussian("2,000 x 20, 100 classes", _data(2000, 20)[0] + _data(100, 20)[0][y], y, 1 / 40)


@workload("small-svm")
def _small() -> Workload:
    return gaussian("1,000 x 20", *_data(1000, 20), 1 / 20)


def linear(title: str, X: Any, y: Any, target: float | None = None) -> Workload:
    peer = SVC(kernel="linear", cache_size=PEER_CACHE)
    return Workload(
        f"Linear SVM, {title}",
        lambda: prspec.Classifier("svm-linear").fit(X, y),
        {
            "scikit-learn": Peer(lambda: peer.fit(X, y), target),
            "scikit-learn-intelex": Peer(partial(_intel, X, y, kernel="linear"), target),
        },
        quality=_negated_dual(X, y, lambda left, right: left @ right.T),
    )


@workload("svm-linear")
def _tall() -> Workload:
    return linear("10,000 x 20", *_data(10_000, 20))


@workload("svm-khan")
def _wide() -> Workload:
    X, y = (
        pd.read_csv(reference_file(f"workloads/Khan_{n}")) for n in ("xtrain.csv.xz", "ytrain.csv")
    )
    return linear("Khan, 63 x 2,308, four classes", np.ascontiguousarray(X), y.to_numpy()[:, -1], 2)


@workload("svm-50k")
def _memory() -> Workload:
    """For the peak memory. The whole kernel matrix would take 20 GB."""
    X, y = _data(50_000, 20)
    return Workload(
        "Gaussian SVM, 50,000 x 20",
        lambda: prspec.Classifier("svm-gaussian", {"sigma": 10**0.5}).fit(X, y),
        {},
        quality=lambda model: -model.criterion_,
    )
