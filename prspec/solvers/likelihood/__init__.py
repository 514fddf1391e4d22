"""Maximise a likelihood numerically. The data are seen only through a function of the parameters.

L-BFGS-B (Byrd, Lu, Nocedal and Zhu, 1995) runs in rounds. Each round has coordinates that are
centred on its start, keep every parameter inside its domain and have no units.

The stopping test reads only a fresh gradient on all the data: no slope in those coordinates exceeds
`tol`, and the slopes did not fade merely because a parameter ran away.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prspec.arrays import Floats
from prspec.kernels.density.passes import Likelihood, Values
from prspec.kernels.density.statistics import along_classes
from prspec.language import Auto
from prspec.language.density import MATRIX, Parameter
from prspec.solvers.likelihood.charts import EPS, STRIDE, Chart
from prspec.solvers.likelihood.guesses import Evaluate, alike, tried
from prspec.solvers.outcome import Outcome, Record, Status

Mask = NDArray[np.bool_]
#: Steps in a round, after which the coordinates are made afresh.
_ROUND = 60
#: How far apart interchangeable parameters start, in the units of a round, and how often.
_SPLIT, _STARTS = 0.5, 5


class _Iterate:
    """Values of the parameters, with the likelihood's slopes in coordinates centred on them."""

    def __init__(self, search: "_Search", values: dict[str, Floats], here: Likelihood) -> None:
        self.values, self.here, self._total = values, here, float(search.totals.sum())
        matrices = [values[p.name] for p in search.parameters if p.domain == MATRIX]
        self.charts = {
            p.name: Chart(p, search.start[p.name], values[p.name], here, search.totals, matrices)
            for p in search.parameters
        }
        self.origin = {name: np.zeros_like(values[name]) for name in self.charts}
        self.slopes = self.slopes_at(self.origin, values, here)
        #: The elements that press against the limit of their range, and the slopes of the others.
        self.held, self.steepness = {}, {}
        for name, slope in self.slopes.items():
            chart = self.charts[name]
            self.held[name] = np.where(slope < 0, chart.limits[0] > -1e-6, chart.limits[1] < 1e-6)
            excess = (abs(slope * chart.fairness) - chart.resolution).clip(min=0)
            self.steepness[name] = excess * ~self.held[name]
        self.steepest = float(_flat(self.steepness).max())

    def moved(self, steps: Values) -> dict[str, Floats]:
        return self.values | {name: self.charts[name].value(step) for name, step in steps.items()}

    def slopes_at(self, steps: Values, values: Values, result: Likelihood) -> dict[str, Floats]:
        return {
            name: self.charts[name].slope(step, values[name], result.gradient[name]) / self._total
            for name, step in steps.items()
        }

    def steps(self, flat: Floats) -> dict[str, Floats]:
        ends = np.cumsum([step.size for step in self.origin.values()])
        parts = zip(self.origin.items(), np.split(flat, ends), strict=False)
        return {name: part.reshape(step.shape) for (name, step), part in parts}


def _flat(parts: Values) -> Floats:
    return np.concatenate([np.ravel(part) for part in parts.values()])


