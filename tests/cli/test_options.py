"""The options that say how a table is read and visited, against the same in Python."""

import errno
import os

import numpy as np
import pytest

import prspec


@pytest.mark.parametrize("how", ["--no-stream", "--stream"])
@pytest.mark.parametrize("spec, metric", [("logistic", "accuracy"), ("least-squares", "rmse")])
def test_weights_count_as_repeats(spec, metric, how, command, as_csv, blobs):
    X, y = blobs(60, 2)
    counts = np.arange(60) % 4
    weighted = as_csv(np.column_stack([X, counts]), y)
    repeated = as_csv(X.repeat(counts, axis=0), y.repeat(counts), "repeated.csv")
    train = "train", spec, "--json", "--tol", "1e-12", how
    ours = command(*train, weighted, "--weights", "x2", "--test", weighted, "--out", "m").result
    theirs = command(*train, repeated, "--test", repeated).result
    for key in ("features", "criterion", f"train_{metric}", f"test_{metric}"):
        assert ours[key] == pytest.approx(theirs[key], rel=1e-9)
    assert "counts once" in command(*train, weighted, "--weights", "x2", "--test", repeated).err
    assert len(command("predict", "m", repeated).out.split()) == 1 + counts.sum()
    assert "missing or negative" in command(*train, weighted, "--weights", "x0", status=2).err


def test_order_and_batch_size_are_those_of_python(command, as_csv, blobs):
    X, y = blobs(50, 2)
    options = "--order", "cyclic", "--batch-size", 7, "--epochs", 3
    ours = command("train", "mlp", as_csv(X, y), *options, "--json").result["weights"]
    for batch_size in (7, 8):
        clf = prspec.Classifier("mlp", order="cyclic", batch_size=batch_size, epochs=3)
        with pytest.warns(prspec.TrainingWarning):
            theirs = clf.fit(X, y).weights_
        assert all(np.allclose(ours[name], theirs[name]) for name in ours) == (batch_size == 7)


def test_classes_marks_and_encoding_reach_the_predictions(command, tmp_path):
    rows = "x,y\n" + "1,mała\n2,mała\n-99,duża\n8,duża\n9,duża\n3,duża\n4,mała\n"
    (tmp_path / "a.csv").write_text(rows, "cp1250")
    train = "train", "logistic", "a.csv", "--encoding", "cp1250", "--missing", "-99", "--json"
    plain = command(*train).result
    turned = command(*train, "--classes", "mała, duża", "--out", "m").result
    assert (plain["classes"], turned["classes"]) == (["duża", "mała"], ["mała", "duża"])
    for name, weight in plain["weights"].items():
        np.testing.assert_allclose(turned["weights"][name], -np.array(weight), rtol=1e-6)
    assert "each class once" in command(*train, "--classes", "mała", status=2).err

    (tmp_path / "b.csv").write_text("x,ó\n-99,a\n3.5,a\ntbd,a\n", "cp1250")
    predict = "predict", "m", "b.csv", "--probabilities", "--encoding", "cp1250", "--missing", "tbd"
    header, *lines = command(*predict).out.split()
    assert (header, len(lines), len({*lines})) == ("y,P(mała),P(duża)", 3, 1)


def test_a_failed_write_names_its_path(command, as_csv, blobs, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    data = as_csv(*blobs(30))
    command("train", "logistic", data, "--out", "m")
    monkeypatch.setattr(os, "fsync", full)
    for call in ("predict", "m", data, "--out", "p.csv"), ("schema", "--out", "s.json"):
        assert f"{call[-1]}: No space left" in command(*call, status=2).err
