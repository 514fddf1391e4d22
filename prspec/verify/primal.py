"""Probes of a kernel with a loss. The reference takes the features x themselves for φ(x)."""

import copy
from dataclasses import replace

import numpy as np

from prspec.kernels import interface
from prspec.kernels.expansion import Expansion, Steps, ridge_of
from prspec.kernels.module import DENSE, Kernels, Verdict
from prspec.kernels.problem import Problem
from prspec.kernels.segments import Segments
from prspec.language.primal import PrimalSpec
from prspec.verify import dual, weighted
from prspec.verify.compare import Quantities
from prspec.verify.harness import SPARSE
from prspec.verify.reference.numbers import Undefined
from prspec.verify.reference.rule import RuleInterpreter, Step
from prspec.verify.weighted.cases import FEW_WEIGHTS, Case
from prspec.verify.weighted.checks import Check
from prspec.verify.weighted.runs import runnable

#: The reference takes a numerical slope for each weight, and the kernel never sees the features.
_MOST_WEIGHTS = 24


def kernels_to_check(kernels: Kernels, *, everything: bool) -> list[tuple[str, str]]:
    names = [*filter(kernels.has, ["loss_terms", "coefficient_steps", "predictions"])]
    names += ["segments"] if kernels.table(interface.JOINTS) else []
    sparse = [("kernel_block", SPARSE)] if everything else []
    return [(name, DENSE) for name in ("kernel_block", *names)] + sparse


def check(kernels: Kernels, name: str, layout: str) -> Verdict:
    spec = kernels.spec
    assert isinstance(spec, PrimalSpec)
    if name == spec.kernel.function:
        return dual.check_kernel(kernels, layout)
    linear = copy.copy(kernels)
    linear.spec = spec.linear
    if name == "segments":
        return weighted.run(linear, name, layout, _SEGMENTS)
    if name == "coefficient_steps":
        return weighted.run(linear, name, layout, _steps_check(spec))
    return weighted.check(linear, name, layout)


def _split(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """w and w0, with a row for each score."""
    weights = case.shapes.split(case.weights)
    return np.atleast_2d(weights["w"]), weights["w0"].reshape(-1, 1)


def _features(case: Case) -> np.ndarray:
    return np.array([sample.x for sample in case.visited])


def _scores(case: Case) -> np.ndarray:
    w, w0 = _split(case)
    return np.asarray(w @ _features(case).T + w0)


def _segments_found(problem: Problem, case: Case) -> Quantities:
    if not problem.facts.convex:
        return {}
    joints = problem.kernels.table(interface.JOINTS)
    segments = Segments.of(problem, joints or ())
    scores = _scores(case)
    elsewhere = scores + 3 * case.random(*scores.shape)
    offsets = problem.loss_terms(problem.samples.rows, elsewhere).loss
    offsets = offsets - segments.losses(elsewhere[0])
    return {"1 + the loss": (1 + offsets + segments.losses(scores[0])).tolist()}


#: The 1 gives a scale to the rounding in a loss of 0.
_SEGMENTS = Check(
    "the loss, from its conjugate",
    _segments_found,
    lambda case: {"1 + the loss": [1 + loss for loss in case.elements(["loss"])]},
    largest=None,
)


def _steps_check(spec: PrimalSpec) -> Check:
    rule = spec.linear.rule
    keys = "the weights after a short run", "their sum over the run", "the scores after it", "k"
    assert rule is not None

    def short(case: Case) -> Case:
        """An extreme step may lead beyond the range that is being tried."""
        if case.shapes.count > _MOST_WEIGHTS and case.kind != "ordinary":
            raise Undefined
        most = 1 if case.extreme else 5 if case.shapes.count <= FEW_WEIGHTS else 3
        return replace(runnable(case), visits=case.visits[:most])

    def found(problem: Problem, case: Case) -> Quantities:
        case = short(case)
        problem, (w, w0), X = case.problem(problem.kernels, DENSE), _split(case), _features(case)
        start, rows = Expansion(w, w @ X.T, w0), problem.samples.rows
        run = Steps.take(problem, ridge_of(spec, problem), rows, X @ X.T, start, 0.0)
        last, summed = (kept * w + added @ X for kept, added in (run.at_end(), run.summed()))
        moved = np.count_nonzero((run.shrinks != 1) | run.steps.any(axis=0))
        values = (
            [*last.flat, *run.biases[:, -1]],
            [*summed.flat, *run.biases[:, 1:].sum(axis=1)],
            [*run.sums.flat],
            [run.k],
        )
        return dict(zip(keys, values, strict=True)) | {"miscounted updates": [run.updates - moved]}

    def expected(case: Case) -> Quantities:
        case = short(case)
        run = RuleInterpreter(case.reference, rule, [*case.weights], Step, 0)
        for sample in case.visited:
            run.take([sample], len(case.visits))
        X, w = _features(case), np.array(run.weights[: _split(case)[0].size], object)
        sums = [*(w.reshape(-1, X.shape[1]) @ X.T).flat]
        values = run.weights, [sum(at) for at in zip(*run.path, strict=True)], sums, [run.k]
        return dict(zip(keys, values, strict=True)) | {"miscounted updates": [0]}

    def largest(problem: Problem, case: Case) -> float:
        return float(np.abs(_scores(case)[:, 0]).max())

    return Check("short runs of the rule, on coefficients", found, expected, largest=largest)
