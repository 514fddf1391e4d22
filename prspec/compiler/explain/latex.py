"""LaTeX: equations, a complete article, and Markdown with the equations between dollars."""

import re
from collections.abc import Callable, Sequence

from prspec.compiler.explain.document import Block, Bullets, Document, Equation, Sentence
from prspec.compiler.explain.lines import broken
from prspec.compiler.explain.printer import (
    GREEK,
    OPEN,
    POWER,
    PRODUCT,
    Piece,
    Printer,
    ends_in_fraction,
)
from prspec.compiler.explain.widths import breaks, width
from prspec.language.syntax import Expr
from prspec.wording import printable

_SYMBOLS = {letter: rf"\{name} " for name, letter in GREEK.items()} | {
    "ε": r"\varepsilon ",
    "φ": r"\varphi ",
    "ℓ": r"\ell ",
    "𝑟": "r",
    "′": "'",
    "−": "-",
    "·": r"\cdot ",
    "×": r"\times ",
    "≤": r"\le ",
    "≥": r"\ge ",
    "≠": r"\ne ",
    "∈": r"\in ",
    "←": r"\leftarrow ",
    "∼": r"\sim ",
    "∣": r"\mid ",
    "∂": r"\partial ",
    "∇": r"\nabla ",
    "⊤": r"\top ",
}
_FENCES = {"|": (r"\lvert ", r"\rvert "), "‖": (r"\lVert ", r"\rVert ")}
_TALL = re.compile(r"\\(frac|sum|begin|left|operatorname\*)")
_SPECIAL = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[margin=25mm]{geometry}
\usepackage{amsmath}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6ex}
\raggedright"""
#: In ems: a line of the page, with room for the error in an estimate.
_LINE = 39


def escape(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    return "".join(
        f"\\ensuremath{{{_SYMBOLS[c].strip()}}}" if c in _SYMBOLS else _SPECIAL.get(c, c)
        for c in text
    )


def _in_lines(latex: str, room: float) -> list[str]:
    first, *later = (
        broken(latex, breaks(latex), room - 2, width) if width(latex) > room else [latex]
    )
    return [first, *(r"\quad " + re.sub(r"^\\(,|cdot)", r"\\times ", line) for line in later)]


def _stacked(latex: str, room: float) -> str:
    if len(lines := _in_lines(latex, room)) == 1:
        return latex
    return r"\begin{aligned} &" + r" \\ &".join(lines) + r" \end{aligned}"


class LatexPrinter(Printer):
    def letters(self, text: str, *, bold: bool = False) -> str:
        if text in _SYMBOLS:
            return rf"\boldsymbol{{{_SYMBOLS[text]}}}" if bold else _SYMBOLS[text]
        if any(not c.isascii() and c not in _SYMBOLS for c in text):
            return rf"\text{{{escape(text)}}}"
        inside = "".join(_SYMBOLS.get(c, _SPECIAL.get(c, c)) for c in text)
        if bold:
            return rf"\mathbf{{{inside}}}"
        return inside if len(text) == 1 else rf"\mathrm{{{inside}}}"

    def digits(self, text: str) -> str:
        return text

    def words(self, text: str) -> str:
        if text == " if ":
            return r"\quad\text{if }"
        return r"\," if text == " " else rf"\text{{{escape(text)}}}"

    def sign(self, sign: str, *, between: bool = False) -> str:
        text = r"\," if sign == " " else _SYMBOLS.get(sign, sign)
        return f" {text.strip()} " if between else text

    def below(self, base: str, scripts: Sequence[str], *, packed: bool = False) -> str:
        return f"{base.strip()}_{{{('' if packed else ',').join(scripts).strip()}}}"

    def above(self, base: str, script: Piece) -> str:
        return f"{base.strip()}^{{{script[0].strip()}}}"

    def fence(self, left: str, inside: str, right: str) -> str:
        left, right = _FENCES.get(left, (left, right))
        if width(inside) > _LINE / 2 and _TALL.search(inside) and r"\begin" not in inside:
            return rf"\biggl{left}{inside}\biggr{right}"  # a line can end between these
        return (
            rf"\left{left}{inside}\right{right}" if _TALL.search(inside) else left + inside + right
        )

    def fraction(self, top: Expr, bottom: Expr) -> Piece:
        # A fraction within a fraction would be set in smaller type.
        above, below = (_inline(side).strip() for side in (top, bottom))
        if max(width(above), width(below)) <= 0.7 * _LINE:
            return rf"\frac{{{above}}}{{{below}}}", PRODUCT
        return f"{self(top, PRODUCT)}/{self(bottom, POWER)}", OPEN

    def root(self, inside: Piece) -> Piece:
        return rf"\sqrt{{{inside[0].strip()}}}", POWER

    def big(self, operator: str, under: str, body: str) -> str:
        sign = r"\sum" if operator == "Σ" else rf"\operatorname*{{{operator}}}"
        if width(under) > _LINE / 3 and len(tests := under.split(self.words(" and "))) > 1:
            under = r"\substack{" + r" \\ ".join(tests) + "}"
        return f"{sign}_{{{under.strip()}}} {body}"

    def cases(self, rows: Sequence[tuple[str, str]]) -> str:
        word = self.words(" and ")
        tests = [
            test
            if width(test) <= _LINE / 3 or word not in test
            else r"\begin{aligned} &" + test.replace(word, rf" \\ &{word}") + r" \end{aligned}"
            for _, test in rows
        ]
        # The left side and the brace take their part of the line.
        room = _LINE - 8 - max(map(width, tests))
        values = [_stacked(value, room) for value, _ in rows]
        lines = (rf"\displaystyle {u} & {test}" for u, test in zip(values, tests, strict=True))
        gap = r" \\[2ex] " if any(map(_TALL.search, values + tests)) else r" \\ "
        return rf"\begin{{cases}} {gap.join(lines)} \end{{cases}}"


class _InlinePrinter(LatexPrinter):
    """With a slash for a fraction bar."""

    def fraction(self, top: Expr, bottom: Expr) -> Piece:
        return f"{self.factor(top)}/{self(bottom, POWER)}", PRODUCT

    def factor(self, node: Expr) -> str:
        return self(node, POWER if ends_in_fraction(node) else PRODUCT)


_printer, _inline = LatexPrinter(), _InlinePrinter()


def as_latex(node: Expr) -> str:
    return _printer(node).strip()


def _sentence(sentence: Sentence, quote: Callable[[str], str]) -> str:
    return "".join(
        quote(part) if isinstance(part, str) else f"${as_latex(part)}$" for part in sentence.parts
    )


def _latex_block(block: Block) -> str:
    if isinstance(block, Equation):
        return rf"\[ {_stacked(as_latex(block.shown), _LINE)} \]"
    if isinstance(block, Bullets):
        items = (rf"\item{{}} {_sentence(item, escape)}" for item in block.items)
        return "\n".join([r"\begin{itemize}\setlength{\itemsep}{0pt}", *items, r"\end{itemize}"])
    return "\n" + _sentence(block, escape)


def _stand_ins(text: str) -> list[str]:
    """pdfLaTeX stops at a character that it does not know, so give each its code point to print."""
    declarations = [
        rf"\ifcsname u8:\detokenize{{{c}}}\endcsname\else"
        rf"\DeclareUnicodeCharacter{{{ord(c):04X}}}{{[U+{ord(c):04X}]}}\fi"
        for c in sorted(set(text))
        if not c.isascii()
    ]
    if not declarations:
        return []
    return [
        r"\usepackage[T1]{fontenc}",
        r"\ifdefined\DeclareUnicodeCharacter",
        *declarations,
        r"\fi",
    ]


def write_latex(document: Document) -> str:
    lines = [rf"\section*{{{escape(document.title)}}}", escape(printable(document.description))]
    for section in document.sections:
        lines += [
            "",
            rf"\subsection*{{{escape(section.title)}}}",
            *map(_latex_block, section.blocks),
        ]
    body = "\n".join(lines)
    return "\n".join([_PREAMBLE, *_stand_ins(body), r"\begin{document}", body, "\\end{document}\n"])


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#$|~&!]|^[-+=]", r"\\\g<0>", text)


def _markdown_block(block: Block) -> str:
    if isinstance(block, Equation):
        return f"$$\n{_stacked(as_latex(block.shown), _LINE)}\n$$"
    if isinstance(block, Bullets):
        return "\n".join(f"- {_sentence(item, _escape_markdown)}" for item in block.items)
    return _sentence(block, _escape_markdown)


def write_markdown(document: Document) -> str:
    blocks = [f"# {_escape_markdown(document.title)}"]
    blocks.append(_escape_markdown(printable(document.description)))
    for section in document.sections:
        blocks += [f"## {_escape_markdown(section.title)}", *map(_markdown_block, section.blocks)]
    return "\n\n".join(filter(None, blocks)) + "\n"
