"""The sufficient statistics of some samples, as a value that adds up over pieces of the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Vector

#: For each second moment: its two features, and whether it pairs all their elements.
Pairs = Mapping[str, tuple[str, str, bool]]


def along_classes(values: Vector, like: Floats) -> Vector:
    return values.reshape(-1, *[1] * (like.ndim - 1))


def _weighted(share: Floats, array: Floats) -> Floats:
    return (share @ array.reshape(len(share), -1)).reshape(1, *array.shape[1:])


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
        total = self.total_weight.sum(keepdims=True)
        share, means, gaps, moments = self.total_weight / total, {}, {}, {}
        for name, mean in self.means.items():
            # From the heaviest, so that a light class far away costs no digits.
            gap = mean - (centre := mean[share.argmax()])
            shift = _weighted(share, gap)
            means[name], gaps[name] = centre + shift, gap - shift
        for name, (left, right, outer) in self.pairs.items():
            u, v = gaps[left], gaps[right]
            root = np.sqrt(share)[:, None]
            between = np.einsum("ci,cj->ij", root * u, root * v) if outer else share @ (u * v)
            moments[name] = _weighted(share, self.moments[name]) + between
        return Statistics(total, means, moments, self.pairs)

    @classmethod
    def placed(cls, count: int, parts: Sequence[tuple[Integers, "Statistics"]]) -> "Statistics":
        """Of `count` classes, from those of some of them with their places."""
        places, some = parts[0]
        if len(places) == count and (places[1:] > places[:-1]).all():
            return some
        joined = {name: np.zeros((count, *a.shape[1:])) for name, a in some.arrays().items()}
        for places, part in parts:
            for name, array in part.arrays().items():
                joined[name][places] = array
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
