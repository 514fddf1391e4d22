"""The math tree: a spec's syntax tree, plus a few calls that only the printers know.

`=`, `←` and `~` join sides, and `if` adds a condition. `tuple` is a bracketed list, `indicator` is
[u = v], `change` is Δu, `nabla2` is ∇²u, `range` is 0 ≤ i < n, `norm1` is ‖u‖₁, and `argmax` is one
more reducer. The rest have constructors here.
"""

from collections.abc import Mapping
from dataclasses import replace

from prspec.language.parser import parse
from prspec.language.syntax import (
    Call,
    Expr,
    Mean,
    Name,
    OfRow,
    Position,
    Reduction,
    call,
    map_children,
    names_in,
)

#: The index of a sum over the samples. No author's index can have this name.
SAMPLES = "all samples"

#: Functions of `u` and `v` that stable forms use, in the spec language.
DEFINITIONS = {
    "sigmoid": "1/(1 + exp(-u))",
    "softplus": "log(1 + exp(u))",
    "log1p": "log(1 + u)",
    "expm1": "exp(u) - 1",
    "log_add_exp": "log(exp(u) + exp(v))",
    "sech2": "1 - tanh(u)^2",
    "log_cosh": "log(cosh(u))",
    "log_Phi": "log(Phi(u))",
    "phi": "exp(-u^2/2)/sqrt(2*pi)",
    "mills": "phi(u)/Phi(u)",
    "mills_gap": "u + phi(u)/Phi(u)",
    "log1m_exp": "log(1 - exp(-u))",
    "inverse_expm1": "1/(exp(u) - 1)",
    "log_gumbel": "log(1 - exp(-exp(u)))",
    "gumbel_slope": "exp(u)/(exp(exp(u)) - 1)",
    "log_softplus": "log(softplus(u))",
    "log_softplus_slope": "sigmoid(u)/softplus(u)",
    "sigmoid_log": "u/(1 + u)",
    "sigmoid_minus_log": "1/(1 + u)",
    "softplus_log": "log(1 + u)",
    "lgamma1p": "lgamma(1 + u)",
    "log_rising": "lgamma(exp(u) + v) - lgamma(exp(u))",
    "log_rising_slope": "exp(u)*(digamma(exp(u) + v) - digamma(exp(u)))",
}
_IN_LANGUAGE = ("sigmoid", "softplus", "log1p", "expm1")


def vector(name: str) -> Expr:
    return call("vector", Name(name))


def words(text: str) -> Expr:
    """Upright text inside an equation."""
    return call("words", Name(text))


def transposed(left: Expr, *right: Expr) -> Expr:
    """`left` transposed, times the others."""
    return beside(call("transpose", left), *right)


def beside(*parts: Expr) -> Expr:
    """A product of matrices and vectors."""
    inner = (u.arguments if isinstance(u, Call) and u.function == "beside" else [u] for u in parts)
    return call("beside", *(factor for factors in inner for factor in factors))


def partial(of: Expr, *by: Expr) -> Expr:
    return call("partial", of, *by)


def nabla(of: Expr, by: Expr | None = None) -> Expr:
    return call("nabla", of, by) if by else call("nabla", of)


def tagged(name: Name, tag: str) -> Expr:
    """A name with a label above it, such as the layer of a delta."""
    return call("tagged", name, Name(tag))


def equals(*sides: Expr) -> Expr:
    return call("=", *sides)


def over_samples(body: Expr, condition: Expr | None = None) -> Expr:
    return Reduction("sum", SAMPLES, condition, body)


def substitute(node: Expr, values: Mapping[str, Expr]) -> Expr:
    """Put values in place of names that have no subscripts."""
    if isinstance(node, Name) and not node.subscripts:
        return values.get(node.name, node)
    return map_children(node, lambda child: substitute(child, values))


def substitute_array(node: Expr, name: str, value: Expr) -> Expr:
    """Put a value in place of an array that is read at one element."""
    if isinstance(node, Name) and node.name == name:
        return value
    return map_children(node, lambda child: substitute_array(child, name, value))


def _with_index(node: Expr, old: str, new: str) -> Expr:
    if isinstance(node, Name):
        subscripts = tuple(
            Position(_with_index(s.formula, old, new))
            if isinstance(s, Position)
            else new
            if s == old
            else s
            for s in node.subscripts
        )
        return Name(new) if node == Name(old) else replace(node, subscripts=subscripts)
    return map_children(node, lambda child: _with_index(child, old, new))


def in_spec_language(node: Expr) -> Expr:
    """The same value, with the functions that a spec lacks written out where they can be."""
    node = map_children(node, in_spec_language)
    match node:
        case Call("neg", (Call("*" | "/" as operator, (u, v)),)):
            return call(operator, in_spec_language(call("neg", u)), v)
        case OfRow(Name(name, subscripts), row) if subscripts:
            return Name(name, (row, *subscripts))
        case Call("indicator", (condition,)):
            return call("where", condition, parse("1"), parse("0"))
        case Reduction("sum", index, condition, body) if index == SAMPLES:
            return Mean(
                "total", None, call("where", condition, body, parse("0")) if condition else body
            )
        case Reduction("argmax", index, condition, body):
            # The lowest index whose term reaches the maximum.
            other = f"{index}_"
            top = _with_index(replace(node, reducer="max_over", index=other), index, other)
            leads = call(">=", body, top)
            leads = call("and", condition, leads) if condition else leads
            return Reduction(
                "min_over", index, None, call("where", leads, Name(index), parse("1e300"))
            )
        case Reduction("sum", index, Expr() as condition, body) if not _leads(index, condition):
            return replace(node, condition=None, body=call("where", condition, body, parse("0")))
        case Call(function, arguments) if function in DEFINITIONS and function not in _IN_LANGUAGE:
            body = in_spec_language(parse(DEFINITIONS[function]))
            return substitute(body, dict(zip("uv", arguments, strict=False)))
    return node


def _leads(index: str, condition: Expr) -> bool:
    """Whether a condition can stand in for its index, as in `sum(i != 0, ...)`."""
    is_test = isinstance(condition, Call) and condition.arguments[0] == Name(index)
    return is_test and len(names_in(condition) - {"label"}) == 1


def with_vectors(node: Expr) -> Expr:
    """Write whole sums over vectors as inner products and norms."""
    if isinstance(node, Reduction) and node.reducer == "sum" and node.condition is None:
        match node.body:
            case Call("*", (u, v)):
                left, right = _as_vector(u, node.index), _as_vector(v, node.index)
                if left and right:
                    return transposed(left, right)
            case Call("^", (u, two)) if two == parse("2") and (whole := _as_vector(u, node.index)):
                return call("^", call("norm", whole), two)
            case Call("abs", (u,)) if whole := _as_vector(u, node.index):
                return call("norm1", whole)
    match node := map_children(node, with_vectors):
        case Call("sqrt", (Call("^", (Call("norm") as length, two)),)) if two == parse("2"):
            return length
    return node


def _as_vector(node: Expr, index: str) -> Expr | None:
    match node:
        case Name(name, subscripts) if subscripts == (index,):
            return vector(name)
        case Call("+" | "-" as operator, (u, v)):
            left, right = _as_vector(u, index), _as_vector(v, index)
            return left and right and call(operator, left, right)
    return None
