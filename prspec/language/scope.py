"""Resolve the names in formulas, and work out the size of every index."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from prspec.errors import SpecError, did_you_mean
from prspec.language.document import Document
from prspec.language.parser import parse, parse_head
from prspec.language.source import Place, Text, composed
from prspec.language.syntax import (
    FUNCTIONS,
    PRECEDENCE,
    RANDOM_FUNCTIONS,
    REDUCERS,
    VECTOR_FUNCTIONS,
    Axis,
    Call,
    Expr,
    Formula,
    Name,
    Reduction,
    call,
    is_condition,
    names_in,
    number,
    unparse,
)
from prspec.wording import counted

#: The sizes that come from the data: features, mapped features and classes.
FEATURES, TERMS, CLASSES = "d", "n_terms", "n_classes"

RESERVED = frozenset({*FUNCTIONS, *REDUCERS, "x", "d", "y", "z", "t", "label", "n", "pi"})
_OTHER_SPELLINGS = {
    "ln": "Write `log`: it is the natural logarithm.",
    "relu": "Write `max(0, ...)`.",
    "pow": "Write a power with `^`.",
    "sgn": "Did you mean `sign`?",
    "e": "Write `exp(...)`.",
    "softmax": "Write `exp(g[c]) / sum(j, exp(g[j]))`.",
    **dict.fromkeys(VECTOR_FUNCTIONS, "It belongs in `update`; elsewhere, write `sum(i, ...)`."),
    **dict.fromkeys(RANDOM_FUNCTIONS, "Only the initial values of weights can be random."),
}


@dataclass(frozen=True)
class Entry:
    """What a name stands for: its axes, and the inputs that it is computed from."""

    axes: tuple[Axis, ...] = ()
    inputs: frozenset[str] = frozenset()
    meaning: str = "a formula"


@dataclass
class Sizes:
    """What all the scopes of a spec learn about sizes."""

    #: The size of each letter that `sizes` fixes.
    of_letter: dict[str, str] = field(default_factory=dict)
    #: Axes that must turn out to have a size, each with the index that has it.
    wanted: list[tuple[Axis, str, Place]] = field(default_factory=list)
    #: Fixed subscripts, as in `x[3]`.
    positions: list[tuple[Axis, int, Name]] = field(default_factory=list)

    def new_axis(self, letter: str, at: Place) -> Axis:
        axis = Axis(self.of_letter.get(letter))
        self.wanted.append((axis, letter, at))
        return axis

    def finish(self) -> dict[str, tuple[int, str]]:
        """Check that no size is open. Returns each size's least value, with the read needing it."""
        for axis, letter, at in self.wanted:
            if not axis.known:
                raise at.error(
                    f"nothing says how many values the index `{letter}` takes",
                    f"Use it to index something of known size, or add `{letter}` under `sizes`.",
                )
        ordered = sorted(self.positions, key=lambda use: use[1])
        return {axis.size: (position + 1, unparse(read)) for axis, position, read in ordered}

    def describe(self, size: str) -> str:
        fixed = {FEATURES: "the features x", TERMS: "the mapped features y", CLASSES: "the classes"}
        letters = (letter for letter, name in self.of_letter.items() if name == size)
        return fixed.get(size) or f"the values of `{next(letters, size)}`"


