"""Constraints and group and fused penalties, beside glum, skglm and CVXPY."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

import prspec
from benchmarks.harness import Peer, Workload, workload

SHAPES = {"small": (500, 20), "large": (100_000, 100), "wide": (300, 3000)}
_GROUP, _RIDGE = 5, 1e-4


def _data(shape: str) -> tuple[Any, Any, Any]:
    """Neighbours are correlated, and the true weights come in runs, most of them 0."""
    rng, (rows, columns) = np.random.default_rng(0), SHAPES[shape]
    X = rng.standard_normal((rows, columns))
    for column in range(1, columns):
        X[:, column] = 0.6 * X[:, column - 1] + 0.8 * X[:, column]
    runs = np.zeros(columns // _GROUP)
    runs[rng.choice(len(runs), min(8, len(runs) // 2), replace=False)] = 1
    scores = X @ np.repeat(runs * (-1.0) ** np.cumsum(runs), _GROUP)
    scores *= 2 / scores.std()
    return X, scores + rng.standard_normal(rows), rng.random(rows) < special.expit(scores)


def _coefficients(result: Any) -> tuple[Any, float]:
    if isinstance(result, tuple):
        return result
    return np.ravel(result.coef_), np.ravel(result.intercept_)[0]


def _cvxpy(X: Any, t: Any, penalty: Any) -> Any:
    import cvxpy as cp

    w, w0 = cp.Variable(X.shape[1]), cp.Variable()
    J = cp.sum_squares(X @ w + w0 - t) / (2 * len(t)) + penalty(cp, w)
    cp.Problem(cp.Minimize(J)).solve(cp.CLARABEL)
    return w.value, w0.value


def _slow(fit: Any, X: Any, t: Any, target: float | None = None) -> Peer:
    return Peer(partial(fit, X, t), target, partial(fit, X[:60, :], t[:60]))


def _squares(X: Any, t: Any, result: Any) -> tuple[float, Any]:
    w, w0 = _coefficients(result)
    return np.mean((t - X @ w - w0) ** 2) / 2, w


def constrained(shape: str, *, rising: bool) -> Workload:
    X, _, y = _data(shape)
    width, y = X.shape[1], y.astype(int)
    limit = "w[i] >= w[i - 1]" if rising else "0 <= w[i] <= 0.2"
    criterion = {
        "loss": "log(1 + exp(-z*g))",
        "penalty": "lambda/2 * sum(i, w[i]^2)",
        "subject_to": [limit],
    }
    ours = prspec.Classifier(
        {"extends": "logistic", "criterion": criterion}, constants={"lambda": _RIDGE}
    )

    def glum(X: Any, y: Any) -> Any:
        from glum import GeneralizedLinearRegressor

        limits = {"lower_bounds": np.zeros(width), "upper_bounds": np.full(width, 0.2)}
        if rising:
            limits = {"A_ineq": -np.diff(np.eye(width), axis=0), "b_ineq": np.zeros(width - 1)}
        peer = GeneralizedLinearRegressor(family="binomial", alpha=_RIDGE, l1_ratio=0, **limits)
        return peer.fit(X, y)

    def quality(result: Any) -> float:
        w, w0 = _coefficients(result)
        w = np.maximum.accumulate(w) if rising else w.clip(0, 0.2)
        return np.logaddexp(0, (1 - 2 * y) * (X @ w + w0)).mean() + _RIDGE / 2 * w @ w

    title = f"Logistic regression with {limit}, {len(X):,} x {width:,}"
    # It has no time limit, since glum's OpenMP threads hang in a forked process.
    return Workload(title, lambda: ours.fit(X, y), {"glum": Peer(partial(glum, X, y), 2)}, quality)


def group_lasso(shape: str) -> Workload:
    X, t, _ = _data(shape)
    strength, width = 0.05, X.shape[1]
    constants = {"lambda": strength, "group": np.arange(width) // _GROUP}
    ours = prspec.Regressor("group-lasso", constants=constants)

    def skglm() -> Any:
        from skglm import GroupLasso

        return GroupLasso(_GROUP, strength * _GROUP**0.5, tol=1e-6).fit(X, t)

    def quality(result: Any) -> float:
        loss, w = _squares(X, t, result)
        return loss + strength * _GROUP**0.5 * np.linalg.norm(w.reshape(-1, _GROUP), axis=1).sum()

    title = f"Group lasso, {len(X):,} x {width:,} in groups of {_GROUP}"
    return Workload(title, lambda: ours.fit(X, t), {"skglm": Peer(skglm, 2)}, quality)


def fused_lasso(shape: str) -> Workload:
    X, t, _ = _data(shape)
    strength, width = 0.1, X.shape[1]
    ours = prspec.Regressor("fused-lasso", constants={"lambda": strength})
    steps = sparse.eye(width - 1, width, 1) - sparse.eye(width - 1, width)
    cvxpy = partial(_cvxpy, penalty=lambda cp, w: strength * cp.norm1(steps @ w))

    def quality(result: Any) -> float:
        loss, w = _squares(X, t, result)
        return loss + strength * np.abs(np.diff(w)).sum()

    title = f"Fused lasso, {len(X):,} x {width:,}"
    return Workload(title, lambda: ours.fit(X, t), {"CVXPY": _slow(cvxpy, X, t, 2)}, quality)


for _shape in SHAPES:
    workload(f"bounds-{_shape}")(partial(constrained, _shape, rising=False))
    workload(f"group-lasso-{_shape}")(partial(group_lasso, _shape))
    workload(f"fused-lasso-{_shape}")(partial(fused_lasso, _shape))
for _shape in ("small", "large"):
    workload(f"inequalities-{_shape}")(partial(constrained, _shape, rising=True))
