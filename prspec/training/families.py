"""Where each stage's work for a family of specs is found.

A family called `f` has a module `f` in each of these packages, imported only when needed, so that
training from a warm cache loads neither SymPy nor the reference interpreter.

    codegen     generate(spec) -> source
    render      explain(spec) -> document; update_lines(spec)
    validate    kernels_to_check(kernels, everything); check(kernels, name, layout) -> verdict
    training    fit, scores, predictions, has_probabilities, learns_in_pieces, linear_form;
                class_log_densities, if it estimates them
"""

import importlib
from types import ModuleType
from typing import Any, Literal

from prspec.errors import SpecError
from prspec.language import Spec


def stage(
    package: Literal["compiler.schedule", "compiler.explain", "verify", "training"], spec: Spec
) -> ModuleType:
    return importlib.import_module(f"prspec.{package}.{spec.family}")


def generate(spec: Spec) -> str:
    """The text of the spec's module."""
    return str(_symbolically(stage("compiler.schedule", spec).generate, spec))


def explain(spec: Spec) -> Any:
    """The spec's derivation, as a document."""
    return _symbolically(stage("compiler.explain", spec).explain, spec)


def _symbolically(work: Any, spec: Spec) -> Any:
    """SymPy has no error of its own for algebra on infinite or complex parts; it raises these."""
    try:
        return work(spec)
    except (RecursionError, ArithmeticError, TypeError, AttributeError) as error:
        raise SpecError(
            f"the formulas of `{spec.name}` cannot be derived. Look for a part that is infinite or "
            "not real for some class or branch, such as log(z) or 0^g, and give the parts of a "
            "very deep formula names of their own. If there is neither, the fault is prspec's."
        ) from error
