"""The weights and the held-out score along a path."""

import itertools

import numpy as np
from matplotlib.axes import Axes

from prspec.api.experiment.metrics import METRICS
from prspec.api.experiment.paths import Path
from prspec.api.inspection import ModelView, Space
from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.plot import style
from prspec.plot.style import INK, colour

#: The most weights that get a colour and a name, and that are drawn at all.
_MOST_NAMED, _MOST_DRAWN = 10, 300


def _checked(path: object) -> Path:
    if not isinstance(path, Path):
        raise DataError(f"this plot needs the result of prspec.path, not a {type(path).__name__}")
    return path


def _coefficients(path: Path) -> tuple[list[str], Floats]:
    """The names of the features' weights, and a row of them for each value."""
    first, arrays = path.fits[0], path.sloped
    if len({tuple(own[name].shape for name in arrays) for own in path.weights}) > 1:
        raise DataError(f"the number of weights changes with `{path.over}`")
    features = [*path.features] or [f"x[{i}]" for i in range(first.n_features)]
    space = Space(np.empty((0, len(features))), features)
    view, names = ModelView(first, [*path.labels], space, space), list[str]()
    for name in arrays:
        cells = map(", ".join, itertools.product(*(labels for _, labels in view.axes(name))))
        names += [f"{name}[{cell}]" if arrays[1:] else cell or name for cell in cells]
    rows = [np.concatenate([own[name].ravel() for name in arrays]) for own in path.weights]
    return names, np.array(rows)


def coefficient_path(path: Path, *, ax: Axes | None = None) -> Axes:
    """Each feature's weight against the constant. The largest at the chosen value are named."""
    names, table = _coefficients(_checked(path))
    order, ax = np.argsort(path.values), style.axes(ax)
    sizes = np.abs(table[path.values.tolist().index(path.best)]) if path.best is not None else 0
    peaks = np.abs(table).max(axis=0)
    ranked = np.lexsort((-peaks, -sizes * np.ones(len(names))))
    ranked, entries = ranked[peaks[ranked] > 0], list[style.Entry]()
    dots = {"marker": "o" if len(order) <= 12 else "", "markersize": 3}
    for rank, place in enumerate(ranked[:_MOST_DRAWN]):
        look: style.Look = {"color": colour(rank), "linewidth": 1.5, **dots}
        if rank >= _MOST_NAMED:
            look = {"color": "#c4c4c4", "linewidth": 0.6, "zorder": 1}
        (line,) = ax.plot(path.values[order], table[order, place], **look)
        if rank <= _MOST_NAMED:
            others = f"{len(ranked) - _MOST_NAMED:,} others"
            entries.append(
                (line, names[place] if rank < _MOST_NAMED or rank == len(ranked) - 1 else others)
            )
    ax.axhline(0, color=INK, linewidth=0.6, zorder=1)
    cut = len(ranked) > _MOST_DRAWN
    _finish(ax, path, "weight", entries, f"The {_MOST_DRAWN} largest are drawn." if cut else "")
    return ax


def cv_curve(path: Path, *, ax: Axes | None = None) -> Axes:
    """The held-out score against the constant, in a band of one standard error."""
    path = _checked(path)
    if path.scores is None or path.errors is None:
        raise DataError("this path has no held-out scores: give `cv` to prspec.path")
    order, ax, metric = np.argsort(path.values), style.axes(ax), METRICS[str(path.metric)]
    values, errors = path.values[order], path.errors[order]
    scores = np.where(np.isfinite(path.scores), path.scores, np.nan)[order]
    band = ax.fill_between(
        values, scores - errors, scores + errors, color=style.tint(colour(0), 0.25), linewidth=0
    )
    (line,) = ax.plot(values, scores, color=colour(0), marker="o", markersize=2.5, linewidth=1.2)
    if not metric.is_share and np.nanmax(scores) > 30 * np.nanmin(scores) > 0:
        ax.set_yscale("log")
    mean = "leave-one-out" if path.cv == "loo" else f"mean of {path.cv} folds"
    entries: list[style.Entry] = [(line, mean), (band, "± one standard error")]
    _finish(ax, path, f"held-out {metric.title}", entries, "")
    return ax


def _finish(ax: Axes, path: Path, height: str, entries: list[style.Entry], note: str) -> None:
    values = path.values
    if values.max() >= 10 * values.min() > 0:
        ax.set_xscale("log")
    elif values.min() == 0 < values.max() and values.max() >= 100 * (
        low := values[values > 0].min()
    ):
        ax.set_xscale("symlog", linthresh=low)
    for value, name, dashes in ((path.best, "best", "--"), (path.one_se, "one SE", ":")):
        if value is not None:
            line = ax.axvline(value, color=INK, linestyle=dashes, linewidth=1)
            entries.append((line, f"{name}: {value:.3g}"))
    ax.grid(color="#eeeeee")
    ax.set_axisbelow(True)
    style.label(ax, path.over, height, note)
    style.legend(ax, entries)
