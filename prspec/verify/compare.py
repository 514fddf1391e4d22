"""When a kernel's numbers count as equal to the reference's."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.verify.reference.numbers import Arithmetic, Undefined

TOLERANCE = 1e-9
#: Of a derivative that is exactly 0, the rounding of 384 bits leaves about 1e-77.
NOISE_FLOOR = 1e-50
#: The scale where terms cancel exactly, as in the curvature of sqrt(u)^2, and give none.
AT_ZERO = 1e-4
LAST_DIGITS = 1e-14

#: Named vectors. The error of each is relative to its largest element.
Quantities = Mapping[str, Iterable[Any]]


class Format(NamedTuple):
    """What a kind of float can be held to."""

    tolerance: float
    #: A relative change in the last few digits of an input.
    last_digits: float
    #: Beyond these, it has too few digits for a relative error to mean anything.
    underflow: float
    overflow: float


FORMATS = {
    "float64": Format(TOLERANCE, LAST_DIGITS, 1e-290, 1e300),
    "float32": Format(1e-4, 1e-6, 1e-30, 1e35),
}


@dataclass
class Mismatch(Exception):
    quantity: str
    found: float
    expected: float
    error: float

    def __str__(self) -> str:
        return (
            f"{self.quantity}: the code gives {self.found:.12g}, "
            f"the formulas give {self.expected:.12g} (relative error {self.error:.1e})"
        )


@dataclass(frozen=True)
class Probe:
    """What a kernel and the reference give at one input. All that is expected must be found."""

    found: Quantities
    expected: Quantities
    #: The input, in words.
    place: Callable[[], str]
    #: No scale is taken to be below this, and what stays under it all around counts as 0.
    floor: float = 0.0
    #: The reference with the input's last digits changed, which shows the formula's conditioning.
    rounded: Callable[[], Quantities] | None = None
    #: The reference a short way off. It gives the scale at a root, where the value is no yardstick.
    #: In a tail, where the value is small all around, it excuses nothing.
    nearby: Callable[[], Quantities] | None = None
    #: The formula's values in a given arithmetic, to tell whether it loses its own digits.
    formula: Callable[[Arithmetic], Any] | None = None
    format: Format = FORMATS["float64"]

    def error(self) -> float:
        """The worst relative error. Raises Mismatch if it is too large."""
        wanted, (tolerance, _, underflow, overflow) = in_float64(self.expected), self.format
        if any(_largest(values) > overflow for values in wanted.values()):
            raise Undefined
        scales = {name: max(_largest(values), self.floor) for name, values in wanted.items()}
        with suppress(Mismatch):
            return _worst(self.found, wanted, scales, self.format)
        with suppress(Undefined), np.errstate(invalid="ignore"):
            for name, values in in_float64(self.rounded() if self.rounded else {}).items():
                scales[name] = max(scales[name], _largest(values - wanted[name]) / tolerance)
        with suppress(Undefined):
            for name, values in in_float64(self.nearby() if self.nearby else {}).items():
                scales[name] = max(scales[name], AT_ZERO * _largest(values))
        zeros = [name for name, scale in scales.items() if scale <= max(self.floor, underflow)]
        return _worst(
            self.found, wanted, scales | dict.fromkeys(zeros, max(self.floor, AT_ZERO)), self.format
        )


def probe_around(
    point: Floats,
    radius: float,
    found: Quantities,
    reference: Callable[[Floats], Quantities],
    place: Callable[[], str],
    floor: float = 0.0,
) -> Probe:
    """A probe whose excuses come from moving `point` upwards, which leaves few domains."""

    def noise() -> Floats:
        return np.random.default_rng(0).uniform(0.2, 1, point.shape)

    return Probe(
        found,
        reference(point),
        place,
        floor,
        lambda: reference(point * (1 + LAST_DIGITS * noise())),
        lambda: reference(point + radius * noise()),
    )


def separately(name: str, values: Iterable[Any]) -> Quantities:
    """Each value on its own scale."""
    return {f"{name} {place}": [value] for place, value in enumerate(values, 1)}


def in_float64(quantities: Quantities) -> dict[str, Floats]:
    """Raises Undefined on overflow. A float that is infinite or NaN is meant, and must be met."""

    def rounded(value: Any) -> float:
        if abs(value) < FORMATS["float64"].overflow or (
            isinstance(value, float) and not math.isfinite(value)
        ):
            return float(value)
        raise Undefined

    return {name: np.array([*map(rounded, values)]) for name, values in quantities.items()}


def _largest(values: Floats) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _worst(
    found: Quantities, wanted: Mapping[str, Floats], scales: Mapping[str, float], held: Format
) -> float:
    worst = 0.0
    for name, expected in wanted.items():
        values = np.asarray(found[name], np.float64)
        with np.errstate(all="ignore"):
            errors = np.abs(values - expected) / max(scales[name], held.underflow)
        errors[np.isnan(errors)] = math.inf
        errors[(values == expected) | (np.isnan(values) & np.isnan(expected))] = 0
        worst = max(worst, float(errors.max(initial=0)))
        if worst > held.tolerance:
            raise Mismatch(name, values[errors.argmax()], expected[errors.argmax()], worst)
    return worst
