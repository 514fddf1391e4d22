"""Print a predictor's loop tree as C99 that needs only math.h."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from prspec.arrays import Vector
from prspec.compiler.ir import tree
from prspec.compiler.ir.definitions import DEFINED
from prspec.compiler.ir.standalone import OUT, WANTED, Field, Loops, Predictor
from prspec.compiler.ir.tree import Constant, Expression, Variable, variables_in

_WIDTH = 100
#: The most temporary values that go on the stack.
_STACK = 8192
_CHOICE, _OR, _AND, _COMPARE, _SUM, _PRODUCT, _UNARY, _ATOM = range(8)
_LEVELS = {"or": _OR, "and": _AND, "+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT}
_IN_MATH = {"exp", "log", "log1p", "expm1", "sqrt", "erf", "erfc", "lgamma", "isnan", "isfinite"}
_IN_MATH |= {"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "atanh", "pow"}
#: Keywords, macros and the names that the function itself uses. A local may hide any other.
_RESERVED = re.compile(
    r"auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|"
    r"inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|"
    r"union|unsigned|void|volatile|while|asm|typeof|bool|true|false|alignas|alignof|constexpr|"
    r"nullptr|thread_local|static_assert|linux|unix|i386|math_errhandling|fabs|model|clip|"
    r"NAN|INFINITY|NULL|SCRATCH|DOMAIN|SING|(OVER|UNDER)FLOW|[TP]LOSS|HUGE|MAXFLOAT|"
    r"(M|FP|MATH|HUGE)_\w*[^_]|" + "|".join(sorted(_IN_MATH | DEFINED))
)
_CLIP = """\
static int clip(int position, int last)
{
    return position < 0 ? 0 : position > last ? last : position;
}"""
_SCRATCH = """\
/* The temporary arrays are too large for a stack, so each thread keeps its own. */
#if defined(_MSC_VER)
#define SCRATCH static __declspec(thread)
#elif defined(__GNUC__)
#define SCRATCH static __thread
#else
#define SCRATCH static /* Call this file's functions from one thread at a time. */
#endif"""
_CATEGORY = """\
double {stem}_category(int column, const char *text)
{{
    static const struct {{ int column, code; const char *text; }} known[] = {{
{entries}
    }};
    for (unsigned k = 0; k < sizeof known / sizeof *known; k++) {{
        const char *a = known[k].text, *b = text;
        while (*a && *a == *b) a++, b++;
        if (known[k].column == column && *a == *b) return known[k].code;
    }}
    return -1;
}}"""


def identifier(name: str) -> str:
    """In ASCII, with η as eta."""

    def spelled(character: str) -> str:
        words = unicodedata.name(character, "").split()
        return words[-1].lower() if words[:1] == ["GREEK"] else "_"

    plain = re.sub(r"[^A-Za-z0-9_]", lambda found: spelled(found[0]), name)
    return plain if plain[:1].isalpha() else f"v{plain}"


