"""Kernels as they travel: a spec's text, from which each process builds and validates its own."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from prspec.kernels.module import Kernels
from prspec.language import Spec, WeightedSpec, load_stored
from prspec.language.kesler import kesler
from prspec.language.rounding import rounded
from prspec.training.build import kernels_of


@dataclass(frozen=True)
class SpecText:
    document: str
    variant: str

    @classmethod
    def of(cls, spec: Spec) -> "SpecText":
        return cls(json.dumps(spec.document, separators=(",", ":")), spec.variant)

    @property
    def kernels(self) -> Kernels:
        return kernels_of(_spec(self))


@cache
def _spec(text: SpecText) -> Any:
    spec: Any = load_stored(json.loads(text.document))
    construction, _, kinked = text.variant.partition("rounded ")
    if construction:
        spec = kesler(spec)
    if kinked:
        spec = rounded(spec, kinked.split())
    assert not text.variant or (isinstance(spec, WeightedSpec) and spec.variant == text.variant)
    return spec
