"""Formula text to a syntax tree. Nothing here, or later, evaluates the text as Python."""

import math
import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from prspec.language import unsupported
from prspec.language.source import Place, Text, composed
from prspec.language.syntax import (
    AVERAGES,
    COMPARISONS,
    MATRIX_FUNCTIONS,
    PRECEDENCE,
    REDUCERS,
    Call,
    Expr,
    Mean,
    Name,
    Number,
    OverGroup,
    Position,
    Reduction,
    Size,
    Subscript,
    children,
    leading_index,
)
from prspec.language.unsupported import refusal

MAX_LENGTH = 10_000
MAX_DEPTH = 100
_LONG_CHAIN = 12

#: Letters may carry combining accents, as in x̄.
NAME = r"[^\W\d][\w\u0300-\u036f]*"
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{NAME})|(?P<sign>\*\*|[<>=!]=|\S))"
)
#: Signs that arrive with a formula pasted from a paper.
_SPELLINGS = {
    "**": "^",
    "−": "-",
    "–": "-",
    "·": "*",
    "⋅": "*",
    "×": "*",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
}
_ADVICE = {
    "=": "Write `==` to compare. A definition is written `name: formula`.",
    "|": "Write `abs(...)` for an absolute value, and `or` between conditions.",
    "&": "Write `and` between conditions.",
    "!": "Write `not`, or `lgamma(m + 1)` for the logarithm of a factorial.",
    ".": f"Functions have plain names, as in `exp(g)`. {unsupported.MATRICES}",
    "if": "Write `where(condition, a, b)`. `if` belongs in `sum(i if …, …)` and `mean(… if …)`.",
    "{": "Only round brackets group terms.",
}
#: What a sign or a word begins in other languages, and the nearest thing here.
_UNSUPPORTED = {
    ":": ("a slice", unsupported.SLICES),
    "[": ("`[` after anything but a name", f"{unsupported.CONDITIONS} {unsupported.LISTS}"),
    "in": ("`in`", "Join comparisons with `or`, as in `t == 1 or t == 2`."),
    "'": ("`'`", f"A spec needs no derivatives, and has no strings. {unsupported.MATRICES}"),
    "for": ("`for`", "Write `sum(i, body)`."),
    "%": ("a remainder", unsupported.FUNCTIONS["mod"]),
    "~": ("a model formula with `~`", unsupported.KEYS["family"]),
    "\\": ("LaTeX", "Write plain text, as in `log(1 + exp(-z*g))`."),
}


class _Token(NamedTuple):
    kind: str
    text: str
    at: Place


def is_name(text: str) -> bool:
    return text.isidentifier() and text not in ("and", "or", "not")


def parse(text: str) -> Expr:
    """Parse a formula. Errors point into the file if `text` is a `Text`."""
    text = text if isinstance(text, Text) else Text(text)
    if len(text) > MAX_LENGTH:
        raise text.error(f"this formula is longer than {MAX_LENGTH:,} characters")
    parser = _Parser(text)
    tree = parser.expression()
    parser.expect("")
    _check_depth(tree)
    _constant_value(tree)
    return tree


def parse_head(text: Text) -> Name:
    """Parse the key of a formula: a name with distinct index letters, such as `w[j,i]`."""
    head = parse(text)
    if not isinstance(head, Name):
        raise text.error(f"`{text}` is not a name", "Write a name such as `p` or `h[j]`.")
    letters = {index for index in head.subscripts if isinstance(index, str)}
    if len(letters) < len(head.subscripts):
        raise text.error(f"`{text}` must have a different letter for each index, as in `w[j,i]`")
    return head


def _tokens(text: Text) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        word, at = composed(match[kind]), Place(text, match.start(kind))
        if kind == "name" and word in PRECEDENCE and word != "neg":
            kind = "sign"
        elif kind == "name" and not (
            is_name(word) and is_name(unicodedata.normalize("NFKC", word))
        ):
            raise at.error(f"`{word}` cannot be a name", "Write a power with `^`, as in `g^2`.")
        tokens.append(_Token(kind, _SPELLINGS.get(word, word), at))
    return [*tokens, _Token("end", "", Place(text, len(text)))]


def _check_supported(token: _Token) -> None:
    if token.text in _UNSUPPORTED:
        raise refusal(token.at, *_UNSUPPORTED[token.text])


