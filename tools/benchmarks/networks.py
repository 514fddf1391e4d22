"""One hidden layer under softmax cross-entropy, beside JAX and scikit-learn."""

import copy
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.neural_network import MLPClassifier

import prspec
from benchmarks.derivatives import jax_in_float64
from benchmarks.harness import Peer, Workload, workload
from prspec.language import load_spec

CLASSES, RATE, BATCH = 10, 0.01, 128
#: For the spec, and for NumPy or JAX.
ACTIVATIONS = {
    "tanh": ("tanh(net[j])", lambda xp, u: xp.tanh(u)),
    "Mish": ("net[j]*tanh(softplus(net[j]))", lambda xp, u: u * xp.tanh(xp.logaddexp(0, u))),
}


def _spec(activation: str, hidden: int, batch: int) -> dict[str, Any]:
    spec = copy.deepcopy(dict(load_spec("mlp").document))
    spec["discriminant"]["h[j]"] = ACTIVATIONS[activation][0]
    protocol = {"protocol": "mini-batch", "batch_size": batch}
    update = protocol if batch > 1 else {"protocol": "single-sample"}
    return spec | {
        "constants": {"hidden": hidden, "eta": RATE},
        "criterion": "cross-entropy",
        "update": update | {"rule": "gradient-descent", "order": "cyclic", "epochs": 1},
    }


def _jax_epoch(activation: str) -> Any:
    jax = jax_in_float64()

    def loss(weights: Any, X: Any, y: Any) -> Any:
        h = ACTIVATIONS[activation][1](jax.numpy, X @ weights["w"].T + weights["w0"])
        logs = jax.nn.log_softmax(h @ weights["v"].T + weights["v0"])
        return -jax.numpy.take_along_axis(logs, y[..., None], -1).mean()

    def step(weights: Any, batch: Any) -> Any:
        gradient = jax.grad(loss)(weights, *batch)
        return jax.tree.map(lambda a, grad: a - RATE * grad, weights, gradient), None

    return jax.jit(lambda weights, X, y: jax.lax.scan(step, weights, (X, y))[0])


def network(
    d: int, hidden: int, batch: int, rows: int, epochs: int, target: float, activation: str = "tanh"
) -> Workload:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, d))
    y = (X @ rng.standard_normal((d, CLASSES))).argmax(axis=1)
    start = {
        "w": rng.uniform(-1, 1, (hidden, d)) / d**0.5,
        "w0": np.zeros(hidden),
        "v": rng.uniform(-1, 1, (CLASSES, hidden)) / hidden**0.5,
        "v0": np.zeros(CLASSES),
    }
    jax, epoch = jax_in_float64(), _jax_epoch(activation)
    shape = (-1, batch) if batch > 1 else (-1,)
    on_device = jax.device_put((X.reshape(*shape, d), y.reshape(shape)))

    def with_jax() -> Any:
        weights = start
        for _ in range(epochs):
            weights = epoch(weights, *on_device)
        return jax.block_until_ready(weights)

    def with_scikit_learn() -> Any:
        settings = {"solver": "sgd", "momentum": 0, "alpha": 0, "shuffle": False, "random_state": 0}
        model = MLPClassifier(
            [hidden], "tanh", batch_size=batch, learning_rate_init=RATE, max_iter=epochs, **settings
        ).fit(X, y)
        (w, v), (w0, v0) = model.coefs_, model.intercepts_
        return {"w": w.T, "w0": w0, "v": v.T, "v0": v0}

    def criterion(weights: Any) -> float:
        w, w0, v, v0 = (np.asarray(weights[name]) for name in start)
        g = ACTIVATIONS[activation][1](np, X @ w.T + w0) @ v.T + v0
        return float(np.mean(logsumexp(g, axis=1) - g[np.arange(rows), y]))

    model = prspec.Classifier(_spec(activation, hidden, batch), epochs=epochs, tol=0)
    peers = {"JAX": Peer(with_jax, target)}
    if batch > 1 and activation == "tanh":
        peers["MLPClassifier"] = Peer(with_scikit_learn, 2)
    return Workload(
        f"Net {d}-{hidden}-{CLASSES}, {activation}, {rows:,} rows, {epochs} epochs, "
        + (f"batches of {batch}" if batch > 1 else "single-sample"),
        lambda: model.fit(X, y, initial_weights=start).weights_,
        peers,
        quality=criterion,
        # JAX takes the very same steps; scikit-learn starts from weights of its own.
        tolerance=0.1 if len(peers) > 1 else 1e-6,
        flops=epochs * rows * hidden * (4 * d + 6 * CLASSES),
        threads=2 if batch > 1 else 1,
    )


workload("net-64-single")(partial(network, 64, 64, 1, 20_480, 5, 2.5))
workload("net-784-single")(partial(network, 784, 128, 1, 4096, 5, 4))
workload("net-64-batch")(partial(network, 64, 64, BATCH, 40_960, 10, 1.1))
workload("net-784-batch")(partial(network, 784, 128, BATCH, 10_240, 10, 1.3))
workload("unshipped-activation")(partial(network, 64, 64, 1, 20_480, 5, 2.5, "Mish"))
