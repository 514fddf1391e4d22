"""A criterion's value, gradient and Hessian, beside JAX's."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import prspec
from benchmarks.harness import Peer, Workload, workload


def jax_in_float64() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


@cache
def _data() -> tuple[Any, Any, Any]:
    rng = np.random.default_rng(0)
    X, a = rng.standard_normal((500_000, 100)), rng.standard_normal(101) / 10
    return X, np.sign(X @ a[:100] + rng.standard_normal(len(X))), a


def _focal(jax: Any, margin: Any) -> Any:
    return jax.nn.sigmoid(-margin) ** 2 * jax.nn.softplus(-margin)


def _savage_tail(jax: Any, margin: Any) -> Any:
    return jax.nn.sigmoid(-2 * margin) ** 2 + 0.1 * jax.nn.softplus(-margin)


UNSHIPPED = {
    "extends": "focal",
    "criterion": {
        "loss": "1/(1 + exp(2*z*g))^2 + 0.1*log(1 + exp(-z*g))",
        "penalty": "lambda/2*sum(i, w[i]^2)",
    },
}


def derivative(
    title: str, spec: Any, loss: Callable[[Any, Any], Any], order: int, target: float
) -> Workload:
    jax = jax_in_float64()
    X, z, a = _data()
    on_device = jax.device_put((a, X, z))

    def criterion(a: Any, X: Any, z: Any) -> Any:
        return loss(jax, z * (X @ a[:-1] + a[-1])).mean() + 1e-4 / 2 * a[:-1] @ a[:-1]

    def hessian(a: Any, X: Any, z: Any) -> Any:
        """As YᵀDY: `jax.hessian` would hold an array of n x d tangents, and be slower."""
        D = jax.vmap(jax.grad(jax.grad(partial(loss, jax))))(z * (X @ a[:-1] + a[-1])) / len(X)
        edge = D @ X
        corner = X.T @ (D[:, None] * X) + 1e-4 * np.eye(100)
        return jax.numpy.block([[corner, edge[:, None]], [edge, D.sum()]])

    peer = jax.jit(jax.value_and_grad(criterion) if order == 1 else hessian)
    J = prspec.load(spec).criterion(X, z)
    exact = np.hstack(peer(*on_device))
    return Workload(
        f"{title}, {'value and gradient' if order == 1 else 'Hessian'}, 500,000 x 100",
        partial(J.value_and_gradient if order == 1 else J.hessian, a),
        {"JAX": Peer(lambda: jax.block_until_ready(peer(*on_device)), target)},
        quality=lambda result: 1 + np.abs(np.hstack(result) - exact).max() / np.abs(exact).max(),
        tolerance=1e-9,
        bytes_read=X.nbytes,
        flops=len(X) * 101**2 * (order == 2),
    )


workload("focal-gradient")(partial(derivative, "Focal", "focal", _focal, 1, 3))
workload("focal-hessian")(partial(derivative, "Focal", "focal", _focal, 2, 2.5))
workload("unshipped-loss")(partial(derivative, "A loss not shipped", UNSHIPPED, _savage_tail, 1, 3))