def source(
    stem: str, predictor: Predictor, loops: Loops, helper: Callable[[str], tree.Function]
) -> str:
    printer = _Printer(loops, helper)
    body = printer.body(loops.body, 1)
    arrays = {v: [loops.sizes[size] for size in shape] for v, shape in loops.temporary.items()}
    large = sum(map(math.prod, arrays.values())) > _STACK
    declarations = [*printer.declarations("SCRATCH " * large)]
    fields = [
        f"    {_type(v)} {printer.names[v]}{''.join(f'[{k}]' for k in a.shape)};"
        for v, a in loops.stored.items()
    ]
    values = [
        line
        for v, a in loops.stored.items()
        for line in _wrapped(f".{printer.names[v]} = {_initialiser(a)},", 1)
    ]
    row = printer.names[loops.row]
    parts = [
        "\n".join(["/*", *(f" * {_inert(t)}".rstrip() for t in _manual(stem, predictor)), " */"]),
        "#include <math.h>",
        _SCRATCH * large,
        "/* What was learned. The values are at the end of the file. */\n"
        + "\n".join(["struct stored {", *fields, "};", "static const struct stored model;"]),
        *printer.helpers.values(),
        f"static void evaluate(const double *{row}, double *out, int wanted)\n"
        + "\n".join(["{", *declarations, "", *body, "}"]),
        *(
            f"void {stem}_{kind}(const double *x, double *out)\n"
            f"{{\n    evaluate(x, out, {place});\n}}"
            for place, kind in enumerate(predictor.outputs)
        ),
        *_texts(stem, predictor),
        "\n".join(["static const struct stored model = {", *values, "};"]),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _manual(stem: str, predictor: Predictor) -> Iterator[str]:
    yield from textwrap.wrap(predictor.title, _WIDTH - 3)
    yield from ("", "Each function takes one row, x:")
    start = 0
    for field in predictor.fields:
        place = f"x[{start}]" + (f" to x[{start + field.width - 1}]" if field.width else "")
        how = f", as {stem}_category({start}, text) gives it" if field.codes else ""
        yield f"    {place}: {field.name}{how}"
        start += field.width or 1
    yield from ("", "and fills out:")
    for kind, output in predictor.outputs.items():
        count = math.prod(predictor.sizes[index.size] for index in output.indices)
        what = f"{count} value{'s' * (count > 1)}"
        if kind == "predict" and predictor.labels is not None:
            what = f"the class's place in {stem}_labels, or -1 if the row has no score"
        yield f"    {stem}_{kind}: {what}"


def _texts(stem: str, predictor: Predictor) -> Iterator[str]:
    if predictor.labels is not None:
        labels = "".join(f"    {_literal(str(label))},\n" for label in predictor.labels)
        yield f"const char *const {stem}_labels[] = {{\n{labels}}};"
    fields: Iterable[tuple[int, Field]] = enumerate(predictor.fields)
    entries = [
        f"        {{{place}, {code}, {_literal(text)}}},"
        for place, field in fields
        for text, code in (field.codes or {}).items()
    ]
    if entries:
        yield _CATEGORY.format(stem=stem, entries="\n".join(entries))


def _inert(text: str) -> str:
    """Text that can neither end a comment, nor start one, nor join two lines."""
    kept = "".join(c if c.isprintable() else " " for c in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", kept.replace("\\", "∖"))


def _literal(text: str) -> str:
    data = text.encode("utf-8", "replace")
    return (
        '"'
        + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
        + '"'
    )


def _number(value: float) -> str:
    return repr(value + 0).replace("inf", "INFINITY").replace("nan", "NAN")


def _initialiser(array: Vector) -> str:
    if not array.ndim:
        return _number(array.item())
    items = map(_number, array.tolist()) if array.ndim == 1 else map(_initialiser, array)
    return f"{{{', '.join(items)}}}"


def _wrapped(text: str, depth: int) -> list[str]:
    """Broken at spaces. `textwrap` would take minutes over a million weights."""
    indent = "    " * depth
    first, *rest = re.findall(rf"(.{{1,{max(20, _WIDTH - len(indent) - 4)}}}|\S+)(?: |$)", text)
    return [indent + first, *(f"{indent}    {line}" for line in rest)]


def _type(variable: Variable) -> str:
    return "int" if variable.scalar == "integer" else "double"


def _is_integer(node: Expression) -> bool:
    match node:
        case Constant(value):
            return isinstance(value, int)
        case tree.Operation("+" | "-", operands):
            return all(map(_is_integer, operands))
        case tree.Choice(_, yes, no):
            return _is_integer(yes) and _is_integer(no)
        case tree.Call(function):
            return function in ("integer", "min")
    return tree.scalar_of(node) == "integer"


class _Printer:
    def __init__(self, loops: Loops, helper: Callable[[str], tree.Function]) -> None:
        self._loops, self._helper = loops, helper
        #: The text of each function that is called, callees first.
        self.helpers: dict[str, str] = {}
        self._variables = dict.fromkeys([OUT, WANTED, loops.row, *variables_in(loops.body)])
        self._variables |= dict.fromkeys(variables_in([*loops.temporary.values()]))
        self._counters: set[Variable] = set()
        self._in_subscript = False
        self.names: dict[Variable, str] = {}
        for variable in sorted({**self._variables, **loops.stored}, key=lambda v: v.stated):
            name = identifier(variable.name)
            while _RESERVED.fullmatch(name) or name in self.names.values():
                name += "_"
            self.names[variable] = name

    def declarations(self, storage: str) -> Iterator[str]:
        loops, names = self._loops, self.names
        sizes = (f"{names[v]} = {k}" for v, k in loops.sizes.items() if v in self._variables)
        yield from _wrapped(f"enum {{ {', '.join(sizes)} }};", 1)
        others = {OUT, WANTED, loops.row, *loops.stored, *loops.sizes, *self._counters}
        for kind in ("int", "double"):
            own = [v for v in self._variables if v not in others and _type(v) == kind]
            shapes = {v: "".join(f"[{names[k]}]" for k in loops.temporary.get(v, ())) for v in own}
            for start, is_array in ((storage, True), ("", False)):
                if listed := [names[v] + shapes[v] for v in own if bool(shapes[v]) == is_array]:
                    yield from _wrapped(f"{start}{kind} {', '.join(listed)};", 1)

    def body(self, body: tree.Body, depth: int) -> list[str]:
        lines: list[str] = []
        indent = "    " * depth
        for node in body:
            match node:
                case tree.Paragraph(comments):
                    lines += [""] * bool(lines and lines[-1])
                    for comment in comments:
                        lines += _wrapped(f"/* {_inert(comment)} */", depth)
                case tree.Assign(tree.Group(targets), tree.Group(values)):
                    lines += self.body([*map(tree.Assign, targets, values)], depth)
                case tree.Assign(target, value, operator):
                    text = f"{self._text(target)} {operator or ''}= {self._text(value)};"
                    lines += _wrapped(text, depth)
                case tree.Return(value):
                    result = "" if isinstance(value, tree.Group) else f" {self._text(value)}"
                    lines += _wrapped(f"return{result};", depth)
                case tree.For(variable, start, stop, _, inner):
                    self._counters.add(variable)
                    i, first, last = map(self._text, (variable, start, stop))
                    lines.append(f"{indent}for (int {i} = {first}; {i} < {last}; {i}++) {{")
                    lines += [*self.body(inner, depth + 1), indent + "}"]
                case _:
                    assert isinstance(node, tree.If)
                    lines.append(f"{indent}if ({self._text(node.condition)}) {{")
                    lines += [*self.body(node.body, depth + 1), indent + "}"]
        return lines

    def _text(self, node: Expression, context: int = _CHOICE) -> str:
        text, level = self._print(node)
        return f"({text})" if level < context else text

    def _print(self, node: Expression) -> tuple[str, int]:
        match node:
            case Constant(value):
                return _number(value), _SUM if value < 0 else _ATOM
            case Variable():
                return "model." * (node in self._loops.stored) + self.names[node], _ATOM
            case tree.Element(array, subscripts):
                outer, self._in_subscript = self._in_subscript, True
                text = self._text(array) + "".join(f"[{self._text(s)}]" for s in subscripts)
                self._in_subscript = outer
                return text, _ATOM
            case tree.Choice(condition, yes, no):
                return "{} ? {} : {}".format(*(self._text(u, _OR) for u in (condition, yes, no))), 0
            case tree.Operation("-" | "not" as sign, (operand,)):
                return ("-" if sign == "-" else "!") + self._text(operand, _ATOM), _UNARY
            case tree.Operation("**", operands):
                return self._print(tree.Call("pow", operands))
            case tree.Operation("and" | "or" as word, operands):
                joint = " && " if word == "and" else " || "
                return joint.join(self._text(u, _COMPARE) for u in operands), _LEVELS[word]
            case tree.Operation(operator, (left, right)):
                level = _LEVELS.get(operator, _COMPARE)
                if level == _PRODUCT and _is_integer(left) and not self._in_subscript:
                    left = tree.call("real", left)
                return f"{self._text(left, level)} {operator} {self._text(right, level + 1)}", level
            case tree.Call("real" | "integer" as kind, (value,)):
                return ("(double)" if kind == "real" else "(int)") + self._text(
                    value, _ATOM
                ), _UNARY
            case tree.Call("min", (tree.Call("max", (position, _)), last)):
                self.helpers["clip"] = _CLIP
                return f"clip({self._text(position)}, {self._text(last)})", _ATOM
            case tree.Call("isnan" | "isfinite" as test, (value,)):
                return f"({test}({self._text(value)}) ? 1.0 : 0.0)", _ATOM
        assert isinstance(node, tree.Call)
        return (
            f"{self._function(node.function)}({', '.join(map(self._text, node.arguments))})",
            _ATOM,
        )

    def _function(self, name: str) -> str:
        if name == "abs" or name in _IN_MATH:
            return "fabs" if name == "abs" else name
        if name not in self.helpers:
            function = self._helper(name)
            own = [*variables_in(function.parameters)]
            inner = _Printer(Loops(own[0], function.body, {}, {}, {}), self._helper)
            inner.helpers = self.helpers
            lines = inner.body(function.body, 1)
            parameters = ", ".join(f"double {inner.names[p]}" for p in own)
            self.helpers[name] = "\n".join(
                [f"static double {name}({parameters})", "{", *lines, "}"]
            )
        return name
