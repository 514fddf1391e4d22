"""Columns, learned extras, several targets and risk sets, beside the statistical packages."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import prspec
from benchmarks.harness import Peer, Workload, workload

SHAPES = {"small": (500, 8), "large": (200_000, 50)}


def _table(size: str) -> tuple[np.random.Generator, Any, Any]:
    rng, (rows, width) = np.random.default_rng(0), SHAPES[size]
    X = rng.standard_normal((rows, width))
    return rng, X, X @ rng.standard_normal(width) * 0.7 / width**0.5


def _workload(
    title: str, spec: str, X: Any, y: Any, peers: dict[str, Callable[[], Any]], **given: Any
) -> Workload:
    """Each run returns the spec's weights as one vector."""
    loaded = prspec.load(spec)
    kind = prspec.Regressor if loaded.spec.task == "regression" else prspec.Classifier

    def ours() -> Any:
        return np.hstack([np.ravel(w) for w in kind(spec).fit(X, y, **given).weights_.values()])

    return Workload(
        f"{title}, {len(X):,} × {X.shape[1]}",
        ours,
        {name: Peer(run, 2) for name, run in peers.items()},
        quality=loaded.criterion(X, y, **given).value,
    )


def _with_bias(X: Any) -> Any:
    return np.column_stack([X, np.ones(len(X))])


def rates(size: str) -> Workload:
    rng, X, scores = _table(size)
    exposure = rng.uniform(0.5, 5, len(X))
    y, design = rng.poisson(exposure * np.exp(scores)), _with_bias(X)

    def with_glum() -> Any:
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family="poisson", alpha=0)
        model.fit(X, y, offset=np.log(exposure))
        return np.append(model.coef_, model.intercept_)

    def with_statsmodels() -> Any:
        from statsmodels.discrete.discrete_model import Poisson

        return Poisson(y, design, exposure=exposure, check_rank=False).fit(disp=0).params

    peers = {"glum": with_glum, "statsmodels": with_statsmodels}
    return _workload("Poisson rates", "poisson-rate", X, y, peers, columns={"exposure": exposure})


def counts(size: str) -> Workload:
    rng, X, scores = _table(size)
    y, design = rng.poisson(np.exp(1 + scores) * rng.gamma(2, 0.5, len(X))), _with_bias(X)

    def with_statsmodels() -> Any:
        from statsmodels.discrete.discrete_model import NegativeBinomial

        found = NegativeBinomial(y, design, check_rank=False).fit(disp=0, maxiter=200).params
        return np.append(found[:-1], -np.log(found[-1]))

    return _workload(
        "Negative binomial", "negative-binomial", X, y, {"statsmodels": with_statsmodels}
    )


def ordered(size: str) -> Workload:
    rng, X, scores = _table(size)
    X = np.ascontiguousarray(X[:50_000])
    y = np.digitize(scores[: len(X)] + rng.logistic(size=len(X)), [-1.5, -0.3, 0.5, 2])

    def with_statsmodels() -> Any:
        from statsmodels.miscmodels.ordinal_model import OrderedModel

        model = OrderedModel(y, X, distr="logit")
        found = model.fit(method="lbfgs", disp=0, skip_hessian=True).params
        return np.append(found[:-4], model.transform_threshold_params(found)[1:-1])

    return _workload("Ordered logit, 5 classes", "ordinal", X, y, {"statsmodels": with_statsmodels})


def labels(size: str) -> Workload:
    rng, X, _ = _table(size)
    X = np.ascontiguousarray(X[:50_000])
    Y = 1 * (X @ rng.standard_normal((X.shape[1], 10)) / 3 + rng.logistic(size=(len(X), 10)) > 1)

    def with_scikit_learn(solver: str) -> Any:
        one = LogisticRegression(C=1e4 / len(X), solver=solver)
        models = OneVsRestClassifier(one).fit(X, Y).estimators_
        return np.append([m.coef_ for m in models], [m.intercept_ for m in models])

    peers = {name: partial(with_scikit_learn, name) for name in ("lbfgs", "newton-cholesky")}
    return _workload("Logistic, 10 labels", "multilabel-logistic", X, Y, {**peers})


def hazards(size: str) -> Workload:
    rng, X, scores = _table(size)
    time, event = rng.exponential(np.exp(-scores)), 1.0 * (rng.random(len(X)) < 0.7)

    def with_skglm() -> Any:
        from skglm import CoxEstimator

        model = CoxEstimator(alpha=1e-12, l1_ratio=0, tol=1e-5)
        return model.fit(X, np.column_stack([time, event])).coef_

    return _workload("Cox", "cox", X, time, {"skglm": with_skglm}, columns={"event": event})


for _size in SHAPES:
    for _make in (rates, counts, ordered, labels, hazards):
        workload(f"{_make.__name__}-{_size}")(partial(_make, _size))
