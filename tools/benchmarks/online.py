"""Single-sample rules on linear models, beside scikit-learn's."""

from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Perceptron, SGDClassifier, SGDRegressor

import prspec
from benchmarks.harness import Peer, Workload, workload

EPOCHS = 5
STEP = {"protocol": "single-sample", "rule": {"a": "a - eta*grad"}}


@cache
def _dense(rows: int, columns: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    return X, X @ rng.standard_normal(columns) / columns**0.5 + 0.3 * rng.standard_normal(rows)


def perceptron(rows: int, columns: int, order: str, target: float | None) -> Workload:
    X, t = _dense(rows, columns)
    y = (t > 0).astype(int)
    peer = Perceptron(shuffle=order == "shuffled", tol=None, max_iter=EPOCHS)
    return Workload(
        f"Perceptron, {rows:,} x {columns}, {EPOCHS} epochs, {order}",
        lambda: prspec.Classifier("perceptron", epochs=EPOCHS, tol=0, order=order).fit(X, y),
        {"scikit-learn": Peer(lambda: peer.fit(X, y), target)},
        quality=lambda model: 1 - model.score(X, y),
        # In another order, a perceptron's last weights are another draw from a wide spread.
        tolerance=1e-9 if order == "cyclic" else 0.5,
        bytes_read=EPOCHS * X.nbytes,
        threads=1,
    )


def lms(order: str, target: float) -> Workload:
    X, t = _dense(500_000, 100)
    spec = {
        "task": "regression",
        "constants": {"eta": 1e-4},
        "discriminant": "linear",
        "criterion": {"loss": "(t - g)^2/2"},
        "update": STEP,
    }
    peer = SGDRegressor(
        penalty=None,
        learning_rate="constant",
        eta0=1e-4,
        shuffle=order == "shuffled",
        tol=None,
        max_iter=EPOCHS,
    )
    return Workload(
        f"LMS, 500,000 x 100, {EPOCHS} epochs, {order}",
        lambda: prspec.Regressor(spec, epochs=EPOCHS, tol=0, order=order).fit(X, t),
        {"scikit-learn": Peer(lambda: peer.fit(X, t), target)},
        quality=lambda model: np.mean((model.predict(X) - t) ** 2),
        tolerance=1e-9 if order == "cyclic" else 0.01,
        bytes_read=EPOCHS * X.nbytes,
        threads=1,
    )


@cache
def _sparse(rows: int = 500_000, columns: int = 50_000, filled: int = 75) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    stride = columns // filled
    indices = rng.integers(stride, size=(rows, filled), dtype=np.int32)
    indices += np.arange(filled, dtype=np.int32) * stride
    values = rng.standard_normal(rows * filled) / filled**0.5
    offsets = np.arange(rows + 1, dtype=np.int32) * filled
    X = sparse.csr_matrix((values, indices.ravel(), offsets), shape=(rows, columns))
    return X, (X @ rng.standard_normal(columns) + 0.3 * rng.standard_normal(rows) > 0).astype(int)


def sparse_hinge(order: str, target: float) -> Workload:
    X, y = _sparse()
    spec = {
        "task": "binary",
        "constants": {"eta": 0.1, "lambda": 1e-6},
        # No bias: on sparse data, scikit-learn moves its own at a hundredth of the rate.
        "discriminant": {"weights": {"w[i]": 0}, "g": "sum(i, w[i]*x[i])"},
        "criterion": {"loss": "max(0, 1 - z*g)", "penalty": "lambda/2*sum(i, w[i]^2)"},
        "update": STEP,
    }
    peer = SGDClassifier(
        alpha=1e-6,
        learning_rate="constant",
        eta0=0.1,
        fit_intercept=False,
        shuffle=order == "shuffled",
        tol=None,
        max_iter=EPOCHS,
    )

    def criterion(model: Any) -> float:
        w = model.coef_[0]
        return float(np.maximum(0, 1 - (2 * y - 1) * (X @ w)).mean() + 1e-6 / 2 * w @ w)

    return Workload(
        f"Sparse hinge with L2, 500,000 x 50,000, 75 a row, {EPOCHS} epochs, {order}",
        lambda: prspec.Classifier(spec, epochs=EPOCHS, tol=0, order=order).fit(X, y),
        {"scikit-learn": Peer(lambda: peer.fit(X, y), target)},
        quality=criterion,
        tolerance=1e-6 if order == "cyclic" else 0.01,
        bytes_read=EPOCHS * (X.data.nbytes + X.indices.nbytes),
        threads=1,
    )


for order, (dense, squares, hinge) in {
    "cyclic": (3, 4.5, 1.6),
    "shuffled": (3.5, 3.5, 2.2),
}.items():
    workload(f"perceptron-{order}")(partial(perceptron, 500_000, 100, order, dense))
    workload(f"perceptron-narrow-{order}")(partial(perceptron, 1_000_000, 10, order, 4.5))
    workload(f"lms-{order}")(partial(lms, order, squares))
    workload(f"sparse-hinge-{order}")(partial(sparse_hinge, order, hinge))
workload("small-perceptron")(partial(perceptron, 1000, 20, "cyclic", None))
