import warnings

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.neighbors import KernelDensity

import prspec
from prspec import Classifier
from prspec.errors import DataError, TrainingWarning

BOX = {
    "task": "multiclass",
    "constants": {"h": 1, "height": 1},
    "discriminant": {"window": "where(max_over(i, abs(x[i] - u[i])) <= h/2, height/h^d, 0)"},
}
BELL = {
    "task": "multiclass",
    "constants": {"h": 1},
    "discriminant": {"window": "exp(-sum(i, (x[i] - u[i])^2)/(2*h^2))"},
}


def exact_log_posteriors(X, y, queries, h):
    logs = -cdist(queries, X, "sqeuclidean") / (2 * h**2)
    sums = np.column_stack([logsumexp(logs[:, y == c], axis=1) for c in np.unique(y)])
    return sums - logsumexp(sums, axis=1, keepdims=True)


def test_digits_match_an_exact_log_sum_exp(digits):
    X, y = digits
    model = Classifier("parzen", {"h": 1}).fit(X[:1000], y[:1000])
    expected = exact_log_posteriors(X[:1000], y[:1000], X[1000:], 1)
    assert expected.min() < -746  # where the windows themselves underflow
    np.testing.assert_allclose(model.predict_log_proba(X[1000:]), expected, rtol=0, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X[1000:]), np.exp(expected), rtol=1e-9)


def test_a_query_far_from_all_samples(iris):
    X, y = iris
    far = np.array([[1e4] * 4, [-1e4] * 4, [0, -3e3, 0, 0]])
    model = Classifier("parzen", {"h": 0.1}).fit(X, y)
    assert (model.predict(far) == y[cdist(far, X).argmin(axis=1)]).all()
    expected = exact_log_posteriors(X, y, far, 0.1)
    np.testing.assert_allclose(model.predict_log_proba(far), expected, rtol=1e-9, atol=1e-9)


def test_score_samples_is_the_density_estimate(rng):
    X, y, queries = rng.normal(size=(700, 3)), rng.integers(3, size=700), rng.normal(size=(300, 3))
    found = Classifier("parzen", {"h": 0.6}).fit(X, y).score_samples(queries)
    expected = KernelDensity(bandwidth=0.6).fit(X).score_samples(queries)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_a_box_counts_the_samples_inside_it(rng):
    X, y, queries = rng.normal(size=(300, 2)), rng.random(300) < 0.3, rng.normal(size=(50, 2)) / 2
    model, inside = Classifier(BOX).fit(X, y), cdist(queries, X, "chebyshev") <= 0.5
    np.testing.assert_allclose(np.exp(model.score_samples(queries)), inside.mean(axis=1))
    np.testing.assert_allclose(model.predict_proba(queries)[:, 1], inside @ (1 * y) / inside.sum(1))
    assert model.score_samples([[50, 50]]) == -np.inf
    assert model.predict_proba([[50, 50]])[0, 1] == pytest.approx(y.mean())


@pytest.mark.parametrize("h", [1e-8, 0.3, 1e6])
@pytest.mark.parametrize(("spec", "width"), [("parzen", 1), ("parzen", 3000), (BOX, 1), (BOX, 9)])
def test_a_normalised_window_is_not_reported(rng, spec, width, h):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Classifier(spec, {"h": h}).fit(rng.normal(size=(4, width)), [0, 1, 0, 1])


def test_a_window_that_does_not_integrate_to_one_is_reported(iris):
    with pytest.warns(TrainingWarning, match=r"integrates to 39\.4\d for d = 4"):  # (2π)²
        model = Classifier(BELL).fit(*iris)
    expected = Classifier("parzen").fit(*iris).predict_proba(iris[0])
    np.testing.assert_allclose(model.predict_proba(iris[0]), expected, atol=1e-12)
    assert "integrates to 2.506 for d = 1, not to 1" in prspec.load(BELL).verdicts[0].subject
    with pytest.warns(TrainingWarning, match=r"integrates to 1\.0[45]"):
        Classifier(BOX, {"height": 1.05}).fit(*iris)


def test_a_negative_window_is_refused(iris):
    with pytest.raises(DataError, match="cannot be negative"):
        Classifier(BOX, {"height": -1}).fit(*iris)
