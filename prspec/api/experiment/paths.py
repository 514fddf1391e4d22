"""The fits along a path, and the choice among them by their held-out scores."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from prspec.api.experiment.metrics import METRICS, Metric
from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.data.source import InMemory, Source
from prspec.errors import DataError, TrainingError
from prspec.language import Spec, WeightedSpec
from prspec.language.sizes import FEATURES, TERMS
from prspec.solvers.leave_one_out import refusal
from prspec.training import Fitted, Options
from prspec.training.left_out import LeftOut
from prspec.training.paths import Fits
from prspec.wording import in_columns

#: A metric that is no mean over rows gets its error by the jackknife, over so many blocks.
_BLOCKS = 10
_MOST_SHOWN = 20


class Fold(NamedTuple):
    rest: Source
    held: Source
    options: Options


class Folds(NamedTuple):
    size: int
    each: Iterable[Fold]


@dataclass(eq=False, repr=False)
class Path:
    """What is listed by value is in the order of `values`. The choice is None without `cv`."""

    over: str
    values: Floats
    fits: list[Fitted]
    #: The names of the features, and of the classes.
    features: Sequence[str] = ()
    labels: Sequence[str] = ()
    #: The metric's name, and the number of folds or "loo".
    metric: str | None = None
    cv: int | str | None = None
    #: The mean held-out score at each value, and its standard error.
    scores: Floats | None = None
    errors: Floats | None = None
    #: The value with the best score, and the strongest penalty within one standard error of it.
    best: float | None = None
    one_se: float | None = None
    #: The fit at `best`, and in Python the estimator that holds it.
    chosen: Fitted | None = None
    estimator: Any = None
    warnings: list[str] = field(default_factory=list)

    @property
    def weights(self) -> list[dict[str, Any]]:
        return [fitted.weights for fitted in self.fits]

    @property
    def criteria(self) -> Floats:
        return np.array([fitted.report.criterion for fitted in self.fits])

    @property
    def converged(self) -> np.ndarray:
        return np.array([fitted.report.converged for fitted in self.fits])

    @property
    def sloped(self) -> list[str]:
        """The arrays of weights that have a value for each feature or term, or else all."""
        spec = self.fits[0].spec
        assert isinstance(spec, WeightedSpec)
        sloped = [weight.name for weight in spec.weights if {FEATURES, TERMS} & {*weight.shape}]
        return sloped or [weight.name for weight in spec.weights]

    @property
    def nonzero(self) -> list[int]:
        """The number of weights that are not zero, biases aside."""
        names = self.sloped
        return [sum(int(np.count_nonzero(own[name])) for name in names) for own in self.weights]

    @property
    def method(self) -> str:
        words = {None: "with no rows held out", "loo": "with leave-one-out from one fit"}
        return f"with {self.cv} folds" if isinstance(self.cv, int) else words[self.cv]

    @property
    def notes(self) -> list[str]:
        ends = {self.values.min(), self.values.max()} - {0}
        at_end = len(self.values) > 2 and self.best in ends
        return (
            [f"The best `{self.over}`, {self.best:g}, is at an end of the path."] if at_end else []
        )

    def rows(self, most: int = _MOST_SHOWN) -> list[list[str]]:
        """A table of about so many values, among them those that were chosen."""
        last, nonzero = len(self.values) - 1, self.nonzero
        marks = {"best": self.best, "one SE": self.one_se}
        shown = {*range(0, last, -(-len(self.values) // most)), last}
        shown |= {k for k, value in enumerate(self.values) if value in marks.values()}
        table = [[self.over, "Not zero", "Criterion"]]
        if self.metric:
            table[0] += [f"Held-out {METRICS[self.metric].title}", "Standard error", ""]
        for k in sorted(shown):
            row = [
                f"{self.values[k]:.4g}",
                f"{nonzero[k]:,}",
                f"{self.fits[k].report.criterion:#.6g}",
            ]
            if self.metric and self.scores is not None and self.errors is not None:
                row += map(METRICS[self.metric].show, (self.scores[k], self.errors[k]))
                row.append(", ".join(name for name in marks if marks[name] == self.values[k]))
            table.append(row)
        return table

    def __repr__(self) -> str:
        return "\n".join(in_columns(self.rows()))


def checked_values(values: Any) -> Floats:
    try:
        array = np.array([*values] if isinstance(values, Iterable) else [values], np.float64)
    except (TypeError, ValueError):
        array = np.empty(0)
    if not (array.ndim == 1 and array.size and np.isfinite(array).all()):
        raise DataError(f"`values` must be a list of finite numbers, not {values!r}")
    return array


def follow(
    spec: Spec,
    source: InMemory,
    options: Options,
    over: str,
    values: Floats | None,
    cv: Folds | str | None,
    metric: str,
) -> Path:
    """`cv` may be "loo"."""
    stages, done = 1 + (cv.size if isinstance(cv, Folds) else cv is not None), 0

    def tick(share: float) -> None:
        options.progress((done + share) / stages)

    fits = Fits(spec, source, replace(options, progress=tick), over)
    if cv == "loo":
        if source.batch.group is not None or options.holdout:
            raise refusal("with groups or a holdout")
        LeftOut.check(fits)
    values = fits.default_values() if values is None else values
    names = [] if options.feature_names is None else [*map(str, options.feature_names)]
    path = Path(over, values, fits.at(values.tolist()), names, source.labels)
    path.warnings = _troubles(path, path.fits, "")
    if cv is None:
        return path
    # Losses that differ cannot be compared, so all are scored by the one that the user stated.
    stated = spec.constants_with(options.constants)
    varies = metric == "loss" and over in stated and over not in fits.spec.needed_for("g")
    common = {over: stated[over]} if varies and over not in fits.spec.sizing else {}
    measure, table, done = METRICS[metric], [], 1
    if isinstance(cv, Folds):
        for rest, held, own in cv.each:
            found = Fits(spec, rest, replace(own, progress=tick), over).at(values.tolist())
            path.warnings = path.warnings or _troubles(path, found, ", in a fold")
            found = [replace(fitted, constants=fitted.constants | common) for fitted in found]
            table.append([measure.over(fitted, held) for fitted in found])
            done += 1
        with np.errstate(invalid="ignore"):
            spread = np.std(table, axis=0, ddof=min(1, len(table) - 1))
        path.scores, path.errors = np.mean(table, axis=0), spread / math.sqrt(len(table))
    else:
        for value, fitted in zip(values, path.fits, strict=True):
            left = LeftOut.of(fits, value, fitted)
            table.append(
                _mean_loss(*left.losses(source.batch, common))
                if metric == "loss"
                else _by_metric(left.stand_in(source.batch), source.labels, measure)
            )
            tick(len(table) / len(values))
        path.scores, path.errors = np.array(table).T
    path.metric, path.cv = metric, cv.size if isinstance(cv, Folds) else cv
    best, simplest = _choice(fits.power * values, measure, path.scores, path.errors)
    path.best, path.one_se = float(values[best]), float(values[simplest])
    path.chosen = fits.fitted(path.best, path.fits[best])
    return path


def _troubles(path: Path, fits: list[Fitted], where: str) -> list[str]:
    """The first warning stands for all."""
    places = [k for k, fitted in enumerate(fits) if fitted.report.warnings]
    if not places:
        return []
    others = f" and {len(places) - 1} more of its values" if places[1:] else ""
    warning = fits[places[0]].report.warnings[0]
    return [f"With {path.over} = {path.values[places[0]]:.4g}{others}{where}: {warning}"]


def _mean_loss(losses: Floats, weights: Floats) -> list[float]:
    shares = weights / weights.sum()
    if not math.isfinite(mean := float(shares @ losses)):
        return [mean, math.nan]
    return [mean, math.sqrt(shares**2 @ (losses - mean) ** 2 * len(losses) / (len(losses) - 1))]


def _by_metric(
    found: tuple[Fitted, Batch] | None, labels: Sequence[str], metric: Metric
) -> list[float]:
    if found is None:
        return [math.nan, math.nan]
    fitted, rows = found

    def score(some: Batch) -> float:
        return metric.over(fitted, InMemory(some, labels))

    order = np.random.default_rng(0).permutation(len(rows))
    order = order[np.argsort(rows.target[order], kind="stable")] if labels else order
    count = min(_BLOCKS, len(rows))
    rests = [score(rows.take(np.delete(order, np.s_[k::count]))) for k in range(count)]
    with np.errstate(invalid="ignore"):
        return [score(rows), float(np.std(rests)) * math.sqrt(count - 1)]


def _choice(strengths: Floats, metric: Metric, scores: Floats, errors: Floats) -> tuple[int, int]:
    """The places of the best, where ties go to the strongest penalty, and of the one-SE value."""
    costs = np.array([float(f"{metric.cost(score):.12g}") for score in scores])
    if not np.isfinite(costs).any():
        raise TrainingError(f"the held-out {metric.title} is not finite at any of the values")
    best = int(np.lexsort((-strengths, costs))[0])
    near = np.append(best, np.flatnonzero(costs <= costs[best] + errors[best]))
    return best, int(near[strengths[near].argmax()])
