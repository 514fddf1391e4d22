"""Workloads from a seed: any kind of model, shape, form of table and use."""

import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import lasso_path

import prspec
from benchmarks.contests import KINDS, LAMBDA, largest_lambda
from benchmarks.harness import Peer, Workload
from benchmarks.tables import EQUAL, Table, at_equal_quality

#: The most values in X, and those times the number of scores: a draw should take seconds.
_MOST_VALUES, _MOST_WORK = 2e7, 5e7
_SCRIPT = """
import sys, pandas, sklearn.linear_model as m
X = pandas.read_csv(sys.argv[1]); y = X.pop("label")
m.LogisticRegression(C=1 / (float(sys.argv[2]) * len(y))).fit(X, y).score(X, y)
"""


def _path(table: Table, title: str) -> Workload:
    X, t = table.values, table.target
    values = largest_lambda(table, t) * np.geomspace(1, 0.01, 100)

    def peer(tol: float) -> Any:
        means = X.mean(axis=0)
        W = lasso_path(X - means, t - t.mean(), alphas=values, copy_X=False, tol=tol)[1].T
        return W, t.mean() - W @ means

    def ours() -> Any:
        found = prspec.path(prspec.Regressor("lasso"), table.X, t, values=values).weights
        return (np.array([own[name] for own in found]) for name in ("w", "w0"))

    def quality(result: Any) -> float:
        W, biases = result
        losses = np.mean((X @ W.T + biases - t[:, None]) ** 2, axis=0) / 2
        return np.mean(losses + values * np.abs(W).sum(axis=1))

    peers = at_equal_quality({"lasso_path": peer}, quality, quality(ours()))
    return Workload(title, ours, peers, quality, EQUAL)


def train_command(table: Table, title: str) -> Workload:
    folder = tempfile.TemporaryDirectory()
    file = Path(folder.name, "table.csv")
    replace(table, form="frame").X.assign(label=table.labels).round(5).to_csv(file, index=False)

    def run(*arguments: Any) -> int:
        return subprocess.check_call([sys.executable, *arguments], stdout=subprocess.DEVNULL)

    peers = {"pandas and scikit-learn": Peer(partial(run, "-c", _SCRIPT, file, str(LAMBDA)))}
    ours = partial(run, "-m", "prspec", "train", "logistic", file)
    return Workload(title, ours, peers, float, close=folder.cleanup)


def drawn(seed: int, number: int) -> tuple[str, Callable[[], Workload]]:
    rng = np.random.default_rng([seed, number])

    def between(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    kind = KINDS[name := str(rng.choice([*KINDS]))]
    use = str(rng.choice(kind.uses))
    forms = {"command": ["dense"], "path": ["dense", "float32", "frame"]}
    while True:
        form = str(rng.choice(forms.get(use, ["dense", "dense", "sparse", "float32", "frame"])))
        sizes = (
            between(50, 10**6),
            between(2, 10**5),
            between(2 + (name == "softmax"), kind.classes),
        )
        table = Table(*sizes, form, int(rng.integers(2**31)))
        values = table.rows * table.stored / (1 if use != "command" else 0.25)
        work = max(table.rows * (table.stored + 8), 10 * table.columns) * (table.classes - 1)
        small = values < _MOST_VALUES and work < _MOST_WORK
        sound = table.rows >= 4 * table.classes and (form != "sparse" or table.columns >= 50)
        if small and sound and kind.suits(table):
            break
    title = f"{name}, {use}, {table}" + f", {table.classes} classes" * (table.classes > 2)
    makers = {
        "fit": lambda: kind.contest(table).fit(title),
        "predict": lambda: kind.contest(table).predict(
            title, 1000 if name == "knn" else table.rows
        ),
        "predict one row": lambda: kind.contest(table).predict(title, 1),
        "path": lambda: _path(table, title),
        "command": lambda: train_command(table, title),
    }
    return title, makers[use]
