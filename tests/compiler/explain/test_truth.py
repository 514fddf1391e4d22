"""Every formula of a document is parsed back, and compared with high-precision differences."""

from random import Random

import pytest
from fuzzing.data_specs import columns, means
from fuzzing.printed import Point, check_derivation, check_document
from fuzzing.weighted_specs import weighted

from prspec.compiler.explain.weighted import derived_formula
from prspec.language import load_spec
from prspec.language.parser import parse


def test_every_formula_is_true(any_spec, any_document):
    assert check_document(any_spec, any_document) == {weight.name for weight in any_spec.weights}


@pytest.mark.parametrize(
    ("key", "formula"),
    [
        ("diff(loss, g)", "z*sigmoid(-z*g)"),
        ("diff(loss, g, g)", "sigmoid(z*g)"),
        ("diff(J, w0)", "total(-z*sigmoid(-z*g))"),
    ],
)
def test_a_false_formula_is_caught(key, formula):
    with pytest.raises(AssertionError):
        Point(load_spec("logistic")).check_derivative(parse(key), parse(formula))


@pytest.mark.parametrize(
    ("family", "seed"),
    [(weighted, 70141), (weighted, 70343), (columns, 70095), (columns, 70563), (means, 70145)],
)
def test_every_formula_of_a_random_spec_is_true(family, seed):
    assert check_derivation(load_spec(family(Random(seed))))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("focal", ["diff(loss, g, g)", "diff(loss, p)", "diff(loss, w[i], w0)", "diff(p, w[0])"]),
        ("softmax", ["diff(loss, g[label])", "diff(p[c], g[m])", "diff(loss, w[c,i], w[m,l])"]),
        ("softmax", ["diff(loss, p[c], g[m])", "diff(loss, g[c], p[m])", "diff(penalty, w0[c])"]),
        ("backprop", ["diff(loss, w[j,i])", "diff(g[c], h[j])", "diff(loss, net[j], v[c,j])"]),
        ("backprop", ["diff(loss, h[j], net[j])", "diff(loss, net_out[c], g[c])"]),
        ("unnamed-net", ["diff(loss, w[j,i])", "diff(loss, v0, v0)"]),
        ("crammer-singer", ["diff(loss, g[c])", "diff(loss, g[0])", "diff(loss, g[label])"]),
        ("ordinal", ["diff(loss, cut[m])", "diff(p[c], eta)"]),
        ("label-smoothing", ["diff(loss, g[c])"]),
        ("probit", ["diff(loss, g, g)"]),
    ],
)
def test_derived_formula_is_a_true_expect_entry(spec_named, name, keys):
    document = dict(spec_named(name).document)
    spec = load_spec(document | {"expect": dict.fromkeys(keys, 0)})
    formulas = [derived_formula(spec, expectation) for expectation in spec.expect]
    load_spec(document | {"expect": dict(zip(keys, formulas, strict=True))})
    point = Point(spec)
    for key, formula in zip(keys, formulas, strict=True):
        assert point.check_derivative(parse(key), parse(formula))
