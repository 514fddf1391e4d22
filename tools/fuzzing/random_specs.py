"""Well-formed specs of every family, and what must hold for each."""

import math
import re
from contextlib import nullcontext
from random import Random
from typing import Any, NamedTuple
from unittest.mock import patch

from fuzzing import (
    claims,
    data_specs,
    density_specs,
    fits,
    interpreted,
    layer_specs,
    pair_specs,
    printed,
    weighted_specs,
)
from prspec import SpecError, ValidationError
from prspec.compiler.stages import Generator
from prspec.kernels import windows
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.language import Spec, WeightedSpec, load_spec
from prspec.language.groups import pullback
from prspec.language.means import lagrangian, of_statistics
from prspec.language.primal import with_weights
from prspec.training.build import kernels_of
from prspec.verify.families import checks_of

_FAMILIES = [
    *(weighted_specs.weighted, pair_specs.dual, weighted_specs.weighted, pair_specs.windows),
    *(weighted_specs.weighted, pair_specs.neighbours, weighted_specs.weighted),
    density_specs.density,
    pair_specs.primal,
    *(data_specs.columns, data_specs.means, data_specs.groups, data_specs.columns),
    *(layer_specs.convolutional, data_specs.constrained),
]
#: The refusals that a well-formed spec can truly meet.
_REFUSALS = re.compile("zero everywhere|no real value|no finite real value|lose their digits")


class Outcome(NamedTuple):
    #: `agreed`, `agreed within a range`, `refused` or `FAILED`.
    kind: str
    message: str = ""


def spec_for(seed: int) -> dict[str, Any]:
    return _FAMILIES[seed % len(_FAMILIES)](Random(seed))


def family_of(seed: int) -> str:
    return _FAMILIES[seed % len(_FAMILIES)].__name__


def validate_everything(document: dict[str, Any], kind: type[Kernels]) -> list[Verdict]:
    """Build the spec, and compare every kernel, dense and sparse, with the reference."""
    spec = load_spec(document)
    with nullcontext() if kind is Kernels else interpreted.everywhere():
        verdicts = _validate(spec, kind)
        if isinstance(spec, WeightedSpec):
            if spec.statistics:
                printed.check_statistics(kernels_of(spec), spec)
            fits.check_fits(spec)
            printed.check_derivation(spec)
    return verdicts


def _validate(spec: Spec, kind: type[Kernels]) -> list[Verdict]:
    kernels, validation = kind(spec, Generator(spec), kernels_of), checks_of(spec)
    wanted = validation.kernels_to_check(kernels, everything=True)
    # A window's integral is advice, not a check, and takes seconds unless it is compiled.
    with nullcontext() if kind is Kernels else patch.object(windows, "integral", return_value=None):
        verdicts = [validation.check(kernels, *kernel) for kernel in wanted]
    if isinstance(spec, WeightedSpec):
        claims.check_facts(kernels)
        if spec.rule is None:
            verdicts.append(validation.check(kernels, "structure", DENSE))
        helpers = [lagrangian(spec)] if spec.coupled else []
        helpers += [of_statistics(spec)] if spec.statistics else []
        helpers += [pullback(spec)] if spec.grouped else []
        for own in map(kernels_of, helpers):
            wanted = validation.kernels_to_check(own, everything=True)
            verdicts += [validation.check(own, *k) for k in wanted if _is_used(own.spec, k[0])]
    return verdicts


def _is_used(helper: Spec, kernel: str) -> bool:
    is_whole = helper.variant == "lagrangian"
    return kernel.startswith("loss_gradient") or (is_whole and "scores" not in kernel)


def printed_outcome(document: dict[str, Any]) -> Outcome:
    """Of the derivation alone, which takes a fraction of the time."""
    try:
        spec = load_spec(document)
        if not isinstance(spec, WeightedSpec):
            return Outcome("no weights")
        return Outcome("agreed" if printed.check_derivation(spec) else "no value to compare")
    except Exception as error:
        is_refusal = isinstance(error, SpecError) and _REFUSALS.search(str(error))
        return Outcome("refused" if is_refusal else "FAILED", f"{type(error).__name__}: {error}")


def outcome(document: dict[str, Any], kind: type[Kernels]) -> Outcome:
    try:
        verdicts = validate_everything(document, kind)
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        if not (isinstance(error, SpecError | ValidationError) and _REFUSALS.search(message)):
            return Outcome("FAILED", message)
        if "zero everywhere" in message and claims.has_derivative(
            with_weights(load_spec(document)), second="needs the Hessian" in message
        ):
            return Outcome("FAILED", f"the reference finds a derivative, against {message}")
        return Outcome("refused", message)
    return Outcome("agreed" + " within a range" * any(v.limit < math.inf for v in verdicts))
