"""The shipped Gaussian specs, against published answers and SciPy."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse, special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

from prspec import Classifier
from prspec.kernels.density.estimates import _loans

GAUSSIANS = ["gaussian-ml", "gaussian-shared", "gaussian-bayes", "naive-gaussian"]


def test_the_textbooks_boundary(reference_data):
    table = np.loadtxt(reference_data / "textbook/ch2_example1.csv", delimiter=",", skiprows=1)
    model = Classifier("gaussian-ml").fit(table[:, :2], table[:, 2])
    x1 = np.linspace(-3, 9, 7)
    boundary = np.column_stack([x1, 3.514 - 1.125 * x1 + 0.1875 * x1**2])
    assert (model.predict(boundary + np.array([0, 0.001])) == 1).all()
    assert (model.predict(boundary - np.array([0, 0.001])) == 2).all()


@pytest.mark.parametrize(("spec", "errors"), [("gaussian-shared", 257), ("gaussian-ml", 244)])
def test_the_published_vowel_errors(reference_data, spec, errors):
    table = np.loadtxt(reference_data / "tables/vowel.csv", delimiter=",", skiprows=1)
    X, y, train = table[:, 2:-1], table[:, 1], table[:, -1] == 1
    model = Classifier(spec).fit(X[train], y[train])
    assert (model.predict(X[~train]) != y[~train]).sum() == errors


def test_well_conditioned_data_get_the_plain_estimates(wine):
    X, y = wine
    model = Classifier("gaussian-ml").fit(X, y)
    joint = []
    for c in range(3):
        mean, covariance = X[y == c].mean(axis=0), np.cov(X[y == c].T, bias=True)
        np.testing.assert_allclose(model.weights_["mu"][c], mean, rtol=1e-14)
        np.testing.assert_allclose(model.weights_["Sigma"][c], covariance, rtol=1e-11)
        joint.append(
            stats.multivariate_normal(mean, covariance).logpdf(X) + np.log(np.mean(y == c))
        )
    np.testing.assert_allclose(model.decision_function(X), np.transpose(joint), rtol=1e-9)
    np.testing.assert_allclose(model.score_samples(X), special.logsumexp(joint, 0), rtol=1e-9)


@pytest.mark.parametrize(
    ("spec", "peer"),
    [
        ("gaussian-shared", LinearDiscriminantAnalysis(solver="lsqr")),
        ("naive-gaussian", GaussianNB(var_smoothing=0)),
    ],
)
def test_posteriors_equal_scikit_learns(wine, spec, peer):
    X, y = wine
    ours = Classifier(spec).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(ours, peer.fit(X, y).predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("spec", ["gaussian-shared", "naive-poisson"])
@pytest.mark.parametrize("layout", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("classes", [3, 40])
def test_the_linear_form_gives_the_posteriors_of_the_whole_density(rng, spec, layout, classes):
    y = np.arange(3000) % classes
    X = rng.poisson(rng.uniform(1, 3, (classes, 9))[y]) + 1e6 * (spec == "gaussian-shared")
    model = Classifier(spec).fit(X, y)
    joint = model.decision_function(X)
    np.testing.assert_allclose(model.predict_proba(layout(X)), special.softmax(joint, 1), atol=1e-8)
    assert (model.predict(layout(X)) == joint.argmax(axis=1)).all()


@pytest.mark.parametrize("spec", [*GAUSSIANS, "naive-multinomial"])
@pytest.mark.parametrize("origin", [0, 1e9])
def test_the_criterion_is_the_mean_over_the_samples(rng, spec, origin):
    y, weight = np.arange(90_000) % 5, rng.uniform(0, 2, 90_000)
    X = origin + rng.exponential(1 + y[:, None], (90_000, 4))
    model = Classifier(spec).fit(X, y, weight)
    own = model.decision_function(X) - np.log(np.bincount(y, weight) / weight.sum())
    expected = -np.average(own[np.arange(90_000), y], weights=weight)
    assert model.criterion_ == pytest.approx(expected, rel=1e-11)


def test_predictions_follow_an_edit_of_the_weights(iris):
    X, y = iris
    model = Classifier("gaussian-shared").fit(X, y)
    before = model.predict(X)
    model.weights_["mu"][:] = model.weights_["mu"][::-1].copy()
    assert (model.predict(X) == 2 - before).all()


@pytest.mark.parametrize("spec", GAUSSIANS)
@pytest.mark.parametrize("units", [0.01, [1e-9, 1, 1e9, 3]])
def test_units_do_not_matter(iris, spec, units):
    X, y = iris
    plain, scaled = Classifier(spec).fit(X, y), Classifier(spec).fit(X * units, y)
    assert (scaled.predict(X * units) == plain.predict(X)).all()
    np.testing.assert_allclose(scaled.predict_proba(X * units), plain.predict_proba(X), atol=1e-10)


@pytest.mark.parametrize("spec", GAUSSIANS)
def test_singular_ionosphere_trains_in_any_units(labelled_table, rng, spec):
    X, y = labelled_table("ionosphere.csv")
    units = 10 ** rng.uniform(-6, 6, X.shape[1])
    plain, scaled = (Classifier(spec).fit(M[:200], y[:200]) for M in (X, X * units))
    assert plain.score(X[200:], y[200:]) > 0.75
    np.testing.assert_allclose(scaled.predict_proba(X * units), plain.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize("spec", ["gaussian-ml", "gaussian-shared"])
def test_constant_and_repeated_columns_hardly_matter(iris, spec):
    X, y = iris
    wider = np.column_stack([X, np.full(len(X), 0.1), 2 * X[:, 0] - X[:, 1]])
    model, expected = Classifier(spec).fit(wider, y), Classifier(spec).fit(X, y).predict_proba(X)
    assert "edge" in model.stop_reason_
    np.testing.assert_allclose(model.predict_proba(wider), expected, atol=1e-10)
    wider[:, 4] = 7  # a value that training never saw
    np.testing.assert_allclose(model.predict_proba(wider), expected, atol=1e-10)


def test_a_singular_class_leaves_the_others_alone(iris):
    X, y = iris[0][:102], iris[1][:102]
    model = Classifier("gaussian-ml").fit(X, y)
    np.testing.assert_allclose(model.weights_["Sigma"][0], np.cov(X[:50].T, bias=True), rtol=1e-13)
    assert (model.predict(X[100:]) == 2).all()


@pytest.mark.parametrize("spec", GAUSSIANS)
def test_more_features_than_samples(rng, spec):
    y = np.arange(12) % 3
    X = rng.normal(size=(12, 40)) + 3 * np.eye(3, 40)[y]
    model = Classifier(spec).fit(X, y)
    assert np.isfinite(model.predict_proba(rng.normal(size=(5, 40)))).all()
    assert model.score(X, y) == 1


@pytest.mark.parametrize("spec", ["gaussian-ml", "gaussian-shared"])
def test_the_rule_for_singular_matrices_is_the_same_in_the_samples_span(rng, spec, monkeypatch):
    y, units = np.arange(30) % 3, 10 ** rng.uniform(-6, 6, 300)
    X = (5 + rng.normal(size=(30, 300)) + 3 * np.eye(3, 300)[y]) * units
    X[:, 7], X[:, 8] = 2.0, y
    monkeypatch.setattr("prspec.kernels.density.estimates._loans", spy := Mock(wraps=_loans))
    thin = Classifier(spec).fit(X, y)
    assert len(spy.call_args.args[1]) == 29
    monkeypatch.setattr("prspec.kernels.density.estimates.thin_root", lambda matrix: None)
    whole = Classifier(spec).fit(X, y)
    queries = X + 0.1 * rng.normal(size=X.shape) * X.std(axis=0)
    # Each adds its own bound on rounding, near 1e-11, to a loan of 1e-6.
    found, expected = (model.decision_function(queries) for model in (thin, whole))
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert thin.criterion_ == pytest.approx(whole.criterion_, abs=1e-4)


def test_moments_keep_their_digits_far_from_the_origin(rng):
    X, y = rng.integers(-999, 999, (40_000, 3)) / 1024, rng.integers(2, size=40_000)
    near, far = (Classifier("gaussian-ml").fit(M, y).weights_["Sigma"] for M in (X, X + 2**30))
    np.testing.assert_allclose(far, near, atol=1e-9)


def test_the_predictive_density_is_students_t(iris):
    X, y = iris[0][::5], iris[1][::5]
    kappa0, nu0, d = 2.0, 3.0, 4
    model = Classifier("gaussian-bayes", {"kappa0": kappa0, "nu0": nu0}).fit(X, y)
    within = np.mean([X[y == c].var(axis=0) for c in range(3)], axis=0)
    for c in range(3):
        own = X[y == c]
        n, gap = len(own), own.mean(axis=0) - X.mean(axis=0)
        kappa, freedom = kappa0 + n, nu0 + n + 2
        scatter = nu0 * np.diag(within) + (n - 1) * np.cov(own.T)
        scatter += kappa0 * n / kappa * np.outer(gap, gap)
        shape = scatter * (kappa + 1) / (kappa * freedom)
        student = stats.multivariate_t(X.mean(axis=0) + n / kappa * gap, shape, freedom)
        assert model.weights_["nu"][c] == d + 1 + nu0 + n
        found = model.decision_function(X)[:, c] + np.log(3)
        np.testing.assert_allclose(found, student.logpdf(X), rtol=1e-10)


def test_the_bayesian_answer_tends_to_maximum_likelihood(rng):
    queries, gaps = rng.normal(size=(200, 3)), []
    for n in (30, 3000, 300_000):
        y = np.arange(n) % 2
        X = rng.normal(size=(n, 3)) * (1 + y[:, None]) + y[:, None]
        bayes, ml = (Classifier(spec).fit(X, y) for spec in ("gaussian-bayes", "gaussian-ml"))
        gaps.append(abs(bayes.predict_proba(queries) - ml.predict_proba(queries)).max())
    assert gaps[0] > 0.01
    assert gaps[1] < gaps[0] / 20
    assert gaps[2] < gaps[1] / 50


@pytest.mark.parametrize("spec", ["gaussian-ml", "gaussian-shared"])
@pytest.mark.parametrize("extra", ["none", "one-hot", "a site that one class lacks"])
def test_a_narrow_direction_is_not_taken_for_a_singular_one(rng, spec, extra):
    """Start and end times over a year must classify as start times and durations do."""
    y = np.arange(2000) % 2
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 2000), rng.normal(300 + 180 * y, 60)
    sites = np.eye(3)[rng.integers(3 if extra == "one-hot" else 3 - y, size=2000)]
    sites = sites[:, :0] if extra == "none" else sites
    X, plain = np.c_[start, start + duration, sites], np.c_[start - 1.7e9, duration, sites]
    expected = Classifier(spec).fit(plain, y).predict_proba(plain)
    whole, pieces = Classifier(spec).fit(X, y), Classifier(spec)
    for rows in np.split(np.arange(2000), 20):
        pieces.partial_fit(X[rows], y[rows], classes=[0, 1])
    for model in (whole, pieces):
        np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)


def test_a_class_that_is_constant_along_a_narrow_direction(rng):
    y = np.arange(2000) % 2
    start, duration = 1.7e9 + rng.uniform(0, 3e6, 2000), rng.normal(300, 60 * y)
    X = np.c_[start, start + duration]
    assert Classifier("gaussian-ml").fit(X, y).score(X, y) > 0.97


def test_five_images_of_each_digit_still_teach_something(digits):
    X, y = digits
    assert Classifier("gaussian-ml").fit(X[:50], y[:50]).score(X[1200:], y[1200:]) > 0.75


@pytest.mark.parametrize(("rows", "origin"), [(60_000, 0), (1_000_000, 0), (500, 1e11)])
def test_exact_dependence_is_found_at_any_size_and_origin(rng, rows, origin):
    y, flag = np.arange(rows) % 2, np.arange(rows) < 0.3 * rows
    X = np.c_[origin + rng.normal(y[:, None], 1, (rows, 2)), flag]
    wider = np.c_[X, ~flag, X[:, 0] / 3 + X[:, 1] / 7]
    found, expected = (
        Classifier("gaussian-ml").fit(M, y).predict_proba(M[::97]) for M in (wider, X)
    )
    np.testing.assert_allclose(found, expected, atol=1e-3 if origin else 1e-9)
