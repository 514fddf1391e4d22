"""What is drawn is compared with what it should show, through the artists' own coordinates."""

import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet
from matplotlib.text import Text
from scipy.special import expit
from scipy.stats import norm
from sklearn.datasets import load_iris
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import prspec
from prspec import Classifier, plot
from prspec.plot.style import colour, tint

pytestmark = pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")

AWKWARD = ["$5 to $\\bad", "<script>alert(1)</script>", "_under"]


def curve(ax):
    return next(line for line in ax.lines if line.get_gid() == "loss").get_data()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def contour_points(ax, level=0):
    """The vertices of each set of lines at this level."""
    sets = [c for c in ax.collections if isinstance(c, ContourSet) and not c.filled]
    return [c.get_paths()[[*c.levels].index(level)].vertices for c in sets if level in c.levels]


def shaded_class(ax, points, classes):
    """Which class's colour the picture has at each point, with only the regions showing."""
    for artist in [*ax.lines, *(c for c in ax.collections if not c.filled)]:
        artist.set_visible(False)
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    x, y = ax.transData.transform(points).astype(int).T
    pixels = np.asarray(canvas.buffer_rgba())[::-1][y, x, :3] / 255
    shades = np.array([to_rgb(tint(colour(place))) for place in range(classes)])
    return np.abs(pixels[:, None] - shades).sum(axis=2).argmin(axis=1)


@pytest.mark.parametrize(
    ("derivative", "expected"),
    [
        (0, lambda m: np.logaddexp(0, -m)),
        (1, lambda m: -expit(-m)),
        (2, lambda m: expit(m) * expit(-m)),
    ],
)
def test_the_logistic_loss_and_its_derivatives(ax, derivative, expected):
    margin, height = curve(plot.loss("logistic", derivative=derivative, ax=ax))
    np.testing.assert_allclose(height, expected(margin), rtol=1e-12)


def test_the_loss_of_a_pipeline_has_its_constants(ax):
    pipeline = make_pipeline(StandardScaler(), Classifier("focal", {"gamma": 0}))
    margin, height = curve(plot.loss(pipeline, ax=ax))
    np.testing.assert_allclose(height, np.logaddexp(0, -margin), rtol=1e-12)


def test_a_jump_is_a_gap_at_the_kink(ax):
    margin, slope = curve(
        plot.loss("perceptron-margin", derivative=1, constants={"b": 0.37}, ax=ax)
    )
    (gap,) = np.flatnonzero(np.isnan(slope))
    np.testing.assert_allclose(margin[[gap - 1, gap + 1]], 0.37, atol=1e-9)
    assert (set(slope[:gap]), set(slope[gap + 1 :])) == ({-1}, {0})


def test_a_loss_that_treats_the_classes_apart_gets_a_curve_for_each(ax):
    plot.loss({"extends": "logistic", "criterion": {"loss": "(1 + t)*softplus(-z*g)"}}, ax=ax)
    positive, negative = (line.get_ydata() for line in ax.lines if line.get_gid())
    np.testing.assert_allclose(positive, 2 * negative)
    assert legend(ax) == ["spec, z = +1", "spec, z = -1"]


@pytest.mark.parametrize(
    "model",
    [
        Classifier("logistic"),
        Classifier("logistic", multiclass="one-vs-one"),
        Classifier("logistic", costs=[[0, 1, 1], [9, 0, 9], [1, 1, 0]]),
        make_pipeline(StandardScaler(), Classifier("svm-gaussian")),
        Classifier("gaussian-ml"),
        Classifier("knn", {"k": 4}),
        make_pipeline(StandardScaler(), Classifier("logistic", priors=[0.8, 0.1, 0.1])),
    ],
)
def test_regions_show_what_predict_says(ax, blobs, model):
    X = blobs[0] * [1, 100] + 50
    plot.decision_regions(model.fit(X, blobs[1]), X, blobs[1], ax=ax)
    points = np.random.default_rng(1).uniform(X.min(axis=0), X.max(axis=0), (500, 2))
    # Neighbours make stripes thinner than a pixel, which no picture can show.
    pixel = [0, np.ptp(X[:, 1]) / 400]
    points = points[model.predict(points - pixel) == model.predict(points + pixel)]
    assert np.mean(shaded_class(ax, points, 3) == model.predict(points)) > 0.98


def test_the_projection_of_a_linear_model_loses_no_decision(ax):
    X, y = load_iris(return_X_y=True)
    model = Classifier("logistic").fit(X, y)
    plot.decision_regions(model, X, y, ax=ax)
    points = np.vstack([line.get_xydata() for line in ax.lines])
    assert "4 features" in ax.get_title("left")
    assert "every sample" in ax.get_title("left")
    assert np.mean(shaded_class(ax, points, 3) == model.predict(X)) > 0.98


