"""The ways in which the validation of a kernel can fail, in any family."""

from collections.abc import Callable
from typing import Any

import numpy as np

from prspec.errors import ValidationError
from prspec.language import Spec
from prspec.verify.compare import TOLERANCE
from prspec.verify.reference.numbers import Arithmetic, Undefined, arithmetic, float64_arithmetic

#: The value of a formula, or a list of values, at the point of a failure, in a given arithmetic.
Evaluation = Callable[[Arithmetic], Any]


def wrong_code(
    spec: Spec, kernel: str, finding: object, place: str = "", formula: Evaluation | None = None
) -> ValidationError:
    """If `formula` itself does not survive float64, it takes the blame: its author can mend it."""
    details = f"\n  In `{kernel}`, {finding}." + f"\n  At: {place}." * bool(place)
    if formula is None or not _loses_digits(formula):
        return ValidationError(f"the code for `{spec.name}` does not match its formulas.{details}")
    return ValidationError(
        f"the formulas of `{spec.name}` lose their digits in float64, and prspec knows no rewrite "
        f"that keeps them.{details}\nLook for a difference of nearly equal numbers, or for a part "
        "that overflows or underflows. `log1p`, `expm1`, `softplus` and `logsumexp` may help."
    )


def _loses_digits(formula: Evaluation) -> bool:
    exact = None
    try:
        exact = formula(arithmetic(extreme=False))
        errors = np.abs(np.subtract(formula(float64_arithmetic()), exact))
        return bool(np.any(errors > TOLERANCE * np.abs(exact)))
    except Undefined:
        return exact is not None


def nowhere_defined(spec: Spec, subject: str, *more_causes: str) -> ValidationError:
    causes = ", ".join(["a log or a root of something negative", *more_causes])
    return ValidationError(
        f"cannot validate {subject} of `{spec.name}`: the formulas have no finite real value at "
        f"any point tried. Look for {causes}, or a division by zero."
    )
