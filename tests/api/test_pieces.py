"""`partial_fit`."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_diabetes, load_wine, make_classification
from sklearn.linear_model import Lasso, LinearRegression
from sklearn.preprocessing import scale

import prspec

pytestmark = pytest.mark.filterwarnings("error::prspec.TrainingWarning")


def in_pieces(estimator, X, y, size, weight=None, **how):
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        estimator.partial_fit(
            X[rows], y[rows], sample_weight=None if weight is None else weight[rows], **how
        )
    return estimator


@pytest.mark.parametrize("strategy", ["one-vs-rest", "one-vs-one"])
def test_the_pieces_of_a_rule_add_up_to_an_epoch(strategy):
    # The rows are sorted by class, so most pieces have nothing for one of the pairs.
    X, y = load_wine(return_X_y=True)
    with pytest.warns(prspec.TrainingWarning):
        whole = prspec.Classifier("perceptron", epochs=1, multiclass=strategy).fit(scale(X), y)
    pieces = prspec.Classifier("perceptron", multiclass=strategy)
    in_pieces(pieces, scale(X), y, 25, classes=[0, 1, 2])
    np.testing.assert_array_equal(pieces.coef_, whole.coef_)


@pytest.mark.parametrize("size", [2, 300])
def test_least_squares_is_exact_in_any_order(size):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X, y, weight = X[y.argsort()], np.sort(y), np.arange(len(y)) % 3 + 0.5
    ours = in_pieces(prspec.Regressor("least-squares"), X, y, size, weight)
    peer = LinearRegression().fit(X, y, weight)
    np.testing.assert_allclose(ours.coef_, peer.coef_, rtol=1e-7)
    squares = np.average((peer.predict(X) - y) ** 2, weights=weight)
    assert ours.criterion_ == pytest.approx(squares / 2, rel=1e-9)


def test_the_lasso_is_exact_and_can_follow_a_fit():
    X, y = load_diabetes(return_X_y=True)
    ours = prspec.Regressor("lasso", {"lambda": 0.5}, tol=1e-12).fit(X[:100], y[:100])
    in_pieces(ours, X[100:], y[100:], 50)
    expected = Lasso(0.5, tol=1e-12).fit(X, y).coef_
    assert (expected == 0).sum() > 3
    np.testing.assert_allclose(ours.coef_, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("spec", "classes", "size"),
    [("logistic", 2, 4), ("logistic", 2, 100), ("focal", 2, 20), ("softmax", 3, 20)],
)
def test_a_smooth_loss_ends_near_the_optimum_of_all_rows(spec, classes, size):
    X, y = make_classification(1000, 6, n_informative=4, n_classes=classes, random_state=1)
    ours = in_pieces(prspec.Classifier(spec), X, y, size, classes=range(classes))
    least = prspec.Classifier(spec).fit(X, y).criterion_
    assert prspec.load(spec).criterion(X, y).value(ours.weights_) < 1.01 * least


def test_a_pair_of_classes_waits_for_its_first_rows():
    X, y = load_wine(return_X_y=True)
    X, clf = scale(X), prspec.Classifier(multiclass="one-vs-one")
    clf.partial_fit(X[:5], y[:5], classes=[0, 1, 2]).partial_fit(X, y)
    whole = prspec.Classifier(multiclass="one-vs-one").fit(X, y)
    np.testing.assert_array_equal(clf.coef_[2], whole.coef_[2])


def test_the_first_piece_is_a_plain_fit():
    X, y = make_classification(200, 6, random_state=0)
    first = prspec.Classifier().partial_fit(csr_array(X), y)
    np.testing.assert_array_equal(first.coef_, prspec.Classifier().fit(csr_array(X), y).coef_)


def test_where_it_is_impossible_the_error_names_the_way():
    with pytest.raises(AttributeError) as caught:
        prspec.Classifier("hinge").partial_fit  # noqa: B018
    assert "rule: adam" in str(caught.value.__cause__)
    X, y = make_classification(200, 2000, random_state=0)
    with pytest.raises(prspec.TrainingError, match=r"2,001 weights.*rule: adam"):
        prspec.Classifier().partial_fit(X, y)
    with pytest.raises(prspec.TrainingError, match="`partial_fit` instead of `fit`"):
        prspec.Classifier().fit(X[:, :200], y).partial_fit(X[:, :200], y)
