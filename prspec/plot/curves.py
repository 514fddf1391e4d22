"""A classifier's scores and probabilities, against the truth."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from prspec import training
from prspec.api.experiment import ranking
from prspec.api.experiment.metrics import rows_at_once
from prspec.api.inspection import ModelView
from prspec.arrays import Floats, Integers
from prspec.data.source import InMemory
from prspec.errors import DataError
from prspec.plot import style

#: A curve is drawn through about so many points at most.
_POINTS = 1000
_GUIDE: style.Look = {"color": "#999999", "linewidth": 1, "linestyle": "--", "zorder": 1}


def roc(
    model: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    columns: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Recall against the false positive rate. With many classes, each stands against the rest."""
    view = _view(model, X, y, sample_weight, columns)
    curves = [*_curves(view, label)]
    ax = _square(ax, "false positive rate", "true positive rate")
    ax.plot([0, 1], [0, 1], **_GUIDE)
    for name, curve in curves:
        _draw(ax, curve.false_positive_rate, curve.recall, f"{name}: AUC {curve.auc():.3f}")
    return ax


def precision_recall(
    model: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    columns: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """AP, the average precision, is the area under the steps. A dashed line shows chance."""
    view = _view(model, X, y, sample_weight, columns)
    curves = [*_curves(view, label)]
    ax = _square(ax, "recall", "precision")
    for name, curve in curves:
        precision, text = curve.precision, f"{name}: AP {curve.average_precision():.3f}"
        _draw(ax, curve.recall, np.append(precision[0], precision), text, drawstyle="steps-pre")
    if len(curves) == 1:
        ax.axhline(precision[-1], **_GUIDE)
    return ax


def calibration(
    model: Any,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    bins: int = 10,
    columns: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The observed share against the mean probability, in bins of equal weight.

    Bars are Wilson's 95% intervals. With many classes, it is the most probable one's probability.
    """
    view = _view(model, X, y, sample_weight, columns)
    fitted = view.fitted
    if not training.has_probabilities(fitted.spec):
        raise DataError(f"`{fitted.spec.name}` gives no probabilities to calibrate")
    if not (isinstance(bins, int | np.integer) and bins >= 1):
        raise DataError(f"`bins` must be a whole number of at least 1, not {bins!r}")
    chances = np.exp(training.log_probabilities(fitted, view.batch))
    weight = np.ones(len(chances)) if view.weight is None else view.weight
    if fitted.n_classes > 2:
        series = [
            (label or "most probable class", chances.max(1), chances.argmax(1) == view.target)
        ]
    else:
        truths = ranking.positives(fitted, view.target)
        series = [(_name(view, c, label), chances[:, c], truth) for c, truth in truths.items()]
    ax = _square(ax, "predicted probability", "observed share")
    ax.plot([0, 1], [0, 1], **_GUIDE)
    for name, chance, truth in series:
        places = _bins(chance, weight, bins)
        sums = np.array([np.bincount(places, weight * v) for v in (1, chance, truth)])
        n, expected, seen = sums[:, sums[0] > 0]
        shade = _draw(ax, expected / n, seen / n, name, marker="o", markersize=4)
        middle, reach = seen + 1.96**2 / 2, 1.96 * np.sqrt(abs(seen - seen**2 / n) + 1.96**2 / 4)
        low, high = np.array([middle - reach, middle + reach]) / (n + 1.96**2)
        ax.vlines(expected / n, low, high, color=shade, linewidth=1, alpha=0.6)
    # A rare class has only small probabilities.
    ends = [np.max(line.get_xdata()) for line in ax.lines if line.get_gid() == "curve"]
    ends += [
        np.max(bars.get_segments(), axis=(0, 1))[1]
        for bars in ax.collections
        if isinstance(bars, LineCollection)
    ]
    end = min(1.0, 1.1 * max(ends))
    ax.set(xlim=(-0.02 * end, 1.02 * end), ylim=(-0.02 * end, 1.02 * end))
    return ax


def _bins(chance: Floats, weight: Floats, count: int) -> Integers:
    """Rows with the same probability share a bin."""
    places = np.unique(chance, return_inverse=True)[1]
    each = np.bincount(places, weight)
    return np.asarray(count * (np.cumsum(each) - each / 2) / each.sum(), np.int64)[places]


def _view(model: Any, X: Any, y: Any, weight: Any, columns: Any) -> ModelView:
    view = ModelView.of(model, X, y, columns).weighted(weight)
    if view.fitted.spec.task == "regression":
        raise DataError("a regression has no classes: use prspec.plot.regression")
    return view


def _name(view: ModelView, c: int, label: str | None) -> str:
    name = (view.labels or view.targets)[c]
    return name if label is None else label if len(view.labels) == 2 else f"{label}, {name}"


def _curves(view: ModelView, label: str | None) -> Iterator[tuple[str, ranking.Curve]]:
    found = ranking.curves(view.fitted, InMemory(view.batch), rows_at_once(view.fitted))
    return ((_name(view, c, label), curve) for c, curve in found.items())


def _square(ax: Axes | None, x: str, y: str) -> Axes:
    ax = style.axes(ax)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.grid(color="#eeeeee")
    style.label(ax, x, y)
    return ax


def _draw(ax: Axes, x: Floats, y: Floats, name: str, **look: Any) -> Any:
    """Returns the colour, which is the next after those of the curves already there."""
    length = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    if len(x) > _POINTS:
        kept = np.unique(length.searchsorted(np.linspace(0, length[-1], _POINTS)))
        x, y = x[kept], y[kept]
    shade = style.colour(sum(line.get_gid() == "curve" for line in ax.lines))
    (line,) = ax.plot(x, y, color=shade, linewidth=1.5, gid="curve", **look)
    style.legend(ax, [(line, name)])
    return shade
