import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import prspec
from prspec import training
from prspec.errors import DataError, TrainingWarning
from prspec.kernels.pairwise import Pairwise
from prspec.language import load_spec

SPECS = ("svm-gaussian", "svm-linear")


def primal_and_dual(model, X, y, gram, C=1.0):
    """From the multipliers alone. The maximum lies between the two."""
    beta = model.dual_coef_[0]
    assert np.abs(beta).max() <= C and abs(beta.sum()) < 1e-9 * np.abs(beta).sum()
    f = gram(X, model.support_vectors_) @ beta
    half_norm = f[model.support_] @ beta / 2
    slack = np.maximum(0, 1 - y * (f + model.weights_["bias"]))
    return half_norm + C * slack.sum(), np.abs(beta).sum() - half_norm


def linear(X, U):
    return sparse.linalg.aslinearoperator(X) @ sparse.linalg.aslinearoperator(U.T)


def test_working_sets_with_any_cache_and_any_threads(overlapping, libsvm, monkeypatch):
    monkeypatch.setattr("prspec.solvers.dual.gram.STORING_COST", 0)  # so that rows are stored
    X, y = overlapping(2500)
    value, scores = libsvm(rbf_kernel(X, gamma=0.5), y, 10)
    models = [
        prspec.Classifier("svm-gaussian", {"C": 10}, cache_size=size, n_jobs=jobs).fit(X, y)
        for size, jobs in ((0, 1), (0.3, 1), (None, 1), (None, 3))
    ]
    for model in models:
        assert model.converged_ and model.criterion_ == pytest.approx(value, rel=1e-7)
        np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-4)
    np.testing.assert_array_equal(models[-1].dual_coef_, models[-2].dual_coef_)


@pytest.mark.parametrize("spec", SPECS)
def test_the_epoch_limit_is_not_convergence(spec, overlapping):
    X, y = overlapping(1500)
    with pytest.warns(TrainingWarning, match="did not converge"):
        model = prspec.Classifier(spec, {"C": 1000}, epochs=1).fit(X, y)
    assert (model.converged_, model.n_iter_) == (False, 1)
    alpha, margins = np.zeros(len(y)), y * model.decision_function(X)
    alpha[model.support_] = model.weights_["alpha"]
    missed = max((1 - margins[alpha < 1000]).max(), (margins[alpha > 0] - 1).max(initial=0))
    assert missed > 1e-3 and model.kkt_residual_ == pytest.approx(missed)


@pytest.mark.parametrize("spec", SPECS)
def test_weights_are_repeats_and_deletions(spec, overlapping):
    X, y = overlapping()
    counts = np.random.default_rng(0).integers(0, 3, len(y))
    weighted = prspec.Classifier(spec).fit(X, y, counts)
    repeated = prspec.Classifier(spec).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.criterion_ == pytest.approx(repeated.criterion_, rel=1e-12)
    np.testing.assert_allclose(*(m.decision_function(X) for m in (weighted, repeated)), atol=1e-9)
    assert counts[weighted.support_].all()
    np.testing.assert_array_equal(weighted.support_vectors_, X[weighted.support_])


def test_class_weights(overlapping, libsvm):
    X, y = overlapping()
    model = prspec.Classifier("svm-gaussian", class_weight={1: 3}).fit(X, y)
    value, _ = libsvm(rbf_kernel(X, gamma=0.5), y, sample_weight=np.where(y > 0, 3, 1))
    assert model.criterion_ == pytest.approx(value, rel=1e-7)


