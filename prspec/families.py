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
from typing import Literal

from prspec.spec import Spec


def stage(package: Literal["codegen", "render", "validate", "training"], spec: Spec) -> ModuleType:
    return importlib.import_module(f"prspec.{package}.{spec.family}")
