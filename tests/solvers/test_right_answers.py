"""Ordinary tables on which a solver can stop early, or lose its digits, and call that converged."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn import datasets, linear_model

import prspec

pytestmark = pytest.mark.filterwarnings("error::prspec.TrainingWarning")
PLAIN = {"lambda": 0, "mu": 0}
ROBUST = {
    "pinball": "max(0.8*(t - g), 0.2*(g - t))",
    "huber": "where(abs(t - g) <= 1, (t - g)^2/2, abs(t - g) - 1/2)",
    "insensitive": "max(0, abs(t - g) - 1/4)",
}


def elastic(task, loss):
    w = "w[c,i]" if task == "multiclass" else "w[i]"
    penalty = f"sum(i, lambda/2*{w}^2 + mu*abs({w}))"
    return {
        "task": task,
        "constants": {"lambda": 0.01, "mu": 0.01, "shift": 0},
        "discriminant": "linear-machine" if task == "multiclass" else "linear",
        "criterion": {
            "loss": f"{loss} + shift",
            "penalty": f"sum(c, {penalty})" if task == "multiclass" else penalty,
        },
        "update": "auto",
    }


def test_dummies_are_dependent_at_any_number_of_rows(solved):
    rng, count = np.random.default_rng(0), 500_000
    shop, year = rng.integers(0, 3, count), rng.integers(2010, 2015, count)
    X, t = np.c_[year, np.eye(3)[shop]], year - 2010.0 + shop + rng.integers(0, 5, count)
    slope, *levels = np.linalg.lstsq(X - [2012, 0, 0, 0], t)[0]
    levels = np.array(levels) - 2012 * slope
    model = solved("least-squares", X, t, regress=True)
    assert model.intercept_ == pytest.approx(levels.sum() / 4, rel=1e-9)
    np.testing.assert_allclose(model.coef_, [slope, *levels - levels.sum() / 4], rtol=1e-9)


def test_a_penalty_of_zero_is_the_limit_of_small_ones(reference_data, solved):
    table = pd.read_csv(reference_data / "tables/penguins.csv").dropna()
    X, y = pd.get_dummies(table.drop(columns="sex"), dtype=float), table["sex"]
    model = solved("logistic", X, y, {"lambda": 0})
    few = pd.get_dummies(table.drop(columns="sex"), drop_first=True, dtype=float)
    few = (few - few.mean()) / few.std()
    peer = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    np.testing.assert_allclose(
        model.decision_function(X), peer.fit(few, y).decision_function(few), atol=1e-6
    )
    for name in ("species", "island"):
        assert model.coef_[0, X.columns.str.startswith(name)].sum() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("name", ROBUST)
@pytest.mark.parametrize("constants", [PLAIN, {"mu": 0}, {"lambda": 0}], ids=str)
def test_a_far_outlier_and_a_constant_change_no_weight(solved, name, constants):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(501, 5))
    t = X @ [3, -5, 2, 0, 1] + rng.normal(size=501)

    def weights(outlier, shift):
        t[7] = outlier
        spec = elastic("regression", ROBUST[name])
        model = solved(spec, X, t, constants | {"shift": shift}, regress=True)
        return np.append(model.coef_, model.intercept_)

    near = weights(1e3, 0)
    for outlier, shift in ((1e10, 0), (9.97e36, 0), (1e3, 1e12)):
        np.testing.assert_allclose(weights(outlier, shift), near, atol=1e-6)


def test_large_counts_do_not_hide_the_small_ones(solved):
    rng, levels = np.random.default_rng(0), 2000
    level = np.arange(10 * levels) % levels
    X = sparse.csr_array((np.ones(len(level)), (np.arange(len(level)), level)))
    t = rng.poisson(np.exp(rng.normal(5, 4, levels)[level]))
    model = solved("poisson", X, t, {"lambda": 1e-4}, regress=True)
    # Each level's own Newton step, from its stationarity condition.
    mean = model.predict(X)
    slopes = X.T @ (mean - t) / len(t) + 1e-4 * model.coef_
    assert np.abs(slopes / (X.T @ mean / len(t) + 1e-4)).max() < 1e-3


@pytest.mark.parametrize("levels", [1600, 6000])
@pytest.mark.parametrize("name", ["logistic", "lasso"])
def test_a_start_and_an_end_are_told_apart_at_any_width(solved, name, levels):
    rng, count = np.random.default_rng(0), 2000
    start, length = np.round(rng.uniform(0, 1e8, count)), np.round(rng.normal(size=count) * 64) / 64
    y = 1 * (3 * length + rng.logistic(size=count) > 0)
    places = np.arange(count), rng.integers(levels, size=count)
    hot = sparse.csr_array((np.ones(count), places), (count, levels))
    plain, alike = (
        solved(name, sparse.hstack([np.c_[start, second], hot], "csr"), y, regress=name == "lasso")
        for second in (length, start + length)
    )
    # The end's weight is the length's, and the start's takes it back at a second penalty.
    w = plain.coef_.ravel()[1]
    extra = 0.01 * abs(w) if name == "lasso" else 1e-4 / 2 * w**2
    assert plain.criterion_ < alike.criterion_ <= (plain.criterion_ + extra) * (1 + 1e-6)


def test_the_lasso_ignores_the_origin_of_coordinates(solved):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 6))
    X, t = Z * [0.03, 0.03, 1, 1, 1, 1], 100 * (Z @ rng.normal(size=6) + rng.normal(size=400))
    expected = linear_model.Lasso(0.01, tol=1e-14).fit(X, t).coef_
    for form in (np.asarray, sparse.csr_array):
        model = solved("lasso", form(X + np.array([40.7, -74, 0, 0, 0, 0])), t, regress=True)
        np.testing.assert_allclose(model.coef_, expected, rtol=1e-7)
        assert model.n_iter_ <= 3


def test_the_lasso_is_exact_with_fewer_rows_than_columns(solved):
    rng = np.random.default_rng(0)
    Z, t = rng.normal(size=(30, 80)), rng.normal(size=30)
    path = linear_model.lars_path(Z - Z.mean(0), t - t.mean(), alpha_min=1e-6, method="lasso")[2]
    model = solved("lasso", 1e4 * Z, t, regress=True)
    np.testing.assert_allclose(1e4 * model.coef_, path[:, -1], atol=1e-6)
    assert np.count_nonzero(model.coef_) < 30


def test_one_very_heavy_row_is_not_separability(solved):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6))
    y, weight = X[:, 0] + rng.normal(size=400) > 0, np.append(1e12, np.ones(399))
    for constants in ({"lambda": 0, "mu": 1e-3}, PLAIN):
        spec = elastic("binary", "log(1 + exp(-z*g))")
        assert solved(spec, X, y, constants, sample_weight=weight).coef_.size


@pytest.mark.parametrize("count", [400, 400_000])
@pytest.mark.parametrize("spec", ["logistic", "poisson"])
def test_a_level_with_no_finite_weight_is_named(spec, count):
    rng = np.random.default_rng(0)
    town = rng.choice(["Ayr", "Bath", "Cork", "Derry"], count, p=[0.5, 0.3, 0.2, 0])
    town[:5] = "Derry"
    X = pd.get_dummies(pd.DataFrame({"age": rng.normal(50, 9, count), "town": town}), dtype=float)
    y = (rng.random(count) < 0.5) * (town != "Derry") * 1
    kind = prspec.Regressor if spec == "poisson" else prspec.Classifier
    with pytest.warns(prspec.TrainingWarning, match="weight of column `town_Derry` has no finite"):
        kind(spec, constants={"lambda": 0}).fit(X, y)


def test_a_rounded_copy_sets_no_limit_of_its_own(solved):
    X, y = datasets.load_iris(return_X_y=True)
    spec = elastic("multiclass", "max_over(c, g[c] + 1 - t[c]) - g[label]")
    model = solved(spec, X, y, {"lambda": 1e-5, "mu": 0})
    assert np.abs(model.decision_function(X)).max() > 30
    assert model.score(X, y) > 0.97


def test_many_classes_need_no_matrix_over_all_weights(solved, monkeypatch):
    monkeypatch.delattr("prspec.kernels.design.design.Design.hessian")
    rng, y = np.random.default_rng(0), np.arange(1200) % 150
    X = rng.normal(size=(150, 10))[y] * 1.5 + rng.normal(size=(1200, 10))
    model = solved("softmax", X, y)
    errors = special.softmax(model.decision_function(X), axis=1) - np.eye(150)[y]
    np.testing.assert_allclose(errors.T @ X / 1200, -1e-4 * model.coef_, atol=1e-7)


@pytest.mark.parametrize("size", [1, 10, 50, 75])
@pytest.mark.parametrize("spec", ["softmax", "logistic"])
def test_pieces_sorted_by_class_give_a_sound_model(spec, size, tmp_path):
    X, y = datasets.load_iris(return_X_y=True)
    model, whole = prspec.Classifier(spec), prspec.Classifier(spec).fit(X, y)
    for start in range(0, 150, size):
        model.partial_fit(X[start : start + size], y[start : start + size], classes=[0, 1, 2])
    assert model.score(X, y) >= whole.score(X, y) - (0.02 if spec == "softmax" else 0.05)
    assert model.criterion_ == pytest.approx(whole.criterion_, rel=0.25)
    prspec.save_model(model, tmp_path / "model.prspec")
    again = prspec.load_model(tmp_path / "model.prspec").partial_fit(X[::9], y[::9])
    np.testing.assert_array_equal(again.coef_, model.partial_fit(X[::9], y[::9]).coef_)


@pytest.mark.parametrize(
    "name", ["MGH10", "Bennett5", "BoxBOD", "Lanczos1", "Lanczos3", "DanWood", "MGH17", "Rat43"]
)
def test_nists_certified_values_from_both_starts(nist_problem, name):
    spec, X, t, values = nist_problem(name)
    for start in values.T[:2]:
        model = prspec.Regressor(spec).fit(X, t, initial_weights=start)
        assert model.converged_
        np.testing.assert_allclose([*model.weights_.values()], values[:, 2], rtol=1e-7)


def test_a_plateau_is_no_minimum(nist_problem):
    spec, X, t, values = nist_problem("BoxBOD")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = prspec.Regressor(spec).fit(X, t, initial_weights=[100, 40])
    assert model.converged_ == np.allclose([*model.weights_.values()], values[:, 2], rtol=1e-5)


@pytest.mark.parametrize("name", ["logistic", "probit", "softmax"])
@pytest.mark.parametrize("code", [999_999_999, 1e13])
def test_a_wild_feature_on_its_own_side_counts_as_any_other_far_one(name, code):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = 2 * X[:, 0] + X[:, 1] + rng.logistic(size=500) > 0
    X[y.argmax(), 0] = 100
    expected = prspec.Classifier(name).fit(X, y)
    X[y.argmax(), 0] = code
    model = prspec.Classifier(name).fit(X, y)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-5)


def line(count=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, 2))
    return X, X @ [2, -1] + rng.normal(size=count)


@pytest.mark.parametrize("name", ROBUST)
@pytest.mark.parametrize("constants", [PLAIN, {"mu": 0}, {"lambda": 0}], ids=str)
def test_a_target_far_from_zero_changes_only_the_bias(solved, name, constants):
    X, t = line(201)
    spec = elastic("regression", ROBUST[name])
    near, far = (solved(spec, X, t + level, constants, regress=True) for level in (0, 1.7e9))
    assert far.criterion_ == pytest.approx(near.criterion_, rel=2e-6)


WELSCH = elastic("regression", "1 - exp(-(t - g)^2/8)")


def test_a_redescending_loss_finds_data_far_from_zero(solved):
    X, t = line()
    near = solved(WELSCH, X[1:], t[1:], PLAIN, regress=True)
    far = solved(WELSCH, X, np.append(1e9, t[1:] + 100), PLAIN, regress=True)
    np.testing.assert_allclose(far.coef_, near.coef_, atol=1e-5)


def test_a_loss_that_is_flat_at_every_sample_has_not_converged():
    model = prspec.Regressor(WELSCH, constants=PLAIN)
    with pytest.warns(prspec.TrainingWarning, match="flat at every sample"):
        model.fit(*line(), initial_weights={"w": [0, 0], "w0": 1e3})
    assert not model.converged_


@pytest.mark.parametrize("size", [1e6, 1e9])
def test_a_start_with_all_samples_in_the_tails_loosens_nothing(size):
    X, t = line()
    start = {"w": [-size, size], "w0": size}
    model = prspec.Classifier("focal").fit(X, t > 0, initial_weights=start)
    assert model.criterion_ == pytest.approx(prspec.Classifier("focal").fit(X, t > 0).criterion_)


@pytest.mark.parametrize("name", ["least-squares", "lasso"])
@pytest.mark.parametrize("length", [1, 20])
def test_sparse_pieces_with_a_timestamp_give_the_whole_fit(name, length):
    X, t = line(60)
    X = sparse.csr_array(np.c_[X, 1.7e9 + np.arange(60)])
    model = prspec.Regressor(name)
    for start in range(0, 60, length):
        model.partial_fit(X[start : start + length], t[start : start + length])
    np.testing.assert_allclose(model.coef_, prspec.Regressor(name).fit(X, t).coef_, atol=1e-5)


@pytest.mark.parametrize(
    "constants", [{"lambda": 0, "mu": 1e-6}, {"lambda": 1e-4, "mu": 0}], ids=str
)
def test_a_start_with_no_curvature_and_balanced_signs_is_left(solved, constants):
    x = np.r_[-10:0, 1:11][:, None] * 1.0
    t = np.append(50 * x[:-1, 0], 9.97e36)
    model = solved(elastic("regression", ROBUST["huber"]), x, t, constants, regress=True)
    assert model.coef_[0] == pytest.approx(50, abs=0.1)