def test_a_slice_says_how_much_it_gets_wrong(ax):
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = Classifier("logistic").fit(X, y)
    plot.decision_regions(model, X, y, features=["sepal width (cm)", 0], ax=ax)
    held = X.assign(**{name: X[name].mean() for name in X.columns[2:]})
    share = int(100 * np.mean(model.predict(held) == model.predict(X)))
    assert f"for {share}% of the samples" in ax.get_title("left")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("sepal width (cm)", "sepal length (cm)")


def test_pairwise_boundaries_are_where_two_scores_tie(ax, blobs):
    model = Classifier("logistic").fit(*blobs)
    lines = contour_points(plot.pairwise_boundaries(model, *blobs, ax=ax))[-6:]
    for place, (i, j) in enumerate(itertools.combinations(range(3), 2)):
        whole, active = map(model.decision_function, lines[2 * place : 2 * place + 2])
        np.testing.assert_allclose(whole[:, i], whole[:, j], atol=1e-9)
        np.testing.assert_allclose(active[:, i], active.max(axis=1), atol=1e-9)
        assert len(active) < len(whole)


def test_boundaries_of_several_models(ax, blobs):
    X, y = blobs[0], blobs[1] == 1
    models = [Classifier("logistic", {"lambda": value}).fit(X, y) for value in (0.01, 1)]
    for model, line in zip(
        models, contour_points(plot.boundaries(models, X, y, ax=ax)), strict=True
    ):
        np.testing.assert_allclose(model.decision_function(line), 0, atol=1e-9)
    assert legend(ax)[2:] == ["logistic, lambda = 0.01", "logistic, lambda = 1"]


def test_margins_and_support_vectors_are_those_of_libsvm(ax, blobs):
    X, y = blobs[0], blobs[1] == 1
    peer = SVC(gamma=0.5, tol=1e-9).fit(X, y)
    plot.margins(Classifier("svm-gaussian").fit(X, y), X, y, ax=ax)
    for level in (-1, 0, 1):
        (line,) = contour_points(ax, level)
        np.testing.assert_allclose(peer.decision_function(line), level, atol=2e-3)
    np.testing.assert_array_equal(ax.lines[-1].get_xydata(), X[np.sort(peer.support_)])


def test_other_samples_are_not_ringed_as_support_vectors(ax, blobs):
    X, y = blobs[0], blobs[1] == 1
    model = Classifier("svm-gaussian").fit(X, y)
    plot.margins(model, X + 0.5, y, ax=ax)
    inside = (2 * y - 1) * model.decision_function(X + 0.5) <= 1
    np.testing.assert_array_equal(ax.lines[-1].get_xydata(), X[inside] + 0.5)
    assert "support vectors" not in legend(ax)


def test_densities_are_the_fitted_gaussians(ax, blobs):
    X, y = blobs
    plot.densities(Classifier("gaussian-ml").fit(X, y), X, y, ax=ax)
    for place, line in enumerate(contour_points(ax, -2)):
        offsets, covariance = line - X[y == place].mean(axis=0), np.cov(X[y == place].T, bias=True)
        squared = np.sum(offsets @ np.linalg.inv(covariance) * offsets, axis=1)
        np.testing.assert_allclose(squared, 4, rtol=2e-3)
    assert place == 2


def test_a_density_over_one_feature_is_in_the_users_units(ax, blobs):
    x, y = 100 * blobs[0][:, :1], blobs[1]
    plot.densities(Classifier("gaussian-ml").fit(x, y), x, y, ax=ax)
    across, height = ax.lines[-1].get_data()
    np.testing.assert_allclose(height, norm.pdf(across, x[y == 2].mean(), x[y == 2].std()))
    peak = max(line.get_ydata().max() for line in ax.lines[-3:])
    ax.clear()
    plot.densities(
        make_pipeline(StandardScaler(), Classifier("gaussian-ml")).fit(x, y), x, y, ax=ax
    )
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), height / peak)
    assert "relative" in ax.get_ylabel()


def test_a_mixture_shows_its_weighted_components(ax, blobs):
    x, y = blobs[0][:, :1], blobs[1]
    plot.densities(model := Classifier("gaussian-mixture").fit(x, y), x, y, ax=ax)
    P, mu, Sigma = (array.ravel() for array in model.weights_.values())
    for m, (across, height) in enumerate(line.get_data() for line in ax.lines[-6:]):
        np.testing.assert_allclose(
            height, P[m] * norm.pdf(across, mu[m], Sigma[m] ** 0.5), atol=1e-12
        )


