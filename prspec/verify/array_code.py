"""Compare an exported loss, and its slopes in the scores, with the reference."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.language import WeightedSpec
from prspec.language.sizes import CLASSES
from prspec.verify.compare import Mismatch, Quantities, probe_around
from prspec.verify.reference.evaluator import Branches, Evaluator, Neighbourhood
from prspec.verify.reference.numbers import Undefined, Value, arithmetic

#: From the scores and the targets to each row's loss, and its slopes if the library has them.
Runner = Callable[[Floats, Floats], tuple[Floats, Floats | None]]
#: The scores that are tried, by rising size. Kinks mostly lie at the whole numbers.
_LEVELS = (0.0, 1.0, 0.375, 2.0), (6.5, 30.0), (800.0,)
LARGEST = _LEVELS[-1][-1]
#: Libraries differentiate expm1 and their like to an absolute error of 1e-16.
_FLOOR = 1e-5


def _points(spec: WeightedSpec, classes: int) -> Iterator[tuple[int, Floats, Floats]]:
    """Each with its level."""
    rng, shape = np.random.default_rng(0), (classes,) * spec.per_class
    targets = (0.0, 1.0, 3.0) if spec.task == "regression" else (0.0, 1.0)
    for level, sizes in enumerate(_LEVELS):
        for size, sign, target in itertools.product(sizes, (1, -1), targets):
            g = sign * size * (rng.permutation(np.resize([1, 0, -1], shape)) if shape else 1)
            y = rng.choice(targets, shape) if spec.several_targets else target
            label = rng.integers(classes)
            yield level, np.array(g + 0.0), np.array(label if spec.task == "multiclass" else y)


def check_loss(
    spec: WeightedSpec,
    sizes: Mapping[str, int],
    arguments: Mapping[str, Floats],
    runners: Sequence[Runner],
) -> float | None:
    """The size of score up to which all agree; None if the formulas have no value anywhere.

    Raises Mismatch if they do not agree at ordinary scores. All rows have the same `arguments`.
    """
    levels, scores, targets = zip(*_points(spec, sizes[CLASSES]), strict=True)
    results = [run(np.array(scores), np.array(targets)) for run in runners]
    given = {name: value.tolist() for name, value in arguments.items()}
    with_slopes, agreed = any(slopes is not None for _, slopes in results), False
    for row, (level, g, y) in enumerate(zip(levels, scores, targets, strict=True)):
        inputs = given | _targets(spec, y, sizes[CLASSES])
        for value, slopes in results:
            wanted = with_slopes and slopes is not None
            reference = partial(_reference, spec, sizes, inputs, level > 1, wanted)
            found = {"loss": [value[row]], "slope": [] if slopes is None else slopes[row].ravel()}
            try:
                with suppress(Undefined):
                    probe_around(g.ravel(), 0.01, found, reference, str, _FLOOR).error()
                    agreed = True
            except Mismatch as mismatch:
                if not level:
                    mismatch.quantity += f" at g = {g.tolist()}, y = {y.tolist()}"
                    raise
                return max(_LEVELS[level - 1])
    return LARGEST if agreed else None


def _targets(spec: WeightedSpec, y: Floats, classes: int) -> dict[str, Any]:
    if spec.task == "multiclass":
        return {"label": int(y), "t": [int(c == y) for c in range(classes)]}
    return {"t": y.tolist(), "z": (2 * y - 1).tolist()}


def _reference(
    spec: WeightedSpec,
    sizes: Mapping[str, int],
    inputs: Mapping[str, Any],
    extreme: bool,
    with_slopes: bool,
    scores: Floats,
) -> Quantities:
    exact = arithmetic(extreme=extreme)

    def loss(g: Sequence[Any], branches: Branches) -> Value:
        given = {**inputs, "g": g if spec.per_class else g[0]}
        learned = spec.learned | {"g"}
        return Evaluator(exact, spec.formulas, given, sizes, learned, branches).element("loss")

    near = Neighbourhood(exact, loss, scores.tolist())
    directions = np.eye(len(scores) * with_slopes).tolist()
    return {"loss": [near.value], "slope": [*map(near.slope, directions)]}
