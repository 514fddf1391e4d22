"""The smallest spec that shows each kind of fault that random specs have found."""

from random import Random

import numpy as np
import pytest
from fuzzing.density_specs import conjugate
from fuzzing.formulas import Writer
from fuzzing.interpreted import InterpretedKernels
from fuzzing.random_specs import outcome, validate_everything

import prspec
from prspec.compiler.derive.properties import prove
from prspec.compiler.derive.weighted import Derivation
from prspec.language import load_spec
from prspec.language.rounding import RADIUS, rounded
from prspec.verify.reference.evaluator import Evaluator
from prspec.verify.reference.numbers import arithmetic

CONSTANTS = {"b": 0.5, "gamma": 1.5, "eta": 0.1}
SQUARED = "sum(i, (x[i] - u[i])^2)"


def weighted(loss, g="sum(i, w[i]*x[i])", update="auto", task="regression", **more):
    return {
        "task": task,
        "constants": CONSTANTS,
        "discriminant": {"weights": {"w[i]": 0}, "g": g},
        "criterion": {**more, "loss": loss},
        "update": update,
    }


def classifier(**discriminant):
    return {"task": "multiclass", "constants": CONSTANTS, "discriminant": discriminant}


def voting(vote):
    return classifier(distance=SQUARED, neighbours=1, vote=vote)


def density(log_density, parameters):
    return classifier(parameters=parameters, log_density=log_density) | {"criterion": "likelihood"}


MUST_AGREE = {
    "a mean that reads one without rows": weighted(
        "g^2", m="mean(g if t > 0)", penalty="mean((g - m)^2)"
    ),
    "a sparse feature within bounds": weighted("g^2", "sum(i, w[i]*where(0 < x[i] < 1, x[i], 0))"),
    "mini-batches with a column, a statistic and a share of the penalty": weighted(
        "(g - O - mean(t))^2",
        update={"protocol": "mini-batch", "rule": {"a": "a - eta*grad"}},
        penalty="w[0]^2",
        reduce="sum",
    )
    | {"columns": {"O": "real"}},
    "a column of another row, and a row that comes twice": weighted(
        "sum(q in group if q != row and O[q] <= O, g[q]*g)",
        update={"protocol": "batch", "rule": {"a": "a - eta*grad"}},
    )
    | {"columns": {"O": "real"}},
    "one minus the square of a product": voting("max(0, 1 - (distance*b)^2)"),
    "a condition that cancels": voting("max(0, 1 - tanh(distance)^2)"),
    "one minus a squared erf": voting("1 - erf(3*distance)^2"),
    "a vote that underflows far out": voting("softplus(-distance)"),
    "a statistic that cancels": conjugate(Writer(Random(0), {}), "log(1 - Phi(x[i]))")
    | {"task": "multiclass", "constants": CONSTANTS},
    "a score that falls as the weights grow": weighted(
        "sqrt(1 + g^2) - 1 + t*g^4", "sum(i, w[i]*x[i])/(1 + sum(i, w[i]^2))"
    ),
    "a step that only rounds": weighted(
        "max(0, t*g)",
        update={"protocol": "single-sample", "rule": {"a": "(a - grad)/max(1, 7*norm(a - grad))"}},
    ),
    "a penalty that couples the bias": weighted("(g - t)^2", penalty="sum(i, (w[i] - w0)^2)")
    | {"discriminant": "linear"},
    "a statistic that becomes constant": density(
        "sum(i, -((sigmoid(x[i]) - mu[i])/v)^2/2 - log(v))", {"mu[i]": "real", "v": "positive"}
    ),
    "a root of high order at an extreme probe": weighted(
        "(t - g)^4", "max(0, sum(i, w[i]*x[i]) - 50)", task="binary"
    ),
    "a density's slope of exactly 0": density(
        "sum(i, -log((1 + (x[i] - mu[i])^2)/v) - log(v))", {"mu[i]": "real", "v": "unit"}
    ),
    "a branch that is never real": weighted(
        "max(t, where(log(sigmoid(g)) > 0, log(log(sigmoid(g))), g))"
    ),
    "a curvature that cancels to 0": weighted("t*g^2", "sqrt(9 + sum(i, w[i]*x[i]))"),
    "a window very near 1": classifier(window=f"max(0, 1 - (sqrt(1 + {SQUARED}/1e9) - 1)^2)"),
    "an estimate of 0": density("sum(i, -(exp(-x[i]^2) - mu[i])^2)", {"mu[i]": "real"}),
    "a tie in `stop`": weighted(
        "sin((t - g)*w0)",
        update={"protocol": "batch", "rule": {"a": "a - eta*grad"}, "stop": "norm(eta*grad) < b"},
    )
    | {"discriminant": "linear"},
    "a loss far below the penalty": weighted(
        "1e-12*(g - t)^2",
        update={"protocol": "batch", "rule": {"a": "a - eta*grad"}},
        penalty="sum(i, w[i]^2)",
    ),
    "a curvature of exactly 0": weighted(
        "(g - t)/(1 + erf(x[0])^2)", "sum(i, w[i]*max(x[i], w[i]))"
    ),
}


@pytest.mark.parametrize("fault", MUST_AGREE)
def test_it_agrees_with_the_reference(fault):
    result = outcome(MUST_AGREE[fault], InterpretedKernels)
    assert result.kind.startswith("agreed"), result.message


def test_a_score_of_high_degree_gets_its_true_range():
    spec = weighted("log(gamma + exp(g))", "sum(i, w[i]*x[i])^7")
    limits = {v.subject: v.limit for v in validate_everything(spec, InterpretedKernels)}
    assert 600 < limits["the loss and its gradient"] < 710  # where exp overflows


@pytest.mark.parametrize(
    "loss", ["where(g > 1, log(g), 1 - g)", "where(1 >= g, 1 - g, log(g^1.5)/1.5)"]
)
@pytest.mark.parametrize(("g", "exact"), [(-2, 3), (0, 1), (1, 0), (np.e, 1)])
def test_a_guarded_branch_keeps_its_domain_when_the_kink_is_rounded(loss, g, exact):
    formulas = rounded(load_spec(weighted(loss)), ["loss"]).formulas
    value = Evaluator(arithmetic(extreme=False), formulas, {"g": g, RADIUS: 1e-6}, {})
    assert float(value.element("loss")) == pytest.approx(exact, abs=1e-5)


def test_a_kink_behind_a_root_and_a_test_of_the_target_is_not_called_smooth():
    p = "where(1 - z*g > 0 and t < 1, sqrt(1 - z*g), 0)"
    spec = load_spec(weighted("tanh(sqrt(1 + p^2))", task="binary", p=p))
    assert prove(Derivation(spec, stable=True)).loss == "kinked"


def test_adam_is_not_blamed_for_zero_over_zero():
    spec = weighted("(z < 0)*g^2", task="binary", update={"protocol": "mini-batch", "rule": "adam"})
    assert outcome(spec, InterpretedKernels).kind == "agreed"


def test_a_formula_that_cancels_takes_the_blame():
    result = outcome(voting("sqrt(1 + distance^2) - 1"), InterpretedKernels)
    assert "lose their digits" in result.message


def test_a_vote_is_not_used_beyond_its_validated_range():
    model = prspec.Classifier(voting("atan(exp(-distance))")).fit([[0.0], [1.0]], [0, 1])
    assert model.predict([[5.0]]) == [1]
    with pytest.raises(prspec.DataError, match=r"only up to the distance 7\d\d"):
        model.predict(np.array([[50.0]]))
