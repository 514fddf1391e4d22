"""list, new, schema, compare, search, help and completion."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import typer
import yaml
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import prspec
from prspec.api.experiment.comparison import folds
from prspec.cli import app
from prspec.cli.comparing import parse_grid
from prspec.data import read_dataset
from prspec.language import library, load_spec
from prspec.language.authoring.schema import json_schema

VALIDATOR = jsonschema.Draft7Validator(json_schema())


def test_list_shows_every_shipped_file(cli):
    words = {line.split()[0] for line in cli("list").out.splitlines() if line}
    assert words >= {path.stem for path in library.SHIPPED.rglob("*.yaml")}
    by_name = {entry["name"]: entry for entry in cli("list", "--json").json["specs"]}
    assert by_name["perceptron"]["constants"] == {"eta": 1}


@pytest.mark.parametrize("name", library.shipped())
def test_a_new_spec_has_its_origins_formulas_and_both_fit_the_schema(cli, name):
    cli("new", "mine", "--from", name)
    copy, original = dict(load_spec("mine.yaml").document), dict(load_spec(name).document)
    assert copy["name"] == "mine"
    for key in copy.keys() - {"name", "description"} | original.keys() - {"name", "description"}:
        assert json.dumps(copy[key]) == json.dumps(original[key])
    for path in (Path("mine.yaml"), library.shipped()[name]):
        VALIDATOR.validate(yaml.safe_load(path.read_text("utf-8")))


def test_new_links_the_schema_and_overwrites_nothing(cli):
    cli("schema", "--out", "prspec.schema.json")
    jsonschema.Draft7Validator.check_schema(json.loads(Path("prspec.schema.json").read_text()))
    cli("new", "mine")
    assert Path("mine.yaml").read_text().startswith("# yaml-language-server: $schema=prspec.schema")
    Path("mine.yaml").write_text("my work")
    assert "exists" in cli("new", "mine.yaml", status=2).err
    cli("schema", "--out", "mine.yaml", status=2)
    assert Path("mine.yaml").read_text() == "my work"
    assert "letters, digits" in cli("new", "a: b", status=2).err


def test_the_commented_rule_in_a_new_spec_is_valid(cli):
    cli("new", "mine")
    text = Path("mine.yaml").read_text().replace("update: auto\n", "").replace("#   ", "  ")
    text = text.replace("# update:", "update:").replace("constants:\n", "constants:\n  eta: 1\n")
    Path("mine.yaml").write_text(text)
    assert load_spec("mine.yaml").rule.protocol == "single-sample"


@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({"update": {"rule": "adam"}}, True),
        ({"update": {"rule": "auto", "tol": "1e-9"}}, True),
        ({"update": {"protocol": "batch", "rule": {"a": "a - grad"}, "tol": 0}}, True),
        ({"extends": "svm-gaussian", "discriminant": {"kernel": "x[0]*u[0]"}}, True),
        ({"extends": "svm-gaussian", "criterion": {"maximize": "0", "subject_to": "C"}}, False),
        ({"extends": "knn", "discriminant": {"distance": "abs(x[0] - u[0])"}}, False),
        ({"extends": "naive-poisson", "discriminant": {"parameters": {"m": "real"}}}, False),
        ({"task": "binray"}, False),
        ({"critrion": "x"}, False),
        ({"constants": {"lambda": "small"}}, False),
        ({"discriminant": "linaer"}, False),
        ({"discriminant": {"g": "x[0]"}}, False),
        ({"criterion": {"los": "g^2"}}, False),
        ({"criterion": {"loss": "g^2", "reduce": "median"}}, False),
        ({"update": {"rule": {"a": "a - grad"}}}, False),
        ({"update": {"rule": "adam", "epochs": 0}}, False),
        ({"update": {"rule": "auto", "order": "cyclic"}}, False),
        ({"update": {"protocol": "batch", "rule": {"a": "a - grad"}, "epoch": 3}}, False),
    ],
)
def test_the_schema_and_the_reader_agree(change, valid):
    document = {"extends": "logistic"} | change
    assert VALIDATOR.is_valid(document) == valid
    if valid:
        load_spec(document)
    else:
        with pytest.raises(prspec.SpecError):
            load_spec(document)


def test_search_finds_what_scikit_learns_does_on_the_same_folds(cli):
    # 569 rows make folds of unequal size, so C is set for each fold's own count.
    class Peer(LogisticRegression):
        def fit(self, X, y):
            return LogisticRegression.fit(self.set_params(C=self.C / len(y)), X, y)

    split = PredefinedSplit(folds(read_dataset("sample:breast-cancer"), 3, 7))
    pipeline = make_pipeline(StandardScaler(), Peer(tol=1e-10, solver="newton-cholesky"))
    grid = {"peer__C": [1e4, 1e3, 1e2, 1e1]}
    peer = GridSearchCV(pipeline, grid, cv=split, scoring="neg_log_loss")
    peer.fit(*load_breast_cancer(return_X_y=True))
    options = ["--cv", 3, "--seed", 7, "--standardize", "--metric", "log-loss", "--json"]
    grid = ["--grid", "lambda=1e-4..0.1", "--out", "best", "--test", "sample:breast-cancer"]
    found = cli("search", "logistic", "sample:breast-cancer", *grid, *options).json
    means, spreads = ([result[key] for result in found["results"]] for key in ("mean", "std"))
    np.testing.assert_allclose(means, -peer.cv_results_["mean_test_score"], rtol=2e-3)
    np.testing.assert_allclose(spreads, peer.cv_results_["std_test_score"], rtol=1e-2)
    best = {"lambda": 1 / peer.best_params_["peer__C"]}
    assert found["best"]["constants"] == best == prspec.load_model("best").constants
    assert 0 < found["test_score"] < found["best"]["mean"]


def test_compare_uses_the_folds_and_the_scores_of_train(cli):
    options = ["sample:iris", "--cv", 3, "--seed", 2, "--epochs", 30, "--json"]
    settings = {"perceptron": ["--set", "eta=0.5"], "logistic": ["--set", "lambda=1"]}
    flags = [flag for pair in settings.values() for flag in pair]
    results = cli("compare", *settings, *options, *flags).json["results"]
    for result, (name, own) in zip(results, settings.items(), strict=True):
        assert result["spec"] == name and result["seconds"] > 0
        assert result["scores"] == cli("train", name, *options, *own).json["cv_scores"]
    table = cli("compare", *settings, *options[:-1]).out.splitlines()
    assert table[-1].startswith("logistic") and table[-1].endswith("best") and "±" in table[-2]


def test_one_failing_candidate_does_not_end_a_search(cli):
    ran = cli(
        "search", "perceptron", "sample:iris", "--epochs", 3, "--grid", "eta=1e308,1", "--json"
    )
    assert ran.json["results"][0]["error"] and ran.json["results"][0]["mean"] is None
    assert ran.json["best"]["constants"] == {"eta": 1}
    cli("search", "perceptron", "sample:iris", "--grid", "eta=1e308", status=1)


def test_grids():
    assert parse_grid(["a=0, 1e-3..1", "b=1..8:4", "c=-1,.5,-1"]) == {
        "a": [0, 0.001, 0.01, 0.1, 1],
        "b": [1, 2, 4, 8],
        "c": [-1, 0.5],
    }


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("compare sample:iris", "specs and then the data"),
        ("compare logistic softmax", "specs and then the data"),
        ("compare logistic least-squares sample:iris", "is a regression"),
        ("compare logistic softmax sample:iris --set eta=1", "constant `eta`"),
        ("compare logistic perceptron sample:iris --metric log-loss", "`perceptron` gives none"),
        ("compare logistic sample:iris --metric rmse", "one of accuracy"),
        ("compare logistic sample:iris --cv 1", "--cv must be"),
        ("search logistic sample:iris --grid lamda=1,2", "Did you mean `lambda`"),
        ("search logistic sample:iris --grid lambda=0..1", "0 < LOW"),
        ("search logistic sample:iris --grid lambda=1..inf", "0 < LOW"),
        ("search logistic sample:iris --grid lambda", "--grid takes"),
        ("search logistic sample:iris --grid lambda=1 --set lambda=2", "both"),
    ],
)
def test_a_bad_call_names_its_cause(cli, command, complaint):
    assert complaint in cli(*command.split(), status=2).err


@pytest.mark.parametrize("name", typer.main.get_command(app).commands)
def test_help_has_an_example(cli, name):
    assert f"\n  prspec {name}" in cli(name, "--help").out


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pred", ["predict"]),
        ("train perceptron-p", ["perceptron-pocket"]),
        ("derive mi", ["mine.yaml"]),
        ("train logistic sample:w", ["sample:wine"]),
        ("train focal sample:iris --set g", ["gamma="]),
    ],
)
def test_shell_completion(cli, monkeypatch, typed, offered):
    Path("mine.yaml").touch()
    Path("mine.csv").touch()
    monkeypatch.setenv("_PRSPEC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"prspec {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert cli().out.split() == offered
