"""Look for counterexamples to what the compiler proves of a spec with weights."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from prspec.kernels import interface
from prspec.kernels.module import DENSE, Kernels
from prspec.language.structure import structure_of
from prspec.verify.reference.numbers import Undefined
from prspec.verify.weighted.cases import Cases

_SCALES = (0.1, 1, 1, 3, 3, 10)


def has_derivative(spec: Any, *, second: bool) -> bool:
    """Whether the reference finds the loss's gradient, or J's Hessian, other than 0 anywhere."""
    cases = Cases(spec, "loss")
    for number, scale in enumerate(_SCALES):
        case = cases.ordinary(number)
        case = replace(case, weights=scale * case.weights)
        with suppress(Undefined):
            near = case.reference.near([*case.weights], case.samples, 1, int(second), 1)
            along = case.random(case.shapes.count).tolist()
            if abs(near.curvature(along, along) if second else near.slope(along)) > 1e-30:
                return True
    return False


def check_facts(kernels: Kernels) -> None:
    """Along random lines, the validated kernels must have the shapes that solvers rely on."""
    cases, rng = Cases(kernels.spec, "loss"), np.random.default_rng(0)  # type: ignore[arg-type]
    for number, scale in enumerate(_SCALES):
        case = cases.ordinary(number)
        if not (case.shapes.spec.coupled or case.shapes.spec.grouped):
            case = replace(case, visits=[number % 3])
        start, direction = scale * rng.uniform(-1, 1, (2, case.shapes.count))
        with np.errstate(all="ignore"):
            _check_line(case.problem(kernels, DENSE), start, direction)


def _check_line(problem: Any, start: Any, direction: Any) -> None:
    def differences(function: Callable[[Any], Any], order: int) -> Any:
        """Relative to the values; NaN, which fails no test, outside the formulas' domain."""
        values = np.array([function(start + t * direction) for t in np.linspace(-1, 1, 7)])
        return np.diff(values, order, axis=0) / (1 + np.abs(values).max())

    facts = problem.facts
    if facts.linear and structure_of(problem.spec).link != "other":
        bends = differences(
            lambda a: problem.outputs(interface.SCORES, a, problem.score_count)[0], 2
        )
        assert not (abs(bends) > 1e-9).any(), "the scores are not linear"
    if facts.convex:
        bends = differences(lambda a: problem.evaluate(a).value, 2)
        assert not (bends < -1e-9).any(), "J is not convex"
    for name, part in (("loss", problem.loss), ("penalty", problem.penalty)):
        shape = getattr(facts, name)
        if shape == "quadratic":
            twists = differences(lambda a: part(a).value, 3)  # noqa: B023
            assert not (abs(twists) > 1e-9).any(), f"the {name} is not quadratic"
        elif shape == "smooth":
            assert not _jumps(part, start, direction), f"the {name} is not smooth"
    if facts.separable_penalty:
        product = problem.penalty_product(start, direction)
        diagonal = problem.penalty_product(start, np.ones(problem.size)) * direction
        assert np.allclose(product, diagonal, equal_nan=True), "the penalty is not separable"


def _jumps(part: Any, start: Any, direction: Any) -> bool:
    """Halve towards the larger change of slope. At a kink, it does not shrink with the interval."""

    def slope(t: float) -> Any:
        return part(start + t * direction).gradient @ direction

    (low, below), (high, above) = ((t, slope(t)) for t in (-1.0, 1.0))
    changes, residues = [], []
    for _ in range(24):
        there = slope(middle := (low + high) / 2)
        if abs(there - below) > abs(above - there):
            high, above = middle, there
        else:
            low, below = middle, there
        changes.append(abs(above - below))
        residues.append(min(abs(above), abs(below)) * (high - low))
    is_pole = residues[-1] > residues[-13] / 4  # the function has no value there, as log|u| at 0
    return bool(changes[-1] > max(1e-6, 0.9 * changes[-6]) and not is_pole)
