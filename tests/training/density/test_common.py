"""What holds for every spec that reaches a posterior without weights."""

import json
import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.naive_bayes import GaussianNB
from typer.testing import CliRunner

import prspec
from prspec import Classifier, cli
from prspec.errors import DataError

SPECS = "gaussian-ml gaussian-shared gaussian-bayes naive-gaussian naive-poisson parzen knn"
every_spec = pytest.mark.parametrize("spec", SPECS.split())


def same(first, second, X, tolerance=1e-10):
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=tolerance)


@every_spec
def test_a_weight_is_a_number_of_repeats(iris, rng, spec):
    X, y = iris
    counts = rng.integers(4, size=len(y))
    repeated = Classifier(spec).fit(X.repeat(counts, 0), y.repeat(counts))
    same(Classifier(spec).fit(np.where(counts[:, None], X, -1e200), y, counts), repeated, X)


@every_spec
def test_pieces_equal_one_fit(iris, spec):
    X, y = iris
    model, buffer = Classifier(spec), np.empty_like(X)
    for rows in np.split(np.arange(150), [1, 3, 50, 51, 120]):  # most lack classes
        buffer[: len(rows)] = X[rows]
        model.partial_fit(buffer[: len(rows)], y[rows], classes=[0, 1, 2])
    whole = Classifier(spec).fit(X, y)
    same(model, whole, X)
    for name, array in whole.weights_.items():
        np.testing.assert_allclose(model.weights_[name], array, rtol=1e-12)


@pytest.mark.parametrize("spec", ["parzen", "knn"])
def test_changing_the_samples_after_a_fit_changes_no_prediction(iris, spec):
    X, y = iris
    buffer = X.copy()
    model = Classifier(spec).fit(buffer, y)
    buffer -= buffer.mean(axis=0)
    same(model, Classifier(spec).fit(X, y), X)


@pytest.mark.parametrize("spec", ["parzen", "knn"])
def test_a_feature_that_drowns_the_others_is_reported(iris, spec, recwarn):
    X, y = iris
    Classifier(spec).fit(X, y)
    assert not recwarn.list
    with pytest.warns(prspec.TrainingWarning, match="Column 1 .* needs --standardize"):
        Classifier(spec).fit(X * [1, 1000, 1, 1], y)


@every_spec
def test_a_refused_piece_loses_nothing(iris, spec):
    X, y = iris
    model = Classifier(spec).partial_fit(X, y)
    with pytest.raises(DataError, match="NaN in row 0"):
        model.partial_fit(X * np.nan, y)
    with pytest.raises(DataError, match="infinity in row 0"):
        model.predict(X * np.inf)
    same(model, Classifier(spec).fit(X, y), X)


@every_spec
def test_an_absent_class_is_never_predicted(iris, spec):
    X, y = iris
    found = Classifier(spec).fit(X, y, y != 1).predict_proba(X)
    assert not found[:, 1].any()
    expected = Classifier(spec).fit(X[y != 1], y[y != 1]).predict_proba(X)
    np.testing.assert_allclose(found[:, [0, 2]], expected, atol=1e-12)


@every_spec
@pytest.mark.parametrize("layout", [sparse.csr_array, np.float32])
def test_layouts_and_constant_features(digits, spec, layout):
    X, y = digits[0][:400], digits[1][:400]
    model, plain = Classifier(spec).fit(layout(X), y), Classifier(spec).fit(X, y)
    queries = digits[0][400:500]
    assert plain.score(queries, digits[1][400:500]) > 0.5
    np.testing.assert_allclose(model.predict_proba(layout(queries)), plain.predict_proba(queries))


