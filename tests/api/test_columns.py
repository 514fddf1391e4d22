"""A spec's columns, several targets, array constants and statistics, in the estimators."""

import json
import pickle
import zipfile

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

import prspec
from prspec.api.order import check_unstated_order
from prspec.data import archive
from prspec.language import load_spec

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
EXPOSURE = RNG.uniform(0.5, 9, 150)
COUNTS = RNG.poisson(EXPOSURE * np.exp(X @ [0.5, -0.3, 0]))
FRAME = pd.DataFrame(X, columns=[*"abc"]).assign(exposure=EXPOSURE)
VALUES = X @ RNG.normal(size=(3, 2)) + RNG.normal(size=(150, 2)) + [0.5, -0.5]
LABELS = 1 * (VALUES > 0)


def rate():
    return prspec.Regressor("poisson-rate", tol=1e-10)


def peer(rows=slice(None)):
    """An offset of log(e) is a fit to the rates, with the weights e."""
    model = PoissonRegressor(alpha=0, tol=1e-12, solver="newton-cholesky")
    return model.fit(X[rows], (COUNTS / EXPOSURE)[rows], EXPOSURE[rows])


EXPECTED = peer().predict(X) * EXPOSURE
LAZY = dd.from_pandas(FRAME, 3)
WAYS = {
    "dict": (X, {"exposure": EXPOSURE}),
    "array": (sparse.csr_array(X), EXPOSURE),
    "frame": (X, FRAME[["exposure"]]),
    "in pandas": (FRAME, None),
    "in polars": (pl.DataFrame(FRAME.to_dict("list")), None),
    "by name": (FRAME.rename(columns={"exposure": "years"}), {"exposure": "years"}),
    "in dask": (LAZY, None),
    "dask series": (LAZY[[*"abc"]], {"exposure": LAZY["exposure"]}),
    "dask, cut otherwise": (da.from_array(X, (40, 3)), {"exposure": da.from_array(EXPOSURE, 70)}),
    "dask, in memory": (da.from_array(X, (40, 3)), EXPOSURE),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_column_reaches_every_method(way, tmp_path):
    rows, columns = WAYS[way]
    model = rate().fit(rows, COUNTS, columns=columns)
    assert model.n_features_in_ == 3 and [*getattr(model, "feature_names_in_", "abc")] == [*"abc"]
    assert_allclose(model.coef_, peer().coef_, atol=1e-7)
    prspec.save_model(model, tmp_path / "m")
    columns = None if way == "by name" else columns
    for copy in (pickle.loads(pickle.dumps(model)), prspec.load_model(tmp_path / "m")):
        assert_allclose(copy.predict(rows, columns=columns), EXPECTED, rtol=1e-6)
    assert model.score(rows, COUNTS, columns=columns) == pytest.approx(r2_score(COUNTS, EXPECTED))
    assert_allclose(model.predict(rows, columns={"exposure": 1}), peer().predict(X), rtol=1e-6)


def test_a_partition_gives_its_features_and_its_columns_at_once():
    def drawn(part):
        noise = np.random.default_rng().uniform(1, 2, len(part))  # unlike in each computation
        return part.assign(a=np.log(noise), exposure=noise)[["a", "exposure"]]

    model = rate().fit(LAZY.map_partitions(drawn), np.full(150, 3.0))
    assert_allclose([*model.coef_, model.intercept_], [-1, np.log(3)], atol=1e-6)


def test_pieces_carry_their_columns():
    model = rate()
    for rows in np.array_split(np.arange(150), 3):
        model.partial_fit(X[rows], COUNTS[rows], columns={"exposure": EXPOSURE[rows]})
    assert_allclose(model.coef_, peer().coef_, atol=0.01)


def test_columns_are_split_with_the_folds_and_reach_the_score():
    expected = [
        r2_score(COUNTS[test], peer(train).predict(X[test]) * EXPOSURE[test])
        for train, test in KFold(3).split(X)
    ]
    scaler = make_column_transformer(
        (StandardScaler(), [*"abc"]), remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")
    scores = cross_val_score(make_pipeline(scaler, rate()), FRAME, COUNTS, cv=3, scoring="r2")
    assert_allclose(scores, expected, atol=1e-6)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline, given = make_pipeline(StandardScaler(), rate()), {"columns": FRAME[["exposure"]]}
        assert_allclose(cross_val_score(rate(), X, COUNTS, cv=3, params=given), expected, atol=1e-6)
        search = GridSearchCV(pipeline, {"regressor__epochs": [50]}, cv=3).fit(X, COUNTS, **given)
        assert search.best_score_ == pytest.approx(np.mean(expected))
        assert_allclose(search.best_estimator_.predict(X, **given), EXPECTED, rtol=1e-6)


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        (None, "reads the column `exposure`, and none was given"),
        ({"exposur": EXPOSURE}, "Did you mean `exposure`"),
        ({"exposure": "years"}, "X has no column of that name"),
        ({"exposure": np.r_[EXPOSURE, 1]}, "as a frame or an array and not as a dict"),
        (np.r_[EXPOSURE[1:], 0], "must be positive, and is 0 in row 149"),
    ],
)
def test_a_bad_column_is_refused(columns, complaint):
    with pytest.raises(prspec.DataError, match=complaint):
        rate().fit(X, COUNTS, columns=columns)


