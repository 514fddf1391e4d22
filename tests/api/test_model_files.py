"""What a model file keeps, and what its reader refuses."""

import dataclasses
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from sklearn.datasets import load_iris

import prspec
from prspec.api import modelfile

pytestmark = pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")

FRAME, Y = load_iris(return_X_y=True, as_frame=True)
X, Y = FRAME.to_numpy(), Y.to_numpy()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.prspec"


@pytest.fixture
def saved(path):
    clf = prspec.Classifier("perceptron", epochs=2).fit(FRAME, Y)
    prspec.save_model(clf, path)
    return clf


def round_trip(estimator, path):
    prspec.save_model(estimator, path)
    return prspec.load_model(path)


def test_all_that_was_fitted_comes_back(path):
    options = {"class_weight": {0: 2, 2: 0.5}, "priors": [0.2, 0.3, 0.5], "costs": 1 - np.eye(3)}
    clf = prspec.Classifier("logistic", {"lambda": np.float64(0.1)}, n_jobs=1, **options)
    loaded = round_trip(clf.set_params(multiclass="one-vs-one").fit(FRAME, Y), path)
    np.testing.assert_equal(loaded.get_params(), clf.get_params())
    assert vars(loaded).keys() == vars(clf).keys()
    assert loaded.feature_names_in_.tolist() == list(FRAME)
    for field in dataclasses.fields(clf.fitted_):
        ours, theirs = (getattr(model.fitted_, field.name) for model in (loaded, clf))
        np.testing.assert_equal(
            *((ours.digest, theirs.digest) if field.name == "spec" else (ours, theirs))
        )
    np.testing.assert_array_equal(loaded.predict_proba(FRAME), clf.predict_proba(FRAME))
    first = path.read_bytes()
    prspec.save_model(loaded, path)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    "classes",
    [
        np.array([-1, 1], np.int8),
        np.array([2**63, 2**64 - 1], np.uint64),
        np.array([False, True]),
        np.array([1, 2], np.float32),
        np.array(["1", "2"]),
        np.array(["1", "ü\n"], object),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_classes_keep_their_type(path, classes):
    clf = prspec.Classifier("perceptron").fit(X, classes[1 * (Y == 0)])
    np.testing.assert_array_equal(round_trip(clf, path).predict(X), clf.predict(X), strict=True)


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (
            {"extends": "logistic", "update": {"rule": "adam"}},
            {"random_state": np.random.RandomState(3)},
        ),
        ("perceptron", {"multiclass": "kesler", "order": "shuffled"}),
        ("logistic", {}),
    ],
)
def test_partial_fit_goes_on_as_if_never_saved(path, spec, options):
    clf = prspec.Classifier(spec, **options).partial_fit(X[::2], Y[::2])
    loaded = round_trip(clf, path)
    for model in (clf, loaded):
        model.partial_fit(X[1::2], Y[1::2])
    np.testing.assert_equal(loaded.weights_, clf.weights_)
    assert loaded.history_ == clf.history_


def test_a_criterion_without_a_value_stays_valid_json(path, saved):
    saved.fitted_.report.criterion = saved.history_[0]["criterion"] = np.inf
    assert round_trip(saved, path).history_ == saved.history_
    json.loads(np.load(path)["model.json"], parse_constant=pytest.fail)


def test_numpy_alone_reads_the_weights(path, saved):
    np.testing.assert_array_equal(np.load(path)["weights/a"], saved.weights_["a"])


