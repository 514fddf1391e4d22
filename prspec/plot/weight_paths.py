"""Weight space, for a model with two weights."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.patches import Patch, Polygon
from matplotlib.patheffects import withStroke

from prspec.api.tracing import Trace, Trajectory
from prspec.api.tracing.table import weight_names
from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.kernels import interface
from prspec.kernels.problem import Problem
from prspec.plot import style
from prspec.plot.style import INK, Entry, Look, colour, key
from prspec.training.inputs import numbers

_REGION = "#cfe8d5"
#: The most samples whose lines are drawn, and the most steps that get an arrow each.
_MOST_LINES, _MOST_ARROWS = 12, 60


def weight_space(
    *traces: Any,
    limits: tuple[tuple[float, float], tuple[float, float]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The path of each `prspec.trace`, over the first one's contours of J and solution region.

    Give several traces, or a mapping from their names, to overlay rules.
    """
    pairs = style.named(traces, lambda t: (_run(t).problem.spec.name, t.fitted.constants))
    runs = [_run(trace) for _, trace in pairs]
    problem, ax = runs[0].problem, style.axes(ax)
    frame = _frame(runs) if limits is None else numbers(limits, (2, 2), "`limits`")
    side = int(np.clip((2e7 / problem.count) ** 0.5, 24, 72))
    ticks = [np.linspace(low, high, side) for low, high in frame]
    grid = np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 2)
    entries = _solution_region(ax, problem, ticks, grid) if problem.spec.task == "binary" else []
    ax.set(xlim=frame[0], ylim=frame[1])
    if lines := _contours(ax, problem, ticks, grid):
        _label_contours(ax, lines, runs, frame)
        whose = f" of {pairs[0][0]}" if len(runs) > 1 else ""
        entries.append((key(color="#999999", linewidth=0.8), f"J{whose}"))
    for place, ((name, _), run) in enumerate(zip(pairs, runs, strict=True)):
        _path(ax, run, colour(place), frame)
        entries.append((key(color=colour(place)), name))
    entries.append((key(marker="o", markerfacecolor="white", linestyle=""), "start"))
    entries.append((key(marker="*", markersize=10, linestyle=""), "end"))
    if not all(run.complete for run in runs):
        entries.append((key(linestyle=":"), "steps not recorded"))
    style.label(ax, *(f"weight {name}" for name in weight_names(problem.shapes, 2)))
    style.legend(ax, entries)
    return ax


def _run(trace: Any) -> Trajectory:
    if not isinstance(trace, Trace):
        raise DataError(
            f"weight_space takes the result of prspec.trace, not a {type(trace).__name__}"
        )
    if (count := sum(run.problem.size for run in trace.runs)) != 2:
        raise DataError(
            f"weight space can be drawn for two weights, and here there are {count}. Use two "
            "classes and one feature, or two features and a discriminant without a bias."
        )
    return trace.runs[0]


def _frame(runs: list[Trajectory]) -> Floats:
    points = np.vstack([part for run in runs for part in (run.path, run.end) if part is not None])
    low, high = points.min(axis=0), points.max(axis=0)
    pad = 0.25 * np.where(high > low, high - low, (high - low).max() or 4)
    return np.column_stack([low - pad, high + pad])


def _contours(ax: Axes, problem: Problem, ticks: list[Floats], grid: Floats) -> ContourSet | None:
    results = (problem.evaluate(point, with_gradient=False) for point in grid)
    limit = problem.limit()
    J = np.array([result.value if result.max_score <= limit else np.nan for result in results])
    J = -J if problem.spec.maximizes else J
    finite = J[np.isfinite(J)]
    if not len(finite) or finite.min() == finite.max():
        return None
    # Evenly spaced in area, and closer near the floor, where even steps in J would draw nothing.
    above = np.quantile(finite[finite > finite.min()], np.linspace(0.16, 0.96, 7) ** 2)
    digits = 2 + max(0, int(np.log10(max(abs(above).max() / (np.ptp(above) or 1), 1))))
    levels = np.unique([float(f"{level:.{digits}g}") for level in above])
    J = np.ma.masked_invalid(J.reshape(len(ticks[1]), -1))
    return ax.contour(*ticks, J, levels, colors="#999999", linewidths=0.8, linestyles="-", zorder=1)


