"""A spec's loss as a custom objective for XGBoost and LightGBM, whose trees then stand for g."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError, SpecError, TrainingError
from prspec.kernels import interface
from prspec.kernels.problem import LossTerms, Problem
from prspec.kernels.samples import Samples
from prspec.language import Spec, WeightedSpec
from prspec.training.build import kernels_of
from prspec.training.inputs import numbers
from prspec.training.weighted import problem_for

Library = Literal["xgboost", "lightgbm"]
Curvature = Literal["safe", "exact"] | float

#: Keeps a leaf's sum of curvatures, by which its value is divided, above zero.
_LEAST_CURVATURE = 1e-16
#: Times the median curvature: a row that is fitted exactly must not hold its whole leaf still.
_STIFFEST = 4


class Objective:
    """Called as `f(scores, dataset)` by the native interfaces, or as `f(y, scores, weight)`."""

    def __init__(
        self,
        spec: Spec,
        library: Library,
        constants: Mapping[str, float] | None = None,
        curvature: Curvature = "safe",
    ) -> None:
        if library not in ("xgboost", "lightgbm"):
            raise DataError(f"the library must be 'xgboost' or 'lightgbm', not {library!r}")
        constant = isinstance(curvature, Real) and 0 < float(curvature) < math.inf
        if not constant and curvature not in ("safe", "exact"):
            raise DataError(
                f"`curvature` must be 'safe', 'exact' or a positive number, not {curvature!r}"
            )
        # A margin loss is 0 or close to it for most rows, which leaves "safe" nothing to go by.
        substitutes = constant or (curvature == "safe" and spec.task == "regression")
        self.spec = _with_loss_of_scores(spec, needs_curvature=not substitutes)
        self.library = library
        self.constants = spec.constants_with(constants)
        self.curvature = curvature

    def __repr__(self) -> str:
        return f"prspec.load({self.spec.name!r}).objective({self.library!r})"

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> tuple[Any, Any]:
        """Each sample's slope and curvature in its scores, times its weight."""
        problem, scores, weight = self._bind(first, second, sample_weight)
        slope, curvature = self._for_trees(_diagonal_terms(problem, scores), weight > 0)
        with np.errstate(invalid="ignore"):
            terms = np.where(weight > 0, weight * np.array([slope, curvature]), 0)
        # Both libraries go on in float32.
        if not (usable := np.abs(terms) <= np.finfo(np.float32).max).all():
            row = int(usable.all(axis=(0, 1)).argmin())
            raise TrainingError(
                f"the loss of `{self.spec.name}` has no finite slope or curvature in row {row}, "
                f"at g = {scores[:, row].squeeze()}. Start from another score, or take "
                "smaller steps."
            )
        slope, curvature = terms[:, 0] if len(scores) == 1 else terms.transpose(0, 2, 1)
        return np.ascontiguousarray(slope), np.ascontiguousarray(curvature)

    def _for_trees(self, exact: LossTerms, counted: Any) -> tuple[Floats, Floats]:
        """The slope and the curvature that the library gets. `counted` marks the rows in use."""
        regression = self.spec.task == "regression" and counted.any()
        if self.curvature == "exact":
            return exact.slope, exact.curvature
        if self.curvature != "safe":
            slope = exact.slope
            if regression and np.ptp(slope[:, counted]) == 0:
                # All rows lie on one side of a straight loss. No split would gain anything, and
                # LightGBM would then stop for good, so the rows tell how far they have to go.
                with np.errstate(all="ignore"):
                    far = self.curvature * exact.loss / slope
                slope = np.where((slope != 0) & (exact.loss > 0), far, slope)
            return slope, np.full_like(slope, self.curvature)
        curvature = _positive(*exact) * self._coupling(len(exact.slope))
        sloping = counted & (exact.slope[0] != 0)
        straight = sloping & (exact.curvature[0] <= 0)
        if not (regression and 2 * straight.sum() > sloping.sum()):
            return exact.slope, curvature
        # The substitutes are in units of 1/target, while the libraries' least leaf and their ridge
        # expect about 1 a row. A common factor leaves the steps as they are.
        typical = np.median(curvature[0, sloping])
        return exact.slope / typical, np.minimum(curvature / typical, _STIFFEST)

    def start(self, y: Any, sample_weight: Any = None) -> Any:
        """The constant score with the least loss: a number, or with `g[c]`, one for each class."""
        from prspec.solvers import constant

        y = numbers(y, (np.size(y),), "the labels")
        labels, places = np.unique(y, return_inverse=True)
        totals = np.bincount(places, _weights(sample_weight, y.shape)).astype(np.float64)
        labels, totals = labels[totals > 0], totals[totals > 0]
        if not len(labels):
            raise DataError("no sample has a weight above 0, so there is nothing to start from")
        count = max(2, int(labels[-1]) + 1) if self.spec.task == "multiclass" else 1
        if self.spec.task != "regression" and len(labels) < max(2, count):
            raise DataError("a class has no sample, so its best score would be minus infinity")
        problem = self._bind(labels, np.zeros((len(labels), count)), totals)[0]
        limit, shares = problem.kernel(interface.LOSS_TERMS).limit, totals / totals.sum()

        def mean(scores: Floats) -> tuple[float, Floats]:
            spread = np.repeat(scores[:, None], len(labels), axis=1)
            terms = problem.loss_terms(problem.samples.rows, spread)
            with np.errstate(all="ignore"):
                value, slope = float(terms.loss @ shares), terms.slope @ shares
            if math.isfinite(value) and np.abs(scores).max() <= limit:
                return value, slope
            return math.inf, np.full(count, math.nan)

        if count > 1:
            return constant.best_scores(mean, totals)
        return constant.best_score(mean, labels, totals)

    def mean_loss(self, first: Any, second: Any, sample_weight: Any = None) -> Any:
        """The loss as an evaluation metric, in the form that the calling interface expects."""
        problem, scores, weight = self._bind(first, second, sample_weight)
        loss = problem.loss_terms(problem.samples.rows, scores).loss
        value = float(np.average(np.where(weight > 0, loss, 0), weights=weight))
        if self.library == "lightgbm":
            return "mean_loss", value, False
        return ("mean_loss", value) if _is_dataset(second) else value

    def _coupling(self, classes: int) -> float:
        """The classes' trees ignore each other. Each library makes up for it with this factor."""
        if classes == 1:
            return 1
        return 2 if self.library == "xgboost" else classes / (classes - 1)

    def _bind(self, first: Any, second: Any, weight: Any) -> tuple[Problem, Floats, Floats]:
        """The problem for these labels, the scores with a column for each sample, and weights."""
        labels, scores = first, second
        if _is_dataset(second):
            labels, scores, weight = second.get_label(), first, second.get_weight()
        labels = numbers(labels, (len(labels),), "the labels")
        weight = _weights(weight, labels.shape)
        if np.shape(scores)[:1] != labels.shape:
            raise DataError(
                f"there are {len(labels)} labels for scores of shape {np.shape(scores)}"
            )
        scores = np.asarray(scores, np.float64).reshape(len(labels), -1).T
        target = _target(self.spec, labels, len(scores))
        # The loss reads no feature, but the discriminant's shapes must still be possible.
        width = max([1, *(least for least, _ in self.spec.least_sizes.values())])
        samples = Samples.of(np.broadcast_to(0.0, (len(labels), width)), target)
        problem = problem_for(self.spec, self.constants, samples, max(2, len(scores)))
        problem = replace(problem, constants={**problem.constants, "n": float(weight.sum())})
        limit = problem.kernel(interface.LOSS_TERMS).limit
        problem.check_range(float(np.abs(scores).max()), limit, "while boosting")
        return problem, scores, weight


