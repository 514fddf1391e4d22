"""Check an `update` block, where `a` is all the weights as one vector."""

from dataclasses import replace
from typing import Any

from prspec.language import schema
from prspec.language.document import Document
from prspec.language.model import Auto, Rule
from prspec.language.parser import parse, parse_head
from prspec.language.schema import check_block, key_of
from prspec.language.scope import RESERVED, RULE, Entry, Scope
from prspec.language.sizes import TERMS
from prspec.language.source import Text
from prspec.language.syntax import (
    FUNCTIONS,
    VECTOR_FUNCTIONS,
    Call,
    Expr,
    Formula,
    Name,
    Reduction,
    children,
    map_children,
    names_in,
    walk,
)

_RESERVED = RESERVED | {"a", "k", "grad", "H", *VECTOR_FUNCTIONS}
#: Stands for a bare `y` while names are checked, since `y[i]` may be used beside it.
_WHOLE_Y = "y as a vector"


def read_auto(block: Any, owner: Text) -> Auto | None:
    """None if the block states anything but `auto`."""
    if block == "auto":
        return Auto()
    if not isinstance(block, dict) or block.get("rule") != "auto":
        return None
    limits = check_block(schema.AutoUpdate, block, owner)
    return Auto(limits.epochs, limits.tol)


def require_auto(document: Document, problem: str) -> Auto:
    """The update of a family that takes no rule."""
    if "update" not in document:
        return Auto()
    owner = key_of(document, "update")
    if auto := read_auto(document["update"], owner):
        return auto
    raise owner.error(
        problem, "Write `update: auto`, or `rule: auto` with `epochs` and `tol` under it."
    )


def read_update(block: Any, owner: Text, outer: Scope, weights: tuple[Formula, ...]) -> Rule | Auto:
    if auto := read_auto(block, owner):
        return auto
    settings = check_block(schema.Update, block, owner)
    per_sample = settings.protocol in ("single-sample", "online")
    if "when" in block and not per_sample:
        raise key_of(block, "when").error(
            "`when` tests one sample, so it needs the `single-sample` or `online` protocol"
        )
    if "batch_size" in block and settings.protocol != "mini-batch":
        raise key_of(block, "batch_size").error("`batch_size` needs `protocol: mini-batch`")

    constants = outer.without(["weights", "sample", "target"], "An initial state is a constant.")
    initial = block.get("state", {})
    state = tuple(constants.formula(_check_key(key), text) for key, text in initial.items())
    over_y = len(weights) == 1 and [a.known and a.size for a in weights[0].axes] == [TERMS]
    own = {*outer.entries, *outer.absent, *initial, *block["rule"]}
    clock = [name for name in ("epoch", "epochs") if name not in own]
    outer = outer.copy()
    outer.entries |= dict.fromkeys(clock, Entry(inputs=RULE, meaning="a count of epochs"))
    step = _RuleScope(outer, weights, state, per_sample=per_sample, over_y=over_y)
    when = step.test(block["when"], hidden=("grad", "H")) if settings.when else None
    lines = tuple(step.assign(key, text) for key, text in block["rule"].items())
    if "a" not in (line.name for line in lines):
        raise key_of(block, "rule").error(
            "the rule never assigns `a`", "`a` is all the weights: write `a: a - eta*grad`."
        )
    epoch = _RuleScope(outer, weights, state, per_sample=False, over_y=False)
    stop = epoch.test(block["stop"], hidden=()) if settings.stop else None
    return Rule(
        protocol=settings.protocol,
        order=settings.order or ("cyclic" if settings.protocol == "online" else "shuffled"),
        batch_size=settings.batch_size,
        state=state,
        lines=lines,
        vectors=frozenset(step.vectors - {_WHOLE_Y}),
        when=when,
        stop=stop,
        epochs=1 if settings.protocol == "online" else settings.epochs,
        tol=settings.tol,
        keep=settings.keep,
        clock=tuple(n for n in clock if n in names_in(when, stop, *(line.body for line in lines))),
    )


def _check_key(key: Text) -> Text:
    head = parse_head(key)
    if head.subscripts:
        raise key.error("inside `update`, vectors have no indices", f"Write `{head.name}`.")
    if head.name in _RESERVED:
        raise key.error(f"`{head.name}` is a reserved name", "Choose another.")
    return key


