"""For each kernel that leaves the weights alone: what it gives, and what the formulas say."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.design.design import Design, has_design
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Problem
from prspec.language.invariance import ignores_common_shift
from prspec.language.predictions import prediction_outputs
from prspec.language.structure import structure_of
from prspec.verify.compare import Quantities
from prspec.verify.probes import Probe
from prspec.verify.reference.evaluator import Branches, Neighbourhood
from prspec.verify.reference.numbers import Undefined
from prspec.verify.reference.weighted import Sample


def _loss_reach(problem: Problem, probe: Probe) -> float:
    return problem.loss(probe.weights, with_gradient=False).reach


def _score_reach(problem: Problem, probe: Probe) -> float:
    return problem.outputs("scores", probe.weights, problem.score_count)[1]


@dataclass(frozen=True)
class Check:
    subject: str
    found: Callable[[Problem, Probe], Quantities]
    expected: Callable[[Probe], Quantities]
    #: The formula whose domain the probes must lie in.
    output: str = "loss"
    #: Measures a probe, so that it can be stretched to extreme inputs; None to leave those out.
    reach: Callable[[Problem, Probe], float] | None = _loss_reach
    #: How many of a probe's visits `reach` measures; None for all.
    reach_visits: int | None = None


def _each_visit(probe: Probe, values: Callable[[Sample], list[Any]]) -> list[Any]:
    known = {place: values(probe.samples[place]) for place in set(probe.visits)}
    return [value for place in probe.visits for value in known[place]]


def _elements(probe: Probe, names: list[str]) -> list[Any]:
    reference = probe.reference

    def values(sample: Sample) -> list[Any]:
        at = reference.at([*probe.weights], sample)
        found = (at.element(name, p) for name in names for p in reference.positions(name))
        return [*map(reference.arithmetic.real, found)]

    return _each_visit(probe, values)


def with_reach(check: Check, watched: Sequence[str]) -> Check:
    """Also check that the reach covers the `watched` values, since limits are enforced by it."""

    def largest(probe: Probe) -> Any:
        named = [name for name in watched if name in probe.shapes.spec.formulas]
        first = replace(probe, visits=probe.visits[: check.reach_visits])
        return max(map(abs, _elements(first, named)), default=0)

    def found(problem: Problem, probe: Probe) -> Quantities:
        assert check.reach is not None
        reach = check.reach(problem, probe)
        # A part of a formula has no name that the reference knows, and may be larger.
        complete = all(name in probe.shapes.spec.formulas for name in watched)
        reach = reach if complete else min(reach, float(largest(probe)))
        return {**check.found(problem, probe), "the reach": [reach]}

    return replace(
        check,
        found=found,
        expected=lambda probe: {**check.expected(probe), "the reach": [largest(probe)]},
    )


def _scores_found(problem: Problem, probe: Probe) -> Quantities:
    scores = problem.outputs("scores", probe.weights, problem.score_count)[0]
    return {"g": scores.T.ravel().tolist()}


def _scores_expected(probe: Probe) -> Quantities:
    return {"g": _elements(probe, ["g"])}


def _prediction_names(probe: Probe) -> list[str]:
    return [formula.name for formula in prediction_outputs(probe.shapes.spec)]


def _predictions(problem: Problem, probe: Probe) -> Any:
    height = len(_prediction_names(probe)) * problem.score_count
    return problem.outputs("predictions", probe.weights, height)


def _one_by_one(name: str, values: list[Any]) -> Quantities:
    return {f"{name} ({place + 1} of {len(values)})": [value] for place, value in enumerate(values)}


def _loss_found(problem: Problem, probe: Probe) -> Quantities:
    value, gradient, _ = problem.loss(probe.weights)
    return {
        "the loss": [value, problem.loss(probe.weights, with_gradient=False).value],
        "the loss's gradient": (probe.directions @ gradient).tolist(),
    }


def _near_loss(probe: Probe) -> Any:
    reference = probe.reference
    scale = 1 / reference.constants["n"] if reference.spec.reduce == "mean" else 1
    return reference.near([*probe.weights], probe.merged, scale, 0)


def _loss_expected(probe: Probe) -> Quantities:
    near = _near_loss(probe)
    slopes = [near.slope(direction.tolist()) for direction in probe.directions]
    return {"the loss": [near.value] * 2, "the loss's gradient": slopes}


def _curvatures(probe: Probe, near: Any) -> list[Any]:
    along = probe.random(probe.shapes.count).tolist()
    return [near.curvature(direction.tolist(), along) for direction in probe.directions]


def _product(probe: Probe, times: Callable[[Any, Any], Any]) -> list[float]:
    return [*(probe.directions @ times(probe.weights, probe.random(probe.shapes.count)))]


def _near_penalty(probe: Probe) -> Any:
    return probe.reference.near([*probe.weights], [], 0, 1)


def _partly(problem: Problem) -> Problem:
    """The problem with a share of the penalty other than 1, which is taken back out below."""
    return Problem(problem.kernels, problem.shapes, problem.constants, problem.samples, share=0.25)


def _penalty_found(problem: Problem, probe: Probe) -> Quantities:
    value, gradient, _ = _partly(problem).penalty(probe.weights)
    slopes = 4 * probe.directions @ gradient
    return {"the penalty": [4 * value], "the penalty's gradient": slopes.tolist()}


def _penalty_expected(probe: Probe) -> Quantities:
    near = _near_penalty(probe)
    slopes = [near.slope(direction.tolist()) for direction in probe.directions]
    return {"the penalty": [near.value], "the penalty's gradient": slopes}


def _lengths(probe: Probe) -> list[float]:
    """Of each visit's direction, so that a kernel cannot take another's."""
    return [1 + visit / 8 for visit in range(len(probe.visits))]


def _predictors(problem: Problem, probe: Probe) -> Floats:
    if has_design(problem):
        return Design(problem).all_predictors(probe.weights)
    return problem.outputs("scores", probe.weights, problem.score_count)[0]


def _predictor_reach(problem: Problem, probe: Probe) -> float:
    return float(np.abs(_predictors(problem, probe)).max())


def _terms_found(problem: Problem, probe: Probe) -> Quantities:
    predictors = _predictors(problem, probe)
    along = np.outer(probe.random(len(predictors)), _lengths(probe))
    terms = problem.loss_terms(problem.samples.rows, predictors, along)
    return dict(zip(_TERMS, (term.T.ravel().tolist() for term in terms), strict=True))


_TERMS = ("the loss", "the loss's slope in g", "the loss's curvature in g")


def _terms_expected(probe: Probe) -> Quantities:
    structure = structure_of(probe.shapes.spec)
    assert structure.split is not None
    reference = replace(probe.reference, spec=structure.split)
    names = (predictor.formula.name for predictor in structure.predictors)
    scores = [(name, position) for name in names for position in reference.positions(name)]
    units, along = np.eye(len(scores)).tolist(), probe.random(len(scores)).tolist()
    near = {
        id(sample): reference.near_elements([*probe.weights], sample, ("loss", ()), scores)
        for sample in probe.samples
    }
    bends = _each_visit(probe, lambda s: [near[id(s)].curvature(unit, along) for unit in units])
    columns = (
        _each_visit(probe, lambda s: [near[id(s)].value]),
        _each_visit(probe, lambda s: [near[id(s)].slope(unit) for unit in units]),
        [*map(operator.mul, bends, np.repeat(_lengths(probe), len(units)).tolist())],
    )
    return dict(zip(_TERMS, columns, strict=True))


def _design_found(problem: Problem, probe: Probe) -> Quantities:
    design, whole = Design(problem), slice(None)
    (Y, rows), along = design.matrix(whole, probe.weights), probe.random(problem.size)
    return {"Y·v": Y.times(rows, design.coefficients(along, change=True)[0]).T.ravel().tolist()}


def _design_expected(probe: Probe) -> Quantities:
    reference, along = probe.reference, probe.random(probe.shapes.count).tolist()

    def slope(sample: Sample, position: tuple[int, ...]) -> Any:
        def score(point: Sequence[Any], branches: Branches) -> Any:
            return reference.at(point, sample, branches).element("g", position)

        return Neighbourhood(reference.arithmetic, score, [*probe.weights]).slope(along)

    positions = reference.positions("g")
    return {"Y·v": _each_visit(probe, lambda sample: [slope(sample, p) for p in positions])}


def _structure_found(problem: Problem, probe: Probe) -> Quantities:
    """The loss and the penalty as the solvers put them together from the exported facts."""
    penalty, spec, found = Penalty(problem), problem.spec, {}
    if not penalty.general:
        found["the penalty, from its parts"] = [penalty.at(probe.weights)[0]]
    if penalty.l1 is not None and not penalty.kinked:
        found["the penalty's absolute values"] = [float(penalty.l1 @ np.abs(probe.weights))]
    if problem.facts.linear and has_design(problem):
        design = Design(problem)
        predictors = design.all_predictors(probe.weights)
        found["the linear score"] = predictors[: problem.score_count].T.ravel().tolist()
        shift = probe.random(1) if ignores_common_shift(spec) else 0
        losses = problem.loss_terms(problem.samples.rows, predictors + shift).loss
        found["the loss of the predictors"] = losses.tolist()
        if problem.facts.kinks:
            pieces = design.hinges.smoothed(slice(None), predictors[0], 1e-150)[0]
            found["the loss, from its pieces"] = pieces.tolist()
    return found


def _structure_expected(probe: Probe) -> Quantities:
    losses, near = _elements(probe, ["loss"]), _near_penalty(probe)
    # Every smooth part cancels from a second difference across 0, and absolute values do not.
    tiny = probe.reference.arithmetic.mp.mpf(1e-40)
    points = ([side * tiny * weight for weight in probe.weights] for side in (-1, 0, 1))
    try:
        left, middle, right = (probe.reference.near(point, [], 0, 1).value for point in points)
    except Undefined:
        left = middle = right = 0
    return {
        "the penalty, from its parts": [near.value],
        "the penalty's absolute values": [(left + right - 2 * middle) / tiny / 2],
        "the linear score": _elements(probe, ["g"]),
        "the loss of the predictors": losses,
        "the loss, from its pieces": losses,
    }


CHECKS = {
    "scores": Check("the scores g", _scores_found, _scores_expected, "g", _score_reach),
    "predictions": Check(
        "the predictions",
        lambda problem, probe: _one_by_one("prediction", [*_predictions(problem, probe)[0].T.flat]),
        lambda probe: _one_by_one("prediction", _elements(probe, _prediction_names(probe))),
        "g",
        lambda problem, probe: _predictions(problem, probe)[1],
    ),
    "loss_gradient": Check("the loss and its gradient", _loss_found, _loss_expected),
    "hessian_product": Check(
        "the loss's Hessian times a vector",
        lambda problem, probe: {"H @ v": _product(probe, problem.loss_product)},
        lambda probe: {"H @ v": _curvatures(probe, _near_loss(probe))},
    ),
    "penalty_gradient": Check(
        "the penalty and its gradient", _penalty_found, _penalty_expected, "penalty", None
    ),
    "penalty_product": Check(
        "the penalty's Hessian times a vector",
        lambda problem, probe: {
            "H @ v": [4 * u for u in _product(probe, _partly(problem).penalty_product)]
        },
        lambda probe: {"H @ v": _curvatures(probe, _near_penalty(probe))},
        "penalty",
        None,
    ),
    "loss_terms": Check(
        "the loss's slope and curvature in g", _terms_found, _terms_expected, reach=_predictor_reach
    ),
    "design": Check("Y in H = YᵀDY", _design_found, _design_expected, "g", None),
    "structure": Check(
        "the criterion's structure", _structure_found, _structure_expected, reach=None
    ),
}
