"""A page that needs no network and no script: browsers typeset MathML themselves."""

from collections.abc import Iterable, Sequence
from html import escape

from prspec.render.document import Block, Bullets, Document, Equation, Section, Sentence
from prspec.render.latex import as_latex
from prspec.render.printer import POWER, PRODUCT, Piece, Printer
from prspec.spec.syntax import Expr

_STYLE = """\
:root { color-scheme: light dark; }
body { max-width: 50rem; margin: 2rem auto; padding: 0 1rem; font: 1.05rem/1.55 Georgia, serif; }
h1, h2 { font-family: system-ui, sans-serif; line-height: 1.2; }
h2 { margin-top: 2rem; padding-bottom: .3rem; border-bottom: 1px solid #8886; font-size: 1.2rem; }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", math; font-size: 1.1em; }
.equation { overflow: auto hidden; padding: .4rem 0; }
mtable { math-style: inherit; }
mtd { padding: .15em .8em .15em .2em; text-align: left; }
img, svg { max-width: 100%; height: auto; }
pre { overflow-x: auto; font-size: .85rem; }
"""
_BOLD = {
    ord(first) + offset: bold + offset
    for first, bold, count in (("A", 0x1D400, 26), ("a", 0x1D41A, 26), ("α", 0x1D6C2, 25))
    for offset in range(count)
}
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


def mathml(node: Expr, *, block: bool = False) -> str:
    """A `<math>` element, with its LaTeX attached for copying."""
    source = f'<annotation encoding="application/x-tex">{escape(as_latex(node))}</annotation>'
    display = ' display="block"' if block else ""
    return f"<math{display}><semantics>{_printer(node)}{source}</semantics></math>"


def _sentence(sentence: Sentence) -> str:
    return "".join(escape(p) if isinstance(p, str) else mathml(p) for p in sentence.parts)


def _block(block: Block) -> str:
    if isinstance(block, Equation):
        return f'<div class="equation">{mathml(block.shown, block=True)}</div>'
    if isinstance(block, Bullets):
        return f"<ul>{''.join(f'<li>{_sentence(item)}</li>' for item in block.items)}</ul>"
    return f"<p>{_sentence(block)}</p>"


def titled(title: str, markup: str) -> str:
    """A section of the page. `title` is text; `markup` is HTML, and is not escaped."""
    return f"<section>\n<h2>{escape(title)}</h2>\n{markup}\n</section>"


def section_html(section: Section) -> str:
    return titled(section.title, "\n".join(map(_block, section.blocks)))


def page(title: str, description: str, sections: Iterable[str], style: str = "") -> str:
    """The whole page. `title` and `description` are text; `sections` are HTML, and `style` CSS."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            f"<title>{escape(title)}</title>\n<style>\n{_STYLE}{style}</style>\n</head>\n<body>",
            f"<h1>{escape(title)}</h1>\n<p>{escape(description)}</p>",
            *sections,
            "</body>\n</html>\n",
        ]
    )


def write_html(document: Document) -> str:
    return page(document.title, document.description, map(section_html, document.sections))