@dataclass
class Scope:
    """The names that a formula may use."""

    entries: dict[str, Entry]
    sizes: Sizes = field(default_factory=Sizes)
    #: Why a name that exists elsewhere cannot be used here.
    absent: dict[str, str] = field(default_factory=dict)
    functions: Mapping[str, int] = field(default_factory=lambda: FUNCTIONS)
    reserved: frozenset[str] = RESERVED

    def copy(self) -> "Scope":
        return replace(self, entries=dict(self.entries), absent=dict(self.absent))

    def without(self, inputs: Iterable[str], reason: str) -> "Scope":
        """A copy that hides whatever is computed from `inputs`."""
        scope, unwanted = self.copy(), set(inputs)
        for name, entry in self.entries.items():
            if entry.inputs & unwanted:
                scope.absent[name] = reason
                del scope.entries[name]
        return scope

    def declare(self, name: str, entry: Entry, at: Place) -> None:
        if name in self.reserved:
            raise at.error(f"`{name}` is a reserved name", "Choose another.")
        if name in self.entries:
            raise at.error(f"`{name}` is already {self.entries[name].meaning}", "Rename one.")
        self.entries[name] = entry

    def define(self, key: Text, text: Text) -> Formula:
        """Check the formula `key: text`, and make its name known to later ones."""
        formula = self.formula(key, text)
        self.declare(formula.name, Entry(formula.axes, self.inputs_of(formula.body)), formula.at)
        return formula

    def define_all(self, block: Document, settings: Collection[str] = ()) -> tuple[Formula, ...]:
        """Define, in order, the keys of `block` that are not among its `settings`."""
        keys = [key for key in block if key not in settings]
        for key in keys:
            self.absent[parse_head(key).name] = "A formula sees only those above it. Move it up."
        return tuple(self.define(key, block[key]) for key in keys)

    def formula(self, key: Text, text: Text) -> Formula:
        head = parse_head(key)
        bound: dict[str, Axis] = {}
        for letter in head.subscripts:
            bound = self.bind(str(letter), bound, head.at)
        body = self.value(parse(text), bound)
        return Formula(head.name, tuple(bound), body, tuple(bound.values()), head.at)

    def inputs_of(self, node: Expr) -> frozenset[str]:
        used = (self.entries[name] for name in names_in(node) if name in self.entries)
        return frozenset().union(*(entry.inputs for entry in used))

    def bind(self, letter: str, bound: Mapping[str, Axis], at: Place) -> dict[str, Axis]:
        if letter in bound:
            raise at.error(f"the index `{letter}` is already in use here", "Choose another letter.")
        if letter in self.reserved:
            raise at.error(f"`{letter}` is reserved, and cannot be an index", "Choose another.")
        return {**bound, letter: self.sizes.new_axis(letter, at)}

    def value(self, node: Expr, bound: Mapping[str, Axis] | None = None) -> Expr:
        """Check a number-valued formula whose free indices are `bound`."""
        bound = bound or {}
        if is_condition(node):
            return call("where", self.condition(node, bound), number(1), number(0))
        if isinstance(node, Name):
            self._check_name(node, bound)
        elif isinstance(node, Reduction):
            inner = self.bind(node.index, bound, node.at)
            condition = node.condition and self.condition(node.condition, inner)
            body = self.value(node.body, inner)
            return replace(node, condition=condition, body=body, axis=inner[node.index])
        elif isinstance(node, Call):
            self._check_function(node)
            tests = node.arguments[: node.function == "where"]
            arguments = [self.condition(test, bound) for test in tests]
            arguments += [self.value(operand, bound) for operand in node.arguments[len(tests) :]]
            return replace(node, arguments=tuple(arguments))
        return node

    def condition(self, node: Expr, bound: Mapping[str, Axis] | None = None) -> Expr:
        if not isinstance(node, Call) or not is_condition(node):
            raise node.at.error("a condition is needed here", "Compare two values, as in `g > 0`.")
        check = self.condition if node.function in ("and", "or", "not") else self.value
        return replace(node, arguments=tuple(check(operand, bound) for operand in node.arguments))

    def _check_function(self, node: Call) -> None:
        name = node.function
        if name == "@" and "dot" not in self.functions:
            raise node.at.error("`@` belongs in `update`", "Write `sum(i, w[i]*x[i])`.")
        if name in PRECEDENCE:
            return
        if name not in self.functions:
            advice = _OTHER_SPELLINGS.get(name) or did_you_mean(name, [*self.functions, *REDUCERS])
            if name in self.entries:
                advice = f"`{name}` is {self.entries[name].meaning}. Is a `*` missing, or `[...]`?"
            raise node.at.error(f"unknown function `{name}`", advice)
        if len(node.arguments) != (count := self.functions[name]):
            raise node.at.error(
                f"`{name}` takes {counted(count, 'argument')}, not {len(node.arguments)}",
                f"Over an index, write `{name}_over(i, ...)`." if name in ("max", "min") else "",
            )

    def _check_name(self, node: Name, bound: Mapping[str, Axis]) -> None:
        name, entry = node.name, self.entries.get(node.name)
        if name in bound and not node.subscripts:
            if entry and not entry.axes:
                raise node.at.error(f"`{name}` is both an index and {entry.meaning}", "Rename one.")
            return
        if entry is None:
            raise self._unknown(node, bound)
        if len(node.subscripts) != len(entry.axes):
            example = unparse(Name(name, tuple("ijklm"[: len(entry.axes)])))
            advice = f"Write `{example}`."
            if name == "y" and not node.subscripts:
                advice = "`y[i]` are the mapped features. The target is `z` (±1) or `t`."
            count = len(entry.axes)
            takes = {0: "no index", 1: "one index"}.get(count, f"{count} indices")
            raise node.at.error(f"`{name}` takes {takes}", advice)
        for subscript, axis in zip(node.subscripts, entry.axes, strict=True):
            if isinstance(subscript, int):
                self.sizes.positions.append((axis, subscript, node))
                continue
            if subscript == "label" and subscript not in self.entries:
                raise self._unknown(Name("label", at=node.at), bound)
            own = Axis(CLASSES) if subscript == "label" else bound.get(subscript)
            if own is None:
                raise node.at.error(
                    f"the index `{subscript}` is not defined here",
                    f"Sum over it, `sum({subscript}, ...)`, or add it to the formula's name.",
                )
            if not own.join(axis):
                raise node.at.error(
                    f"`{subscript}` counts {self.sizes.describe(own.size)}, "
                    f"but here `{name}` needs it to count {self.sizes.describe(axis.size)}"
                )

    def _unknown(self, node: Name, bound: Mapping[str, Axis]) -> SpecError:
        name = node.name
        if name in self.absent:
            return node.at.error(f"`{name}` cannot be used here", self.absent[name])
        if name in self.functions or name in REDUCERS:
            return node.at.error(f"`{name}` is a function", f"Write `{name}(...)`.")
        advice = (
            did_you_mean(name, [*self.entries, *bound])
            or _OTHER_SPELLINGS.get(name)
            or "Give it a value under `constants`, or a formula above this one."
        )
        return node.at.error(f"unknown name `{name}`", advice)


def constant_scope(constants: Iterable[Text], reserved: frozenset[str] = RESERVED) -> Scope:
    """The scope that every spec starts from: its constants, `pi`, `d` and `n`."""
    scope = Scope({name: Entry() for name in ("pi", "d", "n")}, reserved=reserved)
    for key in constants:
        head = parse_head(key)
        if head.subscripts or head.name != composed(key):
            raise key.error("a constant is one number with a plain name")
        scope.declare(head.name, Entry(meaning="a constant"), head.at)
    return scope
