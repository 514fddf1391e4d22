"""From an edited formula to a fitted model, beside JAX. Shared kernels are in the cache."""

import json
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from sklearn.datasets import load_breast_cancer

import prspec
from benchmarks import jax_script
from benchmarks.harness import Peer, Workload, workload
from prspec.language import load_spec


def _table() -> tuple[Any, Any]:
    X, y = load_breast_cancer(return_X_y=True)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def _nearly_one() -> float:
    """Makes a formula that no cache has seen, and whose optimum is that of all the others."""
    return 1 + random.randrange(1, 10**6) * 1e-14


def _edited(model: str) -> dict[str, Any]:
    spec = json.loads(json.dumps(dict(load_spec(model).document)))
    if model == "mlp":
        spec["discriminant"]["h[j]"] = f"net[j]*sigmoid({_nearly_one()}*net[j])"
    else:
        spec["criterion"]["loss"] = f"log(1 + exp(-{_nearly_one()}*z*g))"
    return spec


@workload("edit-loss-live")
def live() -> Workload:
    X, y = _table()
    return Workload(
        "A new loss for a linear model, 569 x 30, in a live process",
        lambda: prspec.Classifier(_edited("logistic")).fit(X, y).criterion_,
        {"JAX with L-BFGS": Peer(lambda: jax_script.logistic(X, y, _nearly_one()), 0.4)},
        quality=float,
    )


def command(model: str, what: str, target: float, tolerance: float) -> Workload:
    folder = tempfile.TemporaryDirectory()
    data, spec = Path(folder.name) / "cancer.csv", Path(folder.name) / "edited.yaml"
    header = ",".join([*(f"x{column}" for column in range(30)), "class"])
    np.savetxt(data, np.column_stack(_table()), "%.17g", ",", header=header, comments="")

    def python(*arguments: object) -> Any:
        words = [sys.executable, *map(str, arguments)]
        return json.loads(subprocess.run(words, capture_output=True, check=True).stdout)

    def ours() -> Any:
        spec.write_text(yaml.safe_dump(_edited(model), sort_keys=False))
        return python("-m", "prspec", "train", spec, data, "--json")["criterion"]

    return Workload(
        f"{what}, 569 x 30, as a new command",
        ours,
        {
            "a JAX script": Peer(
                lambda: python(jax_script.__file__, model, data, _nearly_one()), target
            )
        },
        quality=float,
        tolerance=tolerance,
        close=folder.cleanup,
    )


workload("edit-loss")(partial(command, "logistic", "A new loss for a linear model", 0.8, 1e-6))
# The two start from different weights, and shuffle differently.
workload("edit-activation")(partial(command, "mlp", "A new activation in `mlp`", 0.4, 0.25))
