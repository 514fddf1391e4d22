"""LaTeX: equations, a complete article, and Markdown with the equations between dollars."""

import re
from collections.abc import Callable, Sequence

from prspec.compiler.explain.document import Block, Bullets, Document, Equation, Sentence
from prspec.compiler.explain.printer import GREEK, POWER, PRODUCT, Piece, Printer
from prspec.language.syntax import Expr
from prspec.wording import printable

_SYMBOLS = {letter: rf"\{name} " for name, letter in GREEK.items()} | {
    "ε": r"\varepsilon ",
    "φ": r"\varphi ",
    "ℓ": r"\ell ",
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
\usepackage{amsmath,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6ex}
\raggedright
% A displayed equation, scaled down if it is wider than the page.
\newcommand{\fitted}[1]{\sbox0{$\displaystyle#1$}%
  \ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi}"""


def escape(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    return "".join(
        f"\\ensuremath{{{_SYMBOLS[c].strip()}}}" if c in _SYMBOLS else _SPECIAL.get(c, c)
        for c in text
    )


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
        return (
            rf"\left{left}{inside}\right{right}" if _TALL.search(inside) else left + inside + right
        )

    def fraction(self, top: Expr, bottom: Expr) -> Piece:
        return rf"\frac{{{self(top).strip()}}}{{{self(bottom).strip()}}}", PRODUCT

    def root(self, inside: Piece) -> Piece:
        return rf"\sqrt{{{inside[0].strip()}}}", POWER

    def big(self, operator: str, under: str, body: str) -> str:
        sign = r"\sum" if operator == "Σ" else rf"\operatorname*{{{operator}}}"
        return f"{sign}_{{{under.strip()}}} {body}"

    def cases(self, rows: Sequence[tuple[str, str]]) -> str:
        lines = (rf"\displaystyle {value} & {test}" for value, test in rows)
        gap = r" \\[2ex] " if any(_TALL.search(value) for value, _ in rows) else r" \\ "
        return rf"\begin{{cases}} {gap.join(lines)} \end{{cases}}"


_printer = LatexPrinter()


def as_latex(node: Expr) -> str:
    return _printer(node).strip()


def _sentence(sentence: Sentence, quote: Callable[[str], str]) -> str:
    return "".join(
        quote(part) if isinstance(part, str) else f"${as_latex(part)}$" for part in sentence.parts
    )


def _latex_block(block: Block) -> str:
    if isinstance(block, Equation):
        return rf"\[ \fitted{{{as_latex(block.shown)}}} \]"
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
        return f"$$\n{as_latex(block.shown)}\n$$"
    if isinstance(block, Bullets):
        return "\n".join(f"- {_sentence(item, _escape_markdown)}" for item in block.items)
    return _sentence(block, _escape_markdown)


def write_markdown(document: Document) -> str:
    blocks = [f"# {_escape_markdown(document.title)}"]
    blocks.append(_escape_markdown(printable(document.description)))
    for section in document.sections:
        blocks += [f"## {_escape_markdown(section.title)}", *map(_markdown_block, section.blocks)]
    return "\n\n".join(filter(None, blocks)) + "\n"
