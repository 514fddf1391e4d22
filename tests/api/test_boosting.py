"""Objectives, against the built-in ones of the real libraries."""

import pickle

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.metrics import log_loss

import prspec
from prspec.api.boosting import Objective
from prspec.language import load_spec

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
SIGNAL = X[:, 0] - X[:, 1] * X[:, 2] + RNG.normal(0, 0.5, 400)
WEIGHT = RNG.uniform(0.2, 3, 400)
LABELS = {
    "binary": 1 * (SIGNAL > 0),
    "multiclass": np.digitize(SIGNAL, [-1, 0, 1]),
    "value": SIGNAL,
}
BUILT_IN = {
    "binary": ("binary:logistic", "binary"),
    "multiclass": ("multi:softprob", "multiclass"),
    "value": ("reg:squarederror", "regression"),
}
XGB = {"max_depth": 3, "n_jobs": 1}
LGB = {"num_leaves": 6, "n_jobs": 1, "verbose": -1, "boost_from_average": False}


@pytest.fixture(params=LABELS)
def case(request, regression_spec):
    kind = request.param
    spec = {"binary": "logistic", "multiclass": "softmax", "value": regression_spec}[kind]
    classes = {"num_class": 4} if kind == "multiclass" else {}
    return prspec.load(spec), LABELS[kind], BUILT_IN[kind], classes


def same_scores(ours, theirs):
    assert np.abs(theirs).max() > 0.5
    np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_xgboost_gives_the_trees_of_its_built_in_objective(case, weight):
    model, y, (built_in, _), classes = case
    objective, start = model.objective("xgboost"), np.zeros((len(y), *classes.values()))
    data = xgboost.DMatrix(X, y, weight=weight, base_margin=start)
    theirs = xgboost.train(XGB | classes | {"objective": built_in}, data, 8)
    expected = theirs.predict(data, output_margin=True)
    native = xgboost.train(XGB | classes, data, 8, obj=objective)
    same_scores(native.predict(data, output_margin=True), expected)
    kind = xgboost.XGBRegressor if model.spec.task == "regression" else xgboost.XGBClassifier
    wrapped = clone(kind(objective=objective, n_estimators=8, **XGB))
    wrapped.fit(X, y, sample_weight=weight, base_margin=start)
    same_scores(wrapped.predict(X, output_margin=True, base_margin=start), expected)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
def test_lightgbm_gives_the_trees_of_its_built_in_objective(case, weight):
    model, y, (_, built_in), classes = case
    objective = model.objective("lightgbm")

    def scores(chosen):
        data = lightgbm.Dataset(X, y, weight=weight)
        booster = lightgbm.train(LGB | classes | {"objective": chosen}, data, 12)
        return booster.predict(X, raw_score=True)

    same_scores(scores(objective), scores(built_in))
    kind = lightgbm.LGBMRegressor if model.spec.task == "regression" else lightgbm.LGBMClassifier
    wrapped = kind(objective=objective, n_estimators=12, **LGB).fit(X, y, sample_weight=weight)
    restored = pickle.loads(pickle.dumps(wrapped))
    same_scores(restored.booster_.predict(X, raw_score=True), scores(built_in))


def test_row_weights_do_what_scale_pos_weight_cannot():
    y, logistic = LABELS["binary"], prspec.load("logistic")

    def of_xgboost(own, weight=None, **more):
        data = xgboost.DMatrix(X, y, weight=weight, base_margin=np.zeros(len(y)))
        more["tree_method"] = "exact"  # the bins of the others depend on the weights
        more |= {} if own else {"objective": "binary:logistic"}
        booster = xgboost.train(
            XGB | more, data, 5, obj=logistic.objective("xgboost") if own else None
        )
        return booster.predict(data, output_margin=True)

    def of_lightgbm(own, weight=None, **more):
        more["objective"] = logistic.objective("lightgbm") if own else "binary"
        booster = lightgbm.train(LGB | more, lightgbm.Dataset(X, y, weight=weight), 5)
        return booster.predict(X, raw_score=True)

    for scores in (of_xgboost, of_lightgbm):
        same_scores(scores(True, scale_pos_weight=3), scores(True))
        same_scores(scores(True, np.where(y, 3, 1)), scores(False, scale_pos_weight=3))


