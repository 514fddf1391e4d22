"""The symbols of one spec's document, and its formulas for people and for programs."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import TypeVar

import sympy as sp

from prspec.compiler.explain import algebra, tree
from prspec.compiler.explain.calculus import SAME, SAMPLE, Calculus
from prspec.compiler.explain.document import Block, Equation
from prspec.compiler.explain.parts import Parts
from prspec.compiler.explain.printer import GREEK
from prspec.compiler.explain.shares import SHARE
from prspec.compiler.ir.lower import ROWS
from prspec.compiler.ir.program import Statement
from prspec.compiler.ir.symbols import LABEL, Index, Read, Where, indices, reindex, size_named
from prspec.language.parser import parse
from prspec.language.sizes import CLASSES
from prspec.language.syntax import (
    Call,
    Expr,
    Formula,
    Name,
    OfRow,
    Size,
    Subscript,
    call,
    map_children,
    names_in,
    unparse,
    walk,
)

#: Joins an array's name to the letter of the row whose value it is.
OF_ROW = "§"
B = TypeVar("B", bound=Block)


@dataclass(frozen=True)
class Alias:
    """An array that the document introduces: its name for programs, and its look."""

    name: str
    #: A name takes the array's subscripts. Any other tree must be for a scalar or hold such a name.
    shown: Expr
    rank: int = algebra.FORMULA


class Notation:
    def __init__(
        self,
        calculus: Calculus,
        names: Collection[str],
        ranks: Mapping[str, int],
        arrays: Iterable[Formula] = (),
    ) -> None:
        """`names` are all that the author uses; `ranks` place some of them in a product."""
        self.calculus = calculus
        self.aliases: dict[str, Alias] = {}
        #: Reductions over rows that stand inside other formulas, and those that keep no name.
        self.unnamed: dict[str, Formula] = {}
        self.written_out: set[str] = set()
        #: The letters that stand for other rows, and so for no index.
        self.row_letters: set[str] = set()
        self.parts = Parts(self._claim)
        #: Whether a share that the author did not name gets a name, and what each such one is.
        self.names_shares = False
        self.shares: dict[str, str] = {}
        self._ranks = ranks
        self._taken = {*names, *(GREEK.get(name, name) for name in names)}
        self._letters: dict[str, set[str]] = {}
        for statement in calculus.definitions.values():
            for index in (*statement.indices, *statement.reduced):
                self._letters.setdefault(index.letter, set()).add(index.size)
        for array in arrays:
            for letter, size in zip(array.indices, array.shape, strict=True):
                self._letters.setdefault(letter, set()).add(size)
        self._shown: dict[str, Expr] = {}
        self._sigmoid = self.unused("σ", "sigmoid")

    def unused(self, *choices: str) -> str:
        """The first of these symbols that the author has not given another meaning."""
        numbered = (f"{choices[-1]}{number}" for number in count(2))
        taken = self._taken | self._letters.keys() | self.row_letters
        return next(s for s in chain(choices, numbered) if s not in taken)

    def _claim(self, *choices: str) -> str:
        self._taken.add(name := self.unused(*choices))
        return name

    def _name_share(self, array: str) -> None:
        share = self.calculus.definitions[array]
        # A prior that moves makes it a posterior.
        is_softmax = share.indices and all(
            isinstance(u, sp.exp) or self._is_fixed(u)
            for u in sp.Mul.make_args(share.body * self.calculus.shares[array])
        )
        name = self._claim(*("pqP" if is_softmax else "rhP"))
        self.shares[name] = "a softmax" if is_softmax else "a responsibility"
        self.introduce(array, Alias(name, Name(name)))
        own: list[Index] = []
        for index in share.indices:
            own.append(self.another(Index("c", CLASSES) if index.size == CLASSES else index, own))
        head = Name(name, tuple(index.letter for index in own))
        self.parts.define(head, self._written_out(share, own, set(own)))

    def _is_fixed(self, node: sp.Expr) -> bool:
        return all(self._rank(read) <= algebra.CONSTANT for read in node.atoms(Read) - {LABEL})

    def introduce(self, array: str, alias: Alias) -> None:
        self.aliases[array] = alias
        self._shown[alias.name] = alias.shown
        self._taken.add(alias.name)

    def another(self, index: Index, taken: Iterable[Index]) -> Index:
        """`index`, or if its letter is taken, another for the same range."""
        letters = {other.letter for other in taken} | self.row_letters
        own = index.letter.rstrip("'")
        if own not in letters:
            return Index(own, index.size)
        choices = chain("mjlqrs" if own != "i" else "jlmqrs", (f"{own}{n}" for n in count(2)))
        fits = (c for c in choices if self._letters.get(c, {index.size}) == {index.size})
        return Index(next(c for c in fits if c not in letters | self._taken), index.size)

    def tree(
        self, node: sp.Basic, scope: Iterable[Index] = (), *, step_from: Expr | None = None
    ) -> Expr:
        """A formula with its sums written out; with `step_from`, that plus the formula."""
        convert = self._converter({*scope, *indices(node)})
        return convert.added(step_from, node) if step_from else convert(node)

    def definition(self, statement: Statement) -> Expr:
        return self._written_out(statement, statement.indices, set(statement.indices))

    def _converter(self, scope: set[Index]) -> algebra.Converter:
        def leaf(symbol: sp.Symbol) -> Expr:
            if isinstance(symbol, Index):
                return Name(symbol.letter)
            if symbol.array == SAME:
                return call("indicator", call("==", *map(convert.position, symbol.subscripts)))
            if (size := size_named(symbol)) and size != symbol.array:
                return Size(self._letter_of(size, scope))
            if self._is_share(symbol.array) and symbol.array not in self.aliases:
                self._name_share(symbol.array)
            if self._is_anonymous(symbol.array):
                return self._written_out(
                    self.calculus.definitions[symbol.array], symbol.subscripts, scope
                )
            array, _, row = symbol.array.partition(OF_ROW)
            alias = self.aliases.get(array)
            subscripts = map(algebra.subscript, map(convert.position, symbol.subscripts))
            name = Name(alias.name if alias else _plain(array), tuple(subscripts))
            if row:
                return OfRow(name, row)
            return self.as_written(name) if array in self.written_out else name

        convert = algebra.Converter(leaf, self._rank)
        return convert

    def _letter_of(self, size: str, scope: set[Index]) -> str:
        """An index whose size this is, wherever it stands."""
        others = {index.letter for index in scope if index.size != size}
        letters = [k for k, sizes in self._letters.items() if size in sizes and k not in others]
        return min(letters, key=lambda letter: len(self._letters[letter]), default=size)

    def as_written(self, node: Expr) -> Expr:
        """With the reductions over rows that the author did not name back in their places."""
        mean = self.unnamed.get(node.name) if isinstance(node, Name) else None
        if isinstance(node, OfRow):
            return node
        if mean and node == mean.head:
            return self.as_written(mean.body)
        return map_children(node, self.as_written)

    def _is_anonymous(self, array: str) -> bool:
        return "#" in _plain(array) and array not in self.aliases

    def _is_share(self, array: str) -> bool:
        return self.names_shares and array.endswith(SHARE)

    def _rank(self, read: Read) -> int:
        read = Read(read.array.partition(OF_ROW)[0])
        if read.array in self.aliases:
            return self.aliases[read.array].rank
        if read.array == SAME:
            return algebra.INPUT
        if read.array.endswith(SHARE):
            return algebra.FORMULA
        if self._is_anonymous(read.array):
            return algebra.REDUCTION
        return self._ranks.get(read.array, algebra.rank_of_input(read))

    def _written_out(
        self, statement: Statement, subscripts: Iterable[sp.Expr], scope: set[Index]
    ) -> Expr:
        values = dict(zip(statement.indices, subscripts, strict=True))
        if not statement.reduced:
            return self._converter(scope)(reindex(statement.body, values))
        if statement.reduced == (ROWS,):
            return OfRow(self._converter(scope)(statement.body), "q")
        (old,) = statement.reduced
        new = old if old == SAMPLE else self.another(old, scope)
        body, reducer = reindex(statement.body, values | {old: new}), str(statement.reducer)
        if "#max" in statement.name and isinstance(body, Where):
            (top,) = body.args[0].atoms(Read)
            ranking = self._written_out(self.calculus.definitions[top.array], top.subscripts, scope)
            return replace(ranking, reducer="max_over")  # type: ignore[call-arg]
        return algebra.reduction(reducer, new.letter, body, self._converter({*scope, new}))

    def shown(self, node: Expr, vectors_over: str | None = None) -> Expr:
        """For people. Arrays over the index `vectors_over` are shown as whole vectors."""

        def dressed(part: Expr) -> Expr:
            match part:
                case Call("vector", (Name(name),)) if name in self._shown:
                    return _as_vector(self._shown[name])
                case Call("vector" | "words"):
                    return part
                case Name(name, subscripts) if name in self._shown:
                    return _with_subscripts(self._shown[name], subscripts)
                case OfRow(value, row) if isinstance(slope := dressed(value), Call):
                    of, *by = slope.arguments
                    return tree.partial(OfRow(of, row), *by) if by else OfRow(value, row)
                case Name(name, (letter,)) if letter == vectors_over:
                    return tree.vector(name)
                case Call("sigmoid", (u,)) if self._sigmoid == "σ":
                    return call("σ", dressed(u))
            return map_children(part, dressed)

        return dressed(tree.with_vectors(node))

    def equation(
        self, left: Expr, right: Expr, key: str, vectors_over: str | None = None
    ) -> Equation:
        """`left` is shown as it is; `right` is the formula of `key`."""
        heads = (part for part in walk(parse(key)) if isinstance(part, Name))
        letters = {s for head in heads for s in head.subscripts if isinstance(s, str)}
        right = self.parts.shortened(right, letters, vectors_over)
        return self._equation(left, right, key, vectors_over)

    def _equation(
        self, left: Expr, right: Expr, key: str, vectors_over: str | None = None
    ) -> Equation:
        shown = tree.equals(left, self.shown(right, vectors_over))
        return Equation(shown, key, unparse(tree.in_spec_language(right)))

    def with_parts(self, blocks: Iterable[B], known: set[str]) -> Iterator[B | Equation]:
        """With each part defined before its first use. `known` gathers those that are."""
        for block in blocks:
            used = names_in(block.shown) if isinstance(block, Equation) else ()
            for name, (head, body) in list(self.parts.definitions.items()):
                if name in used and name not in known:
                    known.add(name)
                    yield from self.with_parts([self._equation(head, body, unparse(head))], known)
            yield block

    def stated(self, formula: Formula) -> Equation:
        """One of the author's own formulas."""
        body = self.as_written(formula.body)
        shown = tree.equals(self.shown(formula.head), self.shown(body))
        return Equation(shown, unparse(formula.head), unparse(body))


def _plain(array: str) -> str:
    return array.lstrip("!").removesuffix("#stated")


def _as_vector(shown: Expr) -> Expr:
    match shown:
        case Call("tagged", (name, tag)):
            return call("tagged", _as_vector(name), tag)
        case Call("partial", (of, by)):
            return tree.partial(of, _as_vector(by))
    return call("vector", shown)


def _with_subscripts(shown: Expr, subscripts: tuple[Subscript, ...]) -> Expr:
    match shown:
        case Name():
            return replace(shown, subscripts=subscripts)
        case Call("tagged", (name, tag)):
            return call("tagged", _with_subscripts(name, subscripts), tag)
        case Call("partial", (of, by)):
            own = len(of.subscripts) if isinstance(of, Name) else 0
            of = _with_subscripts(of, subscripts[:own])
            return call("partial", of, _with_subscripts(by, subscripts[own:]))
    return shown
