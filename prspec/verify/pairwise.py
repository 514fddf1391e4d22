"""Probes of a formula of two samples: a kernel, a window or a distance, with all that feeds it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import interface
from prspec.kernels.module import Kernels, Verdict
from prspec.kernels.pairwise import Pairwise
from prspec.kernels.samples import in_layout
from prspec.language.pairwise import PairFormula
from prspec.language.syntax import Call
from prspec.verify.compare import Probe, probe_around
from prspec.verify.harness import LEVELS, Extremes, if_defined, in_words, settings_of, validate
from prspec.verify.reference.evaluator import Evaluator
from prspec.verify.reference.numbers import Arithmetic, arithmetic

#: The value of `n` in probes.
TOTAL_WEIGHT = 7.0
#: The ranges that features are drawn from. A formula may have values in only some.
REGIONS = ((-1.5, 1.5), (0.05, 1.5), (0.01, 0.2))
Constants = Mapping[str, float]


def reference_value(
    pair: PairFormula, constants: Constants, x: Floats, u: Floats, numbers: Arithmetic | None = None
) -> Any:
    """The formula as written, by default in high precision. The log of 0 is minus infinity."""
    numbers = numbers or arithmetic(extreme=False)
    inputs = {"n": TOTAL_WEIGHT, **constants, "d": len(x), "x": x.tolist(), "u": u.tolist()}
    evaluator = Evaluator(numbers, {f.name: f for f in pair.formulas}, inputs, {"d": len(x)})
    match pair.output.body:
        case Call("log", (argument,)) if numbers.real(evaluator.value(argument, {})) == 0:
            return -math.inf
    return numbers.real(evaluator.element(pair.output.name))


def check_pair(kernels: Kernels, pair: PairFormula, layout: str) -> Verdict:
    spec, name, rng = kernels.spec, pair.output.name, np.random.default_rng(0)
    settings, width = settings_of(spec), max(5, spec.least_features)

    def draw(region: tuple[float, float], extra: int = 0, across: int = 3) -> list[Floats]:
        return [rng.uniform(*region, (rows, width + extra)) for rows in (2, across)]

    def probe(x: Floats, u: Floats, found: float, constants: Constants, radius: float) -> Probe:
        value = partial(reference_value, pair, constants)
        around = probe_around(
            x,
            radius,
            {name: [found]},
            lambda x: {name: [value(x, u)]},
            lambda: in_words({"x": x, "u": u, **constants}),
            # An absolute error in a logarithm is a relative one in the value.
            floor=float(name.startswith("log#")),
        )
        return replace(around, formula=partial(value, x, u))

    def all_pairs(
        X: Floats, U: Floats, constants: Constants = settings[0], radius: float = 0.01
    ) -> Iterator[Probe | None]:
        pairs = Pairwise(kernels, pair.function, constants, TOTAL_WEIGHT, in_layout(U, layout))
        found = pairs.matrix(in_layout(X, layout), np.arange(len(X)), pairs.rows)
        if "float32" in layout:
            X, U = (M.astype(np.float32).astype(float) for M in (X, U))
        for row, column in np.ndindex(found.shape):
            yield if_defined(probe, X[row], U[column], found[row, column], constants, radius)

    def ordinary() -> Iterator[Probe | None]:
        for region in REGIONS:
            for constants in settings:
                X, U = draw(region)
                yield from all_pairs(X, U, constants)
            # Equal and nearly equal samples, and ties between single features.
            near = np.array([X[0], X[1] * (1 + 1e-7 * U[0]), np.where(U[1] > U[2], X[0], U[0])])
            yield from all_pairs(X, near, radius=region[1])
            yield from all_pairs(X * (X[::-1] < X), U * (U[::-1] < U), radius=region[1])
        # Enough columns for a vector loop and its remainder; then rows with few stored values.
        X, U = draw(REGIONS[1], 6, across=37)
        yield from all_pairs(X[:1] / 2, U / 2)
        if kernels.table(interface.PAIRWISE)[pair.function]["skips_zeros"] and "sparse" in layout:
            for region in REGIONS[:2]:
                X, U = draw(region, 200)
                X[0, 3:] = X[1, 1:-1] = U[1, :2] = U[1, 4:] = U[2] = 0
                U[0] = X[0] * (1 + 1e-6)
                yield from all_pairs(X, U, radius=region[1])

    def extreme(level: float) -> Iterator[Probe | None]:
        """Samples far from each other, and samples that are together but far from the origin."""
        for region in REGIONS[:2]:
            X, U = draw(region)
            yield from all_pairs(X * level / 1.5, U * level / 1.5)
        yield from all_pairs(level - X, level - U)
        yield from all_pairs(level - X, np.vstack([level - U[:1], U[1:]]))

    subject = f"the {name.replace('#', ' ').replace('_', ' ')}"
    extremes = Extremes(extreme, 1.5, (*LEVELS, 1e6))
    return validate(spec, pair.function, subject, ordinary(), extremes, layout=layout)
