"""How wide LaTeX sets a formula, roughly, and where it can be broken."""

import re
from collections.abc import Iterator

from prspec.compiler.explain.lines import Break

_TOKENS = re.compile(r"\\(?:begin|end)\{\w+\}|\\\\(?:\[\w+\])?|\\[a-zA-Z]+\*?|\\.|.")
#: In ems. Any other character or command is as wide as an ordinary letter.
_WIDTHS = {
    **dict.fromkeys((" ", r"\left", r"\right", r"\displaystyle", r"\mathrm", r"\mathbf"), 0.0),
    **dict.fromkeys((r"\text", r"\boldsymbol", r"\operatorname*", r"\substack"), 0.0),
    **dict.fromkeys((r"\biggl", r"\biggr", r"\,"), 0.2),
    **dict.fromkeys("()[],", 0.45),
    **dict.fromkeys(("+", "-", "=", "<", ">", r"\le", r"\ge", r"\ne", r"\times", r"\in"), 1.3),
    **dict.fromkeys(("m", "w", r"\cdot", r"\quad", r"\sqrt", "&"), 0.9),
    r"\sum": 1.6,
}
_LETTER, _SCRIPT = 0.56, 0.7


def width(latex: str) -> float:
    """In ems."""
    return _group(iter(_TOKENS.findall(latex)))


def _group(tokens: Iterator[str]) -> float:
    """Up to the end of the group. Rows lie over each other, and columns side by side."""
    columns, column, total, last = [0.0, 0.0], 0, 0.0, ""
    for token in tokens:
        if token == "}" or token.startswith(r"\end"):
            break
        if token == "&" or token.startswith("\\\\"):
            columns[column] = max(columns[column], total)
            column, total = int(token == "&"), 0.0
        elif token == r"\frac":
            total += max(_group(tokens) for _ in range(2) if next(tokens)) + 0.3
        elif token == "{" or token.startswith(r"\begin"):
            inside = _group(tokens)
            total += inside * _SCRIPT if last in ("_", "^") else inside + 2 * ("cases" in token)
        elif token not in "_^":
            total += _WIDTHS.get(token, _LETTER)
        last = token
    columns[column] = max(columns[column], total)
    return sum(columns)


def breaks(latex: str) -> list[Break]:
    """Before each sign that is in no group, and in no pair of brackets that TeX sizes itself."""
    found, groups, depth = [], 0, 0
    for match in _TOKENS.finditer(latex):
        token, at = match[0], match.start()
        groups += token in ("{", r"\left") or token.startswith(r"\begin")
        groups -= token in ("}", r"\right") or token.startswith(r"\end")
        depth += (token in "([") - (token in ")]")
        is_between = latex[at - 1 : at] == " " == latex[match.end() : match.end() + 1]
        if not groups and (token == r"\quad" or (is_between and token in "+-")):
            found.append(Break(at, depth))
        elif not groups and token in (r"\,", r"\cdot", "/"):
            found.append(Break(at, depth + 0.5))
    return found
