import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import prspec


def test_heart_scale(reference_data):
    X, y = load_svmlight_file(reference_data / "libsvm/heart_scale")
    model = prspec.Classifier("svm-gaussian", {"sigma": (13 / 2) ** 0.5}).fit(X, y)
    assert model.criterion_ == pytest.approx(100.8773, abs=5e-5)
    assert len(model.support_) == 132
    assert (model.predict(X) == y).sum() == 234


def test_a1a(reference_data):
    X, y = load_svmlight_file(reference_data / "libsvm/a1a", n_features=123)
    later, truth = load_svmlight_file(reference_data / "libsvm/a1a.t")
    model = prspec.Classifier("svm-gaussian", {"sigma": (119 / 2) ** 0.5}).fit(X, y)
    assert model.criterion_ == pytest.approx(673.031, abs=5e-4)
    assert len(model.support_) == 754
    assert (model.predict(later) == truth).sum() == 25875


def test_xor(reference_data):
    table = np.loadtxt(reference_data / "textbook/ch5_xor.csv", delimiter=",", skiprows=1)
    model = prspec.Classifier("svm-polynomial").fit(table[:, :2], table[:, 2] == 1)
    np.testing.assert_allclose(model.weights_["alpha"], [1 / 8] * 4, rtol=1e-12)
    points = np.random.default_rng(0).uniform(-3, 3, (20, 2))
    np.testing.assert_allclose(model.decision_function(points), points.prod(axis=1), atol=1e-11)
    assert model.margin_ == pytest.approx(2**0.5)
