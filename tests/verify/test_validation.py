import os
import subprocess
import sys

import numpy as np
import pytest

import prspec
from prspec.kernels.support import matrix_product
from prspec.language import load_spec
from prspec.language.parser import parse
from prspec.training import build
from prspec.verify.products import check_products
from prspec.verify.reference.evaluator import Evaluator
from prspec.verify.reference.numbers import arithmetic


def test_the_reference_keeps_digits_that_no_fixed_precision_could():
    numbers = arithmetic(extreme=True)
    evaluator = Evaluator(numbers, {}, {"g": 800.0}, {})

    def value(text):
        return float(numbers.real(evaluator.value(parse(text), {})))

    assert value("log(1 - Phi(g))") == pytest.approx(-320007.6035518, rel=1e-12)
    assert value("log(1 - (1 - exp(-exp(g/20))))") == pytest.approx(-np.exp(40), rel=1e-14)
    assert value("log(1 - tanh(g))") == pytest.approx(np.log(2) - 1600, rel=1e-14)


@pytest.mark.parametrize(
    ("kernel", "old", "new"),
    [
        ("steps", "a[i + 1] - rate * x[i]", "a[i + 1] + rate * x[i]"),
        ("steps", "weight if z * g <= 0.0", "weight if z * g < 0.0"),
        ("loss_gradient", "grad_a[0] += total", "pass"),
        ("scores", "for i in range(d)", "for i in range(min(d, 32))"),
    ],
)
def test_a_planted_fault_is_found(kernel, old, new):
    spec = load_spec("perceptron")
    source = build.source_of(spec, everything=True)
    assert old in source
    mutant = build.kernels_of(spec).running(source.replace(old, new))
    with pytest.raises(prspec.ValidationError, match="does not match its formulas"):
        mutant.get(kernel)


def expecting(name, expect):
    return build.check_expectations(load_spec({"extends": name, "expect": expect}))


def test_right_derivations_pass():
    verdicts = expecting(
        "logistic",
        {
            "diff(loss, g)": "-z*sigmoid(-z*g)",
            "diff(loss, g, g)": "sigmoid(g)*sigmoid(-g)",
            "diff(loss, w[i])": "-z*sigmoid(-z*g)*x[i]",
            "diff(loss, w[i], w[j])": "sigmoid(g)*sigmoid(-g)*x[i]*x[j]",
            "diff(penalty, w[i])": "lambda*w[i]",
        },
    )
    assert len(verdicts) == 5
    assert all(verdict.probes > 10 for verdict in verdicts)
    assert expecting("softmax", {"diff(loss, g[c])": "p[c] - t[c]"})[0].worst_error < 1e-12


def test_a_wrong_sign_shows_both_formulas_and_a_point():
    with pytest.raises(prspec.ValidationError) as error:
        prspec.load({"extends": "logistic", "expect": {"diff(loss, g)": "z*sigmoid(-z*g)"}})
    assert "stated:  z*sigmoid(-z*g)" in str(error.value)
    assert "derived: -z*" in str(error.value)
    assert "At g = " in str(error.value)


def test_a_dropped_activation_slope_is_found():
    key, right = "diff(loss, v[c,j])", "(g[c] - t[c])*g[c]*(1 - g[c])*h[j]"
    assert expecting("backprop", {key: right})
    with pytest.raises(prspec.ValidationError, match=r"stated:  \(g\[c\] - t\[c\]\)\*h\[j\]"):
        expecting("backprop", {key: "(g[c] - t[c])*h[j]"})


def test_a_second_process_neither_derives_nor_compiles_nor_validates():
    prspec.load("perceptron")
    script = """
import sys
from numba.core import event
from prspec import training
from prspec.language import load_spec
with event.install_recorder("numba:compile") as compiled:
    data = training.in_memory([[0.0], [1.0]], [0, 1], ("no", "yes"))
    fitted = training.fit(load_spec("perceptron"), data, training.Options({"eta": 0.37}))
heavy = {"sympy", "mpmath", "sklearn"} & {*sys.modules}
print(fitted.report.converged, len(compiled.buffer), heavy)
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ, text=True)
    assert output.strip() == "True 0 set()"


def test_a_fault_in_a_deep_matrix_product_is_found():
    def shallow(*arguments):
        height, width, depth = arguments[-1]
        matrix_product(*arguments[:-1], (height, width, min(depth, 128)))

    with pytest.raises(prspec.ValidationError, match="multiplies a 13 by 131 matrix"):
        check_products(shallow)
