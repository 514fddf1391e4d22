"""Export shipped and random specs in every form: `python tools/check_exports.py [--count 200]`.

`prspec.export` compares each with prspec itself, so this only makes the models. `--only` takes
names and seeds.
"""

import argparse
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from fuzzing.random_specs import spec_for

import prspec
from prspec.api.modelfile import SavedModel
from prspec.kernels.constants import given_arrays
from prspec.kernels.shapes import Shapes, with_arrays
from prspec.language import WeightedSpec, library, load_spec
from prspec.training import Fitted, Report


def model_of(source: Any) -> Any:
    """A random criterion may have no minimum, so those weights are drawn, not trained."""
    spec, rng = load_spec(source), np.random.default_rng(0)
    classes = 0 if not spec.has_classes else 2 if spec.grouped else 3
    width = int(spec.constants.get("side", 2)) ** 2
    if isinstance(spec, WeightedSpec) and not isinstance(source, str):
        return _drawn(spec, classes, rng)
    X = rng.uniform(0.1, 0.9, (60, width))
    y = (X[:, 0] + rng.normal(0, 0.3, 60)).argsort().argsort() // (60 // (classes or 3))
    columns = {
        c.name: y % 2 if c.domain == "flag" else X[:, :3] if c.per_class else X[:, 1]
        for c in spec.columns
    }
    model = (prspec.Regressor if spec.task == "regression" else prspec.Classifier)(source, epochs=5)
    return model.fit(X, X > 0.5 if spec.several_targets else y + 1, columns=columns or None)


def _drawn(spec: WeightedSpec, classes: int, rng: np.random.Generator) -> SavedModel:
    targets, constants = 3 * spec.several_targets, {**spec.constants, **given_arrays(spec, None)}
    width = int(spec.constants.get("side", 2)) ** 2
    shapes = Shapes.of(spec, constants, width, targets or classes)
    strategy = "one-vs-one" if spec.task == "binary" and classes > 2 else None
    models, filled = (3,) * bool(strategy), with_arrays(spec, constants, shapes.sizes)
    fitted = Fitted(
        *(spec, {**spec.constants}, width, strategy),
        weights=shapes.split(rng.normal(size=(*models, shapes.count))),
        report=Report(0.0, True, ""),
        total_weight=3.0,
        class_totals=np.ones(classes),
        arrays={name: filled[name] for name in spec.arrays},
        statistics={f.name: rng.random((*models, *shapes.shape(f))) for f in spec.statistics},
        n_targets=targets,
    )
    return SavedModel(fitted, np.arange(classes))


def verdicts(source: Any, folder: Path) -> dict[str, str]:
    """For each kind of file: what was checked, or `refused` and the reason."""
    found = {}
    try:
        model = model_of(source)
    except prspec.PrspecError as error:
        model, found = None, {"model": f"not trained: {error}"}
    for suffix in ("c", "onnx", "py") if model else ("py",):
        try:
            found[suffix] = prspec.export(model or source, folder / f"model.{suffix}")
        except prspec.SpecError as error:
            found[suffix] = f"refused: {error}"
        except Exception as error:
            found[suffix] = f"FAILED: {error!r}"
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="of random specs")
    parser.add_argument("--only", nargs="+", metavar="NAME|SEED")
    arguments, failures = parser.parse_args(), 0
    warnings.simplefilter("ignore")
    for name in arguments.only or [*library.shipped(), *map(str, range(arguments.count))]:
        source = spec_for(int(name)) if name.isdigit() else name
        with tempfile.TemporaryDirectory() as folder:
            found = verdicts(source, Path(folder))
        for kind, verdict in found.items():
            print(f"{name} {kind}: {verdict[:400]}", flush=True)
        if any(verdict.startswith("FAILED") for verdict in found.values()):
            failures += 1
            print(json.dumps(source))
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
