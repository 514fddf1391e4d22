"""An interrupted run goes on to the very weights of an unbroken one."""

import json
import random
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import prspec
from prspec import training
from prspec.data.batch import Batch
from prspec.data.streaming.spill import Spill
from prspec.errors import DataError
from prspec.files import cache_root
from prspec.kernels.problem import Problem
from prspec.language import load_spec
from prspec.training import Options
from prspec.training.checkpoints import Checkpoint

pytestmark = [
    pytest.mark.usefixtures("small_blocks"),
    pytest.mark.filterwarnings("ignore::prspec.errors.TrainingWarning"),
]
NETWORK = {"constants": {"hidden": 5}, "epochs": 6}


class Ticks:
    """Counts reports of progress, and presses Ctrl-C at one of them."""

    def __init__(self, last=None):
        self.count, self.last = 0, last

    def __call__(self, share):
        self.count += 1
        if self.count == self.last:
            raise KeyboardInterrupt


def fit(spec, X, y, in_blocks, **options):
    spec, labels = load_spec(spec), tuple(map(str, range(y.max() + 1)))
    if not in_blocks:
        return training.fit(spec, training.in_memory(X, y, labels), Options(**options))
    with closing(Spill(X.shape[1], labels)) as spill:
        spill.append(Batch.of(X, target=y))
        return training.fit(spec, spill, Options(**options))


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize(
    ("spec", "classes", "options"),
    [
        ("mlp", 3, NETWORK),
        ("mlp", 3, NETWORK | {"holdout": 0.2, "patience": 2, "constants": {"eta": 0.5}}),
        ("perceptron-pocket", 3, {"epochs": 5, "order": "shuffled"}),
        ("logistic", 3, {}),
        ("hinge", 2, {"tol": 1e-4}),
        ("gaussian-mixture", 2, {"tol": 1e-9}),
    ],
)
def test_ctrl_c_twice_then_the_same_run(tmp_path, blobs, spec, classes, options, in_blocks):
    run, path, ticks = (spec, *blobs(classes=classes), in_blocks), tmp_path / "run", Ticks()
    unbroken = fit(*run, progress=ticks, **options)
    for last in (ticks.count // 2, ticks.count // 5 + 1):
        with pytest.raises(KeyboardInterrupt), Checkpoint.continued(path) as journal:
            fit(*run, progress=Ticks(last), checkpoint=journal, **options)
    with Checkpoint(path, resume=True) as journal:
        resumed = fit(*run, checkpoint=journal, **options)
    np.testing.assert_equal(resumed.weights, unbroken.weights)
    np.testing.assert_equal(resumed.memory, unbroken.memory)
    assert resumed.report == unbroken.report
    assert not path.exists()


def test_a_kernel_machine_keeps_its_finished_pairs(tmp_path, blobs):
    run, first, second = ("svm-gaussian", *blobs(2200, classes=4), False), Ticks(), Ticks()
    unbroken = fit(*run, progress=first, n_jobs=1)
    with pytest.raises(KeyboardInterrupt), Checkpoint(tmp_path / "run") as journal:
        fit(*run, progress=Ticks(first.count - 1), checkpoint=journal, n_jobs=1)
    with Checkpoint(tmp_path / "run", resume=True) as journal:
        resumed = fit(*run, progress=second, checkpoint=journal, n_jobs=1)
    np.testing.assert_equal(resumed.weights, unbroken.weights)
    assert second.count < first.count / 2


@pytest.mark.parametrize(("spec", "options"), [("logistic", {}), ("mlp", NETWORK)])
def test_the_work_before_the_break_is_not_done_again(tmp_path, blobs, monkeypatch, spec, options):
    method = "kernel" if options else "loss_terms"
    calls, original = [], getattr(Problem, method)
    run, path, ticks = (spec, *blobs(), True), tmp_path / "run", Ticks()
    fit(*run, progress=ticks, **options)
    with pytest.raises(KeyboardInterrupt), Checkpoint(path) as journal:
        fit(*run, progress=Ticks(ticks.count - 2), checkpoint=journal, **options)

    def spy(problem, *arguments):
        calls.append(problem.in_memory and (not options or arguments == ("steps",)))
        return original(problem, *arguments)

    monkeypatch.setattr(Problem, method, spy)
    with Checkpoint(path, resume=True) as journal:
        fit(*run, checkpoint=journal, **options)
    resumed, calls[:] = sum(calls), []
    fit(*run, **options)
    assert resumed < sum(calls) / 3


def test_another_spec_other_data_or_other_options_are_refused(tmp_path, blobs):
    (X, y), path = blobs(), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt), Checkpoint(path) as journal:
        fit("perceptron", X, y, False, progress=Ticks(3), checkpoint=journal)
    kept, moved = path.read_bytes(), X.copy()
    moved[500, 1] += 1e-9
    for run, options, cause in [
        (("perceptron-pocket", X, y), {}, "another spec"),
        (("perceptron", moved, y), {}, "other data"),
        (("perceptron", X, 1 - y), {}, "other data"),
        (("perceptron", X, y), {"constants": {"eta": 2}}, "other constants"),
        (("perceptron", X, y), {"seed": 1}, "another `seed`"),
    ]:
        with pytest.raises(DataError, match=cause), Checkpoint(path, resume=True) as journal:
            fit(*run, False, checkpoint=journal, **options)
    with pytest.raises(DataError, match="holds the progress of an earlier run"):
        Checkpoint(path)
    assert path.read_bytes() == kept

    with Checkpoint(path, resume=True) as journal:
        assert len(fit("perceptron", X, y, False, epochs=1, checkpoint=journal).report.history) == 2
    assert path.exists(), "a look at the weights so far must not cost the longer run"


