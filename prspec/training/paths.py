"""One spec, fitted to the same rows for each of many values of one constant."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TypeGuard

import numpy as np

from prspec.arrays import Floats
from prspec.data.source import InMemory, Source
from prspec.errors import DataError, PrspecError, TrainingError, did_you_mean
from prspec.kernels import threads
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Problem
from prspec.language import Auto, Spec, WeightedSpec
from prspec.language.syntax import names_in
from prspec.solvers import paths
from prspec.solvers.coupled import objective_of
from prspec.solvers.objective import Objective
from prspec.solvers.outcome import Outcome
from prspec.training import strategies
from prspec.training.fitting import fit
from prspec.training.records import Fitted, Options, Report
from prspec.wording import quoted

#: The default number of values for a sparsity penalty, for an L2 penalty, and for anything else.
_COUNTS = 100, 50, 21
#: The last value over the first, with fewer rows than weights and with more, as in glmnet.
_WIDE_RANGE, _TALL_RANGE = 1e-2, 1e-4
#: Any other constant goes this many times above and below its own value.
_REACH = 100
#: A gradient has only the square root of J's digits.
_FINE_TOL = 1e-14


@contextmanager
def solving() -> Iterator[None]:
    with threads.one_blas_thread(), np.errstate(all="ignore"):
        yield


def _has_paths(spec: Spec) -> TypeGuard[WeightedSpec]:
    return isinstance(spec, WeightedSpec) and isinstance(spec.update, Auto)


def best_to_follow(spec: Spec, counts: Mapping[str, int]) -> str | None:
    """Of constants with so many values each, the one along which paths save most."""
    if not _has_paths(spec):
        return None
    names = [name for name, count in counts.items() if count > 1 and name not in spec.sizing]
    return max(names, key=lambda n: (paths.only_in_penalty(spec, n), counts[n]), default=None)


def checked(spec: Spec, over: str) -> WeightedSpec:
    if not _has_paths(spec):
        raise DataError(
            f"a path is not supported for `{spec.name}`: it needs weights and `update: auto`. "
            "`prspec search` tries the values of any spec's constants."
        )
    if over not in (names := [*spec.constants, *spec.arrays]):
        known = f"It has {', '.join(names)}." if names else "Add a penalty with a constant to it."
        advice = did_you_mean(str(over), names) or known
        raise DataError(f"`{spec.name}` has no constant {quoted(str(over))} to vary. {advice}")
    bodies = (f.body for f in (*spec.discriminant, *spec.criterion, *spec.weights, *spec.fixed))
    if over not in names_in(*bodies, *spec.features.formulas) | spec.sizing:
        raise DataError(f"nothing in the training of `{spec.name}` reads `{over}`")
    return spec


class Fits:
    def __init__(self, spec: Spec, source: Source, options: Options, over: str) -> None:
        self.spec, self.over, self._source = checked(spec, over), over, source
        self._options, self._share = replace(options, progress=self._tick), 0.0
        self._progress = options.progress
        self._last: Fitted | None = None

    def _tick(self, _: float = 0) -> None:
        self._progress(self._share)

    def _with(self, value: float) -> dict[str, object]:
        return {**(self._options.constants or {}), self.over: value}

    def _set_up(self, value: float | None = None) -> tuple[Fitted, list[tuple[Problem, Floats]]]:
        """A fit that has taken no step, and each binary subproblem with its start."""
        runs: dict[int, tuple[Problem, Floats]] = {}
        options = replace(
            self._options,
            constants=self._options.constants if value is None else self._with(value),
            dry_run=True,
            observer=lambda place, problem, start, _: runs.update({place: (problem, start)}),
        )
        return fit(self.spec, self._source, options), [runs[place] for place in sorted(runs)]

    @cached_property
    def _blank(self) -> tuple[Fitted, list[tuple[Problem, Floats]]]:
        return self._set_up()

    @cached_property
    def _paths(self) -> list[paths.PenaltyPath]:
        """Empty unless the loss is the same for all the values."""
        if not paths.only_in_penalty(self.spec, self.over):
            return []
        return [paths.PenaltyPath(p, self.over, start, self._tick) for p, start in self._blank[1]]

    @property
    def convex(self) -> bool:
        return self._blank[1][0][0].facts.convex

    @property
    def power(self) -> int:
        """-1 if the penalty falls as the constant rises, as with C, and otherwise 1."""
        with solving():
            return self._paths[0].power if self._paths else 1

    def at(self, values: Sequence[float]) -> list[Fitted]:
        """In the order given. They are found from the strongest penalty down."""
        ordered, found = sorted({*values}, reverse=self.power > 0), {}
        with solving():
            for value, fitted in zip(ordered, self._follow(ordered, self._options), strict=True):
                found[value], self._share = fitted, (len(found) + 1) / len(ordered)
        return [found[value] for value in values]

    def _follow(self, values: Sequence[float], options: Options) -> Iterator[Fitted]:
        stated = self.spec.update
        assert isinstance(stated, Auto)
        quick = isinstance(self._source, InMemory) and not options.holdout
        runs = [path.outcomes(values, options.limits(stated)) for path in self._paths if quick]
        for value in values:
            outcomes = [next(run) for run in runs]
            if outcomes and all(outcomes):
                fitted = self._assembled(value, [*filter(None, outcomes)])
            else:
                fitted = self.fitted(value, self._last, options)
                for place in (place for place, found in enumerate(outcomes) if not found):
                    self._paths[place].go_on_from(self.vectors(fitted)[place])
            self._last = fitted
            yield fitted

    def fitted(self, value: float, near: Fitted | None, options: Options | None = None) -> Fitted:
        """A whole fit. It starts `near` another only if that cannot change where it ends."""
        options = replace(options or self._options, constants=self._with(value))
        same = self.over not in self.spec.sizing and not options.holdout
        if near and same and near.report.converged and not near.report.warnings and self.convex:
            options = replace(options, initial_weights=near.weights)
        try:
            return fit(self.spec, self._source, options)
        except TrainingError as error:
            raise TrainingError(f"with {self.over} = {value:g}: {error}") from None

    def _assembled(self, value: float, outcomes: list[Outcome]) -> Fitted:
        blank, runs = self._blank
        for outcome in outcomes if self.spec.maximizes else ():
            outcome.criterion = outcome.history[-1]["criterion"] = -outcome.criterion
        flat = np.array([outcome.weights for outcome in outcomes])
        weights = runs[0][0].shapes.split(flat if len(flat) > 1 else flat[0])
        reports = [Report.of(outcome, [*blank.report.warnings]) for outcome in outcomes]
        report = replace(strategies.merged(reports, [""] * len(runs)), warnings=reports[0].warnings)
        constants = {**blank.constants, self.over: value}
        return replace(blank, constants=constants, weights=weights, report=report)

    def objectives(self, value: float | None) -> list[Objective]:
        """For each binary subproblem. None is the constant's own value."""
        if self._paths and value is not None:
            return [path.at(value) for path in self._paths]
        runs = self._blank[1] if value is None else self._set_up(value)[1]
        return [objective_of(problem) for problem, _ in runs]

    def vectors(self, fitted: Fitted, problems: Sequence[Problem] = ()) -> Floats:
        """A row of weights for each binary subproblem."""
        problems = problems or [problem for problem, _ in self._blank[1]]
        leading = (len(problems),) if len(problems) > 1 else ()
        return problems[0].shapes.join(fitted.weights, leading).reshape(len(problems), -1)

    # The values that are taken if none are given.

    def default_values(self) -> Floats:
        """From the strongest penalty down, in steps of equal ratio."""
        with solving():
            if self._paths and self._paths[0].makes_zeros and (end := self._end()):
                wide = any(problem.count < problem.size for problem, _ in self._blank[1])
                last = end * (_WIDE_RANGE if wide else _TALL_RANGE)
                return np.geomspace(end, last, _COUNTS[0]) ** self.power
            if self._paths and (ends := self._paths[0].ridge_range()):
                return np.geomspace(*ends, _COUNTS[1]) ** self.power
            own = self._blank[0].constants.get(self.over, 0.0)
            if not own or self.over in self.spec.sizing:
                raise DataError(f"there is no natural range for `{self.over}`, so give its values")
            values = own * np.geomspace(_REACH, 1 / _REACH, _COUNTS[2]) ** self.power
            return np.array([value for value in values if self._is_sound(value)])

    def _is_sound(self, value: float) -> bool:
        """Whether all that the derivation assumed of the constants holds as well as before."""
        own = self._blank[1][0][0]
        try:
            problem = self._set_up(value)[1][0][0]
        except PrspecError:
            return False
        signs = [bool((Penalty(p).ridge < 0).any()) for p in (own, problem)]
        return problem.facts.assumptions >= own.facts.assumptions and signs[0] >= signs[1]

    def _end(self) -> float | None:
        """The least strength at which all the weights that the penalty reads are zero."""
        first, power = self._paths[0], self.power
        if first.has_known_end and self._blank[1][0][0].facts.linear:
            (null,) = self._follow([paths.VAST**power], replace(self._options, tol=_FINE_TOL))
            ends = map(paths.PenaltyPath.end, self._paths, self.vectors(null))
            return max(filter(None, ends), default=None)

        def is_null(strength: float) -> bool:
            (fitted,) = self._follow([strength**power], self._options)
            return all(map(paths.PenaltyPath.is_at_end, self._paths, self.vectors(fitted)))

        return paths.least(is_null, (self._blank[0].constants[self.over] or 1.0) ** power, 1e-2)
