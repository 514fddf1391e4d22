"""Coefficients and their errors, against published tables, formulas in NumPy and simulation."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import expit, softmax

import prspec
from prspec.errors import DataError
from prspec.training import influence

PLAIN = {"lambda": 0}


def by_name(result, key):
    return {row["name"]: row[key] for row in result.result["summary"]}


def dropping(*names):
    return [word for name in names for word in ("--drop", name)]


@pytest.mark.parametrize("more", [[], ["--standardize"], ["--standardize", "--stream"]], ids=str)
def test_heart_disease_as_in_the_elements_of_statistical_learning(command, reference_data, more):
    data = reference_data / "tables/SAheart.csv", *dropping("row.names", "adiposity", "typea")
    more = [*more, "--set", "lambda=0", "--errors", "model"]
    found = command("train", "logistic", *data, *more, "--json")
    names = ["sbp", "tobacco", "ldl", "famhist=Present", "obesity", "alcohol", "age", "w0"]
    errors = 0.006, 0.026, 0.057, 0.225, 0.029, 0.004, 0.010, 0.964
    assert by_name(found, "error") == pytest.approx(dict(zip(names, errors, strict=True)), abs=5e-4)
    assert by_name(found, "estimate")["w0"] == pytest.approx(-4.130, abs=5e-4)
    assert found.result["aic"] == pytest.approx(16 - 2 * found.result["log_likelihood"])


def test_affairs_as_in_aer(reference_data):
    data = pd.read_csv(reference_data / "models/Affairs.csv")
    X, y = data[["age", "yearsmarried", "religiousness", "occupation", "rating"]], data["affairs"]
    table = prspec.summary(prspec.Regressor("tobit").fit(X, y), X, y, "model")
    assert table.names == [*X, "w0", "log_scale"]
    expected = [0.0791, 0.1345, 0.4038, 0.2544, 0.4078, 2.7414, 0.0671]
    np.testing.assert_allclose(table.errors, expected, atol=6e-5)


@pytest.mark.parametrize("more", [[], ["--stream"]], ids=str)
def test_housing_as_in_mass(command, reference_data, more):
    data = reference_data / "models/housing.csv", "--target", "Sat", "--weights", "Freq", *more
    levels = [word for at in ("Infl=Low", "Type=Tower", "Cont=Low") for word in ("--reference", at)]
    given = "train", "ordinal", *data, "--classes", "Low,Medium,High", *levels
    found = command(*given, "--errors", "model", "--json")
    expected = {
        "Infl=High": (1.2888191, 0.1272),
        "Infl=Medium": (0.5663937, 0.1047),
        "Type=Apartment": (-0.5723501, 0.1192),
        "Type=Atrium": (-0.3661866, 0.1552),
        "Type=Terrace": (-1.0910149, 0.1515),
        "Cont=High": (0.3602841, 0.0955),
        "cut[0]": (-0.4961353, 0.1248),
        "cut[1]": (0.6907083, 0.1255),
    }
    for place, (key, digits) in enumerate([("estimate", 2e-6), ("error", 6e-5)]):
        published = {name: pair[place] for name, pair in expected.items()}
        assert by_name(found, key) == pytest.approx(published, abs=digits)
    assert re.search(r"\ncut\[1\] +0\.69070", command(*given).out)


def test_rossi_as_in_survival(command, reference_data):
    given = "train", "cox", reference_data / "models/rossi.csv", "--target", "week"
    given += "--column", "event=arrest", "--standardize"
    found = command(*given, "--errors", "model", "--json")
    expected = [0.19138, 0.02200, 0.30799, 0.21222, 0.38187, 0.19576, 0.02865]
    np.testing.assert_allclose([*by_name(found, "error").values()], expected, atol=6e-6)
    assert found.result["log_likelihood"] == pytest.approx(-658.7477, abs=1e-4)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        (dropping("firm", "year"), [0.0284, 0.0284]),
        (["--group", "firm", "--drop", "year"], [0.0506, 0.0670]),
        (["--group", "year", "--drop", "firm"], [0.0334, 0.0234]),
    ],
)
def test_petersens_clustered_errors(command, reference_data, more, expected):
    data = reference_data / "models/PetersenCL.csv"
    found = command("train", "least-squares", data, *more, "--summary", "--json")
    np.testing.assert_allclose([*by_name(found, "error").values()], expected, atol=6e-5)


@pytest.mark.parametrize(("name", "degree"), [("Norris", 0), ("Longley", 0), ("Filip", 10)])
def test_nists_deviations_of_linear_models(reference_data, name, degree):
    text = (reference_data / f"nist/{name}.dat").read_text()
    certified = np.array(re.findall(r"^\s+B\d+\s+\S+\s+(\S+)", text, re.M), float)
    rows = np.loadtxt(text.splitlines()[60:])
    X, t = rows[:, 1:] ** (np.arange(1, degree + 1) if degree else 1), rows[:, 0]
    table = prspec.summary(prspec.Regressor().fit(X, t), X, t, "least-squares")
    np.testing.assert_allclose(table.errors, np.roll(certified, -1), rtol=1e-5)


@pytest.mark.parametrize("name", ["Bennett5", "Rat43"])
def test_nists_deviations_of_nonlinear_models(nist_problem, name):
    spec, X, t, values = nist_problem(name)
    model = prspec.Regressor(spec).fit(X, t, initial_weights=values[:, 1])
    table = prspec.summary(model, X, t, "least-squares")
    np.testing.assert_allclose(table.errors, values[:, 3], rtol=1e-5)
    assert table.degrees_of_freedom == len(t) - len(values)


def test_robust_intervals_cover_for_a_loss_that_is_not_shipped():
    spec = {"extends": "least-squares", "criterion": {"loss": "sqrt(1 + (t - g)^2)"}}
    rng, truth, covered = np.random.default_rng(0), np.array([1, -2, 0, 0.5]), []
    for _ in range(500):
        X = rng.normal(size=(400, 3))
        t = X @ truth[:3] + truth[3] + (0.5 + abs(X[:, 0])) * rng.standard_t(3, 400)
        low, high = prspec.summary(prspec.Regressor(spec).fit(X, t), X, t).intervals().T
        covered.append((low < truth) & (truth < high))
    assert 0.93 <= np.mean(covered) <= 0.97
    assert np.mean(covered, axis=0).min() >= 0.92  # three deviations of one share


def sandwich(hessian, gradients):
    return np.linalg.solve(hessian, np.linalg.solve(hessian, gradients.T @ gradients).T)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_sample_weights_are_repeats_and_class_weights_are_not(blobs, layout):
    X, y = blobs(300, 3)
    counts, groups = np.random.default_rng(1).integers(4, size=300), np.arange(300) % 40
    model = prspec.Classifier("logistic", {"lambda": 0.1}, class_weight={1: 3})
    model.fit(layout(X), y, counts)
    Y, t, g = (np.repeat(a, counts, axis=0) for a in (np.c_[X, np.ones(300)], y, groups))
    p, factor = expit(Y @ np.append(model.coef_, model.intercept_)), 1 + 2 * t
    hessian = Y.T * factor * p * (1 - p) @ Y + np.diag([1, 1, 1, 0]) * 0.1 * factor.sum()
    gradients = Y * (factor * (p - t))[:, None]
    table = prspec.summary(model, layout(X), y, sample_weight=counts)
    np.testing.assert_allclose(table.covariance, sandwich(hessian, gradients), rtol=1e-8)
    np.testing.assert_allclose(
        table.p_values, 2 * stats.norm.sf(abs(table.estimates) / table.errors)
    )
    assert "penalised fit" in str(table)
    table = prspec.summary(model, layout(X), y, sample_weight=counts, groups=groups)
    sums = (g == np.arange(40)[:, None]) @ gradients
    np.testing.assert_allclose(table.covariance, sandwich(hessian, sums) * 40 / 39, rtol=1e-8)
    np.testing.assert_allclose(
        np.diff(table.intervals())[:, 0] / table.errors, 2 * stats.t.isf(0.025, 39)
    )
    with pytest.raises(DataError, match="classes are weighted"):
        prspec.summary(model, X, y, "model", sample_weight=counts)
    with pytest.raises(DataError, match="rows that the model was trained on"):
        prspec.summary(model, X[:100] + 1, y[:100])


def test_softmax_is_shown_against_a_class(blobs):
    X, y = blobs(400, 2, 3)
    model = prspec.Classifier("softmax", PLAIN).fit(X, y)
    table = prspec.summary(model, X, y, reference={"target": 1})
    Y, p = np.c_[X, np.ones(400)], model.predict_proba(X)[:, [0, 2]]
    D = p[:, :, None] * (np.eye(2) - p[:, None])
    hessian = np.einsum("sab,si,sj->aibj", D, Y, Y).reshape(6, 6)
    gradients = ((p - (y[:, None] == [0, 2]))[:, :, None] * Y[:, None]).reshape(400, 6)
    names = "w[0, x[0]]", "w[0, x[1]]", "w0[0]", "w[2, x[0]]", "w[2, x[1]]", "w0[2]"
    places = [*map(table.names.index, names)]
    found = table.covariance[np.ix_(places, places)]
    np.testing.assert_allclose(found, sandwich(hessian, gradients), rtol=1e-7)
    scores = Y @ table.estimates[places].reshape(2, 3).T
    np.testing.assert_allclose(softmax(np.c_[scores, np.zeros(400)], axis=1)[:, :2], p)


def test_a_loss_over_groups_has_errors_by_group():
    rng, groups = np.random.default_rng(0), np.arange(300) // 3
    X = rng.normal(size=(100, 3, 2))
    y = np.eye(3)[(X @ [1, -1] + rng.gumbel(size=(100, 3))).argmax(axis=1)]
    given = X.reshape(300, 2), y.ravel()
    model = prspec.Classifier("conditional-logit").fit(*given, groups=groups)
    p = softmax(X @ model.weights_["w"], axis=1)
    centred = X - np.einsum("gq,gqi->gi", p, X)[:, None]
    hessian = np.einsum("gq,gqi,gqj->ij", p, centred, centred)
    expected = sandwich(hessian, np.einsum("gq,gqi->gi", y, centred)) * 100 / 99
    np.testing.assert_allclose(prspec.summary(model, *given, groups=groups).covariance, expected)


def test_coxs_robust_errors_are_lin_and_weis():
    rng = np.random.default_rng(0)
    X, event = rng.normal(size=(80, 2)), rng.random(80) < 0.7
    t = rng.exponential(np.exp(X[:, 0] ** 2 - X[:, 1]))
    model = prspec.Regressor("cox", tol=1e-14).fit(X, t, columns={"event": event})
    p = (t >= t[event, None]) * np.exp(X @ model.weights_["w"])  # each death's risk set
    p /= p.sum(axis=1, keepdims=True)
    centred = X - (p @ X)[:, None]
    residuals = np.einsum("ds,dsi->si", np.eye(80)[event] - p, centred)
    expected = sandwich(np.einsum("ds,dsi,dsj->ij", p, centred, centred), residuals)
    found = prspec.summary(model, X, t, columns={"event": event}).covariance
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_means_of_weights_agree_with_refitting_for_each_row(blobs, monkeypatch):
    X, y = blobs(40, 2, seed=3)
    model = prspec.Classifier("soft-f1", {"lambda": 0.05}, tol=1e-14)

    def refitted(change):
        start = None if not change.any() else fitted
        model.fit(X, y, 1 + change, start)
        return np.append(model.coef_, model.intercept_)

    fitted = refitted(np.zeros(40))
    covariance = prspec.summary(model, X, y).covariance
    slopes = np.array([refitted(step) - refitted(-step) for step in 1e-3 * np.eye(40)]) / 2e-3
    np.testing.assert_allclose(covariance, slopes.T @ slopes, rtol=1e-3)
    # Twenty copies of each row need blocks, and have a twentieth of the variance.
    monkeypatch.setattr(influence, "_MOST", 400)
    X, y = np.tile(X, (20, 1)), np.tile(y, 20)
    table = prspec.summary(model.fit(X, y, None, fitted), X, y)
    np.testing.assert_allclose(table.errors, np.sqrt(covariance.diagonal() / 20), rtol=0.1)
    assert table.degrees_of_freedom == 400


def test_no_error_is_given_where_it_has_no_meaning(blobs):
    X, y = blobs(300, 3)

    def reasons(model, X, y):
        table = prspec.summary(model.fit(X, y), X, y)
        np.testing.assert_array_equal(np.isnan(table.errors), np.array(table.reasons) != "")
        return table.reasons

    lasso, t = prspec.Regressor("lasso", {"lambda": 0.5}), X[:, 0] * 3 + y
    assert reasons(lasso, X, t) == ["", "held", "held", ""]
    twice = np.c_[X, 1e6 * X[:, 1], np.zeros(300)]
    for constants in (PLAIN, {"lambda": 1e-4}):
        found = reasons(prspec.Classifier("logistic", constants), twice, y)
        assert found == ["", "undetermined", "", "undetermined", "undetermined", ""]
    assert set(reasons(prspec.Classifier("hinge"), X, y)) == {"no error"}
    telling = np.c_[X, y * (np.arange(300) < 40)]
    with pytest.warns(prspec.TrainingWarning):
        found = reasons(prspec.Classifier("logistic", PLAIN), telling, y)
    assert found == ["", "", "", "unbounded", ""]
    model = prspec.Classifier("logistic").fit(X, y)
    assert "not at minimum" in prspec.summary(model, X, y[::-1]).reasons
    with pytest.raises(DataError, match="not the squared error"):
        prspec.summary(model, X, y, "least-squares")


def test_constraints_and_norms_leave_errors_on_their_face():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    t = X @ [0.7, 0.5, -1, 0] + rng.normal(size=200)
    limits = ["w[i] >= 0", "w[0] + w[1] == 1", "w[3] == 0"]
    spec = {"extends": "least-squares", "criterion": {"loss": "(t - g)^2", "subject_to": limits}}
    table = prspec.summary(prspec.Regressor(spec).fit(X, t), X, t, "least-squares")
    Y = np.c_[X[:, 0] - X[:, 1], np.ones(200)]
    variances = np.linalg.lstsq(Y, t - X[:, 1])[1] / 198 * np.linalg.inv(Y.T @ Y).diagonal()
    assert table.reasons == ["", "", "held", "held", ""]
    np.testing.assert_allclose(table.errors[[0, 1, 4]] ** 2, variances[[0, 0, 1]])

    penalty = "0.3*sqrt(w[0]^2 + w[1]^2 + w[2]^2) + abs(w[3])"
    spec = {"extends": "least-squares", "criterion": {"loss": "(t - g)^2/2", "penalty": penalty}}
    table = prspec.summary(prspec.Regressor(spec).fit(X, t), X, t)
    Y, a = np.c_[X[:, :3], np.ones(200)], np.delete(table.estimates, 3)
    hessian, length = Y.T @ Y, np.linalg.norm(w := a[:3])
    hessian[:3, :3] += 200 * 0.3 / length * (np.eye(3) - np.outer(w, w) / length**2)
    expected = sandwich(hessian, Y * (Y @ a - t)[:, None]).diagonal()
    np.testing.assert_allclose(table.errors**2, np.insert(expected, 3, np.nan))


def test_train_names_the_largest_of_many_coefficients(command, as_csv):
    X = np.random.default_rng(0).normal(size=(200, 50))
    out = command(
        "train", "least-squares", as_csv(X, 9 * X[:, 41] - 5 * X[:, 7]), "--standardize"
    ).out
    assert re.search(r"largest of 50 by standardised size +Estimate\nx41 +9\nx7 +-5\n", out)
