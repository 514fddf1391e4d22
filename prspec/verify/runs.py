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
from prspec.verify.checks import Check
from prspec.verify.compare import Quantities
from prspec.verify.probes import FEW_WEIGHTS, Probe
from prspec.verify.reference.numbers import Undefined
from prspec.verify.reference.rule import RuleInterpreter, Step, Vector

_BATCH = 2
#: Beyond this many weights, or after the first probe beyond a few, the reference takes each
#: step's derivatives from the kernels for them, which are validated on their own.
_MANY_WEIGHTS = 48
#: Makes `solve` testable where H is singular.
_SHIFT = 1.5


def _rule(probe: Probe) -> Rule:
    assert probe.shapes.spec.rule is not None
    return probe.shapes.spec.rule


def _runnable(probe: Probe) -> Probe:
    """A run that is short enough for the reference, with weights that the rule can use."""
    rule = _rule(probe)
    samples = probe.samples
    if not {"grad", "H"} & rule.reads:
        samples = [replace(sample, weight=1.0) for sample in samples]
    return replace(probe, samples=samples, visits=probe.visits[: 2 if "H" in rule.reads else 5])


def _epochs(probe: Probe) -> int:
    return 2 if _rule(probe).protocol == "batch" and probe.kind == "ordinary" else 1


def _stepper(problem: Problem, probe: Probe, *, in_kernel: bool) -> Stepper:
    stepper = Stepper(problem, _rule(probe), _BATCH)
    stepper.shift, stepper.look_ahead = _SHIFT, probe.seed % 2
    stepper.in_kernel &= in_kernel
    return stepper


def run_check(kernels: Kernels, name: str) -> Check:
    """The check of `steps`, of `rule` or of `sample_values`."""

    rule = kernels.spec.rule if isinstance(kernels.spec, WeightedSpec) else None
    assert rule is not None
    # Threads share a large batch in pieces, so a mini-batch kernel is tried that way too.
    cuts = {"": 1} | ({", in two pieces": 2} if name == "steps" and not rule.per_sample else {})

    def found(problem: Problem, probe: Probe) -> Quantities:
        runs = ((how, one_run(problem, probe, pieces)) for how, pieces in cuts.items())
        return {what + how: values for how, run in runs for what, values in run.items()}

    def one_run(problem: Problem, probe: Probe, pieces: int) -> Quantities:
        probe, rule = _runnable(probe), _rule(probe)
        problem = probe.problem(kernels, layout_of(problem.samples.X))
        stepper = _stepper(problem, probe, in_kernel=name == "steps")
        stepper.pieces = pieces
        state = RuleState.start(problem, rule, probe.weights)
        try:
            tallies = [stepper.run(state, problem.samples.rows) for _ in range(_epochs(probe))]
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

    def expected(probe: Probe) -> Quantities:
        probe, rule = _runnable(probe), _rule(probe)
        run = _interpreter(kernels, probe)
        visited = probe.visited
        size = {"batch": len(visited), "mini-batch": _BATCH}.get(rule.protocol, 1)
        if rule.protocol == "mini-batch" and len(visited) > 1:
            # The reach is measured on a step over one sample, which must have a value too.
            _interpreter(kernels, probe).take(visited[:1], len(visited))
        for start in [*range(0, len(visited), size)] * _epochs(probe):
            run.take(visited[start : start + size], len(visited))
        quantities = {
            "the weights after a short run": run.weights,
            **{f"`{name}`": values for name, values in run.state.items()},
            "k": [run.k],
            "the steps": [len(run.path)],
        }
        if rule.keep == "average":
            quantities["the average"] = [sum(at) / len(at) for at in zip(*run.path, strict=True)]
        if not probe.extreme:  # out there, a step is near the rounding of the weights
            quantities["the losses met"] = [run.loss]
            if _is_countable(rule, run.moves):
                quantities["the count of updates"] = [np.count_nonzero(run.moves)]
        return {what + how: values for how in cuts for what, values in quantities.items()}

    if name == "steps":
        return Check("short runs of the rule", found, expected, reach=_step_reach, reach_visits=1)
    return Check("short runs of the rule", found, expected)


def _is_countable(rule: Rule, moves: list[float]) -> bool:
    """Whether rounding cannot decide which steps changed the weights."""
    # A numerical slope of w^3 at 0 is 1e-39, not 0.
    if any(0 < move < 1e-30 for move in moves):
        return False
    # Weights that were scaled to a norm miss it in the last digit, and are scaled again.
    has_norm = calls_in(*(line.body for line in rule.lines)) & {"dot", "norm"}
    return not has_norm or all(moves) or not any(moves)


def _step_reach(problem: Problem, probe: Probe) -> float:
    """The reach of a first step; NaN if the kernel would go on past a lower limit."""
    alone = replace(_runnable(probe), visits=probe.visits[:1])
    n = {"n": problem.constants["n"]}
    problem = alone.problem(problem.kernels, layout_of(problem.samples.X))
    problem = replace(problem, constants={**problem.constants, **n})
    stepper, reach = _stepper(problem, probe, in_kernel=True), math.nan

    def step() -> float:
        state = RuleState.start(problem, _rule(probe), probe.weights)
        return stepper.run(state, problem.samples.rows).reach

    try:
        reach = step()
        stepper.limit = reach / 2
        step()
    except TrainingError:
        return reach
    return math.nan if reach else reach


def _interpreter(kernels: Kernels, probe: Probe) -> RuleInterpreter:
    many = probe.shapes.count > (_MANY_WEIGHTS if probe.seed == 100 else FEW_WEIGHTS)
    new_step = partial(_KernelStep, kernels=kernels, probe=probe) if many else Step
    return RuleInterpreter(probe.reference, _rule(probe), [*probe.weights], new_step, _SHIFT)


@dataclass(kw_only=True)
class _KernelStep(Step):
    """Numerical derivatives cost a pass for each weight, and a Hessian one for each pair."""

    kernels: Kernels
    probe: Probe

    @cached_property
    def _problem(self) -> Problem:
        alone = replace(self.probe, samples=self.samples, visits=range(len(self.samples)))
        return replace(
            alone.problem(self.kernels, DENSE),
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


def _far_and_near(probe: Probe) -> list[Probe]:
    """The probe at many scales of its constants, so that `stop` comes out both ways."""
    short = replace(probe, visits=probe.visits[:2])
    varied = [
        replace(short, constants={**probe.constants, name: value})
        for name in sorted(names_in(_rule(probe).stop) & probe.constants.keys())
        for value in (1.1e-3, 0.13, 1.07, 10.3, 1e3)
    ]
    # At a kink the gradient is a round number too, and rounding would decide a tie.
    return varied if varied and probe.kind == "kink" else [short, *varied]


def _stops_found(problem: Problem, probe: Probe) -> Quantities:
    verdicts = []
    for varied in _far_and_near(probe):
        problem = varied.problem(problem.kernels, DENSE)
        state = RuleState.start(problem, _rule(probe), probe.weights)
        state.k = 3
        verdicts.append(float(_stepper(problem, varied, in_kernel=False).should_stop(state)))
    return {"`stop`": verdicts}


def stop_check(kernels: Kernels) -> Check:
    def expected(probe: Probe) -> Quantities:
        verdicts = []
        for varied in _far_and_near(probe):
            run = _interpreter(kernels, varied)
            run.k = 3
            verdicts.append(run.stops(varied.visited))
        return {"`stop`": verdicts}

    return Check("the `stop` condition", _stops_found, expected, reach=None)
