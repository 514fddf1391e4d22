"""For each kind of model, on any table: prspec's estimator, its peers, and their common quality."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import optimize, special
from sklearn import discriminant_analysis, linear_model, naive_bayes, neighbors, svm
from sklearn.neural_network import MLPClassifier

import prspec
from benchmarks.harness import Peer, Workload
from benchmarks.tables import EQUAL, Table, at_equal_quality

LAMBDA, MOST_STEPS = 1e-4, 10_000


@dataclass
class Contest:
    table: Table
    ours: Any
    y: Any
    #: From a `tol`, which some ignore, to an estimator.
    peers: dict[str, Callable[[float], Any]]
    #: Of a fitted estimator. Without one, quality goes by its errors on the first rows.
    criterion: Callable[[Any], float] | None = None

    def _errors(self, model: Any) -> float:
        predicted = model.predict(self.table.first(300))
        return 1 + np.mean(np.minimum(np.abs(predicted - self.y[:300]), 1))

    def fit(self, title: str) -> Workload:
        X, y = self.table.X, self.y
        ours = partial(self.ours.fit, X, y)
        solvers = {n: lambda tol, m=make: m(tol).fit(X, y) for n, make in self.peers.items()}
        if self.criterion is None:
            peers = {name: Peer(partial(solver, 1e-3)) for name, solver in solvers.items()}
            return Workload(title, ours, peers, self._errors, 0.1)
        peers = at_equal_quality(solvers, self.criterion, self.criterion(ours()))
        return Workload(title, ours, peers, self.criterion, EQUAL)

    def predict(self, title: str, count: int) -> Workload:
        """A criterion's peers all predict alike, so the first stands for them."""
        X, rows = self.table.X, self.table.first(count)
        makers = [*self.peers.items()][: 1 if self.criterion else None]
        peers = {
            name: Peer(partial(make(1e-2).fit(X, self.y).predict, rows)) for name, make in makers
        }
        return Workload(title, partial(self.ours.fit(X, self.y).predict, rows), peers, len)


def _linear(table: Table, loss: Callable[[Any], Any], l2: float, l1: float = 0) -> Any:
    def criterion(model: Any) -> float:
        w = np.asarray(model.coef_, np.float64)
        g = table.values @ w.T + model.intercept_
        g = g if table.classes > 2 else g.ravel()
        return np.mean(loss(g)) + l2 / 2 * np.sum(w**2) + l1 * np.abs(w).sum()

    return criterion


def _logistic_peers(table: Table) -> dict[str, Callable[[float], Any]]:
    def make(solver: str, tol: float) -> Any:
        settings = {"C": 1 / (LAMBDA * table.rows), "max_iter": MOST_STEPS, "intercept_scaling": 10}
        return linear_model.LogisticRegression(solver=solver, tol=tol, **settings)

    names = ["newton-cg", "lbfgs"] + ["liblinear"] * int(table.classes == 2)
    names += ["newton-cholesky"] * int(table.columns * table.classes < 3000)
    return {name: partial(make, name) for name in names}


def logistic(table: Table) -> Contest:
    z = 2 * table.labels - 1
    criterion = _linear(table, lambda g: np.logaddexp(0, -z * g), LAMBDA)
    ours = prspec.Classifier("logistic")
    return Contest(table, ours, table.labels, _logistic_peers(table), criterion)


def softmax(table: Table) -> Contest:
    y = table.labels
    criterion = _linear(table, lambda g: -special.log_softmax(g, 1)[np.arange(len(y)), y], LAMBDA)
    return Contest(table, prspec.Classifier("softmax"), y, _logistic_peers(table), criterion)


def largest_lambda(table: Table, y: Any) -> float:
    return float(np.abs((y - y.mean()) @ table.values).max() / len(y))


def sparse_logistic(table: Table) -> Contest:
    y = table.labels
    value, z = largest_lambda(table, y) / 20, 2 * y - 1
    settings = {"C": 1 / (value * len(y)), "l1_ratio": 1, "intercept_scaling": 100}
    peer = partial(linear_model.LogisticRegression, solver="liblinear", random_state=0, **settings)
    ours = prspec.Classifier("sparse-logistic", {"lambda": value})
    criterion = _linear(table, lambda g: np.logaddexp(0, -z * g), 0, value)
    return Contest(table, ours, y, {"liblinear": lambda tol: peer(tol=tol)}, criterion)


