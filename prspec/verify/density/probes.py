"""Small random problems inside a density's support."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.density.passes import Labelled, Passes
from prspec.kernels.module import Kernels
from prspec.language.density import MATRIX, DensitySpec, Parameter
from prspec.verify.pairwise import varied_constants
from prspec.verify.reference.density import Reference, Samples

CLASSES = 2
#: A density may have values in only some of these ranges.
_REGIONS = ((-1.5, 1.5), (0.05, 0.95), (1.1, 4.0))
_RANGES = {"real": (-0.7, 0.7), "positive": (0.6, 2.5), "unit": (0.15, 0.85)}


@dataclass(frozen=True)
class Probe:
    kernels: Kernels
    constants: Mapping[str, float]
    #: Row r is in the class r % CLASSES.
    X: Floats
    weight: Floats
    rng: Any

    @property
    def spec(self) -> DensitySpec:
        assert isinstance(self.kernels.spec, DensitySpec)
        return self.kernels.spec

    @property
    def width(self) -> int:
        return int(self.X.shape[1])

    @property
    def passes(self) -> Passes:
        return Passes(self.kernels, self.constants)

    @property
    def reference(self) -> Reference:
        return Reference(self.spec, self.constants, self.width)

    def labelled(self, rows: slice = slice(None)) -> Labelled:
        target = np.arange(len(self.X)) % CLASSES
        return Labelled.of(self.X[rows], target[rows], self.weight[rows], CLASSES)

    def samples(self, c: int) -> Samples:
        return list(zip(self.X[c::CLASSES].tolist(), self.weight[c::CLASSES].tolist(), strict=True))

    def moved(self, scale: Any = 1.0, shift: Any = 0.0) -> "Probe":
        return replace(self, X=self.X * scale + shift)

    def noise(self) -> Any:
        return self.rng.uniform(0.2, 1, self.X.shape)

    def random_parameters(self) -> dict[str, Floats]:
        values = {}
        for parameter in self.spec.parameters:
            shape = [CLASSES] * (not parameter.shared) + [self.width] * len(parameter.indices)
            value = np.asarray(self.rng.uniform(*_RANGES.get(parameter.domain, (-1, 1)), shape))
            if parameter.domain == MATRIX:
                value = value @ value.mT + np.eye(self.width) / 2
                value = (value + value.mT) / 2
            values[parameter.name] = value
        return values

    def direction(self, parameter: Parameter, value: Floats) -> Floats:
        """A random one, along which an error in any element shows. A matrix stays symmetric."""
        direction = np.asarray(
            self.rng.uniform(0.2, 1, value.shape) * self.rng.choice([-1, 1], value.shape)
        )
        return direction + direction.mT if parameter.domain == MATRIX else direction

    def first(self, count: int) -> "Probe":
        return replace(self, X=self.X[:count], weight=self.weight[:count])

    def of_class(self, values: Mapping[str, Any], c: int) -> dict[str, Any]:
        """As the reference takes them."""
        shared = {parameter.name for parameter in self.spec.parameters if parameter.shared}
        return {k: np.asarray(v if k in shared else v[c]).tolist() for k, v in values.items()}

    def describe(self) -> str:
        settings = "".join(f", {name} = {value:g}" for name, value in self.constants.items())
        return f"{len(self.X)} samples in [{self.X.min():.3g}, {self.X.max():.3g}]{settings}"


def probes(kernels: Kernels) -> Iterator[Probe]:
    rng = np.random.default_rng(0)
    least = kernels.spec.least_features
    settings = varied_constants(kernels.spec)
    for attempt in range(2 * len(_REGIONS)):
        width = max(least, 3 - attempt % 2)
        count = CLASSES * (width + 3) + 1
        X = rng.uniform(*_REGIONS[attempt // 2], (count, width))
        constants = settings[attempt % 2 * (1 + attempt // 2 % 2)]
        yield Probe(kernels, constants, X, rng.uniform(0.5, 2, count), rng)