def test_the_mean_loss_serves_as_a_metric_in_all_four_interfaces():
    model, y, rows = prspec.load("logistic"), LABELS["binary"], (X, LABELS["binary"])

    def check(history, scores):
        expected = log_loss(y, expit(scores.astype(float)), sample_weight=WEIGHT)
        assert next(iter(history.values()))["mean_loss"][-1] == pytest.approx(expected, abs=1e-5)

    f, data, history = model.objective("xgboost"), xgboost.DMatrix(*rows, weight=WEIGHT), {}
    watch = {"evals": [(data, "own")], "evals_result": history, "verbose_eval": False}
    booster = xgboost.train(XGB, data, 3, obj=f, custom_metric=f.mean_loss, **watch)
    check(history, booster.predict(data, output_margin=True))
    clf = xgboost.XGBClassifier(objective=f, eval_metric=f.mean_loss, n_estimators=3, **XGB)
    clf.fit(*rows, eval_set=[rows], sample_weight_eval_set=[WEIGHT], verbose=False)
    check(clf.evals_result(), clf.predict(X, output_margin=True))

    f, data, history = model.objective("lightgbm"), lightgbm.Dataset(*rows, weight=WEIGHT), {}
    watch = {"valid_sets": [data], "callbacks": [lightgbm.record_evaluation(history)]}
    booster = lightgbm.train(LGB | {"objective": f}, data, 3, feval=f.mean_loss, **watch)
    check(history, booster.predict(X, raw_score=True))
    clf = lightgbm.LGBMClassifier(objective=f, n_estimators=3, **LGB)
    watch = {"eval_X": X, "eval_y": y, "eval_sample_weight": [WEIGHT], "eval_metric": f.mean_loss}
    clf.fit(*rows, WEIGHT, **watch)
    check(clf.evals_result_, clf.booster_.predict(X, raw_score=True))


def test_negative_curvature_is_replaced_and_positive_curvature_is_kept():
    def loss(g):
        return expit(-g) ** 3 * np.logaddexp(0, -g)

    model, g, h = prspec.load("focal"), np.linspace(-9, 4, 53), 1e-4
    y = np.ones_like(g)
    slope, exact = model.objective("xgboost", {"gamma": 3}, "exact")(y, g)
    np.testing.assert_allclose(slope, (loss(g + h) - loss(g - h)) / (2 * h), atol=1e-7)
    np.testing.assert_allclose(exact, (loss(g + h) - 2 * loss(g) + loss(g - h)) / h**2, atol=2e-6)
    concave = exact < 0
    assert 5 < concave.sum() < 40
    safe = model.objective("xgboost", {"gamma": 3})(y, g)[1]
    np.testing.assert_array_equal(safe[~concave], exact[~concave])
    np.testing.assert_allclose(safe[concave], np.maximum(-exact, slope**2 / loss(g))[concave])


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_robust_loss_learns_from_a_start_where_it_has_no_curvature(library):
    objective, y = prspec.load("huber").objective(library), 100 + 10 * SIGNAL
    assert not prspec.load("huber").objective(library, curvature="exact")(y, 0 * y)[1].any()
    if library == "xgboost":
        trees = xgboost.XGBRegressor(objective=objective, base_score=0, **XGB)
    else:
        trees = lightgbm.LGBMRegressor(objective=objective, **LGB)
    assert trees.fit(X, y).score(X, y) > 0.6


def stated(loss):
    return {"extends": "least-squares", "criterion": {"loss": loss}}


def start_of(spec, y, weight=None):
    return Objective(load_spec(spec), "lightgbm", curvature=1).start(y, weight)


def test_the_start_is_the_constant_with_the_least_loss(regression_spec):
    binary, classes, t = LABELS["binary"], LABELS["multiclass"], 1e6 + SIGNAL[1:]
    share, logs = np.average(binary, weights=WEIGHT), np.log(np.bincount(classes, WEIGHT))
    assert start_of("logistic", binary, WEIGHT) == pytest.approx(np.log(share / (1 - share)))
    np.testing.assert_allclose(start_of("softmax", classes, WEIGHT), logs - logs.mean())
    assert start_of(regression_spec, t) == pytest.approx(t.mean(), rel=1e-13)
    assert start_of(stated("abs(t - g)"), t) == pytest.approx(np.median(t), rel=1e-13)
    assert start_of("poisson", 1e4 * classes) == pytest.approx(np.log(1e4 * classes.mean()))
    assert start_of("hinge", [0, 0, 1]) == pytest.approx(-1)
    with pytest.raises(prspec.DataError, match="a class has no sample"):
        start_of("logistic", [0, 1], [1, 0])


