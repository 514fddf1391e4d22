"""Unicode mathematics, for a terminal or a comment."""

import re
import textwrap
from collections.abc import Sequence

from prspec.compiler.explain.document import Block, Bullets, Document, Equation, Sentence
from prspec.compiler.explain.lines import Break, broken
from prspec.compiler.explain.printer import (
    ATOM,
    GREEK,
    POWER,
    PRODUCT,
    Piece,
    Printer,
    ends_in_fraction,
    split_name,
)
from prspec.language.syntax import Call, Expr, Subscript
from prspec.wording import printable

_RAISED = str.maketrans("0123456789−⊤", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻ᵀ")
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_WIDTH, _INDENT = 92, " " * 6
#: A subscript is the last place to break in.
_DEPTHS, _BINDING = {"(": 1, "[": 1, "{": 1, "_{": 3}, {"·": 0.5, "/": 0.5, "and": -0.5, "": -0.25}
_TOKENS = re.compile(
    r"_{|[({\[]|[)}\]]|(?<= )(?:[+−]|if|and|or) |(?<=; )|(?<=} )(?![+−=<>≤≥≠]|if|and|or)|[·/]"
)


class TextPrinter(Printer):
    cases_level = ATOM

    def letters(self, text: str, *, bold: bool = False) -> str:
        return text

    def digits(self, text: str) -> str:
        return text

    def words(self, text: str) -> str:
        return text

    def sign(self, sign: str, *, between: bool = False) -> str:
        return f" {sign} " if between else f"{sign} " if sign in ",:" else sign

    def times(self, *, visible: bool) -> str:
        return "·"

    def name(self, name: str, subscripts: Sequence[Subscript] = (), *, bold: bool = False) -> str:
        """The digits of `w0` are lowered, which keeps it apart from the element `w[0]`."""
        stem, own = split_name(name)
        if not own.isdigit():
            return super().name(name, subscripts)
        return super().name(GREEK.get(stem, stem) + own.translate(_LOWERED), subscripts)

    def below(self, base: str, scripts: Sequence[str], *, packed: bool = False) -> str:
        if base.endswith("‖"):
            return base + scripts[0].translate(_LOWERED)
        alone = packed or (len(scripts) == 1 and not re.search("[ ·−(]", scripts[0]))
        return f"{base}_{''.join(scripts)}" if alone else f"{base}_{{{','.join(scripts)}}}"

    def above(self, base: str, script: Piece) -> str:
        text, level = script
        if re.fullmatch("−?[0-9]+|⊤", text):
            return base + text.translate(_RAISED)
        return f"{base}^{text}" if level == ATOM else f"{base}^({text})"

    def fence(self, left: str, inside: str, right: str) -> str:
        return left + inside + right

    def fraction(self, top: Expr, bottom: Expr) -> Piece:
        text = f"{self.factor(top)}/{self(bottom, POWER)}"
        return ("½", POWER) if text == "1/2" else (text, PRODUCT)

    def factor(self, node: Expr) -> str:
        return self(node, POWER if ends_in_fraction(node) else PRODUCT)

    def root(self, inside: Piece) -> Piece:
        text, level = inside
        return f"√{text}" if level == ATOM else f"√({text})", POWER

    def big(self, operator: str, under: str, body: str) -> str:
        return f"{operator}_{{{under}}} {body}" if " " in under else f"{operator}_{under} {body}"

    def cases(self, rows: Sequence[tuple[str, str]]) -> str:
        return "{" + "; ".join(map(" ".join, rows)) + "}"


class CodePrinter(TextPrinter):
    """Names as they stand in generated code."""

    def name(self, name: str, subscripts: Sequence[Subscript] = (), *, bold: bool = False) -> str:
        return f"{name}[{','.join(map(str, subscripts))}]" if subscripts else name

    def function(self, name: str, arguments: str) -> str:
        return f"{name}({arguments})"


as_text = TextPrinter()


def _broken(text: str, width: int) -> list[str]:
    """Lines after the first are indented."""
    breaks, depths = [], [0]
    for token in _TOKENS.finditer(text):
        if token[0] in _DEPTHS:
            depths.append(depths[-1] + _DEPTHS[token[0]])
        elif token[0] in (")", "]", "}"):
            depths.pop()
        else:
            breaks.append(Break(token.start(), depths[-1] + _BINDING.get(token[0].strip(), 0)))
    first, *later = broken(text, breaks, width - 4) if len(text) > width else [text]
    return [first, *(f"    {line}" for line in later)]


def equation_lines(node: Expr) -> list[str]:
    """An equation in lines that fit, with a row for each case if its right side has cases."""
    width = _WIDTH - len(_INDENT)
    match node:
        case Call("=" | "←" as sign, (*left, Call("where") as cases)):
            head = "".join(f"{as_text(side)} {sign} " for side in left)
            rows = _case_lines(as_text.case_texts(cases), width - len(head) - 2)
            lines = [
                f"{'⎪' if number else '⎨'} {line}"
                for row in rows
                for number, line in enumerate(row)
            ]
            first, *middle, last = lines
            later = (" " * len(head) + line for line in (*middle, f"⎩{last[1:]}"))
            return [f"{head}⎧{first[1:]}", *later]
    return _broken(as_text(node), width)


def _case_lines(rows: Sequence[tuple[str, str]], width: int) -> list[list[str]]:
    """The conditions stand in a column, unless they are long enough to need lines of their own."""
    room = width - 3 - max(len(test) for _, test in rows)
    if room < min(width // 2, max(len(value) for value, _ in rows)):
        return [_broken(f"{value}   {test}", width) for value, test in rows]
    values = [_broken(value, room) for value, _ in rows]
    column = max(len(line) for lines in values for line in lines)
    return [
        [*lines[:-1], f"{lines[-1]:<{column}}   {test}"]
        for lines, (_, test) in zip(values, rows, strict=True)
    ]


def sentence_text(sentence: Sentence, space: str = " ") -> str:
    return "".join(
        part if isinstance(part, str) else as_text(part).replace(" ", space)
        for part in sentence.parts
    )


def _wrapped(sentence: Sentence, first: str, later: str) -> list[str]:
    text = sentence_text(sentence, "\N{NO-BREAK SPACE}")
    lines = textwrap.wrap(
        text, _WIDTH, initial_indent=first, subsequent_indent=later, break_long_words=False
    )
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]


def _lines(block: Block) -> list[str]:
    if isinstance(block, Equation):
        return [_INDENT + line for line in equation_lines(block.shown)]
    if isinstance(block, Bullets):
        return [line for item in block.items for line in _wrapped(item, "  • ", "    ")]
    return _wrapped(block, "  ", "  ")


def write_text(document: Document) -> str:
    lines = [document.title, *textwrap.wrap(printable(document.description), _WIDTH)]
    for section in document.sections:
        lines += ["", section.title, *(line for block in section.blocks for line in _lines(block))]
    return "\n".join(lines) + "\n"
