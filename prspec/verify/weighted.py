"""Validate one kernel of a spec with weights: ordinary inputs, kinks, then ever larger ones."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.language import WeightedSpec
from prspec.verify import SPARSE
from prspec.verify.checks import CHECKS, Check, with_reach
from prspec.verify.compare import Mismatch, Quantities, compare
from prspec.verify.failures import nowhere_defined, wrong_code
from prspec.verify.probes import Probe, Prober
from prspec.verify.reference.numbers import Undefined
from prspec.verify.runs import run_check, stop_check

_LEVELS = (10.0, 40.0, 200.0, 800.0)
_ORDINARY_PROBES, _MOST_ATTEMPTS = 3, 30
_known: dict[tuple[str, str], Quantities] = {}


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    """Names and layouts: what training on a dense float64 table needs, or all that there are."""
    spec = kernels.spec
    assert isinstance(spec, WeightedSpec)
    rule, names = spec.rule, ["scores", "loss_gradient"]
    names += filter(kernels.has, ("penalty_gradient", "predictions"))
    if everything or rule is None or "H" in rule.reads:
        names += filter(kernels.has, ("hessian_product", "penalty_product", "loss_terms", "design"))
    if rule and rule.compiled:
        names += ["steps", *["rule"] * (everything and kernels.has("rule"))]
    elif rule:
        names.append("rule")
    names += filter(kernels.has, ["should_stop"])
    sparse = [f"{name}_sparse" for name in names if everything and kernels.has(f"{name}_sparse")]
    return [(name, DENSE) for name in names] + [(name, SPARSE) for name in sparse]


def check(kernels: Kernels, name: str, layout: str) -> Verdict:
    plain = name.removesuffix("_sparse")
    if plain == "should_stop":
        chosen = stop_check(kernels)
    else:
        chosen = CHECKS.get(plain) or run_check(kernels, plain)
    reaches = kernels.table("REACH")
    watched = reaches.get(plain, reaches.get("loss_gradient") if plain == "steps" else None)
    if watched and plain != "sample_values":
        chosen = with_reach(chosen, watched)
    return _Validation(kernels, name, layout, chosen).run()


def _expected(name: str, check: Check, probe: Probe) -> Quantities:
    """The reference is slow, and says the same for every layout of the same probe."""
    key = name.removesuffix("_sparse"), probe.identity
    if (known := _known.get(key)) is None:
        if len(_known) > 2000:
            _known.clear()
        known = _known[key] = check.expected(probe)
    return known


class _Validation:
    def __init__(self, kernels: Kernels, name: str, layout: str, check: Check) -> None:
        assert isinstance(kernels.spec, WeightedSpec)
        self._kernels, self._name, self._layout, self._check = kernels, name, layout, check
        self._prober = Prober(kernels.spec, check.output)
        self._count, self._worst = 0, 0.0

    def run(self) -> Verdict:
        for attempt in range(_MOST_ATTEMPTS):
            probe = self._prober.ordinary(attempt)
            # A run may leave a narrow domain; a single step cannot.
            self._insist(probe if attempt < 9 else replace(probe, visits=probe.visits[:1]))
            if self._count == _ORDINARY_PROBES:
                break
        if not self._count:
            raise nowhere_defined(self._kernels.spec, self._check.subject)
        prober = self._prober
        for probe in (prober.wide(), *prober.degenerate(), *prober.lopsided(), *prober.kinks()):
            self._insist(probe)
        limit = self._accurate_range() if self._check.reach else math.inf
        subject = self._check.subject + (f" ({self._layout})" if self._layout != DENSE else "")
        return Verdict(subject, self._count, self._worst, limit)

    def _insist(self, probe: Probe) -> None:
        try:
            self._try(probe)
        except Mismatch as mismatch:
            spec, formula = self._kernels.spec, partial(probe.values, self._check.output)
            raise wrong_code(spec, self._name, mismatch, probe.describe(), formula) from None

    def _try(self, probe: Probe) -> None:
        """Compare at one probe, unless the formulas have no value there that float64 can hold."""
        check, noise = self._check, probe.random(len(probe.weights))
        rounded = replace(probe, weights=probe.weights * (1 + 1e-14 * noise), coarse=True)
        nearby = replace(probe, weights=probe.weights + 0.1 * noise)
        try:
            expected = _expected(self._name, check, probe)
            with np.errstate(all="ignore"):  # an overflow is a finding, not a warning
                found = check.found(probe.problem(self._kernels, self._layout), probe)
            excuses = partial(check.expected, rounded), partial(check.expected, nearby)
            error = compare(found, expected, *excuses, floor=probe.floor)
        except Undefined:
            return
        self._count, self._worst = self._count + 1, max(self._worst, error)

    def _accurate_range(self) -> float:
        passed = 0.0
        for level in _LEVELS:
            if self._holds_at(level):
                passed = level
                continue
            if not passed:
                for probe in self._stretched(passed := 3.0):
                    self._insist(probe)
            for _ in range(4):
                middle = float(round((passed + level) / 2))
                passed, level = (middle, level) if self._holds_at(middle) else (passed, middle)
            return passed
        return math.inf

    def _holds_at(self, level: float) -> bool:
        before = self._count, self._worst
        try:
            for probe in self._stretched(level):
                self._try(probe)
        except Mismatch:
            self._count, self._worst = before
            return False
        return True

    def _stretched(self, level: float) -> Iterator[Probe]:
        """Probes with the weights scaled until the kernel's reach is `level`."""
        assert self._check.reach is not None
        for probe in self._prober.to_stretch():
            problem = probe.problem(self._kernels, self._layout)
            yield _stretch(probe, partial(self._check.reach, problem), level)


def _stretch(probe: Probe, reach_of: Callable[[Probe], float], level: float) -> Probe:
    """Take the reach to grow as a power of the weights, and correct that power at each step."""
    power = least = 1 if probe.shapes.spec.plainly_linear else 5 / 3
    reach = reach_of(probe)
    for _ in range(10):
        if not 0 < reach < math.inf or abs(reach / level - 1) < 0.01:
            break
        factor = float(f"{(level / reach) ** (1 / power):.4g}")
        scaled = replace(probe, weights=_scaled(probe, factor))
        further = reach_of(scaled)
        if factor == 1 or (factor > 1 and further < reach / 2):  # weights may divide a score too
            break
        if not 0 < further < math.inf:
            power *= 4
            continue
        power = max(least, (math.log(further) - math.log(reach)) / math.log(factor))
        probe, reach = scaled, further
    return probe


def _scaled(probe: Probe, factor: float) -> Floats:
    """The range limits the scores, so a weight that they do not read must not be what sets it."""
    weights, read = probe.weights * factor, probe.shapes.spec.needed_for("g")
    for name, array in probe.shapes.split(weights).items():
        if name not in read:
            array[...] = array.clip(-_LEVELS[0], _LEVELS[0])
    return weights
