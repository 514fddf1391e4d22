"""Whether the parts of a file fit together. Kernels check no bounds, so this comes first."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prspec.api.modelfile.saved import SavedModel
from prspec.errors import DataError
from prspec.kernels.shapes import Shapes
from prspec.language import WeightedSpec
from prspec.language.primal import PrimalSpec
from prspec.training import Fitted, has_probabilities
from prspec.training.prototypes import check_stored

Shape = tuple[int, ...]


def check(model: SavedModel) -> None:
    fitted, spec, count = model.fitted, model.fitted.spec, model.fitted.n_classes
    _require(list(fitted.constants) == list(spec.constants), "its constants are not its spec's")
    _require(count > 1 if spec.has_classes else count == 0, "it has the wrong classes")
    _require(bool(fitted.n_targets) == spec.several_targets, "it has the wrong number of targets")
    _require(fitted.arrays.keys() == spec.arrays.keys(), "its array constants are not its spec's")
    _check_columns(model)
    _require(
        model.classes.shape == (count,)
        and len({label for label in model.classes.tolist() if label == label}) == count,
        "it does not have one label for each class",
    )
    _require(
        (fitted.strategy is not None) == (spec.task == "binary" and count > 2),
        "its multiclass strategy does not fit its classes",
    )
    for name, shape in (("priors", (count,)), ("costs", (count, count))):
        if (array := getattr(fitted, name)) is not None:
            _require(array.shape == shape and has_probabilities(spec), f"its {name} do not fit")
    if model.feature_names is not None:
        _require(len(model.feature_names) == fitted.n_features, "its feature names do not fit")
    if model.encoder is not None:
        sparse = model.encoder.rules.sparse
        width = sparse.width if sparse else len(model.encoder.feature_names)
        _require(width == fitted.n_features, "its preprocessing gives other features than it takes")
    for name, array in (*fitted.weights.items(), *fitted.memory.items(), *fitted.arrays.items()):
        _require(array.dtype.kind in "if" and not np.isnan(array).any(), f"`{name}` is not numbers")
    if "offsets" in fitted.memory:
        _check_sparse(fitted.memory, fitted.n_features)
    _FAMILIES[spec.family](fitted)


def _require(holds: Any, complaint: str) -> None:
    if not holds:
        raise DataError(f"{complaint}.")


def _check_columns(model: SavedModel) -> None:
    fitted, columns = model.fitted, model.fitted.spec.columns
    fits = model.frame_columns.keys() <= {column.name for column in columns}
    if model.encoder:
        rules, count = model.encoder.rules, fitted.n_targets or fitted.n_classes
        found = [(b.name, b.domain, b.per_class, len(b.sources)) for b in rules.bindings]
        wanted = [(c.name, c.domain, c.per_class, count if c.per_class else 1) for c in columns]
        targets = len(rules.targets.sources) if rules.targets else 0
        fits &= found == wanted and targets == fitted.n_targets
    _require(fits, "the columns that it names do not fit its spec")


def _check_arrays(arrays: Mapping[str, Any], shapes: Mapping[str, Shape], folder: str) -> None:
    _require(
        arrays.keys() == shapes.keys(),
        f"under `{folder}` it has {sorted(arrays)}, and its spec needs {sorted(shapes)}",
    )
    for name, shape in shapes.items():
        array = arrays[name]
        _require(array.shape == shape, f"`{name}` has the shape {array.shape}, not {shape}")
        _require(array.dtype == np.float64, f"`{name}` holds {array.dtype}, not float64")
        _require(np.isfinite(array).all(), f"`{name}` holds NaN or infinity")


def _check_sparse(memory: Mapping[str, Any], width: int) -> None:
    """SciPy would cast or cut these arrays without a word."""
    values, columns, offsets = (
        memory.get(n, np.empty(())) for n in ("values", "columns", "offsets")
    )
    _require(
        (values.dtype.kind, columns.dtype.kind, offsets.dtype.kind) == ("f", "i", "i")
        and values.ndim == offsets.ndim == 1
        and offsets[:1].tolist() == [0]
        and values.shape == columns.shape == (offsets[-1],)
        and (offsets[1:] >= offsets[:-1]).all()
        and ((columns >= 0) & (columns < width)).all(),
        "its sparse rows are malformed",
    )


def _two_class_models(fitted: Fitted) -> int:
    count = fitted.n_classes
    return {None: 1, "one-vs-one": count * (count - 1) // 2}.get(fitted.strategy, count)


def _checked_shapes(fitted: Fitted, spec: WeightedSpec) -> Shapes:
    """Checks the array constants and the statistics."""
    count = fitted.n_targets or fitted.n_classes
    shapes = Shapes.of(spec, {**fitted.constants, **fitted.arrays}, fitted.n_features, count)
    arrays = {name: shapes.shape(array.formula) for name, array in spec.arrays.items()}
    _check_arrays(fitted.arrays, arrays, "arrays")
    leading = (_two_class_models(fitted),) * bool(fitted.strategy)
    wanted = {formula.name: (*leading, *shapes.shape(formula)) for formula in spec.statistics}
    _check_arrays(fitted.statistics, wanted, "statistics")
    return shapes


def _weighted(fitted: Fitted) -> None:
    spec = fitted.spec
    assert isinstance(spec, WeightedSpec)
    shapes, models = _checked_shapes(fitted, spec), _two_class_models(fitted)
    leading = (models,) if fitted.strategy else ()
    wanted = {weight.name: (*leading, *shapes.shape(weight)) for weight in spec.weights}
    _check_arrays(fitted.weights, wanted, "weights")
    runs, size = (
        (1, models * shapes.count) if fitted.strategy == "kesler" else (models, shapes.count)
    )
    state: dict[str, Shape] = {}
    if rule := spec.rule:
        vectors = len(rule.state) + (rule.keep == "average")
        state = {"last": (runs, size), "vectors": (runs, vectors, size), "counts": (runs, 3)}
    elif fitted.memory:
        state = {"mass": (runs,), "value": (runs,), "hessian": (runs, size, size)}
        state |= dict.fromkeys(("centre", "gradient", "origin"), (runs, size))
        if "class_counts" in fitted.memory:
            classes = fitted.n_classes if fitted.strategy in (None, "kesler") else 2
            counted = 2 if fitted.strategy == "one-vs-one" else fitted.n_classes
            moments = (runs, classes, fitted.n_features + 1, fitted.n_features + 1)
            state |= {"class_counts": (runs, 2, counted), "class_moments": moments}
    _check_arrays(fitted.memory, state, "memory")
    counts = [fitted.memory[name] for name in state.keys() & {"counts", "mass", "class_counts"}]
    _require(all((count >= 0).all() for count in counts), "it has a negative count")


def _support_count(fitted: Fitted, *also_kept: str) -> int:
    """Checks what every kernel machine keeps."""
    from prspec.kernels.samples import as_matrix, check_finite
    from prspec.training.dual import support_vectors

    memory = fitted.memory
    stored = {"vectors"} if "vectors" in memory else {"values", "columns", "offsets"}
    _require(
        memory.keys() == {"support", *stored, *also_kept},
        f"under `memory` it has {sorted(memory)}, which is not what a kernel machine keeps",
    )
    support = memory["support"]
    _require(support.ndim == 1 and (support >= 0).all(), "`support` is not a list of rows")
    try:
        vectors = support_vectors(fitted)
    except (ValueError, TypeError):
        raise DataError("its support vectors are malformed.") from None
    _require(vectors.shape == (len(support), fitted.n_features), "its support vectors do not fit")
    if len(support):
        check_finite(as_matrix(vectors))
    return len(support)


def _dual(fitted: Fitted) -> None:
    memory, count = fitted.memory, _support_count(fitted, "z", "margin", "kkt_residual")
    leading, signs = (_two_class_models(fitted),) * bool(fitted.strategy), memory["z"]
    wanted = {"alpha": (*leading, count), "bias": leading}
    wanted |= {"w": (*leading, fitted.n_features), "w0": leading} if "w" in fitted.weights else {}
    _check_arrays(fitted.weights, wanted, "weights")
    _require(
        signs.shape == wanted["alpha"] and np.isin(signs, (-1, 0, 1)).all(), "`z` does not fit"
    )
    for name in ("margin", "kkt_residual"):
        _require(memory[name].shape == leading, f"`{name}` does not fit")


def _primal(fitted: Fitted) -> None:
    _require(fitted.strategy != "kesler", "a kernel machine has no Kesler construction")
    leading = (_two_class_models(fitted),) * bool(fitted.strategy)
    assert isinstance(fitted.spec, PrimalSpec)
    leading += _checked_shapes(fitted, fitted.spec.linear).shape(fitted.spec.linear.formulas["g"])
    wanted = {"beta": (*leading, _support_count(fitted)), "w0": leading}
    _check_arrays(fitted.weights, wanted, "weights")


def _density(fitted: Fitted) -> None:
    from prspec.training.density import stored_shapes

    weights, memory = stored_shapes(fitted)
    _check_arrays(fitted.weights, weights, "weights")
    _check_arrays(fitted.memory, memory, "memory")


_FAMILIES: dict[str, Callable[[Fitted], None]] = {
    "density": _density,
    "dual": _dual,
    "primal": _primal,
    "windows": check_stored,
    "neighbours": check_stored,
    "weighted": _weighted,
}
