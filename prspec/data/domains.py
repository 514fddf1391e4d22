"""The values that a spec's column may hold."""

from collections.abc import Callable, Mapping

import numpy as np

from prspec.arrays import Floats, Vector
from prspec.language.schema import Domain

#: In words, and as a test.
_DOMAINS: Mapping[Domain, tuple[str, Callable[[Floats], Vector]]] = {
    "real": ("a finite number", np.isfinite),
    "positive": ("positive", lambda u: u > 0),
    "nonnegative": ("0 or more", lambda u: u >= 0),
    "unit": ("between 0 and 1", lambda u: (u >= 0) & (u <= 1)),
    "flag": ("0 or 1", lambda u: (u == 0) | (u == 1)),
}


def in_words(domain: Domain) -> str:
    return _DOMAINS[domain][0]


def outside(domain: Domain, values: Floats) -> Vector:
    return np.asarray(~(np.isfinite(values) & _DOMAINS[domain][1](values)))
