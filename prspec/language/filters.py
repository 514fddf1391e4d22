"""Which weights are filters: arrays that slide over another, as in a convolution."""

from prspec.language.model import Spec, WeightedSpec
from prspec.language.syntax import Call, Name, Position, names_in, walk


def filters_of(spec: Spec) -> dict[str, tuple[int, ...]]:
    """For each, the axes along which it slides: those whose letters meet another in a subscript."""
    if not isinstance(spec, WeightedSpec):
        return {}
    found, weights = {}, {weight.name for weight in spec.weights}
    parts = (part for formula in spec.discriminant for part in walk(formula.body))
    for product in (part for part in parts if isinstance(part, Call) and part.function == "*"):
        reads = [part for part in walk(product) if isinstance(part, Name)]
        positions = (s for read in reads for s in read.subscripts if isinstance(s, Position))
        letters = (names_in(p.formula) - spec.constants.keys() for p in positions)
        sliding = set[str]().union(*(some for some in letters if len(some) > 1))
        for read in (read for read in reads if read.name in weights):
            if axes := tuple(k for k, letter in enumerate(read.subscripts) if letter in sliding):
                found[read.name] = axes
    return found
