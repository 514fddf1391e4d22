"""`update: auto` beside the solvers that people use now, at the same criterion."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn import datasets, linear_model, svm
from sklearn.feature_extraction.text import TfidfTransformer

import prspec
from benchmarks import contests
from benchmarks.contests import Contest
from benchmarks.harness import Peer, Workload, reference_file, workload
from benchmarks.tables import Table

LAMBDA = 1e-4
#: Not shipped, so that no one can have tuned anything for it.
UNSEEN = {
    "extends": "logistic",
    "criterion": {
        "loss": "sqrt(1 + (z*g)^2) - z*g",
        "penalty": "lambda/2 * sum(i, w[i]^2)",
    },
}


@cache
def _correlated(rows: int, columns: int) -> tuple[Any, Any, Any]:
    """Features with a correlation of 0.9 between neighbours, labels, and noisy scores."""
    rng = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    X = rng.standard_normal((rows, columns)) @ np.linalg.cholesky(0.9**lags).T
    scores = X @ rng.standard_normal(columns)
    scores *= 2 / scores.std()
    return X, (rng.random(rows) < special.expit(scores)).astype(int), scores + rng.normal(size=rows)


def _awkward() -> tuple[Any, Any]:
    """2% positives, all at the end; 20 features that about 40 rows each have, mostly positives."""
    rng = np.random.default_rng(1)
    X = _correlated(200_000, 100)[0].copy()
    X[:, 80:] = rng.random((len(X), 20)) < 2e-4
    scores = X[:, :80] @ rng.standard_normal(80) / 6 + 6 * X[:, 80:].sum(axis=1) - 5
    y = (rng.random(len(X)) < special.expit(scores)).astype(int)
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


def _adult() -> tuple[Any, Any]:
    X, y = datasets.load_svmlight_file(str(reference_file("libsvm/a1a.t")))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, (y > 0).astype(int)


def _text() -> tuple[Any, Any]:
    """The tf-idf of 100 words in each row, drawn by Zipf's law."""
    rng, size = np.random.default_rng(0), 20_000
    odds = 1 / (np.arange(size) + 10)
    words = rng.choice(size, 100 * size, p=odds / odds.sum()).astype(np.int32)
    places = np.arange(size, dtype=np.int32).repeat(100), words
    X = TfidfTransformer().fit_transform(sparse.csr_array((np.ones(len(words)), places)))
    scores = X @ rng.standard_normal(X.shape[1])
    scores += 0.3 * scores.std() * rng.standard_normal(size)
    return X, (scores > np.quantile(scores, 0.6)).astype(int)


def _coefficients(model: Any) -> tuple[Any, Any]:
    return np.ravel(model.coef_), np.ravel(model.intercept_)[0]


def _glum(X: Any, y: Any) -> Any:
    from glum import GeneralizedLinearRegressor

    X = X.tocsc() if sparse.issparse(X) else X
    return GeneralizedLinearRegressor(family="binomial", alpha=LAMBDA, l1_ratio=0).fit(X, y)


def _skglm(X: Any, y: Any) -> Any:
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    # Its L-BFGS fits no intercept. One working set for all the weights suits a dense solution.
    solver = solvers.ProxNewton(p0=X.shape[1], fit_intercept=True)
    penalty = penalties.L1_plus_L2(LAMBDA, 0.0)
    return GeneralizedLinearEstimator(datafits.Logistic(), penalty, solver).fit(X, y)


def _scikit_learn(X: Any, y: Any, solver: str, tol: float) -> Callable[[], Any]:
    peer = linear_model.LogisticRegression(
        C=1 / (LAMBDA * len(y)), solver=solver, tol=tol, max_iter=10_000
    )
    return lambda: peer.fit(X, y)


def _liblinear(X: Any, y: Any) -> Any:
    return _scikit_learn(X, y, "liblinear", 1e-4)()


