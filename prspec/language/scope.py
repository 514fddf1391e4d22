"""Resolve the names in formulas."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from prspec.errors import SpecError, did_you_mean
from prspec.language import unsupported
from prspec.language.document import Document
from prspec.language.parser import parse, parse_head
from prspec.language.sizes import CLASSES, Access, Sizes, check_affine
from prspec.language.source import Place, Text, composed
from prspec.language.syntax import (
    FUNCTIONS,
    MATRIX_FUNCTIONS,
    NOISE_FUNCTIONS,
    PRECEDENCE,
    REDUCERS,
    ROW,
    SOFT_FUNCTIONS,
    Axis,
    Call,
    Expr,
    Formula,
    Mean,
    Name,
    OfRow,
    OverGroup,
    Position,
    Reduction,
    Size,
    Subscript,
    call,
    calls_in,
    formula_of,
    is_condition,
    letters_in,
    names_in,
    number,
    unparse,
    walk,
)
from prspec.language.unsupported import LOOKUPS, MATRICES, refusal
from prspec.wording import counted

RESERVED = frozenset({*FUNCTIONS, *REDUCERS, "x", "d", "y", "z", "t", "label", "n", "pi"}) - {
    *SOFT_FUNCTIONS
}
#: What a formula may be computed from. `MEANS` are those that read weights.
SAMPLE, TARGET, WEIGHTS, MEANS, GROUP, RULE = (
    frozenset([name]) for name in ("sample", "target", "weights", "means", "group", "rule")
)
CONSTANT = "a constant"
_OTHER_SPELLINGS = {
    "sgn": "Did you mean `sign`?",
    **dict.fromkeys(("epoch", "epochs"), "Only a rule under `update` knows it."),
    "e": "Write `exp(...)`.",
    **dict.fromkeys(
        NOISE_FUNCTIONS,
        "Noise is not supported here. It can stand in the discriminant and the loss under a stated "
        "rule, such as `update: adam`; `uniform` and `normal` also in initial weights.",
    ),
}


@dataclass(frozen=True)
class Entry:
    """What a name stands for: its axes, and the inputs that it is computed from."""

    axes: tuple[Axis, ...] = ()
    inputs: frozenset[str] = frozenset()
    meaning: str = "a formula"


@dataclass
class Averages:
    """What the scopes of a spec share about its `mean`s and `total`s. Each becomes a formula."""

    #: The words of the spec, which no new formula may be called.
    taken: set[str]
    #: A row's inputs, which a mean sees wherever it stands.
    row: dict[str, Entry] = field(default_factory=dict)
    #: Those that read no weight, and those of the others that their block has yet to take.
    statistics: list[Formula] = field(default_factory=list)
    waiting: list[Formula] = field(default_factory=list)
    named: dict[tuple[Expr, tuple[str, ...]], tuple[Formula, Entry]] = field(default_factory=dict)
    reads_row: bool = False

    def new_name(self, stem: str) -> str:
        name = next(n for k in itertools.count(1) if (n := f"{stem}_{k}") not in self.taken)
        self.taken.add(name)
        return name


@dataclass
class Scope:
    """The names that a formula may use."""

    entries: dict[str, Entry]
    sizes: Sizes = field(default_factory=Sizes)
    #: Why a name that exists elsewhere cannot be used here.
    absent: dict[str, str] = field(default_factory=dict)
    functions: Mapping[str, int] = field(default_factory=lambda: FUNCTIONS)
    reserved: frozenset[str] = RESERVED
    #: None in a family that has no means, and whether one may read weights here.
    averages: Averages | None = None
    takes_means: bool = False
    #: The conditions around the formula that is being checked.
    guards: tuple[Expr, ...] = ()
    #: Within a reduction over the group: the letter of the other row.
    other_row: str | None = None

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

    def define(self, key: Text, text: Text) -> tuple[Formula, ...]:
        """Check the formula `key: text`, and make its name known to later ones.

        It comes after the means of weights that stand in it. A statistic is left to `averages`.
        """
        if isinstance(body := parse(text), Mean | OverGroup):
            head, bound = self._head(key)
            self.declare(head.name, self._over_rows(body, head.name, bound)[1], head.at)
            own: tuple[Formula, ...] = ()
        else:
            own = (formula := self.formula(key, text),)
            self.declare(
                formula.name, Entry(formula.axes, self.inputs_of(formula.body)), formula.at
            )
        means = self.averages.waiting if self.averages else []
        own, means[:] = (*means, *own), []
        return own

    def define_all(self, block: Document, settings: Collection[str] = ()) -> tuple[Formula, ...]:
        """Define, in order, the keys of `block` that are not among its `settings`."""
        keys = [key for key in block if key not in settings]
        for key in keys:
            self.absent[parse_head(key).name] = "A formula sees only those above it. Move it up."
        return tuple(formula for key in keys for formula in self.define(key, block[key]))

    def formula(self, key: Text, text: Text) -> Formula:
        head, bound = self._head(key)
        body = self.value(parse(text), bound)
        return Formula(head.name, tuple(bound), body, tuple(bound.values()), head.at)

    def _head(self, key: Text) -> tuple[Name, dict[str, Axis]]:
        head, bound = parse_head(key), dict[str, Axis]()
        for letter in head.subscripts:
            bound = self.bind(str(letter), bound, head.at)
        return head, bound

    def inputs_of(self, node: Expr) -> frozenset[str]:
        used = (self.entries[name] for name in names_in(node) if name in self.entries)
        drawn = SAMPLE if calls_in(node) & NOISE_FUNCTIONS.keys() else frozenset()
        return drawn.union(*(entry.inputs for entry in used))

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
        match node:
            case Name(name, subscripts) if self.other_row and self.other_row in (name, *subscripts):
                return self._of_other_row(node)
            case Name(name, ()) if name == ROW and self.other_row and name not in self.entries:
                self._averages(node).reads_row = True
                return node
            case Name():
                return self._name(node, bound)
            case Size(index):
                if index not in bound and index in self.entries and self.entries[index].axes:
                    raise refusal(node.at, "the size of an array", unsupported.FUNCTIONS["len"])
                return replace(node, axis=bound.get(index) or self.sizes.of_any(index, node.at))
            case Mean(reducer, None, body) if reducer in self.functions:  # a density's own
                return self.value(Call(reducer, (body,), at=node.at), bound)
            case Mean() | OverGroup():
                return self._named_mean(node, bound)
            case Reduction(_, index, condition, body):
                inner = self.bind(index, bound, node.at)
                condition = condition and self.condition(condition, inner)
                body = self._given(condition).value(body, inner)
                return replace(node, condition=condition, body=body, axis=inner[index])
            case Call("where", (test, yes, no)):
                test = self.condition(test, bound)
                cases = (yes, test), (no, call("not", test))
                branches = (self._given(holds).value(branch, bound) for branch, holds in cases)
                return replace(node, arguments=(test, *branches))
            case Call(_, operands):
                self._check_function(node)
                return replace(node, arguments=tuple(self.value(u, bound) for u in operands))
        return node

    def condition(self, node: Expr, bound: Mapping[str, Axis] | None = None) -> Expr:
        if not isinstance(node, Call) or not is_condition(node):
            raise node.at.error("a condition is needed here", "Compare two values, as in `g > 0`.")
        if node.function in ("and", "or"):
            left = self.condition(node.arguments[0], bound)
            undecided = left if node.function == "and" else call("not", left)
            right = self._given(undecided).condition(node.arguments[1], bound)
            return replace(node, arguments=(left, right))
        check = self.condition if node.function == "not" else self.value
        return replace(node, arguments=tuple(check(operand, bound) for operand in node.arguments))

    def _given(self, condition: Expr | None) -> "Scope":
        return replace(self, guards=(*self.guards, condition)) if condition else self

    def _named_mean(self, node: Mean | OverGroup, bound: Mapping[str, Axis]) -> Name:
        averages = self._averages(node)
        free = {letter: axis for letter, axis in bound.items() if letter in letters_in(node)}
        key = node, tuple(free)
        if key not in averages.named:
            averages.named[key] = self._over_rows(node, averages.new_name(node.reducer), free)
        formula, entry = averages.named[key]
        self._check_means_allowed(node, entry)
        self.entries[formula.name] = entry
        return self._name(formula.head, bound)

    def _over_rows(
        self, node: Mean | OverGroup, name: str, free: Mapping[str, Axis]
    ) -> tuple[Formula, Entry]:
        if self.other_row and self.other_row in letters_in(node):
            raise node.at.error(
                f"`{node.reducer}` is not supported for each other row `{self.other_row}`",
                f"Give it a name of its own, such as `s`, and read `s[{self.other_row}]`.",
            )
        return (
            self._mean(node, name, free)
            if isinstance(node, Mean)
            else self._group(node, name, free)
        )

    def _group(self, node: OverGroup, name: str, free: Mapping[str, Axis]) -> tuple[Formula, Entry]:
        if free or not self.takes_means:
            raise node.at.error(
                "a reduction over the group is not supported here",
                "It gives one number for each row, in the `criterion` of a spec with `weights`.",
            )
        self.bind(node.index, {}, node.at)
        self.sizes.wanted.pop()  # the letter counts rows, which no array has
        if node.index in self.entries and not self.entries[node.index].axes:
            raise node.at.error(
                f"`{node.index}` is both a row and {self.entries[node.index].meaning}",
                "Rename one.",
            )
        pairs = replace(self, other_row=node.index, guards=())
        condition = node.condition and pairs.condition(node.condition)
        body = replace(node, condition=condition, body=pairs.value(node.body))
        self._averages(node).waiting.append(formula := Formula(name, (), body, at=node.at))
        return formula, Entry((), self.inputs_of(body) | SAMPLE | GROUP)

    def _of_other_row(self, node: Name) -> OfRow:
        assert self.other_row is not None
        own = Name(node.name if node.subscripts else ROW, at=node.at)
        if not node.subscripts and ROW in self.entries:
            raise node.at.error(
                f"`{node.name}` is compared with `row`, which is {self.entries[ROW].meaning} here",
                "Rename that.",
            )
        if len(node.subscripts) > 1 or (node.name in self.entries and self.entries[node.name].axes):
            raise node.at.error(
                f"an array of another row, as in `{unparse(node)}`, is not supported",
                f"Only scalars take `[{self.other_row}]`: `g`, `z`, `t`, columns and helpers.",
            )
        if (
            node.name in self.entries
            and node.subscripts
            and not self.entries[node.name].inputs & (SAMPLE | TARGET)
        ):
            raise node.at.error(f"`{node.name}` is the same for every row, and takes no index")
        return OfRow(self.value(own), self.other_row, at=node.at)

    def _mean(self, node: Mean, name: str, free: Mapping[str, Axis]) -> tuple[Formula, Entry]:
        averages = self._averages(node)
        rows = replace(self, entries=averages.row | self.entries, guards=(), other_row=None)
        condition = node.condition and rows.condition(node.condition, free)
        body = replace(node, condition=condition, body=rows.value(node.body, free))
        formula = Formula(name, tuple(free), body, tuple(free.values()), node.at)
        if (inputs := rows.inputs_of(body)) & RULE:
            raise node.at.error(
                f"`{node.reducer}` runs over the rows, and cannot hold a rule's own values"
            )
        if inputs & GROUP:
            raise node.at.error(
                f"a `{node.reducer}` of a reduction over the group is not supported",
                "Write the reduction in `loss`, which J averages.",
            )
        learned = bool(inputs & WEIGHTS)
        entry = Entry(formula.axes, WEIGHTS | MEANS if learned else frozenset(), "a mean")
        self._check_means_allowed(node, entry)
        (averages.waiting if learned else averages.statistics).append(formula)
        return formula, entry

    def _averages(self, node: Expr) -> Averages:
        if self.averages is None:
            raise node.at.error(
                "a reduction over the rows is not supported here",
                "It can stand in the formulas of a spec with `weights`, but not in a size.",
            )
        return self.averages

    def _check_means_allowed(self, node: Mean | OverGroup, entry: Entry) -> None:
        if entry.inputs and not self.takes_means:
            raise node.at.error(
                f"a `{node.reducer}` that reads weights is not supported here",
                "It can stand in `penalty`, `minimize` or `maximize`.",
            )

    def _check_function(self, node: Call) -> None:
        name = node.function
        if name == "@" and "dot" not in self.functions:
            raise refusal(node.at, "`@` outside `update`", MATRICES)
        if name in PRECEDENCE:
            return
        if name not in self.functions:
            if name in unsupported.FUNCTIONS and name not in self.entries:
                raise refusal(node.at, f"`{name}(...)`", unsupported.FUNCTIONS[name])
            advice = _OTHER_SPELLINGS.get(name) or did_you_mean(name, [*self.functions, *REDUCERS])
            if name in self.entries:
                advice = f"`{name}` is {self.entries[name].meaning}. Is a `*` missing, or `[...]`?"
            raise node.at.error(f"unknown function `{name}`", advice)
        if len(node.arguments) != (count := self.functions[name]):
            raise node.at.error(
                f"`{name}` takes {counted(count, 'argument')}, not {len(node.arguments)}",
                f"Over an index, write `{name}_over(i, ...)`." if name in ("max", "min") else "",
            )

    def _name(self, node: Name, bound: Mapping[str, Axis]) -> Name:
        name, entry = node.name, self.entries.get(node.name)
        if name in bound and not node.subscripts:
            if entry and not entry.axes:
                raise node.at.error(f"`{name}` is both an index and {entry.meaning}", "Rename one.")
            return node
        if entry is None:
            raise self._unknown(node, bound)
        if len(node.subscripts) != len(entry.axes):
            usual = (
                "c" if axis.known and axis.size == CLASSES else k
                for k, axis in zip("ijklmpqrsu", entry.axes, strict=False)
            )
            example = unparse(Name(name, tuple(usual)))
            advice = f"Write `{example}`."
            if name == "y" and not node.subscripts:
                advice = "`y[i]` are the mapped features. The target is `z` (±1) or `t`."
            elif not node.subscripts:
                advice = f"{advice} Matrix notation is not supported. {MATRICES}"
            count = len(entry.axes)
            takes = {0: "no index", 1: "one index"}.get(count, f"{count} indices")
            raise node.at.error(f"`{name}` takes {takes}", advice)
        pairs = zip(node.subscripts, entry.axes, strict=True)
        subscripts = tuple(
            self._subscript(node, subscript, axis, bound) for subscript, axis in pairs
        )
        return replace(node, subscripts=subscripts, axes=entry.axes)

    def _subscript(
        self, read: Name, subscript: Subscript, axis: Axis, bound: Mapping[str, Axis]
    ) -> Subscript:
        if isinstance(subscript, int):
            self.sizes.positions.append((axis, subscript, read))
            return subscript
        formula, letters = formula_of(subscript), dict(bound)
        if "label" in names_in(formula):
            if "label" not in self.entries:
                raise self._unknown(Name("label", at=read.at), bound)
            letters["label"] = Axis(CLASSES)
        if isinstance(subscript, str) and subscript in letters:
            self.sizes.meet(subscript, Access(read, formula, axis, letters, self.guards))
            return subscript
        constants = {name for name, entry in self.entries.items() if entry.meaning == CONSTANT}
        if isinstance(subscript, str) and subscript not in constants:
            if subscript in self.entries and self.entries[subscript].inputs:
                own = "The sample's class is `label`. " * ("label" in self.entries)
                raise refusal(read.at, f"`{subscript}` as a subscript", own + LOOKUPS)
            raise read.at.error(
                f"the index `{subscript}` is not defined here",
                "A feature is read by its place, as in `x[0]`. To name one, list it in `columns`."
                if read.name == "x" and len(subscript) > 1
                else f"Sum over it, `sum({subscript}, ...)`, or add it to the formula's name.",
            )
        if any(isinstance(part, Name) and part.subscripts for part in walk(formula)):
            raise refusal(formula.at, f"`{unparse(formula)}` as a subscript", LOOKUPS)
        if isinstance(formula, Call) and formula.function == "neg" and not names_in(formula):
            raise refusal(formula.at, "a negative subscript", "The last feature is `x[d - 1]`.")
        formula = self.value(formula, bound)
        check_affine(formula, letters, constants | {"d"})
        self.sizes.computed.append(Access(read, formula, axis, letters, self.guards))
        return Position(formula, bool(self.guards))

    def _unknown(self, node: Name, bound: Mapping[str, Axis]) -> SpecError:
        name = node.name
        if name in self.absent:
            return node.at.error(f"`{name}` cannot be used here", self.absent[name])
        if name in self.functions or name in REDUCERS:
            return node.at.error(f"`{name}` is a function", f"Write `{name}(...)`.")
        if name.startswith(tuple(f"{function}(" for function in MATRIX_FUNCTIONS)):
            return refusal(node.at, f"`{name}`", "It takes a density's `positive-definite` matrix.")
        advice = (
            did_you_mean(name, [*self.entries, *bound])
            or _OTHER_SPELLINGS.get(name)
            or "Give it a value under `constants`, or a formula above this one."
        )
        return node.at.error(f"unknown name `{name}`", advice)


def constant_scope(constants: Iterable[Text], reserved: frozenset[str] = RESERVED) -> Scope:
    """The scope that every spec starts from: its plain constants, `pi`, `d` and `n`."""
    scope = Scope({name: Entry() for name in ("pi", "d", "n")}, reserved=reserved)
    for key in constants:
        if not (head := parse_head(key)).subscripts:
            if head.name != composed(key):
                raise key.error("a constant has a plain name")
            scope.declare(head.name, Entry(meaning=CONSTANT), head.at)
    return scope
