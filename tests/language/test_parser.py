from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prspec import SpecError
from prspec.language.evaluation import evaluate
from prspec.language.parser import parse
from prspec.language.syntax import Call, Name, Number, unparse


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 - m^2", -8),
        ("-m^2", -9),
        ("-m**2", -9),
        ("2^m^2", 512),
        ("2^-1", 0.5),
        ("2^-m*8", 1),
        ("12/m/2", 2),
        ("1 - m - 1", -3),
        ("010", 10),
        ("1e-3*m", 0.003),
        ("max(1, m, 2)", 3),
        ("2·m − 1", 5),
        ("2⋅m – 1", 5),
        ("where(1 < m <= 3 and not m == 2, 1, 0)", 1),
        ("where(m > 5 or m < 4 and m > 5, 1, 0)", 0),
        ("-".join(["m"] * 2000), 3 - 1999 * 3),
        ("m" + "/2*2" * 30, 3),
    ],
    ids=lambda case: str(case)[:30],
)
def test_reads_arithmetic_as_a_textbook_does(text, value):
    assert evaluate(parse(text), {"m": 3.0}) == pytest.approx(value)


def test_literals_stay_exact():
    assert parse("0.1") == Number(Fraction(1, 10))


@pytest.mark.parametrize("name", ["lambda", "gamma", "E", "I", "N", "S", "η", "if", "__import__"])
def test_any_word_is_a_name(name):
    assert parse(name) == Name(name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("9^9^9", "beyond the range"),
        ("1e999", "beyond the range"),
        ("1e-99999999999", "beyond the range"),
        ("(" * 200 + "g" + ")" * 200, "nested"),
        ("-" * 200 + "g", "nested"),
        ("g+" * 5001 + "g", "longer than"),
        ("2 g", r"Is a `\*` missing"),
        ("|g|", "abs"),
        ("g²", r"g\^2"),
        ("np.exp(g)", "plain names"),
        ("g if z > 0 else 0", "where"),
        ("w[i][j]", r"w\[j,i\]"),
        ("sum(w[i])", "an index and a formula"),
        ("log(1 + g", r"ends where `\)` is needed"),
        ("g/0", "no real value"),
        ("__import__('os').system('true')", "not supported"),
    ],
    ids=lambda case: case[:20],
)
def test_refuses_with_a_reason(text, message):
    with pytest.raises(SpecError, match=message):
        parse(text)


_trees = st.recursive(
    st.sampled_from([Name("u"), Name("w", ("i", 0))]),
    lambda inner: st.one_of(
        st.builds(Call, st.sampled_from(["+", "-", "*", "/", "^", "max"]), st.tuples(inner, inner)),
        st.builds(Call, st.sampled_from(["neg", "exp"]), st.tuples(inner)),
    ),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(_trees)
def test_printing_and_parsing_agree(tree):
    assert parse(unparse(tree)) == tree
