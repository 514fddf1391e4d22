"""Paths and leave-one-out, against published answers, scikit-learn and plain refits."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse, special
from sklearn import linear_model, metrics, model_selection

import prspec
from prspec.kernels.samples import Samples
from prspec.solvers import continuation, optimality
from prspec.solvers.coupled import objective_of
from prspec.solvers.hessians import Hessians
from prspec.training import paths
from prspec.training.problems import problem_for

#: Not shipped. Its curvature jumps, and is 0 for some rows.
UNSEEN = {
    "extends": "sparse-logistic",
    "criterion": {"loss": "max(0, 1 - z*g)^2", "penalty": "lambda * sum(i, abs(w[i]))"},
}


def table(rows, columns, seed=0):
    """Correlated columns with offsets and unequal scales, a target and labels."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + rng.standard_normal((rows, 1)) / 2
    scores = X[:, :4] @ [2, -1.5, 1, 0.5]
    X = X * rng.uniform(0.5, 2, columns) + 5 * rng.standard_normal(columns)
    return X, scores + rng.standard_normal(rows), 1 * (rng.random(rows) < special.expit(scores))


def slopes(path):
    return np.array([weights["w"] for weights in path.weights])


@pytest.fixture
def whole_fits(monkeypatch):
    """The values that the working sets have left to a whole fit."""
    values, fitted = [], paths.Fits.fitted

    def record(self, value, *more):
        values.append(value)
        return fitted(self, value, *more)

    monkeypatch.setattr(paths.Fits, "fitted", record)
    return values


def passes_the_final_check(fitted, X, target):
    problem = problem_for(fitted.spec, fitted.constants, Samples.of(X, target), fitted.n_classes)
    with paths.solving():
        objective = objective_of(problem)
        point = objective.at(objective.inward(problem.shapes.join(fitted.weights)))
        assert point.value == pytest.approx(fitted.report.criterion, rel=1e-10)
        hessian = Hessians(objective, lambda: None, sampled=False).at(point.weights)
        tolerance = optimality.tolerance(objective, point, 1e-6)
        return optimality.by_newton_decrement(hessian, objective, point, tolerance).passed


@pytest.mark.parametrize("shape", [(300, 12), (60, 700)])
def test_a_lasso_path_starts_at_zero_and_agrees_with_lars(shape, whole_fits):
    X, t, _ = table(*shape)
    path = prspec.path(prspec.Regressor("lasso"), X, t)
    centred = X - X.mean(axis=0), t - t.mean()
    knots, _, exact = linear_model.lars_path(*centred, method="lasso")
    assert len(path.values) == 100 and path.values[0] == pytest.approx(knots[0], rel=1e-8)
    assert path.nonzero[0] == 0 < path.nonzero[1]
    expected = np.array([np.interp(path.values, knots[::-1], row[::-1]) for row in exact]).T
    np.testing.assert_allclose(slopes(path), expected, atol=1e-7)
    assert path.converged.all() and not whole_fits and path.best is None


@pytest.mark.parametrize(
    ("spec", "shape", "form"),
    [
        ("sparse-logistic", (3000, 20), np.asarray),
        ("sparse-logistic", (120, 1600), np.float32),
        (UNSEEN, (120, 1600), np.asarray),
        ("elastic-net", (80, 500), lambda X: sparse.csr_array(X * (X % 1 < 0.2))),
    ],
)
def test_every_point_passes_the_check_of_a_fit(spec, shape, form, whole_fits):
    X, t, y = table(*shape)
    X, regression = form(X), spec == "elastic-net"
    estimator = (prspec.Regressor if regression else prspec.Classifier)(spec)
    path = prspec.path(estimator, X, t if regression else y)
    assert path.nonzero[0] == 0 < path.nonzero[1] and not whole_fits
    for fitted in path.fits[::3]:
        assert passes_the_final_check(fitted, X, t if regression else 2.0 * y - 1)


def test_repeated_columns_an_outlier_and_no_penalty():
    X, _, y = table(200, 8)
    X[:, 5], X[:, 6] = X[:, 0], X[:, 1] + X[:, 2]
    X[y.argmax(), 3] = 999999999
    values = [0.01, 0.3, 0, 0.001, 0.01]
    path = prspec.path(prspec.Classifier("sparse-logistic"), X, y, values=values)
    assert path.values.tolist() == values
    fits = [prspec.Classifier("sparse-logistic", {"lambda": value}).fit(X, y) for value in values]
    np.testing.assert_allclose(path.criteria, [fit.criterion_ for fit in fits], rtol=2e-6)


