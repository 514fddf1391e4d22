"""Wrong specs and wrong modules are refused, and derivations say what is true."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

import prspec
from prspec.compiler.explain import FORMATS, write
from prspec.compiler.stages import explain
from prspec.errors import SpecError, ValidationError
from prspec.kernels import support
from prspec.language import load_spec
from prspec.training import build

SHIPPED = "gaussian-ml gaussian-shared gaussian-bayes naive-gaussian naive-poisson parzen knn"

#: Duda, Hart and Stork's first example of Bayesian learning: the mean alone is unknown.
UNKNOWN_MEAN = {
    "task": "multiclass",
    "constants": {"v": 2, "v0": 3},
    "discriminant": {
        "parameters": {"mu[i]": "real"},
        "log_density": "sum(i, -(x[i] - mu[i])^2/(2*v) - log(2*pi*v)/2)",
    },
    "criterion": {
        "hyperparameters": {"m[i]": 1, "w": "v0"},
        "log_prior": "sum(i, -(mu[i] - m[i])^2/(2*w) - log(2*pi*w)/2)",
    },
    "update": {
        "posterior": {"m[i]": "(n*w*mean(x[i]) + v*m[i])/(n*w + v)", "w": "w*v/(n*w + v)"},
    },
    "predict": {"log_predictive": "sum(i, -(x[i] - m[i])^2/(2*(v + w)) - log(2*pi*(v + w))/2)"},
}


def changed(spec, path, value):
    document = copy.deepcopy(dict(load_spec(spec).document))
    *outer, last = path.split("/")
    block = document
    for key in outer:
        block = block[key]
    block[last] = value
    return document


def derivation(spec, format="text"):
    spec = load_spec(spec)
    return write(explain(spec), format)


def test_another_prior_gives_the_textbooks_posterior():
    model = prspec.Classifier(UNKNOWN_MEAN).partial_fit([[4.0], [8.0]], [0, 0], classes=[0, 1])
    model.partial_fit([[0.0], [-1.0]], [0, 1])
    np.testing.assert_allclose(model.weights_["m"], [[(9 * 4 + 2) / 11], [(-3 + 2) / 5]])
    np.testing.assert_allclose(model.weights_["w"], [6 / 11, 6 / 5])


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("update/posterior/w", "w*v/(n*w + 2*v)", "not proportional to prior × likelihood"),
        ("criterion/log_prior", "sum(i, -(mu[i] - m[i])^2/w)", "not proportional"),
        ("criterion/log_prior", "sum(i, -(mu[i] - m[i])^2/(2*w))", "normaliser"),
        (
            "predict/log_predictive",
            "sum(i, -(x[i] - m[i])^2/(2*v) - log(2*pi*v)/2)",
            "not the density averaged over the posterior",
        ),
    ],
)
def test_a_wrong_bayesian_derivation_is_refused(path, value, complaint):
    kernels = build.kernels_of(load_spec(changed(UNKNOWN_MEAN, path, value)))
    with pytest.raises(ValidationError, match=complaint):
        kernels.get("posterior")


def test_a_stationary_point_that_is_a_minimum_is_refused(density):
    spec = density({"mu[i]": "real"}, log_density="sum(i, (x[i] - mu[i])^2)")
    with pytest.raises(ValidationError, match="minimum"):
        build.kernels_of(load_spec(spec)).get("estimate")


@pytest.mark.parametrize(
    ("name", "kernel", "old", "new"),
    [
        ("naive-gaussian", "estimate", "= var_x[c, i]", "= var_x[c, i] * n[c] / (n[c] - 1)"),
        ("naive-poisson", "log_densities", "] = log_density[row]", "] = log_density[row] + 1e-6"),
        ("naive-poisson", "log_densities", "first + row]", "first - row]"),
        ("naive-poisson", "tangents", "log(rate[i])", "rate[i]"),
        ("naive-poisson", "statistics", "column_means(X,", "column_means(np.abs(X),"),
        ("parzen", "add_windows", "totals[row] += total", "totals[row] = total"),
        ("parzen", "add_radial_windows", "1e-4 * size", "0.0"),
        ("knn", "log_votes", "] = log_vote", "] = -distances[position]"),
    ],
)
def test_an_edited_module_fails_validation(name, kernel, old, new):
    own = build.kernels_of(load_spec(name))
    source = build.source_of(own.spec)
    if name == "parzen":  # its sums are shared code
        shared = Path(support.windows.__file__).read_text("utf-8")
        source = source.replace("\n\n\n@kernel", f"\n{shared}\n@kernel", 1)
    assert old in source
    edited = own.running(source.replace(old, new))
    with pytest.raises(ValidationError, match="does not match"):
        edited.check_afresh(kernel)


@pytest.mark.parametrize(
    ("spec", "path", "value", "complaint"),
    [
        ("naive-poisson", "discriminant/parameters/rate[i]", "positve", "Did you mean `positive`"),
        ("naive-poisson", "discriminant/parameters/rate[i]", "shared positive", "tells them apart"),
        ("naive-poisson", "discriminant/parameters/rate[i]", "positive-definite", "two indices"),
        ("naive-poisson", "discriminant/parameters/spare", "real", "does not use"),
        ("naive-poisson", "discriminant/log_density", "sum(i, rate[i])", "does not depend on `x`"),
        ("naive-poisson", "discriminant/log_density", "x[0]*logdet(rate)", "positive-definite"),
        ("naive-poisson", "discriminant/log_density", "inverse(2*rate)", "name of a matrix"),
        ("naive-poisson", "task", "binary", "task: multiclass"),
        ("naive-poisson", "update", "newton", "update: auto"),
        ("gaussian-bayes", "update/posterior/m[i]", "x[i]", "through `mean"),
        ("gaussian-bayes", "update/posterior/Psi[i,j]", "mean(x[i]*x[j])", "one index at most"),
        ("gaussian-bayes", "update/posterior/kapa", "n", "Did you mean `kappa`"),
        ("gaussian-bayes", "predict/s", "mu[0]", "use the hyperparameters"),
        ("knn", "discriminant/vote", "x[0]", "Only `distance` sees"),
        ("knn", "discriminant/neighbours", "distance", "cannot be used here"),
        ("parzen", "update", "auto", "takes no `update`"),
    ],
)
def test_errors_name_the_cause(spec, path, value, complaint):
    with pytest.raises(SpecError, match=complaint):
        load_spec(changed(spec, path, value))


@pytest.mark.parametrize(
    ("term", "domain", "whole", "linear"),
    [
        ("x[i]^2", "real", 2, True),
        ("mu[i]*x[i]^2", "real", 2, False),
        ("x[i]^4", "real", None, True),
        ("lgamma(x[i] + 1)", "nonnegative", None, True),
        ("lgamma(x[i] + 1)", "real", None, False),
        ("log(x[i])", "nonnegative", None, False),
        ("abs(x[i] - mu[i])", "real", None, False),
    ],
)
def test_a_common_term_is_dropped_only_if_it_has_a_value(density, term, domain, whole, linear):
    formula = f"sum(i, mu[i]*x[i] - mu[i]^2 - {term})"
    spec = load_spec(density({"mu[i]": "real"}, x=domain, log_density=formula))
    degrees = build.kernels_of(spec).table("DEGREES")
    assert (degrees["whole"], degrees["linear"]) == (whole, linear)


@pytest.mark.parametrize(
    ("name", "kernel", "old", "new"),
    [
        ("naive-poisson", "log_densities", '"whole": None', '"whole": 1'),
        ("naive-gaussian", "log_densities", '"whole": 2', '"whole": 1'),
    ],
)
def test_a_wrong_degree_fails_validation(name, kernel, old, new):
    own = build.kernels_of(load_spec(name))
    source = build.source_of(own.spec)
    assert old in source
    with pytest.raises(ValidationError, match="does not match"):
        own.running(source.replace(old, new)).check_afresh(kernel)


@pytest.mark.parametrize("name", SHIPPED.split())
def test_every_format_renders(name):
    spec = load_spec(name)
    document = explain(spec)
    assert all(name in write(document, format) for format in FORMATS)
    assert write(document, "latex").isascii()


@pytest.mark.parametrize(
    ("name", "kind"),
    [("gaussian-ml", "quadratic"), ("gaussian-shared", "linear"), ("naive-poisson", "linear")],
)
def test_the_discriminant_shown_is_the_one_that_runs(iris, name, kind):
    from prspec.language.parser import parse
    from prspec.language.syntax import Axis, Formula, Reduction, walk
    from prspec.verify.reference.density import Reference

    assert f"it is {kind} in x" in derivation(name)
    sections = json.loads(derivation(name, "json"))["sections"]
    blocks = next(s["blocks"] for s in sections if s["title"] == "Discriminant")
    shown = {block["key"]: block["formula"] for block in blocks if "key" in block}
    whole = f"{shown['w0 - log(P(c))']} + sum(a, x[a]*w[a] + sum(b, W[a,b]*x[a]*x[b]))"
    formulas = [
        Formula("W", ("i", "j"), parse(shown.get("W[i,j]", "0"))),
        Formula("w", ("i",), parse(shown["w[i]"])),
        Formula("g", (), parse(whole)),
    ]
    for node in (node for formula in formulas for node in walk(formula.body)):
        if isinstance(node, Reduction):
            node.axis.join(Axis("d"))
    X, y = iris
    model, spec, x = prspec.Classifier(name).fit(X, y), load_spec(name), X[70]
    reference, g = Reference(spec, {}, {"d": 4}), []
    for c in range(3):
        own = {
            p.name: model.weights_[p.name][... if p.shared else c].tolist() for p in spec.learned
        }
        inputs = reference.with_views(spec.learned, own) | {"x": x.tolist()}
        g.append(float(reference.value(formulas, "g", inputs)))
    np.testing.assert_allclose(np.diff(g), np.diff(model.decision_function([x])[0]), rtol=1e-10)
