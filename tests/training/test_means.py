"""Statistics, means that read weights, offsets and the epoch count, through whole fits."""

import itertools
import operator
from functools import reduce

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import QuantileRegressor

import prspec
from prspec import training
from prspec.data.source import Source
from prspec.errors import DataError
from prspec.language import load_spec

pytestmark = pytest.mark.filterwarnings("ignore::prspec.errors.TrainingWarning")
FAIR = {
    "extends": "logistic",
    "columns": {"protected": "flag"},
    "criterion": {
        "loss": "log(1 + exp(-z*g))",
        "gap": "mean(g if protected == 1) - mean(g if protected == 0)",
        "penalty": "2*gap^2 + 0.03*sum(i, abs(w[i]))",
    },
}


def table(rows=400):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 5)) @ (np.eye(5) + 0.3)
    return X, 1 * (X @ [1, -1, 0.5, 0, 0] + rng.logistic(size=rows) > 1), 1.0 * (X[:, 0] > 0.5)


def test_fisher_gives_the_direction_of_linear_discriminant_analysis():
    X, y, _ = table()
    X = np.column_stack([X * [1, 1e3, 1e-3, 1, 1] + [0, 0, 0, 2000, 0], np.ones(len(X))])
    model = prspec.Classifier("fisher").fit(X, y)
    peer = LinearDiscriminantAnalysis().fit(X[:, :5], y)
    ratios = model.coef_[0, :5] / peer.coef_[0]
    assert model.converged_ and ratios[0] > 0 and abs(model.coef_[0, 5]) < 1e-6
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-5)
    g = model.decision_function(X)
    assert g[y == 1].mean() == pytest.approx(-g[y == 0].mean(), abs=1e-5)


def test_a_maximum_is_reported_as_written():
    X, y, _ = table()
    model = prspec.Classifier("soft-f1").fit(X, y)

    def J(a):
        p = expit(X @ a[:5] + a[5])
        return 2 * (y @ p) / (y.sum() + p.sum()) - 1e-3 / 2 * a[:5] @ a[:5]

    best = minimize(lambda a: -J(a), np.zeros(6), options={"gtol": 1e-9})
    assert model.criterion_ == pytest.approx(J(np.append(model.coef_, model.intercept_)), rel=1e-12)
    assert model.criterion_ == pytest.approx(-best.fun, rel=1e-8) and model.converged_
    assert model.history_[-1]["criterion"] > model.history_[0]["criterion"] > 0


@pytest.mark.usefixtures("uncompiled")
def test_a_gap_between_means_keeps_exact_zeros_in_memory_and_in_blocks():
    X, y, protected = table()
    source = training.in_memory(X, y, "ny", columns={"protected": protected})
    fitted = training.fit(load_spec(FAIR), source, training.Options())
    w, w0 = fitted.weights.values()
    gap = X[protected == 1].mean(axis=0) - X[protected == 0].mean(axis=0)
    slopes = X.T @ (expit(X @ w + w0) - y) / len(X) + 4 * (gap @ w) * gap
    assert 0 < np.count_nonzero(w) < 5 and np.abs(slopes).max() < 0.03 + 1e-7
    np.testing.assert_allclose(slopes[w != 0], -0.03 * np.sign(w[w != 0]), atol=1e-7)
    assert "its minimum" in fitted.report.stop_reason

    blocks = Blocks(source.batch.take(np.argsort(protected)), 90)
    streamed = training.fit(load_spec(FAIR), blocks, training.Options())
    np.testing.assert_allclose(streamed.weights["w"], w, atol=1e-6)
    with pytest.raises(DataError, match=r"no training row.*mean\(g if protected == 1\)"):
        prspec.Classifier(FAIR).fit(X, y, columns={"protected": 0 * protected})


class Blocks(Source):
    def __init__(self, batch, length):
        self.parts, self.width, self.labels = [*batch.slices(length)], batch.X.shape[1], ("n", "y")

    def __len__(self):
        return len(self.parts)

    def fold(self, function, combine=operator.add):
        return reduce(combine, map(function, self.parts))

    def chain(self, step, state, start, rng):
        for part in self.parts[start:]:
            yield (state := step(state, part))


def test_mini_batches_take_columns_and_the_epoch_across_blocks():
    X, y, protected = table(50)
    spec = FAIR | {
        "criterion": {"loss": "(t - g - protected)^2/2"},
        "update": {
            "protocol": "mini-batch",
            "order": "cyclic",
            "batch_size": 8,
            "epochs": 3,
            "rule": {"a": "a - 0.1*(1 - (epoch - 1)/epochs)*grad"},
        },
    }
    a, Y = np.zeros(6), np.column_stack([X, np.ones(50)])
    for epoch, start in itertools.product(range(3), range(0, 50, 8)):
        rows = slice(start, start + 8)
        errors = Y[rows] @ a + protected[rows] - y[rows]
        a -= 0.1 * (1 - epoch / 3) * errors @ Y[rows] / len(errors)
    source = training.in_memory(X, y, "ny", columns={"protected": protected})
    for rows in (source, Blocks(source.batch, 21)):
        weights = training.fit(load_spec(spec), rows, training.Options()).weights
        np.testing.assert_allclose(np.hstack([*weights.values()]), a, rtol=1e-12)


def test_an_offset_moves_the_kinks_of_a_loss():
    X, _, _ = table()
    offset, t = X[:, 0] ** 2, X[:, 0] ** 2 + X[:, 1] + np.random.default_rng(1).normal(size=400)
    spec = {
        "task": "regression",
        "columns": {"offset": "real"},
        "discriminant": {"weights": {"w[i]": 0, "w0": 0}, "g": "offset + w0 + sum(i, w[i]*x[i])"},
        "criterion": {"loss": "abs(t - g)"},
        "update": "auto",
    }
    model = prspec.Regressor(spec).fit(X, t, columns={"offset": offset})
    assert "duality gap" in model.stop_reason_
    np.testing.assert_allclose(
        model.coef_, QuantileRegressor(alpha=0).fit(X, t - offset).coef_, atol=1e-6
    )
