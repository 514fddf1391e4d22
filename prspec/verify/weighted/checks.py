"""For each kernel that leaves the weights alone: what it gives, and what the formulas say."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import interface
from prspec.kernels.design.design import Design, has_design
from prspec.kernels.forms import of_constraint
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Problem
from prspec.language.invariance import ignores_common_shift
from prspec.language.predictions import prediction_outputs
from prspec.language.structure import structure_of
from prspec.language.syntax import names_in, needed_for
from prspec.verify.compare import Quantities, separately
from prspec.verify.reference.evaluator import Branches, Neighbourhood
from prspec.verify.reference.numbers import Undefined
from prspec.verify.reference.weighted import Sample
from prspec.verify.weighted.cases import Case


def _largest_in_loss(problem: Problem, case: Case) -> float:
    return problem.loss(case.weights, with_gradient=False).max_score


@dataclass(frozen=True)
class Check:
    subject: str
    #: Only what is found is compared.
    found: Callable[[Problem, Case], Quantities]
    expected: Callable[[Case], Quantities]
    #: The formula whose domain the cases must lie in.
    output: str = "loss"
    #: The largest pre-activation, by which a case is stretched; None to leave out extreme inputs.
    largest: Callable[[Problem, Case], float] | None = _largest_in_loss
    #: How many of a case's visits `largest` measures; None for all.
    measured_visits: int | None = None

    def watching(self, watched: Sequence[str]) -> "Check":
        """Also check that `largest` covers these values, since ranges are enforced by it."""
        key = "the largest pre-activation"

        def true(case: Case) -> Any:
            named = [name for name in watched if name in case.shapes.spec.formulas]
            first = replace(case, visits=case.visits[: self.measured_visits])
            return max(map(abs, first.elements(named)), default=0)

        def found(problem: Problem, case: Case) -> Quantities:
            assert self.largest is not None
            largest = self.largest(problem, case)
            # A part of a formula has no name that the reference knows, and may be larger.
            if not all(name in case.shapes.spec.formulas for name in watched):
                largest = min(largest, float(true(case)))
            return {**self.found(problem, case), key: [largest]}

        return replace(
            self, found=found, expected=lambda case: {**self.expected(case), key: [true(case)]}
        )


def _scores(problem: Problem, case: Case) -> tuple[Floats, float]:
    return problem.outputs(interface.SCORES, case.weights, problem.score_count)


def _prediction_names(case: Case) -> list[str]:
    return [formula.name for formula in prediction_outputs(case.shapes.spec)]


def _predictions(problem: Problem, case: Case) -> tuple[Floats, float]:
    height = len(_prediction_names(case)) * problem.score_count
    return problem.outputs(interface.PREDICTIONS, case.weights, height)


def _near(case: Case, part: str) -> Neighbourhood:
    """The loss or the penalty, as a function of the weights."""
    reference = case.reference
    if part == "penalty":
        return reference.near([*case.weights], [], 0, 1)
    scale = 1 / reference.constants["n"] if reference.spec.reduce == "mean" else 1
    return reference.near([*case.weights], case.merged, scale, 0, 1)


def _derivative_checks(part: str, product: str) -> dict[str, Check]:
    """Of the loss or the penalty. A share other than 1 shows that the penalty's kernels heed it."""
    is_loss = part == "loss"
    share, largest = (1, _largest_in_loss) if is_loss else (0.25, None)

    def shared(whole: Problem) -> Problem:
        parts = whole.kernels, whole.shapes, whole.constants, whole.samples
        return whole if is_loss else Problem(*parts, share=share)

    def gradient_found(problem: Problem, case: Case) -> Quantities:
        value, gradient, _ = (problem.loss if is_loss else shared(problem).penalty)(case.weights)
        alone = problem.loss(case.weights, with_gradient=False).value if is_loss else value
        slopes = case.directions @ gradient / share
        return {f"the {part}": [value / share, alone / share], f"the {part}'s gradient": slopes}

    def gradient_expected(case: Case) -> Quantities:
        near = _near(case, part)
        slopes = [near.slope(direction) for direction in case.directions.tolist()]
        return {f"the {part}": [near.value] * 2, f"the {part}'s gradient": slopes}

    def product_found(problem: Problem, case: Case) -> Quantities:
        times = problem.loss_product if is_loss else shared(problem).penalty_product
        return {"H @ v": case.directions @ times(case.weights, case.random(problem.size)) / share}

    def product_expected(case: Case) -> Quantities:
        near, along = _near(case, part), case.random(case.shapes.count).tolist()
        return {"H @ v": [near.curvature(unit, along) for unit in case.directions.tolist()]}

    first, second = f"the {part} and its gradient", f"the {part}'s Hessian times a vector"
    return {
        f"{part}_gradient": Check(first, gradient_found, gradient_expected, part, largest),
        product: Check(second, product_found, product_expected, part, largest),
    }


def _lengths(case: Case) -> list[float]:
    """Of each visit's direction, so that a kernel cannot take another's."""
    return [1 + visit / 8 for visit in range(len(case.visits))]


