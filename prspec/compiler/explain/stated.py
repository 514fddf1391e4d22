"""What the documents of several families share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction

from prspec.compiler.explain import tree
from prspec.compiler.explain.document import Block, Document, Equation, Section, listing, say
from prspec.language import Spec
from prspec.language.syntax import Expr, Formula, Name, Number, call, unparse

CLASS, X = Name("c"), tree.vector("x")
PRIOR, DENSITY = call("P", CLASS), call("p", call("given", X, CLASS))
IN_CLASS = call("==", call("class", tree.vector("u")), CLASS)
_MOST_LISTED = 10


def document(spec: Spec, parts: Mapping[str, Iterable[Block]]) -> Document:
    sections = (Section(title, tuple(blocks)) for title, blocks in parts.items())
    return Document(spec.name, spec.description, tuple(s for s in sections if s.blocks))


def how_computed(products: Sequence[object]) -> Block:
    if products:
        return say("It needs only inner products of the samples, so a matrix product gives it.")
    return say("It is computed feature by feature, for many samples at once.")


def stated(formula: Formula, shown: Expr | None = None, head: Expr | None = None) -> Equation:
    """One of the author's own formulas. `shown` is its body and `head` its name, for people."""
    sides = tree.equals(head or formula.head, shown or tree.with_vectors(formula.body))
    return Equation(sides, unparse(formula.head), unparse(formula.body))


def bayes_rule() -> Iterator[Block]:
    g = Name("g", ("c",))
    yield Equation(tree.equals(g, call("+", call("log", DENSITY), call("log", PRIOR))))
    yield say(
        "A sample is put in the class with the largest {}, and the posterior {} is proportional to "
        "{}. Unless priors are given, {} is the class's share of the samples.",
        g,
        call("P", call("given", CLASS, X)),
        call("exp", g),
        PRIOR,
    )


def defaults(spec: Spec) -> Iterator[Block]:
    values = [tree.equals(Name(name), _listed(value)) for name, value in spec.constants.items()]
    for array in spec.arrays.values():
        if array.listed is None:
            values.append(tree.equals(array.formula.head, array.formula.body))
        else:
            values.append(
                tree.equals(tree.vector(array.formula.name), _listed(array.listed.tolist()))
            )
    if values:
        yield say(f"By default, {listing(len(values))}.", *values)


def _listed(value: object) -> Expr:
    if not isinstance(value, list):
        return Number(Fraction(repr(value)))
    rest = [tree.words("...")] if len(value) > _MOST_LISTED else []
    return call("tuple", *map(_listed, value[:_MOST_LISTED]), *rest)