def test_a_single_wide_fit_takes_the_same_road(monkeypatch):
    X, t, _ = table(60, 700)
    found, solve = [], continuation.solve
    monkeypatch.setattr(continuation, "solve", lambda *a: found.append(solve(*a)) or found[0])
    ours = prspec.Regressor("lasso", {"lambda": 0.02}).fit(X, t)
    assert found[0].passed and ours.converged_
    peer = linear_model.LassoLars(0.02).fit(X, t)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-8)
    assert ours.intercept_ == pytest.approx(peer.intercept_)


def test_a_loss_with_little_curvature_stays_on_the_working_set(whole_fits):
    X, t, _ = table(40, 420)
    t *= 20
    loss = "where(abs(t - g) < 1, (t - g)^2/2, abs(t - g) - 1/2)"
    spec = {"extends": "lasso", "criterion": {**UNSEEN["criterion"], "loss": loss}}
    path = prspec.path(prspec.Regressor(spec), X, t, values=np.geomspace(0.5, 0.05, 10))
    # Where the curved rows are as few as the weights, rounding decides if a value is handed over.
    assert len(whole_fits) <= 1 and passes_the_final_check(path.fits[-1], X, t)


def test_the_lasso_of_glmnets_manual(reference_data):
    X, t = (np.loadtxt(reference_data / f"models/QuickStartExample{n}.dat") for n in "XY")
    no_bias = {"weights": {"w[i]": 0}, "g": "sum(i, w[i]*x[i])"}
    spec = {"extends": "lasso", "discriminant": no_bias}
    path = prspec.path(prspec.Regressor(spec), X, t, values=[1, 0.2, 8 / (2 * len(t))])
    w = path.weights[-1]["w"]
    published = [1.389118, 0.007991, 0.731234, 0.031119, -0.866793, -1.097528]
    np.testing.assert_allclose(w[[0, 1, 2, 3, 4, -1]], published, atol=2e-6)
    assert (np.flatnonzero(w == 0) + 1).tolist() == [9, 16, 17, 18, 19]


def test_groups_start_at_zero():
    X, t, _ = table(100, 6)
    group = np.array([0, 0, 0, 1, 1, 2])
    path = prspec.path(prspec.Regressor("group-lasso", {"group": group}), X, t)
    pulls = (t - t.mean()) @ X / len(t)
    top = max(np.sqrt(np.mean(pulls[group == k] ** 2)) for k in range(3))
    assert path.values[0] == pytest.approx(top, rel=1e-8)
    assert path.nonzero[0] == 0 < path.nonzero[1] and path.converged.all()


def test_folds_agree_with_scikit_learn():
    X, t, _ = table(90, 10)
    folds = model_selection.KFold(4, shuffle=True, random_state=1)
    estimator = prspec.Regressor("lasso")
    path = prspec.path(estimator, X, t, values=np.geomspace(2, 0.01, 12), cv=folds)
    peer = linear_model.LassoCV(alphas=path.values, cv=folds, tol=1e-12).fit(X, t)
    losses = peer.mse_path_ / 2
    np.testing.assert_allclose(path.scores, losses.mean(axis=1), rtol=1e-7)
    np.testing.assert_allclose(path.errors, losses.std(axis=1, ddof=1) / 2, rtol=1e-6)
    limit = path.scores.min() + path.errors[path.scores.argmin()]
    assert path.best == peer.alpha_ < path.one_se == path.values[path.scores <= limit].max()
    np.testing.assert_allclose(path.estimator.predict(X), peer.predict(X), atol=1e-7)
    assert path.estimator.constants == {"lambda": path.best}
    left, right = Figure().subplots(1, 2)
    drawn = [line.get_ydata()[::-1] for line in prspec.plot.coefficient_path(path, ax=left).lines]
    assert any(np.array_equal(line, slopes(path)[:, 0]) for line in drawn)
    band = prspec.plot.cv_curve(path, ax=right).collections[0].get_paths()[0].vertices[:, 1]
    assert band.min() == (path.scores - path.errors).min()
    assert not hasattr(estimator, "fitted_") and "one SE" in repr(path)


def test_a_constant_of_the_loss_is_scored_by_the_stated_loss():
    X, t, _ = table(60, 5)
    rest, held = np.arange(40), np.arange(40, 60)
    path = prspec.path(prspec.Regressor("huber"), X, t, "delta", [0.2, 5], [(rest, held)])
    stated = prspec.load("huber").spec.constants["delta"]
    for value, score in zip(path.values, path.scores, strict=True):
        model = prspec.Regressor("huber", {"delta": value}).fit(X[rest], t[rest])
        errors = t[held] - model.predict(X[held])
        assert score == pytest.approx(special.huber(stated, errors).mean(), rel=1e-6)
    mix = prspec.path(prspec.Regressor("elastic-net"), X, t, "l1_ratio")
    assert 0.7 < mix.values.max() <= 1


