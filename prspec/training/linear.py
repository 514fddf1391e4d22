"""The weights of a fitted model, and its scores where they are w·x + w0."""

from functools import lru_cache

import numpy as np

from prspec.arrays import Floats, Integers, Matrix, is_sparse
from prspec.kernels import threads
from prspec.kernels.design.coefficients import Coefficients
from prspec.kernels.design.features import FeatureMatrix, every_row
from prspec.kernels.shapes import Shapes
from prspec.language import WeightedSpec
from prspec.language.model import Value
from prspec.language.structure import structure_of
from prspec.training import strategies
from prspec.training.build import kernels_of
from prspec.training.records import Fitted

#: So many multiply-adds are not worth a thread.
_FEW = 200_000

#: Some columns of an array of weights, by its name.
Part = tuple[str, slice]


def models_of(fitted: Fitted, shapes: Shapes) -> list[tuple[dict[str, Value], Floats]]:
    """Each one's constants and weights."""
    count = len(strategies.subproblems(fitted.strategy, fitted.n_classes))
    weights = shapes.join(fitted.weights, (count,) if fitted.strategy else ()).reshape(count, -1)
    return list(zip(model_constants(fitted), weights, strict=True))


def model_constants(fitted: Fitted) -> list[dict[str, Value]]:
    """`n` is that of training, so that a prediction does not depend on the rows beside it."""
    shared: dict[str, Value] = {**fitted.constants, **fitted.arrays, "n": fitted.total_weight}
    return [
        shared | {name: a[k] if fitted.strategy else a for name, a in fitted.statistics.items()}
        for k in range(len(strategies.subproblems(fitted.strategy, fitted.n_classes)))
    ]


def _coefficients(fitted: Fitted) -> tuple[Floats, Floats] | None:
    """w and w0, with a row for each score. Any offset in g is left out."""
    spec, classes = fitted.spec, fitted.n_targets or fitted.n_classes
    assert isinstance(spec, WeightedSpec)
    if (structure := structure_of(spec)).score.terms is None or structure.link == "other":
        return None
    constants: dict[str, Value] = {**fitted.constants, **fitted.arrays, "n": fitted.total_weight}
    shapes = Shapes.of(spec, constants, fitted.n_features, classes)
    count = classes if spec.per_class else 1
    if not spec.statistics and (parts := _plain(shapes, Coefficients.of(shapes, constants), count)):
        height = count * len(strategies.subproblems(fitted.strategy, fitted.n_classes))
        w, w0 = (
            np.asarray(fitted.weights[name], np.float64).reshape(height, -1)[:, columns]
            for name, columns in parts
        )
        return w, w0[:, 0]
    models = models_of(fitted, shapes)
    rows = np.vstack([Coefficients.of(shapes, own)(weights)[0][:count] for own, weights in models])
    return rows[:, :-1], rows[:, -1]


@lru_cache(16)
def _plain(shapes: Shapes, c: Coefficients, count: int) -> tuple[Part, Part] | None:
    """Those that are w and w0 as they stand, and so need no copy."""

    def part_of(owners: Integers) -> Part | None:
        for name, places in shapes.places.items():
            for columns in (slice(None), slice(1, None), slice(1)) * (places.size % count == 0):
                if np.array_equal(places.reshape(count, -1)[:, columns], owners):
                    return name, columns
        return None

    w, w0 = part_of(c.owners[:count, :-1]), part_of(c.owners[:count, -1:])
    return (w, w0) if w and w0 and (c.factors[:count] == 1).all() and not c.fixed.any() else None


def linear_form(fitted: Fitted) -> tuple[Floats, Floats] | None:
    form = _coefficients(fitted)
    return form and (form[0].copy(), form[1].copy())


def scores(fitted: Fitted, X: Matrix, n_jobs: int | None) -> Floats | None:
    """A column for each score, by one product with X as it is stored.

    None if g is more than that, or is not finite: the spec's kernel then names the cause.
    """
    spec = fitted.spec
    assert isinstance(spec, WeightedSpec)
    structure = structure_of(spec)
    if structure.link != "identity" or not structure.shows_nan or fitted.precision != "float64":
        return None
    if spec.prediction_columns or spec.noisy_formulas or not (form := _coefficients(fitted)):
        return None
    kernels_of(spec).limit("structure")
    out, finite = products(X, *form, n_jobs)
    return out if finite else None


def products(X: Matrix, w: Floats, w0: Floats, n_jobs: int | None) -> tuple[Floats, bool]:
    """X·wᵀ + w0, and whether it is all finite."""
    Y = None
    work = len(w) * (4 + (2 * X.nnz / X.shape[0] if is_sparse(X) else X.shape[1]))
    if (
        X.shape[0] * work > max(_FEW, 20 * w.size)
        if not is_sparse(X)
        else len(w) > 1 or X.nnz > _FEW
    ):
        Y = FeatureMatrix(X) if is_sparse(X) or X.flags.c_contiguous else None
    if Y:
        rows, W = every_row(X), np.empty((len(w), Y.width), order="F")
        W[:, :-1], W[:, -1] = w, w0
    out = np.empty((X.shape[0], len(w)))

    def fill(piece: slice) -> bool:
        with np.errstate(all="ignore"):
            if Y:
                Y.times_into(rows[piece], W, out[piece])
            else:
                np.add((X if len(pieces) == 1 else X[piece]) @ w.T, w0, out=out[piece])
            return bool(np.isfinite(out[piece].sum()))

    pieces = [slice(None)] if is_sparse(X) and not Y else threads.slices(len(out), work)
    if len(pieces) == 1:
        return out, fill(pieces[0])
    with threads.one_blas_thread():
        return out, all([*threads.in_order(fill, pieces, threads.thread_count(n_jobs))])
