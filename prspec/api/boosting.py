"""A spec's loss as a custom objective for XGBoost and LightGBM, whose trees then stand for g."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from prspec.arrays import Floats, Vector, digest
from prspec.data.batch import Batch
from prspec.errors import DataError, SpecError, TrainingError
from prspec.kernels import interface
from prspec.kernels.columns import check_columns, columns_of
from prspec.kernels.constants import given_arrays
from prspec.kernels.problem import LossTerms, Problem
from prspec.kernels.samples import Samples
from prspec.kernels.statistics import statistics_of
from prspec.language import Spec, WeightedSpec
from prspec.language.invariance import ignores_common_shift
from prspec.language.model import Value
from prspec.language.sizes import FEATURES, TERMS
from prspec.language.structure import structure_of
from prspec.language.syntax import needed_for
from prspec.training.build import kernels_of
from prspec.training.inputs import group_numbers, numbers, with_columns
from prspec.training.problems import constants_for, problem_for

Library = Literal["xgboost", "lightgbm"]
Curvature = Literal["safe", "exact"] | float

#: Keeps a leaf's sum of curvatures, by which its value is divided, above zero.
_LEAST_CURVATURE = 1e-16
#: Times the median curvature: a row that is fitted exactly must not hold its whole leaf still.
_STIFFEST = 4
#: Hessian products for the curvatures of a loss over groups. Groups of this size get exact ones.
_PROBES = 16


class Objective:
    """Called as `f(scores, dataset)` by the native interfaces, or as `f(y, scores, weight)`.

    LightGBM's estimators add the sizes of their groups.
    """

    def __init__(
        self,
        spec: Spec,
        library: Library,
        constants: Mapping[str, object] | None = None,
        curvature: Curvature = "safe",
        columns: Mapping[str, ArrayLike] | None = None,
        groups: ArrayLike | None = None,
    ) -> None:
        if library not in ("xgboost", "lightgbm"):
            raise DataError(f"the library must be 'xgboost' or 'lightgbm', not {library!r}")
        constant = isinstance(curvature, Real) and 0 < float(curvature) < math.inf
        if not constant and curvature not in ("safe", "exact"):
            raise DataError(
                f"`curvature` must be 'safe', 'exact' or a positive number, not {curvature!r}"
            )
        # A margin loss is 0 or close to it for most rows, which leaves "safe" nothing to go by.
        substitutes = (
            constant or (curvature == "safe" and spec.task == "regression") or spec.grouped
        )
        self.spec = _with_loss_of_scores(spec, needs_curvature=not substitutes)
        if spec.several_targets and library == "lightgbm":
            raise SpecError(
                f"several targets, as `{spec.name}` has, are not supported by LightGBM. "
                "XGBoost takes them."
            )
        self.library = library
        self.constants: dict[str, Value] = {
            **spec.constants_with(constants),
            **given_arrays(spec, constants),
        }
        self.curvature = curvature
        self._columns = _columns_read(self.spec, columns or {})
        self._groups = None if groups is None else group_numbers(groups, np.size(groups))
        #: Of the labels that the columns and groups were first used with.
        self._labels_seen: str | None = None

    def __repr__(self) -> str:
        return f"prspec.load({self.spec.name!r}).objective({self.library!r})"

    def __call__(
        self, first: Any, second: Any, sample_weight: Any = None, group: Any = None
    ) -> tuple[Any, Any]:
        """Each sample's slope and curvature in its scores, times its weight."""
        problem, scores, weight = self._bind(first, second, sample_weight, group)
        exact = (_group_terms if self.spec.grouped else _diagonal_terms)(problem, scores)
        if self.spec.several_targets:  # each has its share of the row's loss
            exact = exact._replace(loss=exact.loss / len(scores))
        slope, curvature = self._for_trees(exact, weight > 0)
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
        regression = self.spec.task == "regression" and counted.any() and not self.spec.grouped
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
        sloping = counted & (exact.slope != 0)
        straight = sloping & (exact.curvature <= 0)
        if not (regression and 2 * straight.sum() > sloping.sum()):
            return exact.slope, curvature
        # The substitutes are in units of 1/target, while the libraries' least leaf and their ridge
        # expect about 1 a row. A common factor leaves the steps as they are.
        typical = np.median(curvature[sloping])
        return exact.slope / typical, np.minimum(curvature / typical, _STIFFEST)

    def start(self, y: Any, sample_weight: Any = None) -> Any:
        """The constant score with the least loss: a number, or with `g[c]`, one for each c."""
        from prspec.solvers import constant

        spec, several = self.spec, self.spec.several_targets
        y = numbers(y, (len(y), np.size(y) // len(y)) if several else (np.size(y),), "the labels")
        weight = _weights(sample_weight, y.shape[:1])
        if not weight.any():
            raise DataError("no sample has a weight above 0, so there is nothing to start from")
        cases = [_distinct(column, weight) for column in y.reshape(len(y), -1).T]
        labels, totals = cases[0]
        count = max(2, int(labels[-1]) + 1) if spec.task == "multiclass" else len(cases)
        least = max(2, count) if spec.task == "multiclass" else 2 * (spec.task != "regression")
        if any(len(own) < least for own, _ in cases):
            raise DataError("a class has no sample, so its best score would be minus infinity")
        if spec.grouped and ignores_common_shift(spec):
            return 0.0
        if not (
            several or self._columns or spec.grouped
        ):  # the rows with one label then have one loss
            y, weight = labels, totals
        problem = self._bind(y, np.zeros((len(y), count)), weight)[0]
        rows = np.flatnonzero(weight).astype(np.uint32)
        limit, shares = _limit(problem), weight[rows] / weight.sum()

        def mean(scores: Floats) -> tuple[float, Floats]:
            spread = np.repeat(scores[:, None], len(rows), axis=1)
            with np.errstate(all="ignore"):
                if spec.grouped:
                    each, _, slopes = problem.groups.at(spread[0])
                    value, slope = float(each @ shares), slopes.sum(keepdims=True) / weight.sum()
                else:
                    terms = problem.loss_terms(rows, spread)
                    value, slope = float(terms.loss @ shares), terms.slope @ shares
            if math.isfinite(value) and np.abs(scores).max() <= limit:
                return value, slope
            return math.inf, np.full(count, math.nan)

        if spec.task == "multiclass":
            return constant.best_scores(mean, totals)
        if several:
            return constant.best_for_each(mean, y[rows], weight[rows])
        order = rows[np.argsort(y[rows])]
        return constant.best_score(mean, y[order], weight[order])

    def mean_loss(
        self, first: Any, second: Any, sample_weight: Any = None, group: Any = None
    ) -> Any:
        """The loss as an evaluation metric, in the form that the calling interface expects."""
        problem, scores, weight = self._bind(first, second, sample_weight, group)
        rows = problem.samples.rows
        if self.spec.grouped:
            value = problem.groups.at(scores[0, rows]).total / float(weight.sum())
        else:
            loss = problem.loss_terms(rows, scores).loss
            value = float(np.average(np.where(weight > 0, loss, 0), weights=weight))
        if self.library == "lightgbm":
            return "mean_loss", value, False
        return ("mean_loss", value) if _is_dataset(second) else value

    def _coupling(self, classes: int) -> float:
        """The classes' trees ignore each other. Each library makes up for it with this factor."""
        if self.spec.task != "multiclass":
            return 1
        return 2 if self.library == "xgboost" else classes / (classes - 1)

    def _bind(
        self, first: Any, second: Any, weight: Any, sizes: Any = None
    ) -> tuple[Problem, Floats, Floats]:
        """The problem for these labels, the scores with a column for each sample, and weights."""
        labels, scores = first, second
        if _is_dataset(second):
            labels, scores, weight = second.get_label(), first, second.get_weight()
            sizes = second.get_group() if hasattr(second, "get_group") else None
        sizes = np.asarray(() if sizes is None else sizes, np.int64)
        if len(sizes) and self.library == "xgboost" and np.size(weight) == len(sizes):
            weight = np.repeat(weight, sizes)  # it weights whole groups
        spec = self.spec
        if spec.several_targets and np.size(labels) == np.size(scores):
            labels = np.reshape(labels, (len(scores), -1))  # XGBoost gives them flat
        shape = (len(labels), *np.shape(labels)[1:2] * spec.several_targets)
        labels, weight = numbers(labels, shape, "the labels"), _weights(weight, shape[:1])
        if np.shape(scores)[:1] != shape[:1] or labels.ndim != 1 + spec.several_targets:
            raise DataError(
                f"there are {labels.size} labels for scores of shape {np.shape(scores)}"
            )
        scores = np.asarray(scores, np.float64).reshape(len(labels), -1).T
        count = len(scores) if spec.several_targets else max(2, len(scores))
        # The loss reads no feature, but the discriminant's shapes must still be possible.
        width = max([1, *(least for least, _ in spec.least_sizes.values()), *self._widths()])
        X, target = np.broadcast_to(0.0, (len(labels), width)), _target(spec, labels, len(scores))
        self._check_rows(labels)
        columns = self._columns_for(Batch.of(X, weight=weight), count)
        constants = constants_for(spec, self.constants, width, count)
        samples = Samples.of(X, target, weight if spec.grouped else None, columns=columns)
        if spec.grouped and (self._groups is not None or len(sizes)):
            own = np.repeat(np.arange(len(sizes)), sizes) if self._groups is None else self._groups
            samples = replace(samples, group=group_numbers(own, len(labels)))
        problem = replace(problem_for(spec, constants, samples, count), scale=1.0)
        if _read_by_loss(spec) & {formula.name for formula in spec.statistics}:
            weighted = Samples.of(X, target, weight, columns=columns)
            found = statistics_of(problem_for(spec, constants, weighted, count))
        else:
            found = {f.name: np.ones(problem.shapes.shape(f)) for f in spec.statistics}
        problem = problem.with_constants({**found, "n": float(weight.sum())})
        problem.check_range(float(np.abs(scores).max()), _limit(problem), "while boosting")
        return problem, scores, weight

    def _widths(self) -> Iterator[int]:
        """The numbers of features that the lists among the constants have values for."""
        for name, array in self.spec.arrays.items():
            shape = np.shape(self.constants.get(name, 0.0))
            for size, length in zip(array.formula.shape, shape, strict=False):
                if size in (FEATURES, TERMS):
                    yield length - (size == TERMS)

    def _check_rows(self, labels: Floats) -> None:
        """A library hands one function its training set and its validation sets alike."""
        given = *self._columns.values(), self._groups
        if lengths := {len(values) for values in given if values is not None and values.ndim}:
            seen = digest(labels.astype(np.float32))  # as the libraries hold them
            if lengths != {len(labels)} or self._labels_seen not in (None, seen):
                raise DataError(
                    "this objective's `columns` or `groups` belong to other rows. Make one for "
                    "each data set, and score a validation set with the `mean_loss` of its own."
                )
            self._labels_seen = seen

    def _columns_for(self, batch: Batch, count: int) -> list[Floats]:
        """Those that the loss does not read are ones, which lie in every domain."""
        shapes = {c.name: (len(batch), *[count] * c.per_class) for c in self.spec.columns}
        batch = with_columns(batch, {n: np.ones(s) for n, s in shapes.items()} | self._columns)
        check_columns(self.spec.columns, count, batch)
        return columns_of(self.spec.columns, batch)


def _distinct(labels: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Those that have any weight, with their totals."""
    values, places = np.unique(labels, return_inverse=True)
    totals = np.bincount(places, weight).astype(np.float64)
    return values[totals > 0], totals[totals > 0]


def _read_by_loss(spec: WeightedSpec) -> set[str]:
    """Apart from what the trees stand for, which is g without any offset."""
    structure = structure_of(spec)
    own = structure.split if structure.split and structure.link == "offset" else spec
    # Statistics and formulas may read each other in turn.
    formulas = (*spec.statistics, *own.formulas.values()) * (1 + len(spec.statistics))
    return needed_for(
        formulas, "loss", given=[structure.score.formula.name if own is not spec else "g"]
    )


def _columns_read(spec: WeightedSpec, given: Mapping[str, ArrayLike]) -> dict[str, Vector]:
    names = [column.name for column in spec.columns]
    if not isinstance(given, Mapping) or given.keys() - {*names}:
        raise DataError(f"`columns` must be a dict of the spec's: {', '.join(names) or 'none'}")
    for name in (read := _read_by_loss(spec) & {*names}) - given.keys():
        raise DataError(
            f"the loss of `{spec.name}` reads the column `{name}`. Give it to `objective`, as in "
            f"columns={{'{name}': ...}}."
        )
    return {name: np.asarray(given[name]) for name in read}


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
    if spec.coupled:
        raise SpecError(
            f"boosting is not supported for `{spec.name}`, whose criterion has means of scores and "
            "so is no sum over the rows. It needs a `loss`."
        )
    link, columns = structure_of(spec).link, {column.name for column in spec.columns}
    if link == "other" or (link == "identity" and spec.needed_for("g") & columns):
        raise spec.formulas["g"].at.error(
            "boosting is not supported for this `g`",
            "The trees take the place of g, or of its linear part where it adds an offset.",
        )
    unseen = {"x", "y", "d", *(weight.name for weight in spec.weights)}
    if read := sorted(_read_by_loss(spec) & unseen):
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
    if not spec.several_targets and (score_count > 1) != (spec.task == "multiclass"):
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
    if spec.task != "multiclass":
        negative = -1 if labels.min() == -1 else 0
        known, wanted = (labels == 1) | (labels == negative), "0 and 1, or -1 and 1"
    else:
        known = (labels >= 0) & (labels < score_count) & (labels % 1 == 0)
        wanted = f"0 to {score_count - 1}"
    if not known.all():
        raise DataError(
            f"`{spec.name}` needs the labels {wanted}, not {labels.flat[known.argmin()]:g}"
        )
    return labels if spec.task == "multiclass" else np.where(labels == 1, 1.0, -1.0)


def _limit(problem: Problem) -> float:
    grouped = problem.spec.grouped
    return problem.limit_of_terms() if grouped else problem.kernel(interface.LOSS_TERMS).limit


def _group_terms(problem: Problem, scores: Floats) -> LossTerms:
    """A score moves other rows' losses too, so no loss is its own, to be brought to 0."""
    groups, rows, terms = problem.groups, problem.samples.rows, np.zeros((2, *scores.shape))
    own = scores[0, rows]
    terms[:, 0, rows] = (
        np.array([groups.at(own).slopes, groups.diagonal(own, _PROBES)]) / groups.shares
    )
    return LossTerms(np.zeros(scores.shape[1]), terms[0], terms[1])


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