def _predictors(problem: Problem, case: Case) -> Floats:
    linear = has_design(problem)
    return Design(problem).all_predictors(case.weights) if linear else _scores(problem, case)[0]


def _terms_found(problem: Problem, case: Case) -> Quantities:
    predictors = _predictors(problem, case)
    along = np.outer(case.random(len(predictors)), _lengths(case))
    terms = problem.loss_terms(problem.samples.rows, predictors, along)
    return dict(zip(_TERMS, (term.T.ravel().tolist() for term in terms), strict=True))


_TERMS = ("the loss", "the loss's slope in g", "the loss's curvature in g")


def _terms_expected(case: Case) -> Quantities:
    structure = structure_of(case.shapes.spec)
    assert structure.split is not None
    reference = replace(case.reference, spec=structure.split)
    names = (predictor.formula.name for predictor in structure.predictors)
    scores = [(name, position) for name in names for position in reference.positions(name)]
    units, along = np.eye(len(scores)).tolist(), case.random(len(scores)).tolist()
    near = {
        id(sample): reference.near_elements([*case.weights], sample, ("loss", ()), scores)
        for sample in case.samples
    }
    bends = case.each_visit(lambda s: [near[id(s)].curvature(unit, along) for unit in units])
    columns = (
        case.each_visit(lambda s: [near[id(s)].value]),
        case.each_visit(lambda s: [near[id(s)].slope(unit) for unit in units]),
        [*map(operator.mul, bends, np.repeat(_lengths(case), len(units)).tolist())],
    )
    return dict(zip(_TERMS, columns, strict=True))


def _design_found(problem: Problem, case: Case) -> Quantities:
    design, whole = Design(problem), slice(None)
    (Y, rows), along = design.matrix(whole, case.weights), case.random(problem.size)
    return {"Y·v": Y.times(rows, design.coefficients(along, change=True)[0]).T.ravel().tolist()}


def _design_expected(case: Case) -> Quantities:
    reference, along = case.reference, case.random(case.shapes.count).tolist()

    def slope(sample: Sample, position: tuple[int, ...]) -> Any:
        def score(point: Sequence[Any], branches: Branches) -> Any:
            return reference.at(point, sample, branches).element("g", position)

        return Neighbourhood(reference.arithmetic, score, [*case.weights]).slope(along)

    positions = reference.positions("g")
    return {"Y·v": case.each_visit(lambda sample: [slope(sample, p) for p in positions])}


_BROKEN = "the number of constraints that are broken"


def _constraints_expected(case: Case) -> Quantities:
    """A mean in a constraint has become statistics, which a probe draws at random."""
    spec, at, broken = case.shapes.spec, case.reference.at([*case.weights], None), 0
    means = {formula.name for formula in spec.constraint_means}
    expected = {}
    for constraint in spec.constraints:
        formula, holds = constraint.formula, constraint.condition
        reads = needed_for(spec.formulas.values(), *names_in(formula.body))
        body = constraint.linear if reads & means else formula.body
        places = np.ndindex(case.shapes.shape(formula))
        bounds = (dict(zip(formula.indices, place, strict=True)) for place in places)
        rows = [
            at.arithmetic.real(at.value(body, b)) for b in bounds if not holds or at.holds(holds, b)
        ]
        expected[f"the sides of `{formula.name}`"] = [len(rows), *rows]
        broken += sum(row != 0 if constraint.is_equality else row > 0 for row in rows)
    return {**expected, _BROKEN: [broken]}


def _structure_found(problem: Problem, case: Case) -> Quantities:
    """The loss and the penalty as the solvers put them together from the exported facts."""
    penalty, spec, found = Penalty(problem), problem.spec, {}
    if penalty.has_norms or not penalty.general:
        found["the penalty, from its parts"] = [penalty.at(case.weights)[0]]
    for constraint in spec.constraints:
        forms = of_constraint(constraint, problem.shapes, problem.constants)
        terms = forms.coefficient * case.weights[forms.column]
        rows = np.bincount(forms.row, terms, len(forms.offset)) - forms.offset
        found[f"the sides of `{constraint.formula.name}`"] = [len(rows), *rows.tolist()]
    if spec.constraints and case.kind == "ordinary":
        part = penalty.nonsmooth
        found[_BROKEN] = [int(part.violated(case.weights).sum()) if part else 0]
    if penalty.l1 is not None and not (penalty.kinked or penalty.has_norms):
        found["the penalty's absolute values"] = [float(penalty.l1 @ np.abs(case.weights))]
    if spec.grouped and has_design(problem):
        found["the linear score"] = Design(problem).all_predictors(case.weights)[0].tolist()
    elif problem.facts.linear and has_design(problem):
        design = Design(problem)
        predictors = design.all_predictors(case.weights)
        if structure_of(spec).link == "identity":
            found["the linear score"] = predictors[: problem.score_count].T.ravel().tolist()
        shift = case.random(1) if ignores_common_shift(spec) else 0
        losses = problem.loss_terms(problem.samples.rows, predictors + shift).loss
        found["the loss of the predictors"] = losses.tolist()
        if problem.facts.kinks:
            pieces = design.hinges.smoothed(slice(None), predictors[0], 1e-150)[0]
            found["the loss, from its pieces"] = pieces.tolist()
    return found


