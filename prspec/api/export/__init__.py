"""Exports: a fitted model as C or ONNX, and a loss as array code. Each is tried first."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from prspec.api.export import runtimes
from prspec.api.export.checks import check_model
from prspec.api.export.losses import array_code
from prspec.api.export.models import predictor_of
from prspec.api.modelfile import SavedModel
from prspec.compiler import stages
from prspec.errors import DataError
from prspec.extras import import_extra
from prspec.files import write_result
from prspec.language import Spec, load_spec


def export(source: Any, path: str | Path, constants: Mapping[str, object] | None = None) -> str:
    """Write a fitted model to a `.c` or `.onnx` file, or a spec's loss to a `.py` file.

    `constants` are the loss's defaults. Returns a sentence that says what was checked.
    """
    suffix, model = Path(path).suffix.lower(), _fitted(source)
    if suffix not in (".c", ".onnx", ".py"):
        raise DataError(
            f"the kind of file {path} is not supported. End its name in .c or .onnx for a fitted "
            "model, or in .py for a loss."
        )
    if suffix == ".py":
        own = {**model.fitted.constants, **model.fitted.arrays} if model else {}
        spec = model.fitted.spec if model else _spec(source)
        text, _, verdict = array_code(spec, {**own, **(constants or {})})
        content = text.encode()
    elif model is None:
        raise DataError(f"a {suffix} file is made from a fitted model. Train the spec first.")
    elif constants:
        raise DataError("a fitted model keeps the constants that it was trained with")
    else:
        content, verdict = _model(model, Path(path))
    write_result(path, content)
    return verdict


def _fitted(source: Any) -> SavedModel | None:
    if isinstance(source, SavedModel):
        return source
    if not hasattr(source, "get_params"):
        return None
    if not hasattr(source, "fitted_"):
        raise DataError(
            f"this {type(source).__name__} is not a fitted prspec.Classifier or Regressor. Of a "
            "search, export `best_estimator_`. A model from `prspec train` has its preprocessing."
        )
    classes = source.classes_ if source.fitted_.n_classes else np.empty(0)
    return SavedModel(source.fitted_, classes, getattr(source, "encoder_", None))


def _spec(source: Any) -> Spec:
    compiled = getattr(source, "spec", None)
    return compiled if isinstance(compiled, Spec) else load_spec(source)


def _model(model: SavedModel, path: Path) -> tuple[bytes, str]:
    in_c = path.suffix.lower() == ".c"
    if not in_c:
        import_extra("onnx", extra="onnx", purpose="Writing ONNX")
    predictor = predictor_of(model)
    stem, text = stages.as_c(model.fitted.spec, predictor, path.stem) if in_c else ("", "")
    content = text.encode() if in_c else stages.as_onnx(predictor)
    try:
        run = (
            runtimes.in_c(text, stem, predictor)
            if in_c
            else runtimes.in_onnx_runtime(content, predictor)
        )
        rows, error = check_model(model, predictor, run)
    except runtimes.Unavailable as reason:
        return content, f"Not checked against prspec's predictions: {reason}."
    how = f"Compiled it with {' '.join(runtimes.FLAGS)}" if in_c else "Ran it in ONNX Runtime"
    return (
        content,
        f"{how}: on {rows} made-up rows it agrees with prspec to {max(error, 1e-16):.0e}.",
    )
