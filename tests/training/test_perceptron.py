import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.linear_model import Perceptron, SGDClassifier

import prspec

pytestmark = pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
IRIS, SPECIES = load_iris(return_X_y=True)
XOR = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]]), [0, 0, 1, 1]


@pytest.mark.parametrize("load", [load_digits, load_breast_cancer])
def test_equals_scikit_learns(load):
    X, y = load(return_X_y=True)
    ours = prspec.Classifier("perceptron", epochs=20).fit(X, y)
    theirs = Perceptron(shuffle=False, tol=None, max_iter=20).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-9)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("order", ["cyclic", "shuffled", "random"])
@pytest.mark.parametrize("name", ["perceptron", "perceptron-margin", "relaxation"])
def test_stops_by_itself_on_separable_data(name, order):
    for seed in range(5):
        model = prspec.Classifier(name, order=order, random_state=seed).fit(IRIS, SPECIES == 0)
        assert model.converged_
        assert model.n_iter_ == len(model.history_) < 1000
        assert model.score(IRIS, SPECIES == 0) == 1


@pytest.mark.parametrize("name", ["perceptron", "sign-unit"])
def test_says_that_it_cannot_learn_xor(name):
    with pytest.warns(prspec.TrainingWarning, match="did not converge"):
        model = prspec.Classifier(name, epochs=50).fit(*XOR, initial_weights={"a": [0.5, 0.1, 0]})
    assert not model.converged_
    assert model.n_iter_ == 50
    assert "limit of 50 epochs" in model.stop_reason_


def test_the_margin_rule_counts_only_its_corrections():
    X, z = IRIS[50:], np.repeat([-1, 1], 50)
    a, k = np.zeros(5), 0
    for x, sign in [*zip(X, z, strict=True)] * 4:
        if sign * (a @ (y := np.r_[1, x])) <= 2:
            k += 1
            a += sign * y / np.sqrt(k)
    model = prspec.Classifier("perceptron-margin", {"b": 2}, order="cyclic", epochs=4).fit(X, z)
    np.testing.assert_allclose(model.weights_["a"], a, rtol=1e-12)
    assert model.n_updates_ == k


def test_the_pocket_keeps_the_best_weights():
    X, y = IRIS[50:], SPECIES[50:]
    model = prspec.Classifier("perceptron-pocket", epochs=60).fit(X, y)
    errors = [record["errors"] for record in model.history_]
    assert np.sum(model.predict(X) != y) == min(errors) < errors[-1]


def test_averaging_equals_scikit_learns():
    X, y = load_breast_cancer(return_X_y=True)
    rule = {"protocol": "single-sample", "order": "cyclic", "rule": "perceptron", "keep": "average"}
    ours = prspec.Classifier({"extends": "perceptron", "update": rule}, epochs=7).fit(X, y)
    settings = {"learning_rate": "constant", "eta0": 1, "shuffle": False, "tol": None}
    theirs = SGDClassifier("perceptron", penalty=None, average=True, max_iter=7, **settings)
    np.testing.assert_allclose(ours.coef_, theirs.fit(X, y).coef_, rtol=1e-9)


def test_widrow_hoff_nears_least_squares():
    X, z = (IRIS[50:] - IRIS[50:].mean(0)) / IRIS[50:].std(0), np.repeat([-1, 1], 50)
    least = np.linalg.lstsq(np.c_[np.ones(100), X], z)[1][0] / 2
    assert (
        least < prspec.Classifier("widrow-hoff", {"eta": 0.05}).fit(X, z).criterion_ < 1.01 * least
    )


def test_an_overflow_names_the_step_and_the_cause():
    X, y = load_breast_cancer(return_X_y=True)
    a, step = np.zeros(31), 0
    with np.errstate(all="ignore"):
        while np.isfinite(a).all():
            sample, z = np.r_[1, X[step]], 2 * y[step] - 1
            step += 1
            a = a + (z - a @ sample) / np.sqrt(step) * sample
    model = prspec.Classifier("widrow-hoff", {"eta": 1}, order="cyclic")
    with pytest.raises(prspec.TrainingError, match=f"step {step} .*learning rate.*--standardize"):
        model.fit(X, y)
    assert not hasattr(model, "weights_")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_no_number_is_located(value):
    X = IRIS.copy()
    X[120, 2] = value
    with pytest.raises(prspec.DataError, match="row 120, column 2"):
        prspec.Classifier("perceptron").fit(X, SPECIES)
    with pytest.raises(prspec.DataError, match="row 120, column 2"):
        prspec.Classifier("perceptron", epochs=2).fit(IRIS, SPECIES).predict(X)


@pytest.mark.parametrize("order", ["cyclic", "shuffled", "random"])
def test_a_row_of_weight_zero_is_a_deleted_row(order):
    kept = np.arange(150) % 3 > 0
    model = prspec.Classifier("widrow-hoff", order=order, epochs=5)
    deleted = model.fit(IRIS[kept], SPECIES[kept]).weights_["a"]
    np.testing.assert_array_equal(
        model.fit(IRIS, SPECIES, sample_weight=kept).weights_["a"], deleted
    )


def test_online_pieces_equal_one_pass():
    spec = {"extends": "widrow-hoff", "update": {"protocol": "online", "rule": "widrow-hoff"}}
    whole, pieces = prspec.Classifier(spec).fit(IRIS, SPECIES), prspec.Classifier(spec)
    for rows in np.array_split(np.arange(150), 7):
        pieces.partial_fit(IRIS[rows], SPECIES[rows], classes=[0, 1, 2])
    assert whole.n_iter_ == 1
    np.testing.assert_array_equal(pieces.weights_["a"], whole.weights_["a"])


def test_a_shuffle_is_uniform_and_new_each_epoch():
    from prspec.solvers.epochs import epoch_rows

    rows = np.arange(4, dtype=np.uint32)
    orders = np.array([epoch_rows(rows, "shuffled", 0, epoch) for epoch in range(2400)])
    kinds, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(kinds) == rows).all()
    assert len(kinds) == 24
    assert 60 < counts.min() <= counts.max() < 140


@pytest.mark.parametrize(
    ("spec", "option"), [("perceptron", {"batch_size": 8}), ("logistic", {"order": "cyclic"})]
)
def test_an_option_without_effect_is_named(spec, option):
    with pytest.warns(prspec.TrainingWarning, match=f"`{next(iter(option))}` has no effect"):
        prspec.Classifier(spec, **option).fit(IRIS, SPECIES == 0)
