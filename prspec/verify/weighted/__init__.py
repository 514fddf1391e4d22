"""Probes of a spec with weights: ordinary inputs, kinks, then ever larger ones."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.language import WeightedSpec
from prspec.language.structure import structure_of
from prspec.verify.compare import FORMATS, Probe, Quantities, in_float64
from prspec.verify.harness import LEVELS, SPARSE, Extremes, if_defined, nowhere_defined, validate
from prspec.verify.weighted.cases import Case, Cases
from prspec.verify.weighted.checks import CHECKS, Check
from prspec.verify.weighted.runs import run_check, stop_check

_ORDINARY_PROBES, _ATTEMPTS_AT_RUNS, _MOST_ATTEMPTS = 3, 9, 30
_known: dict[tuple[str, str], Quantities] = {}


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    """Names and layouts: what training on a dense float64 table needs, or all that there are."""
    spec = kernels.spec
    assert isinstance(spec, WeightedSpec)
    rule, structure = spec.rule, structure_of(spec)
    wanted, names = ["predictions"], ["scores"]
    if everything or rule or not structure.in_place:
        wanted += ["loss_gradient", "penalty_gradient"]
    if everything or rule is None or "H" in rule.reads:
        wanted += ["loss_terms", "design"]
        wanted += ["hessian_product"] if everything or rule or not structure.in_place else []
        if everything or structure.penalty.rest:
            wanted += ["penalty_gradient", "penalty_product"]
    names += filter(kernels.has, dict.fromkeys(wanted))
    names += ["means"] if spec.coupled else []
    names += ["groups"] if spec.grouped else []
    names += ["score_changes"] if spec.grouped and (everything or not structure.in_place) else []
    names += ["structure"] if (rule is None or spec.constraints) and not everything else []
    if spec.noisy_formulas:
        pass  # its steps are those of the transformation that draws the noise
    elif rule and rule.compiled:
        names += ["steps", "rule"] if everything and kernels.has("rule") else ["steps"]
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
        chosen = CHECKS.get(plain) or run_check(kernels, plain, layout)
    watched = kernels.watched(name)
    if watched and plain != "sample_values":
        chosen = chosen.watching(watched)
    return run(kernels, name, layout, chosen)


def _expected(name: str, check: Check, case: Case) -> Quantities:
    """The reference is slow, and says the same for every layout of the same case."""
    key = name.removesuffix("_sparse"), case.identity
    if (known := _known.get(key)) is None:
        if len(_known) > 2000:
            _known.clear()
        known = _known[key] = in_float64(check.expected(case))
    return known


def run(kernels: Kernels, name: str, layout: str, check: Check) -> Verdict:
    spec = kernels.spec
    assert isinstance(spec, WeightedSpec)
    cases, held = Cases(spec, check.output), FORMATS[spec.precision]

    def probe(case: Case) -> Probe:
        case = replace(case, weights=case.weights.astype(spec.precision).astype(np.float64))
        expected = _expected(name, check, case)
        found = check.found(case.problem(kernels, layout), case)

        def claimed(quantities: Quantities) -> Quantities:
            return {name: values for name, values in quantities.items() if name in found}

        def moved(scale: float, shift: float, *, coarse: bool) -> Quantities:
            noise = case.random(len(case.weights))
            weights = case.weights * (1 + scale * noise) + shift * noise
            return claimed(check.expected(replace(case, weights=weights, coarse=coarse)))

        # With a coarser step, `rounded` also shows the error of the reference's differences.
        excuses = (
            partial(moved, held.last_digits, 0, coarse=True),
            partial(moved, 0, 0.1, coarse=False),
        )
        formula = partial(
            case.elements, sorted(spec.needed_for(check.output) & spec.formulas.keys())
        )
        return Probe(found, claimed(expected), case.describe, case.floor, *excuses, formula, held)

    def ordinary() -> Iterator[Probe | None]:
        # A run may leave a narrow domain; a single step cannot.
        drawn = (cases.ordinary(attempt) for attempt in range(_MOST_ATTEMPTS))
        drawn = (
            c if k < _ATTEMPTS_AT_RUNS else replace(c, visits=c.visits[:1])
            for k, c in enumerate(drawn)
        )
        defined = [*islice(filter(None, (if_defined(probe, c) for c in drawn)), _ORDINARY_PROBES)]
        if not defined:
            raise nowhere_defined(spec, check.subject)
        yield from defined
        for case in (cases.wide(), *cases.degenerate(), *cases.lopsided(), *cases.kinks()):
            yield if_defined(probe, case)

    def extreme(level: float) -> Iterator[Probe | None]:
        assert check.largest is not None
        for case in cases.to_stretch:
            measure = partial(check.largest, case.problem(kernels, layout))
            yield if_defined(probe, _stretch(case, measure, level))

    extremes = Extremes(extreme, 3.0) if check.largest else None
    return validate(spec, name, check.subject, ordinary(), extremes, layout=layout)


def _stretch(case: Case, measure: Callable[[Case], float], level: float) -> Case:
    """Take the largest pre-activation to grow as a power of the weights, corrected at each step."""
    power = least = 1 if structure_of(case.shapes.spec).in_place else 5 / 3
    size = measure(case)
    for _ in range(10):
        if not 0 < size < math.inf or abs(size / level - 1) < 0.01:
            break
        factor = float(f"{(level / size) ** (1 / power):.4g}")
        scaled = replace(case, weights=_scaled(case, factor))
        further = measure(scaled)
        if factor == 1 or (factor > 1 and further < size / 2):  # weights may divide a score too
            break
        if not 0 < further < math.inf:
            power *= 4
            continue
        power = max(least, (math.log(further) - math.log(size)) / math.log(factor))
        case, size = scaled, further
    return case


def _scaled(case: Case, factor: float) -> Floats:
    """The range limits the scores, so a weight that they do not read must not be what sets it."""
    weights, read = case.weights * factor, case.shapes.spec.needed_for("g")
    for name, array in case.shapes.split(weights).items():
        if name not in read:
            array[...] = array.clip(-LEVELS[0], LEVELS[0])
    return weights
