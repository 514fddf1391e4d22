"""Mixtures, simplices and priors, against scikit-learn, SciPy and EM written out by hand."""

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_breast_cancer, load_svmlight_files, make_moons
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import CategoricalNB, MultinomialNB

import prspec
from prspec import Classifier, DataError, SpecError, TrainingWarning, training
from prspec.compiler.explain.density import update_lines
from prspec.language import load_spec

WEIGHTS = {"P[m]": "simplex"}


@pytest.fixture(scope="session")
def mixture(density):
    def spec(parameters, term, components=2, **formulas):
        return density(
            WEIGHTS | parameters,
            {"components": components},
            sizes={"m": "components"},
            **formulas,
            log_density=f"logsumexp(m, log(P[m]) + {term})",
        )

    return spec


def blobs(rng, rows, width, components):
    y, member = np.arange(rows) % 2, rng.integers(components, size=rows)
    shapes = rng.normal(size=(2, components, width, width)) / width + np.eye(width)
    noise = np.einsum("nij,nj->ni", shapes[y, member], rng.normal(size=(rows, width)))
    return 3 * rng.normal(size=(2, components, width))[y, member] + noise, y


def gaussians(components, **options):
    return Classifier("gaussian-mixture", {"components": components}, **options)


def test_gaussians_are_at_least_as_likely_as_five_starts_of_scikit_learn(iris, wine, rng):
    X, y = load_breast_cancer(return_X_y=True)
    real = [(*iris, 2), (*wine, 2), (X[:, :10], y, 3)]
    made = [(*make_moons(600, noise=0.15, random_state=0), 4), (*blobs(rng, 9000, 4, 6), 6)]
    for X, y, components in real + made:
        model = gaussians(components).fit(X, y)
        assert model.converged_
        assert "collapsed" not in model.stop_reason_
        logs = training.class_log_densities(model.fitted_, X)
        assert model.criterion_ == pytest.approx(-logs[np.arange(len(y)), y].mean(), 1e-12)
        for c in np.unique(y):
            own, (P, mu, Sigma) = X[y == c], (w[c] for w in model.weights_.values())
            terms = [
                stats.multivariate_normal(
                    mu[m], stats.Covariance.from_cholesky(np.linalg.cholesky(Sigma[m]))
                ).logpdf(own)
                for m in range(components)
            ]
            np.testing.assert_allclose(logs[y == c, c], logsumexp(terms, 0, P[:, None]), atol=1e-8)
            peer = GaussianMixture(components, n_init=5, random_state=0).fit(own)
            assert logs[y == c, c].mean() > peer.score(own) - 1e-6


def test_one_component_is_one_gaussian(wine):
    X, y = wine
    found, expected = gaussians(1).fit(X, y), Classifier("gaussian-ml").fit(X, y)
    np.testing.assert_allclose(found.decision_function(X), expected.decision_function(X), 1e-9)


