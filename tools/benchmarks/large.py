"""A file beyond memory, and a cluster beside dask-glm. The file needs 13 GB of temporary space."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import prspec
from benchmarks.harness import Measurement, Peer, Workload, workload

WIDTH = 50
FILE_BYTES = float(os.environ.get("PRSPEC_BENCHMARK_GB", "4")) * 2**30
_LINES_AT_ONCE = 200_000


def _rows(count: int, seed: int) -> Any:
    """Correlated features, then a column of labels."""
    model, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    mixing = np.eye(WIDTH) + model.standard_normal((WIDTH, WIDTH)) / WIDTH**0.5 / 2
    X = rng.standard_normal((count, WIDTH)) @ mixing
    g = X @ model.standard_normal(WIDTH) * 2 / WIDTH**0.5
    return np.column_stack([X, g + 0.3 > rng.logistic(size=count)])


def _lines(table: Any) -> Any:
    """As +1.23456, by arithmetic on bytes: formatting 4 GB in Python takes many minutes."""
    cells = np.empty((len(table), WIDTH, 9), np.uint8)
    cells[...] = np.frombuffer(b"+0.00000,", np.uint8)
    cells[..., 0] += 2 * (table[:, :-1] < 0).view(np.uint8)
    digits = np.minimum(np.abs(table[:, :-1]) * 1e5, 999_999).astype(np.uint32)
    for place in (7, 6, 5, 4, 3, 1):
        cells[..., place] += (digits % 10).astype(np.uint8)
        digits //= 10
    ends = np.column_stack([table[:, -1] + ord("0"), np.full(len(table), ord("\n"))])
    return np.hstack([cells.reshape(len(table), -1), ends.astype(np.uint8)])


def _write_sorted_by_class(path: Path, size: float) -> None:
    """One set of lines over and over, which is no easier to read or to train on."""
    lines = _lines(_rows(_LINES_AT_ONCE, 0))
    with path.open("wb") as file:
        file.write(",".join([*(f"x{j}" for j in range(WIDTH)), "y\n"]).encode())
        for label in b"01":
            own = lines[lines[:, -2] == label].tobytes()
            for _ in range(int(size // lines.nbytes) + 1):
                file.write(own)


#: The command reports its own high-water mark; a child's `ru_maxrss` starts at its parent's.
_COMMAND = """
import atexit, re, sys
from pathlib import Path
from prspec.cli import main
def peak():
    status = Path("/proc/self/status")
    found = status.exists() and re.search(r"VmHWM:\\s*(\\d+)", status.read_text())
    print(int(found[1]) * 1024 if found else "nan", file=sys.stderr)
