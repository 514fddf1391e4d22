"""From a data file to a model file to predictions, through the command line."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import yaml
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file, load_diabetes, load_iris
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import prspec
from prspec import training

ROOT = Path(__file__).parents[2]


@pytest.fixture
def trained(cli, write, visits):
    write("visits.csv", visits)
    options = ["--standardize", "--set", "lambda=0.01", "--tol", 1e-14, "--json"]
    return cli("train", "logistic", "visits.csv", *options, "--out", "m.prspec")


def test_probabilities_are_those_of_the_same_pipeline_in_scikit_learn(cli, trained):
    frame = pd.read_csv("visits.csv")
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["age", "dose"]),
        (OneHotEncoder(), ["town"]),
    )
    peer = make_pipeline(steps, LogisticRegression(C=1 / 0.9, tol=1e-12, solver="newton-cholesky"))
    peer.fit(frame, frame.outcome)
    ran = cli("predict", "m.prspec", "visits.csv", "--probabilities", "--scores")
    assert ran.rows[0] == ["outcome", "P(better)", "P(worse)", "g"]
    assert ran.labels == list(peer.predict(frame))
    expected = np.column_stack([peer.predict_proba(frame), peer.decision_function(frame)])
    np.testing.assert_allclose(np.array(ran.rows)[1:, 1:].astype(float), expected, atol=1e-6)
    assert trained.json["train_accuracy"] == peer.score(frame, frame.outcome)
    assert "One-hot encoded" in trained.err and "Filled 9 missing values" in trained.err


def test_the_file_loads_in_python_with_its_preprocessing(cli, trained):
    expected = cli("predict", "m.prspec", "visits.csv").labels
    clf, frame = prspec.load_model("m.prspec"), pd.read_csv("visits.csv")
    given = [frame, frame.iloc[:, ::-1], frame.convert_dtypes(), pl.read_csv("visits.csv")]
    for X in [*given, frame.iloc[:, :3].to_numpy(), "visits.csv"]:
        assert list(clf.predict(X)) == expected
    assert list(clf.feature_names_in_) == ["age", "town", "dose"]
    assert clf.score(frame, frame.outcome) == trained.json["train_accuracy"]
    assert clf.get_params()["constants__lambda"] == 0.01
    prspec.save_model(clf, "again.prspec")
    assert cli("predict", "again.prspec", "visits.csv").labels == expected
    # A new fit starts from nothing, so the old file's preprocessing must go.
    assert clf.fit([[0.0], [1.0]], [0, 1]).predict([[1.0]]) == [1]


def test_columns_match_by_name_and_unseen_categories_pass(cli, trained, write, visits):
    expected = cli("predict", "m.prspec", "visits.csv").labels
    rows = [[dose, "x", town, age] for age, town, dose, _ in visits]
    write("new.tsv", [["Dose", "note", "TOWN", "age"], *rows[1:], [3, "", "Derry", 79]], "\t")
    ran = cli("predict", "m.prspec", "new.tsv", "--out", "labels.csv")
    assert Path("labels.csv").read_text().split() == ["outcome", *expected, "better"]
    assert "Derry" in ran.err and not ran.out
    write("short.csv", [row[:2] for row in visits])
    assert "dose" in cli("predict", "m.prspec", "short.csv", status=2).err


def test_a_file_as_a_spreadsheet_saves_it_trains_to_the_same_weights(cli, write, visits):
    lines = [" ; ".join(str(cell).replace(".", ",") for cell in row) for row in visits]
    text = "\r\n".join(["Visits in March;;;", "", *lines[:40], ";;;", *lines[40:], "", ""])
    Path("messy.csv").write_bytes(text.encode("utf-8-sig"))
    pd.read_csv(write("clean.csv", visits)).to_parquet("t.parquet")
    pd.read_csv("clean.csv").to_excel("t.xlsx", index=False, engine="xlsxwriter")
    write("bare.csv", visits[1:])
    expected = cli("train", "logistic", "clean.csv", "--json").json["weights"]
    for name in ("messy.csv", "t.parquet", "t.xlsx", "bare.csv"):
        assert cli("train", "logistic", name, "--json").json["weights"] == expected


@pytest.mark.parametrize(
    ("labels", "written", "in_python"),
    [
        (["-1", "+1"], ["-1", "+1"], ["-1", "+1"]),
        (["01", "02"], ["01", "02"], ["01", "02"]),
        (["2", "10"], ["2", "10"], [2, 10]),
        (["False", "True"], ["False", "True"], [False, True]),
        (["=1+1", "@SUM(A1)"], ["'=1+1", "'@SUM(A1)"], ["=1+1", "@SUM(A1)"]),
        (["é, ja", 'no "x"'], ["é, ja", 'no "x"'], ["é, ja", 'no "x"']),
    ],
)
def test_labels_come_out_as_typed_but_never_as_formulas(cli, write, labels, written, in_python):
    write("d.csv", [["x", "kind"], *([x + 0.5, labels[x >= 0]] for x in (-3, 2, -2, 4, -5, 1))])
    cli("train", "perceptron", "d.csv", "--out", "m")
    assert cli("predict", "m", "d.csv").labels == written * 3
    clf = prspec.load_model("m")
    assert clf.predict([[-4], [4]]).tolist() == in_python
    assert clf.partial_fit([[-4], [4]], in_python).predict([[-4], [4]]).tolist() == in_python
    assert clf.history_[-1]["updates"] == 0


@pytest.mark.parametrize(
    ("cell", "complaint"), [("high", r"row 6, column .dose.*high"), ("inf", "row 6.*infinite")]
)
def test_a_bad_cell_is_named_in_training_and_in_prediction(
    cli, trained, write, visits, cell, complaint
):
    visits[5][2] = cell
    write("bad.csv", visits)
    Path("old.csv").write_text("earlier predictions")
    assert re.search(complaint, cli("train", "logistic", "bad.csv", status=2).err)
    assert re.search(
        complaint, cli("predict", "m.prspec", "bad.csv", "--out", "old.csv", status=2).err
    )
    assert Path("old.csv").read_text() == "earlier predictions"


def test_regression_from_a_spec_file_that_is_then_deleted(cli, regression_spec):
    Path("mine.yaml").write_text(yaml.safe_dump(regression_spec))
    result = cli("train", "mine.yaml", "sample:diabetes", "--out", "m.prspec", "--json").json
    Path("mine.yaml").unlink()
    X, y = load_diabetes(return_X_y=True)
    expected = LinearRegression().fit(X, y).predict(X)
    found = np.array(cli("predict", "m.prspec", "sample:diabetes").labels, float)
    np.testing.assert_allclose(found, expected, rtol=1e-7)
    assert result["train_rmse"] == pytest.approx(np.sqrt(np.mean((expected - y) ** 2)))
    np.testing.assert_allclose(prspec.load_model("m.prspec").fit(X, y).predict(X), expected)
    assert (
        "--scores" in cli("predict", "m.prspec", "sample:diabetes", "--probabilities", status=2).err
    )


def test_a_model_from_python_serves_the_command_line(cli):
    X, y = load_iris(return_X_y=True, as_frame=True)
    clf = prspec.Classifier("logistic").fit(X, y)
    expected = [*map(str, clf.predict(X))]
    prspec.save_model(clf, "named")
    prspec.save_model(clf.fit(X.to_numpy(), y), "bare")
    X.iloc[:, ::-1].to_csv("reversed.csv")
    X.assign(kind=y).to_csv("labelled.csv", index=False)
    X.to_csv("indexed.csv", index_label="row")
    assert cli("predict", "named", "reversed.csv").labels == expected
    assert cli("predict", "bare", "labelled.csv").labels == expected
    # Five columns for four features: the extra one is in front, and must not be guessed.
    assert "--drop" in cli("predict", "bare", "indexed.csv", status=2).err
    assert cli("predict", "bare", "indexed.csv", "--drop", "row").labels == expected
    X.iloc[3, 1] = np.nan
    X.to_csv("gap.csv", index=False)
    assert "row 5" in cli("predict", "named", "gap.csv", status=2).err


def test_libsvm_files_cross_between_python_and_the_command_line(cli):
    X, y = load_iris(return_X_y=True)
    dump_svmlight_file(X, y, "iris.libsvm", zero_based=False)
    options = ["--epochs", 5, "--out", "m"]
    cli("train", "perceptron", "iris.libsvm", *options)
    with pytest.warns(prspec.TrainingWarning):
        clf = prspec.Classifier("perceptron", epochs=5).fit(X, y)
    prspec.save_model(clf, "p")
    expected = clf.predict(X).tolist()
    assert prspec.load_model("m").predict(X).tolist() == expected
    for name in "mp":
        assert cli("predict", name, "iris.libsvm").labels == [*map(str, expected)]


@pytest.mark.parametrize(
    ("out", "complaint"),
    [
        ("visits.csv", "is an input"),
        ("link", "is an input"),
        ("later.csv", "is an input"),
        ("notes.txt", "not a model file"),
        ("nowhere/m.prspec", "no folder"),
        ("visits.csv/m.prspec", "no folder"),
        (".", "is a folder"),
    ],
)
def test_a_bad_destination_fails_before_training(cli, write, visits, monkeypatch, out, complaint):
    Path("link").symlink_to(write("visits.csv", visits))
    write("later.csv", visits)
    Path("notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.delattr(training, "fit")
    ran = cli("train", "logistic", "visits.csv", "--test", "later.csv", "--out", out, status=2)
    assert complaint in ran.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_predict_overwrites_neither_its_model_nor_its_data(cli, trained):
    for name in ("m.prspec", "visits.csv"):
        assert (
            "is an input" in cli("predict", "m.prspec", "visits.csv", "--out", name, status=2).err
        )


def test_a_run_is_kept_if_its_folder_vanishes_meanwhile(cli, monkeypatch, tmp_path):
    Path("gone").mkdir()
    train = training.fit
    monkeypatch.setattr(training, "fit", lambda *a, **k: Path("gone").rmdir() or train(*a, **k))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    ran = cli("train", "logistic", "sample:iris", "--out", "gone/m.prspec", status=2)
    rescued = re.search(r"saved in (.+) instead", ran.err)[1]
    assert len(cli("predict", rescued, "sample:iris").labels) == 150


def test_a_faulty_test_set_is_refused_before_training(cli, write, visits, monkeypatch):
    write("visits.csv", visits)
    visits[5][2] = "high"
    monkeypatch.delattr(training, "fit")
    ran = cli("train", "logistic", "visits.csv", "--test", write("bad.csv", visits), status=2)
    assert "bad.csv, row" in ran.err


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "prspec", *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    return set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))


def test_warm_commands_import_no_more_than_they_need(cli, trained):
    cli("predict", "m.prspec", "visits.csv", "--probabilities")
    for command in (
        ["train", "logistic", "visits.csv", "--out", "m.prspec"],
        ["predict", "m.prspec", "visits.csv", "--probabilities"],
    ):
        imported = imported_by(*command)
        assert "numba" in imported
        assert not imported & {"sympy", "sklearn", "pandas"}
    probe = [sys.executable, "-c", "import sys, typer; print(*sys.modules)"]
    by_typer = subprocess.check_output(probe, text=True).split()  # an older one imports Rich
    assert not imported_by("train", "--help") & {"numpy", "numba", "yaml", "rich"} - {*by_typer}


def test_every_public_table_trains_and_predicts_as_it_is(cli, reference_data, regression_spec):
    Path("squares.yaml").write_text(yaml.safe_dump(regression_spec))
    files = [*(reference_data / "tables").iterdir(), *(reference_data / "libsvm").iterdir()]
    files = [file for file in files if not file.name.startswith("COPYRIGHT")]
    assert len(files) > 5
    for file in files:
        options = ["--epochs", 2, "--standardize", "--out", "m", "--json"]
        result = cli("train", "perceptron", file, *options).json
        labels = cli("predict", "m", file).labels
        assert len(labels) >= result["samples"] and {*labels} <= {*result["classes"]}, file


def test_a_mix_up_of_spec_and_data_is_named(cli):
    assert "first argument is the spec" in cli("train", "sample:iris", "logistic", status=2).err
    assert "a classifier's spec" in cli("train", "least-squares", "sample:iris", status=2).err