@pytest.mark.parametrize(("spec", "kernel"), [("svm-gaussian", "rbf"), ("svm-linear", "linear")])
def test_many_classes(spec, kernel):
    X, y = load_iris(return_X_y=True)
    model, peer = prspec.Classifier(spec).fit(X, y), SVC(kernel=kernel, gamma=0.5, tol=1e-8)
    np.testing.assert_allclose(
        model.decision_function(X), peer.fit(X, y).decision_function(X), atol=1e-4
    )
    assert model.weights_["alpha"].shape == (3, len(model.support_))
    assert prspec.Classifier(spec, multiclass="one-vs-rest").fit(X, y).score(X, y) > 0.9
    assert set(prspec.Classifier(spec).fit(X, y, y != 1).predict(X)) == {0, 2}


@pytest.mark.parametrize(("spec", "kernel"), [("svm-gaussian", "rbf"), ("svm-linear", "linear")])
def test_pairs_of_classes_of_any_size_share_kernel_values(spec, kernel):
    """Some pairs lie within a band, some between two, and some are too large for a batch."""
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(9), [1, 200, 30, 150, 700, 2, 400, 90, 60]))
    X = rng.standard_normal((len(y), 4)) + 2 * rng.standard_normal((9, 4))[y]
    weight = rng.integers(1, 3, len(y))
    peer = SVC(kernel=kernel, gamma=0.5, tol=1e-8).fit(X, y, weight)
    models = [
        prspec.Classifier(spec, cache_size=size, n_jobs=jobs).fit(X, y, weight)
        for size, jobs in ((None, 1), (None, 3), (0, 1))
    ]
    for model in models:
        assert model.converged_ and model.kkt_residual_.max() < 1e-8
        np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-3)
    np.testing.assert_array_equal(models[0].dual_coef_, models[1].dual_coef_)


def test_unscaled_features_and_a_large_bound_still_converge(overlapping):
    X, y = load_breast_cancer(return_X_y=True)
    model = prspec.Classifier("svm-linear").fit(X, y)
    primal, dual = primal_and_dual(model, X, 2 * y - 1, linear)
    assert model.converged_ and primal == pytest.approx(dual, rel=1e-6)
    X, y = overlapping(600)
    model = prspec.Classifier("svm-polynomial", {"C": 1e4}).fit(X, y)
    primal, dual = primal_and_dual(model, X, y, lambda X, U: (X @ U.T + 1) ** 2, 1e4)
    assert model.converged_ and primal == pytest.approx(dual, rel=1e-6)


@pytest.mark.parametrize(("rows", "span"), [(100, 3e10), (3000, 3e10), (3000, 1e7)])
def test_a_column_of_milliseconds_since_1970(rows, span, overlapping):
    X, y = overlapping(rows)
    times = np.round(span * (np.random.default_rng(1).random(rows) + 0.2 * y))
    model = prspec.Classifier("svm-linear").fit(Z := np.c_[X, 1.7e12 + times], y)
    primal = np.maximum(0, 1 - y * model.decision_function(Z)).sum() + (model.coef_**2).sum() / 2
    # In these units too, the column's weight is all but free of the penalty.
    tame = prspec.Classifier("svm-linear").fit(np.c_[X, 3000 * times / span], y)
    assert model.converged_ and primal == pytest.approx(tame.criterion_, rel=2e-6)
    assert model.criterion_ == pytest.approx(primal, rel=2e-6)


@pytest.mark.parametrize("shape", [(50_000, 5), (3000, 400), (600, 5000), (4000, 3000)])
def test_a_linear_kernel_forms_no_kernel_matrix(shape, monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random(shape, np.float32) < 5 / shape[1]).astype(float)
    X.data = rng.standard_normal(X.nnz)
    y = np.sign(X @ rng.standard_normal(shape[1]) + 0.5 + rng.standard_normal(shape[0]))
    prspec.Classifier("svm-linear").fit(X[:20], y[:20])  # validation computes blocks too
    sizes, block = [], Pairwise.block
    monkeypatch.setattr(
        Pairwise, "block", lambda *given: sizes.append((out := block(*given)).size) or out
    )
    model = prspec.Classifier("svm-linear").fit(X, y)
    primal, dual = primal_and_dual(model, X, y, linear)
    assert primal == pytest.approx(dual, rel=1e-6) and sum(sizes) < 10_000
    np.testing.assert_allclose(model.coef_, model.dual_coef_ @ X[model.support_], atol=1e-8)


