"""Sum a window over the samples, in logarithms; and integrate it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from prspec.arrays import Floats, Matrix, Rows, is_sparse
from prspec.kernels import interface, threads
from prspec.kernels.module import Kernels
from prspec.kernels.pairwise import Pairwise, Panel

FUNCTION, RADIAL = "log_window_block", interface.ADD_RADIAL_WINDOWS
_PANEL_VALUES = 1 << 15
#: How far from 1 an integral may be. Quadrature of a window with an edge is no better.
_SLACK = 0.005
_ANGLES, _RADII = 128, 1500


def log_window_sums(
    kernels: Kernels, pairs: Pairwise, X: Matrix, groups: Sequence[Rows], weight: Floats, count: int
) -> Floats:
    """log Σ weight·window(x, u) for each row x of X and each group of u, on `count` threads."""
    out, log_weights = np.empty((X.shape[0], len(groups))), [np.log(weight[g]) for g in groups]
    add_block = kernels.get(interface.ADD_WINDOWS)
    add_panel = kernels.get(RADIAL) if kernels.has(RADIAL) else None

    def add(left: Panel, rows: Rows, logs: Floats, tops: Floats, totals: Floats) -> None:
        if not add_panel or left.centred is None:
            for part, block in pairs.tiles(left, rows):
                add_block(block, logs[part], tops, totals)
            return
        # Long calls: threads that often come back for the interpreter wait for each other.
        length = max(pairs.side, _PANEL_VALUES // X.shape[1] // pairs.side * pairs.side)
        for part in (slice(start, start + length) for start in range(0, len(rows), length)):
            right = pairs.panel(pairs.U, rows[part])
            queries, samples = ((side.plain, side.centred, side.squares) for side in (left, right))
            add_panel(queries, samples, logs[part], pairs.constants, tops, totals)

    def fill(piece: slice) -> None:
        left = pairs.panel(X, piece)
        for place, rows in enumerate(groups):
            tops, totals = np.full(len(left), -np.inf), np.zeros(len(left))
            add(left, rows, log_weights[place], tops, totals)
            with np.errstate(all="ignore"):
                out[piece, place] = tops + np.log(totals)

    pieces = pairs.pieces(X.shape[0])
    if add_panel and not is_sparse(pairs.U) and len(pieces) > 8:
        # Each piece gathers all the samples again, so these are longer, and even in number.
        length = -(-X.shape[0] // (2 * -(-len(pieces) // 6)))
        pieces = [slice(start, start + length) for start in range(0, X.shape[0], length)]
    with threads.one_blas_thread():
        list(threads.in_order(fill, pieces, count))
    return out


def integral(
    kernels: Kernels, constants: Mapping[str, float], n: float, width: int
) -> tuple[float, int] | None:
    """The log of the window's integral over x with u at 0, and the dimension it was taken in.

    That is `width` if the window then depends on ‖x‖ alone, and otherwise 2 at most.
    None if the window has no value somewhere, or reads more features than that.
    """
    products = kernels.table(interface.PAIRWISE)[FUNCTION]["products"]
    width = width if products else min(width, 2)
    if kernels.spec.least_sizes.get("d", (0, ""))[0] > width:
        return None
    values = interface.constant_vector(kernels.spec, constants, n, width)
    angles = (np.arange(_ANGLES) + 0.5) * (2 * math.pi / _ANGLES)
    rays = (
        np.stack([np.cos(angles), np.sin(angles)], 1) if width == 2 else np.array([[-1.0], [1.0]])
    )

    def on_spheres(radii: Floats) -> Any:
        """The log of the window's mean on each."""
        if products:
            out = (radii**2 * ("squared_distance" in products))[:, None]
            from_products = kernels.get(interface.Kernel[interface.PairsFromProducts](FUNCTION))
            from_products(out, np.zeros_like(out), radii**2, np.zeros(1), values)
            return out[:, 0]
        X = (radii[:, None, None] * rays).reshape(-1, width)
        from_features = kernels.get(interface.Kernel[interface.PairsFromFeatures](FUNCTION))
        from_features(out := np.empty((len(X), 1)), X, np.zeros((width, 1)), values)
        return _log_mean(out.reshape(len(radii), -1))

    surface = math.log(2) + width / 2 * math.log(math.pi) - math.lgamma(width / 2)
    with np.errstate(all="ignore"):
        total = surface + _log_integral(lambda t: on_spheres(np.exp(t)) + width * t)
    return None if math.isnan(total) else (total, width)


def _log_mean(logs: Floats) -> Any:
    top = logs.max(axis=-1, keepdims=True).clip(min=-1e300)
    return top[..., 0] + np.log(np.exp(logs - top).mean(axis=-1))


def _log_integral(log_function: Callable[[Floats], Floats]) -> float:
    """Over the real line, by the midpoint rule on grids that close in on the mass."""
    low, high = -100.0, 100.0
    for count in (_RADII // 5, _RADII // 5, _RADII):
        step = (high - low) / count
        points = low + step * (np.arange(count) + 0.5)
        logs = log_function(points)
        total = float(_log_mean(logs)) + math.log(high - low)
        if not math.isfinite(total):
            break
        heavy = points[logs > logs.max() - 9]
        low, high = heavy[0] - step, heavy[-1] + step
    return total


def integral_in_words(log_integral: float, width: int) -> str | None:
    """None if it is 1."""
    if abs(log_integral) < _SLACK:
        return None
    plain = abs(log_integral) < 40 or log_integral == -math.inf
    value = f"{math.exp(log_integral):.4g}" if plain else f"10^{log_integral / math.log(10):.0f}"
    return f"integrates to {value} for d = {width}, not to 1"
