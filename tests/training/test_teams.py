"""Mini-batches that are large enough to be shared between threads."""

import threading

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits

import prspec
from prspec.kernels.support.batches import claim_piece, nothing_claimed
from prspec.kernels.teams import Team, pieces_for

pytestmark = pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")
X, LABELS = load_digits().data / 16, load_digits().target


def network(hidden, batch_size, **options):
    settings = {"batch_size": batch_size, "order": "cyclic", "epochs": 2, "tol": 0}
    return prspec.Classifier("mlp", {"hidden": hidden}, **settings, **options)


def adam_by_hand(weights, batch_size):
    weights = {name: values.copy() for name, values in weights.items()}
    means, squares = (dict.fromkeys(weights, 0.0) for _ in range(2))
    for k, first in enumerate([*range(0, len(X), batch_size)] * 2, 1):
        x, t = X[first : first + batch_size], np.eye(10)[LABELS[first : first + batch_size]]
        w, w0, v, v0 = weights.values()
        h = np.tanh(x @ w.T + w0)
        dg = (softmax(h @ v.T + v0, axis=1) - t) / len(x)
        dnet = dg @ v * (1 - h * h)
        slopes = dnet.T @ x + 1e-4 * w, dnet.sum(0), dg.T @ h + 1e-4 * v, dg.sum(0)
        for name, slope in zip(weights, slopes, strict=True):
            means[name] = 0.9 * means[name] + 0.1 * slope
            squares[name] = 0.999 * squares[name] + 0.001 * slope**2
            root = np.sqrt(squares[name] / (1 - 0.999**k))
            weights[name] -= 0.003 * means[name] / (1 - 0.9**k) / (root + 1e-8)
    return weights


@pytest.mark.parametrize(("hidden", "batch_size"), [(50, 128), (600, 898)])
def test_any_number_of_threads_takes_the_same_steps_as_numpy(hidden, batch_size):
    rng = np.random.default_rng(0)
    shapes = {"w": (hidden, 64), "w0": hidden, "v": (10, hidden), "v0": 10}
    start = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    assert pieces_for(batch_size, 74 * hidden, 75 * hidden) == (2 if hidden == 50 else 6)
    one, *others = (
        network(hidden, batch_size, n_jobs=n).fit(X, LABELS, initial_weights=start)
        for n in (1, 2, 5)
    )
    for name, expected in adam_by_hand(start, batch_size).items():
        np.testing.assert_allclose(one.weights_[name], expected, rtol=1e-8, atol=1e-11)
        for other in others:
            np.testing.assert_array_equal(other.weights_[name], one.weights_[name])
            assert other.history_ == one.history_


def test_each_piece_of_each_stage_is_done_once_and_after_the_stage_before():
    done = []

    def stages(team, member):
        mine = nothing_claimed()
        for stage in range(200):
            while claim_piece(team[0], member, mine):
                done.append((stage, mine[0]))

    Team(6, 1, 3, "float64").run(stages)
    assert sorted(done) == [(stage, piece) for stage in range(200) for piece in range(6)]
    assert done == sorted(done, key=lambda entry: entry[0])


def test_a_helper_that_fails_holds_nobody_up():
    claimed = threading.Event()

    def stages(team, member):
        mine = nothing_claimed()
        for _ in range(3):
            while claim_piece(team[0], member, mine):
                if member:
                    claimed.set()
                    raise MemoryError
                claimed.wait()

    with pytest.raises(MemoryError):
        Team(2, 1, 2, "float64").run(stages)
