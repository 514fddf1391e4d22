"""Maximise a likelihood numerically. The data are seen only through a function of the parameters.

L-BFGS runs in rounds. Each round has coordinates that are centred on its start, keep every
parameter inside its domain and have no units.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.density.estimates import EDGE, softened, without_rounding
from prspec.kernels.density.matrices import Factored
from prspec.kernels.density.passes import Likelihood, Values
from prspec.kernels.density.statistics import Statistics, along_classes
from prspec.language.density import MATRIX, Parameter
from prspec.solvers.outcome import Record

Evaluate = Callable[[Values], Likelihood]
#: How far a logarithm may move: in one round, and in all.
_STRIDE, _RANGE = 3.0, float(-np.log(EDGE))
_ROUND = 60


@dataclass
class Found:
    values: dict[str, Floats]
    converged: bool = False
    reason: str = ""
    #: The parameters that ran to the limit of their range.
    at_edge: list[str] = field(default_factory=list)
    history: list[Record] = field(default_factory=list)


def _tried(evaluate: Evaluate, values: Values) -> Likelihood | None:
    try:
        result = evaluate(values)
    except np.linalg.LinAlgError:
        return None
    finite = np.isfinite(result.value) and np.isfinite(_flat(result.gradient)).all()
    return result if finite else None


def _guesses(parameter: Parameter, statistics: Statistics, soft: Statistics) -> Iterator[Floats]:
    """Values in the units that a parameter might have. The formula decides between them."""
    mean, variance = statistics.means["x"], soft.moments["var(x)"]
    spread, rank = np.sqrt(variance), len(parameter.indices)
    plain = {"real": 0.0, "unit": 0.5}.get(parameter.domain, 1.0)
    guesses = [np.full((len(mean), *[mean.shape[1]] * rank), plain)]
    if parameter.domain == MATRIX:
        covariance = soft.moments["cov(x)"]
        guesses = [covariance, np.array([Factored(matrix).inverse for matrix in covariance])]
    elif rank < 2:
        size = np.maximum(abs(mean), EDGE * spread)
        scaled = [spread, variance, size, 1 / spread, 1 / variance, 1 / size]
        scaled += [size**2 / variance, variance / size, size / variance]
        if parameter.domain == "real":
            scaled = [mean, np.log(size), np.log(spread), np.log(variance)]
        elif parameter.domain == "unit":
            scaled = [mean.clip(0.01, 0.99)]
        scaled = [guess if rank else guess.mean(axis=1) for guess in scaled]
        guesses = scaled + guesses if rank else guesses + scaled
    for guess in guesses:
        yield np.array(np.average(guess, 0, statistics.mass)) if parameter.shared else guess


def first_guess(
    parameters: Sequence[Parameter], statistics: Statistics, evaluate: Evaluate
) -> dict[str, Floats]:
    """`evaluate` is called a few hundred times, so it should see only a sample of the data."""
    statistics = without_rounding(statistics)
    soft = softened(statistics)
    choices = {p.name: list(_guesses(p, statistics, soft)) for p in parameters}
    values = {name: guesses[0] for name, guesses in choices.items()}
    best = -np.inf
    # Two at a time, since parameters such as a shape and a rate are right only together.
    for names in combinations(choices, min(2, len(choices))):
        for guesses in product(*(choices[name] for name in names)):
            changed = values | dict(zip(names, guesses, strict=True))
            if (result := _tried(evaluate, changed)) and result.value > best:
                best, values = result.value, changed
    return values


def _logs(parameter: Parameter, value: Floats) -> Any:
    """What a parameter's range is measured in."""
    if parameter.domain == MATRIX:
        return np.log(np.linalg.cholesky(value).diagonal(axis1=-2, axis2=-1))
    return np.log(value / (1 - value) if parameter.domain == "unit" else value)


class _Chart:
    """One parameter near `centre`, as a function of a step whose curvature is about 1."""

    def __init__(
        self, parameter: Parameter, start: Floats, centre: Floats, here: Likelihood, mass: Floats
    ) -> None:
        self._domain, self._centre = parameter.domain, centre
        share = 1.0 if parameter.shared else along_classes(mass / mass.sum(), centre)
        self._scale: Any = np.ones_like(centre) / np.sqrt(share)
        #: Slopes times this are per sample of the class, however rare it is.
        self.fairness = self._scale
        low, high = np.full(centre.shape, -np.inf), np.full(centre.shape, np.inf)
        self.limits = low.copy(), high.copy()
        if self._domain == "real":
            information = here.information[parameter.name] / mass.sum()
            self._scale = np.where(information > 0, information, np.inf) ** -0.5
            self.bounds = low, high
            return
        place: Any = ...
        reach: Any = _RANGE
        if self._domain == MATRIX:
            self._lower = np.linalg.cholesky(centre)
            place = ..., *np.diag_indices(centre.shape[-1])
            # A matrix that starts out nearly singular has few digits left to lose.
            spread = np.sqrt(start.diagonal(axis1=-2, axis2=-1))
            least = np.linalg.eigvalsh(start / spread[..., None] / spread[..., None, :])[..., :1]
            reach = (np.log(least.clip(min=1e-13) / 1e-11) / 2).clip(2, _RANGE / 2)
        moved = _logs(parameter, centre) - _logs(parameter, start)
        low[place], high[place] = -reach - moved, reach - moved
        self.limits = low / self._scale, high / self._scale
        self.bounds = low.clip(-_STRIDE, 0) / self._scale, high.clip(0, _STRIDE) / self._scale

    def _factor(self, step: Floats) -> Any:
        step = step * self._scale
        return np.tril(step, -1) + np.exp(step) * np.eye(step.shape[-1])

    def value(self, step: Floats) -> Any:
        if self._domain == "real":
            return np.asarray(self._centre + step * self._scale)
        if self._domain == MATRIX:
            lower = self._lower @ self._factor(step)
            return lower @ lower.mT
        grown = self._centre * np.exp(step * self._scale)
        return np.asarray(grown / (grown + (1 - self._centre)) if self._domain == "unit" else grown)

    def slope(self, step: Floats, value: Floats, gradient: Floats) -> Any:
        if self._domain == MATRIX:
            factor = self._factor(step)
            slope = 2 * self._lower.mT @ gradient @ self._lower @ factor
            return (np.tril(slope, -1) + slope * factor * np.eye(step.shape[-1])) * self._scale
        rate = {"real": 1, "positive": value}.get(self._domain)
        return gradient * self._scale * (value * (1 - value) if rate is None else rate)


