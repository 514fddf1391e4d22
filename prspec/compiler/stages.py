"""The compiler's entry points: a spec of any family to its module, or to its derivation.

A family's code is imported when it is first needed, so that importing this loads no SymPy.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

from prspec.errors import SpecError
from prspec.language import Spec, WeightedSpec
from prspec.language.density import DensitySpec
from prspec.language.dual import DualSpec
from prspec.language.model import Expectation
from prspec.language.neighbours import NeighbourSpec, WindowSpec

if TYPE_CHECKING:
    from prspec.compiler.explain import Document

S = TypeVar("S", bound=Spec, contravariant=True)


class Explainer(Protocol[S]):
    """What each family's module in `explain` offers."""

    def explain(self, spec: S) -> "Document": ...

    def update_lines(self, spec: S) -> list[str]: ...


def generate(spec: Spec) -> str:
    """The text of the spec's module."""
    with _algebra(spec):
        match spec:
            case WeightedSpec():
                from prspec.compiler.schedule import weighted

                return weighted.generate(spec)
            case DualSpec():
                from prspec.compiler.schedule import dual

                return dual.generate(spec)
            case DensitySpec():
                from prspec.compiler.schedule import density

                return density.generate(spec)
            case WindowSpec():
                from prspec.compiler.schedule import windows

                return windows.generate(spec)
        from prspec.compiler.schedule import neighbours

        assert isinstance(spec, NeighbourSpec)
        return neighbours.generate(spec)


def explain(spec: Spec) -> "Document":
    """The spec's derivation."""
    with _algebra(spec):
        return _explainer(spec).explain(spec)


def update_lines(spec: Spec) -> list[str]:
    """How the spec is fitted, as plain text."""
    return _explainer(spec).update_lines(spec)


def derived_formula(spec: WeightedSpec, expectation: Expectation) -> str:
    """What an `expect` entry should say, in the spec language."""
    from prspec.compiler.explain import weighted

    return weighted.derived_formula(spec, expectation)


def _explainer(spec: Spec) -> Explainer[Spec]:
    match spec:
        case WeightedSpec():
            from prspec.compiler.explain import weighted

            return _fitting(spec, weighted)
        case DualSpec():
            from prspec.compiler.explain import dual

            return _fitting(spec, dual)
        case DensitySpec():
            from prspec.compiler.explain import density

            return _fitting(spec, density)
        case WindowSpec():
            from prspec.compiler.explain import windows

            return _fitting(spec, windows)
    from prspec.compiler.explain import neighbours

    assert isinstance(spec, NeighbourSpec)
    return _fitting(spec, neighbours)


def _fitting(spec: S, explainer: Explainer[S]) -> Explainer[Spec]:
    """Has mypy check that the module is for this kind of spec."""
    return cast(Explainer[Spec], explainer)


@contextmanager
def _algebra(spec: Spec) -> Iterator[None]:
    """SymPy has no error of its own for algebra on infinite or complex parts; it raises these."""
    try:
        yield
    except (RecursionError, ArithmeticError, TypeError, AttributeError) as error:
        raise SpecError(
            f"the formulas of `{spec.name}` cannot be derived. Look for a part that is infinite or "
            "not real for some class or branch, such as log(z) or 0^g, and give the parts of a "
            "very deep formula names of their own. If there is neither, the fault is prspec's."
        ) from error
