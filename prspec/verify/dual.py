"""Probes of a kernel machine: its kernel, Mercer's condition, its dual and its constraints."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import interface
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.kernels.pairwise import Pairwise, mercer
from prspec.language.dual import ROWS, DualSpec
from prspec.language.primal import KernelSpec
from prspec.language.syntax import call
from prspec.verify.compare import AT_ZERO, Probe, Quantities
from prspec.verify.harness import SPARSE, if_defined, in_words, settings_of, validate
from prspec.verify.pairwise import REGIONS, TOTAL_WEIGHT, check_pair, reference_value
from prspec.verify.reference.evaluator import Branches, Evaluator, Neighbourhood
from prspec.verify.reference.numbers import arithmetic

_GRAM_ROWS = 40


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    own = [(name, DENSE) for name in _CHECKS if kernels.has(name)]
    sparse = [("kernel_block", SPARSE)] if everything else []
    return [("kernel_block", DENSE), *own, *sparse]


def check(kernels: Kernels, name: str, layout: str) -> Verdict:
    spec = kernels.spec
    assert isinstance(spec, DualSpec)
    if name == spec.kernel.function:
        return check_kernel(kernels, layout)
    subject, sides = _CHECKS[name]

    def probe(case: _Case) -> Probe:
        return Probe(*sides(kernels, case), case.describe, floor=AT_ZERO)

    return validate(spec, name, subject, (if_defined(probe, case) for case in _cases(spec)))


def check_kernel(kernels: Kernels, layout: str) -> Verdict:
    spec = kernels.spec
    assert isinstance(spec, KernelSpec)
    verdict = check_pair(kernels, spec.kernel, layout)
    return replace(verdict, note=_mercer(kernels, spec)) if layout == DENSE else verdict


def _mercer(kernels: Kernels, spec: KernelSpec) -> str:
    """Refuse an asymmetric kernel, and say whether it was seen to be indefinite."""
    rng, least = np.random.default_rng(0), spec.least_features
    tried, findings = 0, dict[tuple[float, float], tuple[float, float] | None]()
    for region in (*REGIONS[:2], (0.05, 10.0)):
        for width in (least + 1, least + 3, least + 12):
            X = rng.uniform(*region, (_GRAM_ROWS, width))
            pairs = Pairwise(kernels, spec.kernel.function, spec.constants, TOTAL_WEIGHT, X)
            gram = pairs.matrix(X, pairs.rows, pairs.rows)
            if not np.isfinite(gram).all():
                continue
            if pair := mercer.asymmetric_pair(gram):
                x, u = (np.array2string(X[p], precision=4, separator=", ") for p in pair)
                raise spec.kernel.output.body.at.error(
                    "a kernel must be symmetric, and this one is not",
                    f"For x = {x} and u = {u} it is {gram[pair]:.6g}; with the two exchanged, "
                    f"{gram[pair[::-1]]:.6g}.",
                )
            tried += 1
            findings[region] = findings.get(region) or mercer.negative_eigenvalue(gram)
    for (low, high), found in findings.items():
        if found:
            sound = low < 0 and len(findings) > 1 and sum(map(bool, findings.values())) == 1
            return (
                f"Mercer's condition fails: the kernel is indefinite. {_GRAM_ROWS} samples with "
                f"features from {low:g} to {high:g} give a Gram matrix with the negative "
                f"eigenvalue {found[0]:.3g} (the largest is {found[1]:.3g}). "
                + ("None was found with positive features. " if sound else "")
                + "On such data, training ends at a local optimum at best."
            )
    if not tried:
        return "Mercer's condition is untested: no sample Gram matrix was finite."
    return f"Mercer's condition holds on {tried} sample Gram matrices: symmetric, none indefinite."


@dataclass(frozen=True)
class _Case:
    spec: DualSpec
    constants: Mapping[str, float]
    alpha: Floats
    z: Floats
    gram: Floats
    #: Two samples, which also give `d`.
    X: Floats

    @property
    def vector(self) -> Floats:
        return interface.constant_vector(self.spec, self.constants, len(self.z), self.X.shape[1])

    def describe(self) -> str:
        return in_words({"alpha": self.alpha, "z": self.z, **self.constants})

    def evaluator(self, alpha: Sequence[Any], branches: Branches | None = None) -> Evaluator:
        sizes = {ROWS: len(self.z), "d": self.X.shape[1]}
        inputs = {**self.constants, "n": sizes[ROWS], "d": sizes["d"], "alpha": alpha}
        inputs |= {"z": self.z.tolist(), "K": self.gram.tolist()}
        numbers = arithmetic(extreme=False)
        return Evaluator(numbers, self.spec.formulas, inputs, sizes, (), branches or Branches())

    def dual(self) -> Neighbourhood:
        return Neighbourhood(
            arithmetic(extreme=False),
            lambda alpha, branches: self.evaluator(alpha, branches).element("maximize"),
            self.alpha.tolist(),
        )


def _cases(spec: DualSpec) -> Iterator[_Case]:
    rng, width = np.random.default_rng(0), spec.least_features + 5
    for constants in settings_of(spec):
        for size, z in ((1.0, [1.0, -1.0, -1.0, 1.0]), (800.0, [-1.0, 1.0, 1.0])):
            root = rng.uniform(-1, 1, (len(z), len(z)))
            alpha, X = size * rng.uniform(-0.5, 1, len(z)), size * rng.uniform(0.05, 1, (2, width))
            yield _Case(spec, constants, alpha, np.array(z), root @ root.T, X)


_Sides = tuple[Quantities, Quantities]


def _gradient(kernels: Kernels, case: _Case) -> _Sides:
    terms, gradient = np.full((2, len(case.z)), np.nan)
    f = case.gram @ (case.alpha * case.z)
    offset = kernels.get(interface.DUAL_GRADIENT)(
        case.alpha, case.z, f, case.vector, terms, gradient
    )
    dual = case.dual()
    slopes = [dual.slope(axis) for axis in np.eye(len(f)).tolist()]
    return (
        {"the dual": [offset + terms.sum()], "its gradient": gradient.tolist()},
        {"the dual": [dual.value], "its gradient": slopes},
    )


def _curvature(kernels: Kernels, case: _Case) -> _Sides:
    function = kernels.get(interface.DUAL_CURVATURE)
    coupling, ridge = np.array([function(z, case.vector) for z in case.z]).T
    hessian = -np.outer(coupling * case.z, case.z) * case.gram - np.diag(ridge)
    dual, axes = case.dual(), np.eye(len(ridge)).tolist()
    places = [(p, q) for p in range(len(axes)) for q in range(p + 1)]
    return (
        {"the Hessian": [hessian[place] for place in places]},
        {"the Hessian": [dual.curvature(axes[p], axes[q]) for p, q in places]},
    )


def _constraints(kernels: Kernels, case: _Case) -> _Sides:
    """Each constraint is linear, so two values of it say where it starts to hold."""
    function = kernels.get(interface.CONSTRAINTS)
    found, expected = dict[str, list[Any]](), dict[str, list[Any]]()
    for p, z in enumerate(case.z):
        limits: dict[str, Any] = {"lower": -math.inf, "upper": math.inf, "total": math.nan}
        for constraint in case.spec.constraints:
            gap, bound = call("-", *constraint.test.arguments), dict.fromkeys(constraint.indices, p)
            at_zero, at_one = (
                arithmetic(extreme=False).real(case.evaluator(alpha.tolist()).value(gap, bound))
                for alpha in (np.zeros(len(case.z)), np.eye(len(case.z))[p])
            )
            if at_one == at_zero:
                continue
            root = at_zero / (at_zero - at_one)
            if constraint.test.function == "==":
                limits["total"] = root * z
            elif (at_one > at_zero) == (constraint.test.function == ">="):
                limits["lower"] = max(limits["lower"], root)
            else:
                limits["upper"] = min(limits["upper"], root)
        for (name, limit), value in zip(limits.items(), function(z, case.vector), strict=True):
            key = f"`{name}` for sample {p}"
            found[key], expected[key] = [value], [limit]
    return found, expected


def _linear(kernels: Kernels, case: _Case) -> _Sides:
    """Also with each constant at 1, where a power of a linear kernel is linear."""
    found, expected, (x, u) = [], [], case.X
    for constants in (case.constants, *({**case.constants, k: 1.0} for k in case.constants)):
        slope, intercept = kernels.get(interface.LINEAR_KERNEL)(
            replace(case, constants=constants).vector
        )
        for sign in (1, -1) if slope and math.isfinite(slope) else ():
            found.append(slope * sign * (x @ u) + intercept)
            inputs = {**constants, "n": len(case.z)}
            expected.append(reference_value(case.spec.kernel, inputs, sign * x, u))
    return {"the kernel": found}, {"the kernel": expected}


_CHECKS: dict[str, tuple[str, Callable[[Kernels, _Case], _Sides]]] = {
    "dual_gradient": ("the dual and its gradient", _gradient),
    "dual_curvature": ("the dual's Hessian", _curvature),
    "constraints": ("the bounds and the equality", _constraints),
    "linear_kernel": ("the kernel's linear form", _linear),
}
