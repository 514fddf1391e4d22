"""Training on blocks gives what training in memory does."""

from contextlib import closing

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from prspec import training
from prspec.data.batch import Batch
from prspec.data.streaming.spill import Spill
from prspec.errors import DataError
from prspec.language import load_spec
from prspec.training import Options

pytestmark = pytest.mark.usefixtures("small_blocks")


def data_for(spec, X, y):
    if spec.task == "regression":
        return training.in_memory(X, X @ np.arange(X.shape[1]) + y)
    return training.in_memory(X, y, tuple(map(str, range(y.max() + 1))))


def in_blocks(spec, data, **options):
    with closing(Spill(data.width, data.labels)) as spill:
        spill.append(data.batch)
        assert len(spill) > 3
        return training.fit(spec, spill, Options(**options))


def both(spec, X, y, **options):
    spec = load_spec(spec)
    data = data_for(spec, X, y)
    return in_blocks(spec, data, **options), training.fit(spec, data, Options(**options))


def flat(fitted):
    return np.concatenate([np.ravel(array) for array in fitted.weights.values()])


@pytest.mark.parametrize(
    ("spec", "classes", "options"),
    [
        ("logistic", 2, {"class_weight": "balanced"}),
        ("logistic", 3, {"multiclass": "one-vs-one"}),
        ("least-squares", 2, {}),
        ("lasso", 2, {"constants": {"lambda": 0.3}}),
        ("softmax", 3, {}),
    ],
)
def test_auto_reaches_the_same_minimum_on_sorted_rows(blobs, spec, classes, options):
    X, y = blobs(classes=classes)
    order = np.argsort(y, kind="stable")
    blocks, whole = both(spec, X[order], y[order], tol=1e-12, **options)
    if spec == "softmax":  # J stays as it is when all biases shift together
        for fitted in (blocks, whole):
            fitted.weights["w0"] -= fitted.weights["w0"].mean()
    assert blocks.report.converged
    assert blocks.report.criterion == pytest.approx(whole.report.criterion, rel=1e-11)
    np.testing.assert_allclose(flat(blocks), flat(whole), atol=1e-6)
    np.testing.assert_array_equal(flat(blocks) == 0, flat(whole) == 0)
    np.testing.assert_allclose(blocks.class_totals, whole.class_totals)


def test_a_column_of_timestamps_does_not_hide_the_minimum(blobs):
    X, y = blobs()
    dated = both("lasso", X + np.array([0, 0, 0, 1.7e9]), y, constants={"lambda": 0.3})
    assert dated[0].report.converged
    np.testing.assert_allclose(dated[0].weights["w"], dated[1].weights["w"], atol=1e-5)


def test_a_kinked_loss_reaches_the_certified_minimum(blobs):
    blocks, whole = both("hinge", *blobs(), tol=1e-7)
    assert blocks.report.converged
    assert blocks.report.criterion == pytest.approx(whole.report.criterion, rel=1e-6)


