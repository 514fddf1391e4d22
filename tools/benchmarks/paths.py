"""L1 paths of 100 values, and single wide fits, at the same criterion.

`PRSPEC_ADELIE_PYTHON` names the interpreter of an environment that has adelie.
"""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special
from sklearn import linear_model

import prspec
from benchmarks.harness import Peer, Workload, workload

WIDE, TALL = (1000, 10_000), (100_000, 200)
#: Not shipped, so that no one can have tuned anything for it.
UNSEEN = {
    "extends": "sparse-logistic",
    "criterion": {"loss": "sqrt(1 + (z*g)^2) - z*g", "penalty": "lambda * sum(i, abs(w[i]))"},
}


@cache
def _data(rows: int, columns: int) -> tuple[Any, Any, Any]:
    """50 features matter. The target, and labels."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    scores = X[:, :50] @ rng.standard_normal(50)
    t = scores + rng.standard_normal(rows) * scores.std() / 2
    return X, t, 1.0 * (rng.random(rows) < special.expit(2 * scores / scores.std()))


def _largest(X: Any, y: Any) -> float:
    return np.abs((y - y.mean()) @ X).max() / len(y)


def _criterion(X: Any, y: Any, values: Any, result: Any, *, logistic: bool = False) -> float:
    """The mean of J. `result` is a path, a model, or a row of w and w0 for each value."""
    if hasattr(result, "coef_"):
        result = np.append(result.coef_, result.intercept_)[None]
    elif hasattr(result, "weights"):
        result = np.array([np.append(own["w"], own["w0"]) for own in result.weights])
    scores = result[:, :-1] @ X.T + result[:, -1:]
    losses = np.logaddexp(0, (1 - 2 * y) * scores) if logistic else (y - scores) ** 2 / 2
    return np.mean(losses.mean(axis=1) + values * np.abs(result[:, :-1]).sum(axis=1))


def _adelie(stack: ExitStack, X: Any, y: Any, values: Any, family: str) -> Any:
    @cache
    def worker() -> tuple[Any, Path]:
        if not (python := os.environ.get("PRSPEC_ADELIE_PYTHON")):
            raise ImportError("adelie")
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, array in {"X": X, "y": y, "values": values}.items():
            np.save(folder / f"{name}.npy", array)
        script = Path(__file__).with_name("adelie_script.py")
        command = [python, "-I", script, folder, family, str(os.cpu_count())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        return stack.enter_context(subprocess.Popen(command, **pipes)), folder

    def run() -> Any:
        process, folder = worker()
        process.stdin.write(b"\n")
        if not process.stdout.readline():
            raise RuntimeError("adelie has failed")
        return np.load(folder / "path.npy", mmap_mode="r")

    if os.environ.get("PRSPEC_ADELIE_PYTHON"):
        run()  # the start of the process must not count as its first run
    return run


def _scikit_learn(X: Any, t: Any, values: Any) -> Any:
    means = X.mean(axis=0)
    W = linear_model.lasso_path(X - means, t - t.mean(), alphas=values, copy_X=False)[1].T
    return np.column_stack([W, t.mean() - W @ means])


def path(shape: tuple[int, int], target: float, *, logistic: bool = False) -> Workload:
    X, t, labels = _data(*shape)
    y, stack = labels if logistic else t, ExitStack()
    values = _largest(X, y) * np.geomspace(1, 1e-2 if shape == WIDE else 1e-3, 100)
    ours = prspec.Classifier("sparse-logistic") if logistic else prspec.Regressor("lasso")
    adelie = _adelie(stack, X, y, values, "binomial" if logistic else "gaussian")
    peers = {"adelie": Peer(adelie, target)}
    if not logistic:
        peers["scikit-learn"] = Peer(partial(_scikit_learn, X, y, values), target)
    return Workload(
        f"{'L1 logistic' if logistic else 'Lasso'} path, {shape[0]:,} x {shape[1]:,}",
        lambda: prspec.path(ours, X, y, values=values),
        peers,
        partial(_criterion, X, y, values, logistic=logistic),
        close=stack.close,
    )


def unseen(shape: tuple[int, int]) -> Workload:
    X, _, y = _data(*shape)

    def run(spec: Any) -> Any:
        return prspec.path(prspec.Classifier(spec), X, y)

    return Workload(
        f"The path of a loss that is not shipped, {shape[0]:,} x {shape[1]:,}",
        partial(run, UNSEEN),
        {"prspec's sparse-logistic": Peer(partial(run, "sparse-logistic"))},
        lambda found: np.count_nonzero(~found.converged),
    )


def single(share: float) -> Workload:
    X, t, _ = _data(*WIDE)
    value = share * _largest(X, t)

    def skglm() -> Any:
        from skglm import Lasso

        return Lasso(value).fit(X, t)

    return Workload(
        f"Lasso at {share:g} of the largest lambda, {WIDE[0]:,} x {WIDE[1]:,}",
        lambda: prspec.Regressor("lasso", {"lambda": value}).fit(X, t),
        {
            "scikit-learn": Peer(lambda: linear_model.Lasso(value, max_iter=10_000).fit(X, t), 2),
            "skglm": Peer(skglm, 2),
        },
        partial(_criterion, X, t, value),
    )


workload("path-lasso-wide")(partial(path, WIDE, 2))
workload("path-lasso-tall")(partial(path, TALL, 10))
workload("path-logistic-wide")(partial(path, WIDE, 2, logistic=True))
workload("path-logistic-tall")(partial(path, TALL, 5, logistic=True))
workload("path-unseen-wide")(partial(unseen, WIDE))
workload("path-unseen-tall")(partial(unseen, TALL))
workload("lasso-wide")(partial(single, 0.1))
workload("lasso-wide-dense")(partial(single, 0.01))