atexit.register(peak)
main()
"""


def _command(*arguments: Any) -> tuple[str, float, float]:
    """What it printed, its seconds, and its peak resident bytes (on Linux)."""
    start, line = time.perf_counter(), [sys.executable, "-c", _COMMAND, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout, time.perf_counter() - start, float(done.stderr.split()[-1])


@workload("large-file")
def large_file() -> Measurement:
    with tempfile.TemporaryDirectory(prefix="prspec-") as folder:
        if shutil.disk_usage(folder).free < 3.2 * FILE_BYTES:
            raise FileNotFoundError(f"{folder} lacks {3.2 * FILE_BYTES / 1e9:.0f} GB of room")
        data, model, out = (Path(folder, name) for name in ("rows.csv", "m.prspec", "out.csv"))
        _write_sorted_by_class(data, 0)
        _command("train", "logistic", data, "--stream")  # compiles the kernels
        _write_sorted_by_class(data, FILE_BYTES)
        printed, seconds, peak = _command("train", "logistic", data, "--out", model, "--json")
        _, predicting, predicting_peak = _command("predict", model, data, "--out", out)
        result, size = json.loads(printed), data.stat().st_size
    return Measurement(
        f"logistic on a CSV file of {size / 1e9:.2f} GB, {result['samples']:,} x {WIDTH}",
        {
            "train_seconds": seconds,
            "train_peak_megabytes": peak / 1e6,
            "epochs": result["epochs"],
            "converged": result["converged"],
            "criterion": result["criterion"],
            "predict_seconds": predicting,
            "predict_peak_megabytes": predicting_peak / 1e6,
        },
    )


def _on_a_cluster(stack: ExitStack, partitions: int, rows: int) -> tuple[Any, Any, Any]:
    """X, X with a column of ones, and y, all held by two worker processes."""
    import dask.array as da
    from dask import delayed
    from distributed import Client, wait

    from prspec.api.cluster import local_cluster

    client = stack.enter_context(Client(stack.enter_context(local_cluster(2))))
    pieces = (delayed(_rows)(rows, seed) for seed in range(partitions))
    table = da.concatenate([da.from_delayed(p, (rows, WIDTH + 1), np.float64) for p in pieces])
    X = table[:, :-1].map_blocks(np.ascontiguousarray)
    with_ones = da.hstack([X, da.ones_like(X[:, :1])]).rechunk({1: -1})
    held = client.persist([X, with_ones, table[:, -1].astype(np.int64)])
    wait(held)
    return held[0], held[1], held[2]


@workload("large-cluster")
def large_cluster() -> Workload:
    stack, partitions, rows = ExitStack(), 8, 250_000
    X, with_ones, y = _on_a_cluster(stack, partitions, rows)

    def ours() -> Any:
        # dask-glm's Newton method has no penalty, so neither side gets one.
        model = prspec.Classifier("logistic", {"lambda": 0}).fit(X, y)
        return np.append(model.coef_, model.intercept_)

    def theirs(solver: str, tol: float) -> Peer:
        def run() -> Any:
            from dask_glm import algorithms

            return getattr(algorithms, solver)(with_ones, y, tol=tol, normalize=False)

        return Peer(run, 3)

    def criterion(weights: Any) -> float:
        return float(np.logaddexp(0, (1 - 2 * y) * (with_ones @ weights)).mean().compute())

    return Workload(
        f"Logistic regression, {partitions * rows:,} x {WIDTH} on two workers",
        ours,
        # Loose tolerances, at which each only just reaches our criterion.
        {
            "dask-glm newton": theirs("newton", 1e-2),
            "dask-glm lbfgs": theirs("lbfgs", 3e-5 * partitions * rows),
        },
        criterion,
        close=stack.close,
    )


@workload("large-traffic")
def large_traffic() -> Measurement:
    """All the bytes that cross loopback, Dask's own messages included, so keep the machine idle."""
    import psutil

    from prspec.api.estimators.lazy import source_of
    from prspec.language import load_spec
    from prspec.solvers.objective import Objective
    from prspec.training import Options, fit

    def sent() -> int:
        counters = psutil.net_io_counters(pernic=True)
        return sum(c.bytes_sent for name, c in counters.items() if name.startswith("lo"))

    figures, partitions, repeats = {}, 16, 10
    for rows in (1000, 100_000):
        with ExitStack() as stack:
            X, _, y = _on_a_cluster(stack, partitions, rows)
            parts, seen = source_of(X, y, None, classify=True)[0], []
            options = Options(observer=lambda _, problem, *__, seen=seen: seen.append(problem))
            fit(load_spec("logistic"), parts, options)
            criterion, weights = Objective(seen[0]), np.full(WIDTH + 1, 0.1)
            for name, run in (("gradient", criterion.at), ("hessian", criterion.loss_matrix)):
                before, start = sent(), time.perf_counter()
                for _ in range(repeats):
                    run(weights)
                key = f"{name}_{partitions * rows}_rows"
                figures[f"{key}_bytes_a_partition"] = (sent() - before) / repeats / partitions
                figures[f"{key}_seconds"] = (time.perf_counter() - start) / repeats
    return Measurement(f"One pass over {partitions} partitions, with {WIDTH + 1} weights", figures)
