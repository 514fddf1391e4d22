"""Feature space: decision regions and boundaries, margins and densities."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from prspec import training
from prspec.api.inspection import ModelView, described
from prspec.arrays import Floats, Integers
from prspec.errors import DataError
from prspec.language.density import DensitySpec
from prspec.plot import style
from prspec.plot.plane import Features, Plane, plane_of
from prspec.plot.style import INK, Entry, Look, colour, key
from prspec.training import Fitted, strategies
from prspec.training.density import component_log_densities

#: Beyond these counts of classes, a legend or a set of lines is only clutter.
_MOST_NAMED, _MOST_PAIRED = 32, 5


def decision_regions(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    columns: Any = None,
    features: Features = None,
    ax: Axes | None = None,
) -> Axes:
    """The region of each class, under the samples.

    Above two features it shows a labelled plane: that of the two `features`, with the others at
    their means; or one that holds a linear model's weight vectors; or the principal components'.
    """
    plane, ax = plane_of(_classifier(model, X, y, columns), features), style.axes(ax)
    _regions(ax, plane)
    entries = _samples(ax, plane)
    if len(plane.names) == 2:
        return _finish(ax, plane, entries)
    fitted = plane.view.fitted
    scores = plane.over_grid(lambda inputs: training.scores(fitted, inputs))
    for place, g in enumerate(scores):
        ax.plot(plane.ticks[0], g, color=colour(place) if len(scores) > 1 else INK)
    ax.axhline(0, color="#888888", linewidth=0.6)
    return _finish(ax, plane, entries, "score g")


def boundaries(
    models: Any,
    X: Any,
    y: Any,
    *,
    columns: Any = None,
    features: Features = None,
    ax: Axes | None = None,
) -> Axes:
    """The decision boundaries of several models, in a list or as a mapping from their names."""
    pairs, entries = style.named([models], described), []
    planes = [
        _flat(plane_of(_classifier(m, X, y, columns), features, shared=True)) for _, m in pairs
    ]
    ax = style.axes(ax)
    for place, ((name, _), plane) in enumerate(zip(pairs, planes, strict=True)):
        shade = colour(len(plane.view.labels) + place)
        dashes = style.DASHES[place % len(style.DASHES)]
        _outline(ax, plane, _leads(plane), colors=[shade], linestyles=dashes, linewidths=1.8)
        entries.append((key(color=shade, linestyle=dashes, linewidth=1.8), name))
    return _finish(ax, planes[0], _samples(ax, planes[0]) + entries, note=planes[0].what)


def pairwise_boundaries(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    columns: Any = None,
    features: Features = None,
    ax: Axes | None = None,
) -> Axes:
    """Where each two classes tie: solid where that parts their regions, and dashed beyond."""
    plane, ax = _flat(plane_of(_classifier(model, X, y, columns), features)), style.axes(ax)
    fitted, labels = plane.view.fitted, plane.view.labels
    pairs = list(itertools.combinations(range(len(labels)), 2))
    by_votes = fitted.strategy == "one-vs-one" and not training.has_probabilities(fitted.spec)
    if by_votes:
        gaps = plane.over_grid(lambda inputs: training.discriminants(fitted, inputs))
    else:
        merits = plane.over_grid(lambda inputs: _merits(fitted, inputs))
        gaps = np.array([merits[j] - merits[i] for i, j in pairs])
    decided = _regions(ax, plane)
    entries, short = _samples(ax, plane), style.shortened(labels, 20)
    for place, ((i, j), gap) in enumerate(zip(pairs, gaps, strict=True)):
        shade = colour(len(labels) + place) if len(labels) <= _MOST_PAIRED else "#777777"
        drawn = _contour(ax, plane, gap, [0], colors=[shade], linestyles="--")
        if len(labels) <= _MOST_PAIRED and not by_votes:
            active = np.where(np.isin(decided, [i, j]), gap, np.nan)
            _contour(ax, plane, active, [0], colors=[shade], linestyles="-", linewidths=2.4)
        if drawn and len(labels) <= _MOST_PAIRED:
            name = f"{short[i]} | {short[j]}"
            entries.append((key(color=shade, linewidth=2), name))
    return _finish(ax, plane, entries)


def margins(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    columns: Any = None,
    level: float = 1.0,
    features: Features = None,
    ax: Axes | None = None,
) -> Axes:
    """The curves g = ±`level`, with a ring around each support vector.

    For a model without support vectors, the rings mark the samples with z·g ≤ `level`. With more
    than two classes, each binary subproblem's margin is drawn in the colour of its side.
    """
    plane, ax = _flat(plane_of(_classifier(model, X, y, columns), features)), style.axes(ax)
    view, fitted = plane.view, plane.view.fitted
    if fitted.spec.task != "binary" or fitted.strategy == "kesler":
        raise DataError(f"margins need two-class scores; `{fitted.spec.name}` scores each class")
    if not 0 < level < np.inf:
        raise DataError(f"`level` must be positive, not {level!r}")
    subproblems = strategies.subproblems(fitted.strategy, fitted.n_classes)
    decided = _regions(ax, plane)
    scores = plane.over_grid(lambda inputs: training.discriminants(fitted, inputs))
    entries = _samples(ax, plane)
    for subproblem, g in zip(subproblems, scores, strict=True):
        negative = 0 if len(subproblems) == 1 else subproblem.negative
        for side, value in ((subproblem.positive, level), (negative, -level)):
            if side is not None:
                own = np.where(decided == side, g, np.nan) if len(subproblems) > 1 else g
                _contour(ax, plane, own, [value], colors=[colour(side)], linestyles="--")
    sign = "" if fitted.strategy == "one-vs-rest" else "±"
    entries += [(key(), "boundary"), (key(linestyle="--"), f"g = {sign}{level:g}")]
    ringed, meaning = _support(view, plane.rows, subproblems, level)
    ring: Look = {"marker": "o", "markerfacecolor": "none", "linestyle": "", "markeredgewidth": 0.9}
    size = 2.1 * _marker_size(plane)
    (rings,) = ax.plot(*plane.points[ringed].T, color=INK, markersize=size, zorder=4, **ring)
    return _finish(ax, plane, [*entries, (rings, meaning)])


def densities(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    columns: Any = None,
    features: Features = None,
    ax: Axes | None = None,
) -> Axes:
    """Each class's density p(x | class): curves over one feature, or contours over two.

    A mixture's components are dashed: each with its weight, or at 14% of its own peak.
    """
    plane = plane_of(_classifier(model, X, y, columns), features)
    fitted = plane.view.fitted
    if not training.has_densities(fitted.spec):
        raise DataError(f"`{fitted.spec.name}` does not state a density for each class")
    ax = style.axes(ax)
    logs = plane.over_grid(lambda inputs: training.class_log_densities(fitted, inputs))
    _regions(ax, plane)
    entries, components = _samples(ax, plane), _components(plane)
    dashed: Look = {"linestyle": "--", "linewidth": 0.9}
    entries += [(key(color="#777777", **dashed), "components")] if components else []
    if len(plane.names) == 1:
        # A slice, or the density of a transformed feature, does not integrate to 1 over this axis.
        is_part = bool(plane.what) or plane.space is not plane.view.inputs
        shift = np.nanmax(logs) if is_part else 0
        for place, log in enumerate(logs):
            ax.plot(plane.ticks[0], np.exp(log - shift), color=colour(place))
        for place, log in components:
            ax.plot(plane.ticks[0], np.exp(log - shift), color=colour(place), **dashed)
        return _finish(ax, plane, entries, "p(x | class), relative" if is_part else "p(x | class)")
    # A Gaussian falls to these shares of its peak at 3, 2 and 1 standard deviations.
    drops = np.array([-4.5, -2.0, -0.5])
    for place, log in enumerate(logs):
        if np.isfinite(log).any():
            relative = np.maximum(log - np.nanmax(log), -50)
            lines = {"colors": [colour(place)], "linewidths": [0.6, 1.0, 1.5], "linestyles": "-"}
            _contour(ax, plane, relative, [*drops], **lines)
    for place, log in components:
        lines = {"colors": [colour(place)], "linewidths": [0.9], "linestyles": "--"}
        _contour(ax, plane, np.maximum(log - np.nanmax(log), -50), [drops[1]], **lines)
    shares = ", ".join(f"{share:.0%}" for share in np.exp(drops[::-1]))
    return _finish(ax, plane, [*entries, (key(color="#777777"), f"{shares} of the peak")])


def _components(plane: Plane) -> list[tuple[int, Floats]]:
    """Of a mixture: each component's class, and its log density on the grid."""
    fitted = plane.view.fitted
    if not (isinstance(fitted.spec, DensitySpec) and fitted.spec.mixture):
        return []
    logs = plane.over_grid(partial(component_log_densities, fitted))
    each = len(logs) // fitted.n_classes
    return [(place // each, log) for place, log in enumerate(logs) if np.isfinite(log).any()]


def _classifier(model: Any, X: Any, y: Any, columns: Any) -> ModelView:
    view = ModelView.of(model, X, y, columns)
    view.refuse_several_labels()
    if not view.labels:
        name = view.fitted.spec.name
        raise DataError(f"`{name}` is a regression, with no classes: use prspec.plot.regression")
    return view


def _flat(plane: Plane) -> Plane:
    if len(plane.names) < 2:
        raise DataError("this plot needs two features; for one, use prspec.plot.decision_regions")
    return plane


def _support(
    view: ModelView, rows: Integers, subproblems: list[strategies.Subproblem], level: float
) -> tuple[Any, str]:
    fitted, codes = view.fitted, view.target[rows]
    if (ringed := view.are_support_vectors(rows)) is not None:
        return ringed, "support vectors"
    g = training.discriminants(fitted, view.batch.take(rows))
    inside = np.zeros(len(rows), bool)
    for subproblem, score in zip(subproblems, g.T, strict=True):
        takes_part = subproblem.negative is None or np.isin(
            codes, [subproblem.positive, subproblem.negative]
        )
        z = np.where(codes == subproblem.positive, 1, -1)
        inside |= takes_part & (z * score <= level * (1 + 1e-6))
    return inside, f"z·g ≤ {level:g}"


def _merits(fitted: Fitted, X: Any) -> Floats:
    """A column for each class, of which the decision takes the largest."""
    if fitted.costs is not None:
        return -np.exp(training.log_probabilities(fitted, X)) @ fitted.costs
    g = training.scores(fitted, X)
    return g if g.ndim == 2 else np.column_stack([np.zeros_like(g), g])


def _leads(plane: Plane) -> Floats:
    """For each class, how far it leads the best other. Contours at 0 fall between grid points."""
    merits = plane.over_grid(lambda inputs: _merits(plane.view.fitted, inputs))
    merits = np.clip(merits, -1e150, 1e150)
    second, best = np.sort(merits, axis=0)[-2:]
    wins = merits.argmax(axis=0) == np.arange(len(merits)).reshape(-1, *[1] * best.ndim)
    least = 1e-9 * (np.median(gaps) if len(gaps := (best - second)[best > second]) else 1)
    behind = np.minimum(merits - best, -least)
    leads: Floats = np.where(wins, np.maximum(best - second, least), behind)
    return leads


def _regions(ax: Axes, plane: Plane) -> Any:
    """Shade the regions, and return the class at each point of the grid."""
    leads = _leads(plane)
    for place, lead in enumerate(leads):
        shade = style.tint(colour(place))
        if not (lead > 0).any():
            continue
        if lead.ndim == 2:
            ax.contourf(*plane.ticks, lead, [0, np.inf], colors=[shade], zorder=0)
        else:
            own = np.convolve(lead > 0, [1, 1])[:-1] > 0  # one step further, to leave no gap
            where: Look = {"where": own, "transform": ax.get_xaxis_transform()}
            ax.fill_between(plane.ticks[0], 0, 1, color=shade, linewidth=0, zorder=0, **where)
    if leads.ndim == 3:
        _outline(ax, plane, leads, colors=[INK], linewidths=1.2, linestyles="-")
    if np.isnan(leads).any():
        style.legend(ax, [(Patch(facecolor="white", edgecolor="#888888"), "no score here")])
    return leads.argmax(axis=0)


def _outline(ax: Axes, plane: Plane, leads: Floats, **lines: Any) -> None:
    """Each boundary once: drawn from both sides, two dashed lines would fill each other in."""
    decided = leads.argmax(axis=0)
    for place, lead in enumerate(leads[:-1]):
        _contour(ax, plane, np.where(decided >= place, lead, np.nan), [0], **lines)


def _contour(ax: Axes, plane: Plane, values: Floats, levels: Sequence[float], **lines: Any) -> bool:
    crossed = (values < max(levels)).any() and (values > min(levels)).any()
    if crossed:
        lines.setdefault("linewidths", 1.2)
        ax.contour(*plane.ticks, np.ma.masked_invalid(values), levels, **lines)
    return bool(crossed)


def _marker_size(plane: Plane) -> float:
    return float(np.clip(17 / len(plane.rows) ** 0.25, 2.8, 7))


def _samples(ax: Axes, plane: Plane) -> list[Entry]:
    labels, codes = plane.view.labels, plane.view.target[plane.rows]
    entries: list[Entry] = []
    unseen = [(-1, "another class")] if (codes < 0).any() else []
    for place, name in [*enumerate(labels), *unseen]:
        points = plane.points[codes == place].T
        where: Look = {}
        look: Look = {"marker": style.marker(place), "color": colour(place) if place >= 0 else INK}
        look |= {"linestyle": "", "markeredgecolor": "white", "markeredgewidth": 0.4}
        if len(points) == 1:  # a row of marks for each class, along the foot
            points = np.array([points[0], np.full(points.shape[1], 0.03 + 0.025 * (place % 5))])
            where = {"transform": ax.get_xaxis_transform()}
        ax.plot(*points, markersize=_marker_size(plane), zorder=3, **look, **where)
        entries.append((key(markersize=7, **look), name))
    return entries if len(labels) <= _MOST_NAMED else []


def _finish(
    ax: Axes, plane: Plane, entries: list[Entry], height: str = "", note: str | None = None
) -> Axes:
    ax.set_xlim(*plane.ticks[0][[0, -1]])
    if height:
        low, high = ax.get_ylim()
        rows = min(5, len(plane.view.labels))
        ax.set_ylim(low - (0.01 + 0.025 * rows) * (high - low), high)
    else:
        ax.set_ylim(*plane.ticks[1][[0, -1]])
    style.label(
        ax, plane.names[0], height or plane.names[1], plane.note() if note is None else note
    )
    style.legend(ax, entries)
    return ax
