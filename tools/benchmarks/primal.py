"""Kernels with a loss, beside scikit-learn and Intel's solver."""

import time
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from sklearn.datasets import load_digits
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVR

import prspec
from benchmarks.dual import PEER_CACHE
from benchmarks.harness import Measurement, Peer, Workload, workload

GAUSSIAN = {"kernel": "exp(-sum(i, (x[i] - u[i])^2)/(2*sigma^2))"}


def _data(rows: int, columns: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    return X, X[:, 0] + X[:, 1] * X[:, 2] / 2 + 0.3 * rng.standard_normal(rows)


def _sums(X: Any, vectors: Any, beta: Any, gamma: float) -> Any:
    parts = np.array_split(X, -(-len(X) // 1000))
    return np.concatenate([rbf_kernel(part, vectors, gamma=gamma) @ beta.T for part in parts])


def _intel(X: Any, t: Any, **settings: Any) -> Any:
    from sklearnex.svm import SVR as IntelSVR

    return IntelSVR(**settings).fit(X, t)


def svr(rows: int, columns: int) -> Workload:
    """The peers keep their default tolerance, and ours is set to give a J as low as theirs."""
    (X, t), gamma = _data(rows, columns), 1 / columns
    constants = {"sigma": (2 * gamma) ** -0.5, "lambda": 1 / rows}
    settings = {"gamma": gamma, "cache_size": PEER_CACHE}

    def criterion(model: Any) -> float:
        beta, sums = model.dual_coef_[0], _sums(X, X[model.support_], model.dual_coef_[0], gamma)
        losses = np.maximum(0, np.abs(t - model.predict(X[:1]) + sums[0] - sums) - 0.1)
        return float(losses.sum() + beta @ sums[model.support_] / 2) / rows

    return Workload(
        f"Gaussian SVR, {rows:,} x {columns}",
        lambda: prspec.Regressor("svr", constants, tol=2e-4).fit(X, t),
        {
            "scikit-learn": Peer(lambda: SVR(**settings).fit(X, t), 3),
            "scikit-learn-intelex": Peer(partial(_intel, X, t, **settings), 3),
        },
        quality=criterion,
    )


def logistic(title: str, spec: Any, X: Any, y: Any, gamma: float) -> Workload:
    """scikit-learn has no such model, so it gets the Cholesky factor of K for its features."""
    ridge, rows = 1e-4, np.arange(len(y))

    def ours() -> tuple[Any, Any]:
        model = prspec.Classifier(spec, {"sigma": (2 * gamma) ** -0.5, "lambda": ridge}).fit(X, y)
        beta = np.zeros((len(model.dual_coef_), len(y)))
        beta[:, model.support_] = model.dual_coef_
        return beta, model.weights_["w0"]

    def peer(solver: str) -> tuple[Any, Any]:
        factor = cholesky(rbf_kernel(X, gamma=gamma), lower=True, overwrite_a=True)
        model = LogisticRegression(C=1 / ridge / len(y), solver=solver, tol=1e-6, max_iter=1000)
        model.fit(factor, y)
        return solve_triangular(factor, model.coef_.T, lower=True, trans=1).T, model.intercept_

    def criterion(result: tuple[Any, Any]) -> float:
        beta, bias = result
        g = (sums := _sums(X, X, beta, gamma)) + bias
        g = np.hstack([0 * g, g]) if len(beta) == 1 else g
        losses = np.logaddexp.reduce(g, axis=1) - g[rows, y]
        return float(losses.mean() + ridge / 2 * np.vdot(beta.T, sums))

    peers = {f"scikit-learn, {s}": Peer(partial(peer, s), 3) for s in ("lbfgs", "newton-cg")}
    return Workload(title, ours, peers, quality=criterion)


def _two_classes(rows: int) -> Workload:
    X, t = _data(rows, 20)
    title = f"Kernel logistic regression, {rows:,} x 20"
    return logistic(title, "kernel-logistic", X, 1 * (t > 0), 1 / 20)


workload("svr")(partial(svr, 6000, 20))
workload("small-svr")(partial(svr, 1000, 20))
workload("kernel-logistic")(partial(_two_classes, 8000))
workload("small-kernel-logistic")(partial(_two_classes, 1000))


@workload("kernel-softmax")
def _ten_classes() -> Workload:
    spec = {"extends": "softmax", "constants": {"sigma": 1}, "discriminant": GAUSSIAN}
    return logistic("Kernel softmax, digits", spec, *load_digits(return_X_y=True), 0.001)


@workload("kernel-ridge")
def _least_squares() -> Workload:
    """`KernelRidge` has no bias, so its J is a little higher."""
    (X, t), ridge = _data(8000, 20), 1e-4
    spec = {"extends": "svr", "criterion": {"loss": "(t - g)^2", "penalty": "lambda*norm(w)^2"}}

    def criterion(model: Any) -> float:
        beta, vectors = np.ravel(model.dual_coef_), getattr(model, "support_vectors_", X)
        norm = beta @ _sums(vectors, vectors, beta, 1 / 20)
        return float(np.mean((t - model.predict(X)) ** 2) + ridge * norm)

    peer = KernelRidge(alpha=ridge * len(t), kernel="rbf", gamma=1 / 20)
    return Workload(
        "Kernel ridge regression, 8,000 x 20",
        lambda: prspec.Regressor(spec, {"sigma": 10**0.5, "lambda": ridge}).fit(X, t),
        {"scikit-learn": Peer(lambda: peer.fit(X, t), 3)},
        quality=criterion,
    )


@workload("kernel-logistic-50k")
def _memory() -> Measurement:
    """The whole kernel matrix would take 20 GB. Run it alone: the peak is that of the process."""
    import resource

    X, t = _data(50_000, 20)
    model = prspec.Classifier("kernel-logistic", {"sigma": 10**0.5}).fit(X[:500], t[:500] > 0)
    start = time.perf_counter()
    assert model.fit(X, t > 0).converged_
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    figures = {"seconds": time.perf_counter() - start, "peak MB": peak}
    return Measurement("Kernel logistic regression, 50,000 x 20", figures)
