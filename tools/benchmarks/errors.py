"""A fit together with its standard errors."""

from typing import Any

import numpy as np

import prspec
from benchmarks.harness import Peer, Workload, workload
from benchmarks.solvers import UNSEEN, _correlated


def _statsmodels(X: Any, y: Any) -> Any:
    from statsmodels.api import Logit

    return Logit(y, np.c_[X, np.ones(len(y))]).fit(disp=False, cov_type="HC0").bse


def _glum(X: Any, y: Any) -> Any:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0).fit(X, y)
    return np.roll(model.std_errors(X, y, robust=True), -1)


def _robust(title: str, spec: Any, *, same_errors: bool) -> Workload:
    X, y, _ = _correlated(200_000, 50)
    exact = _statsmodels(X, y) if same_errors else None

    def ours() -> Any:
        return prspec.summary(prspec.Classifier(spec, {"lambda": 0}).fit(X, y), X, y).errors

    def quality(errors: Any) -> float:
        """One more than the worst relative error. The peers cannot fit another loss."""
        return 1 + np.abs(errors / exact - 1).max() if same_errors else 1 + np.isnan(errors).sum()

    peers = {
        "statsmodels": Peer(lambda: _statsmodels(X, y), 10),
        "glum": Peer(lambda: _glum(X, y), 10),
    }
    return Workload(f"{title} with robust errors, 200,000 x 50", ours, peers, quality, 1e-3)


@workload("errors-logistic")
def logistic() -> Workload:
    return _robust("Logistic regression", "logistic", same_errors=True)


@workload("errors-unseen")
def unseen() -> Workload:
    return _robust("A loss that is not shipped (peers: logistic)", UNSEEN, same_errors=False)
