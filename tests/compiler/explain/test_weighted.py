import os
import re
import subprocess
import sys

import pytest
from fuzzing.printed import internal_names

from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.explain import equation, write
from prspec.compiler.explain.weighted import derived_formula, explain, update_lines
from prspec.language import load_spec


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("perceptron", ["a ← a + η·z·y if z·g ≤ 0"]),
        ("lms", ["a ← a + η·(b − z·g)·z·y"]),
        ("widrow-hoff", ["a ← a + (η/√k)·(b − z·g)·z·y"]),
        ("perceptron-margin", ["a ← a + (η/√k)·z·y if z·g ≤ b"]),
        ("relaxation", ["a ← a + η·(b − z·g)·z·y/‖y‖² if z·g ≤ b"]),
        ("batch-perceptron", ["a ← a + η·Σ_{samples: z·g ≤ 0} z·y"]),
        ("cross-entropy", ["w ← w + η·(t − p)·x", "w₀ ← w₀ + η·(t − p)"]),
        (
            "backprop",
            [
                "δ_c = (t_c − g_c)·g_c·(1 − g_c)",
                "δ_j = h_j·(1 − h_j)·Σ_c v_cj·δ_c",
                "Δw_ji = η·δ_j·x_i",
                "Δw₀_j = η·δ_j",
                "Δv_cj = η·δ_c·h_j",
                "Δv₀_c = η·δ_c",
            ],
        ),
    ],
)
def test_update_reads_as_in_a_textbook(spec_named, name, lines):
    assert update_lines(spec_named(name)) == lines


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("perceptron", "∇J = −Σ_{samples: z·g ≤ 0} z·y"),
        ("perceptron", "Its gradient can jump only where z·g = 0."),
        ("widrow-hoff", "∇J = Yᵀ(Ya − b·z)"),
        ("widrow-hoff", "H = YᵀY"),
        ("logistic", "∂ℓ/∂g = −z·σ(−z·g)"),
        ("logistic", "H = (1/n)·YᵀDY + ∇²R"),
        ("logistic", "ℓ = softplus(−z·g)"),
        ("logistic", "The proofs assume λ ≥ 0."),
        ("logistic", "J is minimised by a safeguarded Newton method, because J is smooth"),
        ("focal", "J convex in the weights: not established."),
        ("softmax", "∂ℓ/∂w_ci = (p_c − t_c)·x_i"),
        ("softmax", "∂²ℓ/∂g_c∂g_m = ([c = m] − p_m)·p_c"),
        ("probit", "∂ℓ/∂g = −z·φ(z·g)/Φ(z·g)"),
        ("log-cosh", "∂ℓ/∂g = tanh(g − t)"),
        ("mlp", "δ_j = (1 − h_j²)·Σ_c v_cj·δ_c"),
        ("relu", "δ_j^(net₁) = ⎧ Σ_m w₂_mj·δ_m^(net₂)   if net₁_j ≥ 0"),
        ("poisson-rate", "Each sample also has a positive number exposure."),
        ("ldam", "count_c = total(t_c)"),
        ("label-smoothing", "∂ℓ/∂g_c = p_c − (1 − ε)·t_c − ε/size(c)"),
        ("distillation", "∂ℓ/∂g_c = (α − 1)·(t_c − p_c) − T·α·(target_c − soft_c)"),
        ("multilabel-logistic", "z_c is +1 for each label that the sample has"),
        ("ordinal", "Scores made of terms that are linear in the weights: η and cut_m."),
        ("weibull", "∂²ℓ/∂g² = exp(u)/s²"),
        ("soft-f1", "F = 2·total(t·p)/(total(t) + total(p))"),
        ("soft-f1", "∇_w J = 2·Σ_samples (M₁/(M₂ + total(t)) − t)·p·(1 − p)·x/(M₂ + total(t))"),
        ("fisher", "∂m₁/∂w_i = mean(x_i ∣ z > 0)"),
        ("fisher", "Smooth terms in means: yes"),
        ("negative-binomial", "∂ℓ/∂g = (μ − t)·θ/(μ + θ)"),
        ("cox", "∂at_risk/∂w_i = Σ_{q ∈ group: t_q ≥ t} exp(g_q − at_risk)·x_qi"),
        ("lenet", "∂ℓ/∂k₀_e = −Σ_s Σ_r δ_ers^(net_h₁)"),
        ("fair-network", "cost = ((0, 1), (5, 0))"),
        ("auc", "∂ℓ/∂w_i = (n/pairs)·Σ_{q ∈ group: t_q < t} (x_qi − x_i)·σ(g_q − g)"),
        ("conditional-logit", "(Σ_{q ∈ group} exp(g_q)·x_qi)/(Σ_{q ∈ group} exp(g_q)) − x_i"),
        ("tied", "a ← a − H⁻¹∇J"),
    ],
)
def test_derivation_shows(spec_named, name, expected):
    assert expected in write(explain(spec_named(name)), "text")


