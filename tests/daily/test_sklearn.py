"""Estimators among scikit-learn's tools."""

import os
import pickle
from pathlib import Path

import numpy as np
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


def compiled_files():
    folder = Path(os.environ["PRSPEC_CACHE_DIR"])
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob("*.nbc")}


def test_a_parallel_search_over_a_constant_compiles_nothing(monkeypatch, tmp_path):
    # A cache of its own, since other tests may be compiling into the shared one.
    monkeypatch.setenv("PRSPEC_CACHE_DIR", str(tmp_path))
    spec = {"extends": "perceptron", "constants": {"margin": 0}}
    spec["criterion"] = {"loss": "max(0, margin - z*g)", "reduce": "sum"}
    pipeline = make_pipeline(StandardScaler(), prspec.Classifier(spec))
    pipeline.fit(FRAME, Y).score(FRAME, Y)
    before = compiled_files()
    grid = {"classifier__constants__margin": [0, 3, 30]}
    parallel, serial = (GridSearchCV(pipeline, grid, cv=3, n_jobs=n).fit(FRAME, Y) for n in (2, 1))
    scores = parallel.cv_results_["mean_test_score"]
    assert scores.tolist() == serial.cv_results_["mean_test_score"].tolist()
    assert len(set(scores)) > 1 and min(scores) > 0.9
    assert before and compiled_files() == before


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


def test_pieces_of_a_rule_add_up_to_its_epochs():
    with pytest.warns(prspec.TrainingWarning):
        whole = prspec.Classifier("perceptron", epochs=1).fit(X, Y)
    pieces = prspec.Classifier("perceptron")
    for rows in np.array_split(np.arange(len(Y)), 7):
        pieces.partial_fit(X[rows], Y[rows], classes=[0, 1, 2])
    np.testing.assert_array_equal(pieces.coef_, whole.coef_)
