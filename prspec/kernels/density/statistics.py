"""The sufficient statistics of some samples, as a value that adds up over pieces of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from prspec.arrays import Floats, Vector

#: For each second moment: its two features, and whether it pairs all their elements.
Pairs = Mapping[str, tuple[str, str, bool]]


def along_classes(values: Vector, like: Floats) -> Vector:
    return values.reshape(-1, *[1] * (like.ndim - 1))


@dataclass(frozen=True)
class Statistics:
    """Every array has a first axis for the classes. A class without samples has zeros.

    `a + b` are the statistics of both sets of samples. Second moments are about the means and
    divided by the total weight, so adding loses nothing however far the data lie from the origin.
    """

    total_weight: Floats
    means: dict[str, Floats]
    moments: dict[str, Floats]
    pairs: Pairs

    def __add__(self, other: "Statistics") -> "Statistics":
        total_weight = self.total_weight + other.total_weight
        own, theirs = (
            part.total_weight / np.where(total_weight > 0, total_weight, 1)
            for part in (self, other)
        )
        gaps = {name: other.means[name] - mean for name, mean in self.means.items()}
        # From the heavier side, so that a light piece far away costs no digits.
        means = {
            name: np.where(
                along_classes(own >= theirs, gap),
                self.means[name] + along_classes(theirs, gap) * gap,
                other.means[name] - along_classes(own, gap) * gap,
            )
            for name, gap in gaps.items()
        }
        moments = {}
        for name, (left, right, outer) in self.pairs.items():
            u, v = own[:, None] * gaps[left], theirs[:, None] * gaps[right]
            between = u[:, :, None] * v[:, None, :] if outer else u * v
            moments[name] = (
                along_classes(own, between) * self.moments[name]
                + along_classes(theirs, between) * other.moments[name]
                + between
            )
        return Statistics(total_weight, means, moments, self.pairs)

    def of_classes(self, chosen: Any) -> "Statistics":
        means, moments = ({k: v[chosen] for k, v in d.items()} for d in (self.means, self.moments))
        return replace(self, total_weight=self.total_weight[chosen], means=means, moments=moments)

    def overall(self) -> "Statistics":
        """As if there were one class."""
        return reduce(add, (self.of_classes([c]) for c in range(len(self.total_weight))))

    @classmethod
    def stacked(cls, classes: Sequence["Statistics | None"]) -> "Statistics":
        """From the statistics of each class, with None for one that has no samples."""
        some = next(part for part in classes if part is not None)
        zeros = {name: np.zeros_like(array) for name, array in some.arrays().items()}
        parts = [part.arrays() if part else zeros for part in classes]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in zeros}
        return cls.from_arrays(joined, some.pairs)

    def arrays(self) -> dict[str, Floats]:
        """In the order that kernels take them."""
        return {
            "n": self.total_weight,
            **{f"mean({k})": v for k, v in self.means.items()},
            **self.moments,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats], pairs: Pairs) -> "Statistics":
        means = {k[5:-1]: v for k, v in arrays.items() if k.startswith("mean(")}
        return cls(arrays["n"], means, {name: arrays[name] for name in pairs}, pairs)
