"""Compare an exported model with prspec's own predictions, on rows that are made up for it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from prspec import training
from prspec.api.export.models import columns_read
from prspec.api.export.runtimes import Run, Unavailable
from prspec.api.modelfile import SavedModel
from prspec.arrays import Floats, Matrix, Vector, is_sparse
from prspec.data import Encoder
from prspec.data.batch import Batch
from prspec.data.rules import NumberRule
from prspec.data.table import Column, Table, Text
from prspec.errors import DataError, RowError, TrainingError, ValidationError
from prspec.training.inputs import with_columns
from prspec.verify.compare import LAST_DIGITS, TOLERANCE

if TYPE_CHECKING:
    from prspec.compiler.ir.standalone import Predictor

_ROWS = 16


def check_model(model: SavedModel, predictor: "Predictor", run: Run) -> tuple[int, float]:
    """The number of rows, and the worst error. Raises ValidationError if that is too large."""
    count, worst = 0, 0.0
    model = replace(model, fitted=replace(model.fitted, precision="float64"))
    for tried in _probes(model, predictor):
        with np.errstate(all="ignore"):
            fields, expected = _accepted(model, tried)
            if not expected:
                continue
            found, count = run(fields), count + len(fields[0])
            nudged = _accepted(model, fields, nudge=LAST_DIGITS)[1]
            for kind, values in expected.items():
                if kind == "predict" and not predictor.regression:
                    _check_labels(model, found[kind], expected)
                else:
                    worst = max(worst, _error(kind, found[kind], values, nudged.get(kind, values)))
    if not count:
        raise Unavailable("the model accepts none of the rows that were made up to try it")
    return count, worst


def _error(kind: str, found: Floats, expected: Floats, nudged: Floats) -> float:
    """Relative to the row's largest value, or to 1 if that is more. The inputs' rounding counts."""
    found, expected = (a.reshape(len(a), -1) for a in (found, expected))
    scale = np.abs(expected).max(axis=1, initial=1, where=np.isfinite(expected), keepdims=True)
    if nudged.size == expected.size:
        scale = np.fmax(scale, np.abs(nudged.reshape(expected.shape) - expected) / TOLERANCE)
    errors = np.where(
        found == expected, 0, np.nan_to_num(abs(found - expected) / scale, nan=np.inf)
    )
    if errors.max() > TOLERANCE:
        raise ValidationError(
            f"the export is not written: its `{kind}` gives {found.flat[errors.argmax()]:.12g} "
            f"for a row where prspec gives {expected.flat[errors.argmax()]:.12g}"
        )
    return float(errors.max())


def _check_labels(model: SavedModel, found: Vector, expected: dict[str, Vector]) -> None:
    """Either of two classes is right if only rounding parts them."""
    merits, costs = expected["scores"], model.fitted.costs
    if costs is not None:
        merits = -expected["probabilities"] @ costs
    elif merits.ndim == 1 or model.fitted.n_targets:
        merits = np.stack([np.zeros(merits.shape), merits], axis=-1)
    ours, theirs = (
        np.take_along_axis(merits, labels.astype(np.intp)[..., None], -1)
        for labels in (expected["predict"], found)
    )
    if (found < 0).any() or not np.isclose(theirs, ours, TOLERANCE, TOLERANCE).all():
        raise ValidationError("the export is not written: its labels differ from prspec's")


def _accepted(
    model: SavedModel, fields: Sequence[Vector], nudge: float = 0.0
) -> tuple[Sequence[Vector], dict[str, Vector]]:
    """The rows that prspec predicts for, and what it gives."""
    fitted = model.fitted
    with suppress(DataError, TrainingError):
        while len(fields[0]):
            try:
                rows = _batch(model, fields, nudge)
                found = {"scores": training.scores(fitted, rows, 1)}
                found["predict"] = training.decide(fitted, rows, 1)
                if training.has_probabilities(fitted.spec):
                    found["probabilities"] = np.exp(training.log_probabilities(fitted, rows, 1))
                return fields, found
            except RowError as error:
                fields = [np.delete(values, error.row, axis=0) for values in fields]
    return fields, {}


def _batch(model: SavedModel, fields: Sequence[Vector], nudge: float) -> Batch:
    names, encoder = [column.name for column in columns_read(model.fitted.spec)], model.encoder
    split = len(fields) - len(names)
    X: Matrix = fields[0]
    if encoder and encoder.rules.sparse:
        X = encoder.transform_any(X)
    elif encoder:
        cells: list[Column] = [Text.of([*a]) if a.dtype == object else a for a in fields[:split]]
        table = Table.of("the rows", [rule.name for rule in encoder.rules.columns], cells)
        plain = encoder.rules.model_copy(update={"units": None, "has_header": True})
        X = Encoder(plain).transform(table)
    X = X.toarray() if is_sparse(X) else X
    noise = np.random.default_rng(0).uniform(-nudge, nudge, X.shape)
    return with_columns(Batch.of(X * (1 + noise)), dict(zip(names, fields[split:], strict=True)))


def _probes(model: SavedModel, predictor: "Predictor") -> Iterator[list[Vector]]:
    """Groups of rows: near, far, fractions, counts, and near any samples that the model keeps."""
    rng, fitted = np.random.default_rng(0), model.fitted
    shape, rules = (_ROWS, fitted.n_features), model.encoder.rules.columns if model.encoder else []
    groups = [rng.normal(size=shape), rng.normal(0, 30, shape), rng.random(shape)]
    groups.append(rng.poisson(0.7, shape).astype(np.float64))
    if (kept := predictor.stored.get("u")) is not None and kept.shape[1:] == shape[1:]:
        groups.append(kept[rng.integers(len(kept), size=_ROWS)] + rng.normal(0, 0.1, shape))
    for X in groups:
        fields: list[Vector] = [] if rules else [X]
        start = 0
        for rule in rules:
            if isinstance(rule, NumberRule):
                origin = rule.center if rule.center or X is not groups[0] else rule.fill
                values = origin + rule.scale * X[:, start]
                fields.append(np.where(rng.random(_ROWS) < 0.1, np.nan, values))
            else:
                texts = np.array([*rule.categories, "", "a category never seen"], object)
                fields.append(rng.choice(texts, _ROWS))
            start += len(rule.feature_names)
        columns = zip(columns_read(fitted.spec), predictor.fields[len(fields) :], strict=True)
        for column, field in columns:
            values = rng.uniform(0.1, 0.9, (_ROWS, field.width) if field.width else _ROWS)
            fields.append(values.round() if column.domain == "flag" else values)
        yield fields
