"""Criteria from papers get gradients that are true, and about as short as a person's."""

from functools import cache
from pathlib import Path

import pytest
import yaml
from fuzzing.printed import Point, check_document

from prspec.compiler.explain import Document, write
from prspec.compiler.explain.document import Section
from prspec.compiler.explain.parts import length
from prspec.compiler.explain.weighted import explain, rows
from prspec.language import load_spec
from prspec.language.parser import parse
from prspec.language.syntax import Name, names_in

STEP = {"a": "a - eta*grad"}
PAPERS = yaml.safe_load(Path(__file__).with_name("papers.yaml").read_text("utf-8"))


def spec_of(name):
    stated = {key: value for key, value in PAPERS[name].items() if key != "compact"}
    default = "linear-machine" if stated["task"].startswith("multi") else "linear"
    return load_spec({"discriminant": default, "update": "auto"} | stated)


def total_length(keys, formulas, names):
    """Of these formulas, and once of each that they refer to, directly or not."""
    needed, pending = set(), list(keys)
    while pending:
        needed.add(key := pending.pop())
        pending += {names[name] for name in names_in(formulas[key]) & names.keys()} - needed
    return sum(length(formulas[key]) for key in needed)


def length_ratio(name, document):
    compact = {parse(key): parse(formula) for key, formula in PAPERS[name]["compact"].items()}
    parts = {key.name: key for key in compact if isinstance(key, Name)}
    slopes = [key for key in compact if not isinstance(key, Name)]
    (gradient,) = (section for section in document.sections if section.title == "Gradient")
    equations = [block for block in gradient.blocks if getattr(block, "key", None)]
    printed = {parse(equation.key): parse(equation.formula) for equation in equations}
    heads = {parse(e.name or e.key): parse(e.key) for e in equations}
    names = {head.name: key for head, key in heads.items() if isinstance(head, Name)}
    return total_length(slopes, printed, names) / total_length(slopes, compact, parts)


@cache
def gradient_of(name):
    """The Gradient section alone, since the others cost most to work out and to check."""
    gradient = rows.gradient_of(spec_of(name))
    blocks = gradient.notation.with_parts(gradient.blocks(), set())
    return Document(name, "", (Section("Gradient", tuple(blocks)),))


@pytest.mark.parametrize("name", PAPERS)
def test_gradient_is_true_and_at_most_half_longer_than_the_compact_form(name):
    spec, document = spec_of(name), gradient_of(name)
    point = Point(spec)
    for key, formula in (map(parse, pair) for pair in PAPERS[name]["compact"].items()):
        if isinstance(key, Name):
            point.define(key, formula)
        else:
            assert point.check_derivative(key, formula)
    assert check_document(spec, document) == {weight.name for weight in spec.weights}
    assert length_ratio(name, document) <= 1.5


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ArcFace", "∂ℓ/∂g_c = s·(p_c − t_c)·sin(θ_c + m·t_c)/√(1 − g_c²)"),
        (
            "CosFace",
            "p_c = exp(s·(g_c − m·t_c))/(Σ_j exp(s·(g_j − m·t_j))) ∂ℓ/∂g_c = s·(p_c − t_c)",
        ),
        ("N-pair", "p_c = exp(g_c)/(Σ_j exp(g_j)) ∂ℓ/∂g_c = p_c − t_c ∂"),
        ("Poly-1", "∂ℓ/∂g_c = (p_c − t_c)·(1 + ε·P_t)"),
        ("confidence penalty", "∂ℓ/∂g_c = β·(log(p_c) + H)·p_c + p_c − t_c"),
        ("forward correction", "∂ℓ/∂g_c = p_c − r_c"),
        ("mixture of experts", "δ_j^(a) = r_j − p_j δ_j^(o) = (t − o_j)·r_j"),
        ("zero-inflated Poisson", "∇_v ℓ = ⎧ (p − r)·x if t = 0 ⎩ p·x otherwise"),
        ("tangent", "∂ℓ/∂g = 4·(2·arctan(z·g) − 1)·z/(1 + g²)"),
        ("asymmetric", "·(1 − p_c)^γ_pos if t_c = 1 ⎨ (p_c − m)^γ_neg"),
    ],
)
def test_gradient_reads_as_in_a_paper(name, expected):
    assert expected in " ".join(write(gradient_of(name), "text").split())


def text_of(spec):
    document = explain(spec)
    assert check_document(spec, document)
    return " ".join(write(document, "text").split())


def test_a_condition_on_an_index_stands_outside_the_sum_over_samples(build):
    g = {"weights": {"w[i]": 0}, "g": "sum(i != 0, w[i]*x[i]) + x[0]"}
    text = text_of(build("regression", "exp(g) - t*g", g, {"protocol": "batch", "rule": STEP}))
    assert "∂J/∂w_i = ⎧ (1/n)·Σ_samples (exp(g) − t)·x_i if i ≠ 0 ⎩ 0 otherwise" in text


def test_a_smoothed_target_sums_to_one(build):
    criterion = {
        "q[c]": "(1 - tau)*t[c] + tau/size(c)",
        "loss": "-sum(c, q[c]*log(exp(g[c])/sum(j, exp(g[j]))))",
    }
    assert "∂ℓ/∂g_c = p_c − q_c ∂" in text_of(build("multiclass", criterion))


@pytest.mark.parametrize("term", ["exp(g[j] + 1/cost[label,j])", "exp(g[j])/cost[label,j]"])
def test_a_term_with_no_value_at_the_label_is_not_read_there(build, term):
    loss = f"log(exp(g[label]) + sum(j != label, {term})) - g[label]"
    spec = build("multiclass", loss, None, "auto", {"constants": {"cost[c,e]": "abs(c - e)"}})
    assert "∂ℓ/∂g_c = p_c − t_c ∂" in text_of(spec)


def test_ordered_logit_is_smooth_with_merged_cases_and_named_parts(build):
    g = {"weights": {"w[i]": 0, "c1": -1, "c2": 1}, "g": "sum(i, w[i]*x[i])"}
    low, high = "sigmoid(c1 - g)", "sigmoid(c2 - g)"
    loss = f"-log(where(t == 0, {low}, where(t == 1, {high} - {low}, 1 - {high})))"
    text = text_of(build("regression", loss, g, "auto"))
    assert "⎨ 1 − σ(c₁ − g) − σ(c₂ − g) if t = 1" in text
    assert "A = σ(g − c₁)·σ(c₁ − g) B = σ(g − c₂)·σ(c₂ − g) ∂²ℓ/∂g² = ⎧ A if t = 0 ⎨ A + B" in text
    assert "if t = 0 or t = 1" in text
    assert "Smooth loss: yes" in text
