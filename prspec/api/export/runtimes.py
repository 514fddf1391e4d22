"""Run an exported model, in ONNX Runtime or through the C compiler."""

import ctypes
import importlib.util
import math
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from prspec.arrays import Vector
from prspec.errors import ValidationError

if TYPE_CHECKING:
    from prspec.compiler.ir.standalone import Predictor

#: From the values of each field to each output. `predict` gives a class by its place.
Run = Callable[[Sequence[Vector]], dict[str, Vector]]
FLAGS = "-std=c99", "-Wall", "-Werror"


class Unavailable(Exception):
    """Nothing here can run the export. The message says what is lacking."""


def in_onnx_runtime(content: bytes, predictor: "Predictor") -> Run:
    if not importlib.util.find_spec("onnxruntime"):
        raise Unavailable("ONNX Runtime is not installed")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common base
        raise ValidationError(f"ONNX Runtime cannot load the export: {error}") from error

    def run(fields: Sequence[Vector]) -> dict[str, Vector]:
        feeds = {i.name: values for i, values in zip(session.get_inputs(), fields, strict=True)}
        found: dict[str, Vector] = dict(
            zip(predictor.outputs, session.run(None, feeds), strict=True)
        )
        if predictor.labels is not None:
            labels = predictor.labels.tolist()
            places = {key: k for k, label in enumerate(labels) for key in (label, str(label))}
            found["predict"] = np.array([places.get(u, -1) for u in found["predict"].tolist()])
        return found

    return run


def compiled(source: str, *flags: str) -> ctypes.CDLL:
    """As a library in this process."""
    command = (
        shlex.split(os.environ.get("CC", "")) or [*filter(shutil.which, ("cc", "gcc", "clang"))][:1]
    )
    if not command:
        raise Unavailable("no C compiler was found")
    with tempfile.TemporaryDirectory(prefix="prspec-", ignore_cleanup_errors=True) as folder:

        def build(text: str) -> subprocess.CompletedProcess[str]:
            Path(folder, "model.c").write_text(text, "utf-8")
            arguments = [
                *command,
                *FLAGS,
                *flags,
                "-shared",
                "-fPIC",
                "model.c",
                "-o",
                "model.so",
                "-lm",
            ]
            return subprocess.run(
                arguments, cwd=folder, capture_output=True, text=True, errors="replace"
            )

        try:
            if not (result := build(source)).returncode:
                return ctypes.CDLL(str(Path(folder, "model.so")))
            if build("#include <math.h>\n").returncode:
                raise Unavailable(f"`{command[0]}` cannot build a C99 library")
        except OSError as error:
            raise Unavailable(
                f"`{command[0]}`, or what it built, cannot be run ({error})"
            ) from None
    raise ValidationError(f"the exported C does not compile:\n{result.stderr[:2000]}")


def in_c(source: str, stem: str, predictor: "Predictor") -> Run:
    library = compiled(source)

    def numbers(place: int, values: Vector) -> Vector:
        if predictor.fields[place].codes is None:
            return values
        category = library[f"{stem}_category"]
        category.restype = ctypes.c_double
        return np.array([category(place, text.encode()) for text in values])

    def run(fields: Sequence[Vector]) -> dict[str, Vector]:
        rows = np.column_stack([numbers(*field) for field in enumerate(fields)])
        rows, found = np.ascontiguousarray(rows, np.float64), dict[str, Vector]()
        for kind, output in predictor.outputs.items():
            shape = [predictor.sizes[index.size] for index in output.indices]
            results = np.empty((len(rows), math.prod(shape)))
            for x, out in zip(rows, results, strict=True):
                library[f"{stem}_{kind}"](*(ctypes.c_void_p(a.ctypes.data) for a in (x, out)))
            found[kind] = results.reshape(len(rows), *shape)
        return found

    return run
