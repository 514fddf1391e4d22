"""Validate the kernels of a spec with nearest neighbours."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from prspec.errors import ValidationError
from prspec.reference.evaluator import Evaluator
from prspec.reference.numbers import Undefined, arithmetic
from prspec.runtime.kernels import DENSE, Kernels, Verdict
from prspec.runtime.neighbours import FUNCTION
from prspec.spec.neighbours import NeighbourSpec
from prspec.validate.compare import TOLERANCE
from prspec.validate.pairwise import (
    PROBE_MASS,
    SPARSE,
    check_pair,
    reference_value,
    varied_constants,
)

_DISTANCES = np.array([-0.6, 0, 1e-9, 0.03, 0.4, 1, 2.3, 7, 40, 800, 1e6])
_WIDTH = 5


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    layouts = [DENSE, SPARSE] if everything else [DENSE]
    return [*((FUNCTION, layout) for layout in layouts), ("log_votes", DENSE)]


def check(kernels: Kernels, name: str, layout: str) -> Verdict:
    spec = kernels.spec
    assert isinstance(spec, NeighbourSpec)
    if name == "log_votes":
        return _check_votes(kernels, spec)
    verdict = check_pair(kernels, spec.pair, layout)
    if kernels.table("EUCLIDEAN_ORDER"):
        _check_order(spec)
    return verdict


def _check_order(spec: NeighbourSpec) -> None:
    rng = np.random.default_rng(0)
    x, *samples = rng.uniform(0.1, 1.5, (16, max(_WIDTH, spec.least_sizes.get("d", (0,))[0])))
    samples.sort(key=lambda u: math.dist(x, u))
    for constants in varied_constants(spec):
        try:
            distances = [reference_value(spec.pair, constants, PROBE_MASS, x, u) for u in samples]
        except Undefined:
            continue
        if distances != sorted(distances):
            raise ValidationError(
                f"the code for `{spec.name}` claims that its distance ranks samples as ‖x − u‖ "
                "does, and the formulas rank them otherwise"
            )


def _log_vote(spec: NeighbourSpec, inputs: Mapping[str, float]) -> Any:
    numbers = arithmetic(extreme=False)
    vote = Evaluator(numbers, {"vote": spec.vote}, inputs, {}).element("vote")
    return numbers.real(numbers.functions["log"](vote)) if numbers.real(vote) else -math.inf


def _check_votes(kernels: Kernels, spec: NeighbourSpec) -> Verdict:
    errors = []
    for constants in varied_constants(spec):
        found = kernels.blank(len(_DISTANCES))
        inputs = {**constants, "n": PROBE_MASS, "d": _WIDTH}
        kernels.get("log_votes")(_DISTANCES, np.array([*inputs.values()], np.float64), found)
        for distance, log in zip(_DISTANCES.tolist(), found.tolist(), strict=True):
            try:
                expected = float(_log_vote(spec, inputs | {"distance": distance}))
            except Undefined:
                continue
            # An absolute error in the logarithm is a relative one in the vote.
            errors.append(0 if log == expected else abs(log - expected) / max(1, abs(expected)))
            if not errors[-1] <= TOLERANCE:
                raise ValidationError(
                    f"the code for `{spec.name}` does not match its formulas.\n  At the distance "
                    f"{distance:g}, `log_votes` gives {log:.12g}, and the formulas {expected:.12g}."
                )
    if not errors:
        raise ValidationError(
            f"the `vote` of `{spec.name}` is negative, or has no value, at every distance tried"
        )
    return Verdict("the vote", len(errors), max(errors))
