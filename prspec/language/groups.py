"""Take apart a loss that reads other rows: into formulas of one row, and links between rows.

A link's condition says which rows it reads. Equalities, and one comparison, pick a range of them
in a sorted order. If the body reads only the other row, all ranges are prefixes of one scan.
Otherwise the pairs within the ranges are visited.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Literal

from prspec.language.model import Auto, Column, WeightedSpec
from prspec.language.syntax import (
    Call,
    Expr,
    Formula,
    Name,
    OfRow,
    OverGroup,
    call,
    children,
    map_children,
    names_in,
    number,
    walk,
)

#: Ends the name of a value as the other row of a pair has it.
OTHER = "#q"
#: Of a row: what it counts for in a sum, and its place among the rows at hand.
WEIGHT, PLACE = "#weight", "#place"
INFINITY = "#infinity"
_FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}


@dataclass(frozen=True)
class Link:
    """`name` is a reduction over rows q. All other strings name values that each row has."""

    name: str
    #: Over pairs, `max` has no derivative, and also gives the place of the largest term.
    reducer: Literal["sum", "logsumexp", "max"]
    #: q has the same value of each of these; and its key stands in this relation to the row's own.
    same: tuple[str, ...] = ()
    order: tuple[str, str, str] | None = None
    #: For a scan: q's term, and whether q counts.
    term: str | None = None
    counts: str | None = None
    #: For pairs: the term, and any further condition.
    pair: Expr | None = None
    condition: Expr | None = None

    @property
    def place(self) -> str:
        return f"{self.name}#place"

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.same, *(self.order[::2] if self.order else ()), *filter(None, [self.counts]))


@dataclass(frozen=True)
class Linked:
    """Each link reads only the links before it."""

    formulas: tuple[Formula, ...]
    links: tuple[Link, ...]
    #: The scalars that differ among rows, and all that has a slope in the scores.
    of_row: frozenset[str]
    learned: frozenset[str]


def check_grouped(spec: WeightedSpec) -> None:
    loss, read = spec.formulas["loss"], spec.needed_for("loss", given=["g"])
    if spec.per_class:
        raise loss.at.error(
            "a loss over the group is not supported with `g[c]`", "It needs one score a row."
        )
    if spec.coupled:
        raise loss.at.error("a loss over the group is not supported beside means that read weights")
    for name in sorted(read & {"x", "y", *(weight.name for weight in spec.weights)}):
        raise loss.at.error(
            f"a loss over the group that reads `{name}` is not supported",
            "It sees the weights through `g` alone, and a row through its target and `columns`.",
        )
    if spec.expect:
        raise spec.expect[0].stated.at.error("`expect` is not supported with a loss over the group")


@lru_cache(64)
def linked(spec: WeightedSpec) -> Linked:
    return _Linker(spec).result


def conjuncts(condition: Expr | None) -> Iterator[Expr]:
    if isinstance(condition, Call) and condition.function == "and":
        for part in condition.arguments:
            yield from conjuncts(part)
    elif condition:
        yield condition


def _all(conditions: list[Expr]) -> Expr | None:
    return reduce(partial(call, "and"), conditions) if conditions else None


def _as_own(node: Expr) -> Expr:
    return node.value if isinstance(node, OfRow) else map_children(node, _as_own)


def _as_other(node: Expr) -> Expr:
    if isinstance(node, OfRow) and isinstance(node.value, Name):
        return Name(node.value.name + OTHER)
    return map_children(node, _as_other)


class _Linker:
    def __init__(self, spec: WeightedSpec) -> None:
        self._formulas: dict[str, Formula] = {}
        self._links: list[Link] = []
        self._varying, self._learned = {"g", *spec.row_inputs}, {"g"}
        needed = spec.needed_for("loss", given=["g"]) - {"g"}
        for formula in (f for f in spec.formulas.values() if f.name in needed):
            body = formula.body
            self._add(
                replace(formula, body=self._link(formula.name, body))
                if isinstance(body, OverGroup)
                else formula
            )
        arrays = {formula.name for formula in self._formulas.values() if formula.axes}
        self.result = Linked(
            tuple(self._formulas.values()),
            tuple(self._links),
            frozenset({*self._varying, WEIGHT, PLACE} - arrays),
            frozenset(self._learned),
        )

    def _add(self, formula: Formula) -> None:
        self._formulas[formula.name] = formula
        for names in (self._varying, self._learned):
            if names_in(formula.body) & names:
                names.add(formula.name)

    def _named(self, node: Expr, name: str) -> str:
        """A value that every row has."""
        if isinstance(node, Name) and not node.subscripts and node.name in self._varying:
            return node.name
        self._add(Formula(name, (), node))
        self._varying.add(name)
        return name

    def _reads_own(self, node: Expr) -> bool:
        if isinstance(node, Name):
            return bool(names_in(node) & self._varying)
        return not isinstance(node, OfRow) and any(map(self._reads_own, children(node)))

    def _link(self, name: str, node: OverGroup) -> Expr:
        """Add the links, and return the reduction as a formula of their results."""
        if node.reducer == "min_over":
            return call(
                "neg",
                self._link(name, replace(node, reducer="max_over", body=call("neg", node.body))),
            )
        link, tests = self._ranges(f"{name}#link", node.condition)
        own = [test for test in tests if not any(isinstance(part, OfRow) for part in walk(test))]
        tests = [test for test in tests if test not in own]
        if any(map(self._reads_own, (node.body, *tests))):
            return self._pairs(link, node, _all(own + tests))
        value = self._scan(link, node, _all(tests))
        empty = number(0) if node.reducer == "sum" else call("neg", Name(INFINITY))
        return call("where", holds, value, empty) if (holds := _all(own)) else value

    def _ranges(self, name: str, condition: Expr | None) -> tuple[Link, list[Expr]]:
        """The link with the tests that sorting can serve, and the other tests."""
        link, rest = Link(name, "sum"), list[Expr]()
        for place, test in enumerate(conjuncts(condition)):
            assert isinstance(test, Call)
            relation, sides = test.function, test.arguments
            if relation in _FLIPPED and self._reads_own(sides[0]):
                relation, sides = _FLIPPED[relation], sides[::-1]
            others = [any(isinstance(part, OfRow) for part in walk(side)) for side in sides]
            apart = others == [True, False] and [*map(self._reads_own, sides)] == [False, True]
            alike = apart and _as_own(sides[0]) == sides[1]
            if relation == "==" and alike:
                link = replace(link, same=(*link.same, self._named(sides[1], f"{name}_key{place}")))
            elif relation in _FLIPPED and relation != "==" and apart and not link.order:
                key = self._named(_as_own(sides[0]), f"{name}_key{place}")
                own = key if alike else self._named(sides[1], f"{name}_bound")
                link = replace(link, order=(key, relation, own))
            else:
                rest.append(test)
        return link, rest

    def _scan(self, link: Link, node: OverGroup, condition: Expr | None) -> Expr:
        term, reducer = _as_own(node.body), node.reducer
        while isinstance(term, Name) and term.name in self._formulas and not term.subscripts:
            inner = self._formulas[term.name].body
            if not isinstance(inner, Name) and not (
                isinstance(inner, Call) and inner.function == "exp"
            ):
                break
            term = inner
        # A sum of exponentials is kept as its logarithm, which cannot overflow.
        exponential = reducer == "sum" and isinstance(term, Call) and term.function == "exp"
        term = children(term)[0] if exponential else term
        if condition:
            holds = _as_own(condition)
            link = replace(
                link,
                counts=self._named(
                    call("where", holds, number(1), number(0)), f"{link.name}_counts"
                ),
            )
            term = term if isinstance(term, Name) else call("where", holds, term, number(0))
        link = replace(link, term=self._named(term, f"{link.name}_term"))
        if exponential or reducer != "sum":
            link = replace(link, reducer="max" if reducer == "max_over" else "logsumexp")
        result = self._append(link, learned=link.term in self._learned)
        return call("exp", result) if exponential else result

    def _pairs(self, link: Link, node: OverGroup, condition: Expr | None) -> Expr:
        body, weight = _as_other(node.body), Name(WEIGHT + OTHER)
        link = replace(link, condition=condition and _as_other(condition))
        learned = bool(names_in(node.body) & self._learned)
        if node.reducer == "sum":
            return self._append(replace(link, pair=call("*", weight, body)), learned=learned)
        largest = replace(link, name=f"{link.name}_top", reducer="max", pair=body)
        top = self._append(largest, learned=False)
        self._varying.add(largest.place)
        if node.reducer == "logsumexp":
            shifted = call("*", weight, call("exp", call("-", body, top)))
            return call(
                "+", top, call("log", self._append(replace(link, pair=shifted), learned=learned))
            )
        is_top = call("==", Name(PLACE + OTHER), Name(largest.place))
        picked = self._append(replace(link, pair=body, condition=is_top), learned=learned)
        return call("where", call(">=", Name(largest.place), number(0)), picked, top)

    def _append(self, link: Link, *, learned: bool) -> Name:
        self._links.append(link)
        self._varying.add(link.name)
        if learned:
            self._learned.add(link.name)
        return Name(link.name)


#: The column of `pullback`.
SLOPE = "slope#given"


@lru_cache(64)
def pullback(spec: WeightedSpec) -> WeightedSpec:
    """Its loss is a given slope times g, so its gradient takes slopes from scores to weights."""
    loss = replace(spec.formulas["loss"], body=call("*", Name(SLOPE), Name("g")))
    return replace(
        spec,
        variant=spec.variant_after("pullback"),
        columns=(*spec.columns, Column(SLOPE, "real")),
        criterion=(loss,),
        reads_row=False,
        update=Auto(),
        predict=(),
    )
