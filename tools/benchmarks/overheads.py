"""Start-up, beside the time that importing scikit-learn takes, and growth with the rows."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import prspec
from benchmarks.draws import train_command
from benchmarks.harness import Peer, Workload, workload
from benchmarks.tables import Table


def _python(*arguments: str, cold: bool = False) -> int:
    with tempfile.TemporaryDirectory() as folder:
        rows = (f"{n % 7},{n % 5 / 4},{'ab'[n % 7 > 3]}" for n in range(100))
        (Path(folder) / "small.csv").write_text("\n".join(["u,v,class", *rows]))
        environment = os.environ | ({"PRSPEC_CACHE_DIR": folder} if cold else {})
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return done.returncode


def start_up(command: str, units: float, cold: bool = False) -> Workload:
    unit = Peer(partial(_python, "-c", "import sklearn.linear_model"), round(1 / units, 2))
    return Workload(
        f"`prspec {command}`" + " with an empty cache" * cold,
        partial(_python, "-m", "prspec", *command.split(), cold=cold),
        {"importing scikit-learn": unit},
        quality=float,
    )


def growth(name: str) -> Workload:
    X = np.random.default_rng(0).standard_normal((2_000_000, 50))
    y = X[:, 0] + X[:, 1] * X[:, 2] > 0
    model, tenths = prspec.Classifier(name, epochs=3, tol=0), np.arange(10) * len(X) // 10

    def by_tenths() -> int:
        return min(model.fit(X[first:][:200_000], y[first:][:200_000]).n_iter_ for first in tenths)

    return Workload(
        f"`{name}`, 2,000,000 x 50, 3 epochs",
        lambda: model.fit(X, y).n_iter_,
        {"ten fits on a tenth each": Peer(by_tenths, round(10 / 12, 2))},
        quality=float,
    )


workload("start-help")(partial(start_up, "--help", 0.25))
workload("start-derive")(partial(start_up, "derive focal", 1))
workload("start-train")(partial(start_up, "train perceptron small.csv", 1))
workload("start-train-auto")(partial(start_up, "train logistic small.csv", 1))
workload("start-build")(partial(start_up, "build perceptron", 4, cold=True))
_CSV = Table(500_000, 20, 2, "dense"), "`prspec train logistic` on a CSV file, 500,000 x 20"
workload("train-csv")(partial(train_command, *_CSV))
workload("growth-cyclic")(partial(growth, "perceptron"))
workload("growth-shuffled")(partial(growth, "widrow-hoff"))