def test_a_failed_write_leaves_the_old_file(path, saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(prspec.DataError, match="No space"):
        prspec.save_model(saved.partial_fit(FRAME, Y), path)
    assert path.read_bytes() == before and [*path.parent.iterdir()] == [path]


def test_a_private_file_stays_private(path, saved):
    path.chmod(0o600)
    prspec.save_model(saved, path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_only_a_fitted_estimator_is_saved(path):
    with pytest.raises(prspec.DataError, match="not fitted"):
        prspec.save_model(prspec.Classifier(), path)
    with pytest.raises(prspec.DataError, match=r"not a PosixPath|not a WindowsPath"):
        prspec.save_model(path, prspec.Classifier())


def test_other_files_are_told_apart(path, saved):
    with pytest.raises(prspec.DataError, match="cannot be read"):
        prspec.load_model(path.with_name("absent"))
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(saved)):
        path.write_bytes(content)
        with pytest.raises(prspec.DataError, match="is not a model file"):
            prspec.load_model(path)


def test_no_cut_or_flipped_byte_gives_another_model(path, saved):
    content, refused = path.read_bytes(), 0
    for place in range(len(content)):
        flipped = bytearray(content)
        flipped[place] ^= 1 << place % 8
        for damaged in (flipped, content[:place])[: 1 + (place % 10 == 0)]:
            path.write_bytes(damaged)
            try:
                model = modelfile.read(path)
            except prspec.DataError:
                refused += 1
                continue
            modelfile.write(path, model)
            assert path.read_bytes() == content  # the byte was a time stamp or the like
    assert refused > 0.9 * len(content)


def rewrite(path, changes, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in parts.items():
            if content is not None:
                archive.writestr(name, content)


def manifest_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def header_only(shape):
    fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), fields)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("member", "content", "complaint"),
    [
        ("weights/a", npy(np.zeros((3, 4))), "shape"),
        ("weights/a", npy(np.zeros((3, 5), int)), "not float64"),
        ("weights/a", npy(np.full((3, 5), np.nan)), "not numbers"),
        ("weights/a", npy(np.full((3, 5), np.inf)), "infinity"),
        ("weights/a", npy(np.array([{}])), "neither numbers nor text"),
        ("weights/a", header_only((10**6, 10**6)), "size that its header states"),
        ("weights/a", b"\x93NUMPY\x01\x00\x02\x00{(", "not a NumPy array"),
        ("weights/a", None, "needs"),
        ("memory/last", npy(np.zeros((3, 2))), "shape"),
        ("classes", npy(np.array([1, 1, 2])), "one label for each"),
        ("classes", header_only((10**12, 0)), "one label for each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_must_fit_the_spec(path, saved, member, content, complaint):
    rewrite(path, {f"{member}.npy": content})
    with pytest.raises(prspec.DataError, match=f"is damaged.*{complaint}"):
        prspec.load_model(path)


def test_a_file_from_a_big_endian_machine_loads(path, saved):
    rewrite(path, {"weights/a.npy": npy(np.asfortranarray(saved.weights_["a"].astype(">f8")))})
    np.testing.assert_array_equal(prspec.load_model(path).predict(FRAME), saved.predict(FRAME))


def test_a_file_that_would_inflate_is_refused(path, saved):
    rewrite(path, {"weights/a.npy": npy(np.zeros(10**6))}, zipfile.ZIP_DEFLATED)
    with pytest.raises(prspec.DataError, match="compressed"):
        prspec.load_model(path)


def test_a_newer_file_asks_for_an_upgrade(path, saved):
    rewrite(path, {"model.json": json.dumps({"format": "prspec-model", "version": 4, "new": 1})})
    with pytest.raises(prspec.DataError, match=r"newer prspec.*version 4"):
        prspec.load_model(path)


def test_a_stored_spec_cannot_reach_for_files(path, saved):
    other = path.with_name("other.yaml")
    other.write_text("extends: perceptron")
    rewrite(path, {"model.json": json.dumps(manifest_of(path) | {"spec": {"extends": str(other)}})})
    with pytest.raises(prspec.DataError, match="not a known name"):
        prspec.load_model(path)


def test_any_value_in_any_field_is_refused_or_harmless(path, saved):
    manifest, expected = manifest_of(path), saved.predict(FRAME)
    values = [None, -1, 7, 10**30, "x", [], [[1], [1, 2]], [1, 2, 3], {}, {"a": {"items": 1}}]
    for key in manifest:
        for value in values:
            rewrite(path, {"model.json": json.dumps(manifest | {key: value})})
            try:
                model = prspec.load_model(path)
            except prspec.DataError:
                continue
            np.testing.assert_array_equal(prspec.training.decide(model.fitted_, X), expected)
