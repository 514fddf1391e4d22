"""Check the derivatives that an author worked out by hand."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from prspec.errors import ValidationError
from prspec.kernels.module import Verdict
from prspec.language import WeightedSpec
from prspec.language.model import Expectation
from prspec.language.syntax import unparse
from prspec.verify.compare import Mismatch, Quantities, probe_around
from prspec.verify.harness import in_words
from prspec.verify.reference.numbers import Undefined
from prspec.verify.weighted.cases import Case, Cases


def check_expectation(
    spec: WeightedSpec, expectation: Expectation, derived: Callable[[], str]
) -> Verdict:
    """`derived` gives the formula to show beside a wrong one."""
    count, worst, stated = 0, 0.0, expectation.stated
    for case in _cases(spec):
        ranges = (range(case.shapes.sizes[size]) for size in stated.shape)
        for position in itertools.islice(itertools.product(*ranges), 0, 64):
            bound = dict(zip(stated.indices, position, strict=True))
            try:
                worst = max(worst, _compare_at(case, expectation, bound))
            except Undefined:
                continue
            except Mismatch as mismatch:
                problem = stated.body.at.error(f"`{stated.name}` is not what the spec expects")
                raise ValidationError(
                    f"{problem}\n  stated:  {unparse(stated.body)}\n  derived: {derived()}\n"
                    f"At {_point(case, bound)}, the stated formula is {mismatch.found:.9g} "
                    f"and the derivative is {mismatch.expected:.9g}."
                ) from None
            count += 1
    if not count:
        raise ValidationError(f"the formula for `{stated.name}` has no value at any point tried")
    return Verdict(f"expect {stated.name}", count, worst)


def _cases(spec: WeightedSpec) -> Iterator[Case]:
    cases = Cases(spec, "loss")
    for number, stretch in itertools.product(range(3), (1, 3, -1, 0.2)):
        case = cases.ordinary(number)
        for place in range(1 if case.shapes.count > 12 else len(case.samples)):
            yield replace(case, visits=[place], weights=stretch * case.weights)


def _compare_at(case: Case, expectation: Expectation, bound: dict[str, int]) -> float:
    def derivative(weights: Any) -> Quantities:
        at = reference.at([*weights], sample)
        of, *by = ((n.name, at.position(n, bound)) for n in (expectation.of, *expectation.by))
        distinct = list(dict.fromkeys(by))
        near = reference.near_elements([*weights], sample, of, distinct)
        units = [[int(element == other) for other in distinct] for element in by]
        return {"it": [near.slope(*units) if len(by) == 1 else near.curvature(*units)]}

    reference, (sample,) = case.reference, case.visited
    value = reference.at([*case.weights], sample).value(expectation.stated.body, bound)
    found = float(reference.arithmetic.real(value))
    # A zero, but for the differences' own error, is held to an absolute one.
    return probe_around(case.weights, 0.1, {"it": [found]}, derivative, str, 1e-30).error()


def _point(case: Case, bound: dict[str, int]) -> str:
    (sample,), task = case.visited, case.shapes.spec.task
    target = {"binary": "z", "regression": "t", "multiclass": "label"}[task]
    scores = np.array(case.elements(["g"]), float).squeeze()
    values = {"g": scores, target: sample.target, "x": sample.x}
    return in_words({**values, **bound, **case.constants})
