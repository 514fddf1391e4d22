"""The derivation of a spec with Parzen windows."""

from collections.abc import Iterable, Iterator

from prspec.compiler.derive.pairwise import derive_pair
from prspec.compiler.explain import stated, tree
from prspec.compiler.explain.document import Block, Document, Equation, say
from prspec.compiler.explain.text import as_text
from prspec.language.neighbours import WindowSpec
from prspec.language.syntax import Name, call, number

U = tree.vector("u")
_COUNT = Name("n", ("c",))
_ESTIMATE = tree.equals(
    stated.DENSITY,
    call("*", call("/", number(1), _COUNT), tree.over_samples(Name("window"), stated.IN_CLASS)),
)


def explain(spec: WindowSpec) -> Document:
    parts: dict[str, Iterable[Block]] = {
        "Window": [
            *map(stated.stated, spec.formulas),
            stated.how_computed(derive_pair(spec.pair).products),
        ],
        "Density": _density(),
        "Discriminant": stated.bayes_rule(),
        "Notation": stated.defaults(spec),
    }
    return stated.document(spec, parts)


def _density() -> Iterator[Block]:
    yield Equation(_ESTIMATE)
    yield say(
        "The sum is over the class's {} samples {}. It is taken in logarithms, around its largest "
        "term, so it does not underflow far from all of them.",
        _COUNT,
        U,
    )


def update_lines(spec: WindowSpec) -> list[str]:
    return [*(as_text(stated.stated(f).shown) for f in spec.formulas), as_text(_ESTIMATE)]
