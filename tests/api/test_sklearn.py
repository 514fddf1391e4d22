"""Estimators among scikit-learn's tools."""

import pickle
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_wine
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import prspec

FRAME, Y = load_wine(return_X_y=True, as_frame=True)
X = scale(FRAME)


def test_a_parallel_search_over_a_constant_compiles_nothing():
    def scores(pipeline, X, y):
        modules = [m for name, m in sys.modules.items() if name.startswith("prspec_kernels_")]
        accuracy = pipeline.score(X, y)
        kernels = [f.stats for m in modules for f in vars(m).values() if hasattr(f, "py_func")]
        return {
            "accuracy": accuracy,
            "loaded": sum(len(kernel.cache_hits) for kernel in kernels),
            "compiled": sum(len(kernel.cache_misses) for kernel in kernels),
        }

    pipeline = make_pipeline(StandardScaler(), prspec.Classifier("logistic"))
    pipeline.fit(FRAME, Y).score(FRAME, Y)
    grid = {"classifier__constants__lambda": [0.01, 0.3, 30]}
    parallel = GridSearchCV(pipeline, grid, scoring=scores, refit=False, cv=3, n_jobs=2)
    results = parallel.fit(FRAME, Y).cv_results_
    assert results["mean_test_loaded"].all() and not results["mean_test_compiled"].any()
    serial = GridSearchCV(pipeline, grid, cv=3).fit(FRAME, Y).cv_results_["mean_test_score"]
    assert results["mean_test_accuracy"].tolist() == serial.tolist()
    assert serial[0] > 0.95 > serial[2]


def test_clones_and_pickles_are_independent_of_the_original(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("extends: logistic")
    clf = prspec.Classifier(file, {"lambda": 0.1}).fit(X, Y)
    other = clone(clf).set_params(constants__lambda=1)
    assert clf.constants == {"lambda": 0.1} and not hasattr(other, "classes_")
    file.unlink()
    copy = pickle.loads(pickle.dumps(clf))
    np.testing.assert_array_equal(copy.predict_proba(X), clf.predict_proba(X))


@pytest.mark.parametrize("frame", [FRAME, pl.DataFrame(FRAME.to_dict("list"))], ids=["pd", "pl"])
def test_frames_keep_their_feature_names(frame):
    labels = pl.Series(Y.map(dict(enumerate("abc"))).tolist())
    clf = prspec.Classifier().fit(frame, labels)
    assert list(clf.feature_names_in_) == list(FRAME) and list(clf.classes_) == ["a", "b", "c"]
    np.testing.assert_array_equal(clf.coef_, prspec.Classifier().fit(FRAME.to_numpy(), Y).coef_)
    with pytest.raises(prspec.DataError, match="same order"):
        clf.predict(frame[list(FRAME)[::-1]])


@pytest.mark.parametrize("library", ["pandas", "polars", "dask"])
def test_an_ordered_categorical_gives_the_order_of_the_classes(library):
    order, words = ["low", "mid", "high"], np.array(["low", "mid", "high"])[Y]
    rows, y = X, pd.Series(pd.Categorical(words, [*order, "unused"], ordered=True))
    if library == "polars":
        y = pl.Series(words, dtype=pl.Enum(order))
    elif library == "dask":
        rows, y = dd.from_pandas(pd.DataFrame(X), 2), dd.from_pandas(y, 2)
    clf, by_number = prspec.Classifier().fit(rows, y), prspec.Classifier().fit(X, Y)
    assert list(clf.classes_) == order
    np.testing.assert_allclose(clf.predict_proba(X), by_number.predict_proba(X), atol=2e-3)
    assert (clf.predict(X) == np.array(order)[by_number.predict(X)]).all()


def test_meta_estimators_see_what_they_see_in_logistic_regression():
    y, ours = Y == 1, prspec.Classifier("logistic", {"lambda": 1 / len(Y)}, tol=1e-12)
    theirs = LogisticRegression(tol=1e-10, solver="newton-cholesky")
    assert RFE(ours).fit(X, y).ranking_.tolist() == RFE(theirs).fit(X, y).ranking_.tolist()
    assert CalibratedClassifierCV(ours, cv=2).fit(X, y).score(X, y) > 0.95


def test_a_failed_fit_leaves_the_earlier_model_whole():
    clf = prspec.Classifier().fit(FRAME, Y)
    expected = clf.predict(FRAME)
    with pytest.raises(prspec.DataError):
        clf.fit(FRAME.iloc[:, :3], 0 * Y)
    np.testing.assert_array_equal(clf.predict(FRAME), expected)


def test_plain_arrays_go_around_no_check():
    model = prspec.Classifier().fit(FRAME / FRAME.std(), Y)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, Y), "feature_names_in_")
    with pytest.raises(prspec.DataError, match="X has 3 features, but Classifier is expecting 13"):
        model.predict(X[:, :3])
    with pytest.raises(prspec.DataError, match="Unknown label type: continuous"):
        model.fit(X, Y + 0.5)
    whole = np.rint(X).astype(np.int8)
    assert np.array_equal(model.predict_proba(whole), model.predict_proba(whole.tolist()))


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"patience": None, "holdout": 0.2}, "`patience` must be"),
        ({"random_state": "a"}, "cannot be used to seed"),
        ({"class_weight": "Balanced"}, "must be 'balanced' or a dict"),
    ],
)
def test_a_bad_parameter_is_a_data_error(parameters, complaint):
    with pytest.raises(prspec.DataError, match=complaint):
        prspec.Classifier(**parameters).fit(X, Y)