def lasso(table: Table) -> Contest:
    t = table.target
    value = largest_lambda(table, t) / 20

    def make(gram: bool, tol: float) -> Any:
        return linear_model.Lasso(value, precompute=gram, tol=tol, max_iter=MOST_STEPS)

    peers = {"Lasso": partial(make, False)}
    if table.form != "sparse" and table.rows > table.columns:
        peers["Lasso, Gram"] = partial(make, True)
    criterion = _linear(table, lambda g: (t - g) ** 2 / 2, 0, value)
    return Contest(table, prspec.Regressor("lasso", {"lambda": value}), t, {**peers}, criterion)


def _with_ridge(base: str, loss: str) -> dict[str, Any]:
    penalty = f"{LAMBDA}/2 * sum(i, w[i]^2)"
    return {"extends": base, "criterion": {"loss": loss, "penalty": penalty}}


def ridge(table: Table) -> Contest:
    t = table.target
    peers = {"Ridge": lambda tol: linear_model.Ridge(LAMBDA * len(t), tol=tol)}
    ours = prspec.Regressor(_with_ridge("least-squares", "(t - g)^2/2"))
    return Contest(table, ours, t, peers, _linear(table, lambda g: (t - g) ** 2 / 2, LAMBDA))


def poisson(table: Table) -> Contest:
    t = np.floor(np.exp(table.target / 2))

    def make(solver: str, tol: float) -> Any:
        settings = {"alpha": LAMBDA, "max_iter": MOST_STEPS}
        return linear_model.PoissonRegressor(solver=solver, tol=tol, **settings)

    names = ["lbfgs"] + ["newton-cholesky"] * (table.columns < 1500)
    criterion = _linear(table, lambda g: np.exp(g) - t * g, LAMBDA)
    peers = {name: partial(make, name) for name in names}
    return Contest(table, prspec.Regressor("poisson"), t, {**peers}, criterion)


def _margins(spec: str, power: int, table: Table) -> Contest:
    z = 2 * table.labels - 1
    settings = {"C": 1 / (LAMBDA * len(z)), "loss": spec.replace("-", "_"), "random_state": 0}
    # Its bias has a penalty, which a larger constant feature weakens.
    peers = {"liblinear": lambda tol: svm.LinearSVC(tol=tol, intercept_scaling=3, **settings)}
    criterion = _linear(table, lambda g: np.maximum(0, 1 - z * g) ** power, LAMBDA)
    return Contest(table, prspec.Classifier(spec), table.labels, peers, criterion)


@dataclass
class _ByHand:
    """What an author writes for a loss that no library ships: its slope, for SciPy's L-BFGS."""

    loss: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    tol: float

    def fit(self, X: Any, _: Any) -> Any:
        X = X.to_numpy() if hasattr(X, "iloc") else X

        def criterion(a: Any) -> tuple[float, Any]:
            w, g = a[:-1], X @ a[:-1].astype(X.dtype) + a[-1]
            slopes = self.slope(g) / len(g)
            gradient = np.append(slopes.astype(X.dtype) @ X + LAMBDA * w, slopes.sum())
            return np.mean(self.loss(g)) + LAMBDA / 2 * w @ w, gradient

        start, options = np.zeros(X.shape[1] + 1), {"gtol": self.tol, "ftol": 1e-15}
        a = optimize.minimize(criterion, start, jac=True, method="L-BFGS-B", options=options).x
        return SimpleNamespace(coef_=a[:-1], intercept_=a[-1])


def unshipped_margin(table: Table) -> Contest:
    z = 2 * table.labels - 1
    loss, slope = lambda g: np.sqrt(1 + g * g) - z * g, lambda g: g / np.sqrt(1 + g * g) - z
    ours = prspec.Classifier(_with_ridge("logistic", "sqrt(1 + (z*g)^2) - z*g"))
    peers = {"SciPy by hand": partial(_ByHand, loss, slope)}
    return Contest(table, ours, table.labels, {**peers}, _linear(table, loss, LAMBDA))


def unshipped_residual(table: Table) -> Contest:
    t = table.target
    loss, slope = lambda g: np.sqrt(1 + (g - t) ** 2) - 1, lambda g: (g - t) / np.hypot(1, g - t)
    ours = prspec.Regressor(_with_ridge("least-squares", "sqrt(1 + (t - g)^2) - 1"))
    peers = {"SciPy by hand": partial(_ByHand, loss, slope)}
    return Contest(table, ours, t, {**peers}, _linear(table, loss, LAMBDA))