def logistic(
    title: str, data: Callable[[], Any], target: float | None = None, *, lbfgs_tol: float = 1e-5
) -> Workload:
    X, y = data()[:2]

    def criterion(model: Any) -> float:
        w, w0 = _coefficients(model)
        return np.logaddexp(0, (1 - 2 * y) * (X @ w + w0)).mean() + LAMBDA / 2 * w @ w

    def far_behind(fit: Callable[[Any, Any], Any]) -> Peer:
        few = slice(None, None, len(y) // 300)
        rehearsal = partial(fit, X[few].copy(), np.arange(len(y[few])) % 2)
        return Peer(partial(fit, X, y), rehearsal=rehearsal)

    return Workload(
        f"Logistic regression, {title}",
        lambda: prspec.Classifier("logistic").fit(X, y),
        {
            "newton-cholesky": Peer(_scikit_learn(X, y, "newton-cholesky", 1e-4), target),
            "lbfgs": Peer(_scikit_learn(X, y, "lbfgs", lbfgs_tol)),
            "newton-cg": Peer(_scikit_learn(X, y, "newton-cg", 1e-5)),
            "glum": Peer(partial(_glum, X, y)),
            "LIBLINEAR": far_behind(_liblinear),
            "skglm": far_behind(_skglm),
        },
        criterion,
    )


def softmax() -> Workload:
    X, y = datasets.load_digits(return_X_y=True)
    X /= 16

    def criterion(model: Any) -> float:
        logs = special.log_softmax(X @ model.coef_.T + model.intercept_, axis=1)
        return -logs[np.arange(len(y)), y].mean() + LAMBDA / 2 * np.sum(model.coef_**2)

    tols = {"newton-cholesky": 1e-6, "newton-cg": 1e-6, "lbfgs": 1e-7}
    return Workload(
        "Softmax regression, digits",
        lambda: prspec.Classifier("softmax").fit(X, y),
        {name: Peer(_scikit_learn(X, y, name, tol)) for name, tol in tols.items()},
        criterion,
    )


def on_table(
    contest: Callable[[Table], Contest], title: str, table: Callable[[], Table]
) -> Workload:
    return contest(table()).fit(title)


def _given(X: Any, y: Any) -> Table:
    labels = np.unique(y, return_inverse=True)[1]
    table = Table(*X.shape, labels.max() + 1, "sparse" if sparse.issparse(X) else "dense")
    vars(table).update(values=X, labels=labels)
    return table


def _sms() -> Table:
    X, y = datasets.load_svmlight_file(str(reference_file("workloads/sms_train.libsvm")))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return _given(X, y)


def _mnist() -> Table:
    rows = pd.read_csv(reference_file("workloads/mnist_5k.csv.xz"), header=None).to_numpy()
    return _given(np.ascontiguousarray(rows[:, :-1] / 255), rows[:, -1])


def _khan() -> Table:
    X, y = (
        pd.read_csv(reference_file(f"workloads/Khan_{n}")) for n in ("xtrain.csv.xz", "ytrain.csv")
    )
    return _given(np.ascontiguousarray(X.iloc[:, -2308:]), y.iloc[:, -1])


def unseen() -> Workload:
    X, y, _ = _correlated(500_000, 100)
    return Workload(
        "A loss that is not shipped beside `logistic`, 500,000 x 100",
        lambda: prspec.Classifier(UNSEEN).fit(X, y),
        {"prspec's logistic": Peer(lambda: prspec.Classifier("logistic").fit(X, y))},
        lambda model: 1 - model.score(X, y),
        tolerance=0.01,
    )


def least_squares() -> Workload:
    X, _, t = _correlated(500_000, 100)

    def intel() -> Any:
        from sklearnex.linear_model import LinearRegression

        return LinearRegression().fit(X, t)

    ridge = linear_model.Ridge(alpha=1e-12, solver="cholesky")
    return Workload(
        "Least squares, 500,000 x 100",
        lambda: prspec.Regressor("least-squares").fit(X, t),
        {"Ridge, cholesky": Peer(lambda: ridge.fit(X, t), 6), "intelex": Peer(intel, 1.3)},
        lambda model: np.mean((X @ model.coef_ + model.intercept_ - t) ** 2),
        flops=X.size * X.shape[1],
    )


def lasso() -> Workload:
    X, _, t = _correlated(100_000, 100)
    peer = linear_model.Lasso(alpha=0.01, precompute=True, tol=1e-5, max_iter=10_000)

    def criterion(model: Any) -> float:
        w, w0 = _coefficients(model)
        return np.mean((X @ w + w0 - t) ** 2) / 2 + 0.01 * np.abs(w).sum()

    return Workload(
        "Lasso, 100,000 x 100",
        lambda: prspec.Regressor("lasso", constants={"lambda": 0.01}).fit(X, t),
        {"scikit-learn": Peer(lambda: peer.fit(X, t))},
        criterion,
    )


def hinge(title: str, data: Callable[[], Any], tol: float, scaling: float = 1) -> Workload:
    """The peer's bias has a penalty, which `scaling` lessens. It ends within 1e-5 of our J."""
    X, y = data()
    settings = {"tol": tol, "intercept_scaling": scaling, "max_iter": 100_000, "random_state": 0}
    peer = svm.LinearSVC(C=1 / (LAMBDA * len(y)), loss="hinge", **settings)

    def criterion(model: Any) -> float:
        w, w0 = _coefficients(model)
        return np.maximum(0, 1 + (1 - 2 * y) * (X @ w + w0)).mean() + LAMBDA / 2 * w @ w

    return Workload(
        f"Hinge loss to the minimum, {title}",
        lambda: prspec.Classifier("hinge").fit(X, y),
        {"LIBLINEAR": Peer(lambda: peer.fit(X, y), 1.5)},
        criterion,
    )


_LARGE, _SMALL = partial(_correlated, 500_000, 100), partial(_correlated, 1000, 20)
workload("logistic")(partial(logistic, "500,000 x 100, correlated", _LARGE, 15))
workload("logistic-small")(partial(logistic, "1,000 x 20, correlated", _SMALL, lbfgs_tol=1e-4))
workload("logistic-adult")(partial(logistic, "a1a.t, sparse", _adult, lbfgs_tol=1e-6))
workload("logistic-awkward")(
    partial(logistic, "200,000 x 100, rare features and class, sorted", _awkward, lbfgs_tol=1e-6)
)
workload("logistic-unseen")(unseen)
workload("softmax-digits")(softmax)
for _name, (_title, _table) in {
    "logistic-tiny": ("200 x 10", partial(Table, 200, 10, 2, "dense")),
    "logistic-text": ("20,000 x 47,000, like text", partial(Table, 20_000, 47_000, 2, "sparse")),
    "logistic-sms": ("SMS", _sms),
    "softmax-text": ("like text, 20 classes", partial(Table, 20_000, 47_000, 20, "sparse")),
    "softmax-150": ("1,200 x 10, 150 classes", partial(Table, 1200, 10, 150, "dense")),
    "softmax-1000": ("3,000 x 10, 1,000 classes", partial(Table, 3000, 10, 1000, "dense")),
    "softmax-mnist": ("5,000 MNIST digits", _mnist),
    "softmax-khan": ("Khan", _khan),
}.items():
    _kind = _name.partition("-")[0]
    _title = f"{_kind.title()} regression, {_title}"
    workload(_name)(partial(on_table, getattr(contests, _kind), _title, _table))
workload("least-squares")(least_squares)
workload("lasso")(lasso)
workload("hinge-adult")(partial(hinge, "a1a.t", _adult, 1e-3, 3))
workload("hinge-text")(partial(hinge, "20,000 x 20,000, like text", _text, 1e-3))