@pytest.mark.parametrize("spec", SPECS)
def test_float32_is_not_copied(spec):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60_000, 200), np.float32)
    y = rng.random(len(X)) < 0.5
    X[:, :20] += 3 * y[:, None]
    model = prspec.Classifier(spec, {"sigma": 100} if spec == SPECS[0] else {}, cache_size=1)
    few = model.fit(X[:300], y[:300]).criterion_
    assert few == pytest.approx(model.fit(X[:300].astype(float), y[:300]).criterion_, rel=1e-9)
    tracemalloc.start()
    model.set_params(n_jobs=1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_ and peak < 0.75 * X.nbytes


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_saved_model_predicts_the_same(spec, layout, tmp_path):
    X, y = load_iris(return_X_y=True)
    model = prspec.Classifier(spec).fit(layout(X), y)
    prspec.save_model(model, tmp_path / "model.prspec")
    for copy in (prspec.load_model(tmp_path / "model.prspec"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.decision_function(X), model.decision_function(X))
        np.testing.assert_array_equal(copy.support_, model.support_)


def test_progress_rises_to_the_end(overlapping):
    X, y = overlapping(1500)
    shares, data = [], training.in_memory(X, (y > 0).astype(int), ("no", "yes"))
    training.fit(load_spec("svm-gaussian"), data, training.Options(progress=shares.append))
    assert shares == sorted(shares) and len(set(shares)) > 4 and shares[-1] == 1


@pytest.mark.parametrize("spec", SPECS)
def test_degenerate_data(spec):
    same = prspec.Classifier(spec).fit(np.zeros((5, 2)), [0, 0, 1, 1, 1])
    assert same.converged_ and same.predict([[0, 0]]) == [1]
    two = prspec.Classifier(spec).fit([[-1.0], [1.0]], ["a", "b"])
    assert two.predict([[-0.1], [0.1]]).tolist() == ["a", "b"]


def test_bad_calls(overlapping):
    X, y = overlapping()
    for settings in ({"cache_size": -1}, {"holdout": 0.2}, {"multiclass": "kesler"}):
        with pytest.raises(DataError, match=r"cache_size|holdout|Kesler"):
            prspec.Classifier("svm-gaussian", **settings).fit(X, y)
    model = prspec.Classifier("svm-gaussian").fit(X, y)
    assert not any(hasattr(model, name) for name in ("coef_", "predict_proba", "partial_fit"))
    X[7, 2] = np.nan
    for call in (lambda: model.predict(X), lambda: model.fit(X, y)):
        with pytest.raises(DataError, match="row 7, column 2"):
            call()


def test_the_train_command():
    command = [sys.executable, "-m", "prspec", "train", "svm-gaussian", "sample:iris", "--json"]
    result = json.loads(subprocess.check_output([*command, "--cache-size", "10"]))
    model = prspec.Classifier("svm-gaussian").fit(*load_iris(return_X_y=True))
    assert result["support"] == model.support_.tolist()
    assert result["margin"] == pytest.approx(model.margin_.min())
    assert result["converged"] and result["kkt_residual"] < 1e-9


def test_a_kernel_that_only_memorises_is_reported(recwarn):
    X, y = load_breast_cancer(return_X_y=True)
    wide = prspec.Classifier("svm-gaussian", {"sigma": 100}).fit(X[::2], y[::2])
    assert not recwarn.list and wide.score(X[1::2], y[1::2]) > 0.85
    with pytest.warns(TrainingWarning, match="too narrow.*--standardize"):
        narrow = prspec.Classifier("svm-gaussian").fit(X[::2], y[::2])
    assert len(set(narrow.predict(X[1::2]))) == 1
