"""Mixtures, Gaussians and naive Bayes, beside scikit-learn."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_files
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB, MultinomialNB

import prspec
from benchmarks.harness import Peer, Workload, reference_file, workload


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
    title = f"{title}, fit and predict, {rows:,} x {width:,} with {length} words a row"
    return _counts(spec, title, least, X[:half], y[:half], X[half:], y[half:])


def _counts(
    spec: Any, title: str, least: float, X: Any, y: Any, queries: Any, truth: Any
) -> Workload:
    def run(model: Any) -> Any:
        return model.fit(X, y).predict(queries)

    return Workload(
        title,
        lambda: run(prspec.Classifier(spec)),
        {"MultinomialNB": Peer(lambda: run(MultinomialNB()), least)},
        quality=lambda found: float(np.mean(found != truth)),
    )


def messages() -> list[Any]:
    """The SMS collection's training rows and labels, and those to test on."""
    names = [reference_file(f"workloads/sms_{part}.libsvm") for part in ("train", "test")]
    X, y, queries, truth = load_svmlight_files(names)
    return [X, y.astype(int), queries, truth.astype(int)]


def _blobs(rows: int, width: int, classes: int = 5) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    return rng.standard_normal((rows, width)) + 0.2 * rng.standard_normal((classes, width))[y], y


def _fit(spec: str, title: str, peers: dict[str, Any], least: float, X: Any, y: Any) -> Workload:
    return Workload(
        f"`{spec}`, fit, {title}",
        lambda: prspec.Classifier(spec).fit(X, y),
        {name: Peer(partial(peer.fit, X, y), least) for name, peer in peers.items()},
        quality=lambda model: 1 - float(model.score(X[:2000], y[:2000])),
        tolerance=0.01,
    )


@workload("gaussian-shared-predict")
def shared_predict() -> Workload:
    X, y = _blobs(200_000, 100)
    models = prspec.Classifier("gaussian-shared"), LinearDiscriminantAnalysis(solver="lsqr")
    ours, theirs = (partial(model.fit(X[:20_000], y[:20_000]).predict, X) for model in models)
    title, peers = "`gaussian-shared`, predict, 200,000 x 100", {"LDA": Peer(theirs, 2)}
    return Workload(title, ours, peers, lambda found: np.mean(found != y), bytes_read=X.nbytes)


@workload("gaussian-shared-khan")
def shared_khan() -> Workload:
    names = "Khan_xtrain.csv.xz", "Khan_ytrain.csv"
    X, y = (pd.read_csv(reference_file(f"workloads/{name}")).to_numpy() for name in names)
    X, peers = np.ascontiguousarray(X[:, -2308:], float), {"LDA": LinearDiscriminantAnalysis()}
    return _fit("gaussian-shared", "Khan, 63 x 2,308", peers, 2, X, y[:, -1].astype(int))


@workload("naive-gaussian")
def naive_gaussian() -> Workload:
    peers = {"GaussianNB": GaussianNB()}
    return _fit("naive-gaussian", "200,000 x 100", peers, 4, *_blobs(200_000, 100))


@workload("gaussian-ml")
def quadratic() -> Workload:
    peers = {"QDA": QuadraticDiscriminantAnalysis()}
    return _fit("gaussian-ml", "100,000 x 50", peers, 2, *_blobs(100_000, 50))


workload("mixture")(partial(_mixture, 50_000, 16, 8, 3))
workload("mixture-small")(partial(_mixture, 2_000, 4, 3, 3))
workload("mixture-tiny")(partial(_mixture, 200, 4, 2, 3))
_SMOOTHED = {"extends": "naive-poisson", "criterion": {"log_prior": "sum(i, log(rate[i]))"}}
_POISSON, _SMS = "`naive-poisson` with one added to each count", "fit and predict, SMS"
_MULTINOMIAL = partial(_words, "naive-multinomial", "`naive-multinomial`")
workload("poisson-sms")(lambda: _counts(_SMOOTHED, f"{_POISSON}, {_SMS}", 1.5, *messages()))
workload("multinomial-sms")(
    lambda: _counts("naive-multinomial", f"`naive-multinomial`, {_SMS}", 1.5, *messages())
)
workload("multinomial-text")(partial(_MULTINOMIAL, 20_000, 47_000, 90, 2))