def _label_contours(ax: Axes, lines: ContourSet, runs: list[Trajectory], frame: Floats) -> None:
    """Write each level where it is farthest from the paths, the edges and the other labels."""
    low, size = frame[:, 0], np.ptp(frame, axis=1)
    moves = [pair for run in runs for pair in itertools.pairwise(_corners(run)[:200])]
    along = [np.linspace(before, after, 12) for before, after in moves]
    taken = (np.vstack([runs[0].start, *along]) - low) / size
    for level, path in zip(lines.levels, lines.get_paths(), strict=True):
        spots = (np.asarray(path.vertices) - low) / size
        if not len(spots):
            continue
        room = np.linalg.norm(spots[:, None] - taken, axis=2).min(axis=1)
        room = np.minimum(room, np.minimum(spots, 1 - spots).min(axis=1))
        if room.max() > 0.04:
            taken = np.vstack([taken, spots[room.argmax()]])
            x, y = low + size * taken[-1]
            halo = [withStroke(linewidth=3, foreground="white")]
            look: Look = {"ha": "center", "va": "center", "size": "small", "color": "#666666"}
            ax.text(x, y, f"{level:g}", path_effects=halo, **look)


def _corners(run: Trajectory) -> Floats:
    """The path, without the steps that stayed put."""
    path = run.path
    moved: Floats = path[np.r_[True, np.diff(path, axis=0).any(axis=1)]]
    return moved


def _solution_region(ax: Axes, problem: Problem, ticks: list[Floats], grid: Floats) -> list[Entry]:
    """Shade where z·g > 0 for every sample."""
    z = problem.samples.target[problem.samples.rows]

    def margins(point: Any) -> Floats:
        result: Floats = z * problem.outputs(interface.SCORES, np.array(point, np.float64), 1)[0][0]
        return result

    region: list[Entry] = [(Patch(color=_REGION), "solution region")]
    if not problem.facts.linear:
        least = np.array([margins(point).min() for point in grid]).reshape(len(ticks[1]), -1)
        if not (least > 0).any():
            return []
        ax.contourf(*ticks, least, [0, np.inf], colors=[_REGION], zorder=0)
        return region
    # A grid would miss a thin wedge, so each sample's half-plane cuts a polygon exactly.
    offsets = margins([0, 0])
    normals = np.column_stack([margins(unit) - offsets for unit in np.eye(2)])
    (left, right), (bottom, top) = (axis[[0, -1]] for axis in ticks)
    corners = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
    entries: list[Entry] = []
    for normal, offset in zip(normals, offsets, strict=True):
        corners = _cut(corners, corners @ normal + offset)
        if len(z) <= _MOST_LINES and normal.any():
            foot, slope = -offset * normal / (normal @ normal), normal[::-1] * [1, -1]
            look: Look = {"color": "#4d8f5f", "linewidth": 0.7, "linestyle": "--"}
            ax.axline(tuple(foot), tuple(foot + slope), zorder=0.5, **look)
            entries = [(key(**look), "g = 0 for one sample")]
    if len(corners) < 3 or (normals @ corners.mean(axis=0) + offsets).min() <= 0:
        return [(Patch(color="none"), "no solution in view"), *entries]
    ax.add_patch(Polygon(corners, color=_REGION, linewidth=0, zorder=0))
    return region + entries


def _cut(corners: Floats, heights: Floats) -> Floats:
    """The part of a convex polygon where an affine function, given at its corners, is 0 or more."""
    if (heights >= 0).all():
        return corners
    kept = []
    for i, j in itertools.pairwise([*range(len(corners)), 0]):
        if heights[i] >= 0:
            kept.append(corners[i])
        if heights[i] * heights[j] < 0:
            share = heights[i] / (heights[i] - heights[j])
            kept.append(corners[i] + share * (corners[j] - corners[i]))
    return np.array(kept).reshape(-1, 2)


def _path(ax: Axes, run: Trajectory, shade: Any, frame: Floats) -> None:
    path = _corners(run)
    few = len(path) <= _MOST_ARROWS
    width, marker = (1.5, ".") if few else (1, "")
    ax.plot(*path.T, color=shade, linewidth=width, marker=marker, markersize=4)
    for before, after in itertools.pairwise(path if few else []):
        if np.linalg.norm((after - before) / np.ptp(frame, axis=1)) > 0.05:
            head = {"arrowstyle": "-|>", "color": shade, "linewidth": 0, "mutation_scale": 17}
            ax.annotate("", tuple(before + 0.65 * (after - before)), tuple(before), arrowprops=head)
    ax.plot(*run.start, "o", color=INK, markerfacecolor="white", zorder=5)
    if run.end is not None:
        if not run.complete:
            ax.plot(*np.array([path[-1], run.end]).T, ":", color=shade)
        ax.plot(*run.end, "*", color=shade, markersize=13, markeredgecolor="white", zorder=6)
