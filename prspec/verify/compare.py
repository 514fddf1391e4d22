"""When a kernel's numbers count as equal to the reference's."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.verify.reference.numbers import Undefined

TOLERANCE = 1e-9
#: Of a derivative that is exactly 0, the rounding of 384 bits leaves about 1e-77.
NOISE_FLOOR = 1e-50
#: Below this, float64 has too few digits for a relative error to mean anything.
_UNDERFLOW = 1e-290
_OVERFLOW = 1e300
#: The scale where terms cancel exactly, as in the curvature of sqrt(u)^2, and give none.
_AT_ZERO = 1e-4

#: Named lists of numbers. Each list is one vector: its error is relative to its largest element.
Quantities = Mapping[str, Sequence[Any]]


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


def compare(
    found: Quantities,
    expected: Quantities,
    rounded: Callable[[], Quantities],
    nearby: Callable[[], Quantities],
    floor: float = 0.0,
) -> float:
    """The worst relative error; raises Mismatch if it is too large.

    Two more evaluations of the reference can excuse an error. `rounded`, with the inputs changed
    in their last few digits, shows the formula's own conditioning, and with a longer step, the
    error of the reference's differences. `nearby`, a short way off, gives the scale at a root,
    where the value itself is no yardstick. In a tail, where the value is small all around, it
    excuses nothing. No scale is taken to be below `floor`, and what stays under it all
    around counts as 0.
    """
    wanted = _floats(expected)
    scales = {name: float(np.abs(values).max(initial=floor)) for name, values in wanted.items()}
    try:
        return _worst(found, wanted, scales)
    except Mismatch:
        pass
    for other, excuse in ((rounded, _conditioning), (nearby, _surroundings)):
        try:
            for name, values in _floats(other()).items():
                scales[name] = max(scales[name], excuse(values, wanted[name]))
        except Undefined:
            continue
    zeros = [name for name, scale in scales.items() if scale <= max(floor, _UNDERFLOW)]
    scales |= dict.fromkeys(zeros, max(floor, _AT_ZERO))
    return _worst(found, wanted, scales)


def _conditioning(rounded: Any, wanted: Any) -> float:
    return float(np.abs(rounded - wanted).max(initial=0)) / TOLERANCE


def _surroundings(nearby: Any, wanted: Any) -> float:
    return 1e-4 * float(np.abs(nearby).max(initial=0))


def _floats(quantities: Quantities) -> dict[str, Any]:
    if not all(abs(value) < _OVERFLOW for values in quantities.values() for value in values):
        raise Undefined
    return {name: np.array([*map(float, values)]) for name, values in quantities.items()}


def _worst(found: Quantities, wanted: Mapping[str, Any], scales: Mapping[str, float]) -> float:
    worst = 0.0
    for name, expected in wanted.items():
        values = np.asarray(found[name], np.float64)
        with np.errstate(all="ignore"):
            errors = np.abs(values - expected) / max(scales[name], _UNDERFLOW)
        errors[np.isnan(errors)] = math.inf
        place = int(errors.argmax()) if len(errors) else None
        if place is not None and errors[place] > TOLERANCE:
            raise Mismatch(name, values[place], expected[place], errors[place])
        worst = max(worst, float(errors.max(initial=0)))
    return worst
