"""The compiler's entry points: a spec of any family to its module, or to its derivation.

A family's code is imported when it is first needed, so that importing this loads no SymPy.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

from prspec.arrays import Floats
from prspec.errors import SpecError
from prspec.language import Spec, WeightedSpec
from prspec.language.density import DensitySpec
from prspec.language.dual import DualSpec
from prspec.language.model import Expectation
from prspec.language.neighbours import NeighbourSpec, WindowSpec
from prspec.language.primal import PrimalSpec
from prspec.language.provenance import MARK
from prspec.language.syntax import unparse

if TYPE_CHECKING:
    from prspec.compiler.derive.loss import Loss
    from prspec.compiler.explain import Document
    from prspec.compiler.ir.standalone import Predictor
    from prspec.compiler.ir.tree import Module
    from prspec.kernels.module import Listing

S = TypeVar("S", bound=Spec, contravariant=True)


class Explainer(Protocol[S]):
    """What each family's module in `explain` offers."""

    def explain(self, spec: S) -> "Document": ...

    def update_lines(self, spec: S) -> list[str]: ...


class Generator:
    """Makes the parts of a spec's module, each when it is first asked for.

    spec --ir, derive--> statements --schedule--> loop tree --backends--> text
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        with _algebra(spec):
            self._module = module = _scheduled(spec)
        #: All that the spec may have, in the order of a file, and what a file usually holds.
        self.functions, self.tables = [*module.functions], [*module.tables]
        self.usual = [*module.usual] if module.usual else [*self.functions, *self.tables]
        self._listings: dict[str, Listing | None] = {}

    def listing(self, name: str) -> "Listing | None":
        from prspec.compiler.backends import numba

        if name in self.functions and name not in self._listings:
            with _algebra(self._spec):
                function = self._module.functions[name]()
            self._listings[name] = numba.listing(function) if function else None
        return self._listings.get(name)

    def table(self, name: str) -> object:
        with _algebra(self._spec):
            return self._module.tables[name]() if name in self.tables else None

    def text(self, *, everything: bool) -> str:
        """A file. Only its docstring holds the spec's name and its constants' defaults."""
        from prspec.compiler.backends import numba
        from prspec.kernels.interface import constant_names

        spec, names = self._spec, [*self.functions, *self.tables] if everything else [*self.usual]
        for name in names:  # it grows
            names += listing.callees if (listing := self.listing(name)) else []
        defaults = {name: f"{name} (default {value:g})" for name, value in spec.constants.items()}
        constants = [defaults.get(name, name) for name in constant_names(spec)]
        constants += [unparse(f.head) for f in spec.fixed] if isinstance(spec, WeightedSpec) else []
        with _algebra(spec):
            head = [
                f"{spec.name}: {spec.description}" if spec.description else spec.name,
                *("", f"{MARK} {spec.digest}.", "", *self._module.header()),
                f"`constants` holds {', '.join(constants)}.",
                "prspec.kernels.interface describes the arguments and the results.",
            ]
        listings = (self.listing(name) for name in self.functions if name in names)
        tables = {name: self.table(name) for name in self.tables if name in names}
        return numba.module(head, tables, [*filter(None, listings)])


def generate(spec: Spec) -> str:
    """The text of the spec's module, with every kernel that it can have."""
    return Generator(spec).text(everything=True)


def as_c(spec: Spec, predictor: "Predictor", name: str) -> tuple[str, str]:
    """The stem of the functions' names, and the file."""
    from prspec.compiler.backends import c
    from prspec.compiler.schedule import single_row

    stem = c.identifier(name)
    return stem, c.source(stem, predictor, single_row.loops(spec, predictor), single_row.helper)


def as_onnx(predictor: "Predictor") -> bytes:
    from prspec.compiler.backends import onnx

    return onnx.model(predictor)


def as_array_code(
    spec: Spec, title: str, constants: Mapping[str, float], arrays: Mapping[str, Floats]
) -> tuple[str, "Loss", list[str]]:
    """The file, the loss that it computes, and the name that it has for each argument."""
    from prspec.compiler.backends import array_api
    from prspec.compiler.derive.loss import loss_of_scores
    from prspec.compiler.schedule import whole_arrays

    with _algebra(spec):
        loss = loss_of_scores(spec, constants, arrays)
    code = whole_arrays.LossCode(loss)
    text = array_api.source(title, loss, code.parameters, code.code.body, whole_arrays.helper)
    return text, loss, code.parameters


def _scheduled(spec: Spec) -> "Module":
    match spec:
        case WeightedSpec():
            from prspec.compiler.schedule import weighted

            return weighted.module(spec)
        case DualSpec():
            from prspec.compiler.schedule import dual

            return dual.module(spec)
        case PrimalSpec():
            from prspec.compiler.schedule import primal

            return primal.module(spec)
        case DensitySpec():
            from prspec.compiler.schedule import density

            return density.module(spec)
    from prspec.compiler.schedule import neighbours

    if isinstance(spec, WindowSpec):
        return neighbours.window_module(spec)
    assert isinstance(spec, NeighbourSpec)
    return neighbours.neighbour_module(spec)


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
        case PrimalSpec():
            from prspec.compiler.explain import primal

            return _fitting(spec, primal)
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
