"""Labels follow stated probabilities, and what a run says about itself is true."""

import warnings

import numpy as np
import pytest

import prspec
from prspec.language import load_spec
from prspec.language.decisions import scores_decide
from prspec.training.repeats import depends_on_total_weight

CLOGLOG = {
    "task": "binary",
    "discriminant": "linear",
    "criterion": {"p": "1 - exp(-exp(g))", "loss": "-t*log(p) - (1 - t)*log(1 - p)"},
    "update": "auto",
    "predict": {"probability": "p"},
}
SEPARABLE = np.array([[1.0, 2], [2, 0], [3, 1], [2, 3]]), [1, 1, 2, 2]


def overlapping(classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=600)
    return rng.normal(size=(600, 2)) + 0.7 * np.column_stack([np.cos(2 * y), np.sin(2 * y)]), y


@pytest.mark.parametrize(
    ("spec", "classes", "strategy"),
    [
        (CLOGLOG, 2, None),
        (CLOGLOG, 4, "one-vs-rest"),
        (CLOGLOG, 4, "one-vs-one"),
        ("logistic", 4, "one-vs-one"),
        ("logistic", 4, "kesler"),
    ],
)
def test_the_label_is_the_most_probable_class(spec, classes, strategy):
    X, y = overlapping(classes)
    model = prspec.Classifier(spec, multiclass=strategy).fit(X, y)
    best, scores = model.predict_proba(X).argmax(axis=1), model.decision_function(X)
    np.testing.assert_array_equal(model.predict(X), best)
    np.testing.assert_array_equal(scores > 0 if classes == 2 else scores.argmax(axis=1), best)


def test_the_pocket_counts_the_mistakes_of_the_labels():
    X, y = overlapping(2)
    update = {"protocol": "batch", "rule": {"a": "a - grad"}, "keep": "best", "epochs": 5}
    with pytest.warns(prspec.TrainingWarning):
        model = prspec.Classifier(CLOGLOG | {"update": update}).fit(X, y)
    assert min(record["errors"] for record in model.history_) == np.sum(model.predict(X) != y)


@pytest.mark.parametrize(
    ("probability", "proved"),
    [
        ("sigmoid(g)", True),
        ("sigmoid(2*lambda*g)", True),
        ("1/2 + atan(g)/pi", True),
        ("(max(-1, min(1, g)) + 1)/2", True),
        ("sigmoid(-lambda*g)", False),
        ("sigmoid(g - 1)", False),
        ("sigmoid(g - g^3)", False),
        ("sigmoid(g*x[0])", False),
        ("1 - exp(-exp(g))", False),
    ],
)
def test_probabilities_are_skipped_only_where_the_score_must_agree(probability, proved):
    spec = load_spec({"extends": "logistic", "predict": {"probability": probability}})
    assert scores_decide(spec, spec.constants) == proved


def test_a_softmax_is_skipped_unless_it_treats_the_classes_differently():
    assert all(scores_decide(spec, spec.constants) for spec in map(load_spec, ["softmax", "mlp"]))
    shifted = "exp(g[c] + W[c,0]) / sum(m, exp(g[m] + W[m,0]))"
    spec = {
        "task": "multiclass",
        "discriminant": {"weights": {"W[c,i]": 0}, "g[c]": "sum(i, W[c,i]*y[i])"},
        "criterion": {"loss": "logsumexp(c, g[c]) - g[label]"},
        "update": "auto",
        "predict": {"probability[c]": shifted},
    }
    assert not scores_decide(load_spec(spec), {})


def ridge(reduce, factor):
    criterion = {"loss": "(t - g)^2", "penalty": f"{factor}*sum(i, w[i]^2)", "reduce": reduce}
    return {
        "task": "regression",
        "constants": {"c": 1, "off": 0},
        "discriminant": "linear",
        "criterion": criterion,
        "update": "auto",
    }


@pytest.mark.parametrize(
    ("spec", "depends"),
    [
        (ridge("sum", "c"), True),
        (ridge("mean", "c/(2*n)"), True),
        (ridge("mean", "c"), False),
        (ridge("sum", "c*n"), False),
        (ridge("sum", "off"), False),
        ("svm-gaussian", True),
        ("gaussian-bayes", True),
        ("gaussian-ml", False),
        ("parzen", False),
        ("perceptron", False),
        ("perceptron-margin", True),
    ],
)
def test_which_specs_depend_on_the_total_weight(spec, depends):
    spec = load_spec(spec)
    assert depends_on_total_weight(spec, spec.constants) == depends


def test_weights_that_add_up_to_one_are_noticed_where_they_matter():
    (X, y), weight = overlapping(2), np.full(600, 1 / 600)
    with pytest.warns(prspec.TrainingWarning, match="count as repeats, and these add up to 1,"):
        prspec.Classifier("svm-gaussian").fit(X, y, sample_weight=weight)
    with warnings.catch_warnings(action="error"):
        prspec.Classifier("svm-gaussian").fit(X, y, sample_weight=600 * weight)
        prspec.Classifier("logistic").fit(X, y, sample_weight=weight)


def rule(discriminant, loss, lines):
    return {
        "task": "binary",
        "discriminant": discriminant,
        "criterion": {"loss": loss, "reduce": "sum"},
        "update": {"protocol": "single-sample", "order": "cyclic", "rule": lines},
    }


def test_a_rule_that_has_removed_the_loss_has_converged():
    lines = {"a": "a + min(1, loss/norm(y)^2)*z*y"}
    model = prspec.Classifier(rule("homogeneous", "max(0, 1 - z*g)", lines)).fit(*SEPARABLE)
    assert model.converged_
    np.testing.assert_allclose(model.weights_["a"], [-11 / 3, 4 / 3, 2 / 3], rtol=1e-5)


@pytest.mark.parametrize(("epochs", "said"), [(1000, "the rule diverges"), (15, "the limit")])
def test_a_rule_that_diverges_is_not_told_to_go_on(epochs, said):
    winnow = {"weights": {"u[i]": 1, "v[i]": 1}, "g": "sum(i, (u[i] - v[i])*y[i])"}
    spec = rule(winnow, "max(0, -z*g)", {"a": "a*1.5^(-grad)"})
    with pytest.warns(prspec.TrainingWarning, match=said) as heard:
        prspec.Classifier(spec, epochs=epochs).fit(*SEPARABLE)
    assert not any("needs more epochs" in str(warning.message) for warning in heard)
