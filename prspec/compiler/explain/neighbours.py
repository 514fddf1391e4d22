"""The derivation of a spec with nearest neighbours."""

from collections.abc import Iterable, Iterator

from prspec.compiler.derive.neighbours import ranks_as_euclidean
from prspec.compiler.derive.pairwise import derive_pair
from prspec.compiler.explain import stated, tree
from prspec.compiler.explain.document import Block, Document, Equation, say
from prspec.compiler.explain.text import as_text
from prspec.language.neighbours import NeighbourSpec
from prspec.language.syntax import Name, Reduction, call

_U, _VOTE = tree.vector("u"), Name("vote")
_POSTERIOR = tree.equals(
    call("P", call("given", stated.CLASS, stated.X)),
    call(
        "/",
        Reduction("sum", "u", None, call("*", call("indicator", stated.IN_CLASS), _VOTE)),
        Reduction("sum", "u", None, _VOTE),
    ),
)


def explain(spec: NeighbourSpec) -> Document:
    parts: dict[str, Iterable[Block]] = {
        "Distance": _distance(spec),
        "Decision": _decision(spec),
        "Notation": stated.defaults(spec),
    }
    return stated.document(spec, parts)


def _distance(spec: NeighbourSpec) -> Iterator[Block]:
    yield from map(stated.stated, spec.formulas)
    if ranks_as_euclidean(spec):
        yield say(
            "It rises with {}, so a tree or a matrix product rules out most samples. The others "
            "are measured directly.",
            call("norm", call("-", stated.X, _U)),
        )
    else:
        yield stated.how_computed(derive_pair(spec.pair).products)


def _decision(spec: NeighbourSpec) -> Iterator[Block]:
    yield stated.stated(spec.vote)
    yield Equation(_POSTERIOR)
    yield say(
        "The sums are over the {} samples {} that are nearest to {}. The class with the most votes "
        "wins; a tie goes to the one with the nearer sample.",
        spec.neighbours,
        _U,
        stated.X,
    )


def update_lines(spec: NeighbourSpec) -> list[str]:
    lines = [as_text(stated.stated(formula).shown) for formula in (*spec.formulas, spec.vote)]
    return [*lines, f"{as_text(_POSTERIOR)}, over the {as_text(spec.neighbours)} nearest u"]
