"""A loss over groups as a function of all the rows' scores, with its slopes and curvature."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Rows
from prspec.errors import DataError
from prspec.kernels import interface
from prspec.kernels.groups.links import Pairs, Scan
from prspec.kernels.groups.ranges import Sorter
from prspec.kernels.interface import Phase
from prspec.kernels.module import Kernels
from prspec.kernels.samples import Samples
from prspec.language.groups import OTHER, PLACE, WEIGHT, linked
from prspec.language.invariance import ignores_common_shift
from prspec.language.model import WeightedSpec
from prspec.language.syntax import ROW

#: A pass over so many pairs takes some seconds.
MOST_PAIRS = 1_000_000_000
#: Under `mini-batch`, a group with more rows is not kept whole, and its J comes from such blocks.
LARGEST_WHOLE, _BLOCK = 30_000, 1000
#: Made data often come from small seeds, and lots that repeat their draws would follow the labels.
_SEED = 0x9E3779B97F4A7C15


class Losses(NamedTuple):
    #: Of each row, unweighted.
    each: Floats
    total: float
    #: That of the total in each score.
    slopes: Floats


class GroupLoss:
    """The sum of each row's loss times its share. Arrays are in the order of `samples.rows`.

    If only some of a group's rows are at hand, they stand for all of it in every sum.
    """

    def __init__(
        self,
        spec: WeightedSpec,
        kernels: Kernels,
        samples: Samples,
        scale: float,
        fixed: tuple[Floats, Integers],
        threads: int,
    ) -> None:
        self._spec, self._fixed, self._threads = spec, fixed, threads
        self._kernels, self._steps = (
            kernels.get(interface.GROUPS),
            kernels.table(interface.GROUP_STEPS),
        )
        self._links, rows = linked(spec).links, samples.rows
        weight, target = samples.weights_of(rows), samples.target.take(rows)
        self.shares = scale * weight
        self._group, self._count, totals = self._groups(samples)
        at_hand = np.bincount(self._group, weight, self._count)
        columns = zip(spec.columns, samples.columns, strict=True)
        self._values: dict[str, Floats] = {
            "z": target,
            "t": target if spec.task == "regression" else (target > 0).astype(np.float64),
            ROW: rows.astype(np.float64),
            PLACE: np.arange(len(rows), dtype=np.float64),
            WEIGHT: weight * (totals / at_hand).take(self._group),
            **{column.name: values.take(rows) for column, values in columns},
        }
        self._sorter = Sorter(self._group, self._count)
        self._linked: dict[int, tuple[Sequence[Floats], Scan | Pairs]] = {}
        self._last: tuple[Floats, Losses] | None = None
        self._run(self._values, "fixed")
        self._constant = dict(self._values)

    def _groups(self, samples: Samples) -> tuple[Rows, int, Floats]:
        """Each row's group, from 0; their number; and the weights that they stand for."""
        codes, rule = samples.groups_of(samples.rows), self._spec.rule
        sizes, totals = (
            np.bincount(codes, minlength=len(samples.group_totals)),
            samples.group_totals,
        )
        has_pairs = any(link.pair for link in self._links)
        if rule and rule.protocol == "mini-batch" and has_pairs and sizes.max() > LARGEST_WHOLE:
            blocks = np.where(sizes > LARGEST_WHOLE, sizes // _BLOCK, 1)
            lots = np.random.default_rng(_SEED).integers(blocks[codes])
            codes, totals = (np.cumsum(blocks) - blocks)[codes] + lots, np.repeat(totals, blocks)
            sizes = np.bincount(codes, minlength=len(totals))
        present = sizes > 0
        return (
            (np.cumsum(present) - 1).astype(np.uint32).take(codes),
            int(present.sum()),
            totals[present],
        )

    def _link(self, place: int) -> Scan | Pairs:
        """It is sorted anew only if its keys depend on the scores."""
        link = self._links[place]
        keys, known = [self._values[name] for name in link.keys], self._linked.get(place)
        if known is None or any(new is not old for new, old in zip(keys, known[0], strict=True)):
            ranges = self._sorter.ranges(link, self._values)
            made = Pairs(ranges, self._threads) if link.pair else Scan(link, ranges, self._values)
            if isinstance(made, Pairs) and made.counts.sum() > MOST_PAIRS:
                self._check_size(made.counts)
            self._linked[place] = keys, made
        return self._linked[place][1]

    def _check_size(self, pairs_of_row: Integers) -> None:
        pairs = np.bincount(self._group, pairs_of_row)
        if pairs.max() > MOST_PAIRS:
            rows = np.count_nonzero(self._group == pairs.argmax())
            raise DataError(
                f"a group of {rows:,} rows has {pairs.max():,.0f} pairs for the loss of "
                f"`{self._spec.name}` to visit in every pass, and the limit is {MOST_PAIRS:,}. "
                "Train on mini-batches, as with `update: adam`, or give smaller groups."
            )

    def _run(self, values: dict[str, Floats], phase: Phase) -> None:
        count = len(self.shares)
        for _, link, kernel, names, outputs in (s for s in self._steps if s[0] == phase):
            # What no step has written is a slope or a change that is 0.
            found = (values.get(name.removesuffix(OTHER)) for name in names)
            inputs = [np.zeros(count) if array is None else array for array in found]
            linker = None if link is None else self._link(link)
            if isinstance(linker, Scan):
                results = [linker.step(phase, *inputs)]
            elif linker and kernel is not None:
                given = dict(zip(names, inputs, strict=True))
                results = linker.step(self._kernels[kernel], given, outputs, *self._fixed)
            elif kernel is not None:
                results = [np.empty(count) for _ in outputs]
                self._kernels[kernel](tuple(inputs), tuple(results), *self._fixed)
            for output, result in zip(outputs, results, strict=True):
                name = output.removesuffix(OTHER)
                values[name] = values[name] + result if "∇" in name and name in values else result

    def at(self, scores: Floats) -> Losses:
        if self._last is None or not np.array_equal(self._last[0], scores):
            self._last = None
            self._values = values = self._constant | {"g": np.array(scores), "∇loss": self.shares}
            with np.errstate(all="ignore"):
                self._run(values, "value")
                self._run(values, "slope")
                total = float(np.einsum("i,i", values["loss"], self.shares))
            self._last = (
                values["g"],
                Losses(values["loss"], total, values.get("∇g", 0 * self.shares)),
            )
        return self._last[1]

    def curvature(self, scores: Floats) -> Callable[[Floats], Floats]:
        """Multiplies by the Hessian in the scores, until other scores are asked about."""
        self.at(scores)

        def times(direction: Floats) -> Floats:
            values = self._values | {"~g": np.array(self.within(direction))}
            with np.errstate(all="ignore"):
                self._run(values, "tangent")
                self._run(values, "curvature")
            return values["~∇g"] if "~∇g" in values else 0 * self.shares

        return times

    @cached_property
    def _first_of_group(self) -> Integers | None:
        if not ignores_common_shift(self._spec):
            return None
        first = np.empty(self._count, np.int64)
        first[self._group[::-1]] = np.arange(len(self._group))[::-1]
        return first if self._count == 1 else first.take(self._group)

    def within(self, changes: Floats) -> Floats:
        """Less a group's common part, if the loss ignores that: rounding must not see it."""
        first = self._first_of_group
        return changes if first is None else changes - changes.take(first, axis=-1)

    def metric(self, direction: Floats) -> Floats:
        """Multiplies by the Hessian of half the squared change that the loss can see."""
        if self._first_of_group is None:
            return self.shares * direction
        direction = self.within(direction)
        sums = (np.bincount(self._group, v) for v in (self.shares * direction, self.shares))
        return np.asarray(self.shares * (direction - np.divide(*sums).take(self._group)))

    def diagonal(self, scores: Floats, probes: int) -> Floats:
        """Exact in groups of at most `probes` rows. In larger ones, random signs average out."""
        times, order = self.curvature(scores), np.argsort(self._group, kind="stable")
        places = np.empty(len(order), np.int64)
        places[order] = np.arange(len(order)) - np.searchsorted(
            self._group[order], self._group[order]
        )
        signs, diagonal = (
            np.random.default_rng(_SEED).choice([-1.0, 1.0], len(order)),
            np.zeros(len(order)),
        )
        for probe in range(min(probes, places.max() + 1)):
            direction = signs * (places % probes == probe)
            diagonal += direction * times(direction)
        return diagonal
