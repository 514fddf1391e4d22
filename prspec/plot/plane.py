"""The plane, or line, through feature space that a plot shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from prspec import training
from prspec.api.inspection import ModelView, Space
from prspec.arrays import Floats, is_sparse
from prspec.data.batch import Batch
from prspec.errors import DataError, TrainingError, did_you_mean
from prspec.kernels.samples import as_matrix

Features = Sequence[int | str] | None

#: Samples drawn, and the numbers that their dense rows or a piece of the grid may hold.
_MOST_POINTS, _MOST_VALUES = 2000, 4_000_000
#: Operations to spend on the grid, and the bounds on its side.
_GRID_WORK, _COARSEST, _FINEST = 2e9, 40, 320


@dataclass(frozen=True, eq=False)
class Plane:
    """The points `origin + coordinates @ directions` of a space."""

    view: ModelView
    space: Space
    origin: Floats
    directions: Floats
    #: The rows that are drawn, and their coordinates.
    rows: Any
    points: Floats
    names: list[str]
    #: What the plane leaves out; empty if it is the whole space.
    what: str = ""

    @cached_property
    def ticks(self) -> list[Floats]:
        """The grid's coordinates along each direction."""
        fitted = self.view.fitted
        arrays = (*fitted.weights.values(), *fitted.memory.values())
        work = 8 * len(self.origin) + sum(getattr(array, "size", 1) for array in arrays)
        side = int(np.clip((_GRID_WORK / work) ** 0.5, _COARSEST, _FINEST))
        low, high = self.points.min(axis=0), self.points.max(axis=0)
        pad = np.where(high > low, (high - low) * (0.08 if len(self.points) > 30 else 0.25), 1)
        count = side if len(low) == 2 else 4 * side
        return [np.linspace(a, b, count) for a, b in zip(low - pad, high + pad, strict=True)]

    def over_grid(self, function: Callable[[Any], Any]) -> Floats:
        """`function` of the model's inputs on the grid, with its own columns first."""
        mesh = np.meshgrid(*self.ticks)
        values = self.at(np.column_stack([part.ravel() for part in mesh]), function)
        return values.T.reshape(-1, *mesh[0].shape)

    def at(self, coordinates: Floats, function: Callable[[Any], Any]) -> Floats:
        """A row for each point. It is NaN where the spec's formulas have no value."""
        width = np.size(function(self.view.batch.take(slice(1))))
        values = np.full((len(coordinates), width), np.nan)
        length = max(1, _MOST_VALUES // len(self.origin))
        pieces = [range(len(values))[s : s + length] for s in range(0, len(values), length)]
        while pieces:
            piece = pieces.pop()
            try:
                inputs = self.space.to_inputs(self.origin + coordinates[piece] @ self.directions)
                values[piece] = np.reshape(function(self._as_rows(inputs)), (len(piece), width))
            except (ValueError, TrainingError):  # one bad point spoils a piece, so halve it
                if len(piece) > max(1, len(values) // 16_000):
                    pieces += [piece[: len(piece) // 2], piece[len(piece) // 2 :]]
        return values

    @cached_property
    def _held(self) -> dict[str, Floats]:
        """Each of the spec's columns at a value that some row has, and so is in its domain."""
        named = {c.name: self.view.named[c.name] for c in self.view.fitted.spec.prediction_columns}
        return {n: np.quantile(v, 0.5, axis=0, method="lower") for n, v in named.items()}

    def _as_rows(self, inputs: Any) -> Any:
        if not self._held:
            return inputs
        batch = Batch.of(as_matrix(inputs))
        return batch.with_named({n: np.repeat([v], len(batch), 0) for n, v in self._held.items()})

    def note(self) -> str:
        """How far the picture can be trusted."""
        view, lines = self.view, [self.what] if self.what else []
        lines += [f"{name} is held at its median." for name in self._held]
        if lines and view.labels:
            here = self.at(self.points, lambda X: training.decide(view.fitted, X))[:, 0]
            same = here == training.decide(view.fitted, view.batch.take(self.rows))
            share = "every sample" if same.all() else f"{int(100 * same.mean())}% of the samples"
            lines.append(f"The shading matches the model's decision for {share}.")
        if len(self.rows) < (count := self.space.X.shape[0]):
            lines.append(f"{len(self.rows):,} of the {count:,} samples are drawn.")
        return "\n".join(lines)


def plane_of(view: ModelView, features: Features = None, *, shared: bool = False) -> Plane:
    """A `shared` plane depends on the data alone, so that it serves several models."""
    own_units = shared or features is not None or len(view.original.names) <= 2
    space = view.original if own_units else view.inputs
    count, width = space.X.shape
    most = min(_MOST_POINTS, max(20, _MOST_VALUES // width))
    rows = np.sort(np.random.default_rng(0).permutation(count)[:most])
    X = np.asarray(space.X[rows].toarray() if is_sparse(space.X) else space.X[rows], np.float64)
    if not np.isfinite(X).all():
        raise DataError("X holds NaN or infinity, which cannot be plotted")
    mean = X.mean(axis=0)
    if features is None and width > 2:
        units = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        scaled = (X - mean) / units
        basis, names = _projection(scaled, None if shared else _normals(view, units))
        what = f"A projection of {width:,} features, each scaled to variance 1."
        return Plane(view, space, mean, basis * units, rows, scaled @ basis.T, names, what)
    chosen = list(range(width)) if features is None else _columns(features, space.names)
    directions = (np.arange(width) == np.array(chosen)[:, None]).astype(np.float64)
    mean[chosen] = 0
    what = "The other features are held at their means." if width > len(chosen) else ""
    names = [space.names[column] for column in chosen]
    return Plane(view, space, mean, directions, rows, X[:, chosen], names, what)


def _columns(features: Any, names: list[str]) -> list[int]:
    columns = []
    for feature in [features] if isinstance(features, str | Integral) else features:
        if isinstance(feature, Integral) and 0 <= int(feature) < len(names):
            columns.append(int(feature))
        elif feature in names:
            columns.append(names.index(str(feature)))
        else:
            advice = did_you_mean(str(feature), names) or f"They count from 0 to {len(names) - 1}."
            raise DataError(f"there is no feature `{feature}`. {advice}")
    if len(columns) not in (1, 2) or len(set(columns)) < len(columns):
        raise DataError(f"`features` takes one feature or two different ones, not {features!r}")
    return columns


def _normals(view: ModelView, units: Floats) -> Floats | None:
    """Orthonormal rows that span all that a linear model looks at."""
    form = training.linear_form(view.fitted)
    if form is None:
        return None
    w = form[0] * units
    if len(w) > 1 and view.fitted.strategy != "one-vs-one":
        w = w[1:] - w[0]  # only the differences between scores decide
    _, sizes, rows = np.linalg.svd(w, full_matrices=False)
    rows = rows[sizes > 1e-9 * sizes[0]]
    if len(rows) == 1:
        rows = rows * (np.sign(rows[0] @ w[0]) or 1)
    return rows if len(rows) else None


def _projection(scaled: Floats, normals: Floats | None) -> tuple[Floats, list[str]]:
    if normals is not None and len(normals) == 1:
        across = _components(scaled - np.outer(scaled @ normals[0], normals[0]))[0]
        names = ["along the weight vector", "largest spread across the weight vector"]
        return np.array([normals[0], across]), names
    if normals is not None:
        basis = _components(scaled @ normals.T) @ normals
        return basis, [f"direction {k} in the span of the weight vectors" for k in (1, 2)]
    basis = _components(scaled)
    shares = ((scaled @ basis.T) ** 2).sum(axis=0) / ((scaled**2).sum() or 1)
    return basis, [f"principal component {k + 1} ({shares[k]:.0%} of variance)" for k in (0, 1)]


def _components(centred: Floats) -> Floats:
    """The first two principal directions, with signs that do not depend on the LAPACK in use."""
    padded = np.vstack([centred, np.zeros_like(centred[:1])])  # one row has but one direction
    rows = np.linalg.svd(padded, full_matrices=False)[2][:2]
    signed: Floats = rows * np.sign(rows[[0, 1], np.abs(rows).argmax(axis=1)])[:, None]
    return signed
