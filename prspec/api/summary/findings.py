"""From a fitted model and its training rows to its coefficients, and to their errors."""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast, get_args

import numpy as np

from prspec.api.inspection import ModelView, Space
from prspec.api.summary.coding import Coding, References, units_of
from prspec.api.summary.table import MOST_SHOWN, MOST_STORED, NO_ERRORS, Summary
from prspec.arrays import Floats
from prspec.data import Encoder
from prspec.data.source import Source
from prspec.errors import DataError, PrspecError
from prspec.kernels import threads
from prspec.kernels.problem import Problem
from prspec.language import Spec, WeightedSpec
from prspec.language.sizes import FEATURES, TERMS
from prspec.language.structure import structure_of
from prspec.language.syntax import Formula
from prspec.solvers.covariance import (
    Errors,
    Minimum,
    NoMinimumError,
    Variation,
    has_kinks,
    is_squared_error,
)
from prspec.solvers.objective import Objective
from prspec.training import Fitted, Options, influence, restored
from prspec.training.inputs import class_factors
from prspec.wording import counted, listed, quoted

if TYPE_CHECKING:
    from prspec.data.encoded import Encoded

#: A coefficient is undetermined if this share of its variance lies where the loss is flat.
_FLAT_SHARE = 1e-11
#: Weights are at the minimum if Newton's step is within so many errors, or within their rounding.
_NEAR, _ROUNDING = 0.3, 1e-9
#: A weight that runs away moves by more than this share in each step.
_STRIDE = 1e-3
_FEW_GROUPS, _FEW_WEIGHTS, _FEW_ROWS = 30, 300, 1000

_KINK, _UNDETERMINED, _AWAY, _UNBOUNDED = "held", "undetermined", "not at minimum", "unbounded"
_EXPLAINED = {
    _KINK: "A weight that is held by a constraint, or at a kink of the penalty, has no error. The "
    "others' errors take that choice as given, which makes them too small.",
    _UNDETERMINED: "The data do not determine some weights, which can change together and leave "
    "the loss as it is: a column is constant or follows from others, or there are too few rows.",
    _AWAY: "Some weights are not at J's minimum on these rows, so they have no errors. Give the "
    "rows and sample weights of training, and train to the end with `update: auto`.",
    _UNBOUNDED: "J keeps falling as some weights grow, so they have no estimate and no error.",
}


def reads_by_name(fitted: Fitted) -> bool:
    """Whether single weights say something, as those inside a large network do not."""
    if not isinstance(spec := fitted.spec, WeightedSpec):
        return False
    linear = structure_of(spec).score.terms is not None or not spec.features.augmented
    return linear or sum(array.size for array in fitted.weights.values()) <= MOST_SHOWN


def checked_kind(spec: Spec, kind: str, *, class_weighted: bool, held_out: bool = False) -> Errors:
    """All that can be refused before training."""
    if kind not in get_args(Errors):
        raise DataError(f"the errors are {', '.join(get_args(Errors))}; not {quoted(str(kind))}")
    if not isinstance(spec, WeightedSpec):
        raise DataError(
            f"a summary is not supported for `{spec.name}`. It needs a spec with `weights` and a "
            "smooth loss, such as `logistic`."
        )
    if held_out:
        raise DataError(
            "errors are not supported with a holdout, which stops training short of J's minimum. "
            "Train on all the rows."
        )
    if kind != "robust" and (spec.coupled or class_weighted):
        why = "J is no sum of losses" if spec.coupled else "the classes are weighted"
        raise DataError(f"`{kind}` errors are not supported where {why}. `robust` ones are.")
    return cast(Errors, kind)


