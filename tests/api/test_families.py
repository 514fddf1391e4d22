"""What must hold for every family: scikit-learn's checks, and model files."""

import io
import zipfile

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_iris
from sklearn.utils.estimator_checks import check_estimator

import prspec
from prspec.language import library, load_spec

WEIGHTS_AS_REPEATS = [f"check_sample_weight_equivalence_on_{x}_data" for x in ("dense", "sparse")]

#: Each is explained in docs/python.md.
EXPECTED_FAILURES = {
    "logistic": [],
    "least-squares": [],
    "perceptron": [*WEIGHTS_AS_REPEATS, "check_class_weight_classifiers"],
    "svm-gaussian": [],
    "svr": [],
    "naive-gaussian": [],
    "parzen": ["check_class_weight_classifiers"],
    "knn": [],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", EXPECTED_FAILURES)
def test_scikit_learns_checks(name):
    kind = prspec.Regressor if load_spec(name).task == "regression" else prspec.Classifier
    results = check_estimator(kind(name), on_fail=None, on_skip=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert sorted(failed) == sorted(EXPECTED_FAILURES[name]), failed
    assert sum(result["status"] == "passed" for result in results) > 50


def test_every_family_is_checked():
    families = {load_spec(name).family for name in library.shipped()}
    assert {load_spec(name).family for name in EXPECTED_FAILURES} == families


@pytest.mark.parametrize("storage", [np.array, csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "name", ["logistic", "svm-gaussian", "kernel-logistic", "naive-gaussian", "parzen", "knn"]
)
def test_a_saved_model_is_the_same_and_no_array_of_it_can_be_swapped(name, storage, tmp_path):
    X, y = load_iris(return_X_y=True)
    X, path = storage(X), tmp_path / "model.prspec"
    clf = prspec.Classifier(name).fit(X, y)
    prspec.save_model(clf, path)
    loaded = prspec.load_model(path)
    np.testing.assert_array_equal(loaded.decision_function(X), clf.decision_function(X))

    with zipfile.ZipFile(path) as archive:
        parts = {member: archive.read(member) for member in archive.namelist()}
    for member in parts.keys() - {"model.json"}:
        array = np.atleast_1d(np.load(io.BytesIO(parts[member])))
        wrong = [None, array[:-1], array[None], np.full(array.shape, np.nan)]
        wrong += [array.astype(str)] * (member != "classes.npy")
        wrong += [np.full_like(array, -100)] * (array.dtype.kind == "i")
        for replacement in wrong:
            with zipfile.ZipFile(path, "w") as archive:
                for other, content in parts.items():
                    if other != member:
                        archive.writestr(other, content)
                    elif replacement is not None:
                        with archive.open(member, "w") as stream:
                            np.save(stream, replacement)
            with pytest.raises(prspec.DataError, match="is damaged"):
                prspec.load_model(path)
                pytest.fail(f"loaded with {member} = {replacement!r}")