def _structure_expected(case: Case) -> Quantities:
    losses, near = case.elements(["loss"]), _near(case, "penalty")
    # Every smooth part cancels from a second difference across 0, and absolute values do not.
    tiny = case.reference.arithmetic.mp.mpf(1e-40)
    points = ([side * tiny * weight for weight in case.weights] for side in (-1, 0, 1))
    try:
        left, middle, right = (case.reference.near(point, [], 0, 1).value for point in points)
    except Undefined:
        left = middle = right = 0
    return {
        **_constraints_expected(case),
        "the penalty, from its parts": [near.value],
        "the penalty's absolute values": [(left + right - 2 * middle) / tiny / 2],
        "the linear score": case.elements(["g"])
        if structure_of(case.shapes.spec).link == "identity"
        else [],
        "the loss of the predictors": losses,
        "the loss, from its pieces": losses,
    }


def _means_check() -> Check:
    """J's terms in means, as they are put together from the Lagrangian's kernels."""
    parts = _derivative_checks("loss", "product").values()
    return Check(
        "the means of weights, with their gradient and Hessian",
        lambda problem, case: dict(
            item for part in parts for item in part.found(problem, case).items()
        ),
        lambda case: dict(item for part in parts for item in part.expected(case).items()),
        largest=None,
    )


def _groups_found(problem: Problem, case: Case) -> Quantities:
    """For each sample; one that is visited twice has the sum of both visits' slopes."""
    scores, along = _predictors(problem, case)[0], case.random(len(case.samples))
    _, value, slopes = problem.groups.at(scores)
    bends = problem.groups.curvature(scores)(along[[*case.visits]])
    visited = sorted(set(case.visits))
    return {
        "the loss": [value],
        **{
            name: np.bincount(case.visits, v)[visited].tolist()
            for name, v in zip(_TERMS[1:], (slopes, bends), strict=True)
        },
    }


def _groups_expected(case: Case) -> Quantities:
    reference, samples = case.reference, case.merged
    numbers, scale = (
        reference.arithmetic,
        1 / reference.constants["n"] if reference.spec.reduce == "mean" else 1,
    )
    scores = [reference.at([*case.weights], sample).element("g") for sample in samples]

    def total(offsets: Sequence[Any], branches: Branches) -> Any:
        rows, found = reference.together([*case.weights], samples, branches), numbers.zero
        for row, score, offset in zip(rows, scores, offsets, strict=True):
            row.known["g", ()] = numbers.add(score, offset)
        for row, sample in zip(rows, samples, strict=True):
            found = numbers.add(
                found, numbers.multiply(numbers.mp.mpf(scale) * sample.weight, row.element("loss"))
            )
        return found

    near, units = Neighbourhood(numbers, total, [0] * len(samples)), np.eye(len(samples)).tolist()
    along = case.random(len(case.samples))[sorted(set(case.visits))].tolist()
    columns = [near.value], [*map(near.slope, units)], [near.curvature(u, along) for u in units]
    return dict(zip(_TERMS, columns, strict=True))


def _score_changes(problem: Problem, case: Case) -> Quantities:
    both = np.append(case.weights, case.random(problem.size))
    return {"Y·v": problem.outputs(interface.SCORE_CHANGES, both, 1)[0][0].tolist()}


CHECKS = {
    "groups": Check(
        "the loss over groups, with its slopes and curvature in g",
        _groups_found,
        _groups_expected,
        largest=lambda problem, case: float(np.abs(_predictors(problem, case)).max()),
    ),
    "score_changes": Check(
        "the change of g along a direction", _score_changes, _design_expected, "g", None
    ),
    "means": _means_check(),
    "scores": Check(
        "the scores g",
        lambda problem, case: {"g": _scores(problem, case)[0].T.ravel()},
        lambda case: {"g": case.elements(["g"])},
        "g",
        lambda problem, case: _scores(problem, case)[1],
    ),
    "predictions": Check(
        "the predictions",
        lambda problem, case: separately("prediction", _predictions(problem, case)[0].T.flat),
        lambda case: separately("prediction", case.elements(_prediction_names(case))),
        "g",
        lambda problem, case: _predictions(problem, case)[1],
    ),
    **_derivative_checks("loss", "hessian_product"),
    **_derivative_checks("penalty", "penalty_product"),
    "loss_terms": Check(
        "the loss's slope and curvature in g",
        _terms_found,
        _terms_expected,
        largest=lambda problem, case: float(np.abs(_predictors(problem, case)).max()),
    ),
    "design": Check("Y in H = YᵀDY", _design_found, _design_expected, "g", None),
    "structure": Check(
        "the criterion's structure", _structure_found, _structure_expected, largest=None
    ),
}
