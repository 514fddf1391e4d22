"""The compiled Newton method finds what the general one does, and leaves it the hard tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import prspec
from prspec.errors import DataError
from prspec.solvers import small


@pytest.fixture
def taken(monkeypatch):
    calls, solve = [], small.solve

    def watched(*given):
        calls.append(check := solve(*given))
        return check

    monkeypatch.setattr(small, "solve", watched)
    return calls


def table(rows, columns, classes, form=np.asarray):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns)) * (rng.random((rows, columns)) < 0.3)
    y = (X[:, :classes] + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    return form(X), y


@pytest.mark.parametrize(
    ("spec", "shape", "form"),
    [
        ("logistic", (200, 10, 2), np.asarray),
        ("logistic", (200, 10, 2), lambda X: X + 1e6),
        ("logistic", (200, 10, 2), np.float32),
        ("logistic", (60, 500, 2), lambda X: X + 50),
        ("logistic", (300, 400, 2), sparse.csr_array),
        ("sparse-logistic", (200, 10, 2), np.asarray),
        ("squared-hinge", (200, 10, 2), sparse.csr_array),
        ("softmax", (150, 4, 3), np.asarray),
        ("softmax", (20, 300, 4), np.asarray),
        ("softmax", (200, 300, 4), sparse.csr_array),
    ],
)
def test_it_agrees_with_the_general_method(spec, shape, form, taken, monkeypatch):
    X, y = table(*shape, form)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    ours = prspec.Classifier(spec, {"lambda": 0.01}).fit(X, y, weights)
    assert taken[0].passed and ours.converged_
    monkeypatch.setattr(small, "solve", lambda *_: None)
    general = prspec.Classifier(spec, {"lambda": 0.01}, tol=1e-12).fit(X, y, weights)
    assert ours.criterion_ == pytest.approx(general.criterion_, rel=1e-7)
    assert ours.history_[-1]["criterion"] == ours.criterion_
    np.testing.assert_allclose(ours.coef_, general.coef_, atol=5e-4)
    assert np.array_equal(ours.coef_ == 0, general.coef_ == 0)


def test_it_leaves_dependent_columns_and_a_far_outlier_alone(taken):
    X, y = table(200, 5, 2)
    prspec.Classifier("logistic", {"lambda": 0}).fit(np.hstack([X, X[:, :1]]), y)
    prspec.Classifier("sparse-logistic").fit(np.hstack([X, X[:, :1]]), y)
    X[0, 0], y[0] = 1e40, 1
    prspec.Classifier("logistic").fit(X, y)
    assert taken == [None] * 3


@pytest.mark.parametrize("rows", [3, 30_000])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, pd.DataFrame, sparse.csr_array])
def test_linear_scores_are_the_same_however_x_is_stored(form, rows):
    model = prspec.Classifier("softmax").fit(*table(150, 12, 3))
    X = table(rows, 12, 3)[0]
    expected = np.einsum("si,ci->sc", X, model.weights_["w"]) + model.weights_["w0"]
    np.testing.assert_allclose(model.decision_function(form(X)), expected, atol=1e-13)
    X[2, 1] = X[-1, -1] = np.nan
    with pytest.raises(DataError, match="NaN in row 2, column 1"):
        model.predict(form(X))