@pytest.mark.parametrize(("columns", "weighted"), [(6, False), (6, True), (90, True)])
def test_leave_one_out_is_exact_for_ridge(columns, weighted):
    X, t, _ = table(30, columns)
    weight = np.random.default_rng(1).uniform(0.2, 3, 30) if weighted else np.ones(30)
    ridge = prspec.Regressor("elastic-net", {"l1_ratio": 0})
    path = prspec.path(ridge, X, t, values=[3, 0.01], cv="loo", sample_weight=weight)
    for value, score in zip(path.values, path.scores, strict=True):
        errors = [
            linear_model.Ridge(value * weight[rest].sum())
            .fit(X[rest], t[rest], weight[rest])
            .predict(X[row])[0]
            - t[row[0]]
            for rest, row in model_selection.LeaveOneOut().split(X)
        ]
        assert score == pytest.approx(np.average(np.square(errors), weights=weight) / 2, rel=1e-9)


@pytest.mark.parametrize(
    ("spec", "classes"), [("sparse-logistic", 2), ("logistic", 3), ("softmax", 3)]
)
def test_leave_one_out_is_near_refitting(spec, classes):
    X, t, _ = table(60, 5)
    y = np.searchsorted(np.quantile(t, np.arange(1, classes) / classes), t + 2 * np.sin(9 * t))
    estimator, given = prspec.Classifier(spec, {"lambda": 0.02}), {"values": [0.02], "cv": "loo"}
    exact = model_selection.cross_val_predict(
        estimator, X, y, cv=model_selection.LeaveOneOut(), method="predict_proba"
    )
    left_out = metrics.log_loss(y, exact)
    optimism = left_out - metrics.log_loss(y, estimator.fit(X, y).predict_proba(X))
    for metric in ["log-loss"] + ["loss"] * (spec != "logistic"):
        path = prspec.path(estimator, X, y, metric=metric, **given)
        assert path.scores[0] == pytest.approx(left_out, abs=0.06 * optimism)


def test_leave_one_out_with_a_category_of_one_row():
    X, t, _ = table(40, 5)
    X[:, 4], t[0] = np.arange(40) == 0, 30
    scores = [
        prspec.path(prspec.Regressor("lasso"), X, t, values=[0.01], cv=cv).scores
        for cv in ("loo", model_selection.LeaveOneOut())
    ]
    np.testing.assert_allclose(*scores, rtol=1e-3)


@pytest.mark.parametrize(
    ("spec", "given", "message"),
    [
        ("perceptron", {}, "needs weights and `update: auto`"),
        ("logistic", {"over": "lamda"}, "no constant .*lambda"),
        ({"extends": "logistic", "criterion": {"loss": "exp(-z*g)"}}, {}, "reads `lambda`"),
        ("logistic", {"values": []}, "list of finite numbers"),
        ("logistic", {"cv": "all"}, "a number of folds"),
        ("logistic", {"cv": 1}, "a number of folds"),
        ("logistic", {"cv": "loo", "groups": np.arange(30) // 3}, "not supported with groups"),
        ("hinge", {"cv": "loo"}, "not supported for a loss with a kink"),
    ],
)
def test_refusals(spec, given, message):
    X, _, y = table(30, 4)
    with pytest.raises(prspec.DataError, match=message):
        prspec.path(prspec.Classifier(spec), X, y, **given)


def test_the_command_and_search_agree(command, tmp_path):
    model, page = tmp_path / "best.prspec", tmp_path / "path.html"
    common = "lasso", "sample:diabetes", "--standardize", "--cv", "4", "--metric", "rmse", "--json"
    files = "--out", model, "--report", page
    path = command("path", *common, "--values", "0.1..30:6", *files).result
    search = command("search", *common, "--grid", "lambda=0.1..30:6").result
    alone = command("train", *common, "--set", f"lambda={path['best']}").result
    assert path["scores"] == pytest.approx([result["mean"] for result in search["results"]])
    assert min(path["scores"]) == pytest.approx(alone["cv_rmse"])
    assert prspec.load_model(model).weights_["w"] == pytest.approx(alone["weights"]["w"])
    assert "The weights as lambda changes" in page.read_text()