def test_where_the_formulas_have_no_value_is_left_blank(ax, blobs):
    model = Classifier("logistic")
    X = np.exp(blobs[0] / 2)
    with np.errstate(invalid="ignore"):
        pipeline = make_pipeline(FunctionTransformer(np.log), model).fit(X, blobs[1])
        plot.decision_regions(pipeline, X, blobs[1], ax=ax)
    assert "no score here" in legend(ax)
    assert np.mean(shaded_class(ax, X, 3) == pipeline.predict(X)) > 0.95


def test_weight_space_shows_the_path_the_region_and_the_contours(ax):
    x, z = np.array([-1, 0.5, 2, 3]), np.array([-1, -1, 1, 1])
    trace = prspec.trace("perceptron", x[:, None], z, initial_weights=[1, -1], updates_only=True)
    plot.weight_space(trace, ax=ax)
    Y = z[:, None] * np.column_stack([np.ones(4), x])
    assert any(np.array_equal(line.get_xydata(), trace.runs[0].path) for line in ax.lines)
    points = np.random.default_rng(0).uniform(
        *zip(ax.get_xlim(), ax.get_ylim(), strict=True), (999, 2)
    )
    solves = (points @ Y.T > 0).all(axis=1)
    assert solves.any()
    np.testing.assert_array_equal(ax.patches[0].get_path().contains_points(points), solves)
    for level in ax.collections[0].levels[2:]:
        J = np.maximum(0, -contour_points(ax, level)[0] @ Y.T).sum(axis=1)
        np.testing.assert_allclose(J, level, rtol=0.05)


def test_inseparable_samples_have_no_solution_region(ax):
    plot.weight_space(prspec.trace("perceptron", [[0], [1], [2]], [0, 1, 0], epochs=5), ax=ax)
    assert not ax.patches
    assert "no solution in view" in legend(ax)


def test_results_show_the_models_numbers(ax, blobs):
    model = Classifier("logistic").fit(*blobs)
    plot.confusion(model, *blobs, ax=ax)
    expected = confusion_matrix(blobs[1], model.predict(blobs[0]))
    assert [int(text.get_text()) for text in ax.texts] == expected.ravel().tolist()
    ax.clear()
    np.testing.assert_array_equal(plot.weights(model, ax=ax).images[0].get_array(), model.coef_)
    ax.clear()
    heights = plot.learning_curve(model, ax=ax).lines[0].get_ydata()
    assert list(heights) == [record["criterion"] for record in model.history_]


@pytest.mark.parametrize("name", ["decision_regions", "confusion", "weights"])
def test_names_stay_plain_and_nothing_overlaps(ax, blobs, name):
    X, y = pd.DataFrame(blobs[0], columns=["$a_{$", "_b"]), np.array(AWKWARD)[blobs[1]]
    model = Classifier("logistic").fit(X, y)
    getattr(plot, name)(model, *(() if name == "weights" else (X, y)), ax=ax)
    FigureCanvasAgg(ax.figure).draw()  # as mathematics, these names would not parse
    texts = [
        t for t in ax.findobj(Text) if t.get_visible() and t.get_text() and not t.get_rotation()
    ]
    assert set(AWKWARD) <= {text.get_text() for text in texts}
    assert ax.get_xlabel() and ax.get_ylabel()
    named = [t.get_window_extent() for t in texts if t.get_text() in AWKWARD]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(named, 2))
    for box in named:
        assert not box.overlaps(ax.bbox)
        assert ax.figure.bbox.contains(*box.min) and ax.figure.bbox.contains(*box.max)


def test_bad_calls_name_their_cause(ax, blobs):
    model = Classifier("logistic").fit(*blobs)
    for draw, cause in [
        (lambda: plot.decision_regions(Classifier(), *blobs), "Has `fit` been called"),
        (lambda: plot.decision_regions(model), "give X and y"),
        (lambda: plot.decision_regions(model, *blobs, features=[0, 2]), "no feature `2`"),
        (lambda: plot.confusion(model, blobs[0], blobs[1][1:]), "y has the shape"),
        (lambda: plot.confusion(model, blobs[0], blobs[1].astype(str)), "no label in y"),
        (lambda: plot.densities(model, *blobs), "does not state a density"),
        (lambda: plot.weights(model, "w1"), "learned no `w1`"),
        (lambda: plot.loss("focal", constants={"gama": 1}), "Did you mean `gamma`"),
        (lambda: plot.weight_space(prspec.trace("logistic", *blobs)), "here there are 9"),
    ]:
        with pytest.raises(prspec.DataError, match=cause):
            draw()
