"""Where brackets go and how names are set. Each format supplies only the typography."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from fractions import Fraction

from prspec.compiler.explain.tree import SAMPLES
from prspec.language.syntax import (
    COMPARISONS,
    ROW,
    Call,
    Expr,
    Mean,
    Name,
    Number,
    OfRow,
    OverGroup,
    Position,
    Reduction,
    Size,
    Subscript,
    unparse,
)

_SMALL = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
_CAPITAL = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
GREEK = {
    name: unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")
    for case, names in (("SMALL", _SMALL), ("CAPITAL", _CAPITAL))
    for name in names.split()
}
_SIGNS = {"-": "−", "<=": "≤", ">=": "≥", "==": "=", "!=": "≠", "~": "∼"}
_FUNCTIONS = {
    "sign": "sgn",
    "Phi": "Φ",
    "phi": "φ",
    "lgamma": "logΓ",
    "log_Phi": "logΦ",
    "atan": "arctan",
    "asin": "arcsin",
    "acos": "arccos",
    "atanh": "artanh",
    "digamma": "ψ",
    "trigamma": "ψ′",
    "tetragamma": "ψ′′",
}
_REDUCERS = {"sum": "Σ", "max_over": "max", "min_over": "min"}
#: How tightly a piece binds. `OPEN` takes in the factors to its right, as a sum over `i` does.
LOOSE, OR, AND, RELATION, SUM, OPEN, PRODUCT, POWER, ATOM = range(9)
Piece = tuple[str, int]


def _is_negated(node: Expr) -> bool:
    while isinstance(node, Call) and node.function in ("*", "/", "+", "-"):
        node = node.arguments[0]
    return isinstance(node, Call) and node.function == "neg"


def _edge(node: Expr, side: int) -> Expr:
    """The first (0) or last (-1) factor of a product."""
    while isinstance(node, Call) and node.function in ("*", "^", "neg"):
        node = node.arguments[0 if node.function == "^" else side]
    return node.value if isinstance(node, OfRow) else node


def _run_together(left: Expr, right: Expr) -> bool:
    """Whether two factors need a dot between them, as 2·3 and rate·scale do."""
    edges = _edge(left, -1), _edge(right, 0)
    stems = (split_name(edge.name)[0] for edge in edges if isinstance(edge, Name))
    first = (
        edges[1].arguments[0] if isinstance(edges[1], Call) and edges[1].function == "/" else None
    )
    numeric = isinstance(edges[1], Number) or (
        isinstance(edges[0], Number) and isinstance(first, Number)
    )
    return numeric or any(len(GREEK.get(stem, stem)) > 1 for stem in stems)


def _of_row(node: Expr, row: str) -> Expr:
    assert isinstance(node, Name)
    return Name(row) if node == Name(ROW) else Name(node.name, (row, *node.subscripts))


def ends_in_fraction(node: Expr) -> bool:
    """With a slash, such a factor needs brackets: η/√k·y could be read as η/(√k·y)."""
    match node:
        case Call("/" | "partial") | Call("*", (_, Call("/"))):
            return True
    return False


def split_name(name: str) -> tuple[str, str]:
    """A name's stem, and the end that is set as a subscript."""
    match = re.fullmatch(r"([^\W\d_]+)(?:_?([0-9]+)|_([^\W_]+))", name)
    return (match[1], match[2] or match[3]) if match else (name, "")


def case_rows(node: Expr) -> list[tuple[Expr, Expr | None]]:
    """Nested `where` as values with conditions. The first condition that holds decides."""
    if not (isinstance(node, Call) and node.function == "where"):
        return [(node, None)]
    condition, yes, no = node.arguments
    first = [
        (value, Call("and", (condition, inner)) if inner else condition)
        for value, inner in case_rows(yes)
    ]
    return [*first, *case_rows(no)]