def test_the_start_is_the_deepest_of_several_dips():
    t = [0, 0, 499.9, 500, 500.1, 9000, 9000]
    assert start_of(stated("1 - exp(-(t - g)^2)"), t) == pytest.approx(500)


@pytest.mark.parametrize(("y", "lead"), [([0, 1, 1, 1, 2], 1), ([0, 0, 1, 1, 2], 0)])
def test_a_kinked_loss_of_many_classes_starts_at_its_corner(y, lead):
    loss = "max(0, 1 + max_over(c != label, g[c]) - g[label])"
    start = start_of({"extends": "softmax", "criterion": {"p[c]": "g[c]", "loss": loss}}, y)
    assert start[1] - start[0] == pytest.approx(lead, abs=1e-6)


@pytest.mark.parametrize(("curvature", "unit"), [(1, 1), ("safe", 1), ("safe", 1e5)])
def test_a_straight_loss_learns_targets_that_are_far_from_the_start(curvature, unit):
    model, t = prspec.load(stated("abs(t - g)")), unit * (20 + X @ [3, 1, 2, 0])
    for trees in (
        lightgbm.LGBMRegressor(objective=model.objective("lightgbm", None, curvature), **LGB),
        xgboost.XGBRegressor(objective=model.objective("xgboost", None, curvature), **XGB),
    ):
        assert trees.fit(X, t).score(X, t) > 0.7


def test_a_loss_without_curvature_needs_a_stated_one():
    model = prspec.load("perceptron")
    with pytest.raises(prspec.SpecError, match="curvature=1"):
        model.objective("xgboost")
    slope, curvature = model.objective("xgboost", curvature=1)([1, 0, -0.0], [2, 2, -2], [1, 3, 1])
    assert (slope.tolist(), curvature.tolist()) == ([0, 3, 0], [1, 3, 1])


@pytest.mark.parametrize(
    ("spec", "labels", "scores", "complaint"),
    [
        ("logistic", [0, 2], [0, 0], "labels 0 and 1"),
        ("logistic", [-1, 0], [0, 0], "labels 0 and 1"),
        ("logistic", [0, 1], [[0, 0, 0]] * 2, "softmax"),
        ("logistic", [0, 1, 1], [0, 0], "3 labels"),
        ("softmax", [0, 3], [[0, 0, 0]] * 2, "labels 0 to 2"),
        ("softmax", [0, 1], [0, 0], "num_class"),
    ],
)
def test_labels_and_scores_must_fit_the_spec(spec, labels, scores, complaint):
    with pytest.raises(prspec.DataError, match=complaint):
        prspec.load(spec).objective("lightgbm")(labels, scores)


def test_what_cannot_be_an_objective_is_refused():
    with pytest.raises(prspec.SpecError, match="reads `y`"):
        Objective(load_spec("relaxation"), "xgboost")
    with pytest.raises(prspec.DataError, match="'xgboost' or 'lightgbm'"):
        prspec.load("logistic").objective("catboost")
    with pytest.raises(prspec.TrainingError, match="row 1"):
        prspec.load("logistic").objective("xgboost")([0, 1], [0, np.nan])


def test_the_trees_are_added_to_an_offset():
    exposure = WEIGHT * 3
    counts = np.random.default_rng(1).poisson(exposure * np.exp(X[:, 0] / 2))
    objective = prspec.load("poisson-rate").objective("xgboost", columns={"exposure": exposure})
    assert objective.start(counts) == pytest.approx(np.log(counts.sum() / exposure.sum()))
    data = xgboost.DMatrix(X, counts, base_margin=np.log(exposure))
    theirs = xgboost.train(XGB | {"objective": "count:poisson", "max_delta_step": 0}, data, 8)
    plain = xgboost.DMatrix(X, counts)
    ours = xgboost.train(XGB | {"base_score": 0}, plain, 8, obj=objective)
    same_scores(ours.predict(plain) + np.log(exposure), theirs.predict(data, output_margin=True))
    with pytest.raises(prspec.DataError, match="belong to other rows"):
        objective.mean_loss(counts[::-1], np.zeros(400))


