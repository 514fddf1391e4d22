"""Validate a pairwise kernel, with all that feeds it, against the reference interpreter.

A family's `check(kernels, name, layout)` returns `check_pair(kernels, pair, layout)` for the name
`pair.function`. Its `kernels_to_check` lists that name with `DENSE`, and for everything, `SPARSE`.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import ValidationError
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.kernels.pairwise import Pairwise
from prspec.kernels.samples import in_layout
from prspec.language import Spec
from prspec.language.pairwise import PairFormula
from prspec.language.syntax import Call
from prspec.verify.compare import Mismatch, compare
from prspec.verify.failures import nowhere_defined, wrong_code
from prspec.verify.reference.evaluator import Evaluator
from prspec.verify.reference.numbers import Arithmetic, Undefined, arithmetic

#: The value of `n` in probes.
PROBE_MASS = 7.0
#: The ranges that features are drawn from. A formula may have values in only some.
REGIONS = ((-1.5, 1.5), (0.05, 1.5), (0.01, 0.2))
_LEVELS = (10.0, 40.0, 200.0, 800.0, 1e6)


def varied_constants(spec: Spec) -> list[dict[str, float]]:
    """The defaults, and two other settings: constants change without a new validation."""
    defaults = spec.constants
    smaller = {name: value * (0.7 + 0.2 / k) for k, (name, value) in enumerate(defaults.items(), 1)}
    larger = {name: value + k for k, (name, value) in enumerate(defaults.items(), 1)}
    return [dict(defaults), smaller, larger]


def reference_value(
    pair: PairFormula,
    constants: Mapping[str, float],
    n: float,
    x: Floats,
    u: Floats,
    numbers: Arithmetic | None = None,
) -> Any:
    """The formula as written, by default in high precision. The log of 0 is minus infinity."""
    numbers = numbers or arithmetic(extreme=False)
    inputs = {**constants, "n": n, "d": len(x), "x": x.tolist(), "u": u.tolist()}
    evaluator = Evaluator(numbers, {f.name: f for f in pair.formulas}, inputs, {"d": len(x)})
    match pair.output.body:
        case Call("log", (argument,)) if numbers.real(evaluator.value(argument, {})) == 0:
            return -math.inf
    return numbers.real(evaluator.element(pair.output.name))


@dataclass(frozen=True)
class _Probe:
    X: Floats
    U: Floats
    constants: Mapping[str, float]
    #: How far off to look for the formula's scale, if its value is at a root.
    surroundings: float = 0.01


def check_pair(kernels: Kernels, pair: PairFormula, layout: str) -> Verdict:
    return _Validation(kernels, pair, layout).run()


class _Validation:
    def __init__(self, kernels: Kernels, pair: PairFormula, layout: str) -> None:
        self._kernels, self._pair, self._layout = kernels, pair, layout
        self._rng = np.random.default_rng(0)
        self._width = max(5, kernels.spec.least_features)
        self._count, self._worst = 0, 0.0

    def run(self) -> Verdict:
        spec, limit, passed = self._kernels.spec, math.inf, 3.0
        subject = f"the {self._pair.output.name.replace('#', ' ').replace('_', ' ')}"
        for probe in self._ordinary():
            self._try(probe)
        if not self._count:
            raise nowhere_defined(spec, subject)
        for level in _LEVELS:
            try:
                for probe in self._extreme(level):
                    self._try(probe)
            except ValidationError:
                limit = passed
                break
            passed = level
        subject += f" ({self._layout})" * (self._layout != DENSE)
        return Verdict(subject, self._count, self._worst, limit)

    def _draw(self, region: tuple[float, float], width: int = 0, across: int = 3) -> list[Floats]:
        return [self._rng.uniform(*region, (rows, width or self._width)) for rows in (2, across)]

    def _ordinary(self) -> Iterator[_Probe]:
        settings = varied_constants(self._kernels.spec)
        for region in REGIONS:
            for constants in settings:
                X, U = self._draw(region)
                yield _Probe(X, U, constants)
            # Equal and nearly equal samples, and ties between single features.
            near = np.array([X[0], X[1] * (1 + 1e-7 * U[0]), np.where(U[1] > U[2], X[0], U[0])])
            yield _Probe(X, near, settings[0], surroundings=region[1])
            yield _Probe(X * (X[::-1] < X), U * (U[::-1] < U), settings[0], region[1])
        # Enough columns for a vector loop and its remainder; then rows with few stored values.
        X, U = self._draw(REGIONS[1], self._width + 6, across=37)
        yield _Probe(X[:1] / 2, U / 2, settings[0])
        skips_zeros = self._kernels.table("PAIRWISE")[self._pair.function]["skips_zeros"]
        if skips_zeros and self._layout.startswith("sparse"):
            for region in REGIONS[:2]:
                X, U = self._draw(region, self._width + 200)
                X[0, 3:] = X[1, 1:-1] = U[1, :2] = U[1, 4:] = U[2] = 0
                U[0] = X[0] * (1 + 1e-6)
                yield _Probe(X, U, settings[0], region[1])

    def _extreme(self, level: float) -> Iterator[_Probe]:
        """Samples far from each other, and samples that are together but far from the origin."""
        constants = self._kernels.spec.constants
        for region in REGIONS[:2]:
            X, U = self._draw(region)
            yield _Probe(X * level / 1.5, U * level / 1.5, constants)
        yield _Probe(level - X, level - U, constants)
        yield _Probe(level - X, np.vstack([level - U[:1], U[1:]]), constants)

    def _try(self, probe: _Probe) -> None:
        X, U = (in_layout(M, self._layout) for M in (probe.X, probe.U))
        pairs = Pairwise(self._kernels, self._pair.function, probe.constants, PROBE_MASS, U)
        found = pairs.matrix(X, np.arange(len(probe.X)), pairs.rows)
        kind = "float32" if "float32" in self._layout else "float64"
        probe = replace(
            probe, X=probe.X.astype(kind).astype(float), U=probe.U.astype(kind).astype(float)
        )
        for row, column in np.ndindex(found.shape):
            try:
                error = self._compare(probe, probe.X[row], probe.U[column], found[row, column])
            except Undefined:
                continue
            self._count, self._worst = self._count + 1, max(self._worst, error)

    def _compare(self, probe: _Probe, x: Floats, u: Floats, found: Any) -> float:
        noise, name = self._rng.uniform(0.2, 1, len(x)), self._pair.output.name

        def at(moved: Floats) -> dict[str, list[Any]]:
            return {name: [reference_value(self._pair, probe.constants, PROBE_MASS, moved, u)]}

        expected = at(x)
        try:
            if expected[name] == [-math.inf]:
                if found != -math.inf:
                    raise Mismatch(name, found, -math.inf, math.inf)
                return 0.0
            return compare(
                {name: [found]},
                expected,
                lambda: at(x * (1 + 1e-14 * noise)),
                lambda: at(x + probe.surroundings * noise),
                # An absolute error in a logarithm is a relative one in the value.
                floor=float(name.startswith("log#")),
            )
        except Mismatch as mismatch:
            shown = (np.array2string(v, precision=9, threshold=12, separator=", ") for v in (x, u))
            settings = "".join(f", {key} = {value:g}" for key, value in probe.constants.items())
            place = "x = {}, u = {}".format(*shown) + settings
            formula = partial(reference_value, self._pair, probe.constants, PROBE_MASS, x, u)
            spec, function = self._kernels.spec, self._pair.function
            raise wrong_code(spec, function, mismatch, place, formula) from None
