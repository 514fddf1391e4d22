import json
import re
from xml.etree import ElementTree

import pytest

from prspec.compiler.explain import Document, widths, write
from prspec.compiler.explain.document import Equation, Section
from prspec.compiler.explain.html import mathml
from prspec.compiler.explain.latex import as_latex
from prspec.compiler.explain.text import as_text
from prspec.compiler.explain.weighted import explain
from prspec.errors import DataError
from prspec.language import load_spec
from prspec.language.parser import parse
from prspec.language.syntax import call

HOSTILE = "<script>alert(1)</script> 100% of $x_1 & \\input{secret} [link](to) 中 \x1b[2J"


@pytest.fixture(scope="module")
def document():
    return explain(load_spec({"extends": "focal", "name": "my_loss", "description": HOSTILE}))


@pytest.mark.parametrize(
    ("formula", "text", "latex"),
    [
        ("a - (b + c)", "a − (b + c)", "a - (b + c)"),
        ("a*-b + -c", "a·(−b) + (−c)", r"a\,(-b) + (-c)"),
        ("(-a)^2 - a^2", "(−a)² − a²", "(-a)^{2} - a^{2}"),
        ("(a^b)^c", "(a^b)^c", "(a^{b})^{c}"),
        ("a^(b + 1)", "a^(b + 1)", "a^{b + 1}"),
        ("a/(b*c)", "a/(b·c)", r"\frac{a}{b\,c}"),
        ("a/b*c", "(a/b)·c", r"\frac{a}{b}\,c"),
        ("(1/2)^k", "(½)^k", r"\left(\frac{1}{2}\right)^{k}"),
        ("rate*x[i]", "rate·x_i", r"\mathrm{rate}\cdot x_{i}"),
        ("2*3", "2·3", r"2\cdot 3"),
        ("sqrt(a)^3", "(√a)³", r"(\sqrt{a})^{3}"),
        ("2.5e-7*beta1", "2.5×10⁻⁷·β₁", r"2.5\times 10^{-7}\,\beta_{1}"),
        ("sum(i, x[i])*b", "(Σ_i x_i)·b", r"\left(\sum_{i} x_{i}\right)\,b"),
        ("sum(i != 0, x[i] + 1)", "Σ_{i ≠ 0} (x_i + 1)", r"\sum_{i \ne 0} (x_{i} + 1)"),
        ("my_long_name[j,i]", "my_long_name_ji", r"\mathrm{my\_long\_name}_{ji}"),
        ("w2[j,i]", "w₂_ji", "w_{2,ji}"),
        ("w[i,0]", "w_{i,0}", "w_{i,0}"),
        ("w[0,1]", "w_{0,1}", "w_{0,1}"),
        ("w[0,i]", "w_{0,i}", "w_{0,i}"),
    ],
)
def test_brackets_and_names(formula, text, latex):
    assert (as_text(parse(formula)), as_latex(parse(formula))) == (text, latex)


def test_markup_is_well_formed(any_document):
    document = any_document
    for block in (block for section in document.sections for block in section.blocks):
        if hasattr(block, "shown"):
            root = ElementTree.fromstring(mathml(block.shown).replace("&nbsp;", " "))
            pairs = (
                node for node in root.iter() if node.tag in ("msub", "msup", "mfrac", "munder")
            )
            assert all(len(node) == 2 for node in pairs)
    latex = write(document, "latex")
    assert latex.isascii()
    assert latex.count("{") == latex.count("}")
    assert len(re.findall(r"\\left\W", latex)) == len(re.findall(r"\\right\W", latex))


LONG = " + ".join(f"sum(i, w{k}[i]*x[i]/(a + b/c))" for k in range(12))


@pytest.mark.parametrize(
    "formula", [LONG, f"a*log({LONG})", f"({LONG})/b", f"where(a > b, {LONG}, 0)"]
)
def test_a_long_equation_is_broken_and_nothing_is_lost(formula):
    shown = call("=", parse("u"), parse(formula))
    document = Document("", "", (Section("", (Equation(shown),)),))
    text, latex = write(document, "text"), write(document, "latex")
    assert max(map(len, text.splitlines())) <= 92
    assert text.count("Σ_i") == latex.count(r"\sum") == 12
    assert widths.width(latex.partition(r"\[")[2].rpartition(r"\]")[0]) < 43
    assert r"\frac{b}{c}" not in latex  # which would be set smaller
    for row in latex.split(r"\\"):
        assert row.count(r"\left") == row.count(r"\right")


def test_html_keeps_text_as_text_and_loads_nothing(document):
    page = write(document, "html")
    assert "&lt;script&gt;alert(1)" in page
    assert not re.search(r"<script|<link|src=|href=(?!.#)|url\(|https?:", page)
    assert "<mfrac>" in page


def test_latex_keeps_text_as_text(document):
    latex = write(document, "latex")
    assert r"100\% of \$x\_1 \& \textbackslash{}input\{secret\}" in latex
    assert r"\section*{my\_loss}" in latex
    assert r"\DeclareUnicodeCharacter{4E2D}" in latex


def test_markdown_keeps_text_as_text(document):
    markdown = write(document, "markdown")
    assert r"\<script\>alert(1)\</script\> 100% of \$x\_1 \& \\input{secret} \[link\]" in markdown


def test_text_has_no_control_characters(document):
    assert "\x1b" not in write(document, "text")


def test_json_keeps_the_description_exactly(document):
    assert json.loads(write(document, "json"))["description"] == HOSTILE


def test_unknown_format(document):
    with pytest.raises(DataError, match="text, latex, markdown, json, html"):
        write(document, "pdf")
