import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets

import prspec

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def check_proof(answer, X, y):
    X, z = np.asarray(X, float), np.where(y == answer.classes[1], 1, -1)
    if answer:
        assert (z * (X @ answer.vector[1:] + answer.vector[0])).min() > 0.99
        return
    signed = answer.shares * z[answer.samples]
    assert (answer.shares > 0).all()
    assert len(signed) <= X.shape[1] + 2
    assert signed[signed > 0].sum() == pytest.approx(1)
    assert signed.sum() == pytest.approx(0, abs=1e-10)
    assert (np.abs(signed @ X[answer.samples]) <= 1e-10 * np.abs(X).max(axis=0)).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_every_answer_carries_its_proof(form):
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        d = rng.integers(1, 12)
        X, y = (
            rng.normal(size=(2 * d + 2, d)) * 10 ** rng.uniform(-6, 6, d),
            np.arange(2 * d + 2) % 2,
        )
        answer = prspec.separability(form(X), y)
        check_proof(answer, X, y)
        found.append(bool(answer))
    assert 20 < sum(found) < 40  # by Cover's theorem, half of such sets are separable


@pytest.mark.parametrize("gap", [1e-3, 1e-8, 1e-11, 0, -1e-11])
def test_a_narrow_gap(gap):
    X, y = [[-1], [0.3], [0.3 + gap], [1], [2]], np.array([0, 0, 1, 1, 1])
    answer = prspec.separability(X, y)
    assert answer.separable == (gap > 0)
    check_proof(answer, X, y)


def test_one_wrong_sample_among_many():
    X = np.random.default_rng(0).normal(size=(20_000, 5)) + 1e6
    y = X[:, 0] > X[:, 1]
    check_proof(answer := prspec.separability(X, y), X, y)
    assert answer
    y[12_345] ^= True
    assert 12_345 in prspec.separability(X, y).samples


def test_many_classes_ask_for_a_linear_machine():
    X, y = datasets.load_wine(return_X_y=True)
    vectors = prspec.separability(X, y).vector
    np.testing.assert_array_equal((X @ vectors[:, 1:].T + vectors[:, 0]).argmax(axis=1), y)
    X, y = datasets.load_iris(return_X_y=True)
    proof = prspec.separability(X, y).samples
    assert set(y[proof]) == {1, 2}
    assert not prspec.separability(X[proof], y[proof])


def test_the_textbooks_table(reference_data):
    table = np.loadtxt(reference_data / "textbook/ch5_table.csv", delimiter=",", skiprows=1)
    first, second = (table[np.isin(table[:, 2], [1, other])] for other in (2, 3))
    assert prspec.separability(first[:, :2], first[:, 2])
    assert not prspec.separability(second[:, :2], second[:, 2])
    model = prspec.Classifier("perceptron-batch").fit(first[:, :2], first[:, 2] == 1)
    assert (model.converged_, model.n_updates_) == (True, 23)
    np.testing.assert_allclose(model.weights_["a"], [34, -30.4, 34.1])


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([[1], [2]], [0, 0], "one class"),
        ([[1], [np.nan]], [0, 1], "NaN"),
        ([[1]], [0, 1], "1 rows"),
    ],
)
def test_bad_input(X, y, cause):
    with pytest.raises(prspec.DataError, match=cause):
        prspec.separability(X, y)


def warning_of(spec, X, y):
    with pytest.warns(prspec.TrainingWarning) as caught:
        prspec.Classifier(spec, epochs=20).fit(X, y)
    return " ".join(str(warning.message) for warning in caught)


def test_a_perceptron_is_told_whether_more_epochs_will_help():
    never = warning_of("perceptron", 100 * np.array(XOR[0]), XOR[1])
    assert "not linearly separable" in never
    assert "standardize" not in never
    X, y = datasets.load_wine(return_X_y=True)
    slow = warning_of("perceptron", X, y == 0)
    assert "needs more epochs" in slow
    assert "standardize" in slow


def test_a_rule_that_allows_errors_is_not_told_about_separability():
    assert "separable" not in warning_of("widrow-hoff", *XOR)
