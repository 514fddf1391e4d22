"""Small problems at which kernels are compared with the reference."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from prspec.arrays import Floats, digest
from prspec.errors import SpecError
from prspec.kernels.module import Kernels
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples, in_layout
from prspec.kernels.shapes import Shapes
from prspec.language import WeightedSpec
from prspec.language.model import Value
from prspec.language.sizes import CLASSES, FEATURES, TERMS
from prspec.language.syntax import calls_in, names_in
from prspec.verify.compare import NOISE_FLOOR
from prspec.verify.harness import in_words, varied_constants
from prspec.verify.reference.numbers import Arithmetic, Undefined, arithmetic
from prspec.verify.reference.weighted import Reference, Sample
from prspec.verify.weighted.inputs import (
    consistent_sizes,
    draw_columns,
    each_flag,
    in_groups,
    with_fixed,
)

#: Up to this many weights, derivatives are compared one by one; beyond, along random directions.
FEW_WEIGHTS = 12
#: Operations for one sample, each of which takes the reference some microseconds many times over.
_MOST_WORK = 20_000
_OF_SCORES = 1e-5
_SWITCHES = {"max", "min", "abs", "sign", "where", "max_over", "min_over"}


@dataclass(frozen=True)
class Case:
    kind: str
    shapes: Shapes
    constants: Mapping[str, Value]
    weights: Floats
    samples: Sequence[Sample]
    #: The order of visits, in which a sample may come many times or never.
    visits: Sequence[int]
    seed: int
    extreme: bool = False
    coarse: bool = False

    @property
    def visited(self) -> list[Sample]:
        return [self.samples[place] for place in self.visits]

    @property
    def merged(self) -> list[Sample]:
        """Each visited sample once, with the weight of all its visits."""
        counts = np.bincount(self.visits, minlength=len(self.samples))
        pairs = zip(self.samples, counts.tolist(), strict=True)
        return [replace(sample, weight=sample.weight * count) for sample, count in pairs if count]

    @property
    def identity(self) -> str:
        spec, sizes = self.shapes.spec, self.shapes.sizes
        inputs = digest(self.constants), self.weights.tolist(), self.samples, self.visits
        return repr((spec.digest, sizes, self.kind, self.seed, *inputs))

    @property
    def floor(self) -> float:
        """The least scale of an error. At a kink, differences leave 1e-38 of a slope of 0."""
        if self.shapes.spec.grouped and self.kind == "extreme":
            # A scan's result is as large as the scores, so a difference of them has their rounding.
            return _OF_SCORES * max(1.0, float(np.abs(self.weights).sum()))
        return 0.0 if self.extreme else 1e-20 if self.kind == "kink" else NOISE_FLOOR

    @cached_property
    def reference(self) -> Reference:
        constants = {**self.constants, "n": sum(sample.weight for sample in self.visited)}
        numbers = arithmetic(extreme=self.extreme, coarse=self.coarse)
        return Reference(self.shapes.spec, numbers, constants, self.shapes.sizes)

    def each_visit(self, values: Callable[[Sample], list[Any]]) -> list[Any]:
        known = {place: values(self.samples[place]) for place in set(self.visits)}
        return [value for place in self.visits for value in known[place]]

    def elements(self, names: Iterable[str], numbers: Arithmetic | None = None) -> list[Any]:
        """Every element of these formulas, for each visit."""
        reference = replace(self.reference, arithmetic=numbers) if numbers else self.reference
        places = [(name, place) for name in names for place in reference.positions(name)]

        def values(sample: Sample) -> list[Any]:
            at = reference.at([*self.weights], sample)
            return [at.arithmetic.real(at.element(*place)) for place in places]

        return self.each_visit(values)

    def problem(self, kernels: Kernels, layout: str) -> Problem:
        X = in_layout(np.array([sample.x for sample in self.samples]), layout)
        target = np.array([sample.target for sample in self.samples])
        weight = np.array([sample.weight for sample in self.samples])
        rivals = 1 if self.samples[0].pair is None else self.shapes.sizes[CLASSES] - 1
        rows = [place * rivals + (self.samples[place].pair or 0) for place in self.visits]
        weight = weight if (weight != 1).any() else np.empty(0)
        names = self.samples[0].columns
        columns = tuple(
            np.array([sample.columns[name] for sample in self.samples]) for name in names
        )
        samples = Samples(
            X, target, weight, rows=np.array(rows, np.uint32), rivals=rivals, columns=columns
        )
        if self.samples[0].group is not None:
            samples = replace(samples, group=np.array([sample.group for sample in self.samples]))
        return Problem.of(kernels, self.shapes, self.constants, samples)

    def random(self, *shape: int) -> Floats:
        """The same numbers each time."""
        return np.random.default_rng([self.seed, *shape]).uniform(-1, 1, shape)

    @cached_property
    def directions(self) -> Floats:
        count = self.shapes.count
        if count <= FEW_WEIGHTS:
            return np.eye(count)
        if self.kind != "ordinary" or self.seed % 100:
            return self.random(2, count)
        # One for each array, so that a failure names where it lies and none drowns another.
        separate = np.zeros((len(self.shapes.spec.weights), count))
        values = self.shapes.split(self.random(count))
        for row, name in zip(separate, values, strict=True):
            self.shapes.split(row)[name][...] = values[name]
        return separate

    def describe(self) -> str:
        sample = self.visited[0]
        inputs = {"weights": self.weights, "the first x": sample.x, "its target": sample.target}
        return f"{self.kind} probe with {in_words({**inputs, **sample.columns, **self.constants})}"


@dataclass(frozen=True)
class _Region:
    """Where to draw inputs. A formula with a log or a root may be defined in only some regions."""

    features: tuple[float, float]
    weights: tuple[float, float]
    targets: tuple[float, float]
    #: Whether each array of weights rises, as cut points must.
    rising: bool = False


_REGIONS = [
    _Region(features, weights, targets)
    for features, weights in (
        ((-1.5, 1.5), (-1, 1)),
        ((0.1, 1), (-1, 1)),
        ((0.1, 1), (0.1, 1)),
        ((0.1, 1), (0.01, 0.1)),
        ((0.1, 1), (-1, -0.1)),
        ((1.5, 4), (1, 2)),
    )
    for targets in ((-2, 2), (0.05, 0.95), (1.5, 6))
]
_REGIONS.insert(3, replace(_REGIONS[0], rising=True))


class Cases:
    """Draws cases inside the domain of one spec's formulas, the same ones every time."""

    def __init__(self, spec: WeightedSpec, output: str) -> None:
        """`output` names the formula that must have a value."""
        self._spec = spec
        self._output = output
        self._regions = list(_REGIONS)
        #: For each size of block, the constants that go with its shapes.
        self._sizing: dict[int, dict[str, float]] = {}

    def ordinary(self, number: int) -> Case:
        """Unequal sizes, and other constants and sample weights from one to the next."""
        seed = 100 * (number == 0) + number
        block = 2 + number % 2
        # Means may pick rows by class and by column, and each must find some.
        count = 8 if self._spec.coupled or self._spec.grouped else 3
        visits = [1, 2, 0, 1, 2, *range(3, count)]
        return self._draw("ordinary", seed, self._shapes(block), count, visits, number)

    def wide(self) -> Case:
        """Large enough to enter the vectorised loops, and to leave a remainder."""
        return self._draw("wide", 7, self._shapes(35, wide=True), 2, [0, 1, 1] * 13, 1)

    def degenerate(self) -> Iterator[Case]:
        """Zero weights; a row of zeros; and a rule whose constants are 0, so that nothing moves."""
        case = self._draw("kink", 11, self._shapes(2), 2, [0, 1], 0)
        yield from self._each_target(replace(case, weights=np.zeros_like(case.weights)))
        blank = [replace(sample, x=[0.0] * len(sample.x)) for sample in case.samples]
        yield replace(case, samples=blank)
        if rule := self._spec.rule:
            rates = names_in(*(line.body for line in rule.lines)) & self._spec.constants.keys()
            rates -= self._spec.sizing
            still = replace(case, constants={**case.constants, **dict.fromkeys(rates, 0.0)})
            yield from (still, replace(still, weights=-case.weights))  # one must make an error

    def lopsided(self) -> Iterator[Case]:
        """The last unit or class leads the others, so that a search for the largest must see it."""
        case = self._draw("lopsided", 17, self._shapes(2), 1, [0], 0)
        for name, array in case.shapes.split(case.weights).items():
            if array.ndim > 1:
                weights = case.weights / 8
                case.shapes.split(weights)[name][-1] = 1
                yield replace(case, weights=weights)

    def kinks(self) -> Iterator[Case]:
        """Round numbers that put scores exactly on 0, ±1 and the like, and just to either side."""
        rule = self._spec.rule
        bodies = [formula.body for formula in self._spec.formulas.values()]
        bodies += [line.body for line in rule.lines] if rule else []
        if not (calls_in(*bodies) & _SWITCHES or (rule and rule.when)):
            return
        case = self._draw("kink", 11, self._shapes(2), 2, [0, 1], 0)
        ones = [replace(sample, x=[1.0] * len(sample.x)) for sample in case.samples]
        # A margin or a tube's width is often a constant.
        read = self._spec.needed_for("loss", given=["g"]) & self._spec.constants.keys()
        places = dict.fromkeys([0.0, 1.0, *(float(case.constants[c]) for c in sorted(read)[:2])])
        beside = [score + side * 2.0**-20 for score in places for side in (1, -1)]
        for place, score in enumerate((1.0, -1.0, 0.5, 2.0, *beside)):
            weights = np.zeros_like(case.weights)
            first = next(iter(case.shapes.split(weights).values()))
            first.flat[place % first.size] = score
            yield from self._each_target(replace(case, weights=weights, samples=ones))

    @cached_property
    def to_stretch(self) -> list[Case]:
        """One sample at a time, so that a large term cannot hide a small one's error."""
        if self._spec.grouped:
            case = self._draw("extreme", 13, self._shapes(2), 5, [*range(5)], 0)
            return [case, replace(case, weights=-case.weights)]
        case = replace(self._draw("extreme", 13, self._shapes(2), 1, [0], 0), extreme=True)
        case = replace(case, samples=[replace(case.samples[0], weight=1.5)])
        mirrored = replace(case, weights=-case.weights)
        return [*self._each_target(case), *self._each_target(mirrored)]

    def _each_target(self, case: Case) -> Iterator[Case]:
        if self._spec.grouped:
            yield case
            return
        sample = case.samples[0]
        targets: Sequence[float | tuple[float, ...]]
        if isinstance(own := sample.target, tuple):
            regression = self._spec.task == "regression"
            targets = [own, tuple(1.0 * (u > 0) if regression else -u for u in own)]
        elif self._spec.task == "multiclass" or sample.pair is not None:
            targets = self._leader_and_last(case) if case.extreme else [0.0, 1.0]
        elif self._spec.task == "binary":
            targets = [1.0, -1.0]
        else:
            targets = [0.0, 1.0] if case.kind == "kink" else [sample.target]
        for target in targets if self._output == "loss" else targets[:1]:
            for columns in each_flag(self._spec, sample.columns):
                yield replace(
                    case, samples=[replace(sample, target=target, columns=columns)], visits=[0]
                )

    def _leader_and_last(self, case: Case) -> list[float]:
        """The labels that give a large margin of each sign."""
        try:
            scores = case.elements(["g"])
        except Undefined:
            scores = []
        ranked = sorted(range(len(scores)), key=scores.__getitem__)
        return [float(ranked[-1]), float(ranked[0])] if len(ranked) > 1 else [0.0, 1.0]

    def _shapes(self, block: int, *, wide: bool = False) -> Shapes:
        spec = self._spec
        least = {size: count for size, (count, _) in spec.least_sizes.items()}
        sizes = {FEATURES: 3, CLASSES: 4 + wide}
        sizes |= dict(zip(spec.sizes, itertools.cycle((9, 11, 10) if wide else (2, 5, 6))))
        if wide:
            sizes[FEATURES] = 43 if spec.features.degree is None else 8
        sizes = {name: max(size, least.get(name, 0)) for name, size in sizes.items()}
        degree = 1 if spec.features.degree is None else 2 if wide or block == 2 else 3
        sizes[FEATURES] = max(sizes[FEATURES], (least.get(TERMS, 0) - 1) * (degree == 1))
        while math.comb(sizes[FEATURES] + degree, degree) < least.get(TERMS, 0):
            degree += 1
        terms = len(spec.features.formulas) or math.comb(sizes[FEATURES] + degree, degree)
        if terms < least.get(TERMS, 0):
            raise SpecError(
                f"the spec reads `{spec.least_sizes[TERMS][1]}`, but y has {terms} terms"
            )
        sizes, self._sizing[block] = consistent_sizes(spec, (*sizes.items(), (TERMS, terms)), block)
        shapes = Shapes(spec, {**sizes, "block": block})
        work = max(shapes.work, *sizes.values(), shapes.work_of("penalty"))
        if work > _MOST_WORK and wide:
            return self._shapes(block)
        if work > 10 * _MOST_WORK:
            raise SpecError(
                f"`{spec.name}` is too large to validate: even at the smallest sizes, one sample "
                "takes too many operations. Nest fewer sums, or use smaller fixed subscripts."
            )
        return shapes

    def _draw(
        self, kind: str, seed: int, shapes: Shapes, count: int, visits: list[int], variation: int
    ) -> Case:
        rng = np.random.default_rng(seed)
        for varied, region in itertools.product({variation: 0, 0: 0}, self._regions):
            weights = rng.uniform(*region.weights, shapes.count) / (3 if kind == "wide" else 1)
            for array in shapes.split(weights).values() if region.rising else ():
                array[...] = np.sort(array, axis=None).reshape(array.shape)
            constants = (
                varied_constants(self._spec, varied, rng) | self._sizing[shapes.sizes["block"]]
            )
            case = Case(
                kind, shapes, with_fixed(shapes, constants, varied, rng), weights, [], [], seed
            )
            candidates = (self._sample(shapes, region, rng, variation, n) for n in range(4 * count))
            defined = (sample for sample in candidates if self._is_defined(case, sample))
            if len(samples := list(itertools.islice(defined, count))) == count:
                self._regions.sort(key=lambda other: other != region)
                if self._spec.grouped:
                    samples = in_groups(self._spec, samples, several=bool(variation % 2))
                return replace(case, samples=samples, visits=visits)
        raise self._spec.formulas[self._output].at.error(
            f"`{self._output}` has no real value at any point tried, so nothing can be validated",
            "Look for a log or a root of something negative, or a division by zero.",
        )

    def _sample(
        self, shapes: Shapes, region: _Region, rng: np.random.Generator, variation: int, place: int
    ) -> Sample:
        # Exact in float32, so that all layouts hold the same numbers; zeros try the sparse paths.
        x = rng.uniform(*region.features, shapes.sizes[FEATURES]).astype(np.float32)
        if variation % 2 and place < 3:
            x[(place + 1) % len(x) :: 7] = 0
        classes, weight = shapes.sizes[CLASSES], rng.uniform(0.5, 2) if variation else 1.0
        if self._spec.variant.startswith("kesler"):
            return Sample(
                x.tolist(), (place + 1.0) % classes, weight, int(rng.integers(classes - 1))
            )
        task, columns = self._spec.task, draw_columns(self._spec, classes, place, rng)
        values = rng.uniform(*region.targets, classes if self._spec.several_targets else 1).tolist()
        if task == "multiclass":
            values = [(3.0 * place + variation) % classes]
        elif task != "regression":
            values = [(-1.0) ** (place + k // 2 + k) for k in range(len(values))]
        target = tuple(values) if self._spec.several_targets else values[0]
        return Sample(x.tolist(), target, weight, columns=columns)

    def _is_defined(self, case: Case, sample: Sample) -> bool:
        try:
            values = replace(case, samples=[sample], visits=[0]).elements([self._output])
        except Undefined:
            return False
        return all(abs(value) < 1e100 for value in values)
