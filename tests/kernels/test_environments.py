"""Kernels and threads under what Numba, BLAS, a container or the interpreter may do."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from prspec.kernels import cache, support, threads

BORROWING = """
from prspec.kernels.support import borrowed, kernel, prefetch
@kernel
def view(X):
    prefetch(X, 2**40)
    return borrowed(X)[1]
"""


def run(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_numbas_private_api_does_what_is_assumed():
    assert support.HAS_PRIVATE_API
    view, X = cache.load_code(BORROWING).view, np.arange(6.0).reshape(2, 3)
    row = view(X)
    assert np.shares_memory(row, X)
    assert row.base is None
    features = view.targetctx.codegen().magic_tuple()[2]
    assert all(feature[0] in "+-" for feature in features.split(",") if feature)


def test_a_numba_without_that_api_still_multiplies(tmp_path):
    script = f"""
import numba.core.cgutils as cgutils, numpy as np
held = cgutils.int32_t
del cgutils.int32_t
from prspec.kernels import cache, support
cgutils.int32_t = held
from prspec.verify.products import check_contractions, check_products
row = cache.load_code({BORROWING!r}).view(np.eye(2))
check_contractions(support.contraction, support.listed_dots, float)
print(support.HAS_PRIVATE_API, row, check_products(support.matrix_product))
"""
    result = run("-c", script, PRSPEC_CACHE_DIR=str(tmp_path))
    assert result.stdout.strip() == "False [0. 1.] 56", result.stderr


def test_disabling_the_jit_gives_a_plain_error(tmp_path):
    arguments = "-m", "prspec", "build", "perceptron", "--out", tmp_path
    result = run(*arguments, NUMBA_DISABLE_JIT="1", PRSPEC_CACHE_DIR=str(tmp_path))
    assert "NUMBA_DISABLE_JIT" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_function_is_cached_apart_for_each_function_that_it_calls():
    head = "from prspec.kernels.support import kernel\n@kernel\n"
    for value in (1, 2):
        inner = cache.load_code(f"{head}def inner():\n    return {value}\n").inner
        outer = cache.load_code(f"{head}def outer():\n    return inner()\n", {"inner": inner})
        assert outer.outer() == value


def test_threads_that_overlap_leave_blas_as_it_was():
    def limits():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    entered, leave = threading.Event(), threading.Event()

    def outlast():
        with threads.one_blas_thread():
            entered.set()
            leave.wait()

    threads._blas()
    with threadpool_limits(2):
        before, other = limits(), threading.Thread(target=outlast)
        assert 2 in before  # a library that was built without threads stays at 1
        with threads.one_blas_thread():
            other.start()
            entered.wait()
            assert limits() == {1}
        leave.set()
        other.join()
        assert limits() == before


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 0),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 0),
    ],
)
def test_a_containers_quota_is_read(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert threads._quota(tmp_path) == cores


def test_openmps_limit_holds_unless_n_jobs_is_given(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [*map(threads.thread_count, (None, -1, 3))] == [1, 1, 3]


def test_a_thread_that_outlives_the_script_can_still_work():
    script = """
import threading
from prspec.kernels import threads
def late():
    threading.main_thread().join()
    print(*threads.in_order(abs, [-1, -2], 2), threads.beside(2, abs, 1))
threading.Thread(target=late).start()
"""
    assert run("-c", script).stdout.strip() == "1 2 []"


def test_the_tiles_of_another_processor_give_the_same_gram_matrix():
    script = """
import numpy as np
from prspec.kernels.design import tiles
X, factors = (np.random.default_rng(0).integers(-9, 9, s) * 1.0 for s in ((70, 34), (1, 70)))
space = tiles.workspace(1, 35)
tiles.add_products(X, np.arange(70, dtype=np.uint32), np.zeros(34), factors, *space)
print(np.array_equal(np.tril(space[0][0, :34, :34]), np.tril(X.T * factors @ X)))
"""
    result = run("-c", script, NUMBA_CPU_NAME="generic")
    assert result.stdout.strip() == "True", result.stderr