class Printer(ABC):
    @abstractmethod
    def letters(self, text: str, *, bold: bool = False) -> str:
        """A name: italic if it is one letter, and otherwise upright."""

    @abstractmethod
    def digits(self, text: str) -> str: ...

    @abstractmethod
    def words(self, text: str) -> str: ...

    @abstractmethod
    def sign(self, sign: str, *, between: bool = False) -> str:
        """A symbol; `between` if it stands between two operands."""

    @abstractmethod
    def below(self, base: str, scripts: Sequence[str], *, packed: bool = False) -> str:
        """Subscripts; `packed` if they need no commas."""

    @abstractmethod
    def above(self, base: str, script: Piece) -> str: ...

    @abstractmethod
    def fence(self, left: str, inside: str, right: str) -> str: ...

    @abstractmethod
    def fraction(self, top: Expr, bottom: Expr) -> Piece: ...

    @abstractmethod
    def root(self, inside: Piece) -> Piece: ...

    @abstractmethod
    def big(self, operator: str, under: str, body: str) -> str: ...

    @abstractmethod
    def cases(self, rows: Sequence[tuple[str, str]]) -> str: ...

    def row(self, *parts: str) -> str:
        return "".join(parts)

    def times(self, *, visible: bool) -> str:
        return self.sign("·" if visible else " ")

    def function(self, name: str, arguments: str) -> str:
        return self.row(self.letters(name), self.fence("(", arguments, ")"))

    def __call__(self, node: Expr, context: int = LOOSE) -> str:
        """`node`, in brackets if it binds more loosely than `context`."""
        text, level = self.piece(node)
        return self.fence("(", text, ")") if level < context else text

    def piece(self, node: Expr) -> Piece:
        if isinstance(node, Number):
            return self.number(node.value)
        if isinstance(node, Name):
            return self.name(node.name, node.subscripts), ATOM
        if isinstance(node, OfRow):
            return self.piece(_of_row(node.value, node.index))
        if isinstance(node, Reduction | OverGroup):
            return self._reduction(node), OPEN
        if isinstance(node, Size):
            return self.function("size", self.name(node.index)), ATOM
        if isinstance(node, Mean):
            inside = Call("given", (node.body, node.condition)) if node.condition else node.body
            return self.function(node.reducer, self(inside)), ATOM
        assert isinstance(node, Call)
        return self._arithmetic(node) or self._relation(node) or self._notation(node)

    def number(self, value: Fraction) -> Piece:
        mantissa, _, exponent = unparse(Number(abs(value))).partition("e")
        if not exponent and mantissa.startswith("0.000"):
            mantissa, _, exponent = f"{float(abs(value)):.14e}".partition("e")
            mantissa = mantissa.rstrip("0").rstrip(".")
        piece = self.digits(mantissa), ATOM
        if exponent:
            power = self.above(self.digits("10"), self.number(Fraction(exponent)))
            scaled = self.row(piece[0], self.sign("×"), power)
            piece = (power, POWER) if mantissa == "1" else (scaled, PRODUCT)
        return (self.row(self.sign("−"), piece[0]), OPEN) if value < 0 else piece

    def name(self, name: str, subscripts: Sequence[Subscript] = (), *, bold: bool = False) -> str:
        """`beta1` is β with the subscript 1, and `net_out[c]` is net with `out` and `c`."""
        stem, own = split_name(name)
        base = self.letters(GREEK.get(stem, stem), bold=bold)
        packed = all(len(s) == 1 and s.isalpha() for s in map(str, subscripts))
        parts = [self._script(script) for script in subscripts]
        if own:
            rest = [self.row(*parts)] if packed and parts else parts
            return self.below(base, [self._script(own), *rest])
        return self.below(base, parts, packed=packed) if parts else base

    def _script(self, script: Subscript) -> str:
        if isinstance(script, Position):
            return self(script.formula)
        return self.digits(text) if (text := str(script)).isdigit() else self.name(text)

    def _list(self, nodes: Sequence[Expr]) -> str:
        return self._joined(self.sign(","), [self(node) for node in nodes])

    def _joined(self, separator: str, parts: Sequence[str]) -> str:
        return self.row(*[piece for part in parts for piece in (separator, part)][1:])

    def _operand(self, node: Expr, context: int) -> str:
        """An operand that follows a sign, and so may not start with one."""
        return self(node, ATOM if _is_negated(node) else context)

    def _after_sign(self, node: Expr) -> Piece:
        text, level = self.piece(node)
        bracketed = level < OPEN or _is_negated(node)
        return (self.fence("(", text, ")"), ATOM) if bracketed else (text, level)

    def _reduction(self, node: Reduction | OverGroup) -> str:
        condition = node.condition
        if isinstance(node, OverGroup):
            under = self.row(
                self.name(node.index), self.sign("∈", between=True), self.words("group")
            )
            under = self.row(under, self.sign(":"), self(condition)) if condition else under
        elif node.index == SAMPLES:
            under = self.words("samples")
            under = self.row(under, self.sign(":"), self(condition)) if condition else under
        elif isinstance(condition, Call) and condition.arguments[0] == Name(node.index):
            under = self(condition)
        else:
            under = self.name(node.index)
            under = self.row(under, self.sign(":"), self(condition)) if condition else under
        if node.reducer == "logsumexp":
            total = self.big("Σ", under, self.function("exp", self(node.body)))
            return self.row(self.letters("log"), self.words(" "), total)
        operator = _REDUCERS.get(node.reducer, node.reducer)
        return self.big(operator, under, self._operand(node.body, OPEN))

    def _arithmetic(self, node: Call) -> Piece | None:
        match node.function, node.arguments:
            case "+" | "-" as sign, (u, v):
                right = self._operand(v, SUM if sign == "+" else OPEN)
                between = self.sign(_SIGNS.get(sign, sign), between=True)
                return self.row(self(u, SUM), between, right), SUM
            case "neg", (u,):
                text, level = self._after_sign(u)
                return self.row(self.sign("−"), text), min(level, PRODUCT)
            case "*", (u, v):
                text, level = self._after_sign(v)
                if isinstance(v, Call) and v.function == "partial":
                    text = self.factor(v)
                times = self.times(visible=_run_together(u, v))
                return self.row(self.factor(u), times, text), min(level, PRODUCT)
            case "/", (Call("neg", (u,)), v):
                return self.piece(Call("neg", (Call("/", (u, v)),)))
            case "/", (Call("*", (Call("/", (Number(), Number())) as share, u)), v):
                return self.piece(Call("*", (share, Call("/", (u, v)))))
            case "/", (u, v):
                return self.fraction(u, v)
            case "^", (u, v):
                return self.above(self(u, ATOM), self.piece(v)), POWER
            case "sqrt", (u,):
                return self.root(self.piece(u))
        return None

    def factor(self, node: Expr) -> str:
        """A factor that another follows."""
        return self(node, PRODUCT)

    def _relation(self, node: Call) -> Piece | None:
        function, arguments = node.function, node.arguments
        if function in (*COMPARISONS, "=", "←", "~"):
            between = self.sign(_SIGNS.get(function, function), between=True)
            *first, last = arguments
            level = SUM if function in COMPARISONS else LOOSE
            sides = [*(self(side, SUM) for side in first), self(last, level)]
            return self._joined(between, sides), RELATION
        if function in ("and", "or", "if"):
            level = {"and": AND, "or": OR, "if": LOOSE}[function]
            operands = [self(u, level) for u in arguments]
            return self._joined(self.words(f" {function} "), operands), level
        if function == "not":
            return self.row(self.words("not "), self(arguments[0], ATOM)), AND
        if function == "where":
            return self.cases(self.case_texts(node)), self.cases_level
        return None

    #: Cases with no closing brace need brackets inside a formula.
    cases_level = LOOSE

    def case_texts(self, node: Expr) -> list[tuple[str, str]]:
        return [
            (
                self(value),
                self.row(self.words("if "), self(test)) if test else self.words("otherwise"),
            )
            for value, test in case_rows(node)
        ]

    def _notation(self, node: Call) -> Piece:
        match node.function, node.arguments:
            case "vector", (Name(name, subscripts),):
                return self.name(name, subscripts, bold=True), ATOM
            case "words", (Name(text),):
                return self.words(text), ATOM
            case "tagged", (name, Name(tag)):
                return self.above(self(name), (self.fence("(", self.name(tag), ")"), ATOM)), POWER
            case "given", (u, v):
                return self.row(self(u), self.sign("∣", between=True), self(v)), RELATION
            case "element", (matrix, Name(_, subscripts)):
                scripts = [self.name(str(s)) for s in subscripts]
                packed = all(len(str(s)) == 1 and str(s).isalpha() for s in subscripts)
                return self.below(self(matrix, ATOM), scripts, packed=packed), ATOM
            case "abs", (u,):
                return self.fence("|", self(u), "|"), ATOM
            case "norm", (u,):
                return self.fence("‖", self(u), "‖"), ATOM
            case "norm1", (u,):
                return self.below(self.fence("‖", self(u), "‖"), [self.digits("1")]), ATOM
            case "indicator", (u,):
                return self.fence("[", self(u), "]"), ATOM
            case "tuple", parts:
                return self.fence("(", self._list(parts), ")"), ATOM
            case "transpose", (u,):
                return self.above(self(u, ATOM), (self.sign("⊤"), ATOM)), POWER
            case "beside", parts:
                return self.row(*(self(part, POWER) for part in parts)), PRODUCT
            case "nabla", (of, *by):
                sign = self.below(self.sign("∇"), [self(by[0])]) if by else self.sign("∇")
                return self.row(sign, self.words(" ") if by else "", self(of, ATOM)), POWER
            case "nabla2", (of,):
                sign = self.above(self.sign("∇"), (self.digits("2"), ATOM))
                return self.row(sign, self(of, ATOM)), ATOM
            case "d", (of, *order):
                sign = self.above(self.sign("∂"), self.piece(order[0])) if order else self.sign("∂")
                return self.row(sign, self(of, POWER)), ATOM
            case "dd", parts:
                return self.row(*(self(Call("d", (part,))) for part in parts)), ATOM
            case "range", (index, count):
                at_most, under = (self.sign(sign, between=True) for sign in "≤<")
                return self.row(
                    self.digits("0"), at_most, self(index), under, self(count)
                ), RELATION
            case "change", (of,):
                return self.row(self.letters("Δ"), self(of, ATOM)), ATOM
            case "partial", (of, *by):
                two = Number(Fraction(2))
                top = Call("d", (of, two) if len(by) == 2 else (of,))
                below = [Call("^", (by[0], two))] if by[1:] == by[:1] else by
                return self.fraction(top, Call("dd", tuple(below)))
        name = _FUNCTIONS.get(node.function, node.function)
        return self.function(name, self._list(node.arguments)), ATOM
