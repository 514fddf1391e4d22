"""Metrics and folds against scikit-learn's, and what the commands do about a rare class."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import prspec
from prspec import training
from prspec.api.experiment.metrics import METRICS


@pytest.fixture
def rare():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1003, 3))
    return X, 1 * (rng.random(1003) < expit(0.7 * X[:, 0] - 3.2))


@pytest.mark.parametrize(("spec", "classes"), [("logistic", 2), ("softmax", 3)])
def test_metrics_with_ties_and_weights(blobs, spec, classes):
    X, y = blobs(300, 2, classes)
    X, weight = X.round(), np.random.default_rng(1).integers(3, size=300)
    model = prspec.Classifier(spec).fit(X, y)
    p, decided, given = model.predict_proba(X), model.predict(X), {"sample_weight": weight}
    truth, chance = (y, p[:, 1]) if classes == 2 else (np.eye(3)[y], p)
    expected = {
        "auc": metrics.roc_auc_score(truth, chance, **given),
        "average-precision": metrics.average_precision_score(truth, chance, **given),
        "f1": metrics.f1_score(y, decided, average="binary" if classes == 2 else "macro", **given),
        "balanced-accuracy": metrics.balanced_accuracy_score(y, decided, **given),
        "loss": metrics.log_loss(y, p, **given),
    }
    source = training.in_memory(X, y, "abc"[:classes], weight)
    found = {name: METRICS[name].over(model.fitted_, source) for name in expected}
    assert found == pytest.approx(expected, rel=1e-12)


def test_the_own_loss_is_that_of_the_held_out_rows(command, as_csv, blobs, small_blocks):
    X, y = blobs(1500)
    files = as_csv(X[:700], y[:700]), "--test", as_csv(X[700:], y[700:], "test.csv")
    found = command("train", "hinge", *files, "--metric", "loss", "--stream", "--json").result
    g = X[700:] @ found["weights"]["w"] + found["weights"]["w0"]
    assert found["test_loss"] == pytest.approx(np.maximum(0, 1 - (2 * y[700:] - 1) * g).mean())


def test_folds_in_time_train_on_the_past(command, as_csv, rare):
    given = "train", "logistic", as_csv(*rare), "--folds", "time", "--metric", "auc"
    expected = cross_val_score(prspec.Classifier(), *rare, cv=TimeSeriesSplit(4), scoring="roc_auc")
    assert command(*given, "--cv", 4, "--json").result["cv_scores"] == pytest.approx(expected)
    X, y = rare
    as_csv(np.c_[np.arange(1003) // 250, X], y)
    found = command(*given, "--cv", 3, "--group", "x0", "--metric", "loss", "--json").result
    cuts = [
        (np.arange(start), np.arange(start, min(start + 250, 1003))) for start in (500, 750, 1000)
    ]
    expected = [
        metrics.log_loss(
            y[b], prspec.Classifier().fit(X[a], y[a]).predict_proba(X[b]), labels=[0, 1]
        )
        for a, b in cuts
    ]
    assert found["cv_scores"] == pytest.approx(expected)
    as_csv(np.c_[np.arange(1003) % 20, X], y)
    assert "share no group" in command(*given, "--group", "x0", status=2).err


def test_a_rare_class_is_not_hidden_behind_accuracy(command, as_csv, rare):
    data, share = as_csv(*rare), 1 - rare[1].mean()
    assert f"{share:.2%}, by always deciding 0" in command("train", "logistic", data).out
    found = command("train", "logistic", data, "--json").result
    assert (found["train_baseline"], found["train_recall"]) == (
        pytest.approx(share),
        {"0": 1, "1": 0},
    )
    search = "search", "logistic", data, "--grid", "lambda=1e-3,10", "--json"
    assert command(*search, "--balanced").result["metric"] == "balanced-accuracy"
    assert command(*search).result["metric"] == "auc"  # neither ever decides the rare class
    assert command(*search, "--metric", "accuracy").result["metric"] == "accuracy"
    assert "differ" not in command(*search, "--metric", "loss").err
    assert "differ" in command("compare", "logistic", "hinge", data, "--metric", "loss").err
