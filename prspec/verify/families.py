"""The checks for each family of specs, imported when they are first needed."""

from typing import Protocol

from prspec.kernels.module import Kernels, Verdict
from prspec.language import Spec, WeightedSpec
from prspec.language.density import DensitySpec
from prspec.language.dual import DualSpec
from prspec.language.neighbours import NeighbourSpec, WindowSpec
from prspec.language.primal import PrimalSpec


class Checks(Protocol):
    def kernels_to_check(self, kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
        """Names and layouts: what training on a dense float64 table needs, or all there are."""

    def check(self, kernels: Kernels, name: str, layout: str) -> Verdict:
        """Compare one kernel with the reference. Raises ValidationError if they differ."""


def checks_of(spec: Spec) -> Checks:
    match spec:
        case WeightedSpec():
            from prspec.verify import weighted

            return weighted
        case DualSpec():
            from prspec.verify import dual

            return dual
        case PrimalSpec():
            from prspec.verify import primal

            return primal
        case DensitySpec():
            from prspec.verify import density

            return density
        case WindowSpec():
            from prspec.verify import windows

            return windows
    from prspec.verify import neighbours

    assert isinstance(spec, NeighbourSpec)
    return neighbours