def test_units_weights_order_layout_and_threads_change_nothing(rng):
    X, y = blobs(rng, 600, 3, 3)
    counts, order = rng.integers(3, size=600), rng.permutation(600)
    expected = gaussians(3, n_jobs=1).fit(X.repeat(counts, 0), y.repeat(counts)).predict_proba(X)
    for data in (X, (X + 1e4) * [1e-8, 1, 1e8], sparse.csr_array(X)):
        model = gaussians(3, n_jobs=2).fit(data[order], y[order], counts[order])
        np.testing.assert_allclose(model.predict_proba(data), expected, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_collapse_is_held_in_any_units(rng, unit):
    """A third of the rows are one point, a column is constant, and a class has two rows."""
    X, y = np.c_[rng.normal(size=(302, 2)), np.full(302, 7)], np.r_[np.arange(300) % 2, 2, 2]
    X[:100, :2] = 4
    plain, scaled = gaussians(3).fit(X, y), gaussians(3).fit(X * [unit, 1, 1], y)
    assert "collapsed" in scaled.stop_reason_
    assert scaled.criterion_ - np.log(unit) == pytest.approx(plain.criterion_, abs=1e-4)
    assert np.isfinite(plain.predict_log_proba(X + 1)).all()


def test_a_far_outlier_blurs_no_other_component(rng):
    X, y = blobs(rng, 600, 2, 2)
    plain, model = gaussians(1).fit(X, y), gaussians(2).fit(np.r_[X, [[1e7, 0]]], np.r_[y, 0])
    found = model.weights_["Sigma"][0, model.weights_["P"][0].argmax()]
    np.testing.assert_allclose(found, plain.weights_["Sigma"][0, 0], 1e-3)


def test_a_small_far_cluster_is_not_lost_from_the_rows_that_starts_see(rng):
    X, y = rng.normal(size=(60_000, 2)), np.arange(60_000) % 2
    X[:20_000] += 8
    X[-24:] -= 60
    shares = np.sort(gaussians(3).fit(X, y).weights_["P"])
    np.testing.assert_allclose(shares, [[12 / 30_000, 1 / 3, 2 / 3 - 12 / 30_000]] * 2, 1e-3)


def test_streams_dask_and_model_files_give_the_same_mixture(rng, tmp_path):
    da = pytest.importorskip("dask.array")
    X, y = blobs(rng, 7000, 2, 3)
    X, y = X[y.argsort()], np.sort(y)  # so that most batches lack a class
    model = gaussians(3).fit(X, y)
    spread = gaussians(3).fit(da.from_array(X, (1500, 2)), da.from_array(y, 1500))
    np.testing.assert_allclose(spread.weights_["mu"], model.weights_["mu"], atol=1e-8)
    prspec.save_model(model, tmp_path / "mixture.prspec")
    loaded = prspec.load_model(tmp_path / "mixture.prspec")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert not hasattr(model, "partial_fit")
    with pytest.warns(TrainingWarning, match="limit of 1 epochs"):
        assert not gaussians(3, epochs=1).fit(X, y).converged_


def test_poissons_need_only_yaml_and_take_sparse_rows(mixture, rng):
    term = "sum(i, x[i]*log(rate[i,m]) - rate[i,m] - lgamma(x[i] + 1))"
    spec, y = mixture({"rate[i,m]": "positive"}, term), np.arange(3000) % 2
    rates = rng.gamma(0.7, 3, (2, 2, 8))
    X = rng.poisson(rates[y, rng.choice(2, 3000, p=[0.3, 0.7])]).astype(float)
    model = Classifier(spec, tol=1e-13).fit(sparse.csr_array(X), y)
    for c in range(2):
        P, rate = np.array([0.3, 0.7]), rates[c]
        for _ in range(100):
            r = softmax(np.log(P) + stats.poisson.logpmf(X[y == c, None], rate).sum(2), 1)
            P, rate = r.mean(0), r.T @ X[y == c] / r.sum(0)[:, None]
        order = model.weights_["P"][c].argsort()
        np.testing.assert_allclose(model.weights_["rate"][c].T[order], rate, atol=1e-5)
    X[17, 0] = -1
    with pytest.raises(DataError, match="row 17"):
        Classifier(spec).fit(X, y)


def test_bernoullis_under_priors_end_at_a_fixed_point_of_em(mixture, digits):
    X, y = 1.0 * (digits[0] > 7), digits[1] % 2
    spec = mixture({"p[m,i]": "unit"}, "sum(i, x[i]*log(p[m,i]) + (1 - x[i])*log(1 - p[m,i]))", 5)
    spec["criterion"] = {
        "log_prior": "3*sum(m, log(P[m])) + sum(m, sum(i, log(p[m,i]*(1 - p[m,i])))) + 2"
    }
    model = Classifier(spec, tol=1e-13).fit(X, y)
    P, p, own = model.weights_["P"][1], model.weights_["p"][1], X[y == 1]
    r = softmax(np.log(P) + own @ np.log(p).T + (1 - own) @ np.log1p(-p).T, 1)
    np.testing.assert_allclose(P, (r.sum(0) + 3) / (len(own) + 15), atol=1e-6)
    np.testing.assert_allclose(p, (r.T @ own + 1) / (r.sum(0)[:, None] + 2), atol=1e-6)
    assert model.score(X, y) > 0.94


@pytest.mark.parametrize("shared", ["", "shared "])
def test_components_or_all_classes_may_have_one_variance(mixture, rng, shared):
    term = "sum(i, -(x[i] - mu[m,i])^2/v[i] - log(v[i]))/2"
    X, y = blobs(rng, 900, 3, 3)
    spec = mixture({"mu[m,i]": "real", "v[i]": f"{shared}positive"}, term, 3)
    P, mu, v = Classifier(spec, tol=1e-13).fit(X, y).weights_.values()
    squares = (X[:, None] - mu[y]) ** 2
    r = softmax(np.log(P[y]) - (squares / (v if shared else v[y, None])).sum(2) / 2, 1)
    each = (r[..., None] * squares).sum(1)
    np.testing.assert_allclose(
        v, each.mean(0) if shared else [each[::2].mean(0), each[1::2].mean(0)], 1e-5
    )


def test_a_component_without_a_closed_form_is_searched(mixture, rng):
    term = "sum(i, a[m,i]*log(b[m,i]) + (a[m,i] - 1)*log(x[i]) - b[m,i]*x[i] - lgamma(a[m,i]))"
    y, member = np.arange(1200) % 2, rng.random(1200) < 0.3
    X = rng.gamma(np.where(member, 40, 5) * (1 + y), np.where(member, 1e3, 100))[:, None]
    model = Classifier(mixture({"a[m,i]": "positive", "b[m,i]": "positive"}, term)).fit(X, y)
    assert model.converged_
    for c in range(2):  # the components are so far apart that each is fitted by itself
        rare = model.weights_["P"][c].argmin()
        assert model.weights_["P"][c, rare] == pytest.approx(member[y == c].mean(), 1e-4)
        shape = stats.gamma.fit(X[member & (y == c)], floc=0)[0]
        assert model.weights_["a"][c, rare, 0] == pytest.approx(shape, 1e-4)


def test_a_density_with_sizes_need_not_be_a_mixture(density, rng):
    """Each feature has a mixture of its own."""
    spec = density(
        {"P[i,k]": "simplex", "mu[i,k]": "real"},
        sizes={"k": 2},
        log_density="sum(i, logsumexp(k, log(P[i,k]) - (x[i] - mu[i,k])^2/2))",
    )
    y, high = np.arange(800) % 2, rng.random((800, 3)) < [0.2, 0.3, 0.4]
    model = Classifier(spec).fit(rng.normal(14 * high + y[:, None]), y)
    assert model.converged_
    np.testing.assert_allclose(model.weights_["P"][0].min(1), high[::2].mean(0), 1e-4)


def test_categories_have_a_closed_form(density, rng):
    spec = density(
        {"p[i,k]": "simplex"},
        sizes={"k": 4},
        log_density="sum(i, sum(k, where(x[i] == k, log(p[i,k]), 0)))",
    )
    spec["criterion"] = {"log_prior": "sum(i, sum(k, log(p[i,k])))"}
    X, y = rng.integers(4, size=(60, 5)), np.arange(60) % 3
    model = Classifier(spec).partial_fit(X[:20], y[:20], [0, 1, 2]).partial_fit(X[20:], y[20:])
    np.testing.assert_allclose(model.predict_proba(X), CategoricalNB().fit(X, y).predict_proba(X))


@pytest.mark.parametrize("alpha", [1, 0.01])
def test_word_counts_match_scikit_learn(digits, rng, alpha):
    (X, y), weight = digits, rng.uniform(0, 2, 1797)
    expected = MultinomialNB(alpha=alpha).fit(X, y, weight).predict_log_proba(X)
    for data in (X, sparse.csr_array(X)):
        model = Classifier("naive-multinomial", {"alpha": alpha}).fit(data, y, weight)
        np.testing.assert_allclose(model.predict_log_proba(data), expected, atol=1e-9)
    assert np.isfinite(
        Classifier("naive-multinomial", {"alpha": 0}).fit(X, y).predict_log_proba(X)
    ).all()


def test_the_published_answer_on_text_messages(reference_data):
    names = [next(reference_data.rglob(f"sms_{part}.libsvm")) for part in ("train", "test")]
    X, y, queries, truth = load_svmlight_files(names, n_features=7456)
    model = Classifier("naive-multinomial").fit(X, y)
    assert (model.predict(queries) == truth).sum() == 1377
    assert roc_auc_score(truth, model.predict_proba(queries)[:, 1]) == pytest.approx(
        0.986643, abs=5e-7
    )


@pytest.mark.parametrize("name", ["naive-poisson", "naive-gaussian"])
def test_sparse_rows_are_never_made_dense_unless_digits_would_be_lost(name, rng, monkeypatch):
    X, y = rng.poisson(0.3, (200, 30)).astype(float), np.arange(200) % 2
    far = np.c_[X, 1e9 + rng.integers(9, size=200)] if name == "naive-gaussian" else X
    for data in (far, X):
        expected = Classifier(name).fit(data, y).decision_function(data)
        stored = sparse.csr_array(data)
        np.testing.assert_allclose(
            Classifier(name).fit(stored, y).decision_function(stored), expected, atol=1e-9
        )
    monkeypatch.delattr("prspec.kernels.density.passes.dense_rows")
    Classifier(name).fit(stored, y).predict(stored)


def test_the_m_step_is_derived_however_the_sum_is_written(density):
    parameters, sizes = WEIGHTS | {"r[m]": "positive"}, {"m": 3, "k": 3}
    for formulas in (
        {"log_density": "logsumexp(m, log(P[m]*r[m]) - r[m]*x[0])"},
        {"f[k]": "r[k]*exp(-r[k]*x[0])", "p": "sum(m, P[m]*f[m])", "log_density": "1 + log(p) - d"},
    ):
        lines = update_lines(load_spec(density(parameters, sizes=sizes, **formulas)))
        assert lines[1:] == ["P = n/(Σ_m n_m)", "r = 1/mean(x_0)"]
    for term in ("r[0]*r[m]*x[0]", "m*r[m]*x[0]", "r[m]*x[0]/sum(k, r[k])"):
        formula = f"logsumexp(m, log(P[m]) - {term})"
        assert load_spec(density(parameters, sizes=sizes, log_density=formula)).mixture is None


def test_mistakes_are_named(density, iris):
    with pytest.raises(SpecError, match="last index"):
        load_spec(density({"p": "simplex"}, log_density="p*x[0]"))
    with pytest.raises(SpecError, match="two indices of one size"):
        load_spec(density({"S[m,i]": "positive-definite"}, sizes={"m": 2}, log_density="x[0]"))
    for components in (0, 2.5):
        with pytest.raises(DataError, match="`components` must be a whole number"):
            gaussians(components).fit(*iris)
    counts = density({"p[i]": "simplex"}, log_density="sum(i, x[i]*log(p[i]))")
    with pytest.raises(DataError, match="outside its domain"):
        Classifier(counts).fit(iris[0] - 3, iris[1])


@pytest.mark.parametrize("name", ["naive-multinomial", "naive-poisson"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [3, 10])
def test_one_negative_count_is_refused(digits, name, layout, classes):
    X, y = digits[0].copy(), digits[1] % classes
    model = Classifier(name).fit(layout(X), y)
    X[7, 20] = -0.5
    for use in (model.predict, model.decision_function, lambda M: model.fit(M, y)):
        with pytest.raises(DataError, match=r"-0.5 in row 7, column 20 .* nonnegative"):
            use(layout(X))
