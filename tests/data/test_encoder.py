import json
import re

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from prspec.data import Encoder, read_dataset, read_table
from prspec.data.notes import Notes
from prspec.errors import DataError

TRAINING = "y,size,colour,sex\na,1,red,f\nb,2,green,m\na,9,blue,m\nb,,red,m\n"


@pytest.fixture
def encoder(file):
    return Encoder.fit(read_dataset(file(TRAINING, "training.csv"), target="y").features)


def test_one_hot_and_imputation(encoder, file):
    assert encoder.feature_names == ["size", "colour=blue", "colour=green", "colour=red", "sex=m"]
    X = encoder.transform(read_table(file(TRAINING)))
    assert X.tolist() == [[1, 0, 0, 1, 0], [2, 0, 1, 0, 1], [9, 1, 0, 0, 1], [2, 0, 0, 1, 1]]
    assert X.flags.c_contiguous and X.dtype == np.float64
    assert "Filled 1 missing value of `size` with the training median, 2." in encoder.notes


def test_missing_is_a_category_and_named_marks_hold_for_later_files(file, either_reader):
    path = file("cabin,age,y\n" + "A1,1,a\n,-9,b\n?,3,a\nB2,5,b\ntbd,-9.0,a\n" * 2)
    encoder = Encoder.fit(read_dataset(path, missing=["-9", "tbd"]).features)
    assert encoder.feature_names == ["cabin=(missing)", "cabin=A1", "cabin=B2", "age"]
    loaded = Encoder.from_json(encoder.to_json())
    rows = [["tbd", -9], [float("nan"), 4], ["A1", 2]]
    assert loaded.transform_any(rows).tolist() == [[1, 0, 0, 3], [1, 0, 0, 4], [0, 1, 0, 2]]


def test_a_saved_encoder_that_fills_in_a_category_still_does(encoder, file):
    saved = encoder.to_json()
    saved["columns"][1]["fill"] = "red"
    X = Encoder.from_json(saved).transform_any([[1, "NA", "m"], [1, "None", "m"]])
    assert X.tolist() == [[1, 0, 0, 1, 1], [1, 0, 0, 0, 1]]


def test_a_saved_encoder_that_learned_single_quotes_still_matches(encoder, file):
    saved = json.loads(
        re.sub('"(colour|red|blue|green)"', "\"'\\1'\"", json.dumps(encoder.to_json()))
    )
    loaded = Encoder.from_json(saved)
    assert loaded.feature_names[1] == "'colour'='blue'"
    X = loaded.transform_any(file("size,'colour',sex\n1,'red',m\n"))
    assert X.tolist() == [[1, 0, 0, 1, 1]]


def test_many_categories_stay_sparse(file):
    rows = np.arange(6000)
    lines = [f"s{k % 1000:03},{k % 7},{'uv'[k % 3 > 0]},{k % 2}\n" for k in rows.tolist()]
    features = read_dataset(file("shop,x,kind,y\n" + "".join(lines))).features
    X = Encoder.fit(features).transform(features)
    expected = np.column_stack([np.eye(1000)[rows % 1000], rows % 7, rows % 3 > 0])
    assert X.nnz == np.count_nonzero(expected) and (X.toarray() == expected).all()


def test_columns_match_by_name_and_unseen_categories_count_as_none(encoder, file):
    notes = Notes()
    table = encoder.read(file("Sex,junk,COLOUR,size\nx,inf,pink,3\nF,1,Red,4\n,oops,,\n"))
    X = encoder.transform(table, notes)
    assert X.tolist() == [[3, 0, 0, 0, 0.5], [4, 0, 0, 1, 0], [2, 0, 0, 0, 0.5]]
    assert sum("never saw" in note for note in notes) == 2


@pytest.mark.parametrize("text", ["a,3,blue,f\n", "3,blue,f\n"])
def test_a_file_without_a_header_matches_by_position(text, encoder, file):
    assert encoder.transform(encoder.read(file(text))).tolist() == [[3, 1, 0, 0, 0]]


def test_a_model_without_names_does_not_shift_columns_when_the_target_is_absent(file):
    encoder = Encoder.fit(read_dataset(file("a,1,2\nb,3,4\na,5,6\n"), target="1").features)
    for text in ("7,8\n", "p,q\n7,8\n", "b,7,8\n"):
        assert encoder.transform(encoder.read(file(text))).tolist() == [[7, 8]]


