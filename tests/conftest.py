import json
import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from prspec.cli import main
from prspec.data.streaming import spill, tables

# Kept between runs, and apart from the user's own cache. Subprocesses inherit it.
os.environ.setdefault("PRSPEC_CACHE_DIR", str(Path(__file__).parent.parent / ".prspec_cache"))


_SLOW = bool(os.environ.get("PRSPEC_SLOW_TESTS"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not _SLOW:
        pytest.skip("it runs with PRSPEC_SLOW_TESTS=1")


@pytest.fixture
def uncompiled():
    """Generated code is interpreted, for a test of its mathematics whose time is all compiling."""
    from fuzzing import interpreted

    with nullcontext() if _SLOW else interpreted.everywhere():
        yield


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets with published answers."""
    folder = os.environ.get("PRSPEC_REFERENCE_DATA")
    if not folder:
        pytest.skip("PRSPEC_REFERENCE_DATA does not name the folder of public data sets")
    return Path(folder)


def _nist_problem(path):
    """The spec, X and t, and a row for each weight: two starts, its value and its deviation."""
    text = path.read_text()
    values = np.array(re.findall(r"^\s+b\d+ =\s+(\S+)\s+(\S+)\s+(\S+)\s+(\S+)", text, re.M), float)
    left, g = re.search(r"^\s*(y|log\[y\])\s*=(.*?)\+\s*e\s*$", text, re.M | re.S).groups()
    g = " ".join(g.split()).translate(str.maketrans("[]", "()")).replace("arctan", "atan")
    g = re.sub(r"\bx(\d?)\b", lambda found: f"x[{int(found[1] or 1) - 1}]", g)
    weights = {f"b{place + 1}": 1 for place in range(len(values))}
    spec = {
        "task": "regression",
        "discriminant": {"weights": weights, "g": g},
        "criterion": {"loss": "(t - g)^2", "reduce": "sum"},
        "update": "auto",
    }
    table = np.loadtxt(text.splitlines()[60:])
    return spec, table[:, 1:], table[:, 0] if left == "y" else np.log(table[:, 0]), values


@pytest.fixture
def nist_problem(reference_data):
    return lambda name: _nist_problem(reference_data / f"nist-nonlinear/{name}.dat")


@pytest.fixture
def small_blocks(monkeypatch):
    """A few hundred rows then make several pieces and blocks."""
    monkeypatch.setattr(spill, "BATCH_VALUES", 1500)
    monkeypatch.setattr(tables, "PIECE_CELLS", 6000)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs the command line in an empty folder. `result` is what --json printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["prspec", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, err
        result = json.loads(out) if "--json" in arguments and not status else None
        return SimpleNamespace(out=out, err=err, result=result)

    return run


@pytest.fixture(scope="session")
def blobs():
    """Overlapping classes."""

    def make(rows=1000, width=4, classes=2, seed=0):
        rng = np.random.default_rng(seed)
        y = rng.integers(classes, size=rows)
        return rng.normal(size=(classes, width))[y] + 1.2 * rng.normal(size=(rows, width)), y

    return make


@pytest.fixture
def as_csv(tmp_path):
    def write(X, y, name="data.csv"):
        header = ",".join([*(f"x{j}" for j in range(X.shape[1])), "y"])
        np.savetxt(
            tmp_path / name, np.column_stack([X, y]), "%.17g", ",", header=header, comments=""
        )
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def multi_ridge():
    """Several targets, an array constant and a statistic, in one spec to compile."""
    return {
        "name": "multi-ridge",
        "task": "regression",
        "constants": {"lambda": 0.1, "factor[i]": 1, "importance[c]": 1},
        "discriminant": {
            "centre[c]": "mean(t[c])",
            "weights": {"w[c,i]": 0, "w0[c]": 0},
            "g[c]": "sum(i, w[c,i]*x[i]) + w0[c]",
        },
        "criterion": {
            "loss": "sum(c, importance[c]*(t[c] - centre[c] - g[c])^2)/2",
            "penalty": "lambda/2*sum(c, sum(i, factor[i]*w[c,i]^2))",
        },
        "update": "auto",
        "predict": {"value[c]": "centre[c] + g[c]"},
    }