def test_a_file_that_is_no_checkpoint_is_left_alone(command, as_csv, blobs):
    data, other = as_csv(*blobs()), as_csv(*blobs(), "other.csv")
    content, train = other.read_bytes(), ("train", "perceptron", data, "--checkpoint")
    assert "not a checkpoint" in command(*train, other, status=2).err
    assert "also uses" in command(*train, data, status=2).err
    assert "no checkpoint" in command(*train, "absent", "--resume", status=2).err
    assert other.read_bytes() == content


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_run(tmp_path, blobs):
    told = []
    with Checkpoint(tmp_path / "gone" / "run", every=0, tell=told.append) as journal:
        fitted = fit("perceptron", *blobs(), False, epochs=3, checkpoint=journal)
    assert len(fitted.report.history) == 3
    assert len(told) == 1 and "cannot be written" in told[0]


def test_an_estimator_goes_on_from_its_checkpoint(tmp_path, blobs, monkeypatch):
    (X, y), path, model = blobs(), tmp_path / "run", prspec.Classifier("mlp", **NETWORK)
    unbroken, ticks, run = model.fit(X, y).weights_, Ticks(4), Problem.penalty
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Problem, "penalty", lambda *given: ticks(0) or run(*given))
        model.fit(X, y, checkpoint=path)
    assert path.exists()
    np.testing.assert_equal(model.fit(X, y, checkpoint=path).weights_, unbroken)
    assert not path.exists()


SCRIPT = """
from prspec.data.streaming import spill
from prspec.cli import main
spill.BATCH_VALUES = 1500
main()
"""


def test_a_process_killed_at_random_moments_resumes(command, as_csv, blobs, monkeypatch):
    train = ["train", "mlp", as_csv(*blobs(classes=3)), "--stream", "--set", "hidden=5", "--json"]
    train += ["--epochs", "300", "--tol", "0"]
    unbroken = command(*train).result
    monkeypatch.setenv("PYTHONPATH", str(Path(prspec.__file__).parent.parent))
    pattern = f"checkpoints/{load_spec('mlp').digest}-*.checkpoint"

    def written():
        return {path: path.stat().st_mtime_ns for path in Path(cache_root()).glob(pattern)}

    others, rng = written(), random.Random(0)
    for more, how in [
        ([], signal.SIGINT),
        (["--resume"], signal.SIGKILL),
        (["--resume"], signal.SIGKILL),
    ]:
        before = written()
        line = [sys.executable, "-c", SCRIPT, *map(str, train), "--checkpoint-every", "0", *more]
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
            while written() == before:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            time.sleep(rng.uniform(0.005, 0.1))
            process.send_signal(how)
            said = process.stderr.read()
        assert process.returncode != 0
        assert ("--resume" in said) == (how == signal.SIGINT)
    assert "other constants" in command(*train, "--set", "eta=1", "--resume", status=2).err
    resumed = command(*train, "--resume")
    assert "Resuming" in resumed.err
    assert json.dumps(resumed.result) == json.dumps(unbroken)
    assert written().keys() <= others.keys()


def test_ctrl_c_keeps_the_progress_under_defaults(command, as_csv, blobs, monkeypatch):
    train = "train", "perceptron", as_csv(*blobs(seed=5)), "--epochs", "30", "--cv", "2", "--json"
    unbroken, ticks, run = command(*train).result, Ticks(45), Problem.penalty
    with monkeypatch.context() as patch:
        patch.setattr(Problem, "penalty", lambda *given: ticks(0) or run(*given))
        assert "progress so far is kept" in command(*train, status=130).err
    assert command(*train, "--resume").result == unbroken
    assert "resume" in command(*train, "--resume", status=2).err