class _Parser:
    def __init__(self, text: Text) -> None:
        self._tokens = _tokens(text)[::-1]
        self._depth = 0

    @property
    def _next(self) -> _Token:
        return self._tokens[-1]

    def _accept(self, sign: str) -> bool:
        if found := self._next.text == sign:
            self._tokens.pop()
        return found

    def expect(self, sign: str) -> None:
        token = self._next
        if self._accept(sign):
            return
        if token.kind == "end":
            raise token.at.error(f"the formula ends where `{sign}` is needed")
        _check_supported(token)
        advice = _ADVICE.get(token.text, "")
        if not advice and (token.kind != "sign" or token.text == "("):
            advice = "Is a `*` missing before it?"
        wanted = f", where `{sign}` is needed" if sign else ""
        raise token.at.error(f"unexpected `{token.text}`{wanted}", advice)

    def _level(self) -> int:
        token = self._next
        return PRECEDENCE.get(token.text, 0) if token.kind == "sign" and token.text != "not" else 0

    def expression(self, context: int = 0) -> Expr:
        """The longest expression whose operators bind more tightly than `context`."""
        self._depth += 1
        if self._depth > MAX_DEPTH + 1:
            raise self._next.at.error(f"the formula is nested more than {MAX_DEPTH} levels deep")
        left = self._operand()
        while (level := self._level()) > context:
            links = []
            while self._level() == level:
                operator = self._tokens.pop()
                links.append((operator, self.expression(level - (operator.text == "^"))))
            left = _chain(left, links)
        self._depth -= 1
        return left

    def _operand(self) -> Expr:
        token = self._tokens.pop()
        if token.kind == "number":
            return _number(token)
        if token.kind == "name":
            if self._accept("("):
                return self._call(token)
            return Name(token.text, self._subscripts(), at=token.at)
        if token.text == "(":
            inner = self.expression()
            self.expect(")")
            return inner
        if token.text == "+":
            return self.expression(PRECEDENCE["neg"])
        if token.text in ("-", "not"):
            operator = "neg" if token.text == "-" else "not"
            return Call(operator, (self.expression(PRECEDENCE[operator]),), at=token.at)
        if token.kind == "end":
            raise token.at.error("the formula ends where a value is needed")
        _check_supported(token)
        raise token.at.error(
            f"unexpected `{token.text}`, where a value is needed", _ADVICE.get(token.text, "")
        )

    def _subscripts(self) -> tuple[Subscript, ...]:
        if not self._accept("["):
            return ()
        subscripts: list[Subscript] = []
        while not subscripts or self._accept(","):
            match index := self.expression():
                case Name(name, ()):
                    subscripts.append(name)
                case Number(value) if value.denominator == 1 and value < 2**31:
                    subscripts.append(int(value))
                case _:
                    subscripts.append(Position(index))
        self.expect("]")
        if self._next.text == "[":
            raise self._next.at.error("indices share one pair of brackets, as in `w[j,i]`")
        return tuple(subscripts)

    def _call(self, name: _Token) -> Expr:
        arguments = [self.expression()]
        over_group = name.text in REDUCERS and self._accept("in")
        if over_group and not self._accept("group"):
            raise self._next.at.error(
                "this range is not supported",
                "Write `q in group` for the rows of the sample's group, or a condition on an "
                "index, as in `sum(i if i > 0, ...)`.",
            )
        has_condition = name.text in (*REDUCERS, *AVERAGES) and self._accept("if")
        condition = self.expression() if has_condition else None
        if name.text in REDUCERS and self._next.text == "=":
            raise refusal(self._next.at, "a range of an index", unsupported.SLICES)
        while self._accept(","):
            arguments.append(self.expression())
        self.expect(")")
        if self._next.text == "[" and name.text not in MATRIX_FUNCTIONS:
            nearest = unsupported.FUNCTIONS.get(name.text, "Put the subscript on the argument.")
            raise refusal(name.at, f"`{name.text}(...)[...]`", nearest)
        if name.text in REDUCERS:
            found = _reduction(name, arguments, condition)
            parts = found.reducer, found.index, found.condition, found.body
            return OverGroup(*parts, at=name.at) if over_group else found
        if name.text in AVERAGES:
            if len(arguments) > 1:
                raise name.at.error(
                    f"`{name.text}` runs over the rows, and takes one formula",
                    "Over an index, write `sum(i, body)`, or `sum(i, body)/size(i)`.",
                )
            return Mean(name.text, condition, arguments[0], at=name.at)
        if name.text == "size":
            match arguments:
                case [Name(index, ())]:
                    return Size(index, at=name.at)
            raise name.at.error("`size` takes an index letter, as in `size(c)`")
        if name.text in MATRIX_FUNCTIONS:
            match arguments:
                case [Name(matrix, ())]:
                    return Name(f"{name.text}({matrix})", self._subscripts(), at=name.at)
            raise name.at.error(
                f"`{name.text}` takes the name of a matrix",
                "Write `inverse(Sigma)[i,j]` or `logdet(Sigma)`.",
            )
        while name.text in ("max", "min") and len(arguments) > 2:
            arguments[:2] = [Call(name.text, tuple(arguments[:2]), at=name.at)]
        if name.text == "neg":
            raise name.at.error("unknown function `neg`", "Write a minus sign.")
        return Call(name.text, tuple(arguments), at=name.at)


