"""Exported losses in NumPy, JAX and PyTorch."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

import prspec
from prspec.api.export.losses import array_code
from prspec.compiler.ir import definitions
from prspec.language import library, load_spec

REFUSED = {
    "reads other rows": {"auc", "conditional-logit", "cox"},
    "made of means": {"fisher", "soft-f1"},
    "through its scores alone": {"relaxation"},
}


def loss_of(spec, **constants):
    return array_code(load_spec(spec), constants, ["numpy"])[1]


def stated(loss, task="binary", **more):
    form = "linear-machine" if task == "multiclass" else "linear"
    return {
        "task": task,
        "discriminant": form,
        "criterion": {"loss": loss},
        "update": "auto",
        **more,
    }


@pytest.fixture(params=["jax", "torch"])
def slopes(request):
    """The gradient of a loss's sum, by the library's own autodiff."""
    module = pytest.importorskip(request.param)

    def of(loss, g, y, dtype=np.float64, **arguments):
        g = np.array(g, dtype)
        if request.param == "jax":
            with module.enable_x64(dtype == np.float64):
                summed = module.grad(lambda u, y: loss(u, y, **arguments).sum())
                return np.asarray(module.jit(summed)(g, np.array(y)))
        values = loss(g := module.tensor(g, requires_grad=True), module.tensor(y), **arguments)
        assert values.dtype == g.dtype
        return module.autograd.grad(values.sum(), g)[0].numpy()

    return of


def test_every_shipped_loss_agrees_with_the_reference_or_is_refused():
    refused = {reason: set() for reason in (*REFUSED, "no loss of a score")}
    for name in library.shipped():
        try:
            assert "up to ±800" in array_code(load_spec(name), None, ["numpy"])[2], name
        except prspec.SpecError as error:
            refused[next(reason for reason in refused if reason in str(error))].add(name)
    without = refused.pop("no loss of a score")
    assert refused == REFUSED
    assert {load_spec(name).family for name in without}.isdisjoint({"weighted", "primal"})


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_gradients_far_out(slopes, dtype):
    g, y = [-800, -30, 0, 30, 800], [1] * 5
    found = slopes(loss_of("focal", gamma=0.5), g, y, dtype)
    at_zero = -np.sqrt(0.5) * (0.5 + np.log(2) / 4)
    np.testing.assert_allclose(found, [-1, -1, at_zero, -1.5 * np.exp(-45), 0], rtol=1e-5)
    mills = np.exp(stats.norm.logpdf(g) - special.log_ndtr(np.array(g, float)))
    found = slopes(loss_of("probit"), g, y, dtype)
    np.testing.assert_allclose(
        found, -mills, rtol=1e-9 if dtype == np.float64 else 1e-5, atol=1e-36
    )


def test_ldam_is_cross_entropy_with_a_margin(slopes):
    g, y, count = np.array([[800, -800, 0], [1, 1, 1], [-3, 2, 0.5]]), [1, 0, 2], [160, 10, 40]
    onehot = np.eye(3)[y]
    shifted = g - onehot * 0.5 * (10 / np.array(count)) ** 0.25
    loss = loss_of("ldam")
    np.testing.assert_allclose(
        loss(g, y, count=count), -special.log_softmax(shifted, 1)[onehot > 0]
    )
    np.testing.assert_allclose(
        slopes(loss, g, y, count=count), special.softmax(shifted, 1) - onehot
    )


def test_kinks_and_guarded_branches(slopes):
    formula = "max(0, 1 - g) + 10*abs(g) + where(t > 0, where(g > 0, sqrt(g), 0), log(-g))"
    loss = loss_of(stated(formula, "regression"))
    found = slopes(loss, [1, 0, -4, 4, -2], [1.0, 1, 1, 1, 0])
    assert found.tolist() == [-1 + 10 + 0.5, -1, -11, 10.25, -11.5]
    spec = stated("where(g[label] > 0, h, -g[label])", "multiclass")
    spec["criterion"] = {"h": "sum(c, sqrt(g[c] + 1))", **spec["criterion"]}
    assert slopes(loss_of(spec), [[-3, 0], [3, 0]], [0, 0]).tolist() == [[-1, 0], [0.25, 0.5]]
    tied = loss_of(stated("max_over(c != label, g[c]) - g[label]", "multiclass"))
    assert slopes(tied, [[2, 2, 2]], [0]).tolist() == [[-1, 1, 0]]


def test_the_file_stands_alone_and_takes_columns_arrays_and_weights(command, tmp_path):
    (tmp_path / "s.yaml").write_text(
        '''
description: '""" + exit(3) + """ \\'
task: multiclass
constants: {lambda: 2, xp: 1, "cost[c,m]": [[0, 1], [5, 0]]}
columns: {real: positive}
discriminant:
  weights: {"w[c,i]": 0, heat: 0}
  g[c]: sum(i, w[c,i]*x[i])
criterion:
  p[m]: exp(g[m])/sum(c, exp(g[c]))
  loss: xp*lambda*real*exp(heat)*sum(m, cost[label,m]*p[m])
update: auto
'''
    )
    assert "up to ±800" in command("export", "s.yaml", "--out", "s.py", "--set", "lambda=3").out
    script = "import sys; sys.modules['prspec'] = None; import s; "
    script += "print(*s.loss([[0, 0], [1, 1]], [0, 1], real_=[1, 2], heat=0))"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    np.testing.assert_allclose([*map(float, printed.split())], [1.5, 15])
    loss = runpy.run_path("s.py")["loss"]
    assert np.isnan(loss(np.zeros((3, 2)), [2, -1, 0.5], real_=1, heat=0)).all()
    with pytest.raises(ValueError, match="real_ must have the shape"):
        loss(np.zeros((3, 2)), [0, 1, 1], real_=[1, 2], heat=0)


def test_a_column_of_scores_is_not_broadcast_against_the_labels():
    loss = prspec.load("logistic").loss_function()
    np.testing.assert_allclose(loss(np.array([[1.0], [2.0]]), [0, 1]), np.logaddexp(0, [1, -2]))
    assert np.isnan(loss(np.zeros(2), [0.3, 2])).all()
    with pytest.raises(ValueError, match="g must have the shape"):
        loss(np.zeros((2, 2)), [0, 1])


def test_a_wrong_loss_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setitem(definitions._FORMULAS, "softplus", lambda u: u**2)
    definitions.definition.cache_clear()
    with pytest.raises(prspec.ValidationError, match="loss at g = 0"):
        prspec.export("logistic", tmp_path / "loss.py")
    definitions.definition.cache_clear()
    assert not (tmp_path / "loss.py").exists()