def _rename(node: Expr, old: str, new: str) -> Expr:
    if node == Name(old):
        return Name(new, at=node.at)
    return map_children(node, lambda child: _rename(child, old, new))


class _RuleScope:
    """Names inside `update`. Its own hide the spec's, so that a named rule fits any spec."""

    def __init__(
        self,
        outer: Scope,
        weights: tuple[Formula, ...],
        state: tuple[Formula, ...],
        *,
        per_sample: bool,
        over_y: bool,
    ) -> None:
        reason = "Only a `single-sample` or `online` rule sees one sample and its formulas."
        scope = outer.without([] if per_sample else ["sample", "target", "weights"], reason)
        for weight in weights:
            scope.entries.pop(weight.name, None)
            scope.absent[weight.name] = "Inside `update`, all the weights are one vector, `a`."
        self._state = {line.name for line in state}
        self.vectors = {"a", "grad", _WHOLE_Y, *self._state}
        scope.entries |= {name: Entry((), RULE, "a vector") for name in self.vectors}
        scope.entries |= {
            "k": Entry((), RULE, "the step count"),
            "H": Entry((), RULE, "the Hessian"),
        }
        self._scope = replace(scope, functions=FUNCTIONS | VECTOR_FUNCTIONS)
        self._y_problem = (
            reason
            if not per_sample
            else ""
            if over_y
            else "A rule can add `y` to `a` only where the weights are one vector over `y`."
        )
        self._read: set[str] = set()

    def _check(self, text: Text, scope: Scope, *, is_test: bool) -> tuple[Expr, bool]:
        tree = parse(text)
        for node in walk(tree):
            if node == Name("y") and self._y_problem:
                raise node.at.error("`y` cannot be used here", self._y_problem)
        tree = _rename(tree, "y", _WHOLE_Y)
        tree = scope.condition(tree) if is_test else scope.value(tree)
        self._read |= names_in(tree)
        return _rename(tree, _WHOLE_Y, "y"), self._is_vector(tree)

    def test(self, text: Text, hidden: tuple[str, ...]) -> Expr:
        scope = self._scope.copy()
        for name in hidden:
            del scope.entries[name]
            scope.absent[name] = "`when` is tested before any derivative is computed."
        condition, is_vector = self._check(text, scope, is_test=True)
        if is_vector:
            raise text.error("this compares a whole vector", "Use `norm(...)` or `dot(..., ...)`.")
        return condition

    def assign(self, key: Text, text: Text) -> Formula:
        name = parse_head(key).name
        if key != "a":
            _check_key(key)
        body, is_vector = self._check(text, self._scope, is_test=False)
        if name != "a" and name not in self._state:
            if name in self._read:
                raise key.error(
                    f"`{name}` is {self._scope.entries[name].meaning}, which a rule cannot change",
                    "Give this line another name, or keep the value under `state`.",
                )
            self._scope.entries[name] = Entry(inputs=RULE)
            if is_vector:
                self.vectors.add(name)
        return Formula(name, (), body, at=parse_head(key).at)

    def _is_vector(self, node: Expr) -> bool:
        if node == Name("H"):
            raise node.at.error("`H` can stand only in `H @ v` and `solve(H, v)`")
        if isinstance(node, Name):
            return node.name in self.vectors
        if isinstance(node, Call) and node.function in ("@", *VECTOR_FUNCTIONS):
            return self._check_vector_call(node)
        inside = [self._is_vector(child) for child in children(node)]
        if isinstance(node, Reduction) and names_in(node) & (self.vectors | {"k"}):
            raise node.at.error(
                f"`{node.reducer}` cannot hold the rule's own values", "Use `dot` or `norm`."
            )
        return any(inside)

    def _check_vector_call(self, node: Call) -> bool:
        operands = node.arguments
        with_hessian = node.function in ("@", "solve")
        if with_hessian:
            if operands[0] != Name("H"):
                raise node.at.error(
                    f"`{node.function}` needs `H` itself as its first operand",
                    "Write `solve(H, v)`, `eta*(H @ v)`, or `dot(u, v)` for two vectors.",
                )
            operands = operands[1:]
        for operand in operands:
            if not self._is_vector(operand):
                raise operand.at.error(f"`{node.function}` needs a vector here, not one number")
        return with_hessian