def test_what_a_spec_does_not_read_is_refused():
    with pytest.raises(prspec.DataError, match="has none"):
        prspec.Regressor().fit(X, COUNTS, columns=EXPOSURE)
    with pytest.raises(prspec.DataError, match="takes one target"):
        prspec.Classifier().fit(X, LABELS)


def test_several_labels_are_as_in_scikit_learn(tmp_path):
    ours = prspec.Classifier("multilabel-logistic", {"lambda": 1 / 150}, tol=1e-10)
    theirs = OneVsRestClassifier(LogisticRegression(tol=1e-10, solver="newton-cholesky"))
    assert get_tags(ours).classifier_tags.multi_label and get_tags(ours).target_tags.multi_output
    prspec.save_model(ours.fit(X, sparse.csr_array(LABELS)), tmp_path / "m")
    ours, lazy = prspec.load_model(tmp_path / "m"), da.from_array(X, (40, 3))
    theirs.fit(X, LABELS)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_allclose(ours.coef_, [model.coef_[0] for model in theirs.estimators_], atol=1e-7)
    for method in ("predict", "predict_proba", "decision_function"):
        for rows in (X, lazy):
            assert_allclose(getattr(ours, method)(rows), getattr(theirs, method)(X), atol=1e-7)
    assert ours.score(X, LABELS) == ours.score(lazy, LABELS) == theirs.score(X, LABELS)
    ours.set_params(constants__lambda=1 / 120)
    for scoring in ("f1_micro", "accuracy"):
        found = [cross_val_score(model, X, LABELS, scoring=scoring) for model in (ours, theirs)]
        assert_allclose(*found)


def test_several_values_with_arrays_and_statistics(multi_ridge, tmp_path):
    factor = np.array([1, 4, 9.0])
    theirs = Ridge(15).fit(X / factor**0.5, VALUES)
    search = GridSearchCV(prspec.Regressor(multi_ridge), {"constants__factor": [factor, 1e4]})
    prspec.save_model(search.fit(X, VALUES).best_estimator_, tmp_path / "m")
    ours = prspec.load_model(tmp_path / "m")
    assert_allclose(ours.predict(X), theirs.predict(X / factor**0.5), atol=1e-9)
    assert ours.score(X, VALUES) == pytest.approx(theirs.score(X / factor**0.5, VALUES))
    ours.fit(da.from_array(X, (40, 3)), da.from_array(VALUES, (60, 1)))
    assert_allclose(ours.coef_, theirs.coef_ / factor**0.5, atol=1e-9)
    assert_allclose(ours.statistics_["centre"], VALUES.mean(axis=0))
    assert_allclose(ours.intercept_ + VALUES.mean(axis=0), theirs.intercept_, atol=1e-9)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"arrays/factor": np.ones(4)}, "`factor` has the shape"),
        ({"arrays/factor": None}, "array constants are not its spec's"),
        ({"statistics/centre": np.array([0, np.inf])}, "NaN or infinity"),
        ({"statistics/centre": None}, "under `statistics`"),
        ({"n_targets": 0}, "wrong number of targets"),
        ({"n_targets": 3}, "has the shape"),
        ({"frame_columns": {"other": ["a"]}}, "do not fit its spec"),
    ],
)
def test_a_file_whose_new_parts_do_not_fit_is_refused(multi_ridge, tmp_path, change, complaint):
    prspec.save_model(prspec.Regressor(multi_ridge).fit(X, VALUES), path := tmp_path / "m")
    with zipfile.ZipFile(path) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    manifest, arrays = json.loads(parts[archive.MANIFEST]), archive.arrays_in(parts)
    (arrays if "/" in next(iter(change)) else manifest).update(change)
    arrays = {name: array for name, array in arrays.items() if array is not None}
    path.write_bytes(archive.pack(json.dumps(manifest).encode(), arrays))
    with pytest.raises(prspec.DataError, match=f"damaged.*{complaint}"):
        prspec.load_model(path)


def test_the_alphabet_is_no_order_of_classes():
    order = ["low", "mid", "high"]
    codes = np.digitize(VALUES[:, 0], [0, 1])
    with pytest.raises(prspec.DataError, match="only the alphabet"):
        prspec.Classifier("ordinal").fit(X, np.take(order, codes))
    with pytest.raises(prspec.DataError, match="only the alphabet"):
        prspec.load("ordinal").criterion(X, np.take(order, codes))
    stated = pd.Series(pd.Categorical.from_codes(codes, order, ordered=True))
    found = [prspec.Classifier("ordinal").fit(X, y).weights_["cut"] for y in (stated, codes)]
    assert_array_equal(*found)

    def warnings(loss):
        spec = load_spec(
            {
                "task": "multiclass",
                "discriminant": "linear-machine",
                "criterion": {"loss": loss},
                "update": "auto",
            }
        )
        return check_unstated_order(spec, sorted(order), "")

    assert warnings("sum(c, g[c]*abs(c - label))") and not warnings("sum(c if c != label, g[c])")