@dataclass
class _Search:
    parameters: Sequence[Parameter]
    start: dict[str, Floats]
    evaluate: Evaluate
    totals: Floats
    epochs: int
    tol: float
    progress: Callable[[float], None]
    history: list[Record]

    def at(self, values: dict[str, Floats]) -> _Iterate | None:
        here = tried(self.evaluate, values)
        return _Iterate(self, values, here) if here else None

    def round(self, point: _Iterate, by_slopes: bool) -> _Iterate:
        """`by_slopes` takes gains from the trapezoid rule, for when rounding hides them."""
        from scipy.optimize import Bounds, minimize

        totals, first = float(self.totals.sum()), _flat(point.slopes)

        def cost(flat: Floats) -> tuple[float, Floats]:
            values = point.moved(steps := point.steps(flat))
            if (result := tried(self.evaluate, values)) is None:
                return 1.0, np.zeros_like(flat)  # worse than the start, so the search backs off
            slopes = _flat(point.slopes_at(steps, values, result))
            gain = (first + slopes) @ flat / 2 * totals if by_slopes else result.value - base
            return float(-gain / totals), -slopes

        def step_done(intermediate_result: Any) -> None:
            criterion = float(intermediate_result.fun - base / totals)
            self.history.append({"epoch": len(self.history) + 1, "criterion": criterion})
            self.progress(len(self.history) / self.epochs)

        base, charts = point.here.value, point.charts.items()
        low, high = (_flat({name: chart.bounds[end] for name, chart in charts}) for end in (0, 1))
        options = {"maxiter": min(self.epochs - len(self.history), _ROUND), "ftol": 0, "maxcor": 30}
        options["gtol"] = self.tol * np.sqrt(self.totals.min() / totals) / 2
        method = {"method": "L-BFGS-B", "bounds": Bounds(low, high), "options": options}
        flat = minimize(cost, np.zeros_like(first), jac=True, callback=step_done, **method).x
        return self.at(point.moved(point.steps(flat))) or point

    def climb(self, point: _Iterate) -> _Iterate:
        while point.steepest > self.tol and len(self.history) < self.epochs:
            after = self.round(point, by_slopes=False)
            if not after.here.value > point.here.value:
                if len(self.history) >= self.epochs or _flat(point.held).any():
                    break
                after = self.round(point, by_slopes=True)
                # At a kink the trapezoid rule is wrong, and the likelihood may have fallen.
                loss = (point.here.value - after.here.value) / self.totals.sum()
                rounding = self.tol + 1e3 * EPS * abs(point.here.value) / self.totals.sum()
                if after.steepest > point.steepest / 2 or loss > rounding:
                    break
            point = after
        return point

    def runaways(self, point: _Iterate, first: _Iterate) -> dict[str, Mask]:
        """The elements on their way to an edge, where slopes fade though there is no maximum."""
        found = dict(point.held)
        for name, information in point.here.information.items():
            found[name] = (information == 0) & (first.here.information[name] > 0)
        for p in self.parameters if point.steepest <= self.tol else ():
            if p.domain in ("positive", "unit"):
                found[p.name] = found[p.name] | self._keeps_rising(point, p.name)
        return found

    def _keeps_rising(self, point: _Iterate, name: str) -> Mask:
        """Past a maximum the slope turns. Those that keep theirs are tried again by themselves."""
        slope, rising = point.slopes[name], np.array(~point.held[name])
        for _ in range(2):
            steps = {name: rising * np.sign(slope) * STRIDE / point.charts[name].fairness}
            there = tried(self.evaluate, values := point.moved(steps)) if rising.any() else None
            if there is None:
                return np.zeros_like(rising)
            rising &= point.slopes_at(steps, values, there)[name] * slope > 0
        # A component that moves so far may instead have come upon the samples of another.
        least = point.here.value - self.tol * self.totals.sum()
        for place in np.flatnonzero(rising) if there and there.value < least else ():
            alone = steps[name] * (np.arange(rising.size) == place).reshape(rising.shape)
            there = tried(self.evaluate, point.moved({name: alone}))
            rising.flat[place] = there is not None and there.value >= least
        return rising

    def split(self, first: _Iterate, rng: np.random.Generator) -> dict[str, Floats] | None:
        """A start with equal parameters, if any, drawn apart, which no gradient would do."""
        steps: dict[str, Floats] = {}
        for names in alike(self.parameters):
            for pair in combinations(names, 2):
                if np.array_equal(self.start[pair[0]], self.start[pair[1]]):
                    steps |= {name: rng.normal(size=self.start[name].shape) for name in pair}
        for p in self.parameters:
            if p.name in steps and p.domain == MATRIX:
                steps[p.name] *= np.eye(steps[p.name].shape[-1]) / 2
        scaled = {k: _SPLIT * step / first.charts[k].fairness for k, step in steps.items()}
        return first.moved(scaled) if steps else None


def maximise(
    parameters: Sequence[Parameter],
    start: dict[str, Floats],
    evaluate: Evaluate,
    totals: Floats,
    limits: Auto,
    progress: Callable[[float], None],
) -> tuple[dict[str, Floats], Outcome]:
    """`totals` is each class's total weight. A mixture that degenerates is started again."""
    epochs, tol = limits.epochs, limits.tol
    search = _Search(parameters, start, evaluate, totals, epochs, tol, progress, [])
    rng, failed = np.random.default_rng(0), np.ones(len(totals), bool)
    with np.errstate(all="ignore"):
        point = first = _Iterate(search, start, evaluate(start))
        for _ in range(_STARTS):
            values = search.split(first, rng)
            for p in parameters:
                if values and not p.shared:
                    again = along_classes(failed, start[p.name])
                    values[p.name] = np.where(again, values[p.name], point.values[p.name])
            point = search.climb((values and search.at(values)) or point)
            runaways = search.runaways(point, first)
            failed = np.zeros(len(totals), bool)
            for p in parameters:
                wrong = runaways[p.name] | (point.steepness[p.name] > tol)
                failed |= wrong.any() if p.shared else wrong.reshape(len(totals), -1).any(axis=1)
            if not (values and failed.any() and len(search.history) < epochs):
                break
    names = " and ".join(f"`{name}`" for name, mask in runaways.items() if mask.any())
    status, reason = _verdict(point.steepest, tol, names, epochs, len(search.history))
    notes = [] if status is Status.CONVERGED else [f"No maximum was reached: {reason}."]
    if status is Status.DIVERGING:
        notes[0] += (
            " A feature that is constant in a class has this effect, as has a parameter that the "
            "data do not need."
        )
    criterion, history = float(-point.here.value / totals.sum()), search.history
    outcome = Outcome(_flat(point.values), criterion, status, reason, history, len(history), notes)
    return point.values, outcome


def _verdict(slope: float, tol: float, runaways: str, epochs: int, used: int) -> tuple[Status, str]:
    if slope > tol and used >= epochs:
        return Status.EPOCH_LIMIT, f"the limit of {epochs} epochs was reached"
    if runaways:
        edge = f"the edge of the domain of {runaways}"
        return Status.DIVERGING, f"the likelihood keeps rising towards {edge}"
    if slope > tol:
        return Status.STALLED, f"no step raises the likelihood, though its slope is {slope:.1e}"
    return Status.CONVERGED, f"the score vanishes to {slope:.1e}"
