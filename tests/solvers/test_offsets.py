"""Columns that lie far from 0 for their spread, as timestamps and IDs do."""

import numpy as np
import pytest
from scipy import sparse

import prspec

OFFSETS = np.array([0, 1.7e9, 0, -3e8])


@pytest.fixture(scope="module")
def table(cancer):
    """Rounded, so that adding the offsets loses nothing."""
    return np.round(cancer[0][:, [0, 1, 4, 7]] * 64) / 64, cancer[1]


@pytest.mark.parametrize("spec", ["logistic", "softmax", "hinge", "focal", "lasso"])
def test_an_offset_changes_only_the_bias(table, solved, spec):
    X, y = table
    constants, regress = {"lambda": 0.01}, spec == "lasso"
    plain, dated = (solved(spec, Z, y, constants, regress=regress) for Z in (X, X + OFFSETS))
    assert dated.criterion_ == pytest.approx(plain.criterion_, rel=1e-9)
    np.testing.assert_allclose(dated.coef_, plain.coef_, atol=1e-6)
    np.testing.assert_allclose(dated.predict(X + OFFSETS), plain.predict(X), atol=1e-5)


@pytest.mark.parametrize("width", [30, 3000])
def test_among_sparse_columns_and_with_a_value_missing(table, solved, width):
    X, y = table
    others = sparse.random_array(
        (len(y), width), density=0.01, random_state=np.random.default_rng(0)
    )
    dated = X + OFFSETS
    dated[np.flatnonzero(y == 1)[0], 1] = 0
    plain, dated = (
        solved("logistic", sparse.hstack([Z, others], "csr"), y) for Z in (dated - OFFSETS, dated)
    )
    assert dated.criterion_ == pytest.approx(plain.criterion_, rel=1e-6)


def test_a_start_and_a_holdout_are_in_the_specs_own_weights(table):
    X, y = table
    best = prspec.Classifier("logistic").fit(X + OFFSETS, y)
    again = prspec.Classifier("logistic").fit(X + OFFSETS, y, initial_weights=best.weights_)
    assert (again.n_iter_, again.converged_) == (1, True)
    plain, dated = (
        prspec.Classifier("logistic", holdout=0.3, random_state=0).fit(Z, y)
        for Z in (X, X + OFFSETS)
    )
    np.testing.assert_allclose(dated.coef_, plain.coef_, atol=1e-5)


def test_in_pieces_and_through_a_model_file(table, tmp_path):
    X, y = table
    models = []
    for Z in (X, X + OFFSETS):
        prspec.save_model(prspec.Classifier("logistic").fit(Z[::2], y[::2]), tmp_path / "m.prspec")
        models.append(prspec.load_model(tmp_path / "m.prspec").partial_fit(Z[1::2], y[1::2]))
    np.testing.assert_allclose(models[1].coef_, models[0].coef_, atol=1e-5)


def test_nearly_dependent_monomials_are_told_apart(table, solved):
    # With no penalty, a quadratic of the shifted columns is as good as one of the plain ones.
    X, y = table
    plain, shifted = (solved("quadratic", Z, y, {"lambda": 0}) for Z in (X, X + 1e4))
    assert shifted.criterion_ == pytest.approx(plain.criterion_, rel=1e-6)


def _spec(loss, penalty):
    criterion = {"loss": loss, "penalty": penalty}
    return {"task": "binary", "discriminant": "linear", "criterion": criterion, "update": "auto"}


def _start_and_end(X, spread):
    """Two columns that differ by little, and whose difference is what counts."""
    start = np.random.default_rng(0).integers(-spread, spread, len(X))
    return np.c_[start, X], np.c_[start, start + X[:, 0], X[:, 1:]]


@pytest.mark.parametrize(("spec", "spread"), [("hinge", 10**7), ("focal", 10**9), ("lasso", 10**9)])
def test_columns_that_are_nearly_alike_are_told_apart(table, spec, spread):
    X, y = table
    kind = prspec.Regressor if spec == "lasso" else prspec.Classifier
    plain, alike = (
        kind(spec, constants={"lambda": 1e-9}).fit(Z, y) for Z in _start_and_end(X, spread)
    )
    assert alike.converged_
    assert alike.criterion_ == pytest.approx(plain.criterion_, rel=1e-6)


def test_monomials_that_have_lost_their_digits_are_not_called_converged(table):
    X, y = table
    with pytest.warns(UserWarning, match=r"Column 1 \(counted from 0\) lies so far from 0"):
        assert not prspec.Classifier("quadratic").fit(X + OFFSETS, y).converged_


def test_far_columns_among_many_with_a_penalty_on_the_bias(table, solved):
    # The columns cannot be centred then, and the first of them serves as a bias.
    X, y = table
    spec = _spec("softplus(-z*g)", "0.01*(w0^2 + sum(i, w[i]^2))")
    wide = sparse.hstack([X + OFFSETS, sparse.csr_array((len(y), 1600))], "csr")
    narrow = solved(spec, X + OFFSETS, y)
    assert solved(spec, wide, y).criterion_ == pytest.approx(narrow.criterion_, rel=1e-6)


@pytest.mark.parametrize("spec", ["hinge", "logistic"])
def test_a_very_bad_start_does_not_loosen_the_tolerance(table, solved, spec):
    X, y = table
    start = {"w": np.full(4, 1e13), "w0": 0.0}
    model = prspec.Classifier(spec, constants={"lambda": 0}).fit(X, y, initial_weights=start)
    assert model.criterion_ == pytest.approx(solved(spec, X, y, {"lambda": 0}).criterion_, rel=1e-6)