def _number(token: _Token) -> Number:
    # float() copes with any exponent; Fraction() would build 10**exponent.
    value = float(token.text)
    if math.isinf(value) or (value == 0 and re.match(r"[0.]*[1-9]", token.text)):
        raise token.at.error("this number is beyond the range of float64")
    return Number(Fraction(repr(value)), at=token.at)


def _chain(first: Expr, links: list[tuple[_Token, Expr]]) -> Expr:
    """Join operands whose operators bind alike."""
    operators = {operator.text for operator, _ in links}
    if operators <= set(COMPARISONS):  # `0 <= p <= 1` means both comparisons
        lefts = [first, *(operand for _, operand in links)]
        first, *rest = (
            Call(operator.text, (left, right), at=operator.at)
            for left, (operator, right) in zip(lefts, links, strict=False)
        )
        links = [(_Token("sign", "and", test.at), test) for test in rest]
    elif len(links) > _LONG_CHAIN and "@" not in operators:
        # A long sum is not deep nesting: halve it, at a `+`, so that the tree stays shallow.
        middle = len(links) // 2
        operator, operand = links[middle]
        if operator.text == "-":
            operator, operand = operator._replace(text="+"), Call("neg", (operand,), at=operand.at)
        if operator.text != "/":
            halves = _chain(first, links[:middle]), _chain(operand, links[middle + 1 :])
            return Call(operator.text, halves, at=operator.at)
    for operator, operand in links:
        first = Call(operator.text, (first, operand), at=operator.at)
    return first


def _reduction(name: _Token, arguments: list[Expr], condition: Expr | None) -> Reduction:
    usage = f"Write `{name.text}(i, body)`, or `{name.text}(i if i != 0, body)` to leave terms out."
    if len(arguments) != 2:
        raise name.at.error(
            f"`{name.text}` takes an index and a formula; any other form is not supported", usage
        )
    head, body = arguments
    if (index := leading_index(head)) is None or (condition and not isinstance(head, Name)):
        raise head.at.error(f"the first argument of `{name.text}` must be an index", usage)
    condition = condition if isinstance(head, Name) else head
    return Reduction(name.text, index, condition, body, at=name.at)


def _check_depth(tree: Expr) -> None:
    level = [tree]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in children(node)]
    if level:
        raise level[0].at.error(f"the formula is nested more than {MAX_DEPTH} levels deep")


def _constant_value(node: Expr) -> float | None:
    """Fold plain arithmetic in floats, to refuse `9^9^9` before anything computes it exactly."""
    if isinstance(node, Number):
        return float(node.value)
    values = [_constant_value(child) for child in children(node)]
    if not isinstance(node, Call):
        return None
    try:
        match node.function, values:
            case "/", [_, 0]:
                raise ZeroDivisionError
            case "neg", [float(u)]:
                result = -u
            case "+" | "-", [float(u), float(v)]:
                result = u + v if node.function == "+" else u - v
            case "*" | "/", [float(u), float(v)]:
                result = u * v if node.function == "*" else u / v
            case "^", [float(u), float(v)]:
                result = math.pow(u, v)
                if u and not result:
                    raise OverflowError
            case "exp", [float(u)]:
                result = math.exp(u)
            case "log" | "log1p" | "sqrt" | "lgamma", [float(u)]:
                result = getattr(math, node.function)(u)
            case _:
                return None
        if math.isinf(result):
            raise OverflowError
    except OverflowError:
        raise node.at.error("this number is beyond the range of float64") from None
    except (ZeroDivisionError, ValueError):
        raise node.at.error("this has no real value") from None
    return result