def _plain(ours: Any, peer: Callable[[], Any], table: Table, y: Any = None) -> Contest:
    return Contest(
        table, ours, table.labels if y is None else y, {"scikit-learn": lambda _: peer()}
    )


def perceptron(table: Table) -> Contest:
    peer = partial(linear_model.Perceptron, max_iter=5, tol=None, shuffle=False)
    return _plain(prspec.Classifier("perceptron", epochs=5), peer, table)


def mlp(table: Table) -> Contest:
    settings = {"batch_size": 32, "learning_rate_init": 0.003, "max_iter": 3, "random_state": 0}
    peer = partial(MLPClassifier, (64,), "tanh", **settings)
    return _plain(prspec.Classifier("mlp", epochs=3), peer, table)


def _kernel_machine(ours: Any, name: str, table: Table, y: Any, **settings: float) -> Contest:
    def intelex(_: float) -> Any:
        import sklearnex.svm

        return getattr(sklearnex.svm, name)(**settings)

    contest = _plain(ours, partial(getattr(svm, name), **settings), table, y)
    contest.peers["intelex"] = intelex
    return contest


def _width(table: Table) -> float:
    return 1.0 if table.form == "sparse" else table.columns**0.5


def svm_gaussian(table: Table) -> Contest:
    ours = prspec.Classifier("svm-gaussian", {"sigma": _width(table)})
    return _kernel_machine(ours, "SVC", table, table.labels, gamma=0.5 / _width(table) ** 2)


def svr(table: Table) -> Contest:
    ours = prspec.Regressor("svr", {"sigma": _width(table), "lambda": 1 / table.rows})
    return _kernel_machine(ours, "SVR", table, table.target, gamma=0.5 / _width(table) ** 2)


def _classifier(spec: str, peer: Callable[[], Any], table: Table) -> Contest:
    return _plain(prspec.Classifier(spec), peer, table)


@dataclass(frozen=True)
class Kind:
    contest: Callable[[Table], Contest]
    #: The most classes, and whether a table suits it and its peers.
    classes: int = 2
    suits: Callable[[Table], bool] = lambda table: True
    uses: tuple[str, ...] = ("fit", "fit", "fit", "fit", "predict", "predict one row")


def _pairs_are_few(table: Table) -> bool:
    return table.rows**2 * (table.stored + 30) < 2e9


def _is_dense(table: Table) -> bool:
    return table.form != "sparse"


KINDS = {
    "logistic": Kind(logistic, uses=(*Kind.uses, "command")),
    "softmax": Kind(softmax, 1000),
    "sparse-logistic": Kind(sparse_logistic),
    "lasso": Kind(lasso, uses=(*Kind.uses, "path", "path", "path")),
    "ridge": Kind(ridge),
    "poisson": Kind(poisson),
    "hinge": Kind(partial(_margins, "hinge", 1), suits=lambda t: t.rows * t.stored < 2e6),
    "squared-hinge": Kind(partial(_margins, "squared-hinge", 2)),
    "a margin loss, not shipped": Kind(unshipped_margin, uses=("fit",)),
    "a robust loss, not shipped": Kind(unshipped_residual, uses=("fit",)),
    "perceptron": Kind(perceptron, 30, _is_dense),
    "mlp": Kind(mlp, 100, lambda t: t.rows * (t.columns + 500) < 3e7),
    "svm-gaussian": Kind(svm_gaussian, 30, _pairs_are_few),
    "svr": Kind(svr, suits=_pairs_are_few),
    "knn": Kind(
        partial(_classifier, "knn", neighbors.KNeighborsClassifier),
        100,
        lambda t: t.rows * t.stored < 1e6,
        ("predict", "predict", "predict one row"),
    ),
    "naive-gaussian": Kind(
        partial(_classifier, "naive-gaussian", naive_bayes.GaussianNB), 1000, _is_dense
    ),
    "gaussian-shared": Kind(
        partial(_classifier, "gaussian-shared", discriminant_analysis.LinearDiscriminantAnalysis),
        1000,
        lambda t: _is_dense(t) and t.rows * t.columns * min(t.rows, t.columns) < 2e9,
    ),
}
