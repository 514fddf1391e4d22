import json

import numpy as np
import pytest
from scipy.sparse import csr_array

import prspec

pytestmark = pytest.mark.filterwarnings("ignore::prspec.TrainingWarning")

X = np.array([[1.0, 2], [2, 0], [3, 1], [2, 3]])
LABELS = np.array(["no", "no", "yes", "yes"])


def perceptron_by_hand():
    a, steps = np.zeros(3), []
    while len(steps) < 4 or any(step[2].any() for step in steps[-4:]):
        for row, z in enumerate([-1, -1, 1, 1]):
            y = np.r_[1, X[row]]
            g = a @ y
            correction = z * y * (z * g <= 0)
            a = a + correction
            steps.append((row, g, correction, a))
    return steps


def test_each_step_is_the_hand_calculation():
    trace, expected = prspec.trace("perceptron", X, LABELS), perceptron_by_hand()
    assert len(trace) == len(expected)
    for place, (step, (row, g, correction, a)) in enumerate(zip(trace, expected, strict=True)):
        assert (step.number, step.epoch) == (place + 1, place // 4 + 1)
        assert (step.sample, step.g) == (row, g)
        assert step.correction.tolist() == correction.tolist()
        assert step.weights.tolist() == a.tolist()


@pytest.mark.parametrize(
    ("spec", "parameters"),
    [
        ("perceptron", {"order": "shuffled", "constants": {"eta": 0.3}}),
        ("perceptron", {"order": "random", "multiclass": "one-vs-one"}),
        ("perceptron", {"multiclass": "kesler", "class_weight": {0: 2.5}}),
        ("perceptron", {"holdout": 0.25, "patience": 100}),
        ("mlp", {"constants": {"hidden": 3}, "batch_size": 7}),
        ("logistic", {}),
    ],
)
def test_a_trace_ends_where_fit_does(blobs, spec, parameters):
    parameters = {"epochs": 6, "random_state": 5, **parameters}
    fit = prspec.Classifier(spec, **parameters).fit(*blobs)
    for steps in (None, 2):
        trace = prspec.trace(spec, *blobs, steps=steps, **parameters)
        for name, array in fit.weights_.items():
            np.testing.assert_array_equal(trace.weights[name], array)
        for run in trace.runs:
            assert run.complete == (steps is None)
            np.testing.assert_allclose(
                run.start + sum(step.correction for step in run.steps), run.path[-1], atol=1e-12
            )
            if run.complete and "holdout" not in parameters:
                np.testing.assert_array_equal(run.path[-1], run.end)


def test_the_seed_decides_the_order(blobs):
    def order(seed):
        trace = prspec.trace("perceptron", *blobs, order="shuffled", epochs=1, random_state=seed)
        return [step.sample for step in trace.runs[0].steps]

    assert order(1) != order(2)
    assert sorted(order(1)) == list(range(60))


def test_only_updates_from_sparse_rows():
    trace = prspec.trace("perceptron", csr_array(X), LABELS, updates_only=True)
    expected = [n + 1 for n, step in enumerate(perceptron_by_hand()) if step[2].any()]
    assert [step.number for step in trace] == expected
    assert "(2, 3)" in str(trace)


def test_keslers_steps_name_the_class_that_loses(blobs):
    names = np.array(["ant", "bee", "<script>$cat$"])
    trace = prspec.trace("perceptron", blobs[0], names[blobs[1]], multiclass="kesler", epochs=1)
    rows = [line.split() for line in str(trace).splitlines()[4:124]]
    changed = [(step, row) for step, row in zip(trace, rows, strict=True) if step.correction.any()]
    assert len(changed) > 5
    for step, row in changed:
        biases = step.correction[::3]
        assert row[5:7] == [trace.labels[biases.argmax()], trace.labels[biases.argmin()]]
    assert "<script>" not in trace._repr_html_()
    assert "&lt;script&gt;$cat$" in trace._repr_html_()


def test_the_command_prints_a_line_a_step(command, write_table):
    data, expected = write_table(X, LABELS), perceptron_by_hand()
    status, out, _ = command("trace", "perceptron", data)
    lines = [" ".join(line.split()) for line in out.splitlines() if line[:1].isdigit()]
    assert status == 0
    assert len(lines) == len(expected) + 1
    assert lines[2:4] == [
        "2 1 2 (2, 0) -1 -3 none (-1, -1, -2)",
        "3 1 3 (3, 1) +1 -6 (1, 3, 1) (0, 2, -1)",
    ]
    _, out, err = command("trace", "perceptron", data, "--steps", 3, "--json", "--start", "0,0,0")
    result = json.loads(out)
    assert [step["g"] for step in result["runs"][0]["steps"]] == [0, -3, -6]
    assert result["weights"]["a"] == expected[-1][3].tolist()
    assert "--steps" in err


def test_a_run_that_fails_shows_the_steps_before(command, write_table):
    status, out, err = command("trace", "perceptron", write_table(X, LABELS), "--set", "eta=2e307")
    assert status == 1
    assert "(-2e+307, -2e+307, -4e+307)" in out
    assert "step" in err


def test_bad_calls_name_their_cause(command, write_table):
    with pytest.raises(prspec.DataError, match="`steps` must be"):
        prspec.trace("perceptron", X, LABELS, steps=0)
    with pytest.raises(prspec.SpecError, match="has no `weights`"):
        prspec.trace("knn", X, LABELS)
    with pytest.raises(prspec.DataError, match="`seed` is not a parameter"):
        prspec.trace("perceptron", X, LABELS, seed=0)
    status, _, err = command("trace", "perceptron", write_table(X, LABELS), "--start", "1,x")
    assert (status, "--start takes numbers" in err) == (2, True)
