"""Short runs of the update rule, in the kernels and in the reference."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels.module import DENSE, Kernels
from prspec.kernels.problem import Problem
from prspec.kernels.samples import layout_of
from prspec.kernels.stepper import RuleState, Stepper
from prspec.language import Rule, WeightedSpec
from prspec.language.syntax import calls_in, names_in
from prspec.verify.compare import Quantities
from prspec.verify.reference.numbers import Undefined
from prspec.verify.reference.rule import RuleInterpreter, Step, Vector
from prspec.verify.weighted.cases import FEW_WEIGHTS, Case
from prspec.verify.weighted.checks import Check

_BATCH = 2
#: Beyond this many weights, or after the first case beyond a few, the reference takes each
#: step's derivatives from the kernels for them, which are validated on their own.
_MANY_WEIGHTS = 48
#: Makes `solve` testable where H is singular.
_SHIFT = 1.5


def _rule(case: Case) -> Rule:
    assert case.shapes.spec.rule is not None
    return case.shapes.spec.rule


def runnable(case: Case) -> Case:
    """A run that is short enough for the reference, with weights that the rule can use."""
    rule = _rule(case)
    samples = [replace(sample, group=None) for sample in case.samples]
    if not {"grad", "H"} & rule.reads:
        samples = [replace(sample, weight=1.0) for sample in samples]
    return replace(case, samples=samples, visits=case.visits[: 2 if "H" in rule.reads else 5])


def _epochs(case: Case) -> int:
    return 2 if _rule(case).protocol == "batch" and case.kind == "ordinary" else 1


def _stepper(problem: Problem, case: Case, *, in_kernel: bool) -> Stepper:
    stepper = Stepper(problem, _rule(case), _BATCH)
    stepper.shift, stepper.look_ahead = _SHIFT, case.seed % 2
    stepper.in_kernel &= in_kernel
    return stepper


def run_check(kernels: Kernels, name: str, layout: str) -> Check:
    """The check of `steps`, of `rule` or of `sample_values`."""
    rule = kernels.spec.rule if isinstance(kernels.spec, WeightedSpec) else None
    assert rule is not None
    # Threads share a large batch in pieces, so a mini-batch kernel is tried that way too.
    cuts = {"": 1} | ({", in two pieces": 2} if name == "steps" and not rule.per_sample else {})

    def found(problem: Problem, case: Case) -> Quantities:
        runs = ((how, one_run(problem, case, pieces)) for how, pieces in cuts.items())
        return {what + how: values for how, run in runs for what, values in run.items()}

    def one_run(problem: Problem, case: Case, pieces: int) -> Quantities:
        case, rule = runnable(case), _rule(case)
        problem = case.problem(kernels, layout_of(problem.samples.X))
        stepper = _stepper(problem, case, in_kernel=name == "steps")
        stepper.pieces = pieces
        state = RuleState.start(problem, rule, case.weights)
        try:
            tallies = [stepper.run(state, problem.samples.rows) for _ in range(_epochs(case))]
        except TrainingError:
            state.weights[:] = math.nan
            tallies = []
        return {
            "the weights after a short run": [*state.weights],
            **{
                f"`{line.name}`": [*row]
                for line, row in zip(rule.state, state.vectors, strict=False)
            },
            "the average": [*state.average] if rule.keep == "average" else [],
            "k": [state.k],
            "the steps": [state.seen],
            "the count of updates": [sum(tally.updates for tally in tallies)],
            "the losses met": [sum(tally.loss for tally in tallies) / problem.scale],
        }

    def expected(case: Case) -> Quantities:
        case, rule = runnable(case), _rule(case)
        run = _interpreter(kernels, case, layout)
        visited = case.visited
        size = {"batch": len(visited), "mini-batch": _BATCH}.get(rule.protocol, 1)
        if rule.protocol == "mini-batch" and len(visited) > 1:
            # The largest pre-activation is that of a step over one sample, which must exist.
            _interpreter(kernels, case, layout).take(visited[:1], len(visited))
        for start in [*range(0, len(visited), size)] * _epochs(case):
            run.take(visited[start : start + size], len(visited))
        quantities = {
            "the weights after a short run": run.weights,
            **{f"`{name}`": values for name, values in run.state.items()},
            "k": [run.k],
            "the steps": [len(run.path)],
        }
        if rule.keep == "average":
            quantities["the average"] = [sum(at) / len(at) for at in zip(*run.path, strict=True)]
        if not case.extreme:  # out there, a step is near the rounding of the weights
            quantities |= {} if rule.coupled else {"the losses met": [run.loss]}
            if _is_countable(rule, run.moves) and case.shapes.spec.precision == "float64":
                quantities["the count of updates"] = [np.count_nonzero(run.moves)]
        return {what + how: values for how in cuts for what, values in quantities.items()}

    if name == "steps":
        return Check(
            "short runs of the rule", found, expected, largest=_largest_in_step, measured_visits=1
        )
    return Check("short runs of the rule", found, expected)


def _is_countable(rule: Rule, moves: list[float]) -> bool:
    """Whether rounding cannot decide which steps changed the weights."""
    # A numerical slope of w^3 at 0 is 1e-39, not 0.
    if any(0 < move < 1e-30 for move in moves):
        return False
    # Weights that were scaled to a norm miss it in the last digit, and are scaled again.
    has_norm = calls_in(*(line.body for line in rule.lines)) & {"dot", "norm"}
    return not has_norm or all(moves) or not any(moves)


def _largest_in_step(problem: Problem, case: Case) -> float:
    """A first step's largest pre-activation; NaN if the kernel would go on past a lower limit."""
    alone = replace(runnable(case), visits=case.visits[:1])
    n = {"n": problem.n}
    problem = alone.problem(problem.kernels, layout_of(problem.samples.X))
    problem = problem.with_constants(n)
    stepper, largest = _stepper(problem, case, in_kernel=True), math.nan

    def step() -> float:
        state = RuleState.start(problem, _rule(case), case.weights)
        return stepper.run(state, problem.samples.rows).reach

    try:
        largest = step()
        stepper.limit = largest / 2
        step()
    except TrainingError:
        return largest
    return math.nan if largest else largest


