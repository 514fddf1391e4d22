"""Hand a fitted model's arrays to the compiler, which makes one program of them."""

import math
from typing import TYPE_CHECKING

import numpy as np

from prspec.api.modelfile import SavedModel
from prspec.arrays import Floats, Matrix, is_sparse
from prspec.errors import DataError, SpecError
from prspec.kernels.density.mixtures import passes_for
from prspec.kernels.shapes import MAX_VALUES, Shapes, density_sizes, with_arrays
from prspec.language import Spec, WeightedSpec
from prspec.language.decisions import scores_decide
from prspec.language.density import DensitySpec
from prspec.language.dual import DualSpec
from prspec.language.model import Column, Value
from prspec.language.neighbours import WindowSpec
from prspec.language.primal import KernelSpec, PrimalSpec, with_weights
from prspec.language.sizes import CLASSES, FEATURES
from prspec.training import Fitted, density, dual, prototypes
from prspec.training.build import kernels_of
from prspec.training.predicting import prior_shift

if TYPE_CHECKING:
    from prspec.compiler.derive.prediction import Assembly
    from prspec.compiler.ir.standalone import Predictor


def title_of(spec: Spec) -> str:
    return f"{spec.name}, exported by prspec. {spec.description}".strip()


def columns_read(spec: Spec) -> tuple[Column, ...]:
    spec = with_weights(spec)
    return spec.prediction_columns if isinstance(spec, WeightedSpec) else ()


def predictor_of(model: SavedModel) -> "Predictor":
    from prspec.compiler.derive.prediction import Assembly

    fitted, spec = model.fitted, model.fitted.spec
    constants: dict[str, Value] = {**fitted.constants, **fitted.arrays, "n": fitted.total_weight}
    sizes = {FEATURES: fitted.n_features, CLASSES: fitted.n_targets or fitted.n_classes}
    if isinstance(weighted := with_weights(spec), WeightedSpec):
        sizes |= Shapes.of(weighted, constants, sizes[FEATURES], sizes[CLASSES]).sizes
        constants = with_arrays(weighted, constants, sizes)
    elif isinstance(spec, DensitySpec):
        sizes |= density_sizes(spec, fitted.constants, fitted.n_features)
    assembly = Assembly(spec, constants, sizes)
    assembly.inputs(model.encoder.rules if model.encoder else None, columns_read(spec))
    _add_scores(assembly, fitted)
    labels = np.asarray(model.classes) if spec.has_classes else None
    return assembly.predictor(title_of(spec), labels, prior_shift(fitted), fitted.costs)


def _add_scores(assembly: "Assembly", fitted: Fitted) -> None:
    spec, totals = fitted.spec, fitted.class_totals
    match spec:
        case WeightedSpec():
            _add_formulas(assembly, fitted, spec, fitted.weights)
        case PrimalSpec():
            _add_expansion(assembly, fitted, spec, np.asarray(fitted.weights["w0"]))
            _add_formulas(assembly, fitted, spec.linear, {})
        case DualSpec():
            _add_expansion(assembly, fitted, spec, np.asarray(fitted.weights["bias"]))
            assembly.combine(fitted.strategy, predicts=False, scores_decide=True)
        case DensitySpec():
            values, seen = density.of_seen_classes(fitted)
            passes = passes_for(kernels_of(spec), fitted.constants, fitted.n_features, 1)
            assembly.densities(spec, passes.arguments(values, len(seen)), totals)
        case WindowSpec():
            kept = prototypes.kept_by(fitted)
            assembly.windows(spec.pair, _dense(kept.X), kept.target, kept.columns["weight"], totals)
        case _:
            raise SpecError(
                f"exporting `{spec.name}` is not supported: its score comes from a search for "
                "neighbours, not from a formula. Windows, as in `parzen`, can be exported."
            )


def _add_formulas(
    assembly: "Assembly", fitted: Fitted, spec: WeightedSpec, weights: dict[str, Floats]
) -> None:
    strategy = fitted.strategy
    assembly.weighted(spec, weights | fitted.statistics, strategy)
    assembly.combine(strategy, bool(spec.predict), scores_decide(spec, fitted.constants, strategy))


def _add_expansion(assembly: "Assembly", fitted: Fitted, spec: KernelSpec, bias: Floats) -> None:
    vectors = dual.support_vectors(fitted)
    if form := dual.linear_form(fitted):
        assembly.expansion(None, vectors, form[0], form[1].reshape(bias.shape))
    elif vectors.shape[0]:
        assembly.expansion(spec.kernel, _dense(vectors), dual.coefficients(fitted), bias)
    else:
        assembly.expansion(None, vectors, np.zeros((bias.size, fitted.n_features)), bias)


def _dense(rows: Matrix) -> Floats:
    if (count := math.prod(rows.shape)) > MAX_VALUES:
        raise DataError(
            f"an export stores the model's {rows.shape[0]:,} rows with their zeros, which makes "
            f"{count:,} values, and the limit is {MAX_VALUES:,}"
        )
    return np.asarray(rows.toarray() if is_sparse(rows) else rows, np.float64)
