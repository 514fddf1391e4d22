"""A probe's sizes, array constants, statistics and columns."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from prspec.data.domains import outside
from prspec.errors import DataError, SpecError
from prspec.kernels.constants import filled
from prspec.kernels.ranges import check_ranges, reach
from prspec.kernels.shapes import Shapes, check_least_sizes, stated_sizes
from prspec.language.evaluation import evaluate
from prspec.language.model import Value, WeightedSpec
from prspec.language.noise import KEY
from prspec.language.sizes import CLASSES, FEATURES, TERMS
from prspec.language.syntax import (
    COMPARISONS,
    Call,
    Name,
    Number,
    Size,
    names_in,
    walk,
)
from prspec.verify.reference.weighted import Sample

Columns = Mapping[str, float | tuple[float, ...]]

_Sizing = tuple[dict[str, int], dict[str, float]]

_ATTEMPTS, _CANDIDATES = 300, 12
#: The operations for a sample that the reference can afford.
_CHEAP = 1000
_DOMAINS = {"real": (-1.5, 1.5), "positive": (0.2, 3), "nonnegative": (0, 2), "unit": (0.05, 0.95)}


@lru_cache(16)
def consistent_sizes(spec: WeightedSpec, wanted: tuple[tuple[str, int], ...], seed: int) -> _Sizing:
    """Small sizes at which every subscript is in range, and the constants that go with them.

    Kernels hold for any such sizes, whatever the spec's formulas for them say.
    """
    if not spec.computed:
        return dict(wanted), {}

    def cost(found: _Sizing) -> tuple[float, int]:
        return max(Shapes(spec, found[0]).work, _CHEAP), [*found[0].values()].count(1)

    return min(itertools.islice(_in_range(spec, dict(wanted), seed), _CANDIDATES), key=cost)


def _in_range(spec: WeightedSpec, wanted: dict[str, int], seed: int) -> Iterator[_Sizing]:
    rng, first, found = np.random.default_rng(seed), None, False
    tied = {
        name: size
        for name, size in spec.sizes.items()
        if any(isinstance(p, Size) for p in walk(size))
    }
    free = [name for name in spec.sizes if name not in tied]
    for attempt in range(_ATTEMPTS):
        most = 2 + int(attempt**0.4)
        constants = {
            name: float(rng.integers(1 + (attempt < 20), most + 2))
            for name in sorted(spec.sizing & spec.constants.keys())
            if spec.constants[name].is_integer()
        }
        # Of many sizes, most are 2 and some are 1, or else the reference would take minutes.
        drawn = (
            rng.choice([1, 2, 2], len(free))
            if len(free) > 4
            else rng.integers(2, most + 2, len(free))
        )
        sizes = {**wanted, **dict(zip(free, drawn.tolist(), strict=True))}
        values = {**spec.constants, **constants}
        try:
            for _ in spec.computed:
                sizes = _grown(spec, values, stated_sizes(spec, tied, values, sizes))
            check_least_sizes(spec, sizes)
            check_ranges(spec, values, sizes)
            found = True
            yield sizes, constants
        except DataError as error:
            first = first or error
    if not found:
        raise SpecError(
            f"no sizes were found at which `{spec.name}` stays inside its arrays: {first}"
        )


def _grown(
    spec: WeightedSpec, constants: Mapping[str, float], sizes: dict[str, int]
) -> dict[str, int]:
    """Each array as long as its subscripts need."""
    for size, (least, _) in spec.least_sizes.items():
        sizes[size] = max(sizes[size], least)
    for access in spec.computed:
        size, found = access.axis.size, reach(access, constants, sizes)
        if (
            found
            and size != CLASSES
            and (size == FEATURES or size in spec.sizes)
            and found[1] < 500
        ):
            sizes[size] = max(sizes[size], found[1] + 1)
    if not spec.features.formulas:
        degree = 1 if spec.features.degree is None else 2
        sizes[TERMS] = math.comb(sizes[FEATURES] + degree, degree)
    return sizes


def _tests(spec: WeightedSpec) -> Iterator[Call]:
    bodies = (
        formula.body
        for formula in (
            *spec.formulas.values(),
            *spec.statistics,
            *(c.formula for c in spec.constraints),
        )
    )
    parts = (part for body in bodies for part in walk(body))
    return (part for part in parts if isinstance(part, Call) and part.function in COMPARISONS)


def with_fixed(
    shapes: Shapes, constants: Mapping[str, float], variation: int, rng: np.random.Generator
) -> dict[str, Value]:
    """Arrays that are tested for equality hold codes. Others are their defaults, or random."""
    spec, found = shapes.spec, dict[str, Value](constants)
    codes = names_in(*(test for test in _tests(spec) if test.function in ("==", "!=")))
    for formula in spec.fixed:
        shape, name = shapes.shape(formula), formula.name
        found[name] = rng.uniform(0.2, 0.9, shape)
        if name in codes and name in spec.arrays:
            found[name] = np.resize([1.0, 0.0, 1.0], shape)
        elif variation % 3 == 0 and (array := spec.arrays.get(name)):
            listed = array.listed
            found[name] = (
                filled(formula, constants, shapes.sizes)
                if listed is None
                else np.resize(listed, shape)
            )
    return found


def draw_columns(spec: WeightedSpec, classes: int, place: int, rng: np.random.Generator) -> Columns:
    """Successive rows have every combination of flags, and lie around any threshold."""
    found: dict[str, float | tuple[float, ...]] = {}
    for rank, column in enumerate(spec.columns):
        count, turn = classes if column.per_class else 1, place + (place >> (rank + 1))
        if column.domain == "flag":
            values = 1.0 * ((turn + np.arange(count)) % 2)
        else:
            values = rng.uniform(*_DOMAINS[column.domain], count)
            if marks := _thresholds(spec, column.name):
                mark, side = marks[place % len(marks)], (0, 1, -1)[place // len(marks) % 3]
                near = mark + side * (abs(mark) / 4 or 0.5)
                values[:] = values if outside(column.domain, np.array(near)) else near
        values = values.astype(np.float32).astype(np.float64) if column.name == KEY else values
        found[column.name] = tuple(values.tolist()) if column.per_class else float(values[0])
    return found


def _thresholds(spec: WeightedSpec, name: str) -> list[float]:
    marks = set()
    for test in _tests(spec):
        for own, other in (test.arguments, test.arguments[::-1]):
            is_plain = all(isinstance(part, Number | Name | Call) for part in walk(other))
            if own == Name(name) and is_plain and names_in(other) <= spec.constants.keys():
                marks.add(float(evaluate(other, spec.constants)))
    return sorted(marks)


def each_flag(spec: WeightedSpec, columns: Columns) -> Iterator[Columns]:
    yield columns
    flags = (column.name for column in spec.columns if column.domain == "flag")
    if flipped := {name: np.subtract(1, columns[name]).tolist() for name in flags}:
        yield {**columns, **flipped}


def in_groups(spec: WeightedSpec, samples: list[Sample], *, several: bool) -> list[Sample]:
    """Numbered, in one group or in two that are interleaved, and with ties among their targets."""
    tied = spec.task == "regression"
    return [
        replace(
            s,
            row=k,
            group=int(k % 3 == 2) if several else None,
            target=samples[k // 2 % 3].target if tied and k > 1 else s.target,
        )
        for k, s in enumerate(samples)
    ]
