"""A page that needs no network and no script: browsers typeset MathML themselves."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from prspec.compiler.explain.document import Block, Bullets, Document, Equation, Section, Sentence
from prspec.compiler.explain.latex import as_latex
from prspec.compiler.explain.printer import POWER, PRODUCT, SUM, Piece, Printer
from prspec.compiler.explain.text import as_text
from prspec.language.syntax import Call, Expr, Name

_STYLE = """\
:root { color-scheme: light dark; }
body { max-width: 50rem; margin: 2rem auto; padding: 0 1rem; font: 1.05rem/1.55 Georgia, serif; }
h1, h2 { font-family: system-ui, sans-serif; line-height: 1.2; }
h2 { margin-top: 2rem; padding-bottom: .3rem; border-bottom: 1px solid #8886; font-size: 1.2rem; }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", math; font-size: 1.1em; }
.equation { overflow: auto hidden; padding: .4rem 0; }
.long { display: flex; flex-wrap: wrap; justify-content: safe center; align-items: baseline; }
.long math { margin: .15rem 0; }
mtable { math-style: inherit; }
mtd { padding: .15em .8em .15em .2em; text-align: left; }
nav, figcaption, summary, table, .note, .warning { font: .9rem/1.45 system-ui, sans-serif; }
nav { display: flex; flex-wrap: wrap; gap: .1rem 1rem; }
a { color: #2b83c4; text-decoration: none; }
figure { margin: 1.5rem 0; text-align: center; break-inside: avoid; }
figcaption, .note { opacity: .75; }
img { max-width: 100%; height: auto; }
pre { overflow-x: auto; font: .8rem/1.4 ui-monospace, monospace; }
p, h1 { overflow-wrap: anywhere; }
details { margin: .6rem 0; }
summary { cursor: pointer; }
.table { overflow-x: auto; margin: .6rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #8883; text-align: left; }
th[scope=row] { font-weight: normal; white-space: nowrap; vertical-align: top; }
.numeric td, .numeric th + th { text-align: right; white-space: nowrap; }
.warning { padding: .4rem .8rem; border-left: 4px solid #d55e00; background: #d55e0018; }
@media print { nav { display: none; } }
"""
_BOLD = {
    ord(first) + offset: bold + offset
    for first, bold, count in (
        ("A", 0x1D400, 26),
        ("a", 0x1D41A, 26),
        ("Α", 0x1D6A8, 25),
        ("α", 0x1D6C2, 25),
    )
    for offset in range(count)
}
#: Characters of plain text beyond which an equation may not fit on a line.
_LONG = 60
_TALL = ("<mfrac", "<munder", "<mtable")


class MathMLPrinter(Printer):
    """Each method returns one element."""

    def row(self, *parts: str) -> str:
        return f"<mrow>{''.join(parts)}</mrow>"

    def letters(self, text: str, *, bold: bool = False) -> str:
        upright = ' mathvariant="normal"' if text in "ΓΔΘΛΞΠΣΦΨΩ" else ""
        # Browsers ignore `mathvariant="bold"`; Unicode has the bold letters themselves.
        return f"<mi{upright}>{escape(text.translate(_BOLD) if bold else text)}</mi>"

    def digits(self, text: str) -> str:
        return f"<mn>{escape(text)}</mn>"

    def words(self, text: str) -> str:
        if text == " ":
            return self.sign(text)
        gap = '<mspace width="0.8em"></mspace>' if text == " if " else ""
        return self.row(gap, f"<mtext>{escape(text).replace(' ', '&nbsp;')}</mtext>")

    def sign(self, sign: str, *, between: bool = False) -> str:
        if sign == " ":
            return '<mspace width="0.17em"></mspace>'
        spacing = "" if between or sign in ",·×:" else ' lspace="0" rspace="0"'
        return f'<mo stretchy="false"{spacing}>{escape(sign)}</mo>'

    def below(self, base: str, scripts: Sequence[str], *, packed: bool = False) -> str:
        script = self.row(("" if packed else self.sign(",")).join(scripts))
        return f"<msub>{base}{script}</msub>"

    def above(self, base: str, script: Piece) -> str:
        if base.startswith("<msub>"):
            return f"<msubsup>{base[len('<msub>') : -len('</msub>')]}{script[0]}</msubsup>"
        return f"<msup>{base}{script[0]}</msup>"

    def fence(self, left: str, inside: str, right: str) -> str:
        stretchy = str(any(tag in inside for tag in _TALL)).lower()
        mark = f'<mo stretchy="{stretchy}" lspace="0" rspace="0">{{}}</mo>'
        return self.row(mark.format(left), inside, mark.format(right))

    def fraction(self, top: Expr, bottom: Expr) -> Piece:
        return f"<mfrac>{self(top)}{self(bottom)}</mfrac>", PRODUCT

    def root(self, inside: Piece) -> Piece:
        return f"<msqrt>{inside[0]}</msqrt>", POWER

    def big(self, operator: str, under: str, body: str) -> str:
        sign = "∑" if operator == "Σ" else operator
        mark = f'<mo movablelimits="true" lspace="0" rspace="0.17em">{sign}</mo>'
        return self.row(f"<munder>{mark}{under}</munder>", body)

    def cases(self, rows: Sequence[tuple[str, str]]) -> str:
        lines = "".join(f"<mtr><mtd>{value}</mtd><mtd>{test}</mtd></mtr>" for value, test in rows)
        return self.row("<mo>{</mo>", f"<mtable>{lines}</mtable>")


_printer = MathMLPrinter()


def _annotated(markup: str, node: Expr) -> str:
    source = f'<annotation encoding="application/x-tex">{escape(as_latex(node))}</annotation>'
    return f"<semantics>{markup}{source}</semantics>"


def mathml(node: Expr, *, block: bool = False) -> str:
    """A `<math>` element, with its LaTeX attached for copying."""
    display = ' display="block"' if block else ""
    return f"<math{display}>{_annotated(_printer(node), node)}</math>"


def _sentence(sentence: Sentence) -> str:
    return "".join(escape(p) if isinstance(p, str) else mathml(p) for p in sentence.parts)


def _equation(node: Expr) -> str:
    """Browsers break no line inside `<math>`, so each term of a long sum gets its own."""
    terms: list[str] = []
    if isinstance(node, Call) and node.function in ("=", "←") and len(as_text(node)) > _LONG:
        *sides, rest = node.arguments
        while isinstance(rest, Call) and rest.function in ("+", "-"):
            first, last = rest.arguments
            terms.insert(0, _printer(Call(rest.function, (Name(""), last))))
            rest = first
        lead = _printer(Call(node.function, (*sides, Name(""))))
        terms.insert(0, _printer.row(lead, _printer(rest, SUM)))
    if len(terms) < 2:
        return f'<div class="equation">{mathml(node, block=True)}</div>'
    terms[0] = _annotated(terms[0], node)
    pieces = "".join(f'<math displaystyle="true">{term}</math>' for term in terms)
    return f'<div class="equation long">{pieces}</div>'


def _block(block: Block) -> str:
    if isinstance(block, Equation):
        return _equation(block.shown)
    if isinstance(block, Bullets):
        return f"<ul>{''.join(f'<li>{_sentence(item)}</li>' for item in block.items)}</ul>"
    return f"<p>{_sentence(block)}</p>"


def blocks_html(section: Section) -> str:
    return "\n".join(map(_block, section.blocks))


def paragraph(text: str, kind: str = "") -> str:
    """`kind` is "note", "warning" or nothing."""
    markup = re.sub("`([^`]+)`", r"<code>\1</code>", escape(text))
    return f'<p class="{kind}">{markup}</p>' if kind else f"<p>{markup}</p>"


def table(
    rows: Iterable[Sequence[str]], header: Sequence[str] = (), *, numeric: bool = False
) -> str:
    """Every cell is text. The first in a row is its heading."""
    lines = ["".join(f'<th scope="col">{escape(cell)}</th>' for cell in header)] if header else []
    for first, *others in rows:
        cells = "".join(f"<td>{escape(cell)}</td>" for cell in others)
        lines.append(f'<th scope="row">{escape(first)}</th>{cells}')
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="table{" numeric" if numeric else ""}"><table>{body}</table></div>'


class Part(NamedTuple):
    """A section of a page."""

    title: str
    #: HTML, which is not escaped.
    markup: str


def page(title: str, description: str, parts: Sequence[Part], style: str = "") -> str:
    """The whole page. `title` and `description` are text, and `style` is CSS."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    links = (f'<a href="#part{n}">{escape(part.title)}</a>' for n, part in enumerate(parts))
    sections = (
        f'<section id="part{n}">\n<h2>{escape(part.title)}</h2>\n{part.markup}\n</section>'
        for n, part in enumerate(parts)
    )
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            f"<title>{escape(title)}</title>\n<style>\n{_STYLE}{style}</style>\n</head>\n<body>",
            f"<h1>{escape(title)}</h1>\n<p>{escape(description)}</p>",
            f"<nav>{' '.join(links)}</nav>",
            *sections,
            "</body>\n</html>\n",
        ]
    )


def write_html(document: Document) -> str:
    parts = [Part(section.title, blocks_html(section)) for section in document.sections]
    return page(document.title, document.description, parts)
