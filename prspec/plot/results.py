"""How training went, and what it found."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from prspec import training
from prspec.api.inspection import ModelView, described
from prspec.api.summary.table import Summary
from prspec.arrays import Floats
from prspec.errors import DataError, did_you_mean
from prspec.language.dual import DualSpec
from prspec.language.filters import filters_of
from prspec.plot import style
from prspec.plot.plane import plane_of
from prspec.plot.style import INK, colour

_QUANTITIES = {
    "criterion": "criterion J",
    "updates": "updates in the epoch",
    "errors": "training errors",
    "held_out": "held-out loss",
}
#: The most bars, and the most rows or columns whose cells have room for a number.
_MOST_BARS, _MOST_WRITTEN = 40, 12


def learning_curve(*models: Any, quantity: str = "criterion", ax: Axes | None = None) -> Axes:
    """A key of `history_` by epoch. Give several models, or a mapping from names, to overlay."""
    pairs = style.named(models, described)
    fits = [ModelView.of(model, need_rows=False).fitted for _, model in pairs]
    histories = [fitted.report.history for fitted in fits]
    for (name, _), history in zip(pairs, histories, strict=True):
        if not history:
            raise DataError(f"`{name}` is not trained in epochs, so it has no learning curve")
        if quantity not in history[0]:
            raise DataError(f"the history of `{name}` has {', '.join(history[0])}; no `{quantity}`")
    ax = style.axes(ax)
    for (name, _), history in zip(pairs, histories, strict=True):
        place = len(ax.lines)
        (line,) = ax.plot(
            [record["epoch"] for record in history],
            [record[quantity] for record in history],
            color=colour(place),
            marker=style.marker(place) if len(history) <= 40 else "",
            markersize=4,
            linewidth=1.5 if len(history) <= 300 else 0.8,
        )
        if not isinstance(models[0], ModelView):
            style.legend(ax, [(line, name)])
    values = np.concatenate([np.asarray(line.get_ydata()) for line in ax.lines])
    ax.set_yscale("log" if values.max() > 50 * values.min() > 0 else "linear")
    ax.xaxis.set_major_locator(
        MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    )
    ax.grid(color="#eeeeee")
    height = _QUANTITIES.get(quantity, quantity.replace("_", " "))
    if quantity == "criterion" and all(isinstance(fitted.spec, DualSpec) for fitted in fits):
        height = "dual D"
    style.label(ax, "epoch", height)
    return ax


def confusion(
    model: Any, X: Any = None, y: Any = None, *, columns: Any = None, ax: Axes | None = None
) -> Axes:
    """The count of samples for each true class and decision, shaded by its share of the row."""
    view = ModelView.of(model, X, y, columns)
    view.refuse_several_labels()
    if not view.labels:
        raise DataError("a regression has no confusion matrix: use prspec.plot.regression")
    names, counts = view.confusion()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax = style.axes(ax)
    image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    if len(counts) <= _MOST_WRITTEN:
        _write_cells(ax, [[f"{count:,}" for count in row] for row in counts], shares > 0.55)
    else:
        ax.figure.colorbar(image, ax=ax, label="share of the true class")
    style.name_ticks(ax.xaxis, view.labels)
    style.name_ticks(ax.yaxis, names)
    style.label(ax, "decided class", "true class")
    return ax


def regression(
    model: Any, X: Any = None, y: Any = None, *, columns: Any = None, ax: Axes | None = None
) -> Axes:
    """The fitted curve over one feature; with more, each prediction against its target."""
    view = ModelView.of(model, X, y, columns)
    view.refuse_several_labels()
    if view.labels:
        raise DataError("a classifier predicts no value: use prspec.plot.decision_regions")
    plane, ax = plane_of(view, [0]), style.axes(ax)
    target = view.target[plane.rows]
    dots: dict[str, Any] = {"color": colour(0), "markersize": 4, "alpha": 0.7, "markeredgewidth": 0}
    if view.fitted.n_targets:
        entries: list[style.Entry] = []
        for c, name in enumerate(view.targets):
            look: style.Look = {
                **dots,
                "color": colour(c),
                "marker": style.marker(c),
                "linestyle": "",
            }
            entries.append((ax.plot(target[:, c], view.decided[plane.rows, c], **look)[0], name))
        ends = [target.min(), target.max()]
        entries.append((ax.plot(ends, ends, "--", color=INK, linewidth=1)[0], "no error"))
        style.label(ax, "true value", "predicted value")
        style.legend(ax, entries[-1:] if len(entries) > _MOST_WRITTEN else entries)
        return ax
    if len(view.original.names) == 1 and not view.fitted.spec.prediction_columns:
        (points,) = ax.plot(plane.points[:, 0], target, "o", **dots)
        fit = plane.over_grid(lambda inputs: training.decide(view.fitted, inputs))[0]
        line, meaning = ax.plot(plane.ticks[0], fit, color=colour(1), linewidth=2)[0], "prediction"
        style.label(ax, plane.names[0], view.target_name)
    else:
        (points,) = ax.plot(target, view.decided[plane.rows], "o", **dots)
        ends = [target.min(), target.max()]
        line, meaning = ax.plot(ends, ends, "--", color=INK, linewidth=1)[0], "no error"
        style.label(ax, f"true {view.target_name}", f"predicted {view.target_name}")
    entries = [(points, "samples"), (line, meaning)]
    if (ringed := view.are_support_vectors(plane.rows)) is not None:
        ring: style.Look = {"markerfacecolor": "none", "markeredgewidth": 0.7, "markersize": 7}
        (rings,) = ax.plot(*np.asarray(points.get_xydata())[ringed].T, "o", color=INK, **ring)
        entries.append((rings, "support vectors"))
    style.legend(ax, entries)
    return ax


def weights(model: Any, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """One array of `weights_`, by default the largest: bars for a vector, colours for a matrix."""
    view = ModelView.of(model, need_rows=False)
    arrays = view.fitted.weights
    name = name or max(arrays, key=lambda key: np.size(arrays[key]), default="weights")
    if name not in arrays:
        advice = did_you_mean(name, arrays) or f"It has: {', '.join(arrays) or 'none'}."
        raise DataError(f"`{view.fitted.spec.name}` learned no `{name}`. {advice}")
    values, axes = view.as_table(name)
    ax = style.axes(ax)
    if values.ndim == 1:
        _bars(ax, values, name, *axes[0])
        return ax
    if len(values) < values.shape[1] <= 30:
        values, axes = values.T, axes[::-1]  # names read better down the side
    size = float(np.abs(values).max()) or 1.0
    colours: style.Look = {
        "cmap": "RdBu_r",
        "vmin": -size,
        "vmax": size,
        "interpolation": "nearest",
    }
    colours |= {"cmap": "Reds", "vmin": 0} if values.min() >= 0 else {}
    image = ax.imshow(values, aspect="auto", **colours)
    scale = ax.figure.colorbar(image, ax=ax, pad=0.02)
    scale.set_label(style.plain(name), rotation=90 * (len(name) > 2), ha="center", **style.LITERAL)
    if len(values) <= 16 and values.shape[1] <= 6:
        texts = [[f"{v:.3g}".replace("-", "−") for v in row] for row in values]
        _write_cells(ax, texts, abs(values) > 0.6 * size)
    style.name_ticks(ax.yaxis, axes[0][1])
    style.name_ticks(ax.xaxis, axes[1][1])
    style.label(ax, axes[1][0], axes[0][0])
    return ax


def filters(model: Any, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """A convolution's weights, by default the first, with a small image for each filter."""
    fitted = ModelView.of(model, need_rows=False).fitted
    known = filters_of(fitted.spec)
    if (name := name or next(iter(known), "")) not in known:
        raise DataError(
            f"`{fitted.spec.name}` has no such filters. It has: {', '.join(known) or 'none'}."
        )
    values = fitted.weights[name]
    window = [axis + bool(fitted.strategy) for axis in known[name][-2:]]
    values = np.moveaxis(values, window, range(-len(window), 0))
    values = values if window[1:] else values[..., None, :]
    # Filters go across, and the channels that they read go down.
    tiles = values.reshape(len(values) if values.ndim > 2 else 1, -1, *values.shape[-2:])
    tiles = tiles[:_MOST_BARS, :_MOST_BARS] if window[1:] else tiles.swapaxes(0, 1)[:8, :_MOST_BARS]
    across, down, height, width = tiles.shape
    framed = np.pad(tiles, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    sheet = framed.transpose(1, 2, 0, 3).reshape(down * (height + 1), -1)[:-1, :-1]
    ax, size = style.axes(ax), float(np.abs(values).max()) or 1.0
    colours = colormaps["RdBu_r"].with_extremes(bad="#888888")
    image = ax.imshow(sheet, cmap=colours, vmin=-size, vmax=size, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, pad=0.02).set_label(style.plain(name), **style.LITERAL)
    for axis, count, side in ((ax.xaxis, across, width), (ax.yaxis, down, height)):
        places = range(0, count if count > 1 else 0, -(-count // 16))
        axis.set_ticks([k * (side + 1) + (side - 1) / 2 for k in places], [*map(str, places)])
    words = ("filter", "channel") if window[1:] else ("channel", "filter")
    style.label(ax, words[0] if across > 1 else "", words[1] if down > 1 else "")
    return ax


def coefficients(table: Summary, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """The result of `prspec.summary`: each estimate with its interval, or hollow if it has none."""
    if not isinstance(table, Summary):
        raise DataError("this plot takes a table: coefficients(prspec.summary(model, X, y))")
    shown, notes = table.shown, [f"{level * 100:g}% intervals, from {table.kind} errors."]
    # A bias is in other units than the slopes, and would often dwarf them.
    if table.is_slope[shown].any():
        shown = shown[table.is_slope[shown]]
    if (count := len(shown)) > _MOST_BARS:
        surest = np.argsort(-np.abs(table.estimates / table.errors)[shown], kind="stable")
        shown = shown[surest[:25]]
        notes.append(f"The {len(shown)} of {count:,} that are most errors from 0.")
    values, (low, high) = table.estimates[shown], table.intervals(level)[shown].T
    known, places, ax = np.isfinite(low), np.arange(len(shown)), style.axes(ax)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.hlines(places[known], low[known], high[known], color=colour(0), linewidth=1.8)
    ax.plot(values[known], places[known], "o", color=colour(0), markersize=5)
    if not known.all():
        ax.plot(values[~known], places[~known], "o", color=INK, markersize=5, mfc="white")
        notes.append("Hollow: no error.")
    style.name_ticks(ax.yaxis, [table.names[place] for place in shown], _MOST_BARS)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.grid(color="#eeeeee")
    style.label(ax, "estimate", "", " ".join(notes))
    return ax


def _bars(ax: Axes, values: Floats, name: str, what: str, names: list[str]) -> None:
    shown, note = np.arange(len(values)), ""
    if len(values) > _MOST_BARS:
        shown = np.argsort(-np.abs(values), kind="stable")[:25]
        note = f"The {len(shown)} largest of {len(values):,}."
    ax.barh(range(len(shown)), values[shown], color=[colour(int(v > 0)) for v in values[shown]])
    ax.axvline(0, color=INK, linewidth=0.8)
    style.name_ticks(ax.yaxis, [names[place] for place in shown], _MOST_BARS)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    style.label(ax, name, what, note)


def _write_cells(ax: Axes, texts: list[list[str]], dark: Any) -> None:
    size = "small" if len(texts[0]) * max(len(t) for row in texts for t in row) > 24 else "medium"
    for (row, column), is_dark in np.ndenumerate(dark):
        shade = "white" if is_dark else INK
        ax.text(column, row, texts[row][column], ha="center", va="center", color=shade, size=size)