@every_spec
def test_threads_change_nothing(rng, spec):
    X, y = rng.poisson(3, (5000, 40)) / 10, rng.integers(2, size=5000)
    one, three = (Classifier(spec, n_jobs=n).fit(X, y).predict_log_proba(X[:1800]) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@every_spec
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_saved_model_predicts_and_trains_on(iris, tmp_path, spec, layout):
    X, y = iris
    model = Classifier(spec).partial_fit(layout(X[::2]), y[::2])
    prspec.save_model(model, tmp_path / "model.prspec")
    for copy in (prspec.load_model(tmp_path / "model.prspec"), pickle.loads(pickle.dumps(model))):
        same(copy, model, X, 0)
        whole = Classifier(spec).fit(np.vstack([X[::2], X[1::2]]), np.append(y[::2], y[1::2]))
        same(copy.partial_fit(X[1::2], y[1::2]), whole, X)


@pytest.mark.parametrize(
    ("spec", "part", "name", "damage"),
    [
        ("gaussian-ml", "weights", "mu", lambda array: array[:, :2]),
        ("gaussian-ml", "weights", "Sigma", np.negative),
        ("gaussian-ml", "memory", "cov(x)", lambda array: array[1:]),
        ("knn", "memory", "target", lambda array: array + 5),
        ("parzen", "memory", "samples", lambda array: array[:9]),
    ],
)
def test_a_damaged_model_is_refused(iris, tmp_path, spec, part, name, damage):
    model = Classifier(spec).fit(*iris)
    arrays = getattr(model.fitted_, part)
    arrays[name] = damage(arrays[name])
    prspec.save_model(model, tmp_path / "model.prspec")
    with pytest.raises(DataError, match="damaged"):
        prspec.load_model(tmp_path / "model.prspec")


def test_priors_replace_the_class_frequencies(wine):
    X, y = wine
    priors = [0.01, 0.09, 0.9]
    ours, peer = (
        Classifier("naive-gaussian", priors=priors),
        GaussianNB(priors=priors, var_smoothing=0),
    )
    same(ours.fit(X, y), peer.fit(X, y), X)
    assert (ours.predict(X) == peer.predict(X)).all()
    joint = peer.predict_joint_log_proba(X)
    np.testing.assert_allclose(ours.score_samples(X), np.logaddexp.reduce(joint, axis=1))


@pytest.mark.parametrize("spec", ["naive-gaussian", "parzen", "knn", "logistic"])
def test_costs_move_the_threshold(iris, spec):
    X, y = iris[0][50:, :2], iris[1][50:] - 1
    plain, careful = (Classifier(spec, costs=c).fit(X, y) for c in (None, [[0, 1], [3, 0]]))
    assert (careful.predict(X) == (plain.predict_proba(X)[:, 1] > 1 / 4)).all()
    assert careful.predict(X).sum() > plain.predict(X).sum()


def train(*arguments):
    return CliRunner().invoke(cli.app, ["train", "naive-gaussian", "sample:iris", *arguments])


@pytest.mark.parametrize(
    ("option", "text", "value"),
    [
        ("priors", "0.01,0.01,0.98", [0.01, 0.01, 0.98]),
        ("priors", "virginica=0.01, setosa=0.01, versicolor=0.98", [0.01, 0.98, 0.01]),
        ("costs", "0,1,1; 1,0,1; 900,900,0", [[0, 1, 1], [1, 0, 1], [900, 900, 0]]),
    ],
)
def test_the_command_line_takes_priors_and_costs(iris, option, text, value):
    result = json.loads(train(f"--{option}", text, "--json").stdout)
    expected = Classifier("naive-gaussian", **{option: value}).fit(*iris).score(*iris)
    assert result["train_accuracy"] == expected < 0.95


@pytest.mark.parametrize(
    ("option", "text", "complaint"),
    [
        ("priors", "0.5,0.5", "needs 3 numbers"),
        ("priors", "1,1,1", "sum to 1"),
        ("priors", "setosa=0.5,virginca=0.5", "Did you mean `virginica`"),
        ("costs", "0,1,1", "needs 3 rows"),
        ("holdout", "0.2", "does not apply"),
    ],
)
def test_bad_options_name_the_cause(option, text, complaint):
    assert complaint in str(train(f"--{option}", text).exception)


def test_a_covariance_too_large_for_memory_is_refused_at_once():
    X = sparse.eye_array(4, 50_000, format="csr")
    with pytest.raises(DataError, match=r"50,000 features, `Sigma`.*40 GB"):
        Classifier("gaussian-ml").fit(X, [0, 0, 1, 1])