def test_a_row_of_categories_is_not_lost_as_a_header(file):
    encoder = Encoder.fit(read_dataset(file("low,red,a\nhigh,blue,b\n" * 2)).features)
    with pytest.raises(DataError, match="could be a header or data"):
        encoder.transform(encoder.read(file("low,red\nhigh,blue\n")))


def test_categories_that_look_like_numbers_stay_apart(file, either_reader):
    path = file("code,y\n" + "01,a\n1,b\n" * 4)
    encoder = Encoder.fit(read_dataset(path, categorical=["code"]).features)
    assert encoder.transform(encoder.read(path))[:, 0].tolist() == [0, 1] * 4


@pytest.mark.parametrize(
    "text, message",
    [
        ("size,color,sex\n1,red,f\n", "`colour`. Did you mean `color`"),
        ("size,colour,sex\n1,red,f\nbig,red,f\n", "row 3, column `size`: `big`"),
        ("size,colour,sex\ninf,red,f\n", "infinite"),
    ],
)
def test_rows_that_cannot_be_encoded_are_refused(text, message, encoder, file):
    with pytest.raises(DataError, match=message):
        encoder.transform(encoder.read(file(text)))


def test_a_fold_learns_from_its_own_rows_as_scikit_learn_does(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(5, 3, size=(9000, 4))
    X[random.random(X.shape) < 0.2] = np.nan
    X[:, 2] = 0.1
    X[50:] += 100
    np.savez(tmp_path / "data.npz", X=X, y=np.arange(len(X)) % 2)
    data = read_dataset(tmp_path / "data.npz")
    encoder = Encoder.fit(data.take(np.arange(50)).features, standardize=True)
    expected = make_pipeline(SimpleImputer(strategy="median"), StandardScaler()).fit(X[:50])
    np.testing.assert_allclose(encoder.transform(data.features), expected.transform(X), atol=1e-12)


def test_a_fold_knows_only_its_own_categories(file):
    data = read_dataset(file(TRAINING), target="y")
    encoder = Encoder.fit(data.take([3]).features, standardize=True)
    assert encoder.feature_names == ["size", "colour=red", "sex=m"]
    assert encoder.transform(data.features).tolist() == [[1, 1, 0], [2, 0, 1], [9, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize("size", ["1e300", "1e-300"])
def test_standardising_survives_extreme_sizes(size, file):
    features = read_dataset(file(f"x,y\n{size},a\n-{size},b\n")).features
    assert Encoder.fit(features, standardize=True).transform(features).tolist() == [[1], [-1]]


def test_sparse_data_is_scaled_and_stays_sparse(tmp_path):
    random = np.random.default_rng(0)
    X = random.integers(1, 9, (40, 6)) * (random.random((40, 6)) < 0.3)
    X[:, 1], X[:, 2] = 0, 3
    dump_svmlight_file(X, np.arange(40) % 2, str(tmp_path / "data"))
    features = read_dataset(tmp_path / "data").features
    encoder = Encoder.from_json(Encoder.fit(features, standardize=True).to_json())
    expected = StandardScaler(with_mean=False).fit_transform(X)
    for _ in range(2):  # The table itself must stay unscaled.
        np.testing.assert_allclose(encoder.transform(features).toarray(), expected, rtol=1e-13)


def test_json_round_trip(file):
    features = read_dataset(file(TRAINING), target="y").features
    encoder = Encoder.fit(features, standardize=True)
    loaded = Encoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False)))
    assert (loaded.transform(features) == encoder.transform(features)).all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.pop("columns"),
        lambda saved: saved.update(extra=1),
        lambda saved: saved.update(columns=[]),
        lambda saved: saved.update(target="size"),
        lambda saved: saved.update(has_header="yes"),
        lambda saved: saved["columns"].append(saved["columns"][0]),
        lambda saved: saved["columns"][0].update(scale=0.0),
        lambda saved: saved["columns"][0].update(fill=float("nan")),
        lambda saved: saved["columns"][0].update(center="1"),
        lambda saved: saved["columns"][0].update(name="other"),
        lambda saved: saved["columns"][1].update(fill="pink"),
        lambda saved: saved["columns"][1].update(categories=["red", "red"]),
        lambda saved: saved.update(columns=[], sparse={"width": 2, "first_index": 1, "scales": []}),
    ],
)
def test_damaged_json_is_refused(damage, encoder):
    saved = encoder.to_json()
    damage(saved)
    with pytest.raises(DataError, match="damaged"):
        Encoder.from_json(saved)
