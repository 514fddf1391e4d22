"""Probes of a spec with nearest neighbours."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from prspec.errors import ValidationError
from prspec.kernels import interface
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.kernels.neighbours import FUNCTION
from prspec.language.neighbours import NeighbourSpec
from prspec.verify.compare import Probe
from prspec.verify.harness import SPARSE, Extremes, if_defined, in_words, settings_of, validate
from prspec.verify.pairwise import TOTAL_WEIGHT, check_pair, reference_value
from prspec.verify.reference.evaluator import Evaluator
from prspec.verify.reference.numbers import Arithmetic, Undefined, arithmetic

#: A vote must be right at the near distances. The far ones give its validated range.
_NEAR, _FAR = [-0.6, 0, 1e-9, 0.03, 0.4, 1, 2.3], [7.0, 20.0, 40.0, 200.0, 800.0, 1e6]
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
    if kernels.table(interface.EUCLIDEAN_ORDER):
        _check_order(spec)
    return verdict


def _check_order(spec: NeighbourSpec) -> None:
    rng = np.random.default_rng(0)
    x, *samples = rng.uniform(0.1, 1.5, (16, max(_WIDTH, spec.least_features)))
    samples.sort(key=lambda u: math.dist(x, u))
    for constants in settings_of(spec):
        try:
            distances = [reference_value(spec.pair, constants, x, u) for u in samples]
        except Undefined:
            continue
        if distances != sorted(distances):
            raise ValidationError(
                f"the code for `{spec.name}` claims that its distance ranks samples as ‖x − u‖ "
                "does, and the formulas rank them otherwise"
            )


def _log_vote(spec: NeighbourSpec, inputs: Mapping[str, float], numbers: Arithmetic) -> Any:
    vote = Evaluator(numbers, {"vote": spec.vote}, inputs, {}).element("vote")
    return numbers.real(numbers.functions["log"](vote)) if numbers.real(vote) else -math.inf


def _check_votes(kernels: Kernels, spec: NeighbourSpec) -> Verdict:
    def probe(inputs: Mapping[str, float], found: float) -> Probe:
        formula, name = partial(_log_vote, spec, inputs), "the log of the vote"
        expected = {name: [formula(arithmetic(extreme=False))]}
        # An absolute error in the logarithm is a relative one in the vote.
        return Probe({name: [found]}, expected, lambda: in_words(inputs), 1, formula=formula)

    def at(*distances: float) -> Iterator[Probe | None]:
        for constants in settings_of(spec):
            found = kernels.blank(len(distances))
            inputs = {**constants, "n": TOTAL_WEIGHT, "d": _WIDTH}
            vector = interface.constant_vector(spec, constants, TOTAL_WEIGHT, _WIDTH)
            kernels.get(interface.LOG_VOTES)(np.array(distances), vector, found)
            for distance, log in zip(distances, found.tolist(), strict=True):
                yield if_defined(probe, {"distance": distance, **inputs}, log)

    far = Extremes(at, max(_NEAR), _FAR)
    return validate(spec, "log_votes", "the vote", at(*_NEAR), far, causes=["a negative vote"])