def _interpreter(kernels: Kernels, case: Case, layout: str = DENSE) -> RuleInterpreter:
    many = case.shapes.count > (_MANY_WEIGHTS if case.seed == 100 else FEW_WEIGHTS)
    new_step = partial(_KernelStep, kernels=kernels, case=case, layout=layout) if many else Step
    return RuleInterpreter(case.reference, _rule(case), [*case.weights], new_step, _SHIFT)


@dataclass(kw_only=True)
class _KernelStep(Step):
    """Numerical derivatives cost a pass for each weight, and a Hessian one for each pair."""

    kernels: Kernels
    case: Case
    layout: str

    @cached_property
    def _problem(self) -> Problem:
        alone = replace(self.case, samples=self.samples, visits=range(len(self.samples)))
        if self.case.shapes.spec.reads_row:  # a sample that comes twice is the same row
            alone = replace(self.case, visits=[sample.row for sample in self.samples])
        problem, whole = alone.problem(self.kernels, self.layout), self.reference.constants["n"]
        alike = replace(problem.samples, group_totals=np.array([whole]))
        return replace(
            problem,
            samples=problem.samples if self.samples[0].group is not None else alike,
            constants=self.reference.constants,
            scale=float(self.scale),
            share=float(self.share),
        )

    def _precise(self, values: Any) -> Vector:
        return [*map(self.reference.arithmetic.mp.mpf, values.tolist())]

    def gradient(self) -> Vector:
        return self._precise(self._problem.evaluate(_rounded(self.weights)).gradient)

    def times(self, vector: Vector) -> Vector:
        return self._precise(self._problem.hessian_times(_rounded(self.weights), _rounded(vector)))

    def solve(self, vector: Vector) -> Vector:
        weights, units = _rounded(self.weights), np.eye(len(vector))
        matrix = np.array([self._problem.hessian_times(weights, unit) for unit in units])
        try:
            return self._precise(np.linalg.solve(matrix + self.shift * units, _rounded(vector)))
        except np.linalg.LinAlgError:
            raise Undefined from None


def _rounded(vector: Vector) -> Floats:
    return np.array([*map(float, vector)])


def _far_and_near(case: Case) -> list[Case]:
    """The case at many scales of its constants, so that `stop` comes out both ways."""
    short = replace(case, visits=case.visits[:2])
    varied = [
        replace(short, constants={**case.constants, name: value})
        for name in sorted(names_in(_rule(case).stop) & case.constants.keys())
        for value in (1.1e-3, 0.13, 1.07, 10.3, 1e3)
    ]
    # At a kink the gradient is a round number too, and rounding would decide a tie.
    return varied if varied and case.kind == "kink" else [short, *varied]


def _stops_found(problem: Problem, case: Case) -> Quantities:
    verdicts = []
    for varied in _far_and_near(case):
        problem = varied.problem(problem.kernels, DENSE)
        state = RuleState.start(problem, _rule(case), case.weights)
        state.k = 3
        verdicts.append(float(_stepper(problem, varied, in_kernel=False).should_stop(state)))
    return {"`stop`": verdicts}


def stop_check(kernels: Kernels) -> Check:
    def expected(case: Case) -> Quantities:
        verdicts = []
        for varied in _far_and_near(case):
            run = _interpreter(kernels, varied)
            run.k = 3
            verdicts.append(run.stops(varied.visited))
        return {"`stop`": verdicts}

    return Check("the `stop` condition", _stops_found, expected, largest=None)
