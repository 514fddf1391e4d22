"""No mishap to the cache may make a stale or wrong kernel run."""

import errno
import os
import shutil
import subprocess
import sys
import time

import numba
import pytest

from prspec import files
from prspec.kernels import cache
from prspec.kernels.module import Verdict
from prspec.language import load_spec
from prspec.training import build

SPEC = """\
task: regression
discriminant:
  weights:
    w: 0
  g: w*x[0]
criterion:
  loss: 2*(t - g)^2
update: gradient-descent
"""
SCRIPT = """
import sys
import numpy as np
from prspec.kernels.samples import Samples
from prspec.language import load_spec
from prspec.training.problems import problem_for
spec = load_spec(sys.argv[1])
problem = problem_for(spec, dict(spec.constants), Samples.of(np.array([[2.0]]), [5.0]), 0)
print(problem.evaluate(np.array([1.0])).gradient[0])
"""
GRADIENT = "-24.0"


def start(folder):
    environment = os.environ | {"PRSPEC_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-c", SCRIPT, folder / "spec.yaml"]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def answer(process):
    return process.communicate(timeout=300)[0].strip()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A cache that four processes filled at once, after a fifth was killed while it built."""
    folder = tmp_path_factory.mktemp("mishaps")
    (folder / "spec.yaml").write_text(SPEC)
    with start(folder) as victim:
        while victim.poll() is None and not any(folder.glob("cache/kernels/*/kernels.py")):
            time.sleep(0.02)
        time.sleep(0.3)
        victim.kill()
    assert [*map(answer, [start(folder) for _ in range(4)])] == [GRADIENT] * 4
    return folder


def test_processes_that_build_at_once_share_one_entry(folder):
    assert len([*folder.glob("cache/kernels/*/**/*loss_gradient*.nbc")]) == 1


@pytest.mark.parametrize("patterns", [["*.nbc"], ["*.nbi", "*.json"], ["kernels.py"]])
def test_a_truncated_entry_is_rebuilt(folder, patterns):
    files = [file for pattern in patterns for file in (folder / "cache").rglob(pattern)]
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert answer(start(folder)) == GRADIENT


def test_an_edit_of_the_same_size_in_the_same_instant_counts(folder):
    path = folder / "spec.yaml"
    before = path.stat()
    path.write_text(SPEC.replace("2*(t", "3*(t"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(start(folder)) == "-36.0"
    path.write_text(SPEC)


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    (tmp_path / "cache").write_text("a file, so that not even root can write inside it")
    assert answer(start(tmp_path)) == GRADIENT


def test_a_cache_on_a_drive_without_locks_is_done_without(tmp_path, monkeypatch):
    def refuse(file, how):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setenv("PRSPEC_CACHE_DIR", str(tmp_path))
    assert files.cache_folder("a").is_relative_to(tmp_path)
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    assert not files.cache_folder("a").is_relative_to(tmp_path)


def test_an_upgrade_voids_sources_and_verdicts(tmp_path, monkeypatch):
    monkeypatch.setenv("PRSPEC_CACHE_DIR", str(tmp_path / "cache"))
    spec, checks = load_spec("perceptron"), []

    def validate():
        def check(kernels, name, layout):
            checks.append(name)
            return Verdict(name, 1, 0.0)

        build._generators.clear()
        build.gated(spec, check).verdict("scores")

    def counts():
        validate()
        return len(checks), len([*tmp_path.glob("cache/sources/*")])

    assert counts() == counts() == (1, 1)
    monkeypatch.setattr(numba, "__version__", "99")
    assert counts() == (2, 1)
    monkeypatch.setattr(sys, "version", "3.99")
    assert counts() == (3, 1)
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "+sse2")
    assert counts() == (4, 1)

    upgraded = tmp_path / "prspec"
    shutil.copytree(cache._PACKAGE, upgraded, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(cache, "_PACKAGE", upgraded)
    monkeypatch.setattr(cache, "fingerprint", cache.fingerprint.__wrapped__)
    (upgraded / "compiler" / "schedule" / "loops.py").write_text("# another generator")
    assert counts() == (4, 2)
    (upgraded / "verify" / "probes.py").write_text("# other probes")
    assert counts() == (5, 2)


def test_an_edit_voids_only_the_kernels_whose_formulas_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("PRSPEC_CACHE_DIR", str(tmp_path))
    names = "scores", "penalty_gradient", "loss_terms"

    def checked(loss, penalty="lambda*sum(i, w[i]^4)", **more):
        spec = load_spec(
            {"extends": "logistic", "criterion": {"loss": loss, "penalty": penalty}} | more
        )
        checks = []
        kernels = build.gated(spec, lambda _, name, __: checks.append(name) or Verdict(name, 1, 0))
        for name in names:
            kernels.get(name)
        return checks, len([*tmp_path.glob("kernels/*/kernels.py")])

    checks, modules = checked("exp(-z*g)")
    assert checks == [*names]
    assert checked("exp(-z*g)", name="renamed") == ([], modules)
    assert checked("exp(-2*z*g)") == (["loss_terms"], modules + 1)
    # The same code, for a formula that it has not yet been compared with.
    assert checked("exp(-z*g)", "lambda*sum(i, (w[i]^2)^2)") == ([*names[1:]], modules + 1)
