"""Judge one kernel, of any family: it must pass its probes, and larger ones give its range."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.errors import ValidationError
from prspec.kernels.module import DENSE, Verdict
from prspec.language import Spec
from prspec.verify.compare import TOLERANCE, Mismatch, Probe
from prspec.verify.reference.numbers import Arithmetic, Undefined, arithmetic, float64_arithmetic

#: The layout in which a sparse kernel is tried when all kernels are.
SPARSE = "sparse float64 int32"
#: Sizes of input: 1 - sigmoid(u) is lost at 37, and exp(u) overflows at 710.
LEVELS = (10.0, 40.0, 200.0, 800.0)
_BISECTIONS = 4

#: None stands for an input at which the formulas have no value.
Probes = Iterable[Probe | None]


@dataclass(frozen=True)
class Extremes:
    """Probes of any size. A kernel that fails at one of the `levels` is confined to a range."""

    at: Callable[[float], Probes]
    #: A kernel that fails even here is refused.
    least: float
    levels: Sequence[float] = LEVELS


def if_defined(draw: Callable[..., Probe], *arguments: Any) -> Probe | None:
    try:
        return draw(*arguments)
    except Undefined:
        return None


def validate(
    spec: Spec,
    kernel: str,
    subject: str,
    probes: Probes,
    extremes: Extremes | None = None,
    *,
    layout: str = DENSE,
    causes: Sequence[str] = (),
) -> Verdict:
    """Raises ValidationError on a mismatch. `causes` may explain why no probe has a value."""
    errors: list[float] = []

    def passes(probes: Probes, *, must: bool = False) -> bool:
        found = []
        for probe in filter(None, probes):
            try:
                found.append(probe.error())
            except Undefined:
                continue
            except Mismatch as mismatch:
                if must:
                    raise _wrong_code(spec, kernel, mismatch, probe) from None
                return False
        errors.extend(found)
        return True

    def accurate_range(extremes: Extremes) -> float:
        low = extremes.least
        for high in extremes.levels:
            if not passes(extremes.at(high)):
                if low == extremes.least:
                    passes(extremes.at(low), must=True)
                for _ in range(_BISECTIONS):
                    if low < (middle := float(round((low + high) / 2))) < high:
                        low, high = (middle, high) if passes(extremes.at(middle)) else (low, middle)
                return low
            low = high
        return math.inf

    with np.errstate(all="ignore"):  # an overflow is a finding, not a warning
        passes(probes, must=True)
        if not errors:
            raise nowhere_defined(spec, subject, *causes)
        limit = accurate_range(extremes) if extremes else math.inf
    subject = subject if layout == DENSE else f"{subject} ({layout})"
    return Verdict(subject, len(errors), max(errors), limit)


def varied_constants(spec: Spec, variation: int, rng: np.random.Generator) -> dict[str, float]:
    """The defaults and two other kinds of setting, in turn: users change them after validation."""
    if variation % 3 == 0:
        return dict(spec.constants)
    if variation % 3 == 1:
        return {name: value * rng.uniform(0.6, 0.95) for name, value in spec.constants.items()}
    # Tiny constants become large enough to matter; whole ones may be exponents.
    return {
        name: value + 1 if value >= 2 and value.is_integer() else rng.uniform(0.2, 0.9)
        for name, value in spec.constants.items()
    }


def settings_of(spec: Spec) -> list[dict[str, float]]:
    return [varied_constants(spec, kind, np.random.default_rng(kind)) for kind in range(3)]


def in_words(inputs: Mapping[str, Any]) -> str:
    """Numbers and vectors by name, for a message."""
    shown = (
        (name, np.array2string(np.asarray(value), precision=9, threshold=12, separator=", "))
        for name, value in inputs.items()
    )
    return ", ".join(f"{name} = {' '.join(text.split()).rstrip('.')}" for name, text in shown)


def nowhere_defined(spec: Spec, subject: str, *more_causes: str) -> ValidationError:
    causes = ", ".join(["a log or a root of something negative", *more_causes])
    return ValidationError(
        f"cannot validate {subject} of `{spec.name}`: the formulas have no finite real value at "
        f"any point tried. Look for {causes}, or a division by zero."
    )


def _wrong_code(spec: Spec, kernel: str, mismatch: Mismatch, probe: Probe) -> ValidationError:
    """A formula that does not itself survive float64 takes the blame: its author can mend it."""
    details = f"\n  In `{kernel}`, {mismatch}.\n  At: {probe.place()}."
    if probe.formula is None or not _loses_digits(probe.formula):
        return ValidationError(f"the code for `{spec.name}` does not match its formulas.{details}")
    return ValidationError(
        f"the formulas of `{spec.name}` lose their digits in float64, and prspec knows no rewrite "
        f"that keeps them.{details}\nLook for a difference of nearly equal numbers, or for a part "
        "that overflows or underflows. `log1p`, `expm1`, `softplus` and `logsumexp` may help."
    )


def _loses_digits(formula: Callable[[Arithmetic], Any]) -> bool:
    exact = None
    try:
        exact = formula(arithmetic(extreme=False))
        errors = np.abs(np.subtract(formula(float64_arithmetic()), exact))
        return bool(np.any(errors > TOLERANCE * np.abs(exact)))
    except Undefined:
        return exact is not None