class _Round:
    def __init__(
        self, charts: dict[str, _Chart], values: Values, evaluate: Evaluate, mass: float
    ) -> None:
        self._charts, self._evaluate, self._mass = charts, evaluate, mass
        self._shapes = {name: values[name].shape for name in charts}
        self.origin = np.zeros(sum(values[name].size for name in charts))

    def _steps(self, flat: Floats) -> dict[str, Floats]:
        ends = np.cumsum([int(np.prod(shape)) for shape in self._shapes.values()])
        parts = zip(self._shapes.items(), np.split(flat, ends), strict=False)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def values(self, flat: Floats) -> dict[str, Floats]:
        return {name: self._charts[name].value(step) for name, step in self._steps(flat).items()}

    def slopes(self, flat: Floats, values: Values, result: Likelihood) -> dict[str, Floats]:
        return {
            name: self._charts[name].slope(step, values[name], result.gradient[name]) / self._mass
            for name, step in self._steps(flat).items()
        }

    def run(self, base: float, steps: int, tol: float, record: Callable[[float], None]) -> Any:
        from scipy.optimize import Bounds, minimize

        def cost(flat: Floats) -> tuple[float, Floats]:
            values = self.values(flat)
            if (result := _tried(self._evaluate, values)) is None:
                return 1.0, np.zeros_like(flat)  # worse than the start, so the search backs off
            return (base - result.value) / self._mass, -_flat(self.slopes(flat, values, result))

        def step_done(intermediate_result: Any) -> None:
            record(float(intermediate_result.fun - base / self._mass))

        low, high = (_flat({k: c.bounds[side] for k, c in self._charts.items()}) for side in (0, 1))
        options = {"maxiter": steps, "gtol": tol, "ftol": 0, "maxcor": 30}
        search = {"method": "L-BFGS-B", "bounds": Bounds(low, high), "options": options}
        return minimize(cost, self.origin, jac=True, callback=step_done, **search).x


def _flat(parts: Values) -> Floats:
    return np.concatenate([np.ravel(part) for part in parts.values()])


def maximise(
    parameters: Sequence[Parameter],
    start: dict[str, Floats],
    evaluate: Evaluate,
    mass: Floats,
    *,
    epochs: int,
    tol: float,
    progress: Callable[[float], None] = lambda share: None,
) -> Found:
    """`mass` is each class's summed weight. Converged means that no slope exceeds `tol`."""
    found, before = Found(start), -np.inf

    def record(criterion: float) -> None:
        found.history.append({"epoch": len(found.history) + 1, "criterion": criterion})
        progress(len(found.history) / epochs)

    while True:
        values, here = found.values, evaluate(found.values)
        charts = {p.name: _Chart(p, start[p.name], values[p.name], here, mass) for p in parameters}
        search = _Round(charts, values, evaluate, float(mass.sum()))
        steepest, found.at_edge = 0.0, []
        for name, slope in search.slopes(search.origin, values, here).items():
            low, high = charts[name].limits
            held = np.where(slope < 0, low > -1e-6, high < 1e-6)
            found.at_edge += [name] * bool(held.any())
            steepest = max(steepest, float(abs(slope * charts[name].fairness * ~held).max()))
        left, stalled = epochs - len(found.history), not here.value > before
        # Rounding can end the search a little early, when the criterion is long within `tol`.
        flat = steepest <= tol or (stalled and steepest**2 <= tol / 100)
        if found.at_edge and (flat or stalled):
            names = " and ".join(f"`{name}`" for name in found.at_edge)
            found.reason = f"the likelihood keeps rising towards the edge of the domain of {names}"
        elif flat:
            found.converged, found.reason = True, f"the score vanishes to {steepest:.1e}"
        elif left <= 0:
            found.reason = f"the limit of {epochs} epochs was reached"
        elif stalled:
            found.reason = f"no step raises the likelihood, though its slope is {steepest:.1e}"
        if found.reason:
            return found
        before, least = here.value, tol * np.sqrt(mass.min() / mass.sum()) / 2
        with np.errstate(all="ignore"):
            found.values = search.values(search.run(before, min(left, _ROUND), least, record))
