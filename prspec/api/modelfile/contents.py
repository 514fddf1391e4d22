"""The way from a fitted model to a file and back."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from prspec.api.modelfile import checks
from prspec.api.modelfile.saved import SavedModel
from prspec.data import Encoder, archive
from prspec.errors import DataError, PrspecError
from prspec.files import write_result
from prspec.language import load_stored
from prspec.language.schema import Precision, Strategy
from prspec.training import Fitted, Report

FORMAT = "prspec-model"
VERSION = 3

_Weight = Annotated[FiniteFloat, Field(ge=0)]


class _Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, ser_json_inf_nan="strings")

    format: Literal["prspec-model"]
    version: Literal[1, 2, 3]
    spec: dict[str, Any]
    constants: dict[str, FiniteFloat]
    n_features: Annotated[int, Field(ge=1, lt=2**31)]
    feature_names: list[str] | None
    #: None if they are an array in the archive, which keeps their type.
    classes: list[bool | int | FiniteFloat | str] | None
    strategy: Strategy | None
    mass: _Weight
    class_mass: list[_Weight]
    priors: list[_Weight] | None
    costs: list[list[FiniteFloat]] | None
    preprocessing: dict[str, Any] | None
    parameters: dict[str, Any]
    report: Report
    precision: Precision = "float64"
    n_targets: Annotated[int, Field(ge=0, lt=2**31)] = 0
    frame_columns: dict[str, Annotated[list[str], Field(min_length=1)]] = {}


def write(path: str | Path, model: SavedModel) -> None:
    fitted, classes = model.fitted, np.asarray(model.classes)
    arrays = {
        f"{folder}/{name}": array
        for folder in ("weights", "memory", "arrays", "statistics")
        for name, array in getattr(fitted, folder).items()
    }
    listed = None
    if classes.dtype.hasobject:
        listed = [label.item() if isinstance(label, np.generic) else label for label in classes]
    else:
        arrays["classes"] = classes
    manifest = _Manifest.model_validate(
        {
            "format": FORMAT,
            "version": VERSION,
            "spec": fitted.spec.document,
            "constants": fitted.constants,
            "n_features": fitted.n_features,
            "feature_names": model.feature_names,
            "classes": listed,
            "strategy": fitted.strategy,
            "mass": fitted.total_weight,
            "class_mass": fitted.class_totals.tolist(),
            "priors": None if fitted.priors is None else fitted.priors.tolist(),
            "costs": None if fitted.costs is None else fitted.costs.tolist(),
            "preprocessing": model.encoder and model.encoder.to_json(),
            "parameters": model.parameters,
            "report": fitted.report,
            "precision": fitted.precision,
            "n_targets": fitted.n_targets,
            "frame_columns": model.frame_columns,
        }
    )
    text = manifest.model_dump_json(indent=1, warnings=False, fallback=lambda value: value.item())
    write_result(path, archive.pack(text.encode(), arrays))


def read(path: str | Path) -> SavedModel:
    """Whatever is wrong with the file, the error is a DataError."""
    try:
        with Path(path).open("rb") as stream:
            if not archive.starts_like_one(stream):
                raise _Foreign(
                    f"{path} is not a model file. `prspec train --out` and `prspec.save_model` "
                    "write them."
                )
            parts = archive.members(stream)
        return _assembled(_manifest(path, parts), archive.arrays_in(parts))
    except _Foreign as error:
        raise DataError(str(error)) from None
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise DataError(f"{path} is damaged: `{where}`: {fault['msg']}.") from None
    except (ValueError, PrspecError, RecursionError) as error:
        raise DataError(f"{path} is damaged: {error}") from None


class _Foreign(Exception):
    """The file may be sound, but it is not for this reader."""


def _manifest(path: str | Path, parts: dict[str, bytes]) -> _Manifest:
    content = json.loads(parts.get(archive.MANIFEST, b"null"))
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise _Foreign(f"{path} is not a model file of prspec's.")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise _Foreign(
            f"{path} was written by a newer prspec: it has format version {version}, and this one "
            f"reads up to {VERSION}. Upgrade prspec."
        )
    return _Manifest.model_validate(content)


def _assembled(manifest: _Manifest, arrays: dict[str, Any]) -> SavedModel:
    def folder(prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    if manifest.version == 1 and "memory/centre" in arrays:  # its columns were never centred
        arrays = arrays | {"memory/origin": np.zeros_like(arrays["memory/centre"])}
    report = manifest.report
    report.history = [_with_counts(record) for record in report.history]
    fitted = Fitted(
        spec=load_stored(manifest.spec),
        constants=manifest.constants,
        n_features=manifest.n_features,
        strategy=manifest.strategy,
        weights=folder("weights/"),
        report=report,
        memory=folder("memory/"),
        total_weight=manifest.mass,
        class_totals=np.array(manifest.class_mass, np.float64),
        priors=None if manifest.priors is None else np.array(manifest.priors),
        costs=None if manifest.costs is None else np.array(manifest.costs),
        arrays=folder("arrays/"),
        statistics=folder("statistics/"),
        precision=manifest.precision,
        n_targets=manifest.n_targets,
    )
    classes = arrays.get("classes", np.array(manifest.classes or [], object))
    encoder = None if manifest.preprocessing is None else Encoder.from_json(manifest.preprocessing)
    model = SavedModel(
        fitted,
        classes,
        encoder,
        manifest.feature_names,
        manifest.parameters,
        manifest.frame_columns,
    )
    checks.check(model)
    return model


def _with_counts(record: dict[str, float]) -> dict[str, float]:
    return {
        key: int(value) if key in ("epoch", "updates") and value.is_integer() else value
        for key, value in record.items()
    }
