"""Criteria from papers get gradients that are true, and about as short as a person's."""

from pathlib import Path

import pytest
import yaml
from fuzzing.printed import Point, check_document

from prspec.compiler.explain import write
from prspec.compiler.explain.parts import length
from prspec.compiler.explain.weighted import explain
from prspec.language import load_spec
from prspec.language.parser import parse
from prspec.language.syntax import Name, names_in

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


@pytest.mark.parametrize("name", PAPERS)
def test_gradient_is_true_and_at_most_half_longer_than_the_compact_form(name):
    spec = spec_of(name)
    document, point = explain(spec), Point(spec)
    for key, formula in (map(parse, pair) for pair in PAPERS[name]["compact"].items()):
        if isinstance(key, Name):
            point.define(key, formula)
        else:
            assert point.check_derivative(key, formula)
    assert check_document(spec, document) == {weight.name for weight in spec.weights}
    assert length_ratio(name, document) <= 1.5
    assert max(map(len, write(document, "text").splitlines())) <= 92