@pytest.mark.parametrize("by_class", [False, True])
def test_a_pilot_run_still_ends_at_scikit_learns_answer(blobs, monkeypatch, by_class):
    monkeypatch.setattr("prspec.data.streaming.spill.BATCH_VALUES", 60_000)
    X, y = blobs(40_000)
    X, y = (X[np.argsort(y)], np.sort(y)) if by_class else (X, y)
    spec = load_spec("logistic")
    fitted = in_blocks(spec, data_for(spec, X, y), tol=1e-13, constants={"lambda": 1e-3})
    peer = LogisticRegression(C=1 / 40, solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(fitted.weights["w"], peer.coef_[0], atol=1e-6)


def test_a_repeated_column_gets_the_solution_of_least_norm(blobs):
    X, y = blobs()
    blocks, whole = both("least-squares", np.column_stack([X, X[:, 1]]), y)
    np.testing.assert_allclose(flat(blocks), flat(whole), atol=1e-9)


def test_too_many_weights_for_a_matrix(blobs, monkeypatch):
    monkeypatch.setattr("prspec.solvers.hessians.MOST_WITH_DESIGN", 2)
    blocks, whole = both("logistic", *blobs(), tol=1e-12)
    assert blocks.report.criterion == pytest.approx(whole.report.criterion, rel=1e-10)


@pytest.mark.parametrize(
    ("spec", "classes"), [("perceptron", 2), ("perceptron-pocket", 2), ("kesler", 3)]
)
def test_a_cyclic_rule_takes_the_very_same_steps(blobs, spec, classes):
    blocks, whole = both(spec, *blobs(classes=classes), epochs=4, order="cyclic")
    np.testing.assert_array_equal(flat(blocks), flat(whole))
    assert blocks.report.updates == whole.report.updates > 0


@pytest.mark.parametrize("batch_size", [32, 450])
def test_mini_batches_reach_across_blocks(blobs, batch_size):
    options = {"order": "cyclic", "batch_size": batch_size, "constants": {"hidden": 5}}
    blocks, whole = both("mlp", *blobs(classes=3), epochs=3, class_weight=[1, 2, 3], **options)
    np.testing.assert_allclose(flat(blocks), flat(whole), rtol=1e-9)
    for ours, theirs in zip(blocks.report.history, whole.report.history, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-10)


@pytest.mark.parametrize("rule", ["newton", "gradient-descent"])
def test_batch_rules(blobs, rule):
    spec = {"extends": "logistic", "update": {"rule": rule}}
    blocks, whole = both(spec, *blobs(), epochs=4)
    np.testing.assert_allclose(flat(blocks), flat(whole), rtol=1e-10)


@pytest.mark.parametrize("options", [{}, {"order": "random"}, {"average": True}])
def test_shuffling_mends_a_file_sorted_by_class(blobs, options):
    X, y = blobs(3000, classes=3)
    X, y = X[np.argsort(y)], np.sort(y)
    spec, own = load_spec("mlp"), {"epochs": 3, "constants": {"hidden": 5, "eta": 0.05}}
    data = data_for(spec, X, y)
    in_order = in_blocks(spec, data, order="cyclic", **own).report.criterion
    in_memory = training.fit(spec, data, Options(**own)).report.criterion
    shuffled = in_blocks(spec, data, **own | options).report.criterion
    assert shuffled < 1.15 * in_memory < 0.7 * in_order


def test_a_shuffled_epoch_has_every_row_once_in_blocks_like_the_whole():
    with closing(Spill(1, "ab")) as spill:
        spill.append(Batch.of(np.arange(3001.0)[:, None], target=np.arange(3001) > 1000))
        *_, blocks = spill.chain(lambda seen, b: [*seen, b], [], 0, np.random.default_rng(0))
    assert sorted(np.vstack([block.X for block in blocks])[:, 0]) == list(range(3001))
    for block in blocks:
        np.testing.assert_array_equal(block.X[:, 0], block.places)
        assert block.target.mean() == pytest.approx(2 / 3, abs=0.05)


def test_early_stopping_holds_the_same_rows_out_in_every_epoch(blobs):
    X, y = blobs(classes=3)
    spec = load_spec("mlp")
    still = {"constants": {"hidden": 5, "eta": 0}, "holdout": 0.3, "epochs": 3, "tol": 0}
    moving = in_blocks(spec, data_for(spec, X, y), **still | {"constants": {"eta": 1e-13}})
    held = [record["held_out"] for record in moving.report.history]
    assert held == pytest.approx(held[:1] * 3, rel=1e-9)
    assert moving.report.updates == pytest.approx(3 * 700 / 32, abs=6)


def test_densities_from_merged_statistics(blobs):
    X, y = blobs(classes=3)
    X, y = X[np.argsort(y)] + 1e6, np.sort(y)
    blocks, whole = both("naive-gaussian", X, y)
    peer = GaussianNB(var_smoothing=0).fit(X, y)
    np.testing.assert_allclose(flat(blocks), np.append(peer.theta_, peer.var_), rtol=1e-9)
    assert blocks.report.criterion == pytest.approx(whole.report.criterion, rel=1e-9)


def test_a_density_without_a_closed_form(blobs):
    discriminant = {
        "parameters": {"m[i]": "real"},
        "log_density": "sum(i, -(x[i] - m[i]) - 2*softplus(m[i] - x[i]))",
    }
    spec = {"task": "multiclass", "discriminant": discriminant, "criterion": "likelihood"}
    blocks, whole = both(spec, *blobs(), tol=1e-12)
    assert blocks.report.criterion == pytest.approx(whole.report.criterion, rel=1e-10)


def test_a_bad_value_is_named_by_its_row_in_the_whole(blobs):
    X, y = blobs()
    X[777, 2] = np.nan
    for spec in map(load_spec, ["logistic", "perceptron", "naive-gaussian"]):
        with pytest.raises(DataError, match="NaN in row 777, column 2"):
            in_blocks(spec, data_for(spec, X, y))


def test_what_cannot_be_done_says_so(blobs):
    data = data_for(load_spec("knn"), *blobs())
    with pytest.raises(DataError, match="neither streamed nor distributed"):
        in_blocks(load_spec("knn"), data)
    with pytest.raises(DataError, match="averaging is for rules"):
        in_blocks(load_spec("logistic"), data, average=True)
    with pytest.raises(DataError, match="averaging applies"):
        training.fit(load_spec("perceptron"), data, Options(average=True))