@dataclass(frozen=True, eq=False)
class Findings:
    #: It gives the names, and needs no rows.
    view: ModelView
    source: Source
    encoder: Encoder | None = None
    #: What multiplied the sample weights of each class.
    class_factors: Floats | None = None
    #: Levels by their columns' names, and a class by the target's.
    reference: Mapping[str, object] = field(default_factory=dict)
    n_jobs: int | None = None
    #: Whether training kept rows aside to stop early.
    held_out: bool = False

    @classmethod
    def of_table(
        cls, fitted: Fitted, rows: "Encoded", options: Options, reference: Mapping[str, object]
    ) -> "Findings":
        source, encoder, weight = rows.source, rows.encoder, options.class_weight
        space = Space(np.empty((0, source.width)), encoder.feature_names)
        view = ModelView(fitted, [*source.labels], space, space, target_name=rows.target_name)
        view = replace(view, target_names=encoder.schema.origin.target_names)
        factors = None if weight is None else class_factors(fitted.spec, weight, source)
        return cls(view, source, encoder, factors, reference, held_out=bool(options.holdout))

    @cached_property
    def _weighted(self) -> Source:
        factors = self.class_factors
        return self.source if factors is None else self.source.class_weighted(factors)

    def if_possible(self) -> Summary | None:
        """For a page, on which nobody asked for errors: they must be quick."""
        fitted, spec = self.view.fitted, self.view.fitted.spec
        if not (isinstance(spec, WeightedSpec) and reads_by_name(fitted)):
            return None
        size = sum(array.size for array in fitted.weights.values())
        slow = (spec.grouped or influence.ties_rows(spec)) and self.source.census.rows > _FEW_ROWS
        if size <= _FEW_WEIGHTS and not (slow or spec.rule):
            with suppress(PrspecError):
                if np.isfinite((table := self.summary()).errors).any():
                    return table
        return self.coefficients()

    def coefficients(self) -> Summary:
        return self._over_runs(None)

    def summary(self, errors: str = "robust") -> Summary:
        fitted, weighted = self.view.fitted, self.class_factors is not None
        kind = checked_kind(fitted.spec, errors, class_weighted=weighted, held_out=self.held_out)
        if fitted.strategy == "kesler":
            raise DataError(
                "a summary is not supported under Kesler's construction. Use `one-vs-rest`, or a "
                "spec with a score for each class, such as `softmax`."
            )
        with threads.one_blas_thread(), np.errstate(all="ignore"):
            return self._over_runs(kind)

    @property
    def _by_group(self) -> bool:
        return self.source.census.examples.group is not None

    def _over_runs(self, kind: Errors | None) -> Summary:
        view, fitted = self.view, self.view.fitted
        asked = References.of(self.encoder, view.target_name, view.labels, self.reference)
        tables = [
            self._of_run(problem, weights, asked, kind, run)
            for run, problem, weights in restored.problems(fitted, self._weighted, self.n_jobs)
        ]
        return tables[0] if len(tables) == 1 else Summary.joined(tables)

    def _of_run(
        self, problem: Problem, weights: Floats, asked: References, kind: Errors | None, run: int
    ) -> Summary:
        view, objective = self.view, Objective(problem)
        units = units_of(self.encoder, view.fitted.n_features)
        wanted = asked if asked.label is not None or not kind else asked._replace(label=0)
        coding = Coding(objective, weights, units, wanted)
        if asked.label is not None and not coding.has_reference_class:
            raise DataError(
                f"a reference class is not supported with `{problem.spec.name}`: it needs a linear "
                "score for each class, and a loss that ignores what they share, as `softmax` has."
            )
        features, against = [*view.inputs.names], []
        for category in coding.categories:
            against.append(category.name(category.level))
            if len(category.rule.categories) == 2:
                features[category.columns[0]] = category.name(0)
        if coding.has_reference_class:
            against.append(f"{view.target_name}={view.labels[wanted.label or 0]}")
        notes = [f"Shown against {listed(against, 12)}."] * bool(against) + coding.notes
        if problem.spec.constraints and (coding.categories or (coding.spreads != 1).any()):
            notes.append(
                "The constraints hold for the model's own weights: those of standardised columns, "
                "and one for each level of a category, before a reference level is subtracted."
            )
        names = _names(replace(view, inputs=replace(view.inputs, names=features)), run)
        is_slope = np.zeros(len(weights), bool)
        for weight in _sloped(problem.spec):
            is_slope[problem.shapes.places[weight.name]] = True
        table = Summary(
            names, coding(weights), coding.is_reference, is_slope, coding.spreads, notes, kind=kind
        )
        if kind:
            self._add_errors(table, objective, weights, coding, kind)
        return table

    def _add_errors(
        self, table: Summary, objective: Objective, weights: Floats, coding: Coding, kind: Errors
    ) -> None:
        problem, fitted, size = objective.problem, self.view.fitted, len(weights)
        table.errors, table.reasons = np.full(size, np.nan), [NO_ERRORS] * size
        table.covariance, table.shrinkage = np.broadcast_to(np.nan, (size, size)), table.errors
        if has_kinks(problem) or objective.penalty.kinked:
            part = "penalty" if objective.penalty.kinked else "loss"
            table.notes.append(
                f"There are no errors: the {part} may have kinks, so J's curvature does not show "
                "how the weights vary. Smooth specs, such as `huber`, have errors."
            )
            return
        if kind == "least-squares" and not is_squared_error(problem, weights):
            raise DataError(
                f"`least-squares` errors are not supported for `{problem.spec.name}`, whose loss "
                "is not the squared error of one score. `robust` ones are."
            )
        try:
            if not (fitted.report.converged or problem.spec.rule):
                raise NoMinimumError
            minimum = Minimum(problem, weights, gauss_newton=kind == "least-squares")
        except NoMinimumError:
            table.notes.append("There are no errors: J has no curved minimum at these weights.")
            return
        if kind == "robust":
            variation = self._robust(minimum)
        else:
            variation = minimum.of_likelihood() if kind == "model" else minimum.of_least_squares()
        Z, step = coding(minimum.Z), np.abs(coding(minimum.step))
        spread = variation.matrix @ Z
        errors, sizes = np.sqrt(np.maximum((Z * spread).sum(axis=0), 0)), np.abs(table.estimates)
        flat = np.square(coding(minimum.null)).sum(axis=0) > _FLAT_SHARE * np.square(Z).sum(axis=0)
        # Training has made the same test, and warns if it fails.
        runs_away = bool(fitted.report.warnings) and minimum.runs_away
        cases = {
            "reference": table.is_reference,
            _KINK: minimum.held,
            _UNDETERMINED: flat | np.isnan(errors),
            _UNBOUNDED: runs_away & (step > _STRIDE * sizes),
            _AWAY: step > _NEAR * errors + _ROUNDING * np.abs(weights).max(),
        }
        reasons = np.select([*cases.values()], [*cases], "")
        if _AWAY in reasons and not math.isclose(
            total := self._weighted.census.totals.sum(), fitted.total_weight
        ):
            raise DataError(
                f"errors need the rows that the model was trained on. It saw a total weight of "
                f"{fitted.total_weight:g}, and these have {total:g}."
            )
        known = np.where(reasons == "", 1.0, np.nan)
        table.errors, table.reasons = errors * known, reasons.tolist()
        if size <= MOST_STORED:
            covariance = Z.T @ spread
            table.covariance = (covariance + covariance.T) / 2 * np.outer(known, known)
        table.degrees_of_freedom = variation.freedom
        table.notes += [note for reason, note in _EXPLAINED.items() if reason in reasons]
        table.notes += self._about_errors(problem, kind, variation)
        table.shrinkage = coding(minimum.shrinkage) * known
        if kind == "model":
            table.log_likelihood = -minimum.loss
            table.aic = 2 * minimum.loss + 2 * minimum.parameters
            table.bic = 2 * minimum.loss + math.log(problem.total_weight) * minimum.parameters

    def _robust(self, minimum: Minimum) -> Variation:
        problem, factors = minimum.objective.problem, self.class_factors
        spec, by_group = problem.spec, self._by_group
        if spec.grouped:
            by_group = int(np.count_nonzero(problem.samples.group_totals)) >= influence.LEAST_GROUPS
        if influence.ties_rows(spec) or (spec.grouped and not by_group):
            of_rows = None if factors is None else factors[self.source.census.examples.target]
            return influence.jackknife(minimum, by_group, of_rows)
        return minimum.robust(by_group, restored.class_weighted(self.source, factors, problem))

    def _about_errors(self, problem: Problem, kind: Errors, variation: Variation) -> list[str]:
        notes, spec = [], problem.spec
        if blocks := variation.blocks:
            notes.append(
                f"J ties its rows together, so the errors come from {blocks:,} random blocks of "
                f"them, and are exact to about {(2 * blocks) ** -0.5:.0%}."
            )
        if groups := variation.groups:
            few = " With so few, they are rough." * (groups < _FEW_GROUPS)
            notes.append(f"The errors are clustered in {counted(groups, 'group')}.{few}")
        elif self._by_group and spec.grouped and kind == "robust":
            notes.append("The few groups are taken as strata, whose rows are independent.")
        elif self._by_group and not spec.grouped:
            notes.append("These errors ignore the groups. Only `robust` ones are clustered.")
        if kind == "model":
            notes.append(
                "These errors hold only if the loss is a negative log-likelihood. Any constant "
                "that it leaves out is also left out of the log-likelihood."
                + " For squared error, use `least-squares` errors."
                * (problem.facts.loss == "quadratic")
            )
        if kind != "robust" and influence.ties_rows(spec):
            notes.append("The errors take the spec's statistics as known.")
        return notes


def _sloped(spec: WeightedSpec) -> list[Formula]:
    return [weight for weight in spec.weights if {FEATURES, TERMS} & {*weight.shape}]


def _names(view: ModelView, run: int) -> list[str]:
    """`w[setosa, age]`; or `age` alone, if one vector has all the weights of the features."""
    fitted, spec, names = view.fitted, view.fitted.spec, list[str]()
    assert isinstance(spec, WeightedSpec)
    for weight in spec.weights:
        axes = [labels for _, labels in view.axes(weight.name)]
        if fitted.strategy and fitted.strategy != "kesler":
            axes[0] = axes[0][run : run + 1]
        if len(axes) == 1 and _sloped(spec) == [weight]:
            names += axes[0]
        else:
            cells = (", ".join(labels) for labels in itertools.product(*axes))
            names += [f"{weight.name}[{cell}]" for cell in cells] if axes else [weight.name]
    return names