def test_statistics_come_from_the_weighted_labels():
    y, g = LABELS["multiclass"], X
    priors = np.bincount(y, WEIGHT) / WEIGHT.sum()
    adjusted = prspec.load("logit-adjusted").objective("lightgbm")
    expected = prspec.load("softmax").objective("lightgbm")(y, g + np.log(priors), WEIGHT)
    np.testing.assert_allclose(adjusted(y, g, WEIGHT), expected, atol=1e-12)
    assert np.ptp(adjusted.start(y, WEIGHT)) < 1e-6


def test_several_targets_in_xgboost(multi_ridge):
    values = np.c_[SIGNAL, X[:, 3] + 2]
    objective, y = prspec.load("multilabel-logistic").objective("xgboost"), 1 * (values > 1)
    data = xgboost.DMatrix(X, y, weight=WEIGHT, base_margin=np.zeros((400, 2)))
    theirs = xgboost.train(XGB | {"objective": "binary:logistic"}, data, 8)
    ours = xgboost.train(XGB, data, 8, obj=objective)
    same_scores(ours.predict(data), theirs.predict(data, output_margin=True))
    np.testing.assert_allclose(expit(objective.start(y, WEIGHT)), np.average(y, 0, WEIGHT))
    constants = {"importance": [1, 3], "factor": [1, 2, 3]}
    slope, _ = prspec.load(multi_ridge).objective("xgboost", constants)(values, X[:, :2])
    np.testing.assert_allclose(slope, [1, 3] * (X[:, :2] + values.mean(axis=0) - values))


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("soft-f1", "no sum over the rows"),
        ("ordinal", "not supported for this `g`"),
        ("weibull", "reads `log_scale`"),
        ("multilabel-logistic", "not supported by LightGBM"),
        ("distillation", "reads the column `teacher`"),
    ],
)
def test_what_trees_cannot_stand_for_is_refused(spec, complaint):
    with pytest.raises(prspec.PrspecError, match=complaint):
        Objective(load_spec(spec), "lightgbm")


def test_a_loss_over_groups_takes_those_of_the_data_set():
    model, y = prspec.load("conditional-logit"), SIGNAL.reshape(100, 4)
    y, weight = 1.0 * (y == y.max(axis=1, keepdims=True)).ravel(), np.r_[0, WEIGHT[1:100]]
    query, each = np.arange(400) // 4, np.repeat(weight, 4)

    def by_hand(y, g, weight):
        p = softmax(g.reshape(100, 4), axis=1).ravel()
        return weight * (p - y), weight * p * (1 - p)

    ours, data = model.objective("xgboost"), xgboost.DMatrix(X, y, qid=query, weight=weight > 0)
    np.testing.assert_allclose(ours(X[:, 0], data), by_hand(y, X[:, 0], each > 0), atol=1e-12)
    assert ours.start(y) == 0 and ours.mean_loss(0 * y, data)[1] == pytest.approx(np.log(4) / 4)
    order = np.random.default_rng(0).permutation(400)
    labelled = model.objective("xgboost", groups=query.astype(str)[order])
    expected = np.array(by_hand(y, X[:, 0], each))[:, order]
    np.testing.assert_allclose(labelled(y[order], X[order, 0], each[order]), expected, atol=1e-12)

    ours, sizes = model.objective("lightgbm"), [4] * 100
    theirs = lightgbm.LGBMRegressor(objective=lambda y, g: by_hand(y, g, 1), n_estimators=8, **LGB)
    ranker = lightgbm.LGBMRanker(objective=ours, n_estimators=8, **LGB).fit(X, y, group=sizes)
    native = lightgbm.train(LGB | {"objective": ours}, lightgbm.Dataset(X, y, group=sizes), 8)
    for booster in (ranker, native):
        same_scores(booster.predict(X), theirs.fit(X, y).predict(X))


def test_cox_gives_nearly_the_trees_of_xgboost():
    time, event = np.argsort(np.argsort(-SIGNAL)) + 1.0, WEIGHT > 1
    data = xgboost.DMatrix(X, np.where(event, time, -time), base_margin=np.zeros(400))
    theirs = xgboost.train(XGB | {"objective": "survival:cox"}, data, 1)
    objective = prspec.load("cox").objective("xgboost", columns={"event": event})
    data.set_label(time)
    ours = xgboost.train(XGB, data, 1, obj=objective)
    np.testing.assert_allclose(ours.predict(data), theirs.predict(data, output_margin=True), 0.02)
