"""Files that earlier releases wrote, with what those releases made of them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import prspec
from prspec.language import library, load_spec

RELEASED = Path(__file__).parent / "released"
FORMATS = ["model1", "model2"]
LATER_FAMILIES = {"primal"}
MODELS = sorted(RELEASED.glob("model*/*.prspec"))


@pytest.mark.parametrize("folder", FORMATS)
def test_every_family_has_a_file(folder):
    stored = {prspec.load_model(p).fitted_.spec.family for p in MODELS if p.parent.name == folder}
    assert stored == {load_spec(name).family for name in library.shipped()} - LATER_FAMILIES


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_model_predicts_what_it_did(cli, path):
    found = np.array(cli("predict", path, RELEASED / "rows.csv", "--scores").rows)
    expected = np.loadtxt(path.with_suffix(".csv"), str, delimiter=",")
    assert found[0].tolist() == expected[0].tolist()
    assert found[:, 0].tolist() == expected[:, 0].tolist()
    np.testing.assert_allclose(found[1:, 1:].astype(float), expected[1:, 1:].astype(float), 1e-9)


@pytest.mark.parametrize("folder", FORMATS)
def test_a_model_goes_on_learning(folder):
    clf = prspec.load_model(RELEASED / folder / "python.prspec")
    row = pd.DataFrame({"length": [1.0]})
    before = clf.decision_function(row)
    clf.partial_fit(row, [0])
    # One row of the other class lowers the score, and the 24 earlier rows keep it positive.
    assert 0 < clf.decision_function(row) < before


def test_a_model_of_timestamps_goes_on_learning():
    """It was trained on the first 30 rows, and stores its expansion about a far origin."""
    row = np.arange(40)
    X = np.c_[1.7e9 + row * 37 % 41, row * 11 % 17]
    y = 1 * (X[:, 0] - 1.7e9 + 2 * X[:, 1] + row * 7 % 13 > 42)
    clf = prspec.load_model(RELEASED / "model2" / "timestamps.model").partial_fit(X[30:], y[30:])
    np.testing.assert_allclose(clf.coef_, [[4.18299632, 11.07463914]], 1e-4)


@pytest.mark.filterwarnings("ignore::prspec.errors.TrainingWarning")
@pytest.mark.parametrize(
    ("name", "spec", "options", "criterion"),
    [
        ("auto", "logistic", {}, 1.14579513508526),
        ("kinked", "hinge", {}, 1.3510464499995218),
        ("rule", "perceptron-pocket", {"epochs": 6, "order": "shuffled"}, 293.49),
        ("dual", "svm-gaussian", {}, 84.96111005417578),
        ("network", "mlp", {"constants": {"hidden": 3}, "epochs": 6}, 1.1093418300295779),
    ],
)
def test_a_checkpoint_resumes(tmp_path, caplog, name, spec, options, criterion):
    row = np.arange(120)
    X = np.c_[row * 37 % 41, row * 11 % 17, row * 5 % 23] / 10
    y = np.digitize(X @ [1, 2, -1] + (row * 7 % 13) / 5, [2.8, 4.8])
    path = shutil.copy(RELEASED / "checkpoint1" / f"{name}.checkpoint", tmp_path)
    clf = prspec.Classifier(spec, **options).fit(X, y, checkpoint=path)
    assert "Resuming from" in caplog.text
    assert clf.criterion_ == pytest.approx(criterion, rel=1e-6)
    assert not Path(path).exists()