def test_no_internal_name_is_shown(any_spec, any_document):
    text = write(any_document, "text") + "".join(update_lines(any_spec))
    assert not internal_names(text)


def test_a_draw_is_named_and_held_fixed(build):
    g = "sum(i, normal(w[i], s)*x[i]*bernoulli(kappa))"
    spec = build("regression", "(t - g)^2/2", {"weights": {"w[i]": 0, "s": 1}, "g": g})
    assert update_lines(spec)[:3] == [
        "ξ₁_i ∼ normal(0, 1)",
        "ξ₂_i ∼ bernoulli(κ)",
        "w_i ← w_i + η·(t − g)·ξ₂_i·x_i",
    ]
    assert "g = Σ_i (w_i + s·ξ₁_i)·x_i·ξ₂_i" in write(explain(spec), "text")


def test_least_squares_form_needs_scores_that_are_ya(build):
    shifted = {"weights": {"a[i]": 0}, "g": "sum(i, a[i]*y[i]) + x[0]"}
    assert "Ya" not in write(explain(build("regression", "(t - g)^2", shifted)), "text")


def test_symbols_give_way_to_the_authors_names(build, network):
    constants = {"eta": 1, "hidden": 2, "delta": 1, "sigma": 1, "R": 1}
    criterion = {"loss": "delta*sigmoid(-g[label]/sigma)", "penalty": "R*sum(j, sum(i, w1[j,i]^2))"}
    text = write(explain(build("multiclass", criterion, network(1), constants=constants)), "text")
    assert "ℓ = δ·sigmoid(−g_label/σ)" in text
    assert "ε_j = (1 − h₁_j²)·Σ_c v_cj·ε_c" in text
    assert "Ω = R·" in text


@pytest.mark.parametrize("residual", [False, True])
def test_length_grows_linearly_with_depth(build, network, residual):
    specs = (build("multiclass", "-g[label]", network(k, residual=residual)) for k in (3, 5, 7))
    short, middle, long = (len("".join(update_lines(spec))) for spec in specs)
    assert long - middle == middle - short


def test_update_is_the_same_in_every_process():
    code = (
        "from prspec.compiler.stages import update_lines; from prspec.language import load_spec;"
        "print(ascii([update_lines(load_spec(name)) for name in ('focal', 'mlp', 'relaxation')]))"
    )
    here = ascii([update_lines(load_spec(name)) for name in ("focal", "mlp", "relaxation")])
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        assert output.strip() == here


def test_derived_formula_is_in_the_spec_language():
    spec = load_spec({"extends": "logistic", "expect": {"diff(loss, w[i])": "z*x[i]"}})
    assert derived_formula(spec, spec.expect[0]) == "-z*sigmoid(-z*g)*x[i]"


def test_statements_as_comments():
    program = Derivation(load_spec("perceptron"), stable=True).loss_gradient
    assert [equation(statement, {"∂g": "d_g", "∇a": "grad_a"}) for statement in program] == [
        "g = Σ_i a[i]·y[i]",
        "loss = {−z·g if z·g ≤ 0; 0 otherwise}",
        "d_g = {−z if z·g ≤ 0; 0 otherwise}",
        "grad_a[i] = d_g·y[i]",
    ]


@pytest.mark.parametrize("name", ["focal", "mlp", "cloglog", "crammer-singer", "huber", "tied"])
def test_every_statement_has_a_comment(spec_named, name):
    for statement in Derivation(spec_named(name), stable=True).loss_hessian:
        line = equation(statement, {statement.name: "result"})
        assert line.startswith("result")
        assert not re.search(r"\n|Where|<\w", line)


def test_the_hinge_is_said_to_go_to_its_dual():
    text = " ".join(write(explain(load_spec("hinge")), "text").split())
    assert "minimised by ascent on its dual, or else Newton's method" in text
