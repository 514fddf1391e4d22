"""Whether a spec depends on the order of the classes."""

from collections.abc import Set

from prspec.language.model import Spec, WeightedSpec
from prspec.language.sizes import CLASSES
from prspec.language.syntax import Call, Expr, Name, Reduction, children, names_in


def steps_through_classes(spec: Spec) -> bool:
    """Whether a subscript is computed from a class's index, as in `cut[c - 1]`."""
    for access in spec.computed if isinstance(spec, WeightedSpec) else ():
        letters = {letter for letter, axis in access.letters.items() if axis.size == CLASSES}
        if names_in(access.position) & {"label", *letters}:
            return True
    return False


def counts_classes(spec: Spec) -> bool:
    """Whether a class's index is used as a number, as in `abs(c - label)`."""
    if not isinstance(spec, WeightedSpec) or spec.task != "multiclass":
        return False
    arrays = (array.formula for array in spec.arrays.values())
    for formula in (*spec.formulas.values(), *spec.statistics, *arrays):
        sizes = zip(formula.indices, formula.shape, strict=True)
        if _counts(formula.body, {"label", *(letter for letter, size in sizes if size == CLASSES)}):
            return True
    return False


def _counts(node: Expr, letters: Set[str]) -> bool:
    match node:
        case Call("==" | "!=", (Name(left), Name(right))) if {left, right} <= letters:
            return False
        case Name(name, ()):
            return name in letters
        case Reduction(index=index, axis=axis):
            letters = letters | {index} if axis.size == CLASSES else letters - {index}
    return any(_counts(child, letters) for child in children(node))
