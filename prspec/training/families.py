"""What training and predicting ask of each family of specs.

A family is a module, imported when it is first needed. Its other stages are found by
`compiler.stages` and `verify.families`.
"""

from typing import Protocol, TypeVar, cast, runtime_checkable

from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.language import Spec, WeightedSpec
from prspec.language.density import DensitySpec
from prspec.language.dual import DualSpec
from prspec.language.neighbours import NeighbourSpec, WindowSpec
from prspec.language.primal import PrimalSpec
from prspec.training.records import Fitted, Options

S = TypeVar("S", bound=Spec, contravariant=True)


class Family(Protocol[S]):
    """Every X that reaches a family is a matrix of the right width, which may still hold NaN."""

    def fit(self, spec: S, source: Source, options: Options, previous: Fitted | None) -> Fitted:
        """Train from the start, or go on from `previous`. Class weights are in `source` already."""

    def has_probabilities(self, spec: S) -> bool: ...

    def learns_in_pieces(self, spec: S) -> bool: ...

    def scores(self, fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
        """A column for each class, of which the largest decides; or one score, whose sign does."""

    def predictions(self, fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
        """Log probabilities with a column for each class, or regression's values."""

    def linear_form(self, fitted: Fitted) -> tuple[Floats, Floats] | None:
        """w and w0, with a row for each score, if g is w·x + w0."""


@runtime_checkable
class Generative(Protocol):
    """A family that estimates p(x | class)."""

    def class_log_densities(self, fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats: ...


@runtime_checkable
class Discriminative(Protocol):
    """A family that learns a discriminant g."""

    def discriminants(self, fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
        """g, with a row for each binary subproblem or class."""


def family_of(spec: Spec) -> Family[Spec]:
    match spec:
        case WeightedSpec():
            from prspec.training import weighted

            return _fitting(spec, weighted)
        case DualSpec():
            from prspec.training import dual

            return _fitting(spec, dual)
        case PrimalSpec():
            from prspec.training import primal

            return _fitting(spec, primal)
        case DensitySpec():
            from prspec.training import density

            return _fitting(spec, density)
        case WindowSpec():
            from prspec.training import windows

            return _fitting(spec, windows)
    from prspec.training import neighbours

    assert isinstance(spec, NeighbourSpec)
    return _fitting(spec, neighbours)


def _fitting(spec: S, family: Family[S]) -> Family[Spec]:
    """Has mypy check that the module is a family for this kind of spec."""
    return cast(Family[Spec], family)