def _weights(given: Any, shape: tuple[int, ...]) -> Floats:
    """A library's data set has an empty array if there are none."""
    if given is None or not np.size(given):
        return np.ones(shape)
    return numbers(given, shape, "the sample weights", least=0)


def _is_dataset(given: Any) -> bool:
    return hasattr(given, "get_label")


def _with_loss_of_scores(spec: Spec, *, needs_curvature: bool) -> WeightedSpec:
    if not isinstance(spec, WeightedSpec):
        raise SpecError(f"`{spec.name}` has no `loss` in `g` to make an objective from")
    unseen = {"x", "y", "d", *(weight.name for weight in spec.weights)}
    if read := sorted(spec.needed_for("loss", given=["g"]) & unseen):
        raise spec.formulas["loss"].at.error(
            f"this loss reads `{read[0]}`, and a boosting objective sees only `g` and the target"
        )
    if needs_curvature and not kernels_of(spec).has(interface.HESSIAN_PRODUCT):
        remedy = "`curvature='safe'`" if spec.task == "regression" else "`curvature=1`"
        raise SpecError(
            f"the loss of `{spec.name}` has no curvature in `g`, and boosting divides by it. "
            f"Smooth the loss, or pass {remedy}."
        )
    return spec


def _target(spec: Spec, labels: Floats, score_count: int) -> Floats:
    if (score_count > 1) != (spec.task == "multiclass"):
        raise DataError(
            f"`{spec.name}` is a {spec.task} spec, and the booster has {score_count} "
            + (
                "score for each sample. Set `num_class`, or use a binary spec for two classes."
                if score_count == 1
                else "scores for each sample. Use a spec with `g[c]`, such as `softmax`."
            )
        )
    if spec.task == "regression":
        return labels
    if spec.task == "binary":
        negative = -1 if labels.min() == -1 else 0
        known, wanted = (labels == 1) | (labels == negative), "0 and 1, or -1 and 1"
    else:
        known = (labels >= 0) & (labels < score_count) & (labels % 1 == 0)
        wanted = f"0 to {score_count - 1}"
    if not known.all():
        raise DataError(f"`{spec.name}` needs the labels {wanted}, not {labels[known.argmin()]:g}")
    return np.where(labels == 1, 1.0, -1.0) if spec.task == "binary" else labels


def _diagonal_terms(problem: Problem, scores: Floats) -> LossTerms:
    curvature = np.empty_like(scores)
    for row, unit in enumerate(np.eye(len(scores))):
        direction = np.broadcast_to(unit[:, None], scores.shape).copy()
        terms = problem.loss_terms(problem.samples.rows, scores, direction)
        curvature[row] = terms.curvature[row]
    return terms._replace(curvature=curvature)


def _positive(loss: Floats, slope: Floats, curvature: Floats) -> Floats:
    """Where the loss is straight or concave, a Newton step would be endless or go uphill.

    There the curvature becomes its own size or, if that is larger, the one whose step ends where
    the tangent reaches a loss of 0. For Huber's loss, that is close to reweighted least squares.
    """
    with np.errstate(all="ignore"):
        substitute = np.maximum(-curvature, np.where(loss > 0, slope**2 / loss, 0))
    substitute[(substitute == 0) & (slope != 0)] = 1
    positive: Floats = np.maximum(np.where(curvature <= 0, substitute, curvature), _LEAST_CURVATURE)
    return positive
