"""Conjugate gradients and the ridge's bound on columns that are far from centred."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

from prspec.solvers import hessians, optimality, small


@pytest.mark.parametrize(("spec", "classes"), [("logistic", 2), ("softmax", 5)])
@pytest.mark.parametrize("rare", [False, True])
def test_the_sharp_bound_holds_at_every_step_on_counts(spec, classes, rare, solved, monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.poisson(4 / (np.arange(2000) + 10), (9000, 2000)) / 5)
    scores = X @ rng.normal(size=(2000, classes)) + rng.gumbel(size=(X.shape[0], classes))
    y = (scores - scores.mean(axis=0) - 5 * rare * (np.arange(classes) == 0)).argmax(axis=1)
    peer = LogisticRegression(C=1e4 / len(y), solver="newton-cg", tol=1e-12).fit(X, y)
    losses = -special.log_softmax(peer.predict_log_proba(X), axis=1)[np.arange(len(y)), y]
    least = losses.mean() + 1e-4 / 2 * np.sum(peer.coef_**2)

    bound, times, found, products = optimality.ridge_bound, hessians.IterativeHessian.times, [], []

    def noted(objective, point, *, sharp):
        found.append((point.value - least, bound(objective, point, sharp=sharp)))
        assert sharp
        return found[-1][1]

    monkeypatch.setattr(small, "solve", lambda *given: None)
    monkeypatch.setattr(optimality, "ridge_bound", noted)
    monkeypatch.setattr(
        hessians.IterativeHessian, "times", lambda *given: products.append(1) or times(*given)
    )
    assert solved(spec, X, y).criterion_ == pytest.approx(least, rel=1e-6)
    assert len(found) > 1
    assert all(gap <= most for gap, most in found)
    assert len(products) <= 3 * len(found)
