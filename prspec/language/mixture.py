"""Find the component of a mixture: the same formulas, without the index that counts components."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from prspec.language.syntax import (
    Axis,
    Call,
    Expr,
    Formula,
    Name,
    Reduction,
    call,
    map_children,
    needed_for,
    number,
    walk,
)

T = TypeVar("T")


class NoMixture(Exception):
    """The formulas are no sum over components that are all stated alike."""


def without(items: tuple[T, ...], place: int | None) -> tuple[T, ...]:
    return items if place is None else items[:place] + items[place + 1 :]


@dataclass
class Splitter:
    formulas: Sequence[Formula]
    parameters: Collection[str]
    #: For each array that has been read, which of its indices counts the components.
    places: dict[str, int | None] = field(default_factory=dict)
    #: The range of the components, and the density's letter for them.
    axis: Axis = field(default_factory=Axis)
    index: str = ""

    def component(self) -> list[Formula]:
        """In which `log_density` includes the weight, and `log_prior` is one of its terms."""
        found = []
        for formula in reversed(self.formulas):
            if formula.name == "log_density":
                found.append(replace(formula, body=self._density(formula.body)))
            elif formula.name == "log_prior":
                found.append(replace(formula, body=self._prior(formula.body)))
            elif formula.name in self.places:
                place = self.places[formula.name]
                body = self._dropped(
                    formula.body, None if place is None else formula.indices[place]
                )
                indices, axes = without(formula.indices, place), without(formula.axes, place)
                found.append(replace(formula, indices=indices, axes=axes, body=body))
        return found[::-1]

    def _opened(self, node: Expr) -> Expr:
        named = (f.body for f in self.formulas if not f.indices and f.head == node)
        return next(map(self._opened, named), node)

    def _reads(self, node: Expr) -> set[str]:
        names = (part.name for part in walk(node) if isinstance(part, Name))
        return needed_for(self.formulas, *names)

    def _term(self, total: Reduction) -> Expr:
        body = self._dropped(total.body, total.index)
        if not self.axis.join(total.axis):
            raise NoMixture
        self.index = total.index
        return body

    def _density(self, node: Expr) -> Expr:
        """What is added to the logarithm of the sum belongs to every component."""
        match self._opened(node):
            case Reduction("logsumexp", _, None) as total:
                return self._term(total)
            case Call("log", (inner,)):
                match self._opened(inner):
                    case Reduction("sum", _, None) as total:
                        return call("log", self._term(total))
            case Call("+" | "-" as sign, (left, right)):
                known = dict(self.places)
                try:
                    return call(sign, self._density(left), self._dropped(right, None))
                except NoMixture:
                    self.places = known
                    if sign == "+":
                        return call(sign, self._dropped(left, None), self._density(right))
        raise NoMixture

    def _prior(self, node: Expr) -> Expr:
        def is_constant(part: Expr) -> bool:
            return not self._reads(part) & {*self.parameters}

        match self._opened(node):
            case part if is_constant(part):
                count = Reduction("sum", "m", None, number(1), self.axis)
                return call("/", self._dropped(part, None), count)
            case Reduction("sum", _, None) as total:
                return self._term(total)
            case Call("+" | "-" | "neg") as total:
                return map_children(total, self._prior)
            case Call("*" | "/" as operator, (left, right)) if is_constant(right):
                return call(operator, self._prior(left), self._dropped(right, None))
            case Call("*", (left, right)) if is_constant(left):
                return call("*", self._dropped(left, None), self._prior(right))
        raise NoMixture

    def _dropped(self, node: Expr, letter: str | None) -> Expr:
        if not isinstance(node, Name):
            return map_children(node, lambda child: self._dropped(child, letter))
        place = node.subscripts.index(letter) if letter in node.subscripts else None
        rest = without(node.subscripts, place)
        if self.places.setdefault(node.name, place) != place or letter in (*rest, node.name):
            raise NoMixture
        return replace(node, subscripts=rest, axes=without(node.axes, place))
